//! Turns a node's errors and warnings into Terraform's diagnostics.

use crate::config::Place;
use crate::config::alerts::Alert;
use crate::fleet::{EditError, Error, Node, Warning};
use crate::plugin::{Diagnostic, Diagnostics, Path, Value};
use crate::provider::mapping::encode::Limited;
use crate::provider::wording::{self, Spot};

pub fn summary(error: &Error) -> String {
    match error {
        Error::Api(_) | Error::Unsure(_) | Error::SocketFails(_) | Error::NeverUp { .. } => {
            "Request to the Data Plane API failed".into()
        }
        Error::Edit(EditError::NotFound { place, .. }) => {
            format!("HAProxy {} not found", place.keyword())
        }
        Error::Edit(EditError::Exists(place)) => {
            format!("HAProxy {} already exists", place.keyword())
        }
        Error::Edit(EditError::InText { cause, .. }) => summary(&Error::Edit((**cause).clone())),
        Error::Edit(
            EditError::NotEmpty { section, .. } | EditError::HoldsOthers { section, .. },
        ) => {
            format!("HAProxy {} is not empty", section.keyword)
        }
        Error::Edit(EditError::SeveralDefaults(_)) => "Missing from".into(),
        Error::Edit(EditError::LosesDefaults { .. }) => "Missing defaults".into(),
        Error::Edit(EditError::Ambiguous { .. }) => "Rules are ambiguous".into(),
        Error::Edit(EditError::GuardOvertaken { .. }) => "Missing priority".into(),
        Error::Edit(EditError::AclTaken { .. }) => "ACL name is taken".into(),
        Error::Refused { .. } => "HAProxy refused the change".into(),
        Error::ReloadFailed { .. } | Error::NotLive(_) => "HAProxy was not reloaded".into(),
        Error::Edit(EditError::UnknownKeyword { section, .. }) => {
            format!("HAProxy {} is not empty", section.keyword)
        }
        Error::Edit(
            EditError::NeededByApi { .. }
            | EditError::UnusablePassword(_)
            | EditError::WeakensSocket,
        ) => "The Data Plane API needs it".into(),
        Error::Diverged(_) => "The Data Plane API has missed an edit".into(),
        Error::Hazards(_)
        | Error::Altered(_)
        | Error::Edit(EditError::ChangesMeaning(_) | EditError::AffectsOthers { .. }) => {
            "A write would change the meaning of haproxy.cfg".into()
        }
        Error::Edit(EditError::NotKept { .. })
        | Error::Edit(EditError::Lossy { .. } | EditError::Unmovable { .. })
        | Error::Edit(EditError::Incomplete { .. })
        | Error::Edit(EditError::TooLong(_)) => "The Data Plane API cannot store the change".into(),
        Error::Unhealthy { .. }
        | Error::MovedToDead { .. }
        | Error::TrialFailed { .. }
        | Error::NoRuntimeSocket => "Server is not known to be healthy".into(),
        Error::RouteToDead { .. } | Error::RouteToEmpty { .. } | Error::RouteTooEarly { .. } => {
            "Backend has no healthy server".into()
        }
        Error::RouteToMissing { .. } => "Backend does not exist".into(),
        Error::NoCapacity { .. } | Error::LastHealthy { .. } => "Server is still needed".into(),
        Error::NotUndone { cause, .. } => summary(cause),
        Error::FailedOnAnotherNode => "A change was not undone".into(),
        Error::Interrupted => "Interrupted".into(),
        Error::WriterGone => "Bug in the provider".into(),
    }
}

