//! Keeps a rule in force, and in its place, while it passes from one group or section to another.
//!
//! The first rule that matches wins, so a `deny` that went last could end below an `allow`.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::catalog::ACL;
use crate::config::directive::sense;
use crate::config::marks::Mark;
use crate::config::ownership::Run;
use crate::config::retired::Keeper;
use crate::config::rules::ADMISSIONS;
use crate::config::{guards, rules, words};

/// The lines that are kept for another group are marked with their own group's name and this
/// ending, which no resource's name can have.
pub const MOVING: &str = " (moving)";

/// The words of a condition that say nothing about what it tests.
const SYNTAX: [&str; 9] = ["if", "unless", "{", "}", "!", "||", "or", "-i", "-m"];

/// How much one rule has in common with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// Both turn away some requests in the same way.
    SameGuard,
    /// They do the same, and their conditions have this many terms in common.
    SharedTerms(usize),
    SameCondition,
    SameWords,
}

/// A rule's words, cut where its condition starts.
struct Parts<'a> {
    deed: Vec<&'a str>,
    condition: Vec<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(line: &'a str) -> Parts<'a> {
        let mut deed = words::split(line).words;
        let start = deed.iter().position(|it| matches!(*it, "if" | "unless"));
        let condition = deed.split_off(start.unwrap_or(deed.len()));
        Parts { deed, condition }
    }

    fn action(&self) -> &'a str {
        rules::action_in(&self.deed)
    }

    fn is_guard(&self) -> bool {
        rules::is_guard(self.action())
    }

    fn likeness(&self, other: &Parts) -> Option<Likeness> {
        if self.condition == other.condition && self.deed == other.deed {
            return Some(Likeness::SameWords);
        }
        if self.condition.is_empty() != other.condition.is_empty() {
            return None;
        }
        if !self.condition.is_empty() && self.condition == other.condition {
            return Some(Likeness::SameCondition);
        }
        let is_shared = |word: &&&str| !SYNTAX.contains(word) && other.condition.contains(word);
        match self.condition.iter().filter(is_shared).count() {
            _ if self.action() != other.action() => {
                (self.is_guard() && other.is_guard()).then_some(Likeness::SameGuard)
            }
            0 => self.is_guard().then_some(Likeness::SameGuard),
            // One term is only the fetch, which is too little to let an `allow` pass a `deny`.
            1 if ADMISSIONS.contains(&self.action()) => None,
            terms => Some(Likeness::SharedTerms(terms)),
        }
    }
}

/// The groups of a section that lose rules in the same apply.
#[derive(Clone, Copy)]
pub struct Donors<'a> {
    /// These are destroyed.
    pub doomed: &'a [String],
    /// These stay, and have rules that go or change.
    pub shrinking: &'a [String],
}

/// The position of the line that is most like any of `new`, among those that `counts` accepts.
fn likest(
    list: &[&String],
    new: &[&String],
    counts: impl Fn(&String, Likeness) -> bool,
) -> Option<usize> {
    best_match(list, new, counts).map(|(_, at)| at)
}

/// The same with its likeness, so that of two results the lower is the better one.
fn best_match(
    list: &[&String],
    new: &[&String],
    counts: impl Fn(&String, Likeness) -> bool,
) -> Option<(Reverse<Likeness>, usize)> {
    let new: Vec<Parts> = new.iter().map(|line| Parts::of(line)).collect();
    let rated = list.iter().enumerate().filter_map(|(at, line)| {
        counts(line, Likeness::SameWords).then_some(())?;
        let old = Parts::of(line);
        let likeness = new.iter().filter_map(|it| it.likeness(&old)).max()?;
        counts(line, likeness).then_some((Reverse(likeness), at))
    });
    rated.min()
}

