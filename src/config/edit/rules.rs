//! Rules in a section that others share: finding one owner's, and changing only those.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::error::EditError;
use super::line_edit::LineEdit;
use super::order;
use super::succession::{self, Donors, MOVING, retired_acl};
use crate::catalog::{ACL, Fields, Kind};
use crate::config::directive::same_lines;
use crate::config::document::Document;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Place, SectionId};
use crate::config::retired::Keeper;
use crate::config::withheld::opened;
use crate::config::{rules, words};

/// A change to a group of rules.
#[derive(Clone, Debug, Default)]
pub struct GroupEdit {
    /// The lists that change, and that the API has to render. An empty one is removed.
    pub lists: Vec<(&'static Kind, Vec<Fields>)>,
    /// The lists that change and are lines already, each with its keyword. An empty one is removed.
    pub written: Vec<(&'static str, Vec<String>)>,
    /// Which lines are the group's now.
    pub claim: Claim,
    /// Where its lines go in each list.
    pub placement: Placement,
    /// No line may bear the group's mark yet.
    pub create: bool,
    /// The name that the group's lines are marked with now, if the edit renames it.
    pub former_name: Option<String>,
    /// The groups of the section that the same apply destroys. A new group takes over those of
    /// their rules and ACL names that it has too.
    pub doomed_groups: Vec<String>,
    /// The groups of the section that lose or change rules in the same apply.
    pub shrinking_groups: Vec<String>,
    /// The sections that a new group's rules may come from. They keep the order that they had
    /// there.
    pub former_sections: Vec<SectionId>,
    /// The ACLs with these names stay as retired lines, since other rules use them.
    pub retired_acls: Vec<String>,
    /// The rules that another group is about to gain, each as its keyword and its position among
    /// the group's old lines. They stay where they are, as retired lines.
    pub moving: Vec<(&'static str, usize)>,
    /// The apply that keeps those.
    pub keeper: Option<Keeper>,
}

/// Where a group stands among the other lines of each list.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Placement {
    /// Lower numbers come first, and a line without one counts as 0.
    pub priority: Option<i64>,
    /// Among lines of the same priority, it goes first and not last.
    pub first: bool,
    /// It goes there even in the lists in which it has a place already.
    pub moves: bool,
    /// Its priority is another than before.
    pub is_new_priority: bool,
    /// It stays where it is for now, since other groups are about to get new priorities too.
    /// Sorting by half of the new numbers could give an order that neither the old nor the new ones
    /// have.
    pub stays_for_now: bool,
}

/// What a group owns, besides the lines that bear its mark.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Its lines when it was last seen.
    pub known: Vec<String>,
    /// The keywords of the lists that it owns whole.
    pub whole: Vec<&'static str>,
}

/// A change to one ACL line that belongs to no group. It is found by its words.
#[derive(Clone, Debug)]
pub struct AclEdit {
    /// The line now; `None` for a create.
    pub old: Option<String>,
    /// The line afterwards; `None` for a destroy.
    pub new: Option<String>,
    /// Where a new line goes among the ACLs. Last if this is past the end.
    pub index: usize,
    /// The apply that keeps the old line beside the new one, as a retired line, if any does.
    pub keeper: Option<Keeper>,
}

/// A group's lines in one list, each with its position there.
pub type Owned = Vec<(usize, String)>;

impl Claim {
    /// The positions in `list` of the lines that the group at `place` owns.
    pub fn locate(
        &self,
        place: &Place,
        list: &[&String],
        keyword: &'static str,
    ) -> Result<BTreeSet<usize>, EditError> {
        if self.whole.contains(&keyword) {
            return Ok((0..list.len()).collect());
        }
        let found = rules::locate(list, place.name(), &rules::list(&self.known, keyword));
        found.ok_or_else(|| EditError::Ambiguous {
            place: place.clone(),
            keyword,
        })
    }
}

impl GroupEdit {
    /// Whether it has any rule for the API to render.
    pub fn needs_rendering(&self) -> bool {
        self.lists.iter().any(|(_, rules)| !rules.is_empty())
    }

