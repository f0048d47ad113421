//! Gives a section a new name, and rewrites none of the lines that use the old one.

use super::error::EditError;
use super::marking::Replacement;
use crate::config::directive::directive_of;
use crate::config::document::Document;
use crate::config::header::Header;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Image, SectionId};
use crate::config::retired;
use crate::config::section::Section;
use crate::config::words::keyword_of;

/// How many former names a section remembers.
const MOST_FORMER_NAMES: usize = 8;

/// The keywords of lines that two sections cannot both have. They move to the new name.
const UNIQUE: [&str; 4] = ["bind", "dgram-bind", "guid", "id"];

fn is_name_mark(line: &str) -> bool {
    retired::is_section_mark(line) || Mark::Formerly.read_comment_line(line).is_some()
}

/// A section's lines with `header`, and with `mark` in place of the marks about its name.
fn with_head<'a>(header: String, mark: String, body: impl Iterator<Item = &'a str>) -> Image {
    let body = body.filter(|line| !is_name_mark(line)).map(str::to_owned);
    [header, mark].into_iter().chain(body).collect()
}

/// Copies the section `from` to `to`, with all that it holds. With `keeps_old`, the old one stays
/// as a retired section. A retired section of the new name is replaced.
pub fn rename(
    file: &Document,
    from: &SectionId,
    to: &SectionId,
    keeps_old: bool,
) -> Result<Vec<Replacement>, EditError> {
    let not_found = || EditError::not_found(file, &from.clone().into());
    let old = file.section(from).ok_or_else(not_found)?;
    if file.section(to).is_some_and(|it| !retired::is_retired(it)) {
        return Err(EditError::Exists(to.clone().into()));
    }
    if let Some(line) = old.first_unknown_line() {
        return Err(EditError::UnknownKeyword {
            section: from.clone(),
            keyword: directive_of(line),
        });
    }
    let header = old.header().ok_or_else(not_found)?;
    let body = || old.lines().skip(1);

    let mut names = retired::former_names(old);
    names.retain(|name| *name != to.name);
    names.push(from.name.clone());
    names.drain(..names.len().saturating_sub(MOST_FORMER_NAMES));
    let mut new_header = Header::clone(&header);
    new_header.name = Some(&to.name);
    let formerly = Mark::Formerly.comment_line(names);
    let mut copy = old.above().to_vec();
    copy.extend(with_head(new_header.to_string(), formerly, body()));

    let mut left = Image::new();
    if keeps_old {
        // HAProxy drops the tables of a `peers` section that does not listen.
        let is_peers = from.keyword == "peers";
        let shared = body().filter(|line| is_peers || !UNIQUE.contains(&keyword_of(line)));
        left = with_head(header.to_string(), Mark::Retired.comment_line(true), shared);
    }
    let mut replacements = forget_name(file, to);
    replacements.retain(|(place, _)| place.section != *from);
    replacements.push((to.place(Extent::WholeSection), copy));
    replacements.push((from.place(Extent::WholeSection), left));
    Ok(replacements)
}

/// Takes the name of a new section out of the former names of the others. What is in the new one
/// must never be looked for in them.
pub fn forget_name(file: &Document, id: &SectionId) -> Vec<Replacement> {
    let without_name = |section: &Section| {
        let mut names = retired::former_names(section);
        names.remove(names.iter().position(|name| *name == id.name)?);
        let place = section.id.place(Extent::Settings);
        let mut settings = file.image(&place);
        settings.retain(|line| Mark::Formerly.read_comment_line(line).is_none());
        settings.extend((!names.is_empty()).then(|| Mark::Formerly.comment_line(names)));
        Some((place, settings))
    };
    let alike = file.sections().filter(|it| it.id.keyword == id.keyword);
    alike.filter_map(without_name).collect()
}
