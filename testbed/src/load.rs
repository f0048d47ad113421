//! Steady traffic, to show whether a change loses requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::http_get;

const LIMIT: Duration = Duration::from_secs(300);
/// This pause between requests leaves processor time and ephemeral ports for the programs under
/// test.
const PAUSE: Duration = Duration::from_millis(5);

/// Clients that request their paths in turn, each time on a new connection, for at most five
/// minutes.
pub struct Load {
    stopping: Arc<AtomicBool>,
    clients: Vec<JoinHandle<LoadReport>>,
}

/// What became of the requests.
#[derive(Debug, Default)]
pub struct LoadReport {
    /// How many were answered with 200.
    pub ok: u64,
    /// What went wrong with each of the others.
    pub failed: Vec<String>,
}

impl Load {
    /// Starts `threads` clients against a loopback port.
    pub fn start(port: u16, paths: &[&str], threads: usize) -> Self {
        let stopping = Arc::new(AtomicBool::new(false));
        let clients = (0..threads).map(|index| {
            let paths: Vec<String> = paths.iter().map(ToString::to_string).collect();
            let stopping = Arc::clone(&stopping);
            thread::spawn(move || run_client(port, paths.iter().cycle().skip(index), &stopping))
        });
        Self {
            clients: clients.collect(),
            stopping,
        }
    }

    /// Lets the requests in flight end, and reports.
    pub fn stop(mut self) -> LoadReport {
        self.stopping.store(true, Ordering::SeqCst);
        let mut total = LoadReport::default();
        for client in self.clients.drain(..) {
            let report = client.join().expect("a load client panicked");
            total.ok += report.ok;
            total.failed.extend(report.failed);
        }
        total
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
    }
}

fn run_client<'a>(
    port: u16,
    paths: impl Iterator<Item = &'a String>,
    stopping: &AtomicBool,
) -> LoadReport {
    let start = Instant::now();
    let mut report = LoadReport::default();
    for path in paths.take_while(|_| !stopping.load(Ordering::SeqCst) && start.elapsed() < LIMIT) {
        match http_get(port, path) {
            Ok((200, _)) => report.ok += 1,
            Ok((status, _)) => report.failed.push(format!(
                "{path} at {:.2?}: status {status}",
                start.elapsed()
            )),
            Err(error) => report
                .failed
                .push(format!("{path} at {:.2?}: {error:#}", start.elapsed())),
        }
        thread::sleep(PAUSE);
    }
    report
}
