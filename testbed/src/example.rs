//! Runs `examples/environments`, for the demo and for its test.

use std::path::Path;

use anyhow::Result;

use crate::{Bed, Cli, Machine, Options, Workspace};

/// One root of the example.
#[derive(Clone, Copy, Debug)]
pub struct Environment {
    /// The root's directory.
    pub name: &'static str,
    /// The backend that it adds its machines to.
    pub backend: &'static str,
    /// The keys of its `local.machines`. The nth has the address 127.0.0.n.
    pub machines: &'static [&'static str],
    /// Its frontend's port in the example's haproxy.cfg.
    written_port: u16,
}

/// The example's roots.
pub const ENVIRONMENTS: [Environment; 3] = [
    Environment {
        name: "development",
        backend: "shop_development",
        machines: &["dev1"],
        written_port: 8081,
    },
    Environment {
        name: "stage",
        backend: "shop_stage",
        machines: &["stage1", "stage2"],
        written_port: 8082,
    },
    Environment {
        name: "production",
        backend: "shop_production",
        machines: &["web1", "web2", "web3"],
        written_port: 8083,
    },
];

/// The example's haproxy.cfg, moved to a scratch directory and free ports.
pub fn options() -> Options {
    let mut config =
        include_str!("../../examples/environments/haproxy.cfg").replace("/run/haproxy", "{dir}");
    for Environment { written_port, .. } in ENVIRONMENTS {
        config = config.replace(
            &format!(":{written_port}"),
            &format!(":{{port{written_port}}}"),
        );
    }
    Options {
        config,
        ..Options::default()
    }
}

/// An environment that is ready to apply.
pub struct Deployment {
    /// A copy of the root, initialised and connected to the bed.
    pub workspace: Workspace,
    /// The running machines, in the order of `Environment::machines`.
    pub machines: Vec<Machine>,
    /// The port of the environment's frontend.
    pub port: u16,
}

impl Environment {
    /// Starts the machines and prepares the root, for a bed that was started with `options()`.
    pub fn prepare(&self, bed: &Bed, cli: Cli, provider_binary: &Path) -> Result<Deployment> {
        let port = bed.free_port();
        let mut workspace = Workspace::new(cli, provider_binary)?;
        workspace.copy_from(crate::repository().join("examples/environments"))?;
        workspace.enter(self.name);
        workspace
            .connect(bed.url())
            .env("TF_VAR_machine_port", port.to_string())
            .init()?;
        let machines = self
            .machines
            .iter()
            .zip(1..)
            .map(|(name, n)| Machine::start_at(*name, format!("127.0.0.{n}"), port));
        Ok(Deployment {
            workspace,
            machines: machines.collect::<Result<_>>()?,
            port: bed.port(self.written_port.into()),
        })
    }
}
