//! A configured provider: its nodes, what it knows of the run, and what it does about nodes that do
//! not answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use super::postponed::Postponed;
use super::problems::fail;
use crate::agenda::{Agenda, Effect, Intent, Origin, Outlook, Ticket};
use crate::config::Document;
use crate::fleet::{Assignment, Error, Fleet, Node};
use crate::plugin::{Diagnostics, Path};

/// The plan of a destroy is held until no other has been asked for in this time.
const QUIET: Duration = Duration::from_millis(25);
/// Held calls use up Terraform's slots, so all holding ends this long after it has begun.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

pub struct Session {
    pub fleet: Fleet,
    pub agenda: Agenda,
    pub notes: Notes,
    pub stop: CancellationToken,
    pub forget_if_unreachable: bool,
    /// The provider block's `check_at_plan`.
    pub checks_at_plan: bool,
    /// A change holds this while it renames a section ahead of that section's own resource.
    pub early_rename: tokio::sync::Mutex<()>,
    /// This is done once the agenda has been told of what a killed apply has left.
    pub orphans_announced: Once,
    /// The agenda has been told of the routes that turn although the plan does not show it.
    pub unseen_turns_announced: OnceCell<()>,
    /// The last file whose guards were looked at, and the planned effects on what those read.
    pub guard_inputs: tokio::sync::Mutex<Option<(Arc<Document>, Vec<Effect>)>>,
    /// What waits until the guards of this apply have been made.
    pub withheld: Postponed,
    /// A change holds this while it opens the withheld routes.
    pub opening: tokio::sync::Mutex<()>,
    /// What waits until every other change has been made.
    pub postponed: Postponed,
    has_refreshed: AtomicBool,
    has_finished: AtomicBool,
    has_retired_early: AtomicBool,
    has_caught_up: OnceCell<()>,
    first_destroy_plan: OnceLock<Instant>,
    last_other_plan: Mutex<Option<Instant>>,
}

/// Why a call does not go on.
pub enum Halt {
    Failed,
    /// No node answers, which `forget_if_unreachable` has turned into a warning.
    Forgotten,
}

impl Session {
    pub fn new(
        fleet: Fleet,
        notes: Notes,
        stop: CancellationToken,
        forget_if_unreachable: bool,
    ) -> Session {
        Session {
            fleet,
            agenda: Agenda::new(),
            notes,
            stop,
            forget_if_unreachable,
            checks_at_plan: true,
            early_rename: Default::default(),
            orphans_announced: Once::new(),
            has_refreshed: AtomicBool::new(false),
            has_finished: AtomicBool::new(false),
            has_retired_early: AtomicBool::new(false),
            postponed: Postponed::default(),
            has_caught_up: OnceCell::new(),
            unseen_turns_announced: OnceCell::new(),
            guard_inputs: Default::default(),
            withheld: Postponed::default(),
            opening: Default::default(),
            first_destroy_plan: OnceLock::new(),
            last_other_plan: Mutex::default(),
        }
    }

    /// After a killed apply, this reloads every node once, before any change builds on what that
    /// apply saved. A failure shows again at the end of this apply.
    pub async fn catch_up(&self) {
        let reload = async || {
            let assignment = |_| Assignment {
                must_reload: true,
                awaits_reload: true,
                ..Assignment::default()
            };
            let ticket = Ticket::begin(&self.agenda, Intent::default(), false);
            let assignments = self.fleet.nodes().map(assignment).collect();
            self.fleet.roll_out(assignments, &ticket).await;
        };
        if self.notes.was_killed() {
            self.has_caught_up.get_or_init(reload).await;
        }
    }

    /// Gives true for the first caller only.
    pub fn is_first_refresh(&self) -> bool {
        !self.has_refreshed.swap(true, Ordering::Relaxed)
    }

    /// Gives true for the first caller only.
    pub fn is_first_to_finish(&self) -> bool {
        !self.has_finished.swap(true, Ordering::Relaxed)
    }

    /// Notes that a destroy has left its lines in service until the end of the apply.
    pub fn note_early_retirement(&self) {
        self.has_retired_early.store(true, Ordering::Relaxed);
    }