    /// Whether it puts any rule into the file.
    pub fn writes_rules(&self) -> bool {
        self.needs_rendering() || self.written.iter().any(|(_, lines)| !lines.is_empty())
    }

    /// The keywords of the lists that change.
    pub fn changed_lists(&self) -> impl Iterator<Item = &'static str> {
        let typed = self.lists.iter().map(|(kind, _)| kind.keyword);
        typed.chain(self.written.iter().map(|(keyword, _)| *keyword))
    }

    /// The place whose mark the group's lines bear before the edit.
    fn owner(&self, place: &Place) -> Place {
        let name = self.former_name.as_deref().unwrap_or(place.name());
        Place::rules(&place.section, name)
    }

    /// Whether a new group with the lines `rendered` takes this line over from a doomed or retired
    /// group. The other lines of that group serve on, since another new group may want them.
    fn takes_over(&self, line: &String, rendered: &[String]) -> bool {
        let is_leaving = |group: String| {
            self.doomed_groups.contains(&group)
                || (Mark::Retired.is_on(line) && !group.ends_with(MOVING))
        };
        let is_written = || match acl_names(std::slice::from_ref(line)).first() {
            Some(name) => acl_names(rendered).contains(name),
            None => rendered.iter().any(|it| rules::same_rules(&[it], &[line])),
        };
        self.create && rules::group_of(line).is_some_and(is_leaving) && is_written()
    }

