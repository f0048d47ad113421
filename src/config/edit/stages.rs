//! Splits a change to a text into the stages that lose no request.
//!
//! Servers are changed and added first, then comes all else, and old servers go last. A stage that
//! nothing waits for is joined with the next, so that most changes are one commit. A server comes
//! or goes in the same commit as the rest if a stage would give it requests that neither file does.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::access::Access;
use super::apply::{Edited, Inputs, edit};
use super::change::{Action, Change, Key};
use super::line_edit::LineEdit;
use super::text::{Part, TextEdit};
use crate::catalog::{Fields, SERVER};
use crate::config::directive::sense;
use crate::config::document::Document;
use crate::config::grammar;
use crate::config::marks::Mark;
use crate::config::ownership::pending_mark;
use crate::config::place::{Place, SectionId};
use crate::config::servers::{self, ServerId, Servers};
use crate::config::slots::RUNTIME_FIELDS;
use crate::config::source::routes_in;

/// A change to a text, in the order in which it is made.
#[derive(Clone, Default)]
pub struct Stages {
    /// These are committed first, and the health of their servers may be waited for.
    pub first: Vec<Change>,
    /// The routes that `rest` turns to another backend.
    pub turns: Vec<Turn>,
    /// These are committed next.
    pub rest: Vec<Change>,
    /// The servers that are then drained and removed.
    pub removals: Vec<Key>,
    /// The servers that bear the pending mark until the end.
    pub pending: Vec<Key>,
    /// The servers that go with no drain, and whose machines get no more requests.
    pub abandoned: Vec<Place>,
    /// Nothing shows beforehand that the new servers can take over, so their health is waited for
    /// even if the user has not asked for that.
    pub needs_health_wait: bool,
    /// HAProxy has to take each of these files, or else the change must be made at once.
    pub files: Vec<Document>,
}

/// Requests that go to another backend than before.
#[derive(Clone)]
pub struct Turn {
    /// The backends that may be getting those requests now.
    pub from: Vec<String>,
    /// The backend that is to get them.
    pub to: String,
    /// It gets new servers in the first stage.
    pub has_new_servers: bool,
}

/// What the stages must leave room for, besides what the text itself shows.
#[derive(Default)]
pub struct Needs {
    /// New servers must pass a check before anything else changes.
    pub awaits_health: bool,
    /// Backends with traffic, each with one that takes requests from them and gets other servers.
    pub diversions: Vec<(Vec<String>, String)>,
}

/// The change from one version of a server's line to another, if the catalog's fields express it.
fn update_for(edit: &LineEdit) -> Option<Change> {
    let (old_line, new_line) = (edit.before.first()?, edit.after.first()?);
    let [old, new] = [old_line, new_line].map(|line| grammar::read(&SERVER, line));
    let changed = RUNTIME_FIELDS
        .iter()
        .copied()
        .filter(|key| *key != "metadata" && old.get(*key) != new.get(*key));
    let entry = |key: &str| (key.to_owned(), new.get(key).cloned().unwrap_or_default());
    let patch: Fields = changed.map(entry).collect();
    let written = grammar::write(&SERVER, edit.place.name(), Some(old_line), &patch);
    let is_exact = !patch.is_empty() && sense(&written) == sense(new_line);
    is_exact.then(|| server_key(&edit.place).change(Action::Update(patch)))
}

fn server_key(place: &Place) -> Key {
    Key::line(&SERVER, &place.section, place.name())
}

/// Where a server's machine is.
type Address<'a> = (&'a str, Option<u16>);

fn address_of<'a>(all: &'a Servers, place: &Place) -> Option<Address<'a>> {
    let server = all.get(&ServerId::at(place))?;
    Some((&server.host, server.port))
}

/// The addresses that a backend has in `one` and lacks in `other`, each with that backend.
fn only_in<'a>(one: &'a Servers, other: &'a Servers) -> Vec<(&'a str, Address<'a>)> {
    let [one, other] = [one, other].map(|all| {
        let all = all.iter();
        HashSet::<_>::from_iter(all.map(|(id, it)| (&*id.backend, (&*it.host, it.port))))
    });
    one.difference(&other).copied().collect()
}

/// What a whole change does to the servers that run.
#[derive(Default)]
struct ServerChanges {
    updates: Vec<Change>,
    /// A renamed backend brings its servers along, so they are not among these.
    added: Vec<Place>,
    /// The new servers that stand under an `.if`.
    added_conditionally: Vec<Place>,
    /// The servers that leave a section which stays, and can do so after all else has changed.
    removed: Vec<Place>,
    /// The servers that go along with all else, and whose addresses the new file lacks.
    abandoned: Vec<Place>,
    renamed_backends: HashSet<String>,
    /// The backends whose new servers must not run under the old routes and rules.
    closed_before: HashSet<String>,
    /// Checked servers take the place of abandoned ones, so no capacity check protects them.
    replaces_at_once: bool,
    /// A server is parked only after the updates, which bring another back into service.
    parks_after_updates: bool,
}

