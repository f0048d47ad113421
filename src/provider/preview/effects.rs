//! Says in words what rehearsed changes cost the running HAProxy: reloads and drains.

use super::report::Reload;
use crate::catalog::SERVER;
use crate::config::edit::LineEdit;
use crate::config::retired::Retired;
use crate::config::{Document, Place, Section, SectionId, grammar, slots, uses, words};
use crate::fleet::storage::StorageChange;
use crate::fleet::{Outline, Rehearsed, STAND_IN, relieved_servers};

/// The algorithms that hash, and so take a new weight at runtime only with `hash-type consistent`.
const HASHING: [&str; 6] = ["source", "uri", "url_param", "hdr", "rdp-cookie", "hash"];

/// What the running HAProxy is like.
pub struct Running<'a> {
    pub file: &'a Document,
    /// Before 3.2, HAProxy goes on using a busy connection to a server's old address.
    pub keeps_old_connections: bool,
}

impl Running<'_> {
    /// Why what the resource at `address` has done needs a reload, if it does or may.
    pub fn reload(&self, address: &str, done: &Rehearsed) -> Option<Reload> {
        let edits = Vec::from_iter(done.edits.iter().filter(|it| !it.changes_only_comments()));
        let reload = |what: String, is_certain| {
            let reason = format!("{address} {what}");
            Some(Reload { reason, is_certain })
        };
        if done.needs_reload {
            let is_update_of_server = |it: &LineEdit| it.place.takes_traffic() && !it.adds_server();
            let edit = edits.iter().min_by_key(|it| is_update_of_server(it))?;
            let is_unknown = edit.after.iter().any(|line| line.contains(STAND_IN));
            return match (is_update_of_server(edit), edits.len()) {
                (true, _) if is_unknown => reload(
                    format!("gives the {} a value that is not known yet", edit.place),
                    false,
                ),
                (true, _) => reload(
                    format!("{} in a way that the runtime socket cannot", describe(edit)),
                    true,
                ),
                (false, 1) => reload(describe(edit), true),
                (false, count) => reload(
                    format!("{}, and makes {} more change(s)", describe(edit), count - 1),
                    true,
                ),
            };
        }
        let is_named = |edit: &&&LineEdit| {
            let users = || uses::of(self.file, &Retired::Lines(edit.place.clone()));
            edit.place.takes_traffic() && edit.after.is_empty() && !users().is_empty()
        };
        if let Some(edit) = edits.iter().find(is_named) {
            let what = format!("removes the {}, which another line names", edit.place);
            return reload(what, false);
        }
        if let Some(edit) = edits.iter().find(|it| self.is_static_weight(it)) {
            return reload(
                format!(
                    "changes the weight of the {}, under a static `balance`",
                    edit.place
                ),
                true,
            );
        }
        // A slot that becomes a spare has been drained before it gets its idle address.
        let (mut moved, _) = relieved_servers(&done.edits);
        let is_vacated =
            |it: &&LineEdit| it.after.first().is_some_and(|line| slots::is_spare(line));
        moved.retain(|place| {
            !done
                .edits
                .iter()
                .filter(is_vacated)
                .any(|it| it.place == *place)
        });
        if let Some(place) = moved.iter().find(|it| self.is_only_checked_server(it)) {
            return reload(
                format!(
                    "moves the {place}, whose new address is first tried out by a reload if it is serving alone"
                ),
                false,
            );
        }
        let place = moved.first().filter(|_| self.keeps_old_connections)?;
        reload(
            format!("moves the {place}, which before HAProxy 3.2 needs a reload if it is serving"),
            false,
        )
    }

    /// Whether the server has a health check, and its backend no other that takes requests.
    fn is_only_checked_server(&self, place: &Place) -> bool {
        let Some(own) = self.file.section(&place.section) else {
            return false;
        };
        let is_parked = |line: &str| {
            let weight = grammar::read(&SERVER, line).remove("weight");
            slots::is_disabled(line) || weight.is_some_and(|it| it == 0)
        };
        let mut servers = own.named_lines(SERVER.keyword);
        servers.retain(|(_, line)| !is_parked(line));
        let [(name, line)] = servers.as_slice() else {
            return false;
        };
        let sections = self.file.defaults_of(own).into_iter().chain([own]);
        let inherited = sections
            .flat_map(Section::lines)
            .filter(|it| words::has_keyword(it, "default-server"));
        let all_words = inherited
            .chain([*line])
            .flat_map(|it| words::split(it).words);
        let switch = all_words
            .filter(|it| matches!(*it, "check" | "no-check"))
            .last();
        *name == place.name() && switch == Some("check")
    }

    fn is_static_weight(&self, edit: &LineEdit) -> bool {
        let weight = |lines: &[String]| grammar::read(&SERVER, lines.first()?).remove("weight");
        let new = weight(&edit.after).filter(|weight| *weight != 0);
        if !edit.place.takes_traffic() || new.is_none() || new == weight(&edit.before) {
            return false;
        }
        let algorithm = self
            .setting(&edit.place.section, "balance")
            .unwrap_or_default();
        let algorithm = algorithm.split('(').next().unwrap_or_default();
        let is_consistent = self.setting(&edit.place.section, "hash-type") == Some("consistent");
        algorithm == "static-rr" || (HASHING.contains(&algorithm) && !is_consistent)
    }

    /// The first argument of a section's own or inherited setting.
    fn setting(&self, id: &SectionId, keyword: &str) -> Option<&str> {
        let own = self.file.section(id)?;
        let sections = self.file.defaults_of(own).into_iter().chain([own]);
        let lines = sections.flat_map(Section::lines);
        let line = lines.filter(|it| words::has_keyword(it, keyword)).last()?;
        words::split(line).words.get(1).copied()
    }
}

