//! How one change waits for others of the same apply.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Apply;
use crate::agenda::wait::{self, POLL};
pub use crate::agenda::wait::{PLANNED_WAIT, SWITCH_WAIT};
use crate::agenda::{Backlog, Forecast};

/// The summary of the error of a change that cannot be made yet.
pub const SUMMARY: &str = "Another change of this apply must come first";

/// Looks again and again, until `is_enough` holds, or nothing has happened for `patience`.
pub async fn watch(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Forecast,
    is_enough: impl Fn(&Forecast) -> bool,
) -> Forecast {
    wait::watch(&apply.session.stop, patience, look, is_enough).await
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
