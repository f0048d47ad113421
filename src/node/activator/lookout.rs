//! Keeps track of the running HAProxy and of the API's timer, between the commits of one apply.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::overrides;
use crate::clock;
use crate::config::servers::ServerId;
use crate::dataplane::{AdminState, ReloadTimer, RunningServer, WorkerInfo};
use crate::node::error::Error;
use crate::node::runtime::{Monitor, Sample};

/// The worker and the timer at one moment, which are cheap to ask for.
#[derive(Clone)]
pub struct Glance {
    pub worker: WorkerInfo,
    timer: ReloadTimer,
    /// Any read since this time goes with it.
    began_at: Instant,
}

/// All of the worker's servers.
pub struct Look {
    pub sample: Arc<Sample>,
    /// The servers that are both down and draining. The statistics show only the first.
    pub hidden_drains: BTreeSet<ServerId>,
}

fn is_hidden_drain(server: &RunningServer) -> bool {
    server.is_down() && server.admin_state() == Some(AdminState::Drain)
}

pub struct Lookout {
    monitor: Arc<Monitor>,
    last: Option<Glance>,
    /// Something has happened since the last glance that outdates it.
    is_outdated: bool,
    /// How long the last sample took, or the one under way is expected to take.
    sample_time: Duration,
    /// The API's reload command has been seen to return before the new worker runs, as one does
    /// that only sends a signal.
    pub is_lagging: bool,
    /// A reload was queued when we first looked.
    pub found_reload_queued: bool,
    /// The timer has had a reload to make since our last one, so that may be under way.
    pub timer_is_in_play: bool,
}

impl Lookout {
    pub fn new(monitor: Arc<Monitor>) -> Lookout {
        Lookout {
            monitor,
            last: None,
            is_outdated: false,
            sample_time: Duration::ZERO,
            is_lagging: false,
            found_reload_queued: false,
            timer_is_in_play: false,
        }
    }

    /// Makes the next glance ask the node.
    pub fn forget(&mut self) {
        self.is_outdated = true;
    }

    /// A glance that is recent enough for a reload now, or else for one that is only queued. Gives
    /// `None` if no worker can be seen.
    pub async fn glance(&mut self, reloads_now: bool) -> Result<Option<Glance>, Error> {
        let longest = match (reloads_now, self.timer_is_in_play) {
            _ if self.is_outdated => Duration::ZERO,
            (true, true) => Duration::ZERO,
            (true, false) => Duration::from_millis(250) + self.sample_time,
            // The statistics of a large file must not take more than a twentieth of an apply.
            (false, _) => Duration::from_secs(1).max(20 * self.sample_time),
        };
        match &self.last {
            Some(last) if last.began_at.elapsed() < longest => Ok(Some(last.clone())),
            _ => self.new_glance().await,
        }
    }

    async fn new_glance(&mut self) -> Result<Option<Glance>, Error> {
        let (monitor, mut began_at) = (self.monitor.clone(), Instant::now());
        // The timer answers only after its reload, so what is read then is of that reload's worker.
        let (timer, worker) = if self.timer_is_in_play {
            let timer = monitor.reload_timer().await?;
            began_at = Instant::now();
            (timer, monitor.worker(began_at).await?)
        } else {
            tokio::try_join!(monitor.reload_timer(), monitor.worker(began_at))?
        };
        let Some(worker) = worker else {
            return Ok(None);
        };
        self.learn_from(&timer, &worker);
        self.is_outdated = false;
        self.last = Some(Glance {
            worker,
            timer,
            began_at,
        });
        Ok(self.last.clone())
    }

    fn learn_from(&mut self, timer: &ReloadTimer, worker: &WorkerInfo) {
        // A reload that takes longer than this to bring its worker is rare.
        const LOADING_SECONDS: u64 = 5;
        self.timer_is_in_play |= timer.is_pending;
        let Some(last) = &self.last else {
            let is_loading = |(_, at): &(String, u64)| {
                let age = clock::now().saturating_sub(*at);
                // Both are whole seconds, so a difference of one says nothing.
                age <= LOADING_SECONDS && age + 1 < worker.uptime
            };
            self.timer_is_in_play |= timer.last_run.as_ref().is_some_and(is_loading);
            self.found_reload_queued = timer.is_pending;
            return;
        };
        let has_run = self.timer_is_in_play && timer.last_run != last.timer.last_run;
        self.is_lagging |= has_run && !worker.succeeds(&last.worker);
    }

    /// The servers, as they were at the glance or later.
    pub async fn look(&mut self, glance: &Glance) -> Result<Option<Look>, Error> {
        let Some(sample) = self.monitor.sample(glance.began_at).await? else {
            return Ok(None);
        };
        self.sample_time = sample.took;
        let down = sample.all().filter(|(_, stats)| overrides::is_down(stats));
        let backends = BTreeSet::from_iter(down.map(|(id, _)| id.backend));
        Ok(Some(Look {
            hidden_drains: self.hidden_drains(glance, backends).await?,
            sample,
        }))
    }

    /// Starts the reads of [`Lookout::begin_look`] for a worker with this many servers, so that
    /// they run while the commit is prepared.
    pub fn look_ahead(&mut self, glance: &Glance, servers: usize) {
        const TIME_FOR_EACH: Duration = Duration::from_micros(200);
        self.sample_time = TIME_FOR_EACH.saturating_mul(servers.try_into().unwrap_or(u32::MAX));
        let (monitor, since) = (self.monitor.clone(), glance.began_at);
        tokio::spawn(async move {
            // The monitor keeps the answers, and a failure is met again.
            let _ = tokio::join!(monitor.all_running_servers(since), monitor.sample(since));
        });
    }

    /// A look for a reload that need not wait for the result. HAProxy answers at once, and it is
    /// the API that takes long to convert the statistics. So only the list of the servers is
    /// waited for. The statistics are asked for ahead of the commit, which must also pass
    /// `haproxy -c` before it reloads.
    pub async fn begin_look(
        &self,
        glance: &Glance,
        backends: BTreeSet<String>,
    ) -> Result<impl Future<Output = Result<Option<Look>, Error>> + use<>, Error> {
        let all = self.monitor.all_running_servers(glance.began_at).await;
        // That list does not say whose a server is, so it can only show that there is none to find.
        let has_none = all.is_ok_and(|all| !all.is_empty() && !all.iter().any(is_hidden_drain));
        let hidden_drains = match has_none {
            true => BTreeSet::new(),
            false => self.hidden_drains(glance, backends).await?,
        };
        let (monitor, since) = (self.monitor.clone(), glance.began_at);
        let sample = tokio::spawn(async move { monitor.sample(since).await });
        tokio::task::yield_now().await;
        Ok(async move {
            let sample = sample.await.map_err(|_| Error::WriterGone)??;
            Ok(sample.map(|sample| Look {
                sample,
                hidden_drains,
            }))
        })
    }

    /// The servers of these backends that are both down and draining.
    async fn hidden_drains(
        &self,
        glance: &Glance,
        backends: BTreeSet<String>,
    ) -> Result<BTreeSet<ServerId>, Error> {
        let list = |backend| self.monitor.running_servers(backend, glance.began_at);
        let lists = try_join_all(backends.iter().map(|it| list(it))).await?;
        let mut found = BTreeSet::new();
        for (backend, list) in backends.iter().zip(lists) {
            let draining = list.iter().filter(|(_, it)| is_hidden_drain(it));
            found.extend(draining.map(|(name, _)| ServerId::new(backend, name)));
        }
        Ok(found)
    }
}
