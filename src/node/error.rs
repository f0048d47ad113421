//! Why a read or a change failed, and what went ahead without a guarantee.

use std::fmt::Write;
use std::time::Duration;

use serde_json::Value as Json;

use crate::config::meaning::Hazard;
use crate::config::{Document, MAX_LINE_BYTES, Place, SectionId};
use crate::dataplane::{self, Fields};

/// Each message gives the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Api(#[from] dataplane::Error),
    #[error(
        "{0}\n\nThe change was sent, and may have been made. Run a plan to see; if a new object exists, import it."
    )]
    Unsure(dataplane::Error),
    #[error("The API did not come up within `wait_for_api_timeout`, {waited:?}. {cause}")]
    NeverUp {
        waited: Duration,
        cause: dataplane::Error,
    },
    #[error("The {place} was not found. {hint}")]
    NotFound { place: Place, hint: String },
    #[error("The {0} already exists.")]
    Exists(Place),
    #[error("The {section} still holds:{}\n\nRemove them first, or set `force_destroy = true` and apply that before you destroy.", listed(.children))]
    NotEmpty {
        section: SectionId,
        children: Vec<String>,
    },
    #[error(
        "The {place} bears no mark, and its `{keyword}` lines stand there more than once, so it is not clear which are its own. Remove the copy by hand, or remove the group from the state and import it by position."
    )]
    Ambiguous { place: Place, keyword: &'static str },
    #[error(
        "The {place} defines the ACL {name:?}, which {owner} defines differently. HAProxy would merge the two, so nothing was changed. Give it another name."
    )]
    AclTaken {
        place: Place,
        name: String,
        owner: String,
    },
    #[error("The file has several defaults sections. Set `from` to the one to inherit from:{}", listed(.0))]
    SeveralDefaults(Vec<String>),
    #[error("HAProxy refused the change, so nothing was changed. Correct what it names, and apply again:{}", listed(.alerts))]
    Refused {
        place: Option<Place>,
        alerts: Vec<String>,
    },
    #[error("HAProxy could not reload:{}\n\nThese changes were taken out again, and the next plan shows them:{}\n\nRemove the cause, and apply again.", listed(.alerts), listed(.undone))]
    ReloadFailed {
        alerts: Vec<String>,
        undone: Vec<String>,
    },
    #[error("The changes are saved, but the reload that makes them live is not confirmed. {0}")]
    NotLive(Box<Error>),
    #[error("The API rewrites the whole file with its first change, and here that would alter what the file means. Nothing was changed.\n\n{}", paragraphs(.0))]
    Hazards(Vec<Hazard>),
    #[error(
        "The API does not keep {what} of the {place}, so the change was not made. It may need a newer API, or another setting beside it. Correct or remove it."
    )]
    NotKept { place: Place, what: String },
    #[error(
        "The API cannot edit `{directive}` in the {place} without losing a part of it, so nothing was changed. Edit that line by hand, or leave its attribute out."
    )]
    Lossy { place: Place, directive: String },
    #[error(
        "A line of the {0} would be longer than {MAX_LINE_BYTES} bytes, which the API cannot store. Shorten its values."
    )]
    TooLong(Place),
    #[error(
        "The {place} was not healthy within {waited:?}, so the change was undone. Its last check: {last}. Check the machine and the health check, or raise `wait_for_healthy_timeout`."
    )]
    Unhealthy {
        place: Place,
        waited: Duration,
        last: String,
    },
    #[error(
        "Health shows only in HAProxy's statistics, and the API has no runtime socket. Nothing was changed. Add a `stats socket` with `level admin` to the global section."
    )]
    NoRuntimeSocket,
    #[error("{cause}\n\nUndoing the change then failed, so it is still there. {undo}")]
    NotUndone { cause: Box<Error>, undo: Box<Error> },
    #[error("The change failed on another node.")]
    PeerFailed,
    #[error("The apply was interrupted before this change was complete. Apply again to finish it.")]
    Interrupted,
    #[error("The provider's writer has stopped. Please report this as a bug.")]
    WriterGone,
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
        "The {place} still had {sessions} session(s) after {waited:?}, and was removed all the same. Raise `drain_timeout` to wait longer."
    )]
    StillBusy {
        place: Place,
        sessions: u64,
        waited: Duration,
    },
    #[error(
        "The new {place} had not passed a check after {waited:?}, and an old server was removed all the same. Set `wait_for_healthy_timeout` to fail instead."
    )]
    ReplacementNotHealthy { place: Place, waited: Duration },
    #[error("The {0} has no health check, so there was nothing to wait for. Set `check = true`.")]
    NoCheck(Place),
    #[error("A change by another client kept HAProxy from reloading. The API rolled it back, and it was left out. Tell its owner:{}", listed(.0))]
    ForeignChangeDropped(Vec<String>),
}