impl ServerChanges {
    fn of(file: &Document, whole: &Edited) -> ServerChanges {
        let (old, new) = (servers::all(file), servers::all(&whole.file));
        let edits = Vec::from_iter(whole.edits.iter().flat_map(LineEdit::server_edits));
        let [possible_old, possible_new] = [file, &whole.file].map(servers::possible);
        let (lost, gained) = (
            only_in(&possible_old, &possible_new),
            only_in(&possible_new, &possible_old),
        );
        let [lost_addresses, gained_addresses] =
            [&lost, &gained].map(|all| HashSet::<_>::from_iter(all.iter().map(|it| it.1)));
        // A backend that gives a machine to another, or takes one, may be another service now.
        let is_traded = |it: &Address| lost_addresses.contains(it) && gained_addresses.contains(it);
        let traded = lost.iter().chain(&gained).filter(|it| is_traded(&it.1));
        let trading: HashSet<&str> = traded.map(|it| it.0).collect();

        let (before, after) = (Access::of(file), Access::of(&whole.file));
        let backends: HashSet<&str> = edits.iter().map(|it| &*it.place.section.name).collect();
        let [closed_before, mut closed_after] =
            [(&before, &after), (&after, &before)].map(|(it, home)| {
                let is_exposed = |name: &&str| it.exposes(home, name, !trading.contains(name));
                HashSet::<&str>::from_iter(backends.iter().copied().filter(is_exposed))
            });
        // A server that stayed for its drain would inherit settings that neither file gives it. It
        // stays all the same if those bring `check`, since new servers cannot be tried before it goes.
        let inherits_otherwise = |name: &&str| {
            let [old, new] = [file, &whole.file].map(|it| servers::inherited_words(it, name));
            old != new && (old.contains(&"check") || !new.contains(&"check"))
        };
        closed_after.extend(backends.iter().copied().filter(inherits_otherwise));
        let cannot_linger = |name: &str| {
            closed_after.contains(name) || servers::section_named(&whole.file, name).is_none()
        };
        let given_up = lost.iter().filter(|it| cannot_linger(it.0));
        let given_up: HashSet<Address> = given_up.map(|it| it.1).collect();
        let is_new = |name: &str| servers::section_named(file, name).is_none();
        let renamed = gained.iter().filter(|(name, address)| {
            given_up.contains(address) && (is_new(name) || closed_before.contains(name))
        });
        let kept: HashSet<Address> = possible_new
            .values()
            .map(|it| (&*it.host, it.port))
            .collect();

        let mut changes = ServerChanges {
            renamed_backends: renamed.map(|it| it.0.to_owned()).collect(),
            closed_before: closed_before.iter().map(|it| (*it).to_owned()).collect(),
            ..ServerChanges::default()
        };
        for edit in &edits {
            let (place, name) = (edit.place.clone(), edit.place.section.name.as_str());
            let is_dropped = whole.file.section(&place.section).is_none();
            match (address_of(&old, &place), address_of(&new, &place)) {
                (Some(_), Some(_)) if !closed_before.contains(name) => {
                    changes.updates.extend(update_for(edit))
                }
                (Some(_), None) if !is_dropped && !edit.after.is_empty() => {}
                (Some(_), None) if !is_dropped && !closed_after.contains(name) => {
                    changes.removed.push(place)
                }
                (Some(address), _) if !kept.contains(&address) => changes.abandoned.push(place),
                (None, Some(_)) if changes.renamed_backends.contains(name) => {}
                (None, Some(_)) if edit.before.is_empty() => changes.added.push(place),
                (None, None) if edit.is_conditional && edit.before.is_empty() => {
                    changes.added_conditionally.push(place)
                }
                (None, None) if edit.is_conditional && edit.after.is_empty() => {
                    let is_kept =
                        address_of(&possible_old, &place).is_some_and(|it| kept.contains(&it));
                    changes.abandoned.extend((!is_kept).then_some(place));
                }
                _ => {}
            }
        }
        // A server that is parked beside new or returning ones serves until those do, so it waits
        // for the rest.
        let is_parked = |all: &Servers, place: &Place| {
            let server = all.get(&ServerId::at(place));
            server.is_some_and(|it| it.is_disabled() || it.weight == Some(0))
        };
        let updated = edits.iter().map(|it| &it.place);
        let returning = updated.filter(|it| {
            is_parked(&old, it) && !is_parked(&new, it) && address_of(&new, it).is_some()
        });
        let returning: HashSet<&SectionId> = returning.map(|it| &it.section).collect();
        let mut growing: HashSet<&SectionId> = changes.added.iter().map(|it| &it.section).collect();
        growing.extend(&returning);
        let is_early = |it: &mut Change| it.parks() && growing.contains(&it.key.place.section);
        let parked = Vec::from_iter(changes.updates.extract_if(.., is_early));
        let going = changes
            .abandoned
            .iter()
            .chain(parked.iter().map(|it| &it.key.place))
            .chain(
                changes
                    .removed
                    .iter()
                    .filter(|it| returning.contains(&it.section)),
            );
        let shrinking: HashSet<&str> = going.map(|it| &*it.section.name).collect();
        // A server that several branches of an `.if` have is taken to be checked.
        let is_checked = |edit: &&LineEdit| {
            let server = possible_new.get(&ServerId::at(&edit.place));
            !edit.after.is_empty() && server.map_or(edit.is_conditional, |it| it.is_checked)
        };
        let mut arriving = edits.iter().filter(is_checked).map(|it| &it.place);
        let replaces_at_once = arriving.any(|it| shrinking.contains(&*it.section.name));
        ServerChanges {
            replaces_at_once,
            parks_after_updates: parked
                .iter()
                .any(|it| returning.contains(&it.key.place.section)),
            ..changes
        }
    }

