//! Keeps a frontend's requests on their old routes while a guard of the same apply is still to come.
//!
//! A new route is written in its place with a condition that never holds, so HAProxy checks it at
//! once and its order is settled. The lines that it replaces stay. Both are retired lines of no
//! resource, so if the apply fails, the next plan shows the route as missing and its apply sweeps them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use similar::{Algorithm, capture_diff_slices};

use super::marking::Replacement;
use super::succession::{self, MOVING, tests_acl};
use crate::config::audience::{self, Acls, Audience, Setter};
use crate::config::document::Document;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::retired::Keeper;
use crate::config::words::{self, has_keyword};
use crate::config::{routing, rules, servers};

/// The start of a condition that never holds, whatever follows it after `||`.
const NEVER: [&str; 2] = ["unless", "TRUE"];

/// The ending that keeps the patterns of a withheld ACL line from its ACL.
const ACL_ENDING: &str = ".withheld";

/// Which apply withholds routes, and what it cannot leave as it is.
#[derive(Clone, Debug)]
pub struct Withholding {
    /// That apply.
    pub keeper: Keeper,
    /// The backends whose old routes go at once, since the apply removes their service.
    pub closing: Vec<String>,
}

/// What the mark says of a line.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    /// It goes when the new routes open.
    Goes,
    /// It becomes the section's `default_backend`.
    Default,
    /// It becomes a rule or an ACL line.
    Opens {
        /// The group that it belongs to.
        group: Option<String>,
        /// The `if` or `unless` with which its condition begins.
        word: Option<String>,
    },
}

/// One section before and after a change.
struct Comparison<'a> {
    how: &'a Withholding,
    edited: &'a Document,
    old: Image,
    new: Image,
    /// The requests of each old route that cannot stay. A new route for just those opens at once.
    orphaned: Vec<Audience>,
}

fn audience_of(line: &str, all: &[String]) -> Audience {
    let acls = rules::list(all, "acl").into_iter();
    let acls = Vec::from_iter(acls.map(|it| words::split(it).words));
    let mut condition = words::split(line).words;
    condition.drain(..rules::deed_of(line).len());
    Acls::in_lines(&acls).audience(&condition)
}

fn with_words(line: &str, all: &[&str]) -> String {
    let comment = words::split(line).comment.map(|it| format!(" # {it}"));
    format!("  {}{}", words::join(all), comment.unwrap_or_default())
}

fn fate_of(line: &str) -> Option<Fate> {
    serde_json::from_value(Mark::Withheld.read(line)?).ok()
}

impl Withholding {
    /// The lines with which `edited` sends requests where `original` does.
    pub(super) fn replacements(&self, original: &Document, edited: &Document) -> Vec<Replacement> {
        let mut all = Vec::new();
        for section in original.sections().filter(|it| routing::is_open(it)) {
            let (id, place) = (&section.id, section.id.place(Extent::AllRules));
            let mut comparison = Comparison {
                how: self,
                edited,
                old: original.image(&place),
                new: edited.image(&place),
                orphaned: Vec::new(),
            };
            let mut lines = comparison.interim_rules();
            if let Some((settings, line)) = comparison.interim_default(original, id) {
                all.push((id.clone().into(), settings));
                lines.push(line);
            }
            all.push((place, lines));
        }
        all
    }

    /// A sweep takes a whole group, and may come early for one backend. So each has its own.
    fn marked(&self, line: &str, fate: &Fate) -> String {
        let owner = rules::group_of(line).unwrap_or_default();
        let target = audience::target_of(line).unwrap_or_default();
        let role = if matches!(fate, Fate::Goes) {
            "old"
        } else {
            "new"
        };
        let group = format!("{} {role} route {target}", owner.trim_end_matches(MOVING));
        let kept = succession::kept(line, group.trim(), Some(&self.keeper));
        Mark::Withheld.put(&kept, serde_json::to_value(fate).unwrap_or_default())
    }

    /// The line that holds the place of `line`, and takes no request.
    fn closed(&self, line: &str) -> String {
        let (mut all, group) = (words::split(line).words, rules::group_of(line));
        if let ["acl", name, test @ ..] = all.as_slice() {
            let name = format!("{name}{ACL_ENDING}");
            let line = with_words(line, &[&["acl", &name], test].concat());
            return self.marked(&line, &Fate::Opens { group, word: None });
        }
        let condition = all.split_off(rules::deed_of(line).len());
        all.extend(NEVER);
        let word = condition.split_first().map(|(word, tests)| {
            all.extend(["||"].iter().chain(tests));
            (*word).to_owned()
        });
        self.marked(&with_words(line, &all), &Fate::Opens { group, word })
    }
}

