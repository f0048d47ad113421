//! Finds the job at fault when a commit of several is refused, or is not stored as it was meant.

use super::draft::Included;
use super::job::Job;
use crate::config::alerts::Alert;
use crate::config::edit::{EditError, LineEdit};
use crate::config::meaning::{self, Hazard};
use crate::config::secrets::Secrets;
use crate::config::{Document, Place};
use crate::node::error::Error;

/// Groups of jobs to try again. It is a stack, so the last group is tried first.
pub type Retry = Vec<Vec<Job>>;

/// The error for what `haproxy -c` has refused.
pub fn refusal<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Error {
    let alerts: Vec<&Alert> = alerts.into_iter().collect();
    Error::Refused {
        place: alerts.iter().find_map(|alert| alert.place.clone()),
        alerts: alerts.into_iter().cloned().collect(),
    }
}

/// Fails the jobs whose lines the alerts point at.
pub fn by_alerts(included: Vec<Included>, alerts: &[Alert]) -> Retry {
    let is_alone = included.len() == 1;
    fail_some(included, |Included { job, edits }| {
        let changed = job.changes().iter().map(|change| &change.key.place);
        let places: Vec<&Place> = edits
            .iter()
            .map(|edit| &edit.place)
            .chain(changed)
            .collect();
        let is_about_it = |alert: &&Alert| {
            alert
                .place
                .as_ref()
                .is_some_and(|place| places.contains(&place))
        };
        let own: Vec<&Alert> = alerts.iter().filter(is_about_it).collect();
        match own.is_empty() {
            true => is_alone.then(|| refusal(alerts)),
            false => Some(refusal(own)),
        }
    })
}

/// The error of each job that the file check's findings can be laid at, in the order of `included`.
pub fn by_file_check(
    included: &[Included],
    stored: &Document,
    hazards: &[Hazard],
) -> Vec<Option<Error>> {
    let fault_of = |entry: &Included| {
        // A text may have lines that later ones override, and the API drops those.
        let mut edits = entry.edits.iter().filter(|_| entry.job.text().is_none());
        let not_kept = edits.find_map(|edit| lost_word(edit, stored));
        // A hazard may lie in any section, so only a job that was committed alone is sure to be its
        // cause.
        let is_the_cause = included.len() == 1 && !hazards.is_empty();
        not_kept
            .or_else(|| is_the_cause.then(|| EditError::ChangesMeaning(hazards.to_vec())))
            .map(Error::from)
    };
    included.iter().map(fault_of).collect()
}

/// API 2.9 and 3.0 drop a word that they do not know, and say nothing.
fn lost_word(edit: &LineEdit, stored: &Document) -> Option<EditError> {
    let kept = stored.image(&edit.place);
    let new_lines = edit
        .after
        .iter()
        .skip(usize::from(!edit.place.is_child()))
        .filter(|line| !edit.before.contains(line));
    let sent: Vec<String> = new_lines.cloned().collect();
    if edit.after == kept || meaning::keeps_settings(&sent, &kept) {
        return None;
    }
    let is_kept = |word: &&str| {
        kept.iter()
            .any(|line| line.split_whitespace().any(|other| other == *word))
    };
    let lost = sent
        .iter()
        .flat_map(|line| line.split_whitespace())
        .find(|word| !is_kept(word));
    let secrets = Secrets::of(&Document::parse(&sent.join("\n")));
    let what = secrets.mask(&format!("the word `{}`", lost.unwrap_or_default()));
    Some(EditError::NotKept {
        place: edit.place.clone(),
        what,
    })
}

/// Fails the jobs for which `fault_of` gives an error. The others are to be tried again: together
/// if any job failed, and otherwise in halves, which narrows the fault down.
pub fn fail_some(
    included: Vec<Included>,
    mut fault_of: impl FnMut(&Included) -> Option<Error>,
) -> Retry {
    let (count, mut others) = (included.len(), Vec::new());
    for entry in included {
        match fault_of(&entry) {
            Some(error) => entry.job.answer(Err(error)),
            None => others.push(entry.job),
        }
    }
    if others.len() < count {
        vec![others]
    } else {
        halves(others)
    }
}

pub fn halves(mut jobs: Vec<Job>) -> Retry {
    vec![jobs.split_off(jobs.len() / 2), jobs]
}
