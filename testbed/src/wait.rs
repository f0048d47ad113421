//! Bounded polling.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// The limit is generous, because many beds may be starting on a small machine.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value. An error from it ends the wait at once.
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "waited {TIMEOUT:?} for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