impl Comparison<'_> {
    fn can_stay(&self, line: &str) -> bool {
        let is_going = |name: &str| {
            let must_exist = !line.contains("set-var") && !name.contains("%[");
            self.how.closing.iter().any(|it| it == name)
                || (must_exist && servers::section_named(self.edited, name).is_none())
        };
        !audience::target_of(line).is_some_and(is_going)
    }

    fn has_orphans(&self, line: &str) -> bool {
        let mut all = self.orphaned.iter();
        has_keyword(line, "use_backend") && all.any(|it| *it == audience_of(line, &self.new))
    }

    /// The section's rules, with the old routes in force.
    fn interim_rules(&mut self) -> Image {
        let is_route = |line: &&String| has_keyword(line, "use_backend");
        let (routes, lost): (Vec<&String>, Vec<_>) =
            (self.old.iter().filter(is_route)).partition(|it| self.can_stay(it));
        self.orphaned = Vec::from_iter(lost.iter().map(|it| audience_of(it, &self.old)));
        let routes = Vec::from_iter(routes.into_iter().filter(|it| !is_closed(it)));
        let sets_route = |line: &str| {
            let all = words::split(line).words;
            let argument = Setter::in_words(&all).map(|it| format!("({}", it.variable));
            argument.is_some_and(|name| routes.iter().any(|it| it.contains(&name)))
        };
        let deciding = self.old.iter().filter(|it| sets_route(it));
        let deciding = Vec::from_iter(deciding.chain(routes.iter().copied()));
        let decides = |line: &str| match words::split(line).words.as_slice() {
            ["use_backend", ..] => true,
            ["acl", name, ..] => deciding.iter().any(|it| tests_acl(it, name)),
            _ => sets_route(line),
        };
        let mut all = self.new.clone();
        for keyword in ["acl", "tcp-request", "http-request", "use_backend"] {
            rules::put_list(&mut all, keyword, self.interim_list(keyword, decides));
        }
        all
    }

    /// One list, in which each line that `decides` routes is closed if it is new, and kept if it goes.
    fn interim_list(&self, keyword: &str, decides: impl Fn(&str) -> bool) -> Vec<String> {
        let lists = [&self.old, &self.new].map(|it| rules::list(it, keyword));
        let essences =
            (lists.each_ref()).map(|it| Vec::from_iter(it.iter().map(|it| rules::essence(it))));
        let [had, has] = essences.each_ref().map(HashSet::<_>::from_iter);
        let ([old, new], mut list) = (lists, Vec::new());
        for step in capture_diff_slices(Algorithm::Patience, &essences[0], &essences[1]) {
            for line in new.get(step.new_range()).unwrap_or_default() {
                let is_new = !had.contains(&rules::essence(line)) && !Mark::Retired.is_on(line);
                let must_wait = is_new && decides(line) && !self.has_orphans(line);
                list.push(match must_wait {
                    true => self.how.closed(line),
                    false => (*line).clone(),
                });
            }
            let gone = old.get(step.old_range()).unwrap_or_default().iter();
            let gone = gone.filter(|it| !has.contains(&rules::essence(it)));
            let kept = gone.filter(|it| decides(it) && self.can_stay(it));
            list.extend(kept.map(|it| self.how.marked(it, &Fate::Goes)));
        }
        list
    }

    /// If the section gets another default, its settings with the old one, and the rule that stands
    /// for the new one.
    fn interim_default(&self, original: &Document, id: &SectionId) -> Option<(Image, String)> {
        let place = Place::from(id.clone());
        let (before, mut settings) = (original.image(&place), self.edited.image(&place));
        let old = before.into_iter().rfind(|it| is_default(it));
        let at = settings.iter().rposition(|it| is_default(it))?;
        let new = settings.remove(at);
        let name = audience::target_of(&new)?;
        if old
            .as_ref()
            .is_some_and(|it| audience::target_of(it) == Some(name) || !self.can_stay(it))
        {
            return None;
        }
        settings.splice(at..at, old);
        let line = with_words(&new, &[&["use_backend", name], &NEVER[..]].concat());
        Some((settings, self.how.marked(&line, &Fate::Default)))
    }
}

fn is_default(line: &str) -> bool {
    has_keyword(line, "default_backend")
}

/// Whether a line only holds the place of a route.
fn is_closed(line: &str) -> bool {
    fate_of(line).is_some_and(|it| !matches!(it, Fate::Goes))
}

/// `line` with these words, and without the marks that it has had while it was withheld.
fn unmarked(line: &str, all: &[&str], group: Option<&str>) -> String {
    let line = Mark::Retired.remove(&Mark::Withheld.remove(&with_words(line, all)));
    match group {
        Some(group) => rules::with_mark(&line, group),
        None => rules::without_mark(&line),
    }
}

