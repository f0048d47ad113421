//! Why a change cannot be made to a file.

use std::fmt::Write;

use serde_json::Value as Json;

use crate::catalog::Fields;
use crate::config::document::Document;
use crate::config::meaning::Hazard;
use crate::config::place::{Extent, Place, SectionId};
use crate::config::retired;
use crate::config::source::MAX_LINE_BYTES;
use crate::config::verbatim::Unmovable;

/// Each message gives the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum EditError {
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
        "The {section} is followed by the keyword `{keyword}`, which is not known as one of its settings. That may start a section of another kind, which would be removed too, so nothing was changed. Move those lines, or remove them by hand."
    )]
    UnknownKeyword { section: SectionId, keyword: String },
    #[error(
        "The {place} cannot be removed, since {purpose}. Without it nobody could reach the API to put it back, so nothing was changed. To stop managing it, use a `removed` block with `destroy = false`, or `state rm`."
    )]
    NeededByApi { place: Place, purpose: &'static str },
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
    #[error(
        "A rule passes to the {place} from another group. A rule of {admission_owner} would then let in requests that a rule of {guard_owner} turns away now, so nothing was changed. Give the groups a `priority` to say which comes first."
    )]
    GuardOvertaken {
        place: Place,
        guard_owner: String,
        admission_owner: String,
    },
    #[error(
        "The change would alter what other lines of the {section} mean, so it was not made. {problem}"
    )]
    AffectsOthers { section: SectionId, problem: String },
    #[error(
        "The provider logs in as the {0}, and the API could not check this password after its next start, so nothing was changed. Use a password that needs no quotes, and set `secure_password` only for a crypt(3) hash."
    )]
    UnusablePassword(Place),
    #[error("The file has several defaults sections. Set `from` to the one to inherit from:{}", listed(.0))]
    SeveralDefaults(Vec<String>),
    #[error(
        "The {section} needs the {defaults}, which would be removed since the text does not have it. It would lose its mode and its timeouts, and HAProxy ignores HTTP rules without `mode http`. Nothing was changed. Copy that section into the text, above the proxies. If they need none of its settings, write an empty `defaults` there."
    )]
    LosesDefaults {
        section: SectionId,
        defaults: SectionId,
    },
    #[error("The change would alter what other lines mean, so it was not made.\n\n{}", paragraphs(.0))]
    ChangesMeaning(Vec<Hazard>),
    #[error(
        "The API does not keep {what} of the {place}, so the change was not made. It may need a newer API, or another setting beside it. Correct or remove it."
    )]
    NotKept { place: Place, what: String },
    #[error(
        "The API cannot edit `{directive}` in the {place} without losing a part of it, so nothing was changed. Edit that line by hand, or leave its attribute out."
    )]
    Lossy { place: Place, directive: String },
    #[error(
        "`{attribute}` of the {place} would be left with {left} and without `{missing}`, which HAProxy needs, so nothing was changed. Set `{missing}`. To remove the line, first take out by hand what the configuration does not own, or add that to `{attribute}` and apply."
    )]
    Incomplete {
        place: Place,
        attribute: String,
        left: String,
        missing: String,
    },
    #[error(
        "A line of the {0} would be longer than {MAX_LINE_BYTES} bytes, which the API cannot store. Shorten its values."
    )]
    TooLong(Place),
    #[error("At {line}: {cause}")]
    InText { line: String, cause: Box<EditError> },
    #[error("The {section} is no longer in the text, and still holds what others own:{}\n\nNothing was changed. Remove those first, or keep the section's header in the text.", listed(.children))]
    HoldsOthers {
        section: SectionId,
        children: Vec<String>,
    },
    #[error(
        "The API would alter lines of the {section}, so they must be stored verbatim, and a `{directive}` line that depends on them cannot go with them: it has another owner and no mark, or the API must see it. Nothing was changed. Put that line into the text or into a `haproxy_rules` group, or write the others so that they need no `.if` and no special order."
    )]
    Unmovable {
        section: SectionId,
        directive: String,
    },
    #[error(
        "The text takes `level admin` from the first `stats socket`, through which the API changes the running HAProxy. Nothing was changed. Keep the level, and add a second socket for other uses."
    )]
    WeakensSocket,
}

/// Lines for a message. They are indented, so that Terraform does not wrap them, and a long list is
/// cut short.
pub fn listed(lines: &[String]) -> String {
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

/// The findings of the file check, for a message.
pub fn paragraphs(hazards: &[Hazard]) -> String {
    hazards
        .iter()
        .map(Hazard::to_string)
        .collect::<Vec<_>>()
        .join("\n\n")
}

impl EditError {
    /// The same error with the line of a user's text that it is about, unless it has one.
    pub(super) fn in_text(self, line: String) -> EditError {
        match self {
            EditError::InText { .. } => self,
            cause => EditError::InText {
                line,
                cause: cause.into(),
            },
        }
    }

    /// The error without the line that it is about.
    pub fn cause(&self) -> &EditError {
        match self {
            EditError::InText { cause, .. } => cause,
            other => other,
        }
    }

    pub(super) fn unmovable(section: &SectionId, Unmovable(directive): Unmovable) -> EditError {
        let section = section.clone();
        EditError::Unmovable { section, directive }
    }

    /// Says what is missing, `place` or else its section, and what there is instead.
    pub fn not_found(file: &Document, place: &Place) -> EditError {
        let SectionId { keyword, name } = &place.section;
        if let (Some(section), Extent::Line(line)) = (file.section(&place.section), &place.extent) {
            let names = section
                .named_lines(line.keyword)
                .into_iter()
                .map(|(name, _)| name);
            return EditError::NotFound {
                place: place.clone(),
                hint: nearest(&line.name, names, line.keyword),
            };
        }
        if let Some(successor) = retired::successor(file, &place.section) {
            return EditError::NotFound {
                place: place.section.clone().into(),
                hint: format!(
                    "Its owner has renamed it to {:?}. Use that name.",
                    successor.name
                ),
            };
        }
        let namesake = file
            .sections()
            .map(|section| &section.id)
            .find(|id| id.name == *name);
        let hint = match namesake.map(|id| id.keyword.as_str()) {
            Some("listen") => format!(
                "{name:?} is a listen section, which the API does not show as a {keyword}. Its servers and binds take parent_type = \"listen\"."
            ),
            Some(other) => format!(
                "{name:?} is a {other}. {}",
                nearest(name, file.names(keyword), keyword)
            ),
            None => nearest(name, file.names(keyword), keyword),
        };
        EditError::NotFound {
            place: place.section.clone().into(),
            hint,
        }
    }

    /// Names the fields of `sent` that `stored` lacks, if there are any.
    pub fn not_kept(place: &Place, sent: &Fields, stored: &Fields) -> Option<EditError> {
        let lacking: Vec<String> = sent
            .iter()
            .flat_map(|(key, value)| lacking(key.clone(), value, stored.get(key)))
            .collect();
        (!lacking.is_empty()).then(|| EditError::NotKept {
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

/// Says which of `names`, all of the kind `keyword`, are most like the one that was `wanted`.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>, keyword: &str) -> String {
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