    /// The turns of the sections that lose one route and gain another, and those of `needs`.
    fn turns(&self, edits: &[LineEdit], needs: &Needs) -> Vec<Turn> {
        let growing: HashSet<&str> = self.added.iter().map(|it| &*it.section.name).collect();
        let mut turns = Vec::new();
        for edit in edits.iter().filter(|edit| !edit.after.is_empty()) {
            let [old, new] = [&edit.before, &edit.after]
                .map(|lines| routes_in(lines.iter().map(String::as_str)));
            let mut surplus: HashMap<&str, isize> = HashMap::new();
            for (names, step) in [(old, -1), (new, 1)] {
                names
                    .into_iter()
                    .for_each(|name| *surplus.entry(name).or_default() += step);
            }
            let with_sign = |sign: isize| -> BTreeSet<String> {
                let names = surplus.iter().filter(|(_, count)| count.signum() == sign);
                names.map(|(name, _)| (*name).to_owned()).collect()
            };
            let from = Vec::from_iter(with_sign(-1));
            let is_turn = |to: &String| !from.is_empty() && !self.renamed_backends.contains(to);
            turns.extend(with_sign(1).into_iter().filter(is_turn).map(|to| Turn {
                from: from.clone(),
                has_new_servers: growing.contains(to.as_str()),
                to,
            }));
        }
        let diversions = needs.diversions.iter();
        let others = diversions.filter(|(_, to)| !self.renamed_backends.contains(to));
        turns.extend(others.map(|(from, to)| Turn {
            from: from.clone(),
            to: to.clone(),
            has_new_servers: growing.contains(to.as_str()),
        }));
        turns
    }
}

/// The changes that add servers to `file` ahead of the rest of `text`, and the file that they give.
/// `added` are the plain new servers and those under an `.if`.
///
/// A server that gets its health check from the rest of the change is left to that, since it would
/// take requests unchecked. The backend of a turn is an exception: it has to run before the turn.
fn early_additions(
    text: &TextEdit,
    added: [&Vec<Place>; 2],
    turns: &[Turn],
    (file, last_file): (&Document, &Document),
    inputs: Inputs,
) -> Option<(Vec<Change>, Document)> {
    let add = |[plain, conditional]: [HashSet<Place>; 2]| {
        let parts = [
            (!plain.is_empty()).then_some(Part::Additions(plain)),
            (!conditional.is_empty()).then_some(Part::ConditionalAdditions(conditional)),
        ];
        let change = |part| {
            Change::from(TextEdit {
                part,
                ..text.clone()
            })
        };
        let changes = Vec::from_iter(parts.into_iter().flatten().map(change));
        let grown = edit(file, &changes, inputs).ok()?;
        (!grown.edits.is_empty()).then_some((changes, grown.file))
    };
    let (changes, grown) = add(added.map(|all| all.iter().cloned().collect()))?;
    let [early, last] = [&grown, last_file].map(servers::possible);
    let can_be_early = |place: &&Place| {
        let is_checked = |all: &Servers| {
            all.get(&ServerId::at(place))
                .is_some_and(|it| it.is_checked)
        };
        is_checked(&early)
            || !is_checked(&last)
            || turns.iter().any(|it| it.to == place.section.name)
    };
    match added.into_iter().flatten().all(|it| can_be_early(&it)) {
        true => Some((changes, grown)),
        false => add(added.map(|all| all.iter().filter(can_be_early).cloned().collect())),
    }
}

