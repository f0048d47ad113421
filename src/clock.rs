//! The wall clock, for times that outlive one run.

use std::time::UNIX_EPOCH;

/// The time in seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
