//! The lines that stand in a section while a change to its rules waits for a guard.
//!
//! A new rule is written closed: it has a condition that never holds, so HAProxy checks it at once and
//! its place is settled. The rules that it replaces stay. Both are retired lines of no resource, so if
//! the apply fails, the next plan shows the change again.

use serde::{Deserialize, Serialize};

use super::marks::Mark;
use super::retired::Keeper;
use super::{rules, words};

/// The start of a condition that never holds, whatever follows it after `||`.
const NEVER: [&str; 2] = ["unless", "TRUE"];

/// The ending that keeps the patterns of a closed ACL line from its ACL.
const ACL_ENDING: &str = ".withheld";

/// What becomes of a line when its change opens. Its mark holds this.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It serves until then, and goes.
    Goes,
    /// It is closed, and becomes the section's `default_backend`.
    Default,
    /// It is closed, and becomes a rule or an ACL line.
    Opens {
        /// The group that it belongs to.
        group: Option<String>,
        /// The `if` or `unless` with which its condition begins.
        word: Option<String>,
    },
}

impl Fate {
    /// That of a line, if it is withheld or kept for a withheld one.
    pub fn of(line: &str) -> Option<Fate> {
        serde_json::from_value(Mark::Withheld.read(line)?).ok()
    }

    /// `line` with the mark.
    pub fn put_on(&self, line: &str) -> String {
        Mark::Withheld.put(line, serde_json::to_value(self).unwrap_or_default())
    }
}

/// Whether a line only holds a place, and has no effect on any request.
pub fn is_closed(line: &str) -> bool {
    Fate::of(line).is_some_and(|it| !matches!(it, Fate::Goes))
}

/// Whether the apply of `keeper` has closed or kept this line.
pub fn is_of(line: &str, keeper: &Keeper) -> bool {
    Mark::Withheld.is_on(line) && Mark::Retired.read(line) == Some(Keeper::mark(Some(keeper)))
}

fn with_words(line: &str, all: &[&str]) -> String {
    let comment = words::split(line).comment.map(|it| format!(" # {it}"));
    format!("  {}{}", words::join(all), comment.unwrap_or_default())
}

/// The closed form of a rule, an ACL line or a `default_backend`.
pub fn closed(line: &str) -> String {
    let (mut all, group) = (words::split(line).words, rules::group_of(line));
    match all.as_slice() {
        ["acl", name, test @ ..] => {
            let name = format!("{name}{ACL_ENDING}");
            let line = with_words(line, &[&["acl", &name], test].concat());
            Fate::Opens { group, word: None }.put_on(&line)
        }
        ["default_backend", name] => {
            Fate::Default.put_on(&with_words(line, &[["use_backend", name], NEVER].concat()))
        }
        _ => {
            let condition = all.split_off(rules::deed_of(line).len());
            all.extend(NEVER);
            let word = condition.split_first().map(|(word, tests)| {
                all.extend(["||"].iter().chain(tests));
                (*word).to_owned()
            });
            Fate::Opens { group, word }.put_on(&with_words(line, &all))
        }
    }
}

/// The line that a closed one stands for. Any other stays as it is.
pub fn opened(line: &str) -> String {
    let (group, word) = match Fate::of(line) {
        Some(Fate::Opens { group, word }) => (group, word),
        Some(Fate::Default) => return opened_default(line),
        Some(Fate::Goes) | None => return line.to_owned(),
    };
    let written = words::split(line).words;
    let all = match written.as_slice() {
        ["acl", name, test @ ..] => [
            &["acl", name.strip_suffix(ACL_ENDING).unwrap_or(name)],
            test,
        ]
        .concat(),
        _ => {
            let mut all = rules::deed_of(line);
            let tests = written.iter().copied().skip(all.len() + NEVER.len() + 1);
            all.extend(word.as_deref().into_iter().chain(tests));
            all
        }
    };
    unmarked(line, &all, group.as_deref())
}

fn opened_default(line: &str) -> String {
    unmarked(line, &["default_backend", rules::action_of(line)], None)
}

/// `line` with these words, and with the marks that it had before it was closed.
fn unmarked(line: &str, all: &[&str], group: Option<&str>) -> String {
    let line = Mark::Retired.remove(&Mark::Withheld.remove(&with_words(line, all)));
    match group {
        Some(group) => rules::with_mark(&line, group),
        None => rules::without_mark(&line),
    }
}