/// The `rules`, with the definition of each ACL among `all` in place of its name.
fn spelled_out(rules: &[&String], all: &[String]) -> Vec<String> {
    let mut definitions: HashMap<&str, Vec<&str>> = HashMap::new();
    for line in rules::list(all, ACL.keyword) {
        if let [_, name, definition @ ..] = words::split(line).words.as_slice() {
            definitions.entry(name).or_default().extend(definition);
        }
    }
    let spell = |rule: &&String| {
        let Parts {
            mut deed,
            condition,
        } = Parts::of(rule);
        for word in condition {
            match definitions.get(word) {
                Some(definition) => deed.extend([&["{"], &definition[..], &["}"]].concat()),
                None => deed.push(word),
            }
        }
        let comment = words::split(rule).comment.unwrap_or_default();
        format!("  {} # {comment}", deed.join(" "))
    };
    rules.iter().map(spell).collect()
}

/// Where in `list` the rule stands that the lines `new` succeed, if the apply takes one away.
/// Each comes with the lines that define its ACLs, which may have been renamed with their group.
pub fn inherited_position(
    (list, old_acls): (&[&String], &[String]),
    (new, new_acls): (&[&String], &[String]),
    donors: Donors,
) -> Option<usize> {
    let is_leaving = |line: &String, likeness| {
        let group = rules::group_of(line).unwrap_or_default();
        // Most rules of a group that stays are not leaving, so a mere likeness says less there.
        let may_leave = || likeness == Likeness::SameWords || Parts::of(line).is_guard();
        Mark::Retired.is_on(line)
            || donors.doomed.contains(&group)
            || (donors.shrinking.contains(&group) && may_leave())
    };
    if !list
        .iter()
        .any(|line| is_leaving(line, Likeness::SameWords))
    {
        return None;
    }
    let spelled = [spelled_out(list, old_acls), spelled_out(new, new_acls)];
    let [old_spelled, new_spelled] = spelled.each_ref().map(Vec::from_iter);
    let matches = [
        best_match(list, new, is_leaving),
        best_match(&old_spelled, &new_spelled, is_leaving),
    ];
    matches.into_iter().flatten().min().map(|(_, at)| at)
}

/// A guard and an `allow` of different groups that the list `old` has in this order, and `new` the
/// other way round, since one of them has passed from a donor to `group`.
pub fn overtaken_guard<'a>(
    (old, new): (&[&String], &'a [String]),
    group: &str,
    donors: Donors,
) -> Option<(&'a String, &'a String)> {
    let is_own = |line: &String| rules::is_marked(line, group);
    let is_gone = |line: &String| {
        let is_doomed = rules::group_of(line).is_some_and(|it| donors.doomed.contains(&it));
        is_doomed || Mark::Retired.is_on(line)
    };
    let is_given_up = |line: &String, likeness: Likeness| {
        let shrinks = rules::group_of(line).is_some_and(|it| donors.shrinking.contains(&it));
        let is_moved = likeness == Likeness::SameWords && shrinks && !is_own(line);
        is_moved || (is_gone(line) && likeness > Likeness::SharedTerms(1))
    };
    let is_admission = |line: &String| ADMISSIONS.contains(&Parts::of(line).action());
    let decides = |line: &String| is_admission(line) || Parts::of(line).is_guard();
    // A guard and its exception may pass together, and then stand in both groups for a moment.
    let is_taken_along = |line: &String| {
        let mut own = new.iter().filter(|it| is_own(it));
        own.any(|it| rules::same_words(&[it], &[line]))
    };
    let old_position = |line: &String| match is_own(line) {
        true if old.contains(&line) => None,
        true => {
            // A rule that is more like one that its own group loses has only been edited.
            let was_own = |it: &String, _| is_own(it) && !new.contains(it);
            let (likeness, at) = best_match(old, &[line], is_given_up)?;
            let former = best_match(old, &[line], was_own);
            former.is_none_or(|(its, _)| its > likeness).then_some(at)
        }
        false if is_gone(line) || is_taken_along(line) => None,
        false => old.iter().position(|it| *it == line),
    };
    let mut gained = new.iter().filter(|line| is_own(line) && decides(line));
    gained.find_map(old_position)?;
    let ranked = new.iter().filter(|line| decides(line));
    let (mut admissions, ranked) = (
        Vec::new(),
        ranked.filter_map(|it| Some((it, old_position(it)?))),
    );
    for (line, was_at) in ranked {
        if is_admission(line) {
            admissions.push((line, was_at));
            continue;
        }
        let has_passed =
            |(other, at): &&(&String, usize)| *at > was_at && is_own(other) != is_own(line);
        if let Some((admission, _)) = admissions.iter().find(has_passed) {
            return Some((line, admission));
        }
    }
    None
}