/// Indented, so that Terraform does not wrap them. A long list is cut short.
fn listed(lines: &[String]) -> String {
    const MOST: usize = 20;
    let mut text: String = lines
        .iter()
        .take(MOST)
        .flat_map(|line| ["\n  ", line])
        .collect();
    if lines.len() > MOST {
        let _ = write!(text, "\n  and {} more", lines.len() - MOST);
    }
    text
}

fn paragraphs(hazards: &[Hazard]) -> String {
    hazards
        .iter()
        .map(Hazard::to_string)
        .collect::<Vec<_>>()
        .join("\n\n")
}

impl Error {
    /// Whether the node did not answer at all, and nothing can have changed.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Error::Api(cause) | Error::NeverUp { cause, .. } if cause.is_unreachable())
    }

    /// Whether a write that ended so may have left something on disk that the running HAProxy lacks.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Error::Api(cause) => cause.is_transient(),
            Error::NotUndone { undo, .. } => undo.leaves_doubt(),
            other => matches!(other, Error::Unsure(_) | Error::NotLive(_)),
        }
    }

    /// Says what is missing, `place` or else its section, and what there is instead.
    pub(super) fn not_found(document: &Document, place: &Place) -> Error {
        let SectionId { keyword, name } = &place.section;
        if let (Some(section), Some(line)) = (document.section(&place.section), &place.line) {
            let names = section
                .named_lines(line.keyword)
                .into_iter()
                .map(|(name, _)| name);
            return Error::NotFound {
                place: place.clone(),
                hint: nearest(&line.name, names, line.keyword),
            };
        }
        let other = document
            .sections()
            .map(|section| &section.id)
            .find(|id| id.name == *name);
        let hint = match other.map(|id| id.keyword.as_str()) {
            Some("listen") => format!(
                "{name:?} is a listen section, which the API does not show as a {keyword}. Its servers and binds take parent_type = \"listen\"."
            ),
            Some(other) => format!(
                "{name:?} is a {other}. {}",
                nearest(name, document.names(keyword), keyword)
            ),
            None => nearest(name, document.names(keyword), keyword),
        };
        Error::NotFound {
            place: place.section.clone().into(),
            hint,
        }
    }

    /// Names the fields of `sent` that `stored` lacks, if there are any.
    pub(super) fn not_kept(place: &Place, sent: &Fields, stored: &Fields) -> Option<Error> {
        let lacking: Vec<String> = sent
            .iter()
            .flat_map(|(key, value)| lacking(key.clone(), value, stored.get(key)))
            .collect();
        (!lacking.is_empty()).then(|| Error::NotKept {
            place: place.clone(),
            what: lacking.join(", "),
        })
    }
}

fn lacking(path: String, sent: &Json, stored: Option<&Json>) -> Vec<String> {
    match sent {
        Json::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| {
                lacking(
                    format!("{path}.{key}"),
                    value,
                    stored.and_then(|stored| stored.get(key)),
                )
            })
            .collect(),
        Json::Array(list) => list
            .iter()
            .enumerate()
            .flat_map(|(at, value)| {
                lacking(
                    format!("{path}[{at}]"),
                    value,
                    stored.and_then(|stored| stored.get(at)),
                )
            })
            .collect(),
        Json::Null => Vec::new(),
        _ if stored.is_some_and(|stored| !stored.is_null()) => Vec::new(),
        _ => vec![format!("`{}`", path.replace('-', "_"))],
    }
}

fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>, keyword: &str) -> String {
    let mut names: Vec<&str> = names.collect();
    names.sort_by_cached_key(|name| (strsim::damerau_levenshtein(wanted, name), *name));
    let names: Vec<String> = names
        .iter()
        .take(3)
        .map(|name| format!("{name:?}"))
        .collect();
    match names.as_slice() {
        [] => format!(
            "There is no {keyword} at all. Create it first, or check that this is the right node."
        ),
        _ => format!(
            "The nearest names are {}. Correct the name, or create it first.",
            names.join(", ")
        ),
    }
}