    fn donors(&self) -> Donors<'_> {
        Donors {
            doomed: &self.doomed_groups,
            shrinking: &self.shrinking_groups,
        }
    }

    /// Fails if a rule that passes to the group would let an `allow` overtake a guard, unless the
    /// group's place is declared.
    fn require_guards_ahead(
        &self,
        place: &Place,
        lists: (&[&String], &[String]),
    ) -> Result<(), EditError> {
        let is_declared = self.placement.priority.is_some() || self.placement.first;
        let owner = |line: &String| match rules::group_of(line) {
            Some(group) => format!("the group {group:?}"),
            None => "no group".to_owned(),
        };
        match succession::overtaken_guard(lists, place.name(), self.donors()) {
            Some((guard, admission)) if !is_declared => Err(EditError::GuardOvertaken {
                place: place.clone(),
                guard_owner: owner(guard),
                admission_owner: owner(admission),
            }),
            _ => Ok(()),
        }
    }

    /// Where the first lines that the group gets in `list` go, if they succeed other rules.
    fn successor_position(
        &self,
        file: &Document,
        (list, old_rules): (&[&String], &[String]),
        (group, lines, rendered): (&str, &[&String], &[String]),
    ) -> Option<usize> {
        let keyword = words::keyword_of(lines.first()?);
        if self.placement.first || keyword == ACL.keyword {
            return None;
        }
        let as_in = |section: &SectionId| {
            let former = file.image(&section.place(Extent::AllRules));
            succession::former_position(list, (group, lines), &rules::list(&former, keyword))
        };
        succession::inherited_position((list, old_rules), (lines, rendered), self.donors())
            .or_else(|| self.former_sections.iter().find_map(as_in))
    }

    /// Adds to a list's `new` lines those that stay among them: the moving ones of the lines
    /// `owned`, and other groups' lines between those. Each follows the nearest old line above it
    /// that stays or is edited, so that it goes on deciding the same requests.
    fn keep_in_place(
        &self,
        (group, keyword): (&str, &str),
        (list, owned): (&[&String], &mut BTreeSet<usize>),
        new: &mut Vec<String>,
    ) {
        let (Some(first), Some(last)) = (owned.first().copied(), owned.last().copied()) else {
            return;
        };
        if self.moving.is_empty() && owned.len() > last - first {
            return;
        }
        let span = list.get(first..=last).unwrap_or_default();
        let (mut next, mut own_position) = (0, 0);
        for (at, line) in (first..).zip(span) {
            if !owned.contains(&at) {
                if !self.placement.moves && rules::group_of(line).is_some() {
                    new.insert(next, (*line).clone());
                    owned.insert(at);
                    next += 1;
                }
                continue;
            }
            let is_same = |other: &String| rules::same_words(&[other], &[line]);
            let is_new = |other: &String| !span.iter().any(|it| rules::same_words(&[other], &[it]));
            if self.moving.contains(&(keyword, own_position)) {
                // It needs the priority of the rules that it stands between, or it could be sorted
                // past them. A group that is destroyed has no new one.
                let kept = succession::kept(line, group, self.keeper.as_ref());
                let old = rules::priority_of(line).filter(|_| !self.writes_rules());
                new.insert(
                    next,
                    rules::with_priority(&kept, self.placement.priority.or(old)),
                );
                next += 1;
            } else if let Some(offset) = new.iter().skip(next).position(is_same) {
                next += offset + 1;
            } else if new.get(next).is_some_and(is_new) {
                next += 1;
            }
            own_position += 1;
        }
    }

    /// The rules among `all` that stay as moving ones. Their ACLs must stay with them.
    fn moving_lines<'a>(&self, owner: &Place, all: &'a [String]) -> Vec<&'a String> {
        let line = |(keyword, position): &(&'static str, usize)| {
            let list = rules::list(all, keyword);
            let owned = self.claim.locate(owner, &list, keyword).ok()?;
            list.get(*owned.iter().nth(*position)?).copied()
        };
        self.moving.iter().filter_map(line).collect()
    }

    /// The names of the group's ACLs that rules of other groups test, which the same apply changes
    /// or sweeps.
    fn lent_acls<'a>(&'a self, owner: &Place, all: &[String]) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::from_iter(acl_names(&self.claim.known));
        let is_changing = |line: &&String| {
            let group = rules::group_of(line).filter(|group| group != owner.name());
            group.is_some_and(|it| {
                self.shrinking_groups.contains(&it)
                    || self.doomed_groups.contains(&it)
                    || Mark::Retired.is_on(line)
            })
        };
        let may_be_lent = !names.is_empty() && !self.create;
        let users = Vec::from_iter(all.iter().filter(|it| may_be_lent && is_changing(it)));
        names.retain(|name| users.iter().any(|rule| succession::tests_acl(rule, name)));
        // A group that has come to define such an ACL itself needs no other.
        for line in users {
            for name in acl_names(std::slice::from_ref(line)) {
                names.remove(name);
            }
        }
        names
    }

    /// `rendered` holds the lines of `self.lists`. A new list goes where the file `model` has it.
    pub(super) fn line_edit(
        &self,
        place: &Place,
        rendered: &[String],
        file: &Document,
        model: Option<&Document>,
    ) -> Result<LineEdit, EditError> {
        let (group, all_rules) = (place.name(), place.section.place(Extent::AllRules));
        let written = self.written.iter().flat_map(|(_, lines)| lines);
        let rendered = &Vec::from_iter(rendered.iter().chain(written).cloned());
        let before = file.image(&all_rules);
        if (self.create || self.former_name.is_some())
            && !rules::marked(&before, group)
                .iter()
                .all(|line| rules::is_leftover(line))
        {
            return Err(EditError::Exists(place.clone()));
        }
        let model = model.iter().flat_map(|model| model.image(&all_rules));
        let model = Vec::from_iter(model.map(|line| opened(&line)));
        let (owner, placement) = (self.owner(place), self.placement);
        let mut after = before.clone();
        let new_acls = acl_names(rendered);
        after.retain(|line| !is_retired_acl(line, &new_acls));
        let current = after.clone();
        let moving = self.moving_lines(&owner, &current);
        let lent_acls = self.lent_acls(&owner, &current);
        for keyword in rules::keywords() {
            let list = rules::list(&current, keyword);
            let mut owned = self.claim.locate(&owner, &list, keyword)?;
            let taken_over = list.iter().enumerate();
            let taken_over = taken_over.filter(|(_, line)| self.takes_over(line, rendered));
            owned.extend(taken_over.map(|(at, _)| at));
            let is_rewritten = self.create || self.changed_lists().any(|it| it == keyword);
            let present = owned.iter().filter_map(|at| list.get(*at).copied());
            let lines = match is_rewritten {
                true => in_present_spelling(rules::list(rendered, keyword), present),
                false => present.collect(),
            };
            if owned.is_empty() && lines.is_empty() {
                continue;
            }
            let model = rules::list(&model, keyword);
            let in_model = rules::locate(&model, group, &lines).unwrap_or_default();
            let own_position = match owned.first() {
                Some(own) => Some(*own).filter(|_| !placement.moves),
                None => self.successor_position(file, (&list, &before), (group, &lines, rendered)),
            };
            let position = match (own_position, in_model.first().filter(|_| owned.is_empty())) {
                (Some(own), _) => own,
                (None, Some(there)) => order::position_like(&list, &model, *there, placement.first),
                (None, None) if placement.first => 0,
                (None, None) => list.len(),
            };
            let mark = |line: &String| {
                rules::with_priority(&rules::with_mark(line, group), placement.priority)
            };
            let mut own: Vec<String> = lines.into_iter().map(mark).collect();
            let is_lent = |name: &str| lent_acls.contains(name);
            let is_retired = |line: &&String| {
                let names = acl_names(std::slice::from_ref(line));
                let is_needed = |name: &&str| {
                    is_rewritten
                        && !new_acls.contains(name)
                        && !moving.contains(line)
                        && (moving.iter().any(|rule| succession::tests_acl(rule, name))
                            || is_lent(name))
                };
                self.retired_acls.iter().any(|name| names == [name]) || names.iter().any(is_needed)
            };
            let old_lines = owned.iter().filter_map(|at| list.get(*at).copied());
            let (retired, others): (Vec<&String>, Vec<_>) = old_lines.partition(is_retired);
            let mut retired = Vec::from_iter(retired.into_iter().map(|it| retired_acl(it)));
            // The other groups may be about to test another ACL for what this one no longer matches.
            let is_narrowed = |line: &&String| {
                let is_same = |other: &String| rules::same_words(&[other], &[line]);
                acl_names(std::slice::from_ref(line))
                    .into_iter()
                    .any(is_lent)
                    && !moving.contains(line)
                    && !own.iter().any(is_same)
            };
            let narrowed = others.into_iter().filter(is_narrowed);
            retired
                .extend(narrowed.map(|line| succession::kept(line, group, self.keeper.as_ref())));
            if !self.create {
                self.keep_in_place((group, keyword), (&list, &mut owned), &mut own);
            }
            own.extend(retired);
            let mut lines = rules::splice(&list, &owned, own, position);
            if !placement.stays_for_now {
                order::sort_by_priority(&mut lines, group);
            }
            self.require_guards_ahead(place, (&list, &lines))?;
            rules::put_list(&mut after, keyword, lines);
        }
        require_distinct_acls(place, &after, rendered)?;

        // Where only the group's own lines change, other groups can change in the same commit.
        let own = rules::marked(&after, group);
        Ok(
            match same_lines(&rules::put_group(&before, group, &own), &after) {
                true => LineEdit::new(file, place.clone(), own),
                false => LineEdit::new(file, all_rules, after),
            },
        )
    }
}