/// Where in `list` the lines `new` of `group` go, so that the rules which come from the list
/// `former` of another section keep their order.
pub fn former_position(
    list: &[&String],
    (group, new): (&str, &[&String]),
    former: &[&String],
) -> Option<usize> {
    let rank = |group: &str, lines: &[&String]| {
        let namesake = former.iter().position(|it| rules::is_marked(it, group));
        namesake.or_else(|| likest(former, lines, |_, _| true))
    };
    let own = rank(group, new)?;
    list.iter().position(|line| {
        let group = rules::group_of(line).unwrap_or_default();
        rank(&group, &[line]).is_some_and(|other| other > own)
    })
}

/// `line` as a retired rule that is kept for another group than `group`.
pub fn kept(line: &str, group: &str, keeper: Option<&Keeper>) -> String {
    let name = format!("{}{MOVING}", group.trim_end_matches(MOVING));
    Mark::Retired.put(&rules::with_mark(line, &name), Keeper::mark(keeper))
}

/// Takes from a text the guards among `runs` that `wanted` lacks, with the ACLs, exceptions and
/// variables that any of its guards may need. Gives each of those lines with the retired one for
/// its place.
pub fn keep_guards<'a>(
    runs: &mut [Run<'a>],
    wanted: &[String],
    keeper: &Keeper,
) -> HashMap<&'a str, String> {
    let staying: HashSet<_> = wanted.iter().map(|line| sense(line)).collect();
    let own_line = |run: &Run<'a>| match run.lines.as_slice() {
        [line] if run.is_own => Some(*line),
        _ => None,
    };
    let own = runs.iter().filter_map(own_line);
    let guards = Vec::from_iter(own.filter(|line| guards::is_stop(line)));
    let loses_guard = guards.iter().any(|line| !staying.contains(&sense(line)));
    let gained = wanted
        .iter()
        .filter(|it| guards::is_stop(it) && guards.iter().all(|old| sense(old) != sense(it)));
    let gained = Vec::from_iter(
        gained
            .filter(|_| loses_guard)
            .map(|it| rules::condition_of(it)),
    );
    let is_rekeyed = |line: &str| {
        let old = rules::condition_of(line);
        gained
            .iter()
            .any(|new| guards::exclude_each_other(&old, new))
    };
    let is_needed = |line: &&str| {
        let action = Parts::of(line).action();
        match words::keyword_of(line) {
            "acl" => guards.iter().any(|guard| tests_acl(guard, action)),
            _ if guards::are_served_by(action) => loses_guard,
            _ => guards::is_stop(line) && !is_rekeyed(line),
        }
    };
    let mut all = HashMap::new();
    for run in runs {
        if let Some(line) =
            own_line(run).filter(|it| is_needed(it) && !staying.contains(&sense(it)))
        {
            all.insert(line, kept(line, "text", Some(keeper)));
            run.is_own = false;
        }
    }
    all
}

/// Whether the condition of `rule` names this ACL.
pub fn tests_acl(rule: &str, name: &str) -> bool {
    crate::config::uses::condition_has(&words::split(rule).words, name)
}

/// An ACL line of a group, as it stays after the group has gone.
pub fn retired_acl(line: &str) -> String {
    Mark::Retired.put(&rules::without_mark(line), true)
}
