//! What each kind of change does to the text.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::change::{Action, Change, Key};
use super::error::EditError;
use super::line_edit::LineEdit;
use super::marking::{self, Replacement};
use super::{altered, order, rename, side_effects, withholding};
use crate::catalog::{Fields, Layout};
use crate::config::directive::{directive_of, same_lines};
use crate::config::document::Document;
use crate::config::lifelines::Login;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::secrets::Secrets;
use crate::config::source::MAX_LINE_BYTES;
use crate::config::verbatim::Doubts;
use crate::config::{grammar, retired, rules, words};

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
    /// The lines of a text that the API is known to alter, unless they are stored verbatim.
    pub doubts: Option<&'a Doubts>,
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
    let (mut file, mut touched) = (original.clone(), Vec::new());
    let mut copies_of: HashMap<SectionId, Vec<SectionId>> = HashMap::new();
    for change in changes {
        if let Some(text) = change.text() {
            for (place, after) in text.replacements(&file, inputs.login, inputs.doubts)? {
                file.put(&place, &after);
                touched.push(place);
            }
            file.hoist_shared_sections();
            continue;
        }
        let change = in_renamed_section(&file, change);
        if let Action::GiveWayTo(new) = &change.action {
            file.swap(&change.key.place, new);
        }
        for (place, after) in replacements([original, &file], &change, inputs)? {
            let edit = LineEdit::new(&file, place, after);
            if !edit.changes_anything() {
                continue;
            }
            require_storable(&edit)?;
            file.put(&edit.place, &edit.after);
            // A renamed section and its retired copy both serve, so they must keep the same
            // children.
            if edit.place.is_child() && !edit.can_fail_to_start() {
                let section = &edit.place.section;
                let copies = copies_of
                    .entry(section.clone())
                    .or_insert_with(|| retired::copies(&file, section));
                let mirrored = copies.iter().map(|copy| edit.in_section(copy));
                let made = mirrored.filter(|mirror| mirror.make_if_untouched(&mut file));
                touched.push(edit.place.clone());
                touched.extend(made.map(|mirror| mirror.place));
            } else {
                touched.push(edit.place);
            }
        }
        if let Some((place, after)) = altered::stored_verbatim(&file, &change, inputs.doubts)? {
            file.put(&place, &after);
            touched.push(place);
        }
    }
    let edits = edits_at(touched, original, &file);
    if let Some(model) = inputs.model {
        order::align_lines(&mut file, &edits, model);
    }
    // A text's own lines may mean whatever its owner likes, and its edit sees to the others'.
    if changes.iter().any(|change| change.text().is_some()) {
        side_effects::require_api_reachable(original, &file, inputs.login)?;
    } else if !edits.is_empty() {
        side_effects::require_none(original, &file, &edits, inputs.login)?;
    }
    Ok(Edited { file, edits })
}

/// One edit for each of `places`, none of which overlap, so that each can be undone by itself.
fn edits_at(places: Vec<Place>, original: &Document, edited: &Document) -> Vec<LineEdit> {
    let wide: HashSet<&Place> = places.iter().filter(|it| !it.is_one_object()).collect();
    let is_covered = |place: &Place| {
        let [section, rules] =
            [Extent::WholeSection, Extent::AllRules].map(|it| place.section.place(it));
        let mut around = [Place::whole_file(), section, rules].into_iter();
        !wide.is_empty()
            && around.any(|it| it != *place && it.contains(place) && wide.contains(&it))
    };
    let mut seen = HashSet::new();
    places
        .iter()
        .filter(|place| !is_covered(place) && seen.insert(*place))
        .map(|place| LineEdit::new(original, place.clone(), edited.image(place)))
        .filter(LineEdit::changes_anything)
        .collect()
}

/// A removal from a section that has been renamed meanwhile is made under the new name.
fn in_renamed_section<'a>(file: &Document, change: &'a Change) -> Cow<'a, Change> {
    let Change { key, action } = change;
    let is_lost = key.place.is_child() && change.is_removal() && file.image(&key.place).is_empty();
    let may_follow = is_lost && !matches!(action, Action::Sweep);
    match may_follow.then(|| retired::successor(file, &key.place.section)) {
        Some(Some(successor)) => {
            let mut moved = change.clone();
            moved.key.place.section = successor.clone();
            Cow::Owned(moved)
        }
        _ => Cow::Borrowed(change),
    }
}

