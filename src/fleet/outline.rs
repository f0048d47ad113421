//! What a rollout comes to in the file, without its waits and the marks that it sets on the way.

use std::time::Duration;

use super::rollout::{Removals, Rollout};
use crate::catalog::SERVER;
use crate::config::edit::{Action, Change, Key};
use crate::config::{Document, Place};
use crate::node::storage::{StorageChange, StoredFile};
use crate::node::{Proposal, Urgency};

/// The lasting effect of one or more rollouts on one node.
#[derive(Default)]
pub struct Outline {
    /// The creates and the updates, which are made together.
    pub writes: Vec<Change>,
    /// The removals, which follow.
    pub removals: Vec<Change>,
    /// The changes to stored files.
    pub storage: Vec<(StoredFile, StorageChange)>,
    /// The servers that go with their sections, and whose requests are waited for afterwards.
    pub abandoned: Vec<Place>,
    /// How long a server that is removed or moved may take to finish its requests.
    pub drain_timeout: Duration,
    awaits_health: bool,
}

impl Outline {
    /// Adds what `rollout` does to `file`. A renamed section keeps its retired copy.
    pub fn add(&mut self, rollout: Rollout, file: &Document) {
        self.awaits_health |= rollout.awaits_health();
        self.drain_timeout = self.drain_timeout.max(rollout.waits().drain);
        let vacated = rollout.vacated();
        let removal = |key: &Key| match vacated.contains(key.place.name()) {
            true => key.change(Action::Vacate),
            false => key.change(Action::Delete { force: false }),
        };
        self.writes.extend_from_slice(rollout.writes());
        self.removals
            .extend(rollout.removed_lines().iter().map(removal));
        match rollout {
            Rollout::Nothing
            | Rollout::Sweep
            | Rollout::SweepRoutes(_)
            | Rollout::Write(_)
            | Rollout::RemoveLine(_) => {}
            Rollout::Text(ref text) => {
                self.abandoned.extend_from_slice(&text.abandoned);
                self.removals.extend(rollout.pending_marks(false));
            }
            Rollout::RenameSection { from, to, update } => {
                let keeps_old = true;
                self.writes.extend(update);
                self.writes
                    .push(to.change(Action::Rename { from, keeps_old }));
            }
            Rollout::Servers(servers) => {
                let Removals::AllExcept(keep) = servers.removals else {
                    return;
                };
                let section = file.section(&servers.section).into_iter();
                let all = section.flat_map(|it| it.named_lines(SERVER.keyword));
                let others = all.filter(|(name, _)| !keep.contains(*name));
                let key = |(name, _)| Key::line(&SERVER, &servers.section, name);
                self.removals.extend(others.map(|it| removal(&key(it))));
            }
            Rollout::Storage(file, change) => self.storage.push((file, change)),
            Rollout::RemoveRules(change) => self.removals.push(change),
            Rollout::RemoveSection { key, force } => {
                self.removals.push(key.change(Action::Delete { force }))
            }
        }
    }

    /// The writes, as the writer would get them.
    pub fn proposal(&self) -> Proposal {
        Proposal {
            changes: self.writes.clone(),
            urgency: match self.awaits_health {
                true => Urgency::Rechecked,
                false => Urgency::Eventually,
            },
        }
    }
}
