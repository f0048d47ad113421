//! How one change waits for others of the same apply.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Apply;
use crate::agenda::{Backlog, Forecast};

/// How long a change waits for others that the plan showed, and that have not begun. They may be
/// waiting for a slow resource, or for the very slot that this change holds.
pub const PLANNED_WAIT: Duration = Duration::from_secs(2);

/// The same for a route that is taken away from a backend which serves it now.
pub const SWITCH_WAIT: Duration = Duration::from_secs(10);

/// The summary of the error of a change that cannot be made yet.
pub const SUMMARY: &str = "Another change of this apply must come first";

const POLL: Duration = Duration::from_millis(10);

/// Looks again and again, until `is_enough` holds, or nothing has happened for `patience`.
pub async fn watch(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Forecast,
    is_enough: impl Fn(&Forecast) -> bool,
) -> Forecast {
    loop {
        let forecast = look();
        let has_stalled = forecast.awaited == 0 || forecast.stalled_since.elapsed() >= patience;
        if is_enough(&forecast) || (forecast.under_way == 0 && has_stalled) {
            return forecast;
        }
        if apply.session.stop.is_cancelled() {
            return forecast;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Gives true once the backlog is empty, and false once none of it has been under way for
/// `patience`.
pub async fn await_backlog(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Backlog,
) -> bool {
    let mut last_activity = Instant::now();
    loop {
        let backlog = look();
        if backlog.under_way > 0 {
            last_activity = Instant::now();
        }
        if backlog.is_empty()
            || last_activity.elapsed() >= patience
            || apply.session.stop.is_cancelled()
        {
            return backlog.is_empty();
        }
        tokio::time::sleep(POLL).await;
    }
}
