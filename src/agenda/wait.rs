//! How one change waits for others of the same apply.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::board::{Backlog, Forecast};
use super::ticket::Ticket;

/// How long a change waits for others that the plan showed, and that have not begun. They may be
/// waiting for a slow resource, or for the very slot that this change holds.
pub const PLANNED_WAIT: Duration = Duration::from_secs(2);

/// The same for a route that is taken away from a backend which serves it now.
pub const SWITCH_WAIT: Duration = Duration::from_secs(10);

/// If every open change has been waiting for this long, they wait for each other. Any other wait
/// has lost its patience by then.
const DEADLOCK: Duration = Duration::from_secs(12);

/// The time between two looks at the agenda.
pub const POLL: Duration = Duration::from_millis(10);

/// A change that waits for others.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    /// Its entry in the agenda.
    pub ticket: &'a Ticket<'a>,
    /// What cuts its waits short.
    pub stop: &'a CancellationToken,
}

impl Waiter<'_> {
    /// Looks again and again, until `is_enough` holds, or nothing has happened for `patience`.
    pub async fn watch(
        self,
        patience: Duration,
        look: impl Fn() -> Forecast,
        is_enough: impl Fn(&Forecast) -> bool,
    ) -> Forecast {
        self.until(look, |it| {
            let has_stalled = it.awaited == 0 || it.stalled_since.elapsed() >= patience;
            is_enough(it) || (it.under_way == 0 && has_stalled)
        })
        .await
    }

    /// Gives true once the backlog is empty, and false once none of it has been under way for
    /// `patience`.
    pub async fn await_backlog(self, patience: Duration, look: impl Fn() -> Backlog) -> bool {
        let mut last_activity = Instant::now();
        let is_over = |it: &Backlog| {
            if it.under_way > 0 {
                last_activity = Instant::now();
            }
            it.is_empty() || last_activity.elapsed() >= patience
        };
        self.until(look, is_over).await.is_empty()
    }

    /// Gives the last look. In a deadlock, one change stops waiting, which lets the others go on.
    async fn until<T>(self, look: impl Fn() -> T, mut is_over: impl FnMut(&T) -> bool) -> T {
        let mut waiting = None;
        loop {
            let seen = look();
            if is_over(&seen) || self.stop.is_cancelled() {
                return seen;
            }
            let waiting = waiting.get_or_insert_with(|| self.ticket.begin_wait());
            if waiting.breaks_deadlock(DEADLOCK) {
                return seen;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agenda::{Agenda, Effect, Intent};

    #[tokio::test(start_paused = true)]
    async fn of_two_changes_that_wait_for_each_other_one_gives_way() {
        let (agenda, stop, start) = (Agenda::new(), &CancellationToken::new(), Instant::now());
        let change = async |own: Effect, other: Effect, work: u64| {
            let intent = Intent {
                effects: vec![own],
                ..Intent::default()
            };
            let ticket = &Ticket::begin(&agenda, intent, false);
            tokio::time::sleep(Duration::from_secs(work)).await;
            let look = || ticket.backlog(&other);
            let has_come = Waiter { ticket, stop }
                .await_backlog(PLANNED_WAIT, look)
                .await;
            ticket.finish();
            has_come
        };
        let [route, guard] = [Effect::gained_route, Effect::new_guard];
        let (one, other) = tokio::join!(change(route(), guard(), 1), change(guard(), route(), 60));
        assert_ne!(one, other);
        // A change that is at work is waited for, however long that takes.
        assert_eq!(start.elapsed().as_secs(), 60 + DEADLOCK.as_secs());
    }
}
