//! Asks the running HAProxy about its worker and its servers, in requests that callers share.
//!
//! The statistics cost the API about 0.2 ms for each server in the whole file, however few are
//! asked for. So none are read while the worker's own counters show no traffic.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::sample::{Hearsay, Sample};
use crate::clock;
use crate::config::reload_notes::ReloadNotes;
use crate::config::servers::ServerId;
use crate::config::{Document, retired};
use crate::dataplane::{self, ReloadTimer, RunningServer, WorkerInfo};
use crate::node::error::Error;
use crate::node::lock::lock;
use crate::node::reads::{ConfigReader, Freshness, SharedReads};
use crate::node::retry::RetryingClient;

/// How often a socket that fails is asked again, a tenth of a second apart. It does fail for a
/// moment during a reload.
const SOCKET_RETRIES: u32 = 25;

/// How long the API is taken to have no socket that works, before it is asked again.
const SILENCE: Duration = Duration::from_secs(10);

/// What is known of the API's runtime socket.
#[derive(Clone, Copy, Default)]
enum Socket {
    #[default]
    Unknown,
    Works,
    /// At this time the API had none, or nothing listened on it.
    Silent(Instant),
}

/// The time from which an answer about the traffic still says what it is like now.
pub fn recently() -> Instant {
    ago(Duration::from_millis(500))
}

/// The time from which an answer may be this old. It is now if the clock does not reach that far.
pub fn ago(age: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(age).unwrap_or(now)
}

/// Watches one running HAProxy. Where there is no runtime socket, its answers are `None`.
pub struct Monitor {
    api: Arc<RetryingClient>,
    config: Arc<ConfigReader>,
    workers: SharedReads<(), Option<WorkerInfo>>,
    samples: SharedReads<(), Option<Arc<Sample>>>,
    whole_list: SharedReads<(), Arc<Vec<RunningServer>>>,
    lists: SharedReads<String, Arc<HashMap<String, RunningServer>>>,
    socket: Mutex<Socket>,
    /// The servers that are in maintenance only until their first check.
    held: Mutex<BTreeSet<ServerId>>,
    hearsay: Mutex<Hearsay>,
    /// The next sample learns from this one who was busy.
    last_sample: Mutex<Option<Arc<Sample>>>,
}

impl Monitor {
    pub(in crate::node) fn new(api: Arc<RetryingClient>, config: Arc<ConfigReader>) -> Monitor {
        Monitor {
            api,
            config,
            workers: SharedReads::default(),
            samples: SharedReads::default(),
            whole_list: SharedReads::default(),
            lists: SharedReads::default(),
            socket: Mutex::default(),
            held: Mutex::default(),
            hearsay: Mutex::default(),
            last_sample: Mutex::default(),
        }
    }

    /// Whether the API can reach the running HAProxy.
    pub async fn has_runtime_socket(&self) -> Result<bool, Error> {
        if matches!(*lock(&self.socket), Socket::Works) {
            return Ok(true);
        }
        Ok(self.worker(recently()).await?.is_some())
    }

    /// Makes the next read try the socket again, since a reload may have opened it.
    pub(in crate::node) fn forget_silence(&self) {
        *lock(&self.socket) = Socket::Unknown;
    }

    /// The current worker, as it was at `not_before` or later.
    pub(in crate::node) async fn worker(
        &self,
        not_before: Instant,
    ) -> Result<Option<WorkerInfo>, Error> {
        let fetch = self.ask(|| self.api.client.worker());
        let worker = self
            .workers
            .get((), Freshness::Since(not_before), fetch)
            .await?;
        if worker.is_some() {
            *lock(&self.socket) = Socket::Works;
        }
        Ok(worker)
    }

    /// The running servers of a backend, as they were at `not_before` or later. There are none if
    /// no worker runs that backend.
    pub(in crate::node) async fn running_servers(
        &self,
        backend: &str,
        not_before: Instant,
    ) -> Result<Arc<HashMap<String, RunningServer>>, Error> {
        let request = || self.api.client.running_servers(backend);
        let fetch = async { Ok(Arc::new(self.ask(request).await?.unwrap_or_default())) };
        let freshness = Freshness::Since(not_before);
        self.lists.get(backend.to_owned(), freshness, fetch).await
    }

    /// The running servers of all backends, as they were at `not_before` or later. It is tried
    /// once, and there are none without a socket.
    pub(in crate::node) async fn all_running_servers(
        &self,
        not_before: Instant,
    ) -> Result<Arc<Vec<RunningServer>>, Error> {
        if self.is_silent() {
            return Ok(Arc::default());
        }
        let fetch = async { Ok(Arc::new(self.api.client.all_running_servers().await?)) };
        let freshness = Freshness::Since(not_before);
        self.whole_list.get((), freshness, fetch).await
    }

    /// What the API's timer has done and is about to do. This waits for a reload that it is making.
    pub(in crate::node) async fn reload_timer(&self) -> Result<ReloadTimer, Error> {
        self.api.retrying(|| self.api.client.reload_timer()).await
    }

