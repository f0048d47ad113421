//! The changes that should need no reload, each timed under steady traffic beside the same change
//! with one.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Bed, Cli, Options, Workspace, http_get};

use crate::hcl;
use crate::site::RELOAD_DELAY;
use crate::traffic::Traffic;
use crate::websocket::{self, WebSocket};

/// A pool's default `drain_timeout`. For that long after a reload, the old worker counts as busy.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs the jobs in one CLI.
pub struct LiveChanges<'a> {
    pub cli: Cli,
    pub provider: &'a Path,
    /// A build that reloads for long lists, to compare with.
    pub before: Option<&'a Path>,
    /// This multiplies every size.
    pub scale: f64,
}

/// What one job has cost.
pub struct Cost {
    /// The time of its applies alone.
    pub time: Duration,
    pub reloads: u64,
    pub lost_requests: usize,
    /// HAProxy's workers at the end, the old ones included.
    pub workers: usize,
}

/// One job, and the same with a reload where there is such a run.
pub struct Row {
    pub title: String,
    pub cost: Cost,
    pub with_reload: Option<Cost>,
}

/// A balancer with traffic on its backend `shop`, and a root module for it.
struct Stage {
    bed: Bed,
    workspace: Workspace,
    traffic: Traffic,
}

impl Stage {
    /// `more` follows the lines of the frontend `www`.
    fn start(cli: Cli, program: &Path, more: &str) -> Result<Stage> {
        let sections = format!("backend shop\n{}{more}", Traffic::lines("shop"));
        let bed = Bed::start(Options {
            reload_delay: RELOAD_DELAY,
            ..Options::with(&sections)
        })?;
        let workspace = Workspace::new(cli, program)?;
        workspace.connect(bed.url());
        Ok(Stage {
            traffic: Traffic::new(bed.port(1), bed.port(2)),
            workspace,
            bed,
        })
    }

    /// Applies each configuration in turn. Machines run at the `addresses`, and all others stop
    /// once the last apply has ended.
    fn measure(
        &mut self,
        configurations: impl IntoIterator<Item = String>,
        addresses: &BTreeSet<Ipv4Addr>,
    ) -> Result<Cost> {
        let (reloads, mut time) = (self.bed.reloads()?, Duration::ZERO);
        self.traffic.begin(addresses)?;
        for configuration in configurations {
            self.workspace.write(configuration)?;
            let start = Instant::now();
            self.workspace.apply()?;
            time += start.elapsed();
        }
        Ok(Cost {
            time,
            lost_requests: self.traffic.end(addresses).unwrap_or_default(),
            reloads: self.bed.reloads()? - reloads,
            workers: self.bed.workers()?,
        })
    }

    fn pool(&self, addresses: &BTreeSet<Ipv4Addr>, slots: Option<u32>) -> String {
        let port = self.bed.port(1);
        let entry = |address: &Ipv4Addr| {
            let key = format!("web-{address}");
            (key, format!("{{ address = \"{address}\", port = {port} }}"))
        };
        format!(
            "resource \"haproxy_servers\" \"web\" {{\nparent_name = \"shop\"\nslots = {}\n\
             options = {{ check = true }}\nservers = {}\n}}\n",
            slots.map_or("null".to_owned(), |count| count.to_string()),
            hcl::map(addresses.iter().map(entry)),
        )
    }

    /// Fails unless the checked servers that are up have just these addresses.
    fn require_serving(&self, addresses: &BTreeSet<Ipv4Addr>) -> Result<()> {
        let rows = self.bed.servers("shop")?.into_values();
        let up = rows.filter(|row| row["status"].starts_with("UP"));
        let running = up.filter_map(|row| row["addr"].split(':').next()?.parse().ok());
        ensure!(
            BTreeSet::<Ipv4Addr>::from_iter(running) == *addresses,
            "HAProxy does not run the wanted servers"
        );
        Ok(())
    }
}

/// The loopback addresses with these numbers.
fn machines(numbers: std::ops::Range<u32>) -> BTreeSet<Ipv4Addr> {
    let first = Ipv4Addr::new(127, 1, 0, 1).to_bits();
    numbers.map(|n| Ipv4Addr::from_bits(first + n)).collect()
}

