//! The memory and processor time of the provider processes that a CLI starts.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// The kernel keeps the peak, so only what a process gains in its last interval is missed.
const INTERVAL: Duration = Duration::from_millis(25);

/// Linux counts processor time in ticks of this length on every architecture that we build for.
const TICK: Duration = Duration::from_millis(10);

/// What some processes have used.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The highest peak of any one of them, in bytes.
    pub memory: u64,
    /// The processor time of all of them together.
    pub processor: Duration,
}

/// Runs `wait`, and meanwhile watches the children of `parent` that run `program`, a canonical
/// path.
///
/// Gives `None` without Linux's /proc.
pub fn during<T>(parent: u32, program: &Path, wait: impl FnOnce() -> T) -> (T, Option<Usage>) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut seen = HashMap::new();
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                seen.extend(
                    children(parent)
                        .into_iter()
                        .filter_map(|child| Some((child, usage_of(child, program)?))),
                );
            }
            seen.into_values().reduce(|a, b| Usage {
                memory: a.memory.max(b.memory),
                processor: a.processor + b.processor,
            })
        });
        let outcome = wait();
        drop(running);
        (outcome, watcher.join().expect("the watcher does not panic"))
    })
}

/// Linux lists a child under the thread that started it, so this reads every thread's list.
fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists
        .split_whitespace()
        .filter_map(|id| id.parse().ok())
        .collect()
}

fn usage_of(process: u32, program: &Path) -> Option<Usage> {
    // Until it has loaded its own program, a child shows its parent's memory.
    fs::read_link(format!("/proc/{process}/exe"))
        .ok()
        .filter(|running| running == program)?;
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // `utime` and `stime` are the 12th and 13th fields after the name.
    let ticks = stat
        .rsplit_once(") ")?
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u32>().ok());
    Some(Usage {
        memory: kibibytes.parse::<u64>().ok()? * 1024,
        processor: TICK * ticks.sum::<Option<u32>>()?,
    })
}
