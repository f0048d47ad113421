//! Servers: in one backend that exists, or in many that the configuration makes too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use testbed::Bed;

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::{Form, Job, Step};
use crate::objects::Objects;
use crate::servers::{self, ByBackend, FALL, INTER_MS, RISE, SERVERS_EACH, Servers};
use crate::site::Node;
use crate::traffic::{STEADY, Traffic};

/// The backend that exists.
const TARGET: &str = "target";

pub struct Backends {
    wanted: ByBackend,
    form: Form,
    owns_backends: bool,
    has_traffic: bool,
    /// More of the other owner's backends.
    padding: ByBackend,
}

impl Backends {
    pub fn one(first: Job, servers: u16, more_lines: u32, has_traffic: bool) -> Self {
        // With its header, its one setting and a blank line, each backend is 50 lines.
        let padding = names("long", more_lines / 50)
            .map(|name| (name, Servers::new(47, 99)))
            .collect();
        let wanted = [(TARGET.to_owned(), Servers::new(servers, 1))].into();
        Self {
            wanted,
            form: first.form,
            owns_backends: false,
            has_traffic,
            padding,
        }
    }

    pub fn many(first: Job, count: u32) -> Self {
        let wanted = names("b", count)
            .map(|name| (name, Servers::new(SERVERS_EACH, 1)))
            .collect();
        Self {
            wanted,
            form: first.form,
            owns_backends: true,
            has_traffic: false,
            padding: ByBackend::new(),
        }
    }

    /// The running backends, but for the other owner's. Fails if a server is in maintenance,
    /// draining, unchecked or on another port.
    fn running(&self, Node { bed, port, .. }: &Node) -> Result<ByBackend> {
        const CHECK_ENABLED: u32 = 0x04;
        const WAS_DISABLED: u32 = 0x04;
        let (others, listing) = (servers::others(), bed.command("show backend")?);
        let backends = listing
            .lines()
            .filter(|name| !name.is_empty() && !name.starts_with('#'));
        // Some versions list the master's own proxy too.
        let backends = backends.filter(|name| {
            !others.contains_key(*name)
                && !self.padding.contains_key(*name)
                && !["MASTER", STEADY].contains(name)
        });
        let mut running: ByBackend = backends
            .map(|name| (name.to_owned(), Servers::default()))
            .collect();

        // Far cheaper than `show stat`, which matters while a reload is awaited.
        let reply = bed.command(
            format!(
                "show servers state {}",
                if self.owns_backends { "" } else { TARGET }
            )
            .trim(),
        )?;
        let (_, table) = reply
            .split_once("# ")
            .with_context(|| format!("HAProxy answered: {reply}"))?;
        let mut lines = table.lines().filter(|line| !line.is_empty());
        let header = lines.next().unwrap_or_default();
        let port = port.to_string();
        for line in lines {
            let column = |name| {
                let cell = header
                    .split(' ')
                    .zip(line.split(' '))
                    .find(|(title, _)| *title == name);
                cell.map(|(_, value)| value)
                    .with_context(|| format!("no {name} in `{line}`"))
            };
            let Some(servers) = running.get_mut(column("be_name")?) else {
                continue;
            };
            if column("srv_name")? == STEADY {
                continue;
            }
            let checked = column("srv_check_state")?.parse::<u32>()? & CHECK_ENABLED != 0;
            // This flag only remembers that the server was loaded as `disabled`.
            let state = u32::from_str_radix(column("srv_admin_state")?, 16)? & !WAS_DISABLED;
            let ready = state == 0 && column("srv_port")? == port;
            ensure!(
                checked && ready,
                "a server is not in service as configured: {line}"
            );
            servers
                .0
                .insert(column("srv_name")?.to_owned(), column("srv_addr")?.parse()?);
        }
        Ok(running)
    }
}

impl Workload for Backends {
    fn sections(&self) -> String {
        let mut backends = self.padding.clone();
        backends.extend((!self.owns_backends).then(|| (TARGET.to_owned(), Servers::default())));
        let traffic = self.has_traffic.then(|| Traffic::lines(TARGET));
        servers::sections(&backends, false) + &traffic.unwrap_or_default()
    }

    fn addresses(&self) -> BTreeSet<Ipv4Addr> {
        let all = self.wanted.values().flat_map(|servers| servers.0.values());
        all.copied().filter(|_| self.has_traffic).collect()
    }