impl LiveChanges<'_> {
    pub fn run(&self) -> Result<Vec<Row>> {
        let [servers, additions, entries] = [20, 100, 10_000].map(|size| self.scaled(size));
        let row = |title: String, cost: Cost, with_reload| {
            eprintln!("{}: {title}: {:.2?}", self.cli, cost.time);
            Row {
                title,
                cost,
                with_reload,
            }
        };
        let before = |job: fn(&Self, &Path, u32) -> Result<Cost>| {
            let cost = self.before.map(|program| job(self, program, entries));
            cost.transpose()
        };
        Ok(vec![
            row(
                format!("Replace {servers} busy servers"),
                self.replace_servers(servers, Some(2 * servers))?,
                Some(self.replace_servers(servers, None)?),
            ),
            row(
                format!("Add one server {additions} times, with a WebSocket open"),
                self.add_servers(additions)?,
                None,
            ),
            row(
                format!("{entries} new entries in a map"),
                self.fill_map(self.provider, entries)?,
                before(Self::fill_map)?,
            ),
            row(
                format!("10 new addresses in a block list of {entries}"),
                self.extend_block_list(self.provider, entries)?,
                before(Self::extend_block_list)?,
            ),
        ])
    }

    fn scaled(&self, size: u32) -> u32 {
        (f64::from(size) * self.scale).round().max(1.0) as u32
    }

    fn replace_servers(&self, count: u32, slots: Option<u32>) -> Result<Cost> {
        let mut stage = Stage::start(self.cli, self.provider, "")?;
        let (old, new) = (machines(0..count), machines(count..2 * count));
        stage.measure([stage.pool(&old, slots)], &old)?;
        // A deploy does not usually follow the pool's creation within seconds.
        stage.traffic.begin(&old)?;
        std::thread::sleep(DRAIN_TIMEOUT);
        let cost = stage.measure([stage.pool(&new, slots)], &new)?;
        stage.require_serving(&new)?;
        Ok(cost)
    }

    fn add_servers(&self, count: u32) -> Result<Cost> {
        let echo = websocket::Echo::start()?;
        let more = format!(
            "  use_backend chat if {{ path /chat }}\n\
             backend chat\n  timeout tunnel 1h\n  server echo 127.0.0.1:{}\n",
            echo.port
        );
        let mut stage = Stage::start(self.cli, self.provider, &more)?;
        let pools = (0..=count).map(|last| stage.pool(&machines(0..last), Some(count)));
        let (mut pools, all) = (Vec::from_iter(pools).into_iter(), machines(0..count));
        stage.measure(pools.next(), &all)?;
        let mut socket = WebSocket::open(stage.bed.port(2), "/chat")?;
        let cost = stage.measure(pools, &all)?;
        socket.require_open()?;
        stage.require_serving(&all)?;
        Ok(cost)
    }

    fn fill_map(&self, program: &Path, count: u32) -> Result<Cost> {
        let resource = "resource \"haproxy_map\" \"list\" {\nname = \"list\"\n\
                        entries = { for key in split(\"\\n\", file(\"list.txt\")) : key => \"1\" }\n}\n";
        let test = "{ url_param(ip),map(${haproxy_map.list.path}) -m found }";
        self.extend_list(program, (resource, test), 1, 1 + count)
    }

    fn extend_block_list(&self, program: &Path, count: u32) -> Result<Cost> {
        let resource = "resource \"haproxy_file\" \"list\" {\nname = \"list.txt\"\n\
                        sensitive_content = file(\"list.txt\")\n}\n";
        let test = "{ url_param(ip) -m ip -f ${haproxy_file.list.path} }";
        self.extend_list(program, (resource, test), count, count + 10)
    }

    /// Takes a list from `from` addresses to `to`. `resource` stores it, and `test` searches it.
    fn extend_list(
        &self,
        program: &Path,
        (resource, test): (&str, &str),
        from: u32,
        to: u32,
    ) -> Result<Cost> {
        let mut stage = Stage::start(self.cli, program, "")?;
        let configuration = format!(
            "{resource}resource \"haproxy_rules\" \"deny\" {{\nname = \"deny\"\nparent_name = \"www\"\n\
             http_request = [{{ type = \"deny\", cond = \"if\", cond_test = \"{test}\" }}]\n}}\n"
        );
        let mut apply = |count| {
            let lines = Vec::from_iter(machines(0..count).iter().map(Ipv4Addr::to_string));
            fs::write(stage.workspace.dir().join("list.txt"), lines.join("\n"))?;
            let cost = stage.measure([configuration.clone()], &BTreeSet::new())?;
            for address in lines.first().into_iter().chain(lines.last()) {
                let (status, _) = http_get(stage.bed.port(2), &format!("/?ip={address}"))?;
                ensure!(status == 403, "{address} is listed, and gave {status}");
            }
            Ok(cost)
        };
        apply(from)?;
        apply(to)
    }
}
