//! Finds what has been retired, and what has become of a section that was renamed.
//!
//! Terraform destroys an object before it updates whatever names it. So an object that is still in
//! use stays in the file with a mark, until its last use has gone.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::document::Document;
use super::marks::Mark;
use super::place::{Extent, LineId, Place, SectionId};
use super::section::Section;
use super::{rules, words};

/// Something that is to be removed once nothing uses it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Retired {
    /// A section, a named line, a group of rules, or the ACL lines of one name.
    Lines(Place),
    /// A file in the API's storage.
    File(RetiredFile),
    /// One key of a map.
    Entry(RetiredEntry),
}

/// The apply that keeps a line or an entry in service until it has made their replacement. Nothing
/// names such an object, so without this any other state's apply would take it for unused.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash, Serialize)]
pub struct Keeper {
    /// The name of that apply's plan.
    pub plan: String,
    /// Short digests of some items of its state, by which a later plan of that state knows itself.
    pub items: Vec<String>,
}

impl Keeper {
    /// What the mark holds on a line that `keeper` retires. Without one, any apply may sweep it.
    pub fn mark(keeper: Option<&Keeper>) -> Json {
        let json = keeper.and_then(|it| serde_json::to_value(it).ok());
        json.unwrap_or(true.into())
    }
}

/// The keepers of a retired object, and of the lines that would go with it.
pub fn keepers(file: &Document, target: &Retired) -> Vec<Keeper> {
    let place = match target {
        Retired::Lines(place) if place.is_child() => place.clone(),
        Retired::Lines(place) => place.section.place(Extent::WholeSection),
        Retired::Entry(entry) => return Vec::from_iter(entry.keeper.clone()),
        Retired::File(_) => return Vec::new(),
    };
    let keeper = |line: &String| serde_json::from_value(Mark::Retired.read(line)?).ok();
    file.image(&place).iter().filter_map(keeper).collect()
}

/// An entry cannot bear a mark either, so a comment line in `global` names it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash, Serialize)]
pub struct RetiredEntry {
    /// The name of its map in the storage.
    pub map: String,
    /// The digest of its key, since a key may be a secret.
    pub key_digest: String,
    /// The apply that keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeper: Option<Keeper>,
}

/// A stored file cannot bear a mark, so a comment line in `global` names it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash, Serialize)]
pub struct RetiredFile {
    /// `certificate`, `map` or `file`.
    pub kind: String,
    /// Its name in the storage.
    pub name: String,
}

impl fmt::Display for Retired {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Retired::Lines(place) => place.fmt(out),
            Retired::File(RetiredFile { kind, name }) => write!(out, "{kind} {name:?}"),
            Retired::Entry(RetiredEntry { map, .. }) => write!(out, "entry of the map {map:?}"),
        }
    }
}

/// Everything in the file that is retired.
pub fn all(file: &Document) -> Vec<Retired> {
    let retired = |(section, line): (&Section, &str)| {
        let mark = Mark::Retired.read(line)?;
        if let Some(group) = rules::group_of(line) {
            return Some(Retired::Lines(Place::rules(&section.id, &group)));
        }
        let extent = match words::split(line).words.as_slice() {
            [] if mark == true => Extent::Settings,
            [] if mark.get("map").is_some() => {
                return serde_json::from_value(mark).ok().map(Retired::Entry);
            }
            [] => return serde_json::from_value(mark).ok().map(Retired::File),
            ["acl", name, ..] => Extent::Line(LineId {
                keyword: "acl",
                name: (*name).to_owned(),
            }),
            _ => Extent::Line(section.line_id(line)?),
        };
        Some(Retired::Lines(section.id.place(extent)))
    };
    let (all, mut seen) = (file.lines().filter_map(retired), HashSet::new());
    all.filter(|it| seen.insert(it.clone())).collect()
}

/// Whether this line marks its whole section as retired.
pub(super) fn is_section_mark(line: &str) -> bool {
    Mark::Retired.read_comment_line(line) == Some(Json::Bool(true))
}

/// Whether the whole section is retired.
pub fn is_retired(section: &Section) -> bool {
    section.lines().any(is_section_mark)
}

/// The names that a section had before it was renamed, the oldest first.
pub(super) fn former_names(section: &Section) -> Vec<String> {
    let mark = section
        .lines()
        .find_map(|line| Mark::Formerly.read_comment_line(line));
    mark.and_then(|names| serde_json::from_value(names).ok())
        .unwrap_or_default()
}

/// The section that `id` was renamed to. It is `None` while `id` exists and is not retired.
pub fn successor<'a>(file: &'a Document, id: &SectionId) -> Option<&'a SectionId> {
    if file.section(id).is_some_and(|section| !is_retired(section)) {
        return None;
    }
    let alike = file.sections().filter(|it| it.id.keyword == id.keyword);
    alike
        .into_iter()
        .find(|section| former_names(section).contains(&id.name))
        .map(|section| &section.id)
}

/// The other sections that are one with `id` under another name: a renamed section, and the copies
/// under its old names that are still in use.
pub(super) fn copies(file: &Document, id: &SectionId) -> Vec<SectionId> {
    let current = successor(file, id).unwrap_or(id);
    let names = file.section(current).map(former_names).unwrap_or_default();
    let old_ones = names
        .iter()
        .map(|name| SectionId::new(&id.keyword, name))
        .filter(|old| file.section(old).is_some_and(is_retired));
    old_ones
        .chain([current.clone()])
        .filter(|other| other != id)
        .collect()
}
