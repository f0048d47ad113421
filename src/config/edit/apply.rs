//! What each kind of change does to the text.

use std::collections::HashMap;

use super::change::{Action, Change, Key};
use super::error::{EditError, MAX_LINE_BYTES};
use super::line_edit::LineEdit;
use super::order;
use crate::catalog::{Fields, Layout};
use crate::config::directive::{directive_of, is_condition, same_lines};
use crate::config::document::Document;
use crate::config::lifelines::{self, Login};
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::secrets::Secrets;
use crate::config::{grammar, meaning, words};

/// The lines that the API has rendered for one change.
#[derive(Clone, Debug)]
pub struct Rendering {
    /// The object's lines when it was rendered. The rendering holds while they stay the same.
    pub before: Image,
    /// Its lines with the change.
    pub after: Image,
}

/// The renderings for some changes, by the place of each change's object.
pub type Renderings = HashMap<Place, Rendering>;

/// What an edit needs to know besides the file and the changes.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    /// The API turns the fields of everything but servers and binds into lines.
    pub renderings: Option<&'a Renderings>,
    /// The file of another node. New lines go where that has them.
    pub model: Option<&'a Document>,
    /// The user with this login is never removed.
    pub login: Option<&'a Login>,
}

/// The result of an edit.
#[derive(Debug)]
pub struct Edited {
    /// The new file.
    pub file: Document,
    /// What was changed. Objects that were already as wanted are left out.
    pub edits: Vec<LineEdit>,
}

/// Why changes were not made.
#[derive(Debug)]
pub enum Obstacle {
    /// They cannot be made to this file.
    Refused(EditError),
    /// One of them has no rendering, or its object has changed since it was rendered.
    NotRendered,
}

impl From<EditError> for Obstacle {
    fn from(error: EditError) -> Self {
        Obstacle::Refused(error)
    }
}

/// Makes all of `changes` to a copy of `original`, or none.
pub fn edit(original: &Document, changes: &[Change], inputs: Inputs) -> Result<Edited, Obstacle> {
    let (mut file, mut edits) = (original.clone(), Vec::new());
    for change in changes {
        let mut needed = vec![line_edit(&file, change, inputs)?];
        if change.is_create() && change.key.kind.is_inherited {
            needed.extend(pin_defaults(&file));
        }
        for edit in needed.into_iter().filter(LineEdit::changes_anything) {
            require_storable(&edit)?;
            file.put(&edit.place, &edit.after);
            edits.push(edit);
        }
    }
    if let Some(model) = inputs.model {
        order::align_lines(&mut file, &edits, model);
    }
    if !edits.is_empty() {
        require_others_unharmed(original, &file, &edits, inputs.login)?;
    }
    Ok(Edited { file, edits })
}

/// The rendering of `change`, if there is one that holds for `file`.
pub fn rendering_for<'a>(
    renderings: &'a Renderings,
    change: &Change,
    file: &Document,
) -> Option<&'a Rendering> {
    let place = &change.key.place;
    // Rules are rendered apart from their section, so nothing that happens there outdates them.
    let is_rules = matches!(change.action, Action::Rules(_));
    renderings
        .get(place)
        .filter(|rendering| is_rules || same_lines(&rendering.before, &file.image(place)))
}

fn line_edit(file: &Document, change: &Change, inputs: Inputs) -> Result<LineEdit, Obstacle> {
    let Change {
        key: Key { kind, place },
        action,
    } = change;
    let before = file.image(place);
    let (exists, has_parent) = (
        !before.is_empty(),
        !place.is_child() || file.section(&place.section).is_some(),
    );
    let rendered = || {
        let rendering = inputs
            .renderings
            .and_then(|all| rendering_for(all, change, file));
        rendering
            .map(|rendering| rendering.after.clone())
            .ok_or(Obstacle::NotRendered)
    };
    let written = |patch: &Fields| match kind.layout {
        Layout::Line => Ok(vec![grammar::write(
            kind,
            place.name(),
            before.first().map(String::as_str),
            patch,
        )]),
        _ => rendered(),
    };
    let after = match action {
        Action::Delete { force } if !place.is_child() => {
            return Ok(remove_section(file, &place.section, *force)?);
        }
        Action::Delete { .. } => Image::new(),
        Action::Drain if exists => written(&Fields::from_iter([("weight".into(), 0.into())]))?,
        Action::Drain => Image::new(),
        Action::Rules(edit) if !edit.writes_rules() => {
            return Ok(edit.line_edit(place, &[], file, None)?);
        }
        Action::Rules(edit) if has_parent => {
            return Ok(edit.line_edit(place, &rendered()?, file, inputs.model)?);
        }
        Action::Acl(edit) if has_parent || edit.new.is_none() => {
            return Ok(edit.line_edit(place, file)?);
        }
        Action::Create(_) if exists => return Err(EditError::Exists(place.clone()).into()),
        Action::Create(patch) if has_parent => written(patch)?,
        Action::Update(patch) if exists || kind.layout == Layout::Singleton => written(patch)?,
        _ => return Err(EditError::not_found(file, place).into()),
    };
    Ok(LineEdit::new(file, place.clone(), after))
}

