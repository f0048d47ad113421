//! Decides how to repair a failed reload. It does no I/O: it is told how each reload went, and says
//! what to post next.
//!
//! Every step edits the file that has everyone's changes. The API's rollback copy is never posted,
//! since it lacks hand edits and all that went live without a reload. Another owner's change is
//! left out only if HAProxy names it, or if the reload is seen to fail with it and to work without
//! it. A failed reload can close HAProxy's ports for two seconds, so each step must have a reason
//! to expect better than the last.

use super::ledger::{ChangeId, Ledger, Outcome};
use crate::config::alerts::Alert;
use crate::config::edit::LineEdit;
use crate::config::{Document, Place};
use crate::dataplane;
use crate::node::error::{Error, Warning};

/// One fault may hide another, so this many named ones are taken out in turn.
const MOST_NAMED_FAULTS: usize = 3;
/// This many changes of other owners are tried, where HAProxy names none.
const MOST_SUSPECTED: usize = 2;

/// A reload that has just failed.
pub struct Failure<'a> {
    pub alerts: Vec<Alert>,
    /// The file with everyone's changes.
    pub file: &'a Document,
    /// The API's copy from the last good reload, if it is known.
    pub last_good: Option<&'a Document>,
}

/// What to post next.
pub struct Step {
    /// These are made to the file with everyone's changes.
    pub edits: Vec<LineEdit>,
    pub reloads: bool,
}

/// What the last step tried.
#[derive(Clone)]
enum State {
    /// Nothing yet.
    Start,
    /// It left out the changes that HAProxy named, and those of the commit that failed.
    WithoutNamed,
    /// It left out the changes of the commit that failed.
    WithoutSuspects,
    /// It changed nothing, in case the failure was a passing one.
    Unchanged,
    /// It left out this change of another owner.
    WithoutForeign(LineEdit),
    /// It put that change back, to see whether the reload fails again.
    WithForeignAgain(LineEdit),
    /// It left out all of ours that waited for a reload. Another client's reload may have loaded
    /// those meanwhile, so only a good one after this step shows that HAProxy does not run them.
    WithoutOurs,
    /// It only made disk and memory agree, with no reload.
    Finished,
}

/// The repair of one failed reload.
pub struct Recovery {
    state: State,
    /// The changes of the commit that brought the reload about. Their jobs have not been answered.
    suspects: Vec<ChangeId>,
    /// The changes of other owners that could keep HAProxy from starting, and have not been tried.
    foreign: Option<Vec<LineEdit>>,
    named_faults: usize,
    /// The reload has failed twice on the same file, so the failure is no passing one.
    has_repeated: bool,
    /// What HAProxy said of the last failure.
    alerts: Vec<String>,
}

impl Recovery {
    /// With `has_failed_before`, an earlier reload of somebody else's has failed too.
    pub fn new(suspects: Vec<ChangeId>, has_failed_before: bool) -> Recovery {
        Recovery {
            state: State::Start,
            suspects,
            foreign: None,
            named_faults: 0,
            has_repeated: has_failed_before,
            alerts: Vec::new(),
        }
    }

    /// The step after a reload that failed.
    pub fn after_failure(&mut self, failure: &Failure, ledger: &mut Ledger) -> Step {
        self.alerts = failure
            .alerts
            .iter()
            .map(|alert| alert.text.clone())
            .collect();
        let mut edits = Vec::new();
        match &self.state {
            State::WithForeignAgain(removal) => {
                // The running HAProxy has the file without it already.
                ledger.warn(self.dropped(&removal.place));
                return self.step(State::Finished, vec![removal.clone()]);
            }
            State::WithoutOurs => {
                ledger.give_up_reload(None);
                return self.step(State::Finished, Vec::new());
            }
            State::WithoutForeign(innocent) => edits.push(innocent.reversed()),
            State::Unchanged | State::WithoutSuspects => self.has_repeated = true,
            _ => {}
        }
        if edits.is_empty()
            && let Some(step) = self.without_named(failure, ledger)
        {
            return step;
        }

        let suspects: Vec<ChangeId> = ledger
            .saved()
            .into_iter()
            .filter(|id| self.suspects.contains(id))
            .collect();
        let can_fail_to_start = suspects
            .iter()
            .flat_map(|id| ledger.edits(*id))
            .any(LineEdit::can_fail_to_start);
        if can_fail_to_start {
            return self.step(State::WithoutSuspects, take_out(&suspects, ledger));
        }
        if !self.has_repeated {
            return self.step(State::Unchanged, edits);
        }
        if let Some(removal) = self
            .foreign
            .get_or_insert_with(|| foreign_risks(failure, ledger))
            .pop()
        {
            edits.push(removal.clone());
            return self.step(State::WithoutForeign(removal), edits);
        }
        if !suspects.is_empty() {
            edits.extend(take_out(&suspects, ledger));
            return self.step(State::WithoutSuspects, edits);
        }

        // No reload works, so all of ours that HAProxy does not run is taken out.
        let saved = ledger.saved();
        edits.extend(take_out(&saved, ledger));
        let undone = [saved.clone(), self.set_aside(ledger)].concat();
        self.blame(&undone, ledger);
        if !saved.is_empty() {
            return self.step(State::WithoutOurs, edits);
        }
        let nothing_live = || {
            Error::NotLive(
                Error::Api(dataplane::Error::ReloadFailed(self.alerts.join("\n"))).into(),
            )
        };
        ledger.give_up_reload(undone.is_empty().then(nothing_live));
        self.step(State::Finished, edits)
    }

