//! Starting and stopping the two programs, whichever kind of bed holds them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::{docker, native};
use crate::process::Daemon;
use crate::standin::StandIn;
use crate::{Kind, wait};

#[derive(Clone, Copy)]
pub enum Program {
    Haproxy,
    Api,
}

impl Program {
    /// Names its compose service and its log.
    fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Api => "api",
        }
    }
}

pub struct Programs {
    dir: PathBuf,
    running: Running,
}

enum Running {
    Docker(docker::Project),
    Native { api: Option<Daemon>, haproxy: Daemon },
    StandIn { api: Option<StandIn>, haproxy: Daemon },
}

impl Programs {
    pub fn start_haproxy(kind: Kind, dir: &Path) -> Result<Self> {
        let running = match kind {
            Kind::Docker => {
                let project = docker::Project::new(dir)?;
                project.start(Program::Haproxy.name())?;
                Running::Docker(project)
            }
            Kind::Native => Running::Native { api: None, haproxy: native::start_haproxy(dir)? },
            Kind::StandIn => Running::StandIn { api: None, haproxy: native::start_haproxy(dir)? },
        };
        Ok(Self { dir: dir.to_owned(), running })
    }

    /// HAProxy's path, as the API sees it.
    pub fn haproxy_path(&self) -> Result<PathBuf> {
        match self.running {
            Running::Docker(_) => Ok(docker::HAPROXY.into()),
            _ => native::haproxy(),
        }
    }

    /// Does nothing if the API is running. The real one takes `port` and `reload_delay` from its settings file.
    pub fn start_api(&mut self, port: u16, reload_delay: u32) -> Result<()> {
        match &mut self.running {
            Running::Docker(project) => project.start(Program::Api.name())?,
            Running::Native { api: api @ None, .. } => *api = Some(native::start_api(&self.dir)?),
            Running::StandIn { api: api @ None, .. } => *api = Some(StandIn::start(&self.dir, port, reload_delay)?),
            _ => {}
        }
        Ok(())
    }

    pub fn stop_api(&mut self) -> Result<()> {
        match &mut self.running {
            Running::Docker(project) => project.stop(Program::Api.name())?,
            Running::Native { api, .. } => *api = None,
            Running::StandIn { api, .. } => *api = None,
        }
        Ok(())
    }

    /// Polls until `ready` gives a value. If the program dies or never answers, the error holds its log.
    pub fn wait_for<T>(&mut self, program: Program, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        let name = program.name();
        let mut checked = Instant::now();
        let outcome = wait::until(&format!("{name} to start"), || {
            let value = ready();
            // Asking Docker is slow, and a healthy start is usually over by then.
            if value.is_none() && checked.elapsed() > Duration::from_secs(1) {
                ensure!(!self.has_exited(program), "{name} exited");
                checked = Instant::now();
            }
            Ok(value)
        });
        outcome.map_err(|error| {
            let log = std::fs::read_to_string(self.dir.join(format!("{name}.log"))).unwrap_or_default();
            anyhow!("{error}:\n{log}")
        })
    }

    fn has_exited(&mut self, program: Program) -> bool {
        match (&mut self.running, program) {
            (Running::Docker(project), _) => project.has_exited(program.name()),
            (Running::Native { haproxy, .. } | Running::StandIn { haproxy, .. }, Program::Haproxy) => {
                haproxy.has_exited()
            }
            (Running::Native { api, .. }, Program::Api) => api.as_mut().is_none_or(Daemon::has_exited),
            (Running::StandIn { api, .. }, Program::Api) => api.is_none(),
        }
    }
}
