//! The HAProxy that a series of jobs works on: what it holds, and what was asked of its API.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{Bed, Options, Proxy, Seen, Workspace};

use crate::servers::{BACKEND, FALL, INTER_MS, RISE, Servers};

pub const OTHER_BACKENDS: u8 = 50;
pub const OTHER_SERVERS_EACH: u16 = 10;
/// The API's default, in seconds.
pub const RELOAD_DELAY: u32 = 5;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// The servers of each backend.
type Backends = BTreeMap<String, Servers>;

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
    /// Starts with `servers` in the target backend. `rtt` is added to each request of a provider.
    pub fn start(servers: &Servers, rtt: Duration) -> Result<Self> {
        let mut sections = String::new();
        for (backend, servers) in backends(servers) {
            sections += &format!("backend {backend}\n  balance roundrobin\n");
            for (name, address) in servers.0 {
                sections +=
                    &format!("  server {name} {address}:{{port}} check inter {INTER_MS} rise {RISE} fall {FALL}\n");
            }
        }
        let bed = Bed::start(Options { reload_delay: RELOAD_DELAY, ..Options::with(&sections) })?;
        let proxy = Proxy::start(bed.url())?;
        proxy.set_delay(rtt);
        Ok(Self { proxy, reloads_counted: bed.reloads()?, bed })
    }

    /// The port of every server.
    pub fn port(&self) -> u16 {
        self.bed.port(1)
    }

    pub fn connect(&self, workspace: &Workspace) {
        workspace.connect(self.proxy.url()).env("SERIAL_API_MAJOR", self.bed.api_version().0.to_string());
    }

    /// Follows up a command that began at `start` and has just ended. Fails unless it leaves `wanted` both running
    /// and on disk. Returns once no reload is queued, so that none falls in the next job.
    pub fn conclude(&mut self, start: Instant, wanted: &Servers) -> Result<Effect> {
        // While HAProxy reloads, the socket may give no answer.
        let live = wait_until(|| Ok(self.running().is_ok_and(|running| running == *wanted)))
            .with_context(|| self.compare_running(wanted))?;
        wait_until(|| self.is_settled()).context("a queued reload did not end")?;
        ensure!(self.running()? == *wanted, "after the last reload, {}", self.compare_running(wanted));
        ensure!(saved(&self.bed.file()?) == backends(wanted), "haproxy.cfg does not hold the wanted servers");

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

    /// The target backend's servers. Fails if one is in maintenance, draining, unchecked or on another port.
    fn running(&self) -> Result<Servers> {
        const CHECK_ENABLED: u32 = 0x04;
        // Far cheaper than `show stat`, which matters while a reload is awaited.
        let reply = self.bed.command(&format!("show servers state {BACKEND}"))?;
        let (_, table) = reply.split_once("# ").with_context(|| format!("HAProxy answered: {reply}"))?;
        let mut lines = table.lines().filter(|line| !line.is_empty());
        let header = lines.next().unwrap_or_default();
        let port = self.port().to_string();
        let servers = lines.map(|line| {
            let column = |name| {
                let cell = header.split(' ').zip(line.split(' ')).find(|(title, _)| *title == name);
                cell.map(|(_, value)| value).with_context(|| format!("no {name} in `{line}`"))
            };
            let checked = column("srv_check_state")?.parse::<u32>()? & CHECK_ENABLED != 0;
            let ready = column("srv_admin_state")? == "0" && column("srv_port")? == port;
            ensure!(checked && ready, "a server is not in service as configured: {line}");
            Ok((column("srv_name")?.to_owned(), column("srv_addr")?.parse()?))
        });
        servers.collect::<Result<_>>().map(Servers)
    }

    fn compare_running(&self, wanted: &Servers) -> String {
        self.running().map_or_else(
            |error| format!("{error:#}"),
            |Servers(running)| {
                let right = running.iter().filter(|(name, address)| wanted.0.get(*name) == Some(address)).count();
                format!(
                    "HAProxy runs {right} of the {} wanted servers, and {} others",
                    wanted.0.len(),
                    running.len() - right
                )
            },
        )
    }

    fn is_settled(&self) -> Result<bool> {
        let reloads = self.bed.api().get("reloads")?;
        let reloads = reloads.as_array().context("the reloads are not a list")?;
        Ok(reloads.iter().all(|reload| reload["status"] != "in_progress"))
    }
}

/// Every backend of the file, when the target holds `target`.
fn backends(target: &Servers) -> Backends {
    let others = (0..OTHER_BACKENDS).map(|n| (format!("other{n:02}"), Servers::new(OTHER_SERVERS_EACH, 100 + n)));
    others.chain([(BACKEND.to_owned(), target.clone())]).collect()
}

/// The backends in the text of haproxy.cfg.
fn saved(file: &str) -> Backends {
    let mut backends: Vec<(String, Servers)> = Vec::new();
    for line in file.lines() {
        match (line.split_whitespace().collect::<Vec<_>>().as_slice(), backends.last_mut()) {
            (["backend", name, ..], _) => backends.push(((*name).to_owned(), Servers::default())),
            (["server", name, address, ..], Some((_, servers))) => {
                let address = address.split_once(':').and_then(|(host, _)| host.parse().ok());
                servers.0.extend(address.map(|address| ((*name).to_owned(), address)));
            }
            _ => {}
        }
    }
    backends.into_iter().collect()
}

fn is_commit(request: &Seen) -> bool {
    match request.method.as_str() {
        "POST" => request.target.contains("/configuration/raw"),
        "PUT" => request.target.contains("/transactions/"),
        _ => false,
    }
}

/// Gives the moment when the first look that succeeded began, so that its own cost is not counted.
fn wait_until(mut look: impl FnMut() -> Result<bool>) -> Result<Instant> {
    let start = Instant::now();
    loop {
        let now = Instant::now();
        if look()? {
            return Ok(now);
        }
        ensure!(now - start < PATIENCE, "waited {PATIENCE:?}");
        std::thread::sleep(POLL);
    }
}
