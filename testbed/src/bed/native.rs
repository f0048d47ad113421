//! HAProxy and the API as programs of this machine.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::{self, Daemon};

pub fn haproxy() -> Result<PathBuf> {
    process::find("HAPROXY_BIN", "haproxy")
}

pub fn dataplaneapi() -> Result<PathBuf> {
    process::find("DATAPLANEAPI_BIN", "dataplaneapi")
}

pub fn start_haproxy(dir: &Path) -> Result<Daemon> {
    let (master, config) = (dir.join("m.sock"), dir.join("haproxy.cfg"));
    let args = ["-W".as_ref(), "-db".as_ref(), "-S".as_ref(), master.as_os_str(), "-f".as_ref(), config.as_os_str()];
    Daemon::start(&haproxy()?, &args, dir, "haproxy.log")
}

pub fn start_api(dir: &Path) -> Result<Daemon> {
    Daemon::start(&dataplaneapi()?, &["-f".as_ref(), dir.join("api.yaml").as_os_str()], dir, "api.log")
}