impl Stages {
    /// The stages of `text` on `file`. A change that cannot be made is left whole, to fail in its
    /// commit.
    pub fn of(text: &TextEdit, file: &Document, inputs: Inputs, needs: &Needs) -> Stages {
        let at_once = || Stages {
            first: vec![text.clone().into()],
            ..Stages::default()
        };
        match edit(file, &[text.clone().into()], inputs) {
            Ok(whole) if whole.edits.is_empty() => Stages::default(),
            Ok(whole) => Stages::split(text, (file, whole), inputs, needs).unwrap_or_else(at_once),
            Err(_) => at_once(),
        }
    }

    fn split(
        text: &TextEdit,
        (file, whole): (&Document, Edited),
        inputs: Inputs,
        needs: &Needs,
    ) -> Option<Stages> {
        let servers = ServerChanges::of(file, &whole);
        // A backend cannot be seen to be healthy before it has its servers.
        let comes_late =
            |turn: &Turn| turn.has_new_servers && servers.closed_before.contains(&turn.to);
        let turns = servers.turns(&whole.edits, needs).into_iter();
        let (unchecked_turns, turns): (Vec<Turn>, Vec<Turn>) = turns.partition(comes_late);
        let part = |part: Part| {
            Change::from(TextEdit {
                part,
                ..text.clone()
            })
        };
        let rest = part(Part::AllButRemovals(
            servers.removed.iter().cloned().collect(),
        ));
        let changes_more = |file: &Document| {
            let edited = edit(file, std::slice::from_ref(&rest), inputs).ok()?;
            Some((!edited.edits.is_empty()).then_some(edited.file))
        };
        let mut stages = Stages {
            first: servers.updates.clone(),
            removals: servers.removed.iter().map(server_key).collect(),
            abandoned: servers.abandoned,
            needs_health_wait: servers.replaces_at_once || !unchecked_turns.is_empty(),
            ..Stages::default()
        };
        let updated = edit(file, &stages.first, inputs).ok()?.file;
        let is_plain = stages.first.is_empty() && stages.removals.is_empty();
        let last_file = match is_plain {
            true => Some(whole.file),
            false => changes_more(&updated)?,
        };
        // A commit may keep lines of a hand-written file verbatim only if it names their text.
        if !file.opening_lines().any(|line| line.contains("_md5hash=")) {
            stages.first.push(part(Part::Additions(HashSet::new())));
        }
        let Some(last_file) = last_file else {
            return Some(stages);
        };

        let changes_what_serves = whole.edits.iter().any(|edit| !edit.before.is_empty());
        let is_awaited = needs.awaits_health
            || stages.needs_health_wait
            || turns.iter().any(|turn| turn.has_new_servers);
        if is_awaited && changes_what_serves {
            let is_open = |it: &&Place| !servers.closed_before.contains(&it.section.name);
            let added = [&servers.added, &servers.added_conditionally]
                .map(|all| Vec::from_iter(all.iter().filter(is_open).cloned()));
            let early = early_additions(
                text,
                added.each_ref(),
                &turns,
                (&updated, &last_file),
                inputs,
            );
            if let Some((additions, grown)) = early
                && changes_more(&grown)?.is_some()
            {
                stages.first.extend(additions);
                stages.files.push(grown);
            }
        }
        // The marks let the next apply find the new servers if this one is killed while it waits.
        let has_additions_apart = !stages.files.is_empty();
        if is_awaited || !stages.removals.is_empty() {
            stages.pending = servers.added.iter().map(server_key).collect();
        }
        let mark = Action::Mark(Mark::Pending, pending_mark(&text.owner).into());
        let marks = stages.pending.iter().map(|key| key.change(mark.clone()));
        let rest = Vec::from_iter([rest].into_iter().chain(marks));
        if !is_plain || has_additions_apart {
            stages.files.push(last_file);
        }
        // Servers move in waves, which a commit of the whole text would overtake.
        match has_additions_apart
            || servers.parks_after_updates
            || !turns.is_empty()
            || stages.first.iter().any(Change::may_move)
        {
            true => (stages.rest, stages.turns) = (rest, turns),
            false => stages.first.extend(rest),
        }
        Some(stages)
    }

    /// The same change as one commit, for when HAProxy refuses a stage by itself.
    pub fn at_once(self, text: &TextEdit) -> Stages {
        let is_checkable = |turn: &Turn| !turn.has_new_servers;
        let needs_health_wait = self.needs_health_wait
            || !self.removals.is_empty()
            || !self.turns.iter().all(is_checkable);
        let removed = self.removals.into_iter().map(|key| key.place);
        Stages {
            turns: self.turns.into_iter().filter(is_checkable).collect(),
            rest: vec![text.clone().into()],
            abandoned: self.abandoned.into_iter().chain(removed).collect(),
            needs_health_wait,
            ..Stages::default()
        }
    }
}