/// A line as it will be once the withheld routes are open. Any other stays as it is.
pub fn opened(line: &str) -> String {
    let Some(Fate::Opens { group, word }) = fate_of(line) else {
        return line.to_owned();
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

/// Whether the apply of `keeper` has withheld this line, or kept it for a withheld one.
pub fn is_withheld(line: &str, keeper: &Keeper) -> bool {
    Mark::Withheld.is_on(line) && Mark::Retired.read(line) == Some(Keeper::mark(Some(keeper)))
}

/// The lines that open the routes which the apply of `keeper` has withheld.
pub(super) fn openings(file: &Document, keeper: &Keeper) -> Vec<Replacement> {
    let mut all = Vec::new();
    let is_own = |line: &str| is_withheld(line, keeper);
    for section in file.sections().filter(|it| it.lines().any(is_own)) {
        let [settings, place] = [Extent::Settings, Extent::AllRules].map(|it| section.id.place(it));
        let mut lines = Vec::new();
        for line in file.image(&place) {
            match fate_of(&line).filter(|_| is_own(&line)) {
                None => lines.push(line),
                Some(Fate::Goes) => {}
                Some(Fate::Opens { .. }) => lines.push(opened(&line)),
                Some(Fate::Default) => {
                    let name = audience::target_of(&line).unwrap_or_default();
                    let mut image = file.image(&settings);
                    image.retain(|it| !is_default(it));
                    image.push(unmarked(&line, &["default_backend", name], None));
                    all.push((settings.clone(), image));
                }
            }
        }
        all.push((place, lines));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(lines: &str) -> Document {
        let lines = lines.replace("; ", "\n  ");
        Document::parse(&format!(
            "backend a\nbackend b\nfrontend www\n  bind :80\n  {lines}\n"
        ))
    }

    /// The statements of the frontend, without its header and its bind.
    fn statements(file: &Document) -> String {
        let lines = file.lines().filter(|(it, _)| it.id.name == "www").skip(2);
        let lines = lines.map(|(_, it)| words::split(it).words.join(" "));
        Vec::from_iter(lines).join("; ")
    }

    /// What the frontend has meanwhile. Opening must then give just what the change wanted.
    fn interim(before: &str, after: &str) -> String {
        let how = Withholding {
            keeper: Keeper::default(),
            closing: Vec::new(),
        };
        let (wanted, mut edited) = (file(after), file(after));
        for (place, lines) in how.replacements(&file(before), &wanted) {
            edited.put(&place, &lines);
        }
        let meanwhile = statements(&edited);
        for (place, lines) in openings(&edited, &how.keeper) {
            edited.put(&place, &lines);
        }
        assert!(
            edited
                .lines()
                .map(|it| it.1)
                .eq(wanted.lines().map(|it| it.1)),
            "{after}"
        );
        meanwhile
    }

    #[test]
    fn a_new_route_is_closed_in_its_place_whatever_its_condition() {
        for (new, closed) in [
            ("use_backend b", "use_backend b unless TRUE"),
            (
                "use_backend b if x || y # mine",
                "use_backend b unless TRUE || x || y",
            ),
            (
                r#"use_backend b unless x # {"terraform_priority":1,"terraform_rules":"g"}"#,
                "use_backend b unless TRUE || x",
            ),
        ] {
            let old = "use_backend a if z";
            assert_eq!(
                interim(old, &format!("{new}; {old}")),
                format!("{closed}; {old}")
            );
        }
    }

    #[test]
    fn what_an_old_route_tests_stays_and_a_guard_does_not_wait() {
        assert_eq!(
            interim(
                "acl x path /a; use_backend a if x",
                "acl x path /a /b; acl y path /c; http-request deny if y; use_backend a if x"
            ),
            "acl x.withheld path /a /b; acl y path /c; acl x path /a; http-request deny if y; use_backend a if x"
        );
        let with_name =
            |name| format!("http-request set-var(txn.to) str({name}); use_backend %[var(txn.to)]");
        assert_eq!(
            interim(&with_name("a"), &with_name("b")),
            format!(
                "http-request set-var(txn.to) str(b) unless TRUE; {}",
                with_name("a")
            )
        );
    }

    #[test]
    fn the_old_default_stays() {
        assert_eq!(
            interim("default_backend a", "default_backend b"),
            "default_backend a; use_backend b unless TRUE"
        );
        assert_eq!(
            interim("mode http", "mode http; default_backend b"),
            "mode http; use_backend b unless TRUE"
        );
    }

    #[test]
    fn a_route_opens_at_once_for_just_the_requests_of_a_backend_that_has_gone() {
        assert_eq!(
            interim(
                "use_backend gone if { path /a }",
                "use_backend a if { path /a }; use_backend b if { path /b }"
            ),
            "use_backend a if { path /a }; use_backend b unless TRUE || { path /b }"
        );
    }
}
