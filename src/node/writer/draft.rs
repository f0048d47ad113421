//! One commit's text, and which jobs are in it.

use super::edit::{Job, Obstacle};
use super::route::{self, Allowed, Route};
use crate::config::Document;
use crate::dataplane::RuntimeAction;
use crate::node::change::LineEdit;
use crate::node::{Error, Receipt, Urgency, order};

/// A job whose changes are in the text that is about to be posted.
pub struct Included {
    pub job: Job,
    pub edits: Vec<LineEdit>,
}

/// One commit, before it is posted.
pub struct Draft {
    pub document: Document,
    pub included: Vec<Included>,
    pub route: Route,
    pub actions: Vec<RuntimeAction>,
    /// For a later commit.
    pub deferred: Vec<Job>,
    /// With nothing to commit: failed, or already as wanted.
    pub settled: Vec<(Job, Result<Receipt, Error>)>,
}

impl Draft {
    /// Applies the jobs that share the first one's route.
    pub fn new(base: &Document, jobs: Vec<Job>, allowed: Allowed) -> Draft {
        let mut draft = Draft {
            document: base.clone(),
            included: Vec::new(),
            route: Route::Reload,
            actions: Vec::new(),
            deferred: Vec::new(),
            settled: Vec::new(),
        };
        for job in jobs {
            match job.edits(&draft.document) {
                Err(Obstacle::NotStaged) => draft.deferred.push(job),
                // What it lacks may come with a deferred job.
                Err(Obstacle::Failed(_)) if !draft.deferred.is_empty() => draft.deferred.push(job),
                Err(Obstacle::Failed(error)) => draft.settled.push((job, Err(error))),
                Ok(edits) if edits.is_empty() => draft.settled.push((job, Ok(Receipt::default()))),
                Ok(edits) => {
                    let (route, actions) = route::choose(
                        &edits,
                        Allowed {
                            moves: job.wanted != Urgency::Rechecked,
                            ..allowed
                        },
                    );
                    // Two changes to the same lines could not be told apart afterwards, to blame or to undo one.
                    let overlaps = |theirs: &LineEdit| {
                        theirs.place.keyword() != "server"
                            && edits.iter().any(|ours| ours.place.overlaps(&theirs.place))
                    };
                    if draft
                        .included
                        .iter()
                        .any(|other| route != draft.route || other.edits.iter().any(overlaps))
                    {
                        draft.deferred.push(job);
                        continue;
                    }
                    edits
                        .iter()
                        .for_each(|swap| draft.document.put(&swap.place, &swap.after));
                    if let Some(model) = &job.order {
                        order::align_lines(&mut draft.document, &edits, model);
                    }
                    draft.route = route;
                    draft.actions.extend(actions);
                    draft.included.push(Included { job, edits });
                }
            }
        }
        draft
    }
}
