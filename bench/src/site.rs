//! The HAProxy nodes that a series of jobs works on: what they hold, and what was asked of their
//! APIs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{Bed, COMMON_DIR, Options, Proxy, Seen, Workspace};

use crate::servers;
use crate::traffic::Traffic;
use crate::workload::Workload;

/// The API's default, in seconds.
pub const RELOAD_DELAY: u32 = 5;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub struct Site {
    nodes: Vec<Node>,
    reloads_counted: u64,
}

pub struct Node {
    proxy: Proxy,
    pub bed: Bed,
    /// The first node's first port, which the configuration gives to all.
    pub port: u16,
    /// The bed's directory, as its HAProxy names it.
    pub storage: PathBuf,
}

/// What one job cost the APIs and HAProxy, over all nodes.
#[derive(Clone, Copy)]
pub struct Effect {
    /// From the command's start until HAProxy runs the result. Never less than the command took:
    /// looking sooner would slow it.
    pub live: Duration,
    pub requests: usize,
    /// The most requests of which no two overlap in time.
    pub round_trips: usize,
    pub commits: usize,
    /// The reloads that the provider asked for.
    pub forced_reloads: usize,
    /// Those, and the ones that the API made on its timer.
    pub reloads: u64,
}

impl Site {
    /// `own` are the sections that the jobs need. `rtt` is added to each request of a provider.
    pub fn start(workload: &dyn Workload, own: &str, count: usize, rtt: Duration) -> Result<Self> {
        let mut sections = servers::sections(&servers::others(), true) + own;
        let mut nodes: Vec<Node> = Vec::new();
        for at in 0..count {
            let options = Options {
                reload_delay: RELOAD_DELAY,
                ..Options::with(&sections)
            };
            let bed = Bed::start(if count > 1 {
                options.as_node(at)
            } else {
                options
            })?;
            let port = nodes
                .first()
                .map_or_else(|| bed.port(1), |first| first.port);
            sections = sections.replace("{port}", &port.to_string());
            let storage = if count > 1 {
                Path::new(COMMON_DIR)
            } else {
                bed.dir()
            }
            .to_owned();
            workload.prepare(&bed, &storage)?;
            let proxy = Proxy::start(bed.url())?;
            proxy.set_delay(rtt);
            nodes.push(Node {
                proxy,
                bed,
                port,
                storage,
            });
        }
        Ok(Self {
            reloads_counted: reloads(&nodes)?,
            nodes,
        })
    }

    /// A port that nothing listens on at first.
    pub fn port(&self) -> u16 {
        self.nodes[0].port
    }

    /// Requests to the first node, which have not begun yet.
    pub fn traffic(&self) -> Traffic {
        Traffic::new(self.port(), self.nodes[0].bed.port(2))
    }

    pub fn connect(&self, workspace: &Workspace) -> Result<()> {
        let Node { proxy, bed, .. } = &self.nodes[0];
        workspace
            .connect(proxy.url())
            .env("SERIAL_API_MAJOR", bed.api_version().0.to_string());
        if self.nodes.len() > 1 {
            let urls: Vec<String> = self.nodes.iter().map(|node| node.proxy.url()).collect();
            std::fs::write(
                workspace.dir().join("provider.tf"),
                format!("provider \"haproxy\" {{\nurls = {urls:?}\n}}\n"),
            )?;
        }
        Ok(())
    }

    /// Leaves the requests so far out of the next job's count.
    pub fn forget_requests(&self) {
        self.nodes.iter().for_each(|node| node.proxy.clear());
    }

    /// Prints when each request of the command that began at `start` came, and how long it took.
    pub fn print_timeline(&self, start: Instant) {
        let mut spans = Vec::from_iter(self.nodes.iter().flat_map(|node| node.proxy.spans()));
        spans.sort_by_key(|(_, span)| span.start);
        for (Seen { method, target, .. }, span) in spans {
            let (at, took) = (span.start - start, span.end - span.start);
            let (at, took) = (at.as_millis(), took.as_millis());
            eprintln!("{at:>6} ms {took:>+5}  {method} {target}");
        }
    }

    /// Follows up a command that began at `start` and has just ended. Fails unless it leaves
    /// `wanted` both running and on disk. Returns once no reload is queued, so that none falls in
    /// the next job.
    pub fn conclude(&mut self, start: Instant, wanted: &dyn Workload) -> Result<Effect> {
        // While HAProxy reloads, the socket may give no answer.
        let live = wait_until(|| {
            self.nodes
                .iter()
                .try_for_each(|node| wanted.check_running(node))
        })?;
        let (mut requests, mut spans) = (Vec::new(), Vec::new());
        for node in &self.nodes {
            wait_until(|| check_settled(&node.bed))?;
            wanted
                .check_running(node)
                .context("after the last reload")?;
            wanted.check_saved(&node.bed)?;
            requests.extend(node.proxy.requests());
            spans.extend(node.proxy.spans().into_iter().map(|(_, span)| span));
            node.proxy.clear();
        }
        let counted = std::mem::replace(&mut self.reloads_counted, reloads(&self.nodes)?);
        Ok(Effect {
            live: live - start,
            requests: requests.len(),
            round_trips: longest_chain(spans),
            commits: requests.iter().filter(|request| is_commit(request)).count(),
            forced_reloads: requests
                .iter()
                .filter(|request| request.target.contains("force_reload=true"))
                .count(),
            reloads: self.reloads_counted - counted,
        })
    }
}

fn reloads(nodes: &[Node]) -> Result<u64> {
    nodes.iter().map(|node| node.bed.reloads()).sum()
}

fn check_settled(bed: &Bed) -> Result<()> {
    let reloads = bed.api().get("reloads")?;
    let reloads = reloads.as_array().context("the reloads are not a list")?;
    ensure!(
        reloads
            .iter()
            .all(|reload| reload["status"] != "in_progress"),
        "a reload is still queued"
    );
    Ok(())
}

/// The most spans that follow one another.
fn longest_chain<T: Ord + Copy>(mut spans: Vec<Range<T>>) -> usize {
    spans.sort_by_key(|span| span.end);
    spans.dedup_by(|next, kept| next.start < kept.end);
    spans.len()
}

fn is_commit(request: &Seen) -> bool {
    match request.method.as_str() {
        "POST" => {
            request.target.contains("/configuration/raw")
                && !request.target.contains("only_validate")
        }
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
            Err(error) if now - start >= PATIENCE => {
                return Err(error.context(format!("waited {PATIENCE:?}")));
            }
            Err(_) => std::thread::sleep(POLL),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn requests_that_overlap_are_one_round_trip() {
        assert_eq!(super::longest_chain(vec![0..9, 1..3, 2..4, 3..5, 9..10]), 3);
    }
}
