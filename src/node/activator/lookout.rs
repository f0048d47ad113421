//! Keeps track of the running HAProxy and of the API's timer, between the commits of one apply.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::overrides;
use crate::clock;
use crate::config::servers::ServerId;
use crate::dataplane::{AdminState, ReloadTimer};
use crate::node::error::Error;
use crate::node::runtime::{Monitor, Sample};

/// One look at the worker.
pub struct Look {
    pub sample: Arc<Sample>,
    /// The servers that are both down and draining. The statistics show only the first.
    pub hidden_drains: BTreeSet<ServerId>,
    timer: ReloadTimer,
}

pub struct Lookout {
    monitor: Arc<Monitor>,
    last: Option<Arc<Look>>,
    /// When the last look ended, unless something has outdated it since.
    fresh_at: Option<Instant>,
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
            fresh_at: None,
            is_lagging: false,
            found_reload_queued: false,
            timer_is_in_play: false,
        }
    }

    /// Makes the next look ask the node.
    pub fn forget(&mut self) {
        self.fresh_at = None;
    }

    /// A look that is recent enough for a reload now, or else for one that is only queued. Gives
    /// `None` if no worker can be seen.
    pub async fn look(&mut self, reloads_now: bool) -> Result<Option<Arc<Look>>, Error> {
        if let Some((look, at)) = self.last.as_ref().zip(self.fresh_at) {
            let longest = match (reloads_now, self.timer_is_in_play) {
                (true, true) => Duration::ZERO,
                (true, false) => Duration::from_millis(250),
                // The statistics of a large file must not take more than a twentieth of an apply.
                (false, _) => Duration::from_secs(1).max(20 * look.sample.took),
            };
            if at.elapsed() < longest {
                return Ok(Some(look.clone()));
            }
        }
        let monitor = self.monitor.clone();
        let sample = || monitor.sample(Instant::now());
        // The timer answers only after its reload, so the sample then shows that reload's worker.
        let (timer, sample) = match self.timer_is_in_play {
            true => (monitor.reload_timer().await?, sample().await?),
            false => tokio::try_join!(monitor.reload_timer(), sample())?,
        };
        let Some(sample) = sample else {
            return Ok(None);
        };
        self.learn_from(&timer, &sample);
        let look = Arc::new(Look {
            hidden_drains: self.hidden_drains(&sample).await?,
            sample,
            timer,
        });
        (self.last, self.fresh_at) = (Some(look.clone()), Some(Instant::now()));
        Ok(Some(look))
    }

    fn learn_from(&mut self, timer: &ReloadTimer, sample: &Sample) {
        // A reload that takes longer than this to bring its worker is rare.
        const LOADING_SECONDS: u64 = 5;
        self.timer_is_in_play |= timer.is_pending;
        let Some(last) = &self.last else {
            let is_loading = |(_, at): &(String, u64)| {
                let age = clock::now().saturating_sub(*at);
                age <= LOADING_SECONDS && age < sample.worker.uptime
            };
            self.timer_is_in_play |= timer.last_run.as_ref().is_some_and(is_loading);
            self.found_reload_queued = timer.is_pending;
            return;
        };
        let has_run = self.timer_is_in_play && timer.last_run != last.timer.last_run;
        self.is_lagging |= has_run && !sample.worker.succeeds(&last.sample.worker);
    }

    async fn hidden_drains(&self, sample: &Sample) -> Result<BTreeSet<ServerId>, Error> {
        let down = sample.all().filter(|(_, stats)| overrides::is_down(stats));
        let backends = BTreeSet::from_iter(down.map(|(id, _)| id.backend));
        let now = Instant::now();
        let lists = backends
            .iter()
            .map(|it| self.monitor.running_servers(it, now));
        let mut found = BTreeSet::new();
        for (backend, list) in backends.iter().zip(try_join_all(lists).await?) {
            let draining = list
                .iter()
                .filter(|(_, it)| it.is_down() && it.admin_state() == Some(AdminState::Drain));
            found.extend(draining.map(|(name, _)| ServerId::new(backend, name)));
        }
        Ok(found)
    }
}
