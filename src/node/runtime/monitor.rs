//! Asks the running HAProxy about its worker and its servers, in requests that callers share.
//!
//! The statistics cost the API about 0.2 ms for each server in the whole file, however few are
//! asked for. So none are read while the worker's own counters show no traffic.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::sample::Sample;
use crate::dataplane::{self, WorkerInfo};
use crate::node::error::Error;
use crate::node::lock::lock;
use crate::node::reads::{Freshness, SharedReads};
use crate::node::retry::RetryingClient;

/// How often a socket that has worked is asked again, a tenth of a second apart.
const RELOAD_RETRIES: u32 = 25;

/// Watches one running HAProxy. Where there is no runtime socket, its answers are `None`.
pub struct Monitor {
    api: Arc<RetryingClient>,
    workers: SharedReads<(), Option<WorkerInfo>>,
    samples: SharedReads<(), Option<Arc<Sample>>>,
    /// Whether the API has a runtime socket, once that is known.
    has_socket: Mutex<Option<bool>>,
    /// The next sample learns from this one who was busy.
    last_sample: Mutex<Option<Arc<Sample>>>,
}

impl Monitor {
    pub(in crate::node) fn new(api: Arc<RetryingClient>) -> Monitor {
        Monitor {
            api,
            workers: SharedReads::default(),
            samples: SharedReads::default(),
            has_socket: Mutex::default(),
            last_sample: Mutex::default(),
        }
    }

    /// Whether the API can reach the running HAProxy.
    pub async fn has_runtime_socket(&self) -> Result<bool, Error> {
        let known = *lock(&self.has_socket);
        match known {
            Some(known) => Ok(known),
            None => Ok(self.read_worker(Freshness::Cached).await?.is_some()),
        }
    }

    /// The current worker, as it was at `not_before` or later.
    pub(in crate::node) async fn worker(
        &self,
        not_before: Instant,
    ) -> Result<Option<WorkerInfo>, Error> {
        self.read_worker(Freshness::Since(not_before)).await
    }

    async fn read_worker(&self, freshness: Freshness) -> Result<Option<WorkerInfo>, Error> {
        let fetch = async {
            let known = *lock(&self.has_socket);
            let retries = match known {
                Some(false) => return Ok(None),
                Some(true) => RELOAD_RETRIES,
                None => 2,
            };
            let worker = self
                .despite_reloads(retries, || self.api.client.worker())
                .await?;
            *lock(&self.has_socket) = Some(worker.is_some());
            Ok(worker)
        };
        self.workers.get((), freshness, fetch).await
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
        let was_busy = lock(&self.last_sample)
            .as_ref()
            .is_some_and(|last| last.saw_traffic);
        Ok(worker.curr_conns == 0 && is_old_worker_done && !was_busy)
    }

    /// A sample that was taken at `not_before` or later.
    pub(in crate::node) async fn sample(
        &self,
        not_before: Instant,
    ) -> Result<Option<Arc<Sample>>, Error> {
        if !self.has_runtime_socket().await? {
            return Ok(None);
        }
        let fetch = async {
            let asked_at = Instant::now();
            // In this order, a reload between the two requests counts as before both, which errs
            // towards waiting.
            let Some(rows) = self
                .despite_reloads(RELOAD_RETRIES, || self.api.client.server_stats())
                .await?
            else {
                *lock(&self.has_socket) = Some(false);
                return Ok(None);
            };
            let worker = self
                .despite_reloads(RELOAD_RETRIES, || self.api.client.worker())
                .await?;
            let mut last = lock(&self.last_sample);
            *last = Some(Arc::new(Sample::new(
                asked_at,
                &worker.unwrap_or_default(),
                rows,
                last.as_deref(),
            )));
            Ok(last.clone())
        };
        self.samples
            .get((), Freshness::Since(not_before), fetch)
            .await
    }

    /// The next sample of a wait. The pause leaves the API at least as much time as a sample takes
    /// it.
    pub(super) async fn next_sample(&self, last: &Sample) -> Result<Option<Arc<Sample>>, Error> {
        const INTERVAL: Duration = Duration::from_millis(50);
        let not_before = Instant::now();
        self.api.policy.pause(INTERVAL.max(last.took)).await?;
        self.sample(not_before).await
    }

    /// Notes who is busy, since the reload that follows hides that. Gives the worker that it will
    /// replace.
    pub(in crate::node) async fn before_reload(&self) -> Result<Option<WorkerInfo>, Error> {
        let worker = self.worker(Instant::now()).await?;
        if worker
            .as_ref()
            .is_some_and(|worker| worker.curr_conns + worker.conn_rate > 0)
        {
            self.sample(Instant::now()).await?;
        }
        Ok(worker)
    }

    /// Confirms a reload that the API has called good. It calls every reload good whose command
    /// only sends a signal.
    pub(in crate::node) async fn await_new_worker(&self, old: &WorkerInfo) -> Result<(), Error> {
        const LONGEST_START: Duration = Duration::from_secs(30);
        let (start, limit) = (
            Instant::now(),
            LONGEST_START.min(self.api.policy.timeouts.apply),
        );
        // A restart in a container can bring the same pid back, so the uptime counts too.
        let is_the_old = |now: WorkerInfo| now.pid == old.pid && now.uptime >= old.uptime;
        while self.worker(Instant::now()).await?.is_some_and(is_the_old) {
            if start.elapsed() > limit {
                let report = format!(
                    "The API's reload command succeeded, but the same worker still runs after {limit:?}. HAProxy's log may say why."
                );
                return Err(dataplane::Error::ReloadFailed(report).into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// The socket can fail for a moment during a reload, and the API reports that as it does a
    /// missing socket.
    async fn despite_reloads<T, F>(
        &self,
        retries: u32,
        request: impl Fn() -> F,
    ) -> Result<Option<T>, Error>
    where
        F: Future<Output = Result<Option<T>, dataplane::Error>>,
    {
        for _ in 0..retries {
            if let Some(answer) = self.api.retrying(&request).await? {
                return Ok(Some(answer));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.api.retrying(&request).await
    }
}