/// The edit names the section with its children, so that undoing it brings them all back.
fn remove_section(file: &Document, id: &SectionId, force: bool) -> Result<LineEdit, EditError> {
    let removal = LineEdit::new(file, id.place(Extent::WholeSection), Image::new());
    let Some(section) = file.section(id) else {
        return Ok(removal);
    };
    if let Some(line) = section.first_unknown_line() {
        return Err(EditError::UnknownKeyword {
            section: id.clone(),
            keyword: directive_of(line),
        });
    }
    if force || section.children().next().is_none() {
        return Ok(removal);
    }
    let secrets = Secrets::of(file);
    // This shows enough of each line to find it by. The rest of a rule may hold a token.
    let start_of = |line| {
        let words = words::split(line).words;
        let shown = if words.first() == Some(&"bind") { 4 } else { 2 };
        secrets.mask(&words.into_iter().take(shown).collect::<Vec<_>>().join(" "))
    };
    Err(EditError::NotEmpty {
        section: id.clone(),
        children: section.children().map(start_of).collect(),
    })
}

/// Gives `from` to each proxy that has none. Such a proxy follows the last `defaults`, which a new
/// one might become.
fn pin_defaults(file: &Document) -> Vec<LineEdit> {
    let Some(last) = file.names("defaults").last() else {
        return Vec::new();
    };
    let mut edits = Vec::new();
    for section in file.sections().filter(|section| section.id.is_proxy()) {
        let Some(mut header) = section.header().filter(|header| header.from.is_none()) else {
            continue;
        };
        header.from = Some(last);
        let place = Place::from(section.id.clone());
        let after = std::iter::once(header.to_string())
            .chain(file.image(&place).into_iter().skip(1))
            .collect();
        edits.push(LineEdit::new(file, place, after));
    }
    edits
}

fn require_storable(edit: &LineEdit) -> Result<(), EditError> {
    if edit
        .after
        .iter()
        .any(|line| line.len() > MAX_LINE_BYTES && !edit.before.contains(line))
    {
        return Err(EditError::TooLong(edit.place.clone()));
    }
    // A word with a variable or an escape reads as plain text. If it were written back with the rest
    // of its list, it would become that text.
    for line in &edit.before {
        for word in words::split(line)
            .words
            .into_iter()
            .filter(|word| words::is_interpreted(word))
        {
            let is_plain_copy = |other: &&str| {
                !words::is_interpreted(other)
                    && words::unquote_word(other) == words::unquote_word(word)
            };
            let copies = |image: &Image| {
                image
                    .iter()
                    .flat_map(|line| words::split(line).words)
                    .filter(is_plain_copy)
                    .count()
            };
            if copies(&edit.after) > copies(&edit.before) {
                return Err(EditError::Lossy {
                    place: edit.place.clone(),
                    directive: directive_of(line),
                });
            }
        }
    }
    Ok(())
}

/// Checks the outcome for the lines that the changes are not about, and for the API itself.
fn require_others_unharmed(
    original: &Document,
    edited: &Document,
    edits: &[LineEdit],
    login: Option<&Login>,
) -> Result<(), EditError> {
    if edits.iter().any(|edit| !edit.place.section.is_proxy()) {
        let still_there = lifelines::needed(edited, login);
        for (place, purpose) in lifelines::needed(original, login) {
            // A user with a new password is still there, though this login no longer fits it.
            let is_emptied = place.section.name == lifelines::DEFAULT_USERLIST
                && !still_there.iter().any(|(it, _)| *it == place);
            if edited.image(&place).is_empty() || is_emptied {
                return Err(EditError::NeededByApi { place, purpose });
            }
        }
    }
    let mut touched: Vec<&SectionId> = edits.iter().map(|edit| &edit.place.section).collect();
    touched.dedup();
    if touched
        .into_iter()
        .filter_map(|id| original.section(id))
        .any(|section| section.lines().any(is_condition))
    {
        let hazards = meaning::conditions_kept(original, edited);
        if !hazards.is_empty() {
            return Err(EditError::ChangesMeaning(hazards));
        }
    }
    Ok(())
}
