//! What one resource changes on one node.

use std::collections::HashSet;
use std::time::Duration;

use crate::config::edit::{Action, Change, Key, Stages, Turn};
use crate::config::marks::Mark;
use crate::config::retired::Keeper;
use crate::config::servers::ServerId;
use crate::config::{Place, SectionId};
use crate::node::Switch;
use crate::node::storage::{StorageChange, StoredFile};

/// All that one resource changes on one node in one apply.
#[derive(Default)]
pub enum Rollout {
    /// The node is as planned already.
    #[default]
    Nothing,
    /// Creates, updates or moves a section's settings, a named line, an ACL or a group of rules.
    /// The changes are made together or not at all.
    Write(Vec<Change>),
    /// Gives a section a new name.
    RenameSection {
        /// The section under its old name.
        from: SectionId,
        /// The section under its new name.
        to: Key,
        /// The changes to its settings, under the old name.
        update: Vec<Change>,
    },
    /// Changes servers, whose health and whose requests are waited for.
    Servers(ServerRollout),
    /// Changes the sections of a text, with the same care for their servers.
    Text(TextRollout),
    /// Changes a certificate, a map or another file.
    Storage(StoredFile, StorageChange),
    /// Removes the retired objects that nothing uses any more.
    Sweep,
    /// Removes the frontends, rules and map entries that lead to a backend, if they are retired or
    /// the plan removes them.
    SweepRoutes(SectionId),
    /// Removes a named line that is not a server.
    RemoveLine(Key),
    /// Removes an ACL or a group of rules.
    RemoveRules(Change),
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
    /// The names of those among them whose lines stay as spare slots.
    pub vacated: HashSet<String>,
    /// How long the servers are waited for.
    pub waits: Waits,
    /// A server that the pool has already. New servers name it in a mark until the rollout has
    /// ended, so that the pool finds them again if Terraform is killed.
    pub anchor: Option<String>,
}

/// A change to a text of whole sections.
pub struct TextRollout {
    /// All that is written, in order. What is written is live before any removal.
    pub(super) writes: Vec<Change>,
    /// How many of the writes make up the first commit. The rest follow once its servers are
    /// healthy.
    pub(super) first_count: usize,
    /// The rest also wait until the backends that their routes turn to are healthy.
    pub(super) switches: Vec<Switch>,
    removals: Vec<Key>,
    /// The servers that bear the pending mark until the rollout has ended.
    pending: Vec<Key>,
    /// The servers that go with no drain, and whose requests are waited for afterwards.
    pub(super) abandoned: Vec<Place>,
    waits: Waits,
}

impl TextRollout {
    /// The rollout that takes these stages one after the other.
    pub fn new(stages: Stages, waits: Waits) -> TextRollout {
        let switch = |turn: Turn| Switch {
            from: turn.from,
            to: turn.to,
            timeout: turn.has_new_servers.then_some(waits.drain),
            is_rename: false,
            needs_server: turn.has_new_servers,
        };
        TextRollout {
            first_count: stages.first.len(),
            writes: [stages.first, stages.rest].concat(),
            switches: stages.turns.into_iter().map(switch).collect(),
            removals: stages.removals,
            pending: stages.pending,
            abandoned: stages.abandoned,
            waits,
        }
    }

    /// Has the guards that the text gives up stay as retired lines.
    pub fn keep_guards(&mut self, keeper: Option<Keeper>) {
        for change in &mut self.writes {
            if let Action::Text(edit) = &mut change.action {
                edit.keeper.clone_from(&keeper);
            }
        }
    }

