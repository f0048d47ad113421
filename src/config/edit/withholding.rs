//! Leaves requests to the old rules while a guard of the same apply is still to come.
//!
//! All of a change waits, and not only its routes: an `allow` or a rewrite that is meant for a new
//! backend would otherwise act on requests that still go to the old one.

use std::collections::HashSet;

use similar::{Algorithm, capture_diff_slices};

use super::rules::acl_names;
use super::succession::{self, MOVING, tests_acl};
use crate::config::audience::{self, Acls, Audience, Setter};
use crate::config::directive::same_lines;
use crate::config::document::Document;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::retired::Keeper;
use crate::config::section::Section;
use crate::config::withheld::{self, Fate};
use crate::config::words::{self, has_keyword};
use crate::config::{routing, rules, servers, uses};

/// Which change is withheld, and what it cannot leave as it is.
#[derive(Clone, Debug)]
pub struct Withholding {
    /// Its apply.
    pub keeper: Keeper,
    /// The name by which its resource finds these lines again after a failure.
    pub owner: String,
    /// The backends whose old routes go at once, since the apply removes their service.
    pub closing: Vec<String>,
    /// The backends that the apply adds. They have no requests yet, so their rules need not wait.
    pub new_backends: Vec<SectionId>,
    /// It waits even if it opens no route, since it may belong with another change that does.
    pub is_behind_another: bool,
}

/// One section before and after a change.
struct Comparison<'a> {
    how: &'a Withholding,
    edited: &'a Document,
    /// The sections that the change removes.
    dropped: &'a [&'a SectionId],
    old: Image,
    new: Image,
}

fn audience_of(line: &str, all: &[String]) -> Audience {
    let acls = rules::list(all, "acl").into_iter();
    let acls = Vec::from_iter(acls.map(|it| words::split(it).words));
    Acls::in_lines(&acls).audience(&words::split(&rules::condition_of(line)).words)
}

/// Whether a line can stand beside another version of itself. One that chooses a server, takes no
/// condition or is known by its number cannot.
fn can_wait(line: &str) -> bool {
    match words::split(line).words.as_slice() {
        ["acl" | "use_backend", ..] => true,
        ["use-server" | "stick", ..] | [_, "inspect-delay", ..] => false,
        all => rules::action_in(all) != "capture",
    }
}

fn group_prefix(owner: &str) -> String {
    format!("{owner}, withheld")
}

impl Withholding {
    /// The lines with which `edited` treats requests as `original` does.
    pub(super) fn replacements(
        &self,
        original: &Document,
        edited: &Document,
    ) -> Vec<(Place, Image)> {
        let ids = original.sections().map(|it| &it.id);
        let dropped = Vec::from_iter(ids.filter(|it| edited.section(it).is_none()));
        let may_serve = |it: &&Section| routing::is_open(it) || it.id.keyword == "backend";
        let mut changed = Vec::new();
        for Section { id, .. } in original.sections().filter(may_serve) {
            let place = id.place(Extent::AllRules);
            let comparison = Comparison {
                how: self,
                edited,
                dropped: &dropped,
                old: original.image(&place),
                new: edited.image(&place),
            };
            let default = comparison.interim_default(original, id);
            let differs = default.is_some() || comparison.old != comparison.new;
            if differs && !dropped.contains(&id) && !self.new_backends.contains(id) {
                changed.push((place, comparison, default));
            }
        }
        let mut triggers = changed.iter();
        if !self.is_behind_another
            && !triggers.any(|(_, it, default)| default.is_some() || it.opens_route())
        {
            return Vec::new();
        }
        let mut all = Vec::new();
        for (place, comparison, default) in changed {
            let (settings, line) = default.unzip();
            all.extend(settings.map(|it| (place.section.clone().into(), it)));
            let lines = comparison.interim_rules().into_iter().chain(line);
            all.extend(comparison.narrowest(place, lines.collect()));
        }
        all
    }

