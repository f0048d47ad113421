//! Steady requests to one backend, and a machine for each of its servers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::Result;
use testbed::{Load, Machine};

use crate::workload::FRONTEND;

/// Another owner's server in that backend, which serves before the first job and after the last.
pub const STEADY: &str = "steady";
const STEADY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub struct Traffic {
    machines: BTreeMap<Ipv4Addr, Machine>,
    load: Option<Load>,
    servers_port: u16,
    frontend_port: u16,
}

impl Traffic {
    /// The lines that follow the backend's own.
    pub fn lines(backend: &str) -> String {
        format!(
            "  server {STEADY} {STEADY_ADDRESS}:{{port}}\n\
             frontend www\n  bind 127.0.0.1:{{port2}}\n  default_backend {backend}\n"
        )
    }

    /// These sections, with a backend of its own for the requests. They pass through the frontend
    /// whose rules and binds the jobs change.
    pub fn beside(sections: &str) -> String {
        let others = sections.replace(FRONTEND, "");
        format!("{others}backend {STEADY}\n{}", Traffic::lines(STEADY))
    }

    pub fn new(servers_port: u16, frontend_port: u16) -> Traffic {
        Traffic {
            machines: BTreeMap::new(),
            load: None,
            servers_port,
            frontend_port,
        }
    }

    /// Starts the machines that a job will need, and the requests.
    pub fn begin(&mut self, wanted: &BTreeSet<Ipv4Addr>) -> Result<()> {
        for address in wanted.iter().chain([&STEADY_ADDRESS]) {
            if !self.machines.contains_key(address) {
                let machine = Machine::start_at("up", address, self.servers_port)?;
                self.machines.insert(*address, machine);
            }
        }
        self.load = Some(Load::start(self.frontend_port, &["/", "/slow?ms=50"], 2));
        Ok(())
    }

    /// Stops the machines that the job has taken out of service, as Terraform would next. Gives
    /// the number of requests that were lost.
    pub fn end(&mut self, wanted: &BTreeSet<Ipv4Addr>) -> Option<usize> {
        self.machines
            .retain(|address, _| wanted.contains(address) || *address == STEADY_ADDRESS);
        Some(self.load.take()?.stop().failed.len())
    }
}