    /// Takes note of the servers that the writer holds out from now on.
    pub(in crate::node) fn note_held(&self, servers: &BTreeSet<ServerId>) {
        lock(&self.held).clone_from(servers);
    }

    pub(super) fn is_held(&self, id: &ServerId) -> bool {
        lock(&self.held).contains(id)
    }

    /// Takes note of the traffic that `file` tells of, and that the statistics do not show: that
    /// of a renamed backend under its old name, and that from before a reload.
    pub(in crate::node) fn learn_traffic(&self, file: &Document) {
        let mut former_names: HashMap<String, Vec<String>> = HashMap::new();
        for old in file.sections().filter(|it| retired::is_retired(it)) {
            if let Some(new) = retired::successor(file, &old.id) {
                let names = former_names.entry(new.name.clone()).or_default();
                names.push(old.id.name.clone());
            }
        }
        let (notes, mut hearsay) = (ReloadNotes::read(file), lock(&self.hearsay));
        let known = hearsay.used.len();
        let used = notes.still_used(clock::now());
        hearsay
            .used
            .extend(used.map(|(backend, _)| backend.clone()));
        if hearsay.former_names != former_names || hearsay.used.len() > known {
            hearsay.former_names = former_names;
            self.samples.clear();
        }
    }

    /// Takes note of the backends that `file` says were busy at a reload.
    pub(super) fn learn_who_was_busy(&self, file: &Document) {
        // The note is written just before the reload, which the API's timer may put off.
        const DELAY_SECONDS: u64 = 10;
        let known = &mut lock(&self.hearsay).busy_at_reload;
        for (backend, at) in ReloadNotes::read(file).busy {
            let age = clock::now().saturating_sub(at.saturating_add(DELAY_SECONDS));
            let at = Instant::now().checked_sub(Duration::from_secs(age));
            let is_new = !known.contains_key(&backend);
            known.extend(at.map(|at| (backend, at)));
            if is_new {
                self.samples.clear();
            }
        }
    }

    /// A worker that has only just started may have no traffic yet, though the old one has. This
    /// gives it a second, and returns the time from which answers count.
    pub(super) async fn await_evidence(
        &self,
        not_before: Instant,
        drain_timeout: Duration,
    ) -> Result<Instant, Error> {
        if drain_timeout.is_zero()
            || self
                .worker(not_before)
                .await?
                .is_none_or(|worker| worker.uptime > 0)
        {
            return Ok(not_before);
        }
        self.api
            .policy
            .pause(drain_timeout.min(Duration::from_secs(1)))
            .await?;
        Ok(Instant::now())
    }

    /// Whether no server at all can have a session, in any worker. This costs the API a hundredth
    /// of a sample.
    pub(super) async fn is_quiet(
        &self,
        not_before: Instant,
        drain_timeout: Duration,
    ) -> Result<bool, Error> {
        let Some(worker) = self.worker(not_before).await? else {
            return Ok(false);
        };
        let is_old_worker_done =
            worker.max_conn_rate == 0 || Duration::from_secs(worker.uptime) >= drain_timeout;
        let was_busy = self.has_seen_traffic();
        let is_noted = Duration::from_secs(worker.uptime) < drain_timeout
            && lock(&self.hearsay)
                .busy_at_reload
                .values()
                .any(|at| at.elapsed() < drain_timeout);
        Ok(worker.curr_conns == 0 && is_old_worker_done && !was_busy && !is_noted)
    }

    /// A sample that was taken at `not_before` or later.
    pub(in crate::node) async fn sample(
        &self,
        not_before: Instant,
    ) -> Result<Option<Arc<Sample>>, Error> {
        let fetch = async {
            let asked_at = Instant::now();
            let stats = self.ask(|| self.api.client.statistics());
            let (statistics, mut worker) = tokio::try_join!(stats, self.worker(asked_at))?;
            // The rows must not be of a later worker than the one that they are noted for. The
            // other way round, a reload counts as before both, which errs towards waiting.
            let mut rows = statistics.iter().flat_map(|it| &it.servers);
            if rows.any(|(.., it)| it.stot > 0) || self.has_seen_traffic() {
                worker = self.worker(Instant::now()).await?;
            }
            let Some((statistics, worker)) = statistics.zip(worker) else {
                return Ok(None);
            };
            let (mut last, hearsay) = (lock(&self.last_sample), lock(&self.hearsay));
            let sample = Sample::new(asked_at, &worker, statistics, last.as_deref(), &hearsay);
            *last = Some(Arc::new(sample));
            Ok(last.clone())
        };
        self.samples
            .get((), Freshness::Since(not_before), fetch)
            .await
    }

    /// The last sample that this run has taken, however old it is.
    pub(in crate::node) fn last_sample(&self) -> Option<Arc<Sample>> {
        lock(&self.last_sample).clone()
    }

    /// Whether this run has seen any server with requests, in any worker.
    fn has_seen_traffic(&self) -> bool {
        let last = lock(&self.last_sample);
        last.as_ref().is_some_and(|last| last.saw_traffic)
    }

