//! The HAProxy that a series of jobs works on: what it holds, and what was asked of its API.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{Bed, Options, Proxy, Seen, Workspace};

use crate::servers;
use crate::workload::Workload;

/// The API's default, in seconds.
pub const RELOAD_DELAY: u32 = 5;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub struct Site {
    proxy: Proxy,
    bed: Bed,
    reloads_counted: u64,
}

/// What one job cost the API and HAProxy.
#[derive(Clone, Copy)]
pub struct Effect {
    /// From the command's start until HAProxy runs the result. Never less than the command took: looking sooner
    /// would slow it.
    pub live: Duration,
    pub requests: usize,
    pub commits: usize,
    /// The reloads that the provider asked for.
    pub forced_reloads: usize,
    /// Those, and the ones that the API made on its timer.
    pub reloads: u64,
}

impl Site {
    /// `rtt` is added to each request of a provider.
    pub fn start(workload: &dyn Workload, rtt: Duration) -> Result<Self> {
        let sections = servers::sections(&servers::others()) + &workload.sections();
        let bed = Bed::start(Options { reload_delay: RELOAD_DELAY, ..Options::with(&sections) })?;
        let proxy = Proxy::start(bed.url())?;
        proxy.set_delay(rtt);
        Ok(Self { proxy, reloads_counted: bed.reloads()?, bed })
    }

    /// A port that nothing listens on at first.
    pub fn port(&self) -> u16 {
        self.bed.port(1)
    }

    pub fn connect(&self, workspace: &Workspace) {
        workspace.connect(self.proxy.url()).env("SERIAL_API_MAJOR", self.bed.api_version().0.to_string());
    }

    /// Follows up a command that began at `start` and has just ended. Fails unless it leaves `wanted` both running
    /// and on disk. Returns once no reload is queued, so that none falls in the next job.
    pub fn conclude(&mut self, start: Instant, wanted: &dyn Workload) -> Result<Effect> {
        // While HAProxy reloads, the socket may give no answer.
        let live = wait_until(|| wanted.check_running(&self.bed))?;
        wait_until(|| self.check_settled())?;
        wanted.check_running(&self.bed).context("after the last reload")?;
        wanted.check_saved(&self.bed)?;

        let requests = self.proxy.requests();
        self.proxy.clear();
        let counted = std::mem::replace(&mut self.reloads_counted, self.bed.reloads()?);
        Ok(Effect {
            live: live - start,
            requests: requests.len(),
            commits: requests.iter().filter(|request| is_commit(request)).count(),
            forced_reloads: requests.iter().filter(|request| request.target.contains("force_reload=true")).count(),
            reloads: self.reloads_counted - counted,
        })
    }

    fn check_settled(&self) -> Result<()> {
        let reloads = self.bed.api().get("reloads")?;
        let reloads = reloads.as_array().context("the reloads are not a list")?;
        ensure!(reloads.iter().all(|reload| reload["status"] != "in_progress"), "a reload is still queued");
        Ok(())
    }
}

fn is_commit(request: &Seen) -> bool {
    match request.method.as_str() {
        "POST" => request.target.contains("/configuration/raw"),
        "PUT" => request.target.contains("/transactions/"),
        _ => false,
    }
}

/// Gives the moment when the first look that succeeded began, so that its own cost is not counted.
fn wait_until(mut look: impl FnMut() -> Result<()>) -> Result<Instant> {
    let start = Instant::now();
    loop {
        let now = Instant::now();
        match look() {
            Ok(()) => return Ok(now),
            Err(error) if now - start >= PATIENCE => return Err(error.context(format!("waited {PATIENCE:?}"))),
            Err(_) => std::thread::sleep(POLL),
        }
    }
}
