//! No route takes requests from a backend that serves to one that cannot answer them.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::health;
use super::monitor::Monitor;
use super::sample::Sample;
use crate::config::servers::Servers;
use crate::dataplane::ServerStats;
use crate::node::error::Error;
use crate::node::operation::Operation;

/// Requests that a route turns to another backend.
#[derive(Clone, Debug)]
pub struct Switch {
    /// The backends that may be getting those requests now.
    pub from: Vec<String>,
    /// The backend that is to get them.
    pub to: String,
    /// How long its servers may take to pass a check, if this run has written any.
    pub timeout: Option<Duration>,
    /// It is one backend under two names, so only its first checks are waited for.
    pub is_rename: bool,
    /// It can only give 503 while none of its servers is in service.
    pub needs_server: bool,
}

/// What the apply still has in store for the servers of a switch's new backend.
#[derive(Default)]
pub struct Outstanding {
    /// A change to them has failed.
    pub has_failed: bool,
    /// A change to them has not begun, and their machines may be replaced before it does.
    pub is_pending: bool,
    /// These are going to be removed, so their health does not count.
    pub leaving: BTreeSet<String>,
}

/// How long the checks of a backend's servers take.
#[derive(Clone, Copy)]
struct Pace {
    /// Until then, a server may show the result at its old address.
    stale: Duration,
    /// By then, a server that has just come up has passed enough checks to count as up.
    recovery: Duration,
}

impl Pace {
    fn of(servers: &Servers, are_written: bool) -> Pace {
        let checked = || servers.values().filter(|it| it.is_checked);
        let interval = checked()
            .map(|it| it.check_interval)
            .max()
            .unwrap_or_default();
        let may_be_stale = are_written && checked().any(|it| !it.shows_fresh_check());
        let checks = |count| interval.saturating_mul(count).min(health::FIRST_CHECK_WAIT);
        Pace {
            stale: checks(if may_be_stale { 2 } else { 0 }),
            recovery: checks(3),
        }
    }
}

impl Switch {
    /// Waits until the new backend is fit for requests: one of its servers is healthy, and HAProxy
    /// has found out which are not. If nothing serves those requests now, there is nothing to lose
    /// and no wait. `listed` are its servers in the file.
    pub(in crate::node) async fn await_clearance(
        &self,
        monitor: &Monitor,
        operation: &Operation,
        listed: &Servers,
        outstanding: &Outstanding,
    ) -> Result<(), Error> {
        let pace = Pace::of(listed, self.timeout.is_some());
        let mut is_loaded = match self.timeout {
            Some(Duration::ZERO) => return Ok(()),
            Some(_) => operation.await_live().await.map(|()| true)?,
            None => false,
        };
        let start = Instant::now();
        let mut next = monitor.sample(start).await?;
        while let Some(sample) = &next {
            let serves = |name: &&String| sample.servers(name).any(|(_, stats)| stats.serves());
            let Some(from) = self.from.iter().find(serves) else {
                break;
            };
            match self.is_clear(from, sample, outstanding, (start.elapsed(), pace)) {
                // Its servers may be in the file, and wait for a reload.
                Err(Error::RouteToEmpty { .. }) if !is_loaded => {
                    operation.await_live().await?;
                    is_loaded = true;
                }
                Ok(false) => {}
                verdict => return verdict.map(drop),
            }
            next = monitor.next_sample(sample).await?;
        }
        Ok(())
    }

    /// Whether the route may turn to the servers of this sample now. It fails once their time is up.
    fn is_clear(
        &self,
        from: &str,
        sample: &Sample,
        outstanding: &Outstanding,
        (waited, pace): (Duration, Pace),
    ) -> Result<bool, Error> {
        let (from, to) = (from.to_owned(), self.to.clone());
        if outstanding.has_failed || (outstanding.is_pending && !sample.has_traffic(&to)) {
            return Err(Error::RouteTooEarly { from, to });
        }
        let mut servers = Vec::from_iter(sample.servers(&self.to));
        servers.retain(|(name, it)| !is_parked(it) && !outstanding.leaving.contains(*name));
        let Some((server, stats)) = servers.iter().min_by_key(|(name, _)| name) else {
            return match self.needs_server {
                true => Err(Error::RouteToEmpty { from, to }),
                false => Ok(true),
            };
        };
        let timeout = self.timeout.unwrap_or_default();
        let is_undecided = servers.iter().any(|(_, it)| it.awaits_first_check());
        if waited < pace.stale || (is_undecided && waited < timeout.max(health::FIRST_CHECK_WAIT)) {
            return Ok(false);
        }
        // Servers that were there before this run are trusted until a check has failed.
        let is_trusted = self.is_rename || (is_undecided && self.timeout.is_none());
        let is_fit = is_trusted || servers.iter().any(|(_, it)| health::is_healthy(it));
        if is_fit || waited < timeout.max(pace.recovery) {
            return Ok(is_fit);
        }
        Err(Error::RouteToDead {
            from,
            to,
            server: (*server).clone(),
            last: health::describe(stats),
        })
    }
}

/// Whether somebody has taken the server out of service, so that no check can bring it back.
fn is_parked(stats: &ServerStats) -> bool {
    stats.status == "MAINT" || (stats.is_up() && !stats.serves())
}