    fn advance(&mut self, step: Step) -> Result<()> {
        if step == Step::Destroy && self.owns_backends {
            self.wanted.clear();
        }
        for servers in self.wanted.values_mut() {
            *servers = if step == Step::Destroy {
                Servers::default()
            } else {
                servers.moved(changed_by(step))
            };
        }
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, port: u16) -> String {
        let mut text = String::new();
        let mut parent = "each.value.backend".to_owned();
        let mut after = String::new();
        if self.owns_backends {
            text += &hcl::local("backends", self.wanted.keys().map(|name| (name, true)));
            text += &hcl.resource(
                "backend",
                "for_each = local.backends",
                "name = each.key\nmode = \"http\"",
            );
            match self.form {
                Form::DependsOn | Form::PoolDependsOn => {
                    after = format!("depends_on = [{}]", hcl.address("backend"))
                }
                _ => parent = hcl.reference("backend", &format!("[{parent}]"), "name"),
            }
        }
        let parent = format!("parent_type = \"backend\"\nparent_name = {parent}");
        let interval = if self.has_traffic { 2000 } else { INTER_MS };
        let checks = format!("inter = {interval}\nrise = {RISE}\nfall = {FALL}");
        let place = |address| format!("address = \"{address}\", port = {port}, check = true");

        if self.form.is_pool() {
            let pools = self.wanted.iter().map(|(backend, servers)| {
                let servers = hcl::map(
                    servers
                        .0
                        .iter()
                        .map(|(name, at)| (name, format!("{{ {} }}", place(at)))),
                );
                (
                    backend,
                    format!("{{ backend = \"{backend}\", servers = {servers} }}"),
                )
            });
            let pool =
                format!("{parent}\nservers = each.value.servers\noptions = {{\n{checks}\n}}");
            return text
                + &hcl::local("pools", pools)
                + &hcl.resource(
                    "servers",
                    &format!("for_each = local.pools\n{after}"),
                    &pool,
                );
        }
        let mut servers = BTreeMap::new();
        for (backend, Servers(addresses)) in &self.wanted {
            for (name, address) in addresses {
                let server = format!(
                    "{{ backend = \"{backend}\", name = \"{name}\", {} }}",
                    place(address)
                );
                servers.insert(format!("{backend}/{name}"), server);
            }
        }
        let server = format!(
            "{parent}\nname = each.value.name\naddress = each.value.address\nport = each.value.port\n\
             check = each.value.check\n{checks}"
        );
        text + &hcl::local("servers", servers)
            + &hcl.resource(
                "server",
                &format!("for_each = local.servers\n{after}"),
                &server,
            )
    }

    fn objects(&self) -> Vec<Objects> {
        let backends = self
            .owns_backends
            .then(|| Objects::each("backend", self.wanted.keys(), str::to_owned));
        let singles = self.wanted.iter().flat_map(|(backend, servers)| {
            servers
                .0
                .keys()
                .map(move |name| format!("{backend}/{name}"))
        });
        let servers = match self.form {
            Form::Pool | Form::PoolDependsOn => {
                Objects::each("servers", self.wanted.keys(), |backend| {
                    // The prefix leaves out the other owner's server that takes the traffic.
                    format!("backend/{backend}/s0*")
                })
            }
            _ => Objects::each("server", singles, |key| format!("backend/{key}")),
        };
        backends.into_iter().chain([servers]).collect()
    }

    fn lookups(&self, step: Step) -> String {
        let (kind, parent, names): (_, _, Vec<_>) = match self.wanted.get(TARGET) {
            Some(servers) => (
                "server",
                format!("parent_name = \"{TARGET}\""),
                servers.0.keys().collect(),
            ),
            None => ("backend", String::new(), self.wanted.keys().collect()),
        };
        if step == Step::List {
            return hcl::data(
                &format!("{kind}s"),
                &parent,
                &format!("length(self.names) >= {}", names.len()),
            ) + &hcl::data("configuration", "", "self.id != null")
                + &hcl::data("info", "", "self.id != null")
                + &hcl::data(
                    "backend_status",
                    "name = \"other00\"",
                    "length(self.servers) > 0",
                );
        }
        hcl::local("names", names.iter().map(|name| (name, true)))
            + &hcl::data(
                kind,
                &format!("for_each = local.names\nname = each.key\n{parent}"),
                "self.id == each.key",
            )
    }

    fn check_running(&self, node: &Node) -> Result<()> {
        let running = self.running(node)?;
        let count = |backends: &ByBackend| {
            backends
                .values()
                .map(|servers| servers.0.len())
                .sum::<usize>()
        };
        ensure!(
            running == self.wanted,
            "HAProxy runs {} servers in {} backends, which are not the wanted {} in {}",
            count(&running),
            running.len(),
            count(&self.wanted),
            self.wanted.len()
        );
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        let mut wanted = servers::others();
        wanted.extend(self.padding.clone().into_iter().chain(self.wanted.clone()));
        ensure!(
            servers::saved(&bed.file()?) == wanted,
            "haproxy.cfg does not hold the wanted servers"
        );
        Ok(())
    }
}
