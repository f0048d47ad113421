//! Carries out the steps that the recovery decides on, until disk, API and HAProxy agree again.

use super::ledger::{ChangeId, Ledger};
use super::machine::{Failure, Recovery, Step};
use crate::config::alerts::{self, Alert};
use crate::dataplane::{self, Reload};
use crate::node::activator::Activator;
use crate::node::error::Error;
use crate::node::publisher::Base;
use crate::node::retry::RetryingClient;

/// Repairs the failed reload of our last commit, of which the API gave `report`. `suspects` are the
/// changes in that commit. The ledger says afterwards what has become of each change.
pub async fn repair(
    api: &RetryingClient,
    activator: &mut Activator,
    ledger: &mut Ledger,
    report: String,
    suspects: Vec<ChangeId>,
    has_failed_before: bool,
) -> Result<(), Error> {
    let mut recovery = Recovery::new(suspects, has_failed_before);
    let mut failure_report = Some(report);
    loop {
        let (step, base) = match failure_report {
            Some(report) => {
                let aftermath = api
                    .retrying(|| activator.publisher.read_aftermath())
                    .await?;
                let file = &aftermath.base.document;
                let place = |alert: Alert| Alert {
                    place: alert.place.filter(|_| aftermath.is_as_rejected),
                    ..alert
                };
                let alerts = alerts::parse(&report, file)
                    .into_iter()
                    .map(place)
                    .collect();
                let failure = Failure {
                    alerts,
                    file,
                    last_good: aftermath.last_good.as_ref(),
                };
                (
                    recovery.after_failure(&failure, ledger),
                    Some(aftermath.base),
                )
            }
            None => match recovery.after_success(ledger) {
                Some(step) => (step, activator.publisher.take_recent()),
                None => return Ok(()),
            },
        };
        failure_report = take_step(api, activator, &step, base).await?;
        if step.reloads && failure_report.is_none() {
            ledger.note_reload();
        }
    }
}

/// Posts one step, on `base` or else on whatever is newer. Gives the report if the reload fails.
async fn take_step(
    api: &RetryingClient,
    activator: &mut Activator,
    step: &Step,
    mut base: Option<Base>,
) -> Result<Option<String>, Error> {
    let reload = if step.reloads {
        Reload::Force
    } else {
        Reload::Skip(Vec::new())
    };
    let mut retries = api.retries();
    loop {
        let attempt = async {
            let mut base = match base.take() {
                Some(base) => base,
                None => activator.publisher.read_aftermath().await?.base,
            };
            for edit in &step.edits {
                edit.make_if_untouched(&mut base.document);
            }
            activator.post(&base.document, base.version, &reload).await
        };
        match attempt.await {
            Ok(_) => return Ok(None),
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => return Ok(Some(report)),
            Err(error) => {
                activator.publisher.note_failure(&error);
                retries.wait(error).await?;
            }
        }
    }
}