    /// A sweep takes a whole group, and may come early for one backend. So a route has its own.
    fn retired(&self, line: &str) -> String {
        let target = audience::target_of(line).filter(|_| !withheld::is_closed(line));
        let target = target.map(|it| format!(" from {it}")).unwrap_or_default();
        succession::kept(
            line,
            &(group_prefix(&self.owner) + &target),
            Some(&self.keeper),
        )
    }
}

impl Comparison<'_> {
    fn can_stay(&self, line: &str) -> bool {
        let is_going = |name: &str| {
            let must_exist = !line.contains("set-var") && !name.contains("%[");
            self.how.closing.iter().any(|it| it == name)
                || (must_exist && servers::section_named(self.edited, name).is_none())
        };
        let all = words::split(line).words;
        !audience::target_of(line).is_some_and(is_going)
            && !self.dropped.iter().any(|it| uses::names_section(&all, it))
    }

    /// Whether there is a new route, or a new line for an ACL or a variable that a route reads.
    fn opens_route(&self) -> bool {
        let mut routes = rules::list(&self.old, "use_backend");
        routes.retain(|it| !withheld::is_closed(it));
        let sets_route = |line: &str| {
            let all = words::split(line).words;
            let argument = Setter::in_words(&all).map(|it| format!("({}", it.variable));
            argument.is_some_and(|name| routes.iter().any(|it| it.contains(&name)))
        };
        let setters = self.old.iter().filter(|it| sets_route(it));
        let readers = Vec::from_iter(setters.chain(routes.iter().copied()));
        let decides = |line: &String| match words::split(line).words.as_slice() {
            ["use_backend", ..] => true,
            ["acl", name, ..] => readers.iter().any(|it| tests_acl(it, name)),
            _ => sets_route(line),
        };
        let had: HashSet<_> = self.old.iter().map(|it| rules::essence(it)).collect();
        let mut live = self.new.iter().filter(|it| !Mark::Retired.is_on(it));
        live.any(|it| !had.contains(&rules::essence(it)) && decides(it))
    }

    /// The section's rules, with the new ones closed and the old ones kept.
    fn interim_rules(&self) -> Image {
        let lost = rules::list(&self.old, "use_backend").into_iter();
        let lost = lost.filter(|it| !self.can_stay(it));
        let orphaned = Vec::from_iter(lost.map(|it| audience_of(it, &self.old)));
        let old_acls: HashSet<&str> = acl_names(&self.old).into_iter().collect();
        let must_wait = |line: &str| match words::split(line).words.as_slice() {
            // An ACL with a new name changes nothing by itself, and other resources may need it.
            ["acl", name, ..] => old_acls.contains(name),
            // A route that cannot stay leaves just these requests with no other.
            ["use_backend", ..] => !orphaned
                .iter()
                .any(|it| *it == audience_of(line, &self.new)),
            _ => can_wait(line),
        };
        let mut all = self.new.clone();
        for keyword in rules::keywords() {
            rules::put_list(&mut all, keyword, self.interim_list(keyword, must_wait));
        }
        all
    }

    /// The edits that give the section at `place` these rules. Those of a new group are edits of two
    /// groups where that comes to the same, so that other new groups can share their commit.
    fn narrowest(&self, place: Place, lines: Image) -> Vec<(Place, Image)> {
        let owner = &self.how.owner;
        let groups = [group_prefix(owner) + MOVING, owner.clone()];
        let groups = groups.map(|name| (rules::marked(&lines, &name), name));
        let put = |all: Image, (image, name): &(Image, String)| rules::put_group(&all, name, image);
        if !rules::marked(&self.old, owner).is_empty()
            || !same_lines(&groups.iter().fold(self.new.clone(), put), &lines)
        {
            return vec![(place, lines)];
        }
        Vec::from(groups.map(|(image, name)| (Place::rules(&place.section, &name), image)))
    }

    fn interim_list(&self, keyword: &str, must_wait: impl Fn(&str) -> bool) -> Vec<String> {
        let [old, new] = [&self.old, &self.new].map(|it| rules::list(it, keyword));
        let [before, after] =
            [&old, &new].map(|all| Vec::from_iter(all.iter().map(|it| rules::essence(it))));
        let [had, has] = [&before, &after].map(HashSet::<_>::from_iter);
        let mut list = Vec::new();
        for step in capture_diff_slices(Algorithm::Patience, &before, &after) {
            for line in new.get(step.new_range()).unwrap_or_default() {
                let is_new = !had.contains(&rules::essence(line)) && !Mark::Retired.is_on(line);
                list.push(match is_new && must_wait(line) {
                    true => self.how.retired(&withheld::closed(line)),
                    false => (*line).clone(),
                });
            }
            let gone = old.get(step.old_range()).unwrap_or_default().iter();
            let gone = gone.filter(|it| !has.contains(&rules::essence(it)));
            let kept =
                gone.filter(|it| can_wait(it) && !withheld::is_closed(it) && self.can_stay(it));
            list.extend(kept.map(|it| self.how.retired(&Fate::Goes.put_on(it))));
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
        let is_left_alone = |old: &String| {
            audience::target_of(old) == audience::target_of(&new) || !self.can_stay(old)
        };
        if old.as_ref().is_some_and(is_left_alone) {
            return None;
        }
        settings.splice(at..at, old);
        Some((settings, self.how.retired(&withheld::closed(&new))))
    }
}

