//! The record of one edit, from which it can be undone or made again.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::catalog::{Layout, OBJECTS};
use crate::config::directive::{same_lines, with_kept_order};
use crate::config::document::Document;
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::server_lines::{self, ServerLine};
use crate::config::words::{self, keyword_of};
use crate::config::{slots, verbatim};

/// The lines at one place, before and after a change.
#[derive(Clone, Debug)]
pub struct LineEdit {
    /// Which lines.
    pub place: Place,
    /// There are none for an object that was created.
    pub before: Image,
    /// There are none for an object that was removed.
    pub after: Image,
    /// The lines that followed the object in its lists. If it is removed and the removal is undone,
    /// it goes above them again.
    successors: Image,
    /// It is one of [`LineEdit::server_edits`], and its server stands under an `.if`.
    pub is_conditional: bool,
}

impl LineEdit {
    /// The edit that makes `after` the lines at `place` in `file`.
    pub fn new(file: &Document, place: Place, after: Image) -> LineEdit {
        let successors = if after.is_empty() || matches!(place.extent, Extent::RuleGroup(_)) {
            file.successors(&place)
        } else {
            Image::new()
        };
        LineEdit {
            before: file.image(&place),
            place,
            after,
            successors,
            is_conditional: false,
        }
    }

    /// The edits that turn `from` into `to`: one for each section that differs.
    pub fn between(from: &Document, to: &Document) -> Vec<LineEdit> {
        let only_in_to = to
            .sections()
            .filter(|section| from.section(&section.id).is_none());
        let sections = from
            .sections()
            .chain(only_in_to)
            .filter(|section| !section.id.keyword.is_empty());
        let places = sections.map(|section| section.id.place(Extent::WholeSection));
        let edits = places.map(|place| LineEdit::new(from, place.clone(), to.image(&place)));
        edits.filter(LineEdit::changes_anything).collect()
    }

