//! How one change waits for others of the same apply.

use std::time::Duration;

use super::context::Apply;
use crate::agenda::wait::Waiter;
pub use crate::agenda::wait::{PLANNED_WAIT, SWITCH_WAIT};
use crate::agenda::{Backlog, Forecast};

/// How long a change waits for those that Terraform starts together with it.
pub const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// The summary of the error of a change that cannot be made yet.
pub const SUMMARY: &str = "Another change of this apply must come first";

/// Looks again and again, until `is_enough` holds, or nothing has happened for `patience`.
pub async fn watch(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Forecast,
    is_enough: impl Fn(&Forecast) -> bool,
) -> Forecast {
    waiter(apply).watch(patience, look, is_enough).await
}

/// Gives true once the backlog is empty, and false once none of it has been under way for
/// `patience`.
pub async fn await_backlog(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Backlog,
) -> bool {
    waiter(apply).await_backlog(patience, look).await
}

fn waiter<'a>(apply: &Apply<'a>) -> Waiter<'a> {
    Waiter {
        ticket: apply.ticket,
        stop: &apply.session.stop,
    }
}
