//! The peak memory of the provider processes that a CLI starts.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// The kernel keeps the peak, so only what a process gains in its last interval is missed.
const INTERVAL: Duration = Duration::from_millis(25);

/// Runs `wait`, and meanwhile watches the children of `parent` that run `program`, a canonical path.
///
/// Gives the highest peak of any one of them in bytes, or `None` without Linux's /proc.
pub fn peak_during<T>(parent: u32, program: &Path, wait: impl FnOnce() -> T) -> (T, Option<u64>) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut peak = None;
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(children(parent).into_iter().filter_map(|child| peak_of(child, program)).max());
            }
            peak
        });
        let outcome = wait();
        drop(running);
        (outcome, watcher.join().expect("the watcher does not panic"))
    })
}

/// A child is listed under the thread that started it.
fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

fn peak_of(process: u32, program: &Path) -> Option<u64> {
    // Until it has loaded its own program, a child shows its parent's memory.
    fs::read_link(format!("/proc/{process}/exe")).ok().filter(|running| running == program)?;
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
