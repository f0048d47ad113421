//! The ways in which real nodes differ from the plain bed.

use anyhow::{Context, Result};

/// Names the set-ups that every bed gets, with commas between.
pub const SETUP_VARIABLE: &str = "HAPROXY_TEST_SETUP";

/// The file in the scratch directory to which the reload command saves the servers' state.
pub const STATE_FILE: &str = "servers.state";

/// One way in which a node can be set up. Each needs the real API, and they can be combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// The reload command only sends a signal, so it always succeeds, and at once.
    Signal,
    /// HAProxy takes a second to load its files, and the API's timer runs every second.
    SlowReload,
    /// HAProxy loads a server state file, which the reload command saves first.
    StateFile,
    /// Every server has an agent, which answers `100%`.
    Agent,
    /// HAProxy keeps its connections to the servers, and uses them for any client.
    KeepAlive,
    /// HAProxy loads a second `-f` file.
    SecondFile,
    /// The storage directories can also be reached through a link.
    StorageLink,
    /// The API's users are in haproxy.cfg.
    UsersInFile,
    /// The API has `disable_inotify`.
    NoInotify,
}

impl Setup {
    /// Every set-up with its name in [`SETUP_VARIABLE`].
    pub const ALL: [(Setup, &str); 9] = [
        (Setup::Signal, "signal"),
        (Setup::SlowReload, "slow-reload"),
        (Setup::StateFile, "state-file"),
        (Setup::Agent, "agent"),
        (Setup::KeepAlive, "keep-alive"),
        (Setup::SecondFile, "second-file"),
        (Setup::StorageLink, "storage-link"),
        (Setup::UsersInFile, "users-in-file"),
        (Setup::NoInotify, "no-inotify"),
    ];

    pub(super) fn from_env() -> Result<Vec<Setup>> {
        let names = std::env::var(SETUP_VARIABLE).unwrap_or_default();
        let find = |name| {
            let found = Setup::ALL.iter().find(|(_, own)| *own == name);
            found.map(|(setup, _)| *setup).with_context(|| {
                let known = Setup::ALL.map(|(_, name)| name).join(", ");
                format!("{SETUP_VARIABLE} has {name:?}, which is none of: {known}")
            })
        };
        names.split_terminator(',').map(find).collect()
    }
}
