//! Finds the `server` lines of a stored section, each with the `.if` branches that it stands in.
//!
//! A host (`config/verbatim.rs`) holds other sections, so a line's own section is that of the
//! nearest header above it.

use super::header::Header;
use super::place::{Extent, Place, SectionId};
use super::section::line_id;
use super::words::{self, keyword_of};

/// The line of a server that takes traffic.
pub struct ServerLine<'a> {
    /// Its position among the lines.
    pub at: usize,
    pub text: &'a str,
    /// Where HAProxy takes it to stand.
    pub place: Place,
    /// For each `.if` around it, the words of that line and of each `.elif` and `.else` since.
    pub branches: Vec<Vec<&'a str>>,
}

impl ServerLine<'_> {
    /// Whether it stands under an `.if`, so that only HAProxy can tell whether it runs.
    pub fn is_conditional(&self) -> bool {
        !self.branches.is_empty()
    }

    /// Whether both are in the same section, and HAProxy runs either both or neither.
    pub fn is_beside(&self, other: &ServerLine) -> bool {
        self.place.section == other.place.section && self.branches == other.branches
    }
}

/// The servers among `lines`, which are those of the section `id`.
pub fn among<'a>(id: &SectionId, lines: impl IntoIterator<Item = &'a str>) -> Vec<ServerLine<'a>> {
    let (mut section, mut branches) = (id.clone(), Vec::<Vec<&str>>::new());
    let mut found = Vec::new();
    for (at, text) in lines.into_iter().enumerate() {
        match (keyword_of(text), branches.last_mut()) {
            (".if", _) => branches.push(words::split(text).words),
            (".elif" | ".else", Some(branch)) => branch.extend(words::split(text).words),
            (".endif", _) => drop(branches.pop()),
            ("server", _) => {
                let name = line_id(&section.keyword, text);
                let place = name.map(|name| section.place(Extent::Line(name)));
                found.extend(place.filter(Place::takes_traffic).map(|place| ServerLine {
                    at,
                    text,
                    place,
                    branches: branches.clone(),
                }));
            }
            _ => {
                if let Some(header) = Header::parse(text) {
                    let name = words::unquote(header.name.unwrap_or_default());
                    section = SectionId::new(header.keyword, &name);
                }
            }
        }
    }
    found
}
