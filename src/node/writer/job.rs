//! A submission while the writer works on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::oneshot;

use crate::config::Document;
use crate::config::edit::{self, Action, Change, Edited, Inputs, Obstacle, Renderings, TextEdit};
use crate::config::lifelines::Login;
use crate::config::marks::Mark;
use crate::config::slots::RUNTIME_FIELDS;
use crate::config::verbatim::Doubts;
use crate::node::error::Error;
use crate::node::operation::{OperationId, Receipt, Submission, Urgency, Work};
use crate::node::reads::ConfigReader;
use crate::node::recovery::{ChangeId, Ledger, Outcome};

/// Changes that are committed together or not at all. The ledger holds what has become of them.
pub struct Job {
    pub id: ChangeId,
    pub operation: OperationId,
    pub work: Work,
    pub urgency: Urgency,
    /// The node whose order of lines is followed, if the job adds any.
    pub model: Option<Arc<ConfigReader>>,
    /// That node's file.
    pub model_file: Option<Arc<Document>>,
    pub renderings: Renderings,
    /// The lines of its text that the API alters unless they are stored verbatim.
    pub doubts: Doubts,
    /// The API has rendered its text in a trial, and has kept the meaning.
    pub has_passed_trial: bool,
    /// HAProxy has been reloaded once ahead of this job. Once is enough: while other clients
    /// commit, the version never stays the loaded one.
    pub has_had_reload: bool,
    reply: oneshot::Sender<Result<Receipt, Error>>,
}

impl Job {
    pub fn new(
        Submission {
            operation,
            work,
            urgency,
            model,
            reply,
        }: Submission,
    ) -> Job {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let adds_lines =
            matches!(&work, Work::Changes(changes) if changes.iter().any(Change::adds_lines));
        Job {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            operation,
            work,
            urgency,
            model: model.filter(|_| adds_lines),
            model_file: None,
            renderings: Renderings::new(),
            doubts: Doubts::default(),
            has_passed_trial: false,
            has_had_reload: false,
            reply,
        }
    }

    pub fn answer(self, result: Result<Receipt, Error>) {
        // Nobody listens after a second Ctrl-C.
        let _ = self.reply.send(result);
    }

    /// Its changes. An undo has none.
    pub fn changes(&self) -> &[Change] {
        if let Work::Changes(changes) = &self.work {
            changes
        } else {
            &[]
        }
    }

    /// The change to a text that is among its changes.
    pub fn text(&self) -> Option<&TextEdit> {
        self.changes().iter().find_map(Change::text)
    }

    /// Notes which of the user's own lines the API has `stored` with another meaning than the
    /// `intended` one. Gives whether another try would store more of them verbatim.
    pub fn learn_doubts(&mut self, intended: &Document, stored: &Document) -> bool {
        let Work::Changes(changes) = &self.work else {
            return false;
        };
        let worded = changes.iter().filter(|change| change.has_own_wording());
        let sections = worded.map(|change| &change.key.place.section);
        self.doubts.learn(sections, intended, stored)
    }

    /// Whether the place of a line that it adds is given: that of the line which it replaces, or
    /// the one that the line had before a removal that is undone.
    pub fn moves_line(&self) -> bool {
        let gives_way = |change: &Change| matches!(change.action, Action::GiveWayTo(_));
        matches!(self.work, Work::Undo(_)) || self.changes().iter().any(gives_way)
    }

    /// Whether it is about existing servers alone. Only then can it go without a reload.
    pub fn edits_servers(&self) -> bool {
        // A text beside them may turn out to change nothing.
        let mut changes = self.changes().iter().filter(|it| it.text().is_none());
        changes.all(|change| change.key.place.takes_traffic() && !change.is_create())
    }

    /// Whether it writes rules and nothing else. All that can go wrong with those shows in the text.
    pub fn edits_rules(&self) -> bool {
        let is_rules = |it: &Change| matches!(it.action, Action::Rules(_) | Action::Acl(_));
        !self.changes().is_empty() && self.changes().iter().all(is_rules)
    }

    /// Whether it changes only what the runtime socket can. The text decides whether that is exact.
    pub fn may_run_at_runtime(&self) -> bool {
        let is_simple = |change: &Change| match &change.action {
            Action::Update(patch) => patch
                .keys()
                .all(|key| RUNTIME_FIELDS.contains(&key.as_str())),
            Action::Rewrite(_) | Action::Vacate | Action::Mark(Mark::Slot, _) => true,
            other => matches!(other, Action::Delete { .. } | Action::Drain),
        };
        self.edits_servers() && self.changes().iter().all(is_simple)
    }

    /// The order within a group: sections are made before their lines, and removed after them.
    pub fn rank(&self) -> u8 {
        match self
            .changes()
            .first()
            .filter(|change| !change.key.place.is_child())
        {
            Some(Change {
                action: Action::Delete { .. } | Action::Sweep,
                ..
            }) => 2,
            Some(_) => 0,
            None => 1,
        }
    }

    /// Whether it was in a commit whose reply was lost, and `file` shows that it went through.
    pub fn has_landed(&self, file: &Document, ledger: &Ledger) -> bool {
        matches!(ledger.outcome(self.id), Outcome::Unknown)
            && ledger
                .edits(self.id)
                .iter()
                .all(|edit| edit.is_made_in(file))
    }

    /// What the job makes of `file`.
    pub fn edit(
        &self,
        file: &Document,
        ledger: &Ledger,
        login: Option<&Login>,
    ) -> Result<Edited, Obstacle> {
        if self.has_landed(file, ledger) {
            // Posting it again as it is gives a definite outcome.
            return Ok(Edited {
                file: file.clone(),
                edits: ledger.edits(self.id).to_vec(),
            });
        }
        match &self.work {
            Work::Changes(changes) => {
                let inputs = Inputs {
                    renderings: Some(&self.renderings),
                    model: self.model_file.as_deref(),
                    login,
                    doubts: Some(&self.doubts),
                };
                edit::edit(file, changes, inputs)
            }
            Work::Undo(edits) => {
                let mut file = file.clone();
                let edits = edits
                    .iter()
                    .filter(|edit| edit.make_if_untouched(&mut file))
                    .cloned()
                    .collect();
                Ok(Edited { file, edits })
            }
        }
    }
}
