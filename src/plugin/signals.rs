//! The signals that would end the process in the middle of a request.
//!
//! Once one of these futures has been polled, its signal no longer ends the process.

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

/// Waits for Ctrl-C.
pub async fn interrupt() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}

/// Waits for SIGTERM, with which a CI runner cancels a job.
pub async fn termination() {
    #[cfg(unix)]
    if let Ok(mut signals) = signal(SignalKind::terminate()) {
        signals.recv().await;
        return;
    }
    std::future::pending().await
}

/// Waits for SIGHUP, which comes when the terminal is closed.
pub async fn hangup() {
    #[cfg(unix)]
    if let Ok(mut signals) = signal(SignalKind::hangup()) {
        signals.recv().await;
        return;
    }
    std::future::pending().await
}