    pub fn has_retired_early(&self) -> bool {
        self.has_retired_early.load(Ordering::Relaxed)
    }

    /// Notes the plan of anything but a destroy.
    pub fn note_plan(&self, intent: &Intent, origin: Origin) {
        self.agenda.note_plan(intent, origin);
        if let Ok(mut last) = self.last_other_plan.lock() {
            *last = Some(Instant::now());
        }
    }

    /// Notes the plan of a destroy, and gives what that destroy must know of the other plans. With
    /// `has_servers`, it waits a moment for those that Terraform asks for at the same time, since
    /// the capacity check must work without the plan's note too.
    pub async fn note_destroy_plan(&self, intent: &Intent, has_servers: bool) -> Outlook {
        self.agenda
            .note_plan(intent, Origin::State(&intent.leaving));
        let first = *self.first_destroy_plan.get_or_init(Instant::now);
        loop {
            let last = self.last_other_plan.lock().ok().and_then(|last| *last);
            let end = (last.unwrap_or(first).max(first) + QUIET).min(first + LONGEST_HOLD);
            if !has_servers || Instant::now() >= end {
                return self.agenda.with_seen(|seen| seen.excerpt(&intent.leaving));
            }
            tokio::time::sleep_until(end).await;
        }
    }

    /// Enters a change that begins, with the excerpt of the plan that it has brought along.
    pub fn begin_change(&self, intent: &Intent, excerpt: Option<&Outlook>) {
        if let Some(whole_plan) = self.notes.begin(intent) {
            self.agenda
                .learn_whole_plan(whole_plan, self.notes.unfinished_plans());
        }
        if let Some(excerpt) = excerpt {
            self.agenda.learn_excerpt(excerpt);
        }
    }

    /// Gives every node's answer, or else reports the errors. `consequence` tells the user what
    /// `forget_if_unreachable` leads to, and is `None` for a call to which that does not apply.
    pub fn require_all<T>(
        &self,
        results: Vec<Result<T, Error>>,
        consequence: Option<&str>,
        report: &mut Diagnostics,
    ) -> Result<Vec<T>, Halt> {
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        for (node, result) in self.fleet.nodes().zip(results) {
            result.map_or_else(
                |error| errors.push((node, error)),
                |answer| answers.push(answer),
            );
        }
        if errors.is_empty() {
            return Ok(answers);
        }
        if consequence.is_some_and(|consequence| self.forgets(&errors, consequence, report)) {
            return Err(Halt::Forgotten);
        }
        for (node, error) in &errors {
            let matters = consequence.is_some() || self.fleet.has_followers();
            fail(
                node,
                error,
                |_| Path::default(),
                if matters {
                    self.unreachable_advice(error)
                } else {
                    ""
                },
                report,
            );
        }
        Err(Halt::Failed)
    }

    /// Whether `forget_if_unreachable` is set and no node answers. If so, the errors are reported
    /// as warnings.
    pub fn forgets(
        &self,
        errors: &[(&Node, Error)],
        consequence: &str,
        report: &mut Diagnostics,
    ) -> bool {
        let silent = errors
            .iter()
            .filter(|(_, error)| error.is_unreachable())
            .count();
        let forgets = self.forget_if_unreachable && silent == self.fleet.nodes().count();
        for (node, error) in errors.iter().filter(|_| forgets) {
            let detail = format!(
                "Node {}: {error}\n\n`forget_if_unreachable` is set. {consequence}",
                node.name()
            );
            report.warning(
                Path::default(),
                "The Data Plane API does not answer",
                detail,
            );
        }
        forgets
    }

    /// What to add to the error of a node that may be gone for good.
    pub fn unreachable_advice(&self, error: &Error) -> &'static str {
        match (error.is_unreachable(), self.fleet.has_followers()) {
            (false, _) => "",
            (true, false) => {
                "\n\nIf this balancer is gone for good, set `forget_if_unreachable` and destroy."
            }
            (true, true) => {
                "\n\nTo go on without this node, take it off `urls`. If it is put back within 30 days, the next apply brings it in line, and removes what was destroyed meanwhile."
            }
        }
    }
}