/// `wanted`, with a line of `present` in place of each that only spells it differently. A group can
/// therefore pass between its lists and its text with no change to the file.
fn in_present_spelling<'a>(
    wanted: Vec<&'a String>,
    present: impl Iterator<Item = &'a String>,
) -> Vec<&'a String> {
    let in_service = present.filter(|line| !Mark::Retired.is_on(line));
    let by_essence: HashMap<_, _> = in_service.map(|it| (rules::essence(it), it)).collect();
    let spelled = |line: &'a String| *by_essence.get(&rules::essence(line)).unwrap_or(&line);
    wanted.into_iter().map(spelled).collect()
}

/// The names that the ACLs among these lines define.
pub fn acl_names(lines: &[String]) -> Vec<&str> {
    let acls = rules::list(lines, ACL.keyword).into_iter();
    acls.filter_map(|line| words::split(line).words.get(1).copied())
        .collect()
}

/// Whether this is a retired ACL line with one of these names.
pub(super) fn is_retired_acl(line: &str, names: &[&str]) -> bool {
    Mark::Retired.is_on(line)
        && rules::group_of(line).is_none()
        && matches!(words::split(line).words.as_slice(), ["acl", name, ..] if names.contains(name))
}

/// HAProxy joins all ACL lines of one name, so each owner's rules would match the other's traffic.
fn require_distinct_acls(
    place: &Place,
    all: &[String],
    written: &[String],
) -> Result<(), EditError> {
    let mut definitions: BTreeMap<(&str, Option<String>), BTreeSet<Vec<String>>> = BTreeMap::new();
    let names: BTreeSet<&str> = acl_names(written).into_iter().collect();
    for line in rules::list(all, ACL.keyword) {
        if let [_, name, ..] = words::split(line).words.as_slice()
            && names.contains(name)
            && !rules::group_of(line).is_some_and(|group| group.ends_with(MOVING))
        {
            definitions
                .entry((name, rules::group_of(line)))
                .or_default()
                .insert(rules::essence(line));
        }
    }
    let group = Some(place.name().to_owned());
    for name in names {
        let ours = definitions.get(&(name, group.clone()));
        let same_name = definitions
            .range((name, None)..)
            .take_while(|((other, _), _)| *other == name);
        if let Some(((_, owner), _)) = same_name
            .into_iter()
            .find(|(_, theirs)| Some(*theirs) != ours)
        {
            let owner = owner.as_ref().map_or("a line of no group".into(), |owner| {
                format!("the group {owner:?}")
            });
            return Err(EditError::AclTaken {
                place: place.clone(),
                name: name.to_owned(),
                owner,
            });
        }
    }
    Ok(())
}

