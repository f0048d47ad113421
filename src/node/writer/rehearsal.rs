//! Takes changes along the writer's path, and stops before the commit.
//!
//! The changes pile up in a copy of the file, which HAProxy is asked to check. The node sees only a
//! transaction that is thrown away, and `haproxy -c`.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::draft::{Draft, Setting};
use super::job::Job;
use super::route::{Allowed, Route};
use super::staging;
use crate::config::alerts::{self, Alert};
use crate::config::edit::{Change, EditError, LineEdit};
use crate::config::lifelines::Login;
use crate::config::{Document, SectionId, meaning};
use crate::dataplane;
use crate::node::error::Error;
use crate::node::operation::{Submission, Urgency, Work};
use crate::node::publisher::Base;
use crate::node::recovery::{ChangeId, Ledger, Outcome};
use crate::node::retry::RetryingClient;
use crate::node::transactions;

/// The word that takes the place of a text which is not known yet. HAProxy is not asked about a
/// line that has it.
pub const STAND_IN: &str = "known-after-apply";

/// How often a request is repeated because another client has committed just before it.
const MOST_CONFLICTS: usize = 10;

/// HAProxy stops at most faults, so each costs a check of its own. This bounds their number.
const MOST_CHECKS: usize = 50;

/// Changes that would be committed together.
#[derive(Clone)]
pub struct Proposal {
    /// The changes.
    pub changes: Vec<Change>,
    /// How soon they would have to be in effect, which has a say in their route.
    pub urgency: Urgency,
}

/// What a proposal has done to the copy.
#[derive(Clone, Debug, Default)]
pub struct Rehearsed {
    /// The lines that it has changed.
    pub edits: Vec<LineEdit>,
    /// Whether the runtime socket cannot make those changes.
    pub needs_reload: bool,
}

/// What HAProxy makes of the copy.
#[derive(Debug)]
pub enum Judgement {
    /// These are its complaints. There are none if it accepts the file.
    Alerts(Vec<Alert>),
    /// It refuses the file, and the API does not say why, as is the way of API 2.x.
    Unexplained,
}

/// A copy of one node's file, with the changes that have been proposed so far.
#[derive(Clone)]
pub struct Rehearsal {
    api: Arc<RetryingClient>,
    login: Option<Login>,
    /// The API's version, which a transaction must name.
    version: u64,
    original: Document,
    file: Document,
    has_runtime_socket: bool,
    /// The edits so far, by which new servers are sorted as in an apply.
    made: Vec<(ChangeId, Vec<LineEdit>)>,
    /// The lines that HAProxy is no longer shown, since a complaint about one hides the next.
    muted: HashSet<(SectionId, String)>,
}

impl Rehearsal {
    /// Reads the file that a commit would start from.
    pub(in crate::node) async fn open(
        api: Arc<RetryingClient>,
        login: Option<Login>,
        has_runtime_socket: bool,
    ) -> Result<Rehearsal, Error> {
        let mut read = read_base(&api).await;
        for _ in 0..MOST_CONFLICTS {
            if is_conflict(&read) {
                read = read_base(&api).await;
            }
        }
        let (original, version) = read?;
        Ok(Rehearsal {
            api,
            login,
            version,
            file: original.clone(),
            original,
            has_runtime_socket,
            made: Vec::new(),
            muted: HashSet::new(),
        })
    }

    /// The file before any change.
    pub fn original(&self) -> &Document {
        &self.original
    }

    /// The file with the changes so far.
    pub fn file(&self) -> &Document {
        &self.file
    }

    /// Makes each proposal in turn, and gives what came of it. The outer error concerns them all.
    pub async fn make(
        &mut self,
        proposals: Vec<Proposal>,
    ) -> Result<Vec<Result<Rehearsed, Error>>, Error> {
        let mut jobs: Vec<Job> = proposals.into_iter().map(job_for).collect();
        let ids: Vec<ChangeId> = jobs.iter().map(|job| job.id).collect();
        jobs.sort_by_key(Job::rank);
        let mut results = std::collections::HashMap::new();
        // A job waits for another round if it could be rendered only after an earlier one was made.
        while !jobs.is_empty() {
            let count = jobs.len();
            for (id, refusal) in self.render(&mut jobs).await? {
                jobs.retain(|job| job.id != id);
                results.insert(id, Err(refusal));
            }
            jobs = self.edit(jobs, |id, result| drop(results.insert(id, result)));
            if jobs.len() == count {
                break;
            }
        }
        let never_rendered = || Err(dataplane::Error::Conflict.into());
        let result_of = |id| results.remove(id).unwrap_or_else(never_rendered);
        Ok(ids.iter().map(result_of).collect())
    }

    async fn render(&mut self, jobs: &mut [Job]) -> Result<Vec<(ChangeId, Error)>, Error> {
        let mut conflicts = 0;
        loop {
            if self.api.policy.is_stopped() {
                return Err(Error::Interrupted);
            }
            let base = Base {
                document: self.file.clone(),
                version: self.version,
                read_at: Instant::now(),
            };
            let jobs = jobs.iter_mut().collect();
            let result = staging::render_ahead(&self.api, &base, Some(&self.original), jobs).await;
            if !is_conflict(&result) || conflicts == MOST_CONFLICTS {
                return result;
            }
            conflicts += 1;
            self.version = self.api.client.raw(None).await?.api_version;
        }
    }

