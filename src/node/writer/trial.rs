//! Runs the file check on what the API would make of a commit, before anything is stored.
//!
//! A commit that has passed can bring its reload at once. Any other that the API may alter is
//! posted with no reload first, which takes about three times as long as a trial.

use super::blame;
use super::draft::Included;
use super::job::Job;
use crate::config::Document;
use crate::config::edit::Edited;
use crate::config::lifelines::Login;
use crate::config::meaning::Hazard;
use crate::node::error::Error;
use crate::node::file_check::{self, Write};
use crate::node::publisher::{Base, Publisher};
use crate::node::recovery::Ledger;
use crate::node::retry::RetryingClient;

pub struct Trial<'a> {
    pub api: &'a RetryingClient,
    pub publisher: &'a Publisher,
    pub ledger: &'a Ledger,
    /// The file that the commit starts from.
    pub base: &'a Base,
}

impl Trial<'_> {
    /// Tries a job's text until no line is left that the API alters and that could be stored
    /// verbatim. Each trial moves more lines, so there are only a few.
    pub async fn settle_text(&self, job: &mut Job, login: Option<&Login>) -> Result<(), Error> {
        const MOST_TRIALS: usize = 5;
        for _ in 0..MOST_TRIALS {
            if job.has_passed_trial {
                break;
            }
            let edited = job.edit(&self.base.document, self.ledger, login);
            let Some(Edited { file, edits }) = edited.ok().filter(|it| !it.edits.is_empty()) else {
                break;
            };
            let Some(rendered) = self.render(&file).await? else {
                break;
            };
            let sections = edits.iter().filter(|edit| !edit.place.is_child());
            let sections = sections.map(|edit| &edit.place.section);
            if !job.doubts.learn(sections, &file, &rendered) {
                job.has_passed_trial = self.hazards(&file, &rendered).await?.is_empty();
                break;
            }
        }
        Ok(())
    }

    /// Whether the jobs write only rules, and the API keeps the meaning of the file that they give.
    /// The fields of other objects can be read back only from a stored file.
    pub async fn passes_rules(
        &self,
        intended: &Document,
        included: &[Included],
    ) -> Result<bool, Error> {
        if !included.iter().all(|entry| entry.job.edits_rules()) {
            return Ok(false);
        }
        let Some(rendered) = self.render(intended).await? else {
            return Ok(false);
        };
        let hazards = self.hazards(intended, &rendered).await?;
        let faults = blame::by_file_check(included, &rendered, &hazards);
        Ok(hazards.is_empty() && faults.iter().all(Option::is_none))
    }

    async fn render(&self, file: &Document) -> Result<Option<Document>, Error> {
        let Base {
            document, version, ..
        } = self.base;
        self.publisher.render(file, document, *version).await
    }

    async fn hazards(&self, intended: &Document, stored: &Document) -> Result<Vec<Hazard>, Error> {
        let write = Write {
            before: &self.base.document,
            intended,
            stored,
        };
        file_check::hazards(self.api, write, self.ledger.own_proxies()).await
    }
}