    /// The edits that undo `edits`.
    pub fn undoing<'a>(edits: impl DoubleEndedIterator<Item = &'a LineEdit>) -> Vec<LineEdit> {
        edits.rev().map(LineEdit::reversed).collect()
    }

    /// The edit that undoes this one.
    pub fn reversed(&self) -> LineEdit {
        let mut reversed = self.clone();
        std::mem::swap(&mut reversed.before, &mut reversed.after);
        reversed
    }

    /// The same edit in another section.
    pub(super) fn in_section(&self, section: &SectionId) -> LineEdit {
        LineEdit {
            place: section.place(self.place.extent.clone()),
            ..self.clone()
        }
    }

    /// Whether nothing but comments changes, which HAProxy need not hear of.
    pub fn changes_only_comments(&self) -> bool {
        fn statements(image: &Image) -> Vec<Vec<&str>> {
            let lines =
                with_kept_order(image).map(|(is_kept, it)| (is_kept, words::split(it).words));
            let mut lines: Vec<_> = lines.filter(|(_, words)| !words.is_empty()).collect();
            lines.sort_by_key(|(is_kept, words)| words.first().copied().filter(|_| !is_kept));
            lines.into_iter().map(|(_, words)| words).collect()
        }
        statements(&self.before) == statements(&self.after) && !self.changes_meaning()
    }

    /// Whether a whole section means something else afterwards. Its lines may be the same ones, in
    /// an order that the API would not choose.
    fn changes_meaning(&self) -> bool {
        let [before, after] = [&self.before, &self.after].map(|image| {
            let lines = image.iter().map(String::as_str);
            lines.skip_while(|line| keyword_of(line).is_empty())
        });
        self.place.extent == Extent::WholeSection
            && self.before != self.after
            && !verbatim::same_meaning(
                &self.place.section,
                &Vec::from_iter(after),
                &Vec::from_iter(before),
            )
    }

    /// Whether the lines differ in more than their spacing, and an order that means nothing.
    pub fn changes_anything(&self) -> bool {
        !same_lines(&self.before, &self.after) || self.changes_meaning()
    }

    /// Whether it adds a server that takes traffic.
    pub fn adds_server(&self) -> bool {
        self.place.takes_traffic() && self.before.is_empty()
    }

    /// Whether it gives a spare slot to an entry.
    pub fn fills_slot(&self) -> bool {
        let lines = self.before.first().zip(self.after.first());
        lines.is_some_and(|(old, new)| slots::is_spare(old) && !slots::is_spare(new))
    }

    /// What it does to each server that takes traffic. The edit of a whole section may have many.
    pub fn server_edits(&self) -> Vec<LineEdit> {
        if self.place.extent != Extent::WholeSection {
            return Vec::from_iter(self.place.takes_traffic().then(|| self.clone()));
        }
        let [before, after] = [&self.before, &self.after]
            .map(|it| server_lines::among(&self.place.section, it.iter().map(String::as_str)));
        let image = |line: Option<&ServerLine>| Vec::from_iter(line.map(|it| it.text.to_owned()));
        let edit = |server: &ServerLine, before, after| LineEdit {
            place: server.place.clone(),
            before: image(before),
            after: image(after),
            successors: Image::new(),
            is_conditional: server.is_conditional(),
        };
        // Each branch of an `.if` may have a server of the same name.
        let mut old: HashMap<&Place, VecDeque<&ServerLine>> = HashMap::new();
        for server in &before {
            old.entry(&server.place).or_default().push_back(server);
        }
        let mut take_old = |place: &Place| old.get_mut(place)?.pop_front();
        let mut edits = Vec::new();
        for server in &after {
            let former = take_old(&server.place);
            let written = edit(server, former, Some(server));
            // Under another condition, the same line may begin to run.
            let is_in_place = former.is_some_and(|it| it.is_beside(server));
            edits.extend((!is_in_place || !written.changes_only_comments()).then_some(written));
        }
        let gone = before.iter().filter_map(|it| take_old(&it.place));
        edits.extend(gone.map(|it| edit(it, Some(it), None)));
        edits
    }

    /// Whether it removes a section with all that this holds.
    pub fn removes_section(&self) -> bool {
        !self.place.is_child() && self.after.is_empty()
    }

    /// Whether the new lines can pass `haproxy -c` and still keep HAProxy from starting.
    pub fn can_fail_to_start(&self) -> bool {
        let is_risky = |keyword: &str| {
            OBJECTS
                .iter()
                .any(|kind| kind.can_fail_to_start && kind.keyword == keyword)
        };
        let is_whole = matches!(self.place.extent, Extent::WholeSection | Extent::WholeFile);
        let holds_risky = || {
            let old: HashSet<_> = self
                .before
                .iter()
                .map(|it| words::split(it).words)
                .collect();
            let mut risky = self.after.iter().filter(|line| is_risky(keyword_of(line)));
            risky.any(|line| !old.contains(&words::split(line).words))
        };
        !self.after.is_empty() && (is_risky(self.place.keyword()) || (is_whole && holds_risky()))
    }

    /// Whether the API is known to store the edit with the meaning that it has here. That holds for
    /// the lines that `config/grammar.rs` writes, and for removals. Only `defaults` reach beyond
    /// themselves.
    pub fn is_stored_as_written(&self) -> bool {
        let keyword = self.place.keyword();
        let is_own_grammar = OBJECTS
            .iter()
            .any(|kind| kind.layout == Layout::Line && kind.keyword == keyword);
        is_own_grammar || (self.after.is_empty() && keyword != "defaults")
    }

    /// Whether `file` has the lines as this edit leaves them.
    pub fn is_made_in(&self, file: &Document) -> bool {
        same_lines(&file.image(&self.place), &self.after)
    }

    /// Makes the edit, unless somebody has changed those lines since. Gives whether it did.
    pub fn make_if_untouched(&self, file: &mut Document) -> bool {
        let section = file.section(&self.place.section);
        let lacks_parent = self.place.is_child() && section.is_none();
        // Removing a section's settings would take along the children that others have added.
        let removes_section = self.place.extent == Extent::Settings && self.after.is_empty();
        let loses_children =
            removes_section && section.is_some_and(|section| section.children().next().is_some());
        let is_untouched =
            !lacks_parent && !loses_children && same_lines(&file.image(&self.place), &self.before);
        if is_untouched {
            file.put_above(&self.place, &self.after, &self.successors);
        }
        is_untouched
    }
}
