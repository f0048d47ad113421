//! Why a read or a change failed, and what went ahead without a guarantee.

use std::time::Duration;

use crate::config::Place;
use crate::config::alerts::Alert;
use crate::config::edit::{EditError, listed, paragraphs};
use crate::config::meaning::Hazard;
use crate::dataplane;

/// How a route is made although its backend is not fit for requests.
const OVERRIDE: &str = "\n\nIf no client sends such requests yet, or if they may fail, apply with `HAPROXY_CHECK_ROUTES=false`, or set `check_routes = false` in the provider block.";

/// Each message gives the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Api(#[from] dataplane::Error),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(
        "{0}\n\nThe change was sent, and may have been made. Run a plan to see; if a new object exists, import it."
    )]
    Unsure(dataplane::Error),
    #[error("The API did not come up within `wait_for_api_timeout`, {waited:?}. {cause}")]
    NeverUp {
        waited: Duration,
        cause: dataplane::Error,
    },
    #[error("HAProxy refused the change, so nothing was changed. Correct what it names, and apply again:{}", listed(&texts(.alerts)))]
    Refused {
        place: Option<Place>,
        alerts: Vec<Alert>,
    },
    #[error("HAProxy could not reload:{}\n\nThese changes were taken out again, and the next plan shows them:{}\n\nRemove the cause, and apply again.", listed(.alerts), listed(.undone))]
    ReloadFailed {
        alerts: Vec<String>,
        undone: Vec<String>,
    },
    #[error("The changes are saved, but the reload that makes them live is not confirmed. {0}")]
    NotLive(Box<Error>),
    #[error("The API rewrites the whole file with each change, and here that would alter what the file means. Nothing was changed.\n\n{}", paragraphs(.0))]
    Hazards(Vec<Hazard>),
    #[error("The API altered what the file means when it stored it, and does so at every write. HAProxy was not reloaded. Mend these lines by hand before it is.\n\n{}", paragraphs(.0))]
    Altered(Vec<Hazard>),
    #[error(
        "The file on disk is not the one in the API's memory, and each may have changes that the other lacks. Nothing was changed. Check the file, then restart the API so that it reads the file again.\n\n{}", paragraphs(.0)
    )]
    Diverged(Vec<Hazard>),
    #[error(
        "The {place} was not healthy within {waited:?}, so the change was undone. Its last check: {last}. Check the machine and the health check, or raise `wait_for_healthy_timeout`."
    )]
    Unhealthy {
        place: Place,
        waited: Duration,
        last: String,
    },
    #[error(
        "The {place} was healthy, and failed its check at the new address, so the change was undone. Its last check: {last}. Check the machine. If it is only slow to start, set or raise `wait_for_healthy_timeout`."
    )]
    MovedToDead { place: Place, last: String },
    #[error(
        "The {place} was not given its new address, since it is the only server of its backend, and that address was not healthy within {waited:?}. Its last check: {last}. Check the machine. If it is only slow to start, set or raise `wait_for_healthy_timeout`."
    )]
    TrialFailed {
        place: Place,
        waited: Duration,
        last: String,
    },
    #[error("The {place} was not given its new address, since it is the last healthy server of its backend. These are down:{}\n\nBring one of them up first. To move it all the same, set `drain_timeout = \"0s\"`.", listed(.down))]
    LastHealthy { place: Place, down: Vec<String> },
    #[error("The {place} was not removed, since {shortage}")]
    NoCapacity { place: Place, shortage: Shortage },
    #[error(
        "This may turn requests from the backend {from:?}, which serves, to the backend {to:?}, which has no healthy server. So the route was not changed. The last check of its server {server:?}: {last}. Bring a server up, and apply again. If they are only slow to start, set or raise their `wait_for_healthy_timeout`.{OVERRIDE}"
    )]
    RouteToDead {
        from: String,
        to: String,
        server: String,
        last: String,
    },
    #[error(
        "This may turn requests from the backend {from:?}, which serves, to the backend {to:?}, which has no server in service. So the route was not changed. Give it a server that has a weight and is not in maintenance, and apply again. A backend that is meant to turn requests away has no server, and a rule such as `http-request return status 503`.{OVERRIDE}"
    )]
    RouteToEmpty { from: String, to: String },
    #[error(
        "This may turn requests from the backend {from:?}, which serves, to the backend {to:?}, whose servers or guards this apply has failed to make or to change, or has not begun. So the route was not changed. Apply again once they are made. With `depends_on` on those, the route waits for them, also where many routes would hold all of Terraform's slots. If they refer to the resource that has the route, as to a text's backend, use two applies: the servers and guards first, and then the route.{OVERRIDE}"
    )]
    RouteTooEarly { from: String, to: String },
    #[error(
        "This would turn requests from the backend {from:?}, which has traffic, to the name {to:?}, which no backend has. So the route was not changed. Correct the name, or add that backend. To leave those requests to the default, remove the route.{OVERRIDE}"
    )]
    RouteToMissing { from: String, to: String },
    #[error(
        "Health shows only in HAProxy's statistics, and the API has no runtime socket. Nothing was changed. Add a `stats socket` with `level admin` to the global section."
    )]
    NoRuntimeSocket,
    #[error(
        "The API keeps failing to read the running HAProxy, so requests in flight cannot be waited for and changes cannot be confirmed. Check the API's log, and that its runtime socket has `level admin`. {0}"
    )]
    SocketFails(dataplane::Error),
    #[error("{}\n\nUndoing the change then failed, so it is still there. {undo}", without_undo_claim(.cause))]
    NotUndone { cause: Box<Error>, undo: Box<Error> },
    #[error("The change failed on another node.")]
    FailedOnAnotherNode,
    #[error("The apply was interrupted before this change was complete. Apply again to finish it.")]
    Interrupted,
    #[error("The provider's writer has stopped. Please report this as a bug.")]
    WriterGone,
}