    /// Adds a change to the commit that has the last of the writes.
    pub fn append(&mut self, change: Change) {
        self.first_count += usize::from(self.first_count == self.writes.len());
        self.writes.push(change);
    }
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
#[derive(Default)]
pub struct Assignment {
    /// The changes.
    pub rollout: Rollout,
    /// HAProxy is reloaded in any case, since it may lack what an earlier apply saved.
    pub must_reload: bool,
    /// That is because a write of this very resource was cut off.
    pub was_cut_off: bool,
    /// The resource's servers, which are read back after that reload.
    pub servers: Vec<ServerId>,
    /// The servers that the resource gives up, in this rollout or in a later one.
    pub leaving: Vec<ServerId>,
    /// The rollout starts only once all that this run has saved is live.
    pub awaits_reload: bool,
    /// It also waits until the backends that its routes turn to are healthy.
    pub switches: Vec<Switch>,
    /// These come before the writes, in the same commit.
    pub preparations: Vec<Change>,
    /// These follow the writes in the same commit, and take off the marks of an unfinished apply.
    pub repairs: Vec<Change>,
    /// What is removed lives on under a new name, so it is retired for as long as anything uses it.
    pub is_move: bool,
}

impl Rollout {
    pub(super) fn writes(&self) -> &[Change] {
        match self {
            Rollout::Write(changes) => changes,
            Rollout::Servers(servers) => &servers.writes,
            Rollout::Text(text) => &text.writes,
            _ => &[],
        }
    }

    /// Whether anything may be removed from `haproxy.cfg`.
    pub(super) fn removes(&self) -> bool {
        match self {
            Rollout::Nothing
            | Rollout::Write(_)
            | Rollout::RenameSection { .. }
            | Rollout::Sweep
            | Rollout::SweepRoutes(_)
            | Rollout::Storage(..) => false,
            Rollout::Text(text) => !text.removals.is_empty(),
            Rollout::Servers(servers) => match &servers.removals {
                Removals::Only(keys) => !keys.is_empty(),
                Removals::AllExcept(_) => true,
            },
            Rollout::RemoveLine(_) | Rollout::RemoveRules(_) | Rollout::RemoveSection { .. } => {
                true
            }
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
            Rollout::Text(text) => &text.removals,
            _ => &[],
        }
    }

    /// The names of the removed lines that stay as spare slots.
    pub(super) fn vacated(&self) -> HashSet<String> {
        match self {
            Rollout::Servers(servers) => servers.vacated.clone(),
            _ => HashSet::new(),
        }
    }

    pub(super) fn waits(&self) -> Waits {
        match self {
            Rollout::Servers(servers) => servers.waits,
            Rollout::Text(text) => text.waits,
            _ => Waits::default(),
        }
    }

    /// Whether the writes count only once their servers have passed a health check.
    pub(super) fn awaits_health(&self) -> bool {
        !self.waits().health.is_zero() && !self.writes().is_empty()
    }

    /// The changes that put the pending mark on the new servers, or take it off again. There are
    /// none if the rollout ends with its first commit.
    pub(super) fn pending_marks(&self, is_pending: bool) -> Vec<Change> {
        let anchor = match self {
            // A text's own edit puts the marks on.
            Rollout::Text(text) if !is_pending => {
                let unmark = |key: &Key| key.change(Action::Unmark(Mark::Pending, None));
                return text.pending.iter().map(unmark).collect();
            }
            Rollout::Servers(servers) if self.removes() || self.awaits_health() => &servers.anchor,
            _ => &None,
        };
        let Some(anchor) = anchor else {
            return Vec::new();
        };
        let action = match is_pending {
            true => Action::Mark(Mark::Pending, anchor.as_str().into()),
            false => Action::Unmark(Mark::Pending, None),
        };
        let creates = self.writes().iter().filter(|change| change.is_create());
        creates.map(|it| it.key.change(action.clone())).collect()
    }
}

impl Assignment {
    /// Whether the node needs no request at all.
    pub(super) fn is_empty(&self) -> bool {
        let rollout = &self.rollout;
        let is_special = matches!(
            rollout,
            Rollout::Storage(..)
                | Rollout::RenameSection { .. }
                | Rollout::Sweep
                | Rollout::SweepRoutes(_)
        );
        let has_writes = !rollout.writes().is_empty() || !self.repairs.is_empty();
        !has_writes && !rollout.removes() && !is_special && !self.must_reload
    }
}

impl From<Rollout> for Assignment {
    fn from(rollout: Rollout) -> Assignment {
        Assignment {
            rollout,
            ..Assignment::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{BACKEND, BIND, SERVER};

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
            vacated: HashSet::new(),
            anchor: None,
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
            Rollout::Write(vec![create()]),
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
