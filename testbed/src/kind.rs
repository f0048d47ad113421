//! Which test bed this machine allows.

use std::fmt;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};

use crate::{docker, native};

/// Where HAProxy and the Data Plane API come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Both from the image in `docker-compose.yml`, or `HAPROXY_IMAGE`.
    Docker,
    /// Both from PATH, or `HAPROXY_BIN` and `DATAPLANEAPI_BIN`.
    Native,
    /// A real HAProxy behind a small imitation of the API.
    StandIn,
}

impl Kind {
    const BY_PREFERENCE: [Self; 3] = [Self::Docker, Self::Native, Self::StandIn];

    /// The kind that `HAPROXY_TESTBED` names, or else the first that is to be had. A success is
    /// remembered.
    pub fn choose() -> Result<Self> {
        static CHOSEN: OnceLock<Kind> = OnceLock::new();
        if let Some(kind) = CHOSEN.get() {
            return Ok(*kind);
        }
        let kind = match Self::forced()? {
            Some(kind) => kind
                .check()
                .map(|()| kind)
                .with_context(|| format!("HAPROXY_TESTBED asks for {kind}"))?,
            None => Self::first_available()?,
        };
        Ok(*CHOSEN.get_or_init(|| kind))
    }

    /// The kind that `HAPROXY_TESTBED` names, if it is set.
    pub fn forced() -> Result<Option<Self>> {
        let Some(name) = std::env::var("HAPROXY_TESTBED")
            .ok()
            .filter(|name| !name.is_empty())
        else {
            return Ok(None);
        };
        let kind = Self::BY_PREFERENCE
            .into_iter()
            .find(|kind| kind.to_string() == name);
        kind.map(Some)
            .ok_or_else(|| anyhow!("HAPROXY_TESTBED is `{name}`; use docker, native or standin"))
    }

    fn first_available() -> Result<Self> {
        let mut reasons = String::new();
        for kind in Self::BY_PREFERENCE {
            match kind.check() {
                Ok(()) => return Ok(kind),
                Err(error) => reasons += &format!("\n  {kind}: {error:#}"),
            }
        }
        bail!("no test bed can run here; `cargo xtask test` installs what is missing{reasons}")
    }

    fn check(self) -> Result<()> {
        match self {
            Self::Docker => docker::check(),
            Self::Native => native::haproxy().and(native::dataplaneapi()).map(drop),
            Self::StandIn => native::haproxy().map(drop),
        }
    }
}

/// The name that `HAPROXY_TESTBED` takes.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Docker => "docker",
            Self::Native => "native",
            Self::StandIn => "standin",
        })
    }
}
