//! Takes servers whose lines are gone out of the running HAProxy, with no reload if it can.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::POLL;
use crate::config::Place;
use crate::dataplane::Removal;
use crate::node::change::takes_traffic;
use crate::node::{Error, Operation, Receipt};

impl Operation<'_> {
    /// Takes the servers whose lines `receipt` removed out of the running HAProxy, waiting up to `timeout` for sessions.
    pub(in crate::node) async fn purge(
        &mut self,
        receipt: &Receipt,
        timeout: Duration,
    ) -> Result<(), Error> {
        let purged = self.try_purge(receipt, timeout).await;
        // The lines are gone for good, so whatever is not done here is left to a reload.
        if !matches!(purged, Ok(true)) {
            self.require_reload();
        }
        // With the API gone that may never come, and the machines must not be destroyed meanwhile.
        match purged {
            Err(error @ Error::NotLive(_)) => Err(error),
            Err(error) if error.leaves_doubt() => Err(Error::NotLive(error.into())),
            _ => Ok(()),
        }
    }

    /// False if one of them is still there.
    async fn try_purge(&mut self, receipt: &Receipt, timeout: Duration) -> Result<bool, Error> {
        // Idle connections to a server close a moment after it enters maintenance.
        const IDLE_CLOSE_TRIES: usize = 8;
        // Each removal is a request of its own, so a pool on a distant node needs many in flight.
        const AT_ONCE: usize = 16;
        let removed = receipt
            .edits
            .iter()
            .filter(|swap| takes_traffic(&swap.place) && swap.after.is_empty());
        let mut left: Vec<Place> = removed.map(|swap| swap.place.clone()).collect();
        if left.is_empty() {
            return Ok(true);
        }
        if !receipt.at_runtime {
            self.live().await?;
        }
        let (link, deadline) = (&self.node.link, Instant::now() + timeout);
        let remove = |place: Place| async move {
            let removal = link
                .patiently(|| link.client.remove_server(&place.section.name, place.name()))
                .await?;
            Ok::<_, Error>((place, removal))
        };
        for attempt in 0..IDLE_CLOSE_TRIES {
            let unsure = attempt > 0 || receipt.maintenance_kills || !receipt.at_runtime;
            if unsure
                && let Some(warning) = self.await_quiet(left.clone(), timeout, deadline).await?
            {
                // A reload lets the sessions finish in the old worker.
                self.warnings
                    .extend((!timeout.is_zero()).then_some(warning));
                return Ok(!receipt.at_runtime);
            }
            if !receipt.at_runtime {
                return Ok(true);
            }
            let results: Vec<_> = stream::iter(left)
                .map(remove)
                .buffer_unordered(AT_ONCE)
                .try_collect()
                .await?;
            left = results
                .iter()
                .filter(|(_, removal)| *removal == Removal::Busy)
                .map(|(place, _)| place.clone())
                .collect();
            if results
                .iter()
                .any(|(_, removal)| *removal == Removal::Refused)
            {
                return Ok(false);
            }
            if left.is_empty() {
                return Ok(true);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }
}
