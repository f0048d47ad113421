//! What the running servers are doing, with the sessions that a reload has hidden.
//!
//! After a reload the old worker goes on serving its requests, and the statistics show only the new worker.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Error, Link};
use crate::config::Place;
use crate::dataplane::{ServerStats, WorkerInfo};

/// How often a socket that has worked is asked again, a tenth of a second apart.
const RELOAD_RETRIES: u32 = 25;

#[derive(Default)]
pub struct Monitor(Mutex<State>);

#[derive(Default)]
struct State {
    has_socket: Option<bool>,
    last: Option<Arc<Sample>>,
    /// The last answer about the worker, and when it was asked for.
    worker: Option<(Instant, WorkerInfo)>,
}

/// Every server at one moment.
pub struct Sample {
    asked_at: Instant,
    /// How long the API took, which grows with the number of servers.
    pub took: Duration,
    saw_traffic: bool,
    pid: u64,
    worker_started: Option<Instant>,
    backends: HashMap<String, HashMap<String, Observed>>,
}

#[derive(Default)]
struct Observed {
    /// `None` for a server that only an old worker has.
    stats: Option<ServerStats>,
    /// The last reload that may have left sessions of it in an old worker.
    hidden_since: Option<Instant>,
}

impl Sample {
    pub fn servers(&self, backend: &str) -> impl Iterator<Item = (&String, &ServerStats)> {
        self.backends
            .get(backend)
            .into_iter()
            .flatten()
            .filter_map(|(name, server)| Some((name, server.stats.as_ref()?)))
    }

    pub fn named(&self, backend: &str, server: &str) -> Option<&ServerStats> {
        self.backends.get(backend)?.get(server)?.stats.as_ref()
    }

    pub fn stats(&self, place: &Place) -> Option<&ServerStats> {
        self.named(&place.section.name, place.name())
    }

    /// Its sessions and queued requests in the current worker.
    pub fn sessions(&self, place: &Place) -> u64 {
        self.stats(place).map_or(0, |stats| stats.scur + stats.qcur)
    }

    /// The last reload that may have left sessions of any of a backend's servers in an old worker.
    pub fn hidden_since(&self, backend: &str) -> Option<Instant> {
        self.backends
            .get(backend)?
            .values()
            .filter_map(|server| server.hidden_since)
            .max()
    }

    /// Whether it has sessions, or may have some in an old worker, given that requests are over within `drain_timeout`.
    pub fn may_be_serving(&self, place: &Place, drain_timeout: Duration) -> bool {
        let server = self
            .backends
            .get(&place.section.name)
            .and_then(|servers| servers.get(place.name()));
        self.sessions(place) > 0
            || server
                .and_then(|server| server.hidden_since)
                .is_some_and(|since| since.elapsed() < drain_timeout)
    }

    fn new(
        asked_at: Instant,
        worker: &WorkerInfo,
        rows: Vec<(String, String, ServerStats)>,
        previous: Option<&Sample>,
    ) -> Sample {
        let now = Instant::now();
        let same_worker = previous.filter(|previous| previous.pid == worker.pid);
        // A worker older than this machine's clock has hidden nothing that matters.
        let started = now.checked_sub(Duration::from_secs(worker.uptime));
        let worker_started = same_worker.map_or(started, |previous| previous.worker_started);

        let mut backends: HashMap<String, HashMap<String, Observed>> = HashMap::new();
        for (backend, servers) in previous.iter().flat_map(|previous| &previous.backends) {
            for (name, server) in servers {
                // A request that began just before the sample suggests another just after it.
                let busy = |stats: &ServerStats| {
                    stats.scur + stats.qcur > 0 || matches!(stats.lastsess, Some(0..=1))
                };
                let cut_off = same_worker.is_none() && server.stats.as_ref().is_some_and(busy);
                let hidden_since = if cut_off {
                    worker_started
                } else {
                    server.hidden_since
                };
                if hidden_since.is_some() {
                    backends.entry(backend.clone()).or_default().insert(
                        name.clone(),
                        Observed {
                            stats: None,
                            hidden_since,
                        },
                    );
                }
            }
        }
        let used: HashSet<String> = rows
            .iter()
            .filter(|(.., stats)| stats.stot > 0)
            .map(|row| row.0.clone())
            .collect();
        for (backend, name, stats) in rows {
            // Traffic in this worker suggests traffic in the last one, whoever reloaded it. A server's turn may not
            // have come yet, so that of its backend counts.
            let may_have_served = stats.stot > 0 || (used.contains(&backend) && stats.is_up());
            let server = backends
                .entry(backend)
                .or_default()
                .entry(name)
                .or_default();
            if may_have_served {
                server.hidden_since = worker_started;
            }
            server.stats = Some(stats);
        }
        let saw_traffic = backends
            .values()
            .flat_map(HashMap::values)
            .any(|server| server.hidden_since.is_some());
        Sample {
            asked_at,
            took: now - asked_at,
            saw_traffic,
            pid: worker.pid,
            worker_started,
            backends,
        }
    }
}

impl Link {
    /// Whether the API can reach the running HAProxy.
    pub(super) async fn has_runtime_socket(&self) -> Result<bool, Error> {
        let known = self.monitor.0.lock().await.has_socket;
        Ok(if let Some(known) = known {
            known
        } else {
            self.worker(Instant::now()).await?.is_some()
        })
    }