/// Where `line` is among the ACLs that no group has marked.
fn find_acl(acls: &[&String], line: &String) -> Option<usize> {
    acls.iter()
        .position(|other| rules::group_of(other).is_none() && rules::same_words(&[other], &[line]))
}

impl AclEdit {
    /// Whether an ACL keeps its name, and may match fewer requests.
    pub fn narrows(&self) -> bool {
        let [old, new] = [&self.old, &self.new].map(|line| acl_names(line.as_slice()));
        !old.is_empty() && old == new
    }

    /// Whether `line` is among these rules of a section, outside any group.
    pub fn is_among(all_rules: &[String], line: &String) -> bool {
        find_acl(&rules::list(all_rules, ACL.keyword), line).is_some()
    }

    pub(super) fn line_edit(&self, place: &Place, file: &Document) -> Result<LineEdit, EditError> {
        let all_rules = place.section.place(Extent::AllRules);
        let mut image = file.image(&all_rules);
        let new_names = acl_names(self.new.as_slice());
        if self.old.is_none() {
            image.retain(|line| !is_retired_acl(line, &new_names));
        }
        let list = rules::list(&image, ACL.keyword);
        let old = self.old.as_ref().and_then(|line| find_acl(&list, line));
        let twin = self.new.as_ref().and_then(|line| find_acl(&list, line));
        if twin.is_some() && twin != old {
            return Err(EditError::Exists(place.clone()));
        }
        let kept = self
            .old
            .iter()
            .filter(|_| self.keeper.is_some() && old.is_some());
        let kept = kept.map(|line| succession::kept(line, ACL.keyword, self.keeper.as_ref()));
        let new = self.new.iter().cloned().chain(kept).collect();
        let lines = rules::splice(
            &list,
            &old.into_iter().collect(),
            new,
            old.unwrap_or(self.index),
        );
        rules::put_list(&mut image, ACL.keyword, lines);
        Ok(LineEdit::new(file, all_rules, image))
    }
}
