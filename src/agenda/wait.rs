//! How one change waits for the writes of others.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::board::Forecast;

/// How long a change waits for others that the plan showed, and that have not begun. They may be
/// waiting for a slow resource, or for the very slot that this change holds.
pub const PLANNED_WAIT: Duration = Duration::from_secs(2);

/// The same for a route that is taken away from a backend which serves it now.
pub const SWITCH_WAIT: Duration = Duration::from_secs(10);

/// The time between two looks at the agenda.
pub const POLL: Duration = Duration::from_millis(10);

/// Looks again and again, until `is_enough` holds, or nothing has happened for `patience`.
pub async fn watch(
    stop: &CancellationToken,
    patience: Duration,
    look: impl Fn() -> Forecast,
    is_enough: impl Fn(&Forecast) -> bool,
) -> Forecast {
    loop {
        let forecast = look();
        let has_stalled = forecast.awaited == 0 || forecast.stalled_since.elapsed() >= patience;
        if is_enough(&forecast) || (forecast.under_way == 0 && has_stalled) || stop.is_cancelled() {
            return forecast;
        }
        tokio::time::sleep(POLL).await;
    }
}