fn is_default(line: &str) -> bool {
    has_keyword(line, "default_backend")
}

/// The lines that make the changes which the apply of `keeper` has withheld.
pub(super) fn openings(file: &Document, keeper: &Keeper) -> Vec<(Place, Image)> {
    let mut all = Vec::new();
    let is_own = |line: &str| withheld::is_of(line, keeper);
    for section in file.sections().filter(|it| it.lines().any(is_own)) {
        let [settings, place] = [Extent::Settings, Extent::AllRules].map(|it| section.id.place(it));
        let mut lines = Vec::new();
        for line in file.image(&place) {
            match Fate::of(&line).filter(|_| is_own(&line)) {
                None => lines.push(line),
                Some(Fate::Goes) => {}
                Some(Fate::Opens { .. }) => lines.push(withheld::opened(&line)),
                Some(Fate::Default) => {
                    let mut image = file.image(&settings);
                    image.retain(|it| !is_default(it));
                    image.push(withheld::opened(&line));
                    all.push((settings.clone(), image));
                }
            }
        }
        all.push((place, lines));
    }
    all
}

/// Whether an unfinished apply has closed or kept this line for a change of `owner`.
pub fn is_left_by(line: &str, owner: &str) -> bool {
    let is_own = |group: String| group.ends_with(MOVING) && group.starts_with(&group_prefix(owner));
    Mark::Withheld.is_on(line) && rules::group_of(line).is_some_and(is_own)
}

/// Removes those lines from the section at `place`, or from the whole file. The next change of their
/// owner does that, or a kept rule would act beside its successor.
pub(super) fn removals(file: &Document, place: &Place, owner: &str) -> Vec<(Place, Image)> {
    let is_meant = |id: &SectionId| place.extent == Extent::WholeFile || *id == place.section;
    let sections = file.sections().filter(|it| is_meant(&it.id));
    let without = |place: Place| {
        let mut lines = file.image(&place);
        lines.retain(|it| !is_left_by(it, owner));
        (place, lines)
    };
    sections
        .map(|it| without(it.id.place(Extent::AllRules)))
        .collect()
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
            owner: "g".into(),
            closing: Vec::new(),
            new_backends: Vec::new(),
            is_behind_another: false,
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
    fn all_of_a_change_waits_with_its_route_and_one_without_a_route_does_not() {
        assert_eq!(
            interim(
                "acl x path /a; http-request set-path /a; use_backend a if x",
                "acl x path /a /b; acl y path /c; http-request allow if y; use_backend a if x"
            ),
            "acl x.withheld path /a /b; acl y path /c; acl x path /a; \
             http-request allow unless TRUE || y; http-request set-path /a; use_backend a if x"
        );
        assert_eq!(
            interim("http-request allow", "http-request deny"),
            "http-request deny"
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