    /// Whether any backend is known to have had traffic, in this worker or before a reload.
    pub(in crate::node) fn has_heard_of_traffic(&self) -> bool {
        self.has_seen_traffic() || !lock(&self.hearsay).used.is_empty()
    }

    /// A new sample, unless the node had no traffic by `not_before` or later.
    pub(in crate::node) async fn sample_if_used(
        &self,
        not_before: Instant,
    ) -> Result<Option<Arc<Sample>>, Error> {
        match self.has_heard_of_traffic() || self.is_used(not_before).await? {
            true => self.sample(Instant::now()).await,
            false => Ok(None),
        }
    }

    /// Whether any client had connected to the worker by `not_before` or later.
    pub(in crate::node) async fn is_used(&self, not_before: Instant) -> Result<bool, Error> {
        let worker = self.worker(not_before).await?;
        Ok(worker.is_some_and(|it| !it.is_unused()))
    }

    /// The next sample of a wait. The pause leaves the API at least as much time as a sample takes
    /// it.
    pub(super) async fn next_sample(&self, last: &Sample) -> Result<Option<Arc<Sample>>, Error> {
        const INTERVAL: Duration = Duration::from_millis(50);
        let not_before = Instant::now();
        self.api.policy.pause(INTERVAL.max(last.took)).await?;
        self.sample(not_before).await
    }

    /// Returns once none of these servers of a backend takes new requests.
    pub async fn await_out_of_service(
        &self,
        backend: &str,
        servers: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let mut next = self.sample(Instant::now()).await?;
        while let Some(sample) = &next
            && sample
                .servers(backend)
                .any(|(name, it)| it.serves() && servers.contains(name))
        {
            next = self.next_sample(sample).await?;
        }
        Ok(())
    }

    /// Confirms a reload that the API has called good, as it does every reload whose command only
    /// sends a signal. Gives the new worker, and whether the old one was still there at first.
    pub(in crate::node) async fn await_new_worker(
        &self,
        old: &WorkerInfo,
    ) -> Result<(WorkerInfo, bool), Error> {
        const LONGEST_START: Duration = Duration::from_secs(30);
        let (start, mut has_lagged) = (Instant::now(), false);
        let limit = LONGEST_START.min(self.api.policy.timeouts.apply);
        while start.elapsed() <= limit {
            match self.ask_once(|| self.api.client.worker()).await? {
                Ok(Some(worker)) if worker.succeeds(old) => return Ok((worker, has_lagged)),
                _ => has_lagged = true,
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let report = format!(
            "The API's reload command succeeded, but the same worker still runs after {limit:?}. HAProxy's log may say why."
        );
        Err(dataplane::Error::ReloadFailed(report).into())
    }

    /// The inner error is the API's own word that the socket has failed.
    async fn ask_once<T, F>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Result<T, dataplane::Error>, Error>
    where
        F: Future<Output = Result<T, dataplane::Error>>,
    {
        let attempt = || async {
            match request().await {
                Err(error @ dataplane::Error::Api { .. }) => Ok(Err(error)),
                other => other.map(Ok),
            }
        };
        self.api.retrying(attempt).await
    }

    /// Gives `None` only if the API has no runtime socket, or if nothing listens on it. Any other
    /// failure is an error, since going on without the socket would skip drains.
    async fn ask<T, F>(&self, request: impl Fn() -> F) -> Result<Option<T>, Error>
    where
        F: Future<Output = Result<Option<T>, dataplane::Error>>,
    {
        if self.is_silent() {
            return Ok(None);
        }
        let mut answer = self.ask_once(&request).await?;
        let is_final = match &answer {
            Ok(None) => !matches!(*lock(&self.socket), Socket::Works),
            Err(error) if error.has_found_no_socket() => !self.expects_socket().await?,
            _ => false,
        };
        for _ in 0..SOCKET_RETRIES {
            if is_final || matches!(answer, Ok(Some(_))) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
            answer = self.ask_once(&request).await?;
        }
        match answer {
            Ok(Some(answer)) => Ok(Some(answer)),
            Err(error) if !error.is_socket_closed() => Err(Error::SocketFails(error)),
            _ => {
                *lock(&self.socket) = Socket::Silent(Instant::now());
                Ok(None)
            }
        }
    }

    /// Whether a recent read has found no socket, so that another would be wasted.
    fn is_silent(&self) -> bool {
        matches!(*lock(&self.socket), Socket::Silent(since) if since.elapsed() < SILENCE)
    }

    /// Whether a socket has worked, or the file declares one.
    async fn expects_socket(&self) -> Result<bool, Error> {
        if matches!(*lock(&self.socket), Socket::Works) {
            return Ok(true);
        }
        let is_socket = |line: &str| line.split_whitespace().take(2).eq(["stats", "socket"]);
        let file = self.api.retrying(|| self.config.document()).await?;
        Ok(file.lines().any(|(_, line)| is_socket(line)))
    }
}
