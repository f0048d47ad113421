//! The running check at a refresh. All resources share its reads, and each is made once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::monitor::Monitor;
use super::running_check::{self, Difference, MOST_LISTS, Running};
use crate::clock;
use crate::config::reload_notes::ReloadNotes;
use crate::config::servers::{self, ServerId, Servers};
use crate::config::{Document, Place};
use crate::node::error::Error;
use crate::node::lock::lock;

/// The statistics are the only place where an API before 3.3 shows weights, and take it about 50 ms
/// for this many servers. In a larger file a refresh reads lists of servers instead.
const MOST_SERVERS_FOR_STATISTICS: usize = 250;

pub struct Survey {
    monitor: Arc<Monitor>,
    /// Any read since this time will do.
    started_at: Instant,
    /// The servers of the file that was last asked about.
    servers: Mutex<Option<(Arc<Document>, Arc<Servers>)>>,
    /// The backends whose lists have been read.
    listed: Mutex<HashSet<String>>,
    has_no_difference: OnceCell<bool>,
}

impl Survey {
    pub fn new(monitor: Arc<Monitor>) -> Survey {
        Survey {
            monitor,
            started_at: Instant::now(),
            servers: Mutex::default(),
            listed: Mutex::default(),
            has_no_difference: OnceCell::new(),
        }
    }

    fn servers_of(&self, file: &Arc<Document>) -> Arc<Servers> {
        let mut last = lock(&self.servers);
        last.take_if(|(known, _)| !Arc::ptr_eq(known, file));
        let read = || (file.clone(), Arc::new(servers::all(file)));
        last.get_or_insert_with(read).1.clone()
    }

    /// Whether the backend's own list is the cheaper way to its servers.
    fn is_listed(&self, backend: &str, all: &Servers) -> bool {
        let mut listed = lock(&self.listed);
        if all.len() > MOST_SERVERS_FOR_STATISTICS && listed.len() < MOST_LISTS {
            listed.insert(backend.to_owned());
        }
        listed.contains(backend)
    }

    /// Whether no server at all differs from the file, as that was first read.
    async fn is_as_in(&self, file: &Document) -> bool {
        let check = async || {
            let all = running_check::if_as_in_file(&self.monitor, file, self.started_at);
            all.await.is_some()
        };
        *self.has_no_difference.get_or_init(check).await
    }

    /// How the running HAProxy differs from `file` for these servers. Nothing
    /// differs where no worker can be seen.
    pub async fn differences(
        &self,
        file: &Arc<Document>,
        places: Vec<Place>,
    ) -> Result<Vec<(Place, Difference)>, Error> {
        let (all, since) = (self.servers_of(file), self.started_at);
        let backend = places.first().map_or("", |place| &place.section.name);
        let (mut list, mut sample) = (None, None);
        let is_one_section = places.iter().all(|place| place.section.name == backend);
        if is_one_section && self.is_listed(backend, &all) {
            list = Some(self.monitor.running_servers(backend, since).await?);
            list.take_if(|list| list.is_empty());
        }
        if list.is_none() && all.len() > MOST_SERVERS_FOR_STATISTICS && self.is_as_in(file).await {
            return Ok(Vec::new());
        }
        // An empty list does not tell a backend that is not running from a missing socket.
        if list.is_none() {
            sample = self.monitor.sample(since).await?;
        }
        if list.is_none() && sample.is_none() {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        for place in &places {
            let id = ServerId::at(place);
            // A held server is reported by its mark.
            let Some(server) = all.get(&id).filter(|server| !server.is_held) else {
                continue;
            };
            let listed = list
                .as_ref()
                .and_then(|it| it.get(&id.name))
                .map(Running::from);
            let running = listed.or_else(|| {
                let sample = sample.as_ref()?;
                Some(Running::in_sample(sample, sample.of(&id)?))
            });
            let differences = running_check::compare(server, running.as_ref());
            found.extend(differences.into_iter().map(|it| (place.clone(), it)));
        }
        Ok(found)
    }

    /// Whether `file` says that the current worker lacks changes and no reload is queued, or that
    /// it lacks what operators had set.
    pub async fn lacks_reload(&self, file: &Document) -> Result<bool, Error> {
        let notes = ReloadNotes::read(file);
        if notes.unloaded.is_none() && notes.put_back.is_empty() {
            return Ok(false);
        }
        let Some(worker) = self.monitor.worker(self.started_at).await? else {
            return Ok(false);
        };
        if notes
            .put_back
            .values()
            .any(|it| it.is_owed(worker.pid, clock::now()))
        {
            return Ok(true);
        }
        let is_unloaded = notes.unloaded_in(worker.pid).is_some();
        Ok(is_unloaded && !self.monitor.reload_timer().await?.is_pending)
    }
}
