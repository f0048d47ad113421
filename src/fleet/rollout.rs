//! What one resource changes on one node.

use std::collections::HashSet;
use std::time::Duration;

use crate::config::SectionId;
use crate::config::edit::{Change, Key};
use crate::node::storage::{StorageChange, StoredFile};

/// All that one resource changes on one node in one apply.
#[derive(Default)]
pub enum Rollout {
    /// The node is as planned already.
    #[default]
    Nothing,
    /// Creates or updates a section, a named line, an ACL or a group of rules.
    Write(Change),
    /// Changes servers, whose health and whose requests are waited for.
    Servers(ServerRollout),
    /// Changes a certificate, a map or another file.
    Storage(StoredFile, StorageChange),
    /// Removes a named line that is not a server.
    RemoveLine(Key),
    /// Removes a section.
    RemoveSection {
        /// The section.
        key: Key,
        /// The section goes with whatever it still holds.
        force: bool,
    },
}

/// A change to the servers of one section.
pub struct ServerRollout {
    /// The section that the servers are in.
    pub section: SectionId,
    /// Creates and updates. They are made together or not at all, and are live before any removal.
    pub writes: Vec<Change>,
    /// The servers that go.
    pub removals: Removals,
    /// How long the servers are waited for.
    pub waits: Waits,
}

/// Which servers of a section are removed.
pub enum Removals {
    /// These servers, which may be none.
    Only(Vec<Key>),
    /// Every server that the section has when the rollout starts, except those with these names.
    AllExcept(HashSet<String>),
}

/// How long a rollout waits for servers. A wait of zero is skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waits {
    /// How long a server that is removed or moved may take to finish its requests.
    pub drain: Duration,
    /// How long a server that is written may take to pass a health check.
    pub health: Duration,
}

/// What one node is to do.
pub struct Assignment {
    /// The changes.
    pub rollout: Rollout,
    /// HAProxy is reloaded in any case, since it may lack what an earlier apply saved.
    pub must_reload: bool,
}

impl Rollout {
    pub(super) fn writes(&self) -> &[Change] {
        match self {
            Rollout::Write(change) => std::slice::from_ref(change),
            Rollout::Servers(servers) => &servers.writes,
            _ => &[],
        }
    }

    /// Whether anything may be removed from `haproxy.cfg`.
    pub(super) fn removes(&self) -> bool {
        match self {
            Rollout::Nothing | Rollout::Write(_) | Rollout::Storage(..) => false,
            Rollout::Servers(servers) => match &servers.removals {
                Removals::Only(keys) => !keys.is_empty(),
                Removals::AllExcept(_) => true,
            },
            Rollout::RemoveLine(_) | Rollout::RemoveSection { .. } => true,
        }
    }

    /// The named lines to remove. [`Removals::AllExcept`] must have been turned into names by then.
    pub(super) fn removed_lines(&self) -> &[Key] {
        match self {
            Rollout::RemoveLine(key) => std::slice::from_ref(key),
            Rollout::Servers(ServerRollout {
                removals: Removals::Only(keys),
                ..
            }) => keys,
            _ => &[],
        }
    }

    pub(super) fn waits(&self) -> Waits {
        match self {
            Rollout::Servers(servers) => servers.waits,
            _ => Waits::default(),
        }
    }

    /// Whether the writes count only once their servers have passed a health check.
    pub(super) fn awaits_health(&self) -> bool {
        !self.waits().health.is_zero() && !self.writes().is_empty()
    }
}

impl Assignment {
    /// Whether the node needs no request at all.
    pub(super) fn is_empty(&self) -> bool {
        let rollout = &self.rollout;
        let stores = matches!(rollout, Rollout::Storage(..));
        rollout.writes().is_empty() && !rollout.removes() && !stores && !self.must_reload
    }
}

impl From<Rollout> for Assignment {
    fn from(rollout: Rollout) -> Assignment {
        Assignment {
            rollout,
            must_reload: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{BACKEND, BIND, SERVER};
    use crate::config::edit::Action;

    fn server() -> Key {
        Key::line(&SERVER, &SectionId::new("backend", "shop"), "web1")
    }

    fn create() -> Change {
        Change {
            key: server(),
            action: Action::Create(Default::default()),
        }
    }

    fn servers(writes: Vec<Change>, removals: Removals, health_seconds: u64) -> Rollout {
        Rollout::Servers(ServerRollout {
            section: SectionId::new("backend", "shop"),
            writes,
            removals,
            waits: Waits {
                drain: Duration::from_secs(30),
                health: Duration::from_secs(health_seconds),
            },
        })
    }

    fn none() -> Removals {
        Removals::Only(Vec::new())
    }

    #[test]
    fn an_unchanged_node_is_skipped_unless_it_must_reload() {
        for rollout in [Rollout::Nothing, servers(Vec::new(), none(), 5)] {
            let mut assignment = Assignment::from(rollout);
            assert!(assignment.is_empty());
            assignment.must_reload = true;
            assert!(!assignment.is_empty());
        }
    }

    #[test]
    fn no_write_or_removal_is_skipped() {
        let rollouts = [
            Rollout::Write(create()),
            servers(vec![create()], none(), 0),
            servers(Vec::new(), Removals::Only(vec![server()]), 0),
            // The node may have gained a server since the refresh.
            servers(Vec::new(), Removals::AllExcept(HashSet::new()), 0),
            Rollout::RemoveLine(Key::line(&BIND, &SectionId::new("frontend", "web"), "a")),
            Rollout::RemoveSection {
                key: Key::section(&BACKEND, "shop"),
                force: false,
            },
        ];
        assert_eq!(
            rollouts.map(|rollout| Assignment::from(rollout).is_empty()),
            [false; 6]
        );
    }

    #[test]
    fn health_is_awaited_only_for_written_servers_with_a_timeout() {
        assert!(servers(vec![create()], none(), 5).awaits_health());
        assert!(!servers(vec![create()], none(), 0).awaits_health());
        assert!(!servers(Vec::new(), Removals::Only(vec![server()]), 5).awaits_health());
    }
}