    /// The step after one that went through, if any is left.
    pub fn after_success(&mut self, ledger: &mut Ledger) -> Option<Step> {
        match self.state.clone() {
            State::WithoutForeign(removal) => {
                return Some(self.step(
                    State::WithForeignAgain(removal.clone()),
                    vec![removal.reversed()],
                ));
            }
            // Of several suspects none is known to be at fault, so they are left to be committed
            // again.
            State::WithoutSuspects if self.suspects.len() == 1 => {
                self.blame(&self.set_aside(ledger), ledger)
            }
            _ => {}
        }
        None
    }

    fn step(&mut self, state: State, edits: Vec<LineEdit>) -> Step {
        tracing::warn!(edits = edits.len(), "repairing a failed reload");
        let reloads = !matches!(state, State::Finished);
        self.state = state;
        Step { edits, reloads }
    }

    /// Takes out what HAProxy names, if that is a change since the last good reload.
    fn without_named(&mut self, failure: &Failure, ledger: &mut Ledger) -> Option<Step> {
        if self.named_faults == MOST_NAMED_FAULTS {
            return None;
        }
        let named: Vec<&Place> = failure
            .alerts
            .iter()
            .filter_map(|alert| alert.place.as_ref())
            .collect();
        let is_named = |edit: &LineEdit| named.iter().any(|place| edit.place.contains(place));
        let (culprits, others): (Vec<_>, Vec<_>) = ledger
            .saved()
            .into_iter()
            .partition(|id| ledger.edits(*id).iter().any(is_named));
        let mut edits = Vec::new();
        if culprits.is_empty() {
            edits = named
                .iter()
                .filter_map(|place| reversal(place, failure))
                .collect();
            edits.dedup_by(|one, other| one.place == other.place);
            edits.first()?;
            edits
                .iter()
                .for_each(|edit| ledger.warn(self.dropped(&edit.place)));
        }
        // HAProxy names only the first bind that fails, so the other suspects go too, for now.
        let is_taken = |id: &ChangeId| {
            culprits.contains(id) || (others.contains(id) && self.suspects.contains(id))
        };
        let taken: Vec<ChangeId> = ledger.saved().into_iter().filter(is_taken).collect();
        edits.extend(take_out(&taken, ledger));
        self.blame(&culprits, ledger);
        self.named_faults += 1;
        Some(self.step(State::WithoutNamed, edits))
    }

    /// The suspects that were taken out without being blamed.
    fn set_aside(&self, ledger: &Ledger) -> Vec<ChangeId> {
        self.suspects
            .iter()
            .copied()
            .filter(|id| matches!(ledger.outcome(*id), Outcome::NotMade))
            .collect()
    }

    /// Marks changes as undone. An operation that has ended cannot hear of that, so the next one
    /// does.
    fn blame(&self, changes: &[ChangeId], ledger: &mut Ledger) {
        let mut undone: Vec<String> = changes
            .iter()
            .flat_map(|id| ledger.edits(*id))
            .map(|edit| edit.place.to_string())
            .collect();
        undone.sort();
        undone.dedup();
        let error = Error::ReloadFailed {
            alerts: self.alerts.clone(),
            undone,
        };
        changes
            .iter()
            .for_each(|id| ledger.set_outcome(*id, Outcome::Undone(error.clone())));
        if changes.iter().any(|id| !self.suspects.contains(id)) {
            ledger.fail_apply(error);
        }
    }

    fn dropped(&self, place: &Place) -> Warning {
        Warning::ForeignChangeDropped {
            place: place.clone(),
            alerts: self.alerts.clone(),
        }
    }
}

/// Marks these changes, given oldest first, as not made. Gives the edits that make that true.
fn take_out(changes: &[ChangeId], ledger: &mut Ledger) -> Vec<LineEdit> {
    changes
        .iter()
        .for_each(|id| ledger.set_outcome(*id, Outcome::NotMade));
    LineEdit::undoing(changes.iter().flat_map(|id| ledger.edits(*id)))
}

/// The edit that puts one object back as it was at the last good reload, if it has changed since.
fn reversal(place: &Place, failure: &Failure) -> Option<LineEdit> {
    let edit = LineEdit::new(failure.file, place.clone(), failure.last_good?.image(place));
    Some(edit).filter(|edit| edit.changes_anything() && !edit.before.is_empty())
}

/// The edits that would each reverse one change of another owner that can fail to start.
fn foreign_risks(failure: &Failure, ledger: &Ledger) -> Vec<LineEdit> {
    let mut places: Vec<Place> = failure.file.places().collect();
    places.dedup();
    places.retain(|place| {
        !ledger
            .edits_in_file()
            .any(|ours| ours.place.contains(place))
    });
    let reversals = places.iter().filter_map(|place| reversal(place, failure));
    reversals
        .filter(|edit| edit.reversed().can_fail_to_start())
        .take(MOST_SUSPECTED)
        .collect()
}