/// The new lines at each place that `change` touches. `file` is `original` with the changes before it.
fn replacements(
    [original, file]: [&Document; 2],
    change: &Change,
    inputs: Inputs,
) -> Result<Vec<Replacement>, Obstacle> {
    let Change { key, action } = change;
    let section = &key.place.section;
    let is_new_section = !key.place.is_child() && change.is_create();
    let mut all = match action {
        Action::Sweep => Vec::from_iter(marking::sweep(file, &key.place)),
        Action::Withhold(how) => how.replacements(original, file),
        Action::OpenWithheld(keeper) => withholding::openings(file, keeper),
        Action::DropWithheld(owner) => withholding::removals(file, &key.place, owner),
        Action::Rename { from, keeps_old } => rename::rename(file, from, section, *keeps_old)?,
        _ => {
            let edit = line_edit(file, change, inputs)?;
            let mut all = Vec::new();
            if key.kind.accepts_clients && change.is_create() {
                all = marking::free_address(file, &edit.after);
            }
            all.push((edit.place, edit.after));
            all
        }
    };
    if is_new_section {
        all.extend(rename::forget_name(file, section));
    }
    if key.kind.is_inherited && (is_new_section || matches!(action, Action::Rename { .. })) {
        all.extend(pin_defaults(file));
    }
    Ok(all)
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
    let Change { key, action } = change;
    let Key { kind, place } = key;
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
        Layout::Line => {
            let old = before.first().map(|line| marking::undrained(key, line));
            Ok(vec![grammar::write(
                kind,
                place.name(),
                old.as_deref(),
                patch,
            )])
        }
        _ => rendered(),
    };
    let after = match action {
        Action::Delete { force } if !place.is_child() => {
            return Ok(remove_section(file, &place.section, *force)?);
        }
        Action::Delete { .. } | Action::GiveWayTo(_) => Image::new(),
        Action::Drain => Vec::from_iter(before.first().map(|line| marking::drained(key, line))),
        Action::Vacate => Vec::from_iter(before.first().map(|line| marking::vacated(key, line))),
        Action::Rewrite(fields) if exists => vec![grammar::write(kind, place.name(), None, fields)],
        Action::Unroute {
            of_texts,
            of_groups,
        } => marking::unrouted(&before, of_texts, of_groups),
        Action::PutAbove { line, above } => {
            let is_new = !before.iter().any(|it| rules::same_words(&[it], &[line]));
            let with_new = |it| [(is_new && it == above).then_some(line), Some(it)];
            before
                .iter()
                .flat_map(with_new)
                .flatten()
                .cloned()
                .collect()
        }
        Action::SortRules => order::sorted_by_priority(&before),
        Action::Hold { has_new_binds } => marking::hold_section(file, place, *has_new_binds),
        Action::Mark(mark, value) => marking::marked(file, place, *mark, value),
        Action::Unmark(mark, value) => marking::unmarked(file, key, *mark, value.as_ref()),
        Action::Rules(edit) if !edit.writes_rules() => {
            return Ok(edit.line_edit(place, &[], file, None)?);
        }
        Action::Rules(edit) if has_parent => {
            let lines = edit.needs_rendering().then(rendered).transpose()?;
            let lines = lines.unwrap_or_default();
            return Ok(edit.line_edit(place, &lines, file, inputs.model)?);
        }
        Action::Acl(edit) if has_parent || edit.new.is_none() => {
            return Ok(edit.line_edit(place, file)?);
        }
        Action::Settings(edit) if exists || kind.layout == Layout::Singleton => {
            edit.applied_to(&place.section, before.clone())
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
    if force || section.children().all(|line| Mark::Retired.is_on(line)) {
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
fn pin_defaults(file: &Document) -> Vec<Replacement> {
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
        edits.push((place, after));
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
    // A word with a variable or an escape reads as plain text. If it were written back with the
    // rest of its list, it would become that text.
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