    /// Gives each job a draft of its own, and returns those that lack a rendering.
    fn edit(
        &mut self,
        jobs: Vec<Job>,
        mut settle: impl FnMut(ChangeId, Result<Rehearsed, Error>),
    ) -> Vec<Job> {
        let (mut ledger, mut deferred) = (Ledger::default(), Vec::new());
        for (id, edits) in &self.made {
            ledger.record(*id, 0, edits.clone(), Outcome::Live);
        }
        let allowed = Allowed::in_file(&self.file, self.has_runtime_socket);
        for job in jobs {
            let setting = Setting {
                allowed,
                ledger: &ledger,
                login: self.login.as_ref(),
                rolled_back: None,
            };
            let draft = Draft::new(&self.file, vec![job], &setting);
            deferred.extend(draft.deferred);
            for (job, result) in draft.settled {
                settle(job.id, result.map(|_| Rehearsed::default()));
            }
            for entry in draft.included {
                let (id, edits) = (entry.job.id, entry.edits);
                if edits.iter().any(LineEdit::adds_server) {
                    ledger.record(id, 0, edits.clone(), Outcome::Live);
                    self.made.push((id, edits.clone()));
                }
                let needs_reload = draft.route != Route::Runtime;
                settle(
                    id,
                    Ok(Rehearsed {
                        edits,
                        needs_reload,
                    }),
                );
            }
            self.file = draft.document;
        }
        deferred
    }

    /// Keeps HAProxy from seeing the lines for which `is_hidden` holds.
    pub fn mute(&mut self, is_hidden: impl Fn(&str) -> bool) {
        let hidden = self.file.lines().filter(|(_, line)| is_hidden(line));
        let keys = hidden.map(|(section, line)| (section.id.clone(), line.to_owned()));
        self.muted.extend(keys);
    }

    /// Has HAProxy check the copy. A line that it has complained of once is left out from then on.
    pub async fn judge(&mut self) -> Result<Judgement, Error> {
        self.mute(|line| line.contains(STAND_IN));
        let mut all = Vec::new();
        for _ in 0..MOST_CHECKS {
            if self.api.policy.is_stopped() {
                return Err(Error::Interrupted);
            }
            let Some(report) = self.api.client.complaint_about(&self.shown_text()).await? else {
                break;
            };
            if !alerts::gives_reasons(&report) {
                return Ok(Judgement::Unexplained);
            }
            let (alerts, known) = (alerts::parse(&report, &self.file), self.muted.len());
            let lines = alerts.iter().filter_map(|alert| alert.line.clone());
            self.muted
                .extend(lines.map(|it| (it.place.section, it.text)));
            // An alert that has no line comes again in each check, so only the last one's count.
            let is_last = self.muted.len() == known;
            all.extend(alerts.into_iter().filter(|it| is_last || it.line.is_some()));
            if is_last {
                break;
            }
        }
        Ok(Judgement::Alerts(all))
    }

    /// Whether HAProxy accepts the file without any change.
    pub async fn accepts_original(&self) -> Result<bool, Error> {
        let text = self.original.to_string();
        Ok(self.api.client.complaint_about(&text).await?.is_none())
    }

    /// The copy with an empty line for each muted one, so that the others keep their numbers. A
    /// muted header takes its section along.
    fn shown_text(&self) -> String {
        let sections: HashSet<&SectionId> = self.muted.iter().map(|(id, _)| id).collect();
        let is_muted = |id: &SectionId, line: &str| {
            sections.contains(id) && self.muted.contains(&(id.clone(), line.to_owned()))
        };
        let mut text = String::new();
        for (section, line) in self.file.lines() {
            let header = section.lines().next().unwrap_or_default();
            if !is_muted(&section.id, line) && !is_muted(&section.id, header) {
                text.push_str(line);
            }
            text.push('\n');
        }
        text
    }
}

impl Rehearsed {
    /// Whether the proposal wrote this line of this section.
    pub fn has_written(&self, section: &SectionId, line: &String) -> bool {
        let is_new_there = |edit: &LineEdit| {
            let is_near = edit.place.section == *section || edit.place.section.keyword.is_empty();
            is_near && edit.after.contains(line) && !edit.before.contains(line)
        };
        self.edits.iter().any(is_new_there)
    }
}

fn job_for(Proposal { changes, urgency }: Proposal) -> Job {
    Job::new(Submission {
        operation: 0,
        work: Work::Changes(changes),
        urgency,
        model: None,
        reply: oneshot::channel().0,
    })
}

fn is_conflict<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Err(Error::Api(dataplane::Error::Conflict)))
}

/// The file and the API's version. To learn how the API would store a hand edit that it has missed,
/// the publisher has to post a commit, so this gives up on such a file.
async fn read_base(api: &RetryingClient) -> Result<(Document, u64), Error> {
    let raw = api.client.raw(None).await?;
    let disk = Document::parse(&raw.text);
    if raw.is_rendered() && raw.stated_version() == Some(raw.api_version) {
        return Ok((disk, raw.api_version));
    }
    let transaction = api.client.begin(raw.api_version).await?;
    let memory = transactions::read_and_discard(api, &transaction).await?;
    let differences = match raw.is_rendered() {
        true => Vec::new(),
        false => meaning::hazards(&disk, &memory),
    };
    match differences.is_empty() {
        true => Ok((memory, raw.api_version)),
        false => Err(EditError::ChangesMeaning(differences).into()),
    }
}