fn describe(edit: &LineEdit) -> String {
    let verb = match (edit.before.is_empty(), edit.after.is_empty()) {
        (true, _) => "adds",
        (_, true) => "removes",
        _ => "changes",
    };
    format!("{verb} the {}", edit.place)
}

/// The servers whose requests are waited for. `done` is the outline's writes or its removals,
/// and `file` is the one before the plan.
pub fn drains(
    file: &Document,
    outline: &Outline,
    done: &Rehearsed,
    is_removal: bool,
) -> Vec<String> {
    let mut all = Vec::new();
    if is_removal {
        let edits = done.edits.iter().filter(|it| !it.changes_only_comments());
        let servers = edits.filter(|it| it.place.takes_traffic());
        all.extend(servers.map(|it| (it.place.clone(), "before it is removed")));
    } else {
        let (moved, parked) = relieved_servers(&done.edits);
        all.extend(moved.into_iter().map(|it| (it, "at its old address")));
        all.extend(
            parked
                .into_iter()
                .map(|it| (it, "and stays without traffic")),
        );
        let abandoned = outline.abandoned.iter().cloned();
        all.extend(abandoned.map(|it| (it, "in the old worker")));
    }
    let is_spare = |place: &Place| file.image(place).iter().any(|line| slots::is_spare(line));
    all.retain(|(place, _)| !outline.drain_timeout.is_zero() && !is_spare(place));
    let limit = humantime::format_duration(outline.drain_timeout);
    let sentence = |(place, why)| format!("The {place} drains for up to {limit} {why}");
    all.into_iter().map(sentence).collect()
}

/// What a change does to a stored file, as the words that lead up to that file's name.
pub fn storage_verb(change: &StorageChange) -> &'static str {
    match change {
        StorageChange::Create(_) => "creates",
        StorageChange::Replace { .. } => "changes",
        StorageChange::Delete { .. } => "deletes",
        StorageChange::AddEntry { .. } => "adds an entry to",
        StorageChange::SetEntry { .. } => "changes an entry of",
        StorageChange::DeleteEntry { .. } => "removes an entry from",
    }
}