    /// The current worker as it was no earlier than `not_before`, shared with other callers.
    pub(super) async fn worker(&self, not_before: Instant) -> Result<Option<WorkerInfo>, Error> {
        let mut state = self.monitor.0.lock().await;
        if state.has_socket != Some(false)
            && state
                .worker
                .as_ref()
                .is_none_or(|(asked_at, _)| *asked_at < not_before)
        {
            let (asked_at, retries) = (
                Instant::now(),
                if state.has_socket.is_some() {
                    RELOAD_RETRIES
                } else {
                    2
                },
            );
            state.worker = self
                .despite_reloads(retries, || self.client.worker())
                .await?
                .map(|worker| (asked_at, worker));
            state.has_socket = Some(state.worker.is_some());
        }
        Ok(state.worker.clone().map(|(_, worker)| worker))
    }

    /// A worker that has only just started may have no traffic yet, though the old one has. This gives it a second.
    /// Gives the time from which answers count: `not_before`, or the end of that wait.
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
        self.patience
            .pause(drain_timeout.min(Duration::from_secs(1)))
            .await?;
        Ok(Instant::now())
    }

    /// Whether no server at all can have a session, in any worker. This costs the API a hundredth of a sample.
    pub(super) async fn is_quiet(
        &self,
        not_before: Instant,
        drain_timeout: Duration,
    ) -> Result<bool, Error> {
        let Some(worker) = self.worker(not_before).await? else {
            return Ok(false);
        };
        let settled =
            worker.max_conn_rate == 0 || Duration::from_secs(worker.uptime) >= drain_timeout;
        let seen_busy = self
            .monitor
            .0
            .lock()
            .await
            .last
            .as_ref()
            .is_some_and(|last| last.saw_traffic);
        Ok(worker.curr_conns == 0 && settled && !seen_busy)
    }

    /// A sample taken no earlier than `not_before`, shared with other callers. `None` without a runtime socket.
    pub(super) async fn sample(&self, not_before: Instant) -> Result<Option<Arc<Sample>>, Error> {
        if !self.has_runtime_socket().await? {
            return Ok(None);
        }
        let mut state = self.monitor.0.lock().await;
        if let Some(last) = state
            .last
            .as_ref()
            .filter(|last| last.asked_at >= not_before)
        {
            return Ok(Some(last.clone()));
        }
        let asked_at = Instant::now();
        // In this order a reload between the two counts as before both, which errs towards waiting.
        let Some(rows) = self
            .despite_reloads(RELOAD_RETRIES, || self.client.server_stats())
            .await?
        else {
            state.has_socket = Some(false);
            return Ok(None);
        };
        let worker = self
            .despite_reloads(RELOAD_RETRIES, || self.client.worker())
            .await?
            .unwrap_or_default();
        state.last = Some(Arc::new(Sample::new(
            asked_at,
            &worker,
            rows,
            state.last.as_deref(),
        )));
        Ok(state.last.clone())
    }

    /// The next sample of a wait. It leaves the API at least as much time as a sample takes it.
    pub(super) async fn next_sample(&self, last: &Sample) -> Result<Option<Arc<Sample>>, Error> {
        const INTERVAL: Duration = Duration::from_millis(50);
        let not_before = Instant::now();
        self.patience.pause(INTERVAL.max(last.took)).await?;
        self.sample(not_before).await
    }

    /// Notes who is busy, since the reload that follows hides that. Gives the worker that it will replace.
    pub(super) async fn before_reload(&self) -> Result<Option<WorkerInfo>, Error> {
        let worker = self.worker(Instant::now()).await?;
        if worker
            .as_ref()
            .is_some_and(|worker| worker.curr_conns + worker.conn_rate > 0)
        {
            self.sample(Instant::now()).await?;
        }
        Ok(worker)
    }

    /// Confirms a reload that the API has called good. A reload command that only sends a signal always is.
    pub(super) async fn await_new_worker(&self, old: &WorkerInfo) -> Result<(), Error> {
        const LONGEST_START: Duration = Duration::from_secs(30);
        let (start, limit) = (
            Instant::now(),
            LONGEST_START.min(self.patience.timeouts.apply),
        );
        // A restart in a container can bring the same pid back.
        while self
            .worker(Instant::now())
            .await?
            .is_some_and(|now| now.pid == old.pid && now.uptime >= old.uptime)
        {
            if start.elapsed() > limit {
                let report = format!(
                    "The API's reload command succeeded, but the same worker still runs after {limit:?}. HAProxy's log may say why."
                );
                return Err(crate::dataplane::Error::ReloadFailed(report).into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// The socket can fail for a moment during a reload, and the API reports that as it does a missing socket.
    async fn despite_reloads<T, F>(
        &self,
        retries: u32,
        request: impl Fn() -> F,
    ) -> Result<Option<T>, Error>
    where
        F: Future<Output = Result<Option<T>, crate::dataplane::Error>>,
    {
        for _ in 0..retries {
            if let Some(answer) = self.patiently(&request).await? {
                return Ok(Some(answer));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.patiently(&request).await
    }
}
