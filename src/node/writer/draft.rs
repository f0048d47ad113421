//! One commit's text, and which jobs are in it. There is no I/O here.

use super::job::Job;
use super::route::{self, Allowed, Route};
use crate::config::edit::{EditError, Edited, LineEdit, Obstacle, sort_new_servers};
use crate::config::lifelines::Login;
use crate::config::{Document, Place};
use crate::dataplane::RuntimeAction;
use crate::node::error::Error;
use crate::node::operation::{Receipt, Urgency};
use crate::node::recovery::Ledger;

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
    /// These wait for a later commit.
    pub deferred: Vec<Job>,
    /// These have nothing to commit: they have failed, or are already as wanted.
    pub settled: Vec<(Job, Result<Receipt, Error>)>,
}

/// What the jobs are applied with.
pub struct Setting<'a> {
    pub allowed: Allowed,
    pub ledger: &'a Ledger,
    pub login: Option<&'a Login>,
    /// The older file that a failed reload had left on disk, which is what the plan has read.
    pub rolled_back: Option<&'a Document>,
}

impl Draft {
    /// Applies the jobs that share the first one's route.
    pub fn new(base: &Document, jobs: Vec<Job>, setting: &Setting) -> Draft {
        let mut draft = Draft {
            document: base.clone(),
            included: Vec::new(),
            route: Route::Reload,
            actions: Vec::new(),
            deferred: Vec::new(),
            settled: Vec::new(),
        };
        for job in jobs {
            match draft.edit(&job, setting) {
                Err(Obstacle::NotRendered) => draft.deferred.push(job),
                // What the job lacks may come with one that is deferred.
                Err(Obstacle::Refused(_)) if !draft.deferred.is_empty() => draft.deferred.push(job),
                Err(Obstacle::Refused(error)) => draft.settled.push((job, Err(error.into()))),
                Ok(edited) if edited.edits.is_empty() => {
                    draft.settled.push((job, Ok(Receipt::default())))
                }
                Ok(edited) => draft.include(job, edited, setting.allowed),
            }
        }
        // A node that follows another one has that node's order already.
        let may_be_sorted =
            |entry: &&Included| entry.job.model.is_none() && !entry.job.moves_line();
        let edits = draft
            .included
            .iter()
            .filter(may_be_sorted)
            .flat_map(|entry| &entry.edits);
        let added = edits
            .filter(|edit| edit.adds_server())
            .map(|edit| &edit.place);
        let added: Vec<&Place> = added.collect();
        sort_new_servers(&mut draft.document, &added, setting.ledger.own_servers());
        draft
    }

    fn edit(&self, job: &Job, setting: &Setting) -> Result<Edited, Obstacle> {
        let result = job.edit(&self.document, setting.ledger, setting.login);
        let (Err(Obstacle::Refused(EditError::Exists(_))), Some(disk)) =
            (&result, setting.rolled_back)
        else {
            return result;
        };
        // The plan has missed an object of ours that only the API's memory still had, just as it is
        // wanted.
        match job.edit(disk, setting.ledger, setting.login) {
            Ok(Edited { edits, .. })
                if edits.iter().all(|edit| edit.is_made_in(&self.document)) =>
            {
                Ok(Edited {
                    file: self.document.clone(),
                    edits,
                })
            }
            _ => result,
        }
    }

    fn include(&mut self, job: Job, Edited { file, edits }: Edited, allowed: Allowed) {
        let (route, actions) = route::choose(
            &edits,
            &file,
            Allowed {
                moves: job.urgency != Urgency::Rechecked,
                ..allowed
            },
        );
        // Two changes to the same lines could not be told apart afterwards, to blame or to undo
        // one.
        let overlaps = |theirs: &LineEdit| {
            !theirs.place.takes_traffic()
                && edits
                    .iter()
                    .any(|ours| ours.place.overlaps(&theirs.place) && !ours.removes_section())
        };
        if self
            .included
            .iter()
            .any(|other| route != self.route || other.edits.iter().any(overlaps))
        {
            return self.deferred.push(job);
        }
        self.document = file;
        self.route = route;
        self.actions.extend(actions);
        self.included.push(Included { job, edits });
    }

    /// Gives up the draft, and gives all its jobs back in their order.
    pub fn into_jobs(self) -> Vec<Job> {
        let included = self.included.into_iter().map(|entry| entry.job);
        let mut jobs: Vec<Job> = included
            .chain(self.settled.into_iter().map(|(job, _)| job))
            .chain(self.deferred)
            .collect();
        jobs.sort_by_key(Job::rank);
        jobs
    }
}