/// Reports `error`. `locate` gives the attribute that stands for an object, and `more` is added to
/// the message.
pub fn fail(
    node: &Node,
    error: &Error,
    locate: impl Fn(&Place) -> Path,
    more: &str,
    report: &mut Diagnostics,
) {
    let path = match error {
        Error::Edit(EditError::NotFound { place, .. })
        | Error::Edit(EditError::Exists(place))
        | Error::Unhealthy { place, .. }
        | Error::MovedToDead { place, .. }
        | Error::TrialFailed { place, .. }
        | Error::LastHealthy { place, .. }
        | Error::Edit(EditError::NotKept { place, .. }) => locate(place),
        Error::Refused {
            place: Some(place), ..
        } if place.is_child() => locate(place),
        Error::Edit(EditError::SeveralDefaults(_)) => Path::to("from"),
        Error::Edit(EditError::GuardOvertaken { .. }) => Path::to("priority"),
        Error::Edit(EditError::AclTaken { .. }) => Path::to("acls"),
        _ => Path::default(),
    };
    report.error(
        path,
        summary(error),
        format!("Node {}: {error}{more}", node.name()),
    );
}

/// Does what [`fail`] does for a change to `values`. What HAProxy has refused is reported at the
/// attribute, the rule or the line of text that the user wrote it in.
pub fn fail_change(
    node: &Node,
    error: &Error,
    values: &Value,
    locate: impl Fn(&Place) -> Path,
    more: &str,
    report: &mut Diagnostics,
) {
    let Error::Refused { place, alerts } = error else {
        return fail(node, error, locate, more, report);
    };
    let spots: Vec<_> = alerts.iter().map(|it| wording::find(values, it)).collect();
    let introduced = |(alert, spot): (&Alert, &Option<Spot>)| Alert {
        text: wording::introduce(alert, spot.as_ref()),
        // The text has lost the line's values, and its lead-in must not be taken for one.
        line: None,
        ..alert.clone()
    };
    let error = Error::Refused {
        place: place.clone(),
        alerts: alerts.iter().zip(&spots).map(introduced).collect(),
    };
    match spots.into_iter().flatten().next() {
        Some(spot) => {
            let detail = format!("Node {}: {error}{more}", node.name());
            report.error(spot.diagnostic_path(), summary(&error), detail);
        }
        None => fail(node, &error, locate, more, report),
    }
}

/// Gives the value, or else reports the error on the whole block.
pub fn or_fail<T>(node: &Node, result: Result<T, Error>, report: &mut Diagnostics) -> Option<T> {
    result
        .map_err(|error| fail(node, &error, |_| Path::default(), "", report))
        .ok()
}

pub fn warn(node: &Node, warnings: &[Warning], report: &mut Diagnostics) {
    for warning in warnings {
        let summary = match warning {
            Warning::NoRuntimeSocket | Warning::StillBusy { .. } => "Server was not drained",
            Warning::NoCheck(_) | Warning::NotCheckedYet(_) => "Server is not known to be healthy",
            Warning::Retired { .. } | Warning::NotSwept { .. } => {
                "A retired object is still in use"
            }
            Warning::DanglingValue { .. } => "A map names a backend that is gone",
            Warning::WeightsForgotten { .. } => "A reload has forgotten a weight",
            Warning::StaleStateFile => "The server state file is out of date",
            Warning::ChangedSince(_) => "Somebody else has changed it since",
            Warning::RollbackReplaced(_) => "A failed reload had rolled the file back",
            Warning::ForeignChangeDropped { .. } => "Another client's change was rolled back",
        };
        report.warning(
            Path::default(),
            summary,
            format!("Node {}: {warning}", node.name()),
        );
    }
}

/// Gives an error for each field that the node's API lacks, and would silently drop. A node that
/// does not answer gives none: its API may not exist before the apply, which checks again.
pub async fn check_versions(node: &Node, limited: &[Limited]) -> Vec<Diagnostic> {
    let mut report = Diagnostics::default();
    if limited.is_empty() {
        return report.0;
    }
    let Ok(api) = node.api_line().await else {
        return report.0;
    };
    for Limited { path, name, field } in limited
        .iter()
        .filter(|limited| !limited.field.works_on(api))
    {
        let detail = format!(
            "`{name}` needs Data Plane API {}, and node {} runs {api}. Remove it, or change the API's version.",
            field.api_in_words(),
            node.name()
        );
        report.error(path.clone(), "Not available in this Data Plane API", detail);
    }
    report.0
}