/// Why the capacity check keeps a server.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Shortage {
    #[error("the new server {0:?} beside it has failed. Correct that, and apply again.")]
    Failed(String),
    #[error(
        "the new server {name:?} beside it was not healthy within `drain_timeout`, {waited:?}. Its last check: {last}. Check the machine and the health check. If it is only slow to start, set or raise `wait_for_healthy_timeout`."
    )]
    Unhealthy {
        name: String,
        waited: Duration,
        last: String,
    },
    #[error(
        "Terraform has not begun {0} of the servers that this plan adds or brings back into service, and its backend would lose more than half of its healthy servers. If this apply has made those changes since, apply again. Otherwise, if this is a destroy, Terraform is waiting for it, and applying again does not help. Put the old configuration back, with `create_before_destroy` on the servers or as a `haproxy_servers` pool, and apply that. Then make the change again."
    )]
    NotBegun(usize),
    #[error("most of the servers that stay are down:{}\n\nBring them up first. To take it out all the same, give it `drain_timeout = \"0s\"`. Before a removal, apply that first.", listed(.0))]
    RestIsDown(Vec<String>),
}

/// The change went ahead all the same.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Warning {
    #[error(
        "The API has no runtime socket, so requests in flight could not be waited for. Add a `stats socket` with `level admin` to the global section."
    )]
    NoRuntimeSocket,
    #[error(
        "The {place} still had {sessions} session(s) after {waited:?}, and the change went ahead all the same. Raise `drain_timeout` to wait longer."
    )]
    StillBusy {
        place: Place,
        sessions: u64,
        waited: Duration,
    },
    #[error("The {what} has no resource any more, and stays as a retired object because it is still used by:{}\n\nThe apply that removes its last use removes it too.", listed(.users))]
    Retired { what: String, users: Vec<String> },
    #[error(
        "The backend {backend:?} has been removed, and the map {map:?} still names it. Those requests now go to the frontend's default. Remove that value from the map, or give it another backend."
    )]
    DanglingValue { map: String, backend: String },
    #[error("The retired {what} could not be removed, and the next apply tries again. {cause}")]
    NotSwept { what: String, cause: String },
    #[error("The {0} has no health check, so there was nothing to wait for. Set `check = true`.")]
    NoCheck(Place),
    #[error("Another client's change to the {place} kept HAProxy from reloading. The API rolled it back, and it was left out. Tell its owner:{}", listed(.alerts))]
    ForeignChangeDropped { place: Place, alerts: Vec<String> },
    #[error("Somebody else changed these after this apply had, and their change was kept. The next plan shows it:{}", listed(.0))]
    ChangedSince(Vec<String>),
    #[error("The file on disk was older than the one in the API's memory, as it is after a failed reload. The newer one was written again, since it has everyone's changes. They differed in:{}", listed(.0))]
    RollbackReplaced(Vec<String>),
    #[error("These servers have had no health check yet. They count as down, and get traffic once they have passed `rise` checks:{}", listed(.0))]
    NotCheckedYet(Vec<String>),
    #[error("The weights that were set at the socket could not all be put back after the reload. Set them again:{}\n\n{cause}", listed(.names))]
    WeightsForgotten { names: Vec<String>, cause: String },
    #[error(
        "The server state file brings an old address back at each reload. That was corrected, but HAProxy before 3.2 may keep using connections to it. Have the reload command save the state first, as HAProxy's manual shows."
    )]
    StaleStateFile,
}

fn texts(alerts: &[Alert]) -> Vec<String> {
    alerts.iter().map(Alert::shown).collect()
}

/// The message of `cause`, without its word that the change is gone.
fn without_undo_claim(cause: &Error) -> String {
    let claims = [
        ", so the change was undone",
        ", so the change was not made",
        ", so it was not made",
    ];
    claims
        .into_iter()
        .fold(cause.to_string(), |text, claim| text.replace(claim, ""))
}

impl Error {
    /// What to list as the reason of a reload that has failed with this error.
    pub(super) fn alerts(&self) -> Vec<String> {
        match self {
            Error::Api(dataplane::Error::ReloadFailed(report)) => {
                report.lines().map(str::to_owned).collect()
            }
            other => vec![other.to_string()],
        }
    }

    /// Whether the object, or its section, is not on the node.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Edit(EditError::NotFound { .. }))
    }

    /// Whether a create found its object there already.
    pub fn is_already_there(&self) -> bool {
        matches!(self, Error::Edit(error) if matches!(error.cause(), EditError::Exists(_)))
    }

    /// Whether the node did not answer at all, so that nothing can have changed.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Error::Api(cause) | Error::NeverUp { cause, .. } if cause.is_unreachable())
    }

    /// Whether a write that ended so may have left something on disk that the running HAProxy
    /// lacks.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Error::Api(cause) => cause.is_transient(),
            Error::NotUndone { undo, .. } => undo.leaves_doubt(),
            other => matches!(other, Error::Unsure(_) | Error::NotLive(_)),
        }
    }
}
