//! HAProxy and the API as programs of this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::mutex::lock;
use crate::paths::{FROZEN_FILE, MANAGED_FILE, SECOND_FILE, UNCHECKED_FILE};
use crate::process::{self, Daemon};

/// Finds `HAPROXY_BIN`, or `haproxy` on PATH.
pub fn haproxy() -> Result<PathBuf> {
    process::find("HAPROXY_BIN", "haproxy")
}

pub fn dataplaneapi() -> Result<PathBuf> {
    process::find("DATAPLANEAPI_BIN", "dataplaneapi")
}

/// Whether this API can reload through the master socket. API 2.8 hangs for 30 s and then panics
/// when it reloads HAProxy 3 through the master socket.
pub fn api_can_use_master(program: &Path) -> bool {
    // The answers are kept, since `--version` costs as much as starting the API.
    static ANSWERS: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());
    let ask = || {
        !process::output(Command::new(program).arg("--version"))
            .is_ok_and(|banner| banner.contains(" v2.8."))
    };
    *lock(&ANSWERS).entry(program.to_owned()).or_insert_with(ask)
}

pub fn start_haproxy(dir: &Path) -> Result<Daemon> {
    let existing = |name| Some(dir.join(name)).filter(|path| path.exists());
    let first_file = existing(FROZEN_FILE).unwrap_or_else(|| dir.join(MANAGED_FILE));
    let later_files = [SECOND_FILE, UNCHECKED_FILE].map(existing);
    let master = dir.join("m.sock");
    let mut args = vec![
        "-W".as_ref(),
        "-db".as_ref(),
        "-S".as_ref(),
        master.as_os_str(),
    ];
    for file in std::iter::once(&first_file).chain(later_files.iter().flatten()) {
        args.extend(["-f".as_ref(), file.as_os_str()]);
    }
    Daemon::start(&haproxy()?, &args, dir, "haproxy.log")
}

pub fn start_api(program: &Path, dir: &Path) -> Result<Daemon> {
    Daemon::start(
        program,
        &["-f".as_ref(), dir.join("api.yaml").as_os_str()],
        dir,
        "api.log",
    )
}
