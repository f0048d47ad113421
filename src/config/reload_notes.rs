//! What one apply tells later ones about its reloads, in comments at the top of the file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::document::Document;
use super::marks::Mark;

/// How many names share a line. The API cuts the file off at a line that is too long.
const NAMES_PER_LINE: usize = 20;

/// A backend has traffic for this many seconds after a request.
pub const TRAFFIC_SECONDS: u64 = 300;

/// All the notes of one file.
#[derive(Debug, Default, PartialEq)]
pub struct ReloadNotes {
    /// The file has changes that a worker lacks.
    pub unloaded: Option<Unloaded>,
    /// The backends that had requests in flight at a reload, each with the time of that reload in
    /// seconds since 1970. The old worker goes on serving those, and no statistics show them.
    pub busy: BTreeMap<String, u64>,
    /// The backends that had requests shortly before a reload, each with the time of its last one.
    /// A new worker shows none of those, so a quiet backend would seem to be idle.
    pub used: BTreeMap<String, u64>,
    /// The servers of those backends that were down at the last reload, by `backend/name`, each with
    /// the time of that reload. It counts only until their first check, so it is not taken out.
    pub down: BTreeMap<String, u64>,
    /// What operators had set in the worker that a reload replaces, by `backend/name`. The apply
    /// takes the note out once it has put that back. Until then any other apply can.
    pub put_back: BTreeMap<String, PutBack>,
}

/// What an operator had set on one server.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct PutBack {
    /// The process id of the worker that had it.
    pub worker: u64,
    /// When the reload began, in seconds since 1970.
    pub at: u64,
    /// `maint` or `drain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i64>,
}

impl PutBack {
    /// Whether the worker with this process id may still lack it at the time `now`. After an hour,
    /// the operator is taken to have seen to it.
    pub fn is_owed(&self, worker: u64, now: u64) -> bool {
        self.worker != worker && now.saturating_sub(self.at) < 60 * 60
    }
}

/// Changes that wait for a reload. The note means nothing once another worker runs.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Unloaded {
    /// The process id of the worker that lacks them.
    pub worker: u64,
    /// The servers whose weight or maintenance is among them, as `backend/name`. What the worker
    /// has for these is the old value, and not an operator's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub servers: BTreeSet<String>,
    /// When the reload was asked for, in seconds since 1970, if other applies must wait for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reloading_since: Option<u64>,
}

impl ReloadNotes {
    /// The notes in `file`. One that somebody has damaged is passed over.
    pub fn read(file: &Document) -> ReloadNotes {
        let mut notes = ReloadNotes::default();
        for line in file.opening_lines() {
            for (mark, times) in [
                (Mark::Busy, &mut notes.busy),
                (Mark::Used, &mut notes.used),
                (Mark::Down, &mut notes.down),
            ] {
                let part = mark.read(line).map(serde_json::from_value);
                if let Some(Ok::<BTreeMap<String, u64>, _>(part)) = part {
                    times.extend(part);
                }
            }
            let put_back = Mark::PutBack.read(line).map(serde_json::from_value);
            if let Some(Ok::<BTreeMap<String, PutBack>, _>(put_back)) = put_back {
                notes.put_back.extend(put_back);
            }
            let unloaded = Mark::Unloaded.read(line).map(serde_json::from_value);
            if let Some(Ok::<Unloaded, _>(part)) = unloaded {
                let all = notes.unloaded.get_or_insert_default();
                (all.worker, all.reloading_since) = (part.worker, part.reloading_since);
                all.servers.extend(part.servers);
            }
        }
        notes
    }

    /// The backends that still count as having traffic at the time `now`.
    pub fn still_used(&self, now: u64) -> impl Iterator<Item = (&String, u64)> {
        let all = self.used.iter().map(|(backend, at)| (backend, *at));
        all.filter(move |(_, at)| now.saturating_sub(*at) <= TRAFFIC_SECONDS)
    }

    /// The changes that the worker with this process id lacks.
    pub fn unloaded_in(&self, worker: u64) -> Option<&Unloaded> {
        self.unloaded.as_ref().filter(|it| it.worker == worker)
    }

    /// How much longer it is worth waiting for a reload that is about to replace this worker.
    pub fn reload_under_way(&self, worker: u64, now: u64) -> Option<Duration> {
        const LONGEST_SECONDS: u64 = 15;
        let age = now.saturating_sub(self.unloaded_in(worker)?.reloading_since?);
        LONGEST_SECONDS.checked_sub(age).map(Duration::from_secs)
    }

    /// Puts these notes in place of those that `file` has.
    pub fn write(&self, file: &mut Document) {
        if *self == ReloadNotes::read(file) {
            return;
        }
        let is_note = |line: &str| {
            [
                Mark::Busy,
                Mark::Used,
                Mark::Down,
                Mark::Unloaded,
                Mark::PutBack,
            ]
            .iter()
            .any(|it| it.is_on(line))
        };
        let others = file.opening_lines().filter(|line| !is_note(line));
        let mut lines: Vec<String> = others.map(str::to_owned).collect();
        let mut notes = Vec::new();
        for (mark, times) in [
            (Mark::Busy, &self.busy),
            (Mark::Used, &self.used),
            (Mark::Down, &self.down),
        ] {
            for part in Vec::from_iter(times).chunks(NAMES_PER_LINE) {
                let part = BTreeMap::from_iter(part.iter().copied());
                notes.push(mark.comment_line(json!(part)));
            }
        }
        for part in Vec::from_iter(&self.put_back).chunks(NAMES_PER_LINE) {
            let part = BTreeMap::from_iter(part.iter().copied());
            notes.push(Mark::PutBack.comment_line(json!(part)));
        }
        if let Some(all) = &self.unloaded {
            let names = Vec::from_iter(all.servers.iter().cloned());
            let no_names = names.is_empty().then_some(names.as_slice());
            for part in names.chunks(NAMES_PER_LINE).chain(no_names) {
                let servers = part.iter().cloned().collect();
                notes.push(Mark::Unloaded.comment_line(json!(Unloaded { servers, ..*all })));
            }
        }
        // They follow the API's own lines, so that they come between no comment and its section.
        let at = lines.iter().take_while(|it| it.starts_with("# _")).count();
        lines.splice(at..at, notes.iter().map(|it| it.trim_start().to_owned()));
        file.put_opening_lines(lines);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_come_and_go_and_leave_the_other_comments() {
        const TEXT: &str = "# _version=2\n# ours\n\nglobal\n  daemon\n";
        let names = || (0..45).map(|n| format!("b/{n}"));
        let notes = ReloadNotes {
            unloaded: Some(Unloaded {
                worker: 7,
                reloading_since: Some(1),
                servers: names().collect(),
            }),
            busy: names().zip(0..).collect(),
            used: names().zip(1..).collect(),
            down: names().zip(2..).collect(),
            put_back: names().map(|name| (name, PutBack::default())).collect(),
        };
        let mut file = Document::parse(TEXT);
        notes.write(&mut file);
        let mut file = Document::parse(&file.to_stored_text());
        assert_eq!(ReloadNotes::read(&file), notes);
        ReloadNotes::default().write(&mut file);
        assert_eq!(file.to_string(), TEXT);
    }
}
