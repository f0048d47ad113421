//! A configured provider, and how what its node says becomes diagnostics.

use super::encode::Limited;
use crate::config_text::Place;
use crate::fleet::{Error, Fleet, Outcome, Progress, Warning};
use crate::plugin::{Diagnostics, Path};

pub struct Session {
    pub fleet: Fleet,
    pub forget_if_unreachable: bool,
}

fn summary(error: &Error) -> String {
    match error {
        Error::Api(_) | Error::Unsure(_) => "Request to the Data Plane API failed".into(),
        Error::NotFound { place, .. } => format!("HAProxy {} not found", place.keyword()),
        Error::Exists(place) => format!("HAProxy {} already exists", place.keyword()),
        Error::NotEmpty { section, .. } => format!("HAProxy {} is not empty", section.keyword),
        Error::SeveralDefaults(_) => "Missing from".into(),
        Error::Ambiguous { .. } => "Rules are ambiguous".into(),
        Error::AclTaken { .. } => "ACL name is taken".into(),
        Error::Refused { .. } => "HAProxy refused the change".into(),
        Error::ReloadFailed { .. } | Error::NotLive(_) => "HAProxy was not reloaded".into(),
        Error::Hazards(_) => "A write would change the meaning of haproxy.cfg".into(),
        Error::NotKept { .. } | Error::Lossy { .. } | Error::TooLong(_) => {
            "The Data Plane API cannot store the change".into()
        }
        Error::Unhealthy { .. } | Error::NoRuntimeSocket => "Server is not known to be healthy".into(),
        Error::NotUndone { cause, .. } => summary(cause),
        Error::Interrupted => "Interrupted".into(),
        Error::WriterGone => "Bug in the provider".into(),
    }
}

impl Session {
    /// Reports `error`. `locate` gives the attribute that stands for an object, and `more` is added to the message.
    pub fn fail(&self, error: &Error, locate: impl Fn(&Place) -> Path, more: &str, report: &mut Diagnostics) {
        let path = match error {
            Error::NotFound { place, .. }
            | Error::Exists(place)
            | Error::Unhealthy { place, .. }
            | Error::NotKept { place, .. } => locate(place),
            Error::Refused { place: Some(place), .. } if place.line.is_some() => locate(place),
            Error::SeveralDefaults(_) => Path::to("from"),
            Error::AclTaken { .. } => Path::to("acls"),
            _ => Path::default(),
        };
        report.error(path, summary(error), format!("Node {}: {error}{more}", self.fleet.name()));
    }

    /// Under `forget_if_unreachable`, a node that does not answer gives only a warning. True if that is the case.
    pub fn fail_unless_forgotten(&self, error: &Error, consequence: &str, report: &mut Diagnostics) -> bool {
        let forgotten = self.forget_if_unreachable && error.is_unreachable();
        if forgotten {
            let detail =
                format!("Node {}: {error}\n\n`forget_if_unreachable` is set. {consequence}", self.fleet.name());
            report.warning(Path::default(), "The Data Plane API does not answer", detail);
        } else {
            let way_out = "\n\nIf this balancer is gone for good, set `forget_if_unreachable` and destroy.";
            self.fail(error, |_| Path::default(), if error.is_unreachable() { way_out } else { "" }, report);
        }
        forgotten
    }

    /// Reports the outcome of a create or an update. `adoption` tells how to take over what exists already.
    pub fn conclude(
        &self,
        outcome: &Outcome,
        locate: impl Fn(&Place) -> Path,
        adoption: &str,
        report: &mut Diagnostics,
    ) {
        self.warn(outcome, report);
        for error in &outcome.errors {
            self.fail(error, &locate, if matches!(error, Error::Exists(_)) { adoption } else { "" }, report);
        }
    }

    /// Reports the outcome of a destroy. True if the object leaves the state.
    pub fn conclude_destroy(&self, outcome: &Outcome, report: &mut Diagnostics) -> bool {
        self.warn(outcome, report);
        let forgotten =
            |error: &&Error| self.fail_unless_forgotten(error, "The object was removed from the state only.", report);
        outcome.errors.iter().filter(forgotten).count() > 0 || outcome.progress == Progress::Done
    }

    fn warn(&self, outcome: &Outcome, report: &mut Diagnostics) {
        for warning in &outcome.warnings {
            let summary = match warning {
                Warning::NoRuntimeSocket | Warning::StillBusy { .. } => "Server was not drained",
                Warning::ReplacementNotHealthy { .. } | Warning::NoCheck(_) => "Server is not known to be healthy",
                Warning::ForeignChangeDropped(_) => "Another client's change was rolled back",
            };
            report.warning(Path::default(), summary, format!("Node {}: {warning}", self.fleet.name()));
        }
    }

    /// Reports each field that the connected API lacks, and would drop in silence. Asks only if there may be one.
    pub async fn check_versions(&self, limited: &[Limited], report: &mut Diagnostics) -> Result<(), Error> {
        if limited.is_empty() {
            return Ok(());
        }
        let api = self.fleet.reader().api_line().await?;
        for Limited { path, name, field } in limited.iter().filter(|limited| !limited.field.works_on(api)) {
            let detail = format!(
                "`{name}` needs Data Plane API {}, and node {} runs {api}. Remove it, or change the API's version.",
                field.api_in_words(),
                self.fleet.name()
            );
            report.error(path.clone(), "Not available in this Data Plane API", detail);
        }
        Ok(())
    }

    /// The same before a write or a lookup, where an API that cannot be asked is an error too. True if it may go ahead.
    pub async fn is_supported(&self, limited: &[Limited], report: &mut Diagnostics) -> bool {
        if let Err(error) = self.check_versions(limited, report).await {
            self.fail(&error, |_| Path::default(), "", report);
        }
        !report.has_errors()
    }
}
