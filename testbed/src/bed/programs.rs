//! Starting and stopping the two programs, whichever kind of bed holds them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::process::Daemon;
use crate::standin::StandIn;
use crate::{Kind, docker, native, wait};

#[derive(Clone, Copy)]
pub enum Program {
    Haproxy,
    Api,
}

impl Program {
    /// Returns the name of the program's compose service and of its log.
    fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Api => "api",
        }
    }
}

pub struct Programs {
    dir: PathBuf,
    api_program: Option<PathBuf>,
    running: Running,
}

enum Running {
    Docker(docker::Project),
    Native {
        api: Option<Daemon>,
        haproxy: Option<Daemon>,
    },
    StandIn {
        api: Option<StandIn>,
        haproxy: Option<Daemon>,
    },
}

impl Programs {
    /// Starts HAProxy alone.
    pub fn start(kind: Kind, dir: &Path, api_program: Option<PathBuf>) -> Result<Self> {
        let running = match kind {
            Kind::Docker => Running::Docker(docker::Project::new(dir)?),
            Kind::Native => Running::Native {
                api: None,
                haproxy: None,
            },
            Kind::StandIn => Running::StandIn {
                api: None,
                haproxy: None,
            },
        };
        let mut programs = Self {
            dir: dir.to_owned(),
            api_program,
            running,
        };
        programs.start_haproxy().map(|()| programs)
    }

    /// Starts HAProxy, unless it is running.
    pub fn start_haproxy(&mut self) -> Result<()> {
        match &mut self.running {
            Running::Docker(project) => project.start(Program::Haproxy.name())?,
            Running::Native {
                haproxy: slot @ None,
                ..
            }
            | Running::StandIn {
                haproxy: slot @ None,
                ..
            } => *slot = Some(native::start_haproxy(&self.dir)?),
            _ => {}
        }
        Ok(())
    }

    pub fn stop_haproxy(&mut self) -> Result<()> {
        match &mut self.running {
            Running::Docker(project) => project.stop(Program::Haproxy.name())?,
            Running::Native { haproxy, .. } | Running::StandIn { haproxy, .. } => *haproxy = None,
        }
        Ok(())
    }

    /// The API's program on the native bed.
    pub fn api_path(&self) -> Result<PathBuf> {
        self.api_program
            .clone()
            .map_or_else(native::dataplaneapi, Ok)
    }

    /// HAProxy's path, as the API sees it.
    pub fn haproxy_path(&self) -> Result<PathBuf> {
        match self.running {
            Running::Docker(_) => Ok(docker::HAPROXY.into()),
            _ => native::haproxy(),
        }
    }

    /// Starts the API, unless it is running. The real one takes `port` and `reload_delay` from its
    /// settings file.
    pub fn start_api(&mut self, port: u16, reload_delay: u32) -> Result<()> {
        let program = self.api_path();
        match &mut self.running {
            Running::Docker(project) => project.start(Program::Api.name())?,
            Running::Native {
                api: api @ None, ..
            } => *api = Some(native::start_api(&program?, &self.dir)?),
            Running::StandIn {
                api: api @ None, ..
            } => *api = Some(StandIn::start(&self.dir, port, reload_delay)?),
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

    /// Polls until `ready` gives a value. If the program dies or never answers, the error holds its
    /// log.
    pub fn wait_for<T>(
        &mut self,
        program: Program,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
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
            let log =
                std::fs::read_to_string(self.dir.join(format!("{name}.log"))).unwrap_or_default();
            anyhow!("{error}:\n{log}")
        })
    }

    fn has_exited(&mut self, program: Program) -> bool {
        match (&mut self.running, program) {
            (Running::Docker(project), _) => project.has_exited(program.name()),
            (
                Running::Native { haproxy, .. } | Running::StandIn { haproxy, .. },
                Program::Haproxy,
            ) => haproxy.as_mut().is_none_or(Daemon::has_exited),
            (Running::Native { api, .. }, Program::Api) => {
                api.as_mut().is_none_or(Daemon::has_exited)
            }
            (Running::StandIn { api, .. }, Program::Api) => api.is_none(),
        }
    }
}
