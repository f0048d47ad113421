//! A whole file as sections of lines, which can be edited with every other line left as it is.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::directive::{has_block, is_block_end, is_block_start};
use super::header::Header;
use super::place::{Extent, Image, LineId, Place, SectionId};
use super::section::Section;
use super::{comments, rules, words};

/// A configuration file. `to_string` gives it back, with LF line ends and no byte order mark.
///
/// A clone shares its sections with the original until one is edited, so clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Document {
    sections: Vec<Arc<Section>>,
    by_id: Arc<HashMap<SectionId, usize>>,
    /// The positions of the `defaults` sections, which every proxy has to look through.
    defaults: Vec<usize>,
}

/// Whether a line above a header belongs to that header's section, and not to the one before.
fn leads_in(line: &str) -> bool {
    line.is_empty() || (line.starts_with('#') && !is_block_end(line))
}

impl Document {
    /// Reads any text. A line that means nothing here is kept in its section.
    pub fn parse(text: &str) -> Document {
        Document::of_lines(text.trim_start_matches('\u{feff}').lines())
    }

    fn of_lines<'a>(all: impl Iterator<Item = &'a str>) -> Document {
        let mut document = Document::default();
        let (mut id, mut above, mut lines) =
            (SectionId::default(), Vec::new(), Vec::<String>::new());
        let (mut anonymous_defaults, mut is_verbatim) = (0, false);
        for line in all {
            // The API sees no header inside a verbatim block.
            is_verbatim |= is_block_start(line) && has_block(&id.keyword);
            is_verbatim &= !is_block_end(line);
            if let Some(header) = Header::parse(line).filter(|_| !is_verbatim) {
                let name = match header.name {
                    Some(name) => words::unquote_word(name).into_owned(),
                    None if header.keyword == "defaults" => {
                        anonymous_defaults += 1;
                        SectionId::anonymous_defaults(anonymous_defaults).name
                    }
                    None => String::new(),
                };
                // The comments that open the file hold its version, and belong to no section.
                let leading = lines
                    .iter()
                    .rev()
                    .take_while(|line| !id.keyword.is_empty() && leads_in(line))
                    .count();
                let next_above = lines.split_off(lines.len() - leading);
                document.push(Section::new(id, above, lines));
                (id, above, lines) = (
                    SectionId::new(header.keyword, &name),
                    next_above,
                    Vec::new(),
                );
            }
            lines.push(line.to_owned());
        }
        document.push(Section::new(id, above, lines));
        document
    }

    fn push(&mut self, section: Section) {
        if section.id.keyword == "defaults" {
            self.defaults.push(self.sections.len());
        }
        Arc::make_mut(&mut self.by_id).insert(section.id.clone(), self.sections.len());
        self.sections.push(Arc::new(section));
    }

    /// Every section, in the file's order.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections
            .iter()
            .map(Arc::as_ref)
            .filter(|section| section.exists())
    }

    /// The names of the sections with this keyword.
    pub fn names<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        self.sections()
            .filter(move |section| section.id.keyword == keyword)
            .map(|section| section.id.name.as_str())
    }

    /// The section with this id. If the file repeats it, that is the last one.
    pub fn section(&self, id: &SectionId) -> Option<&Section> {
        self.sections
            .get(*self.by_id.get(id)?)
            .map(Arc::as_ref)
            .filter(|section| section.exists())
    }

    fn section_mut(&mut self, id: &SectionId) -> Option<&mut Section> {
        self.sections
            .get_mut(*self.by_id.get(id)?)
            .map(Arc::make_mut)
    }

    /// The comments above the first section.
    pub(super) fn opening_lines(&self) -> impl Iterator<Item = &str> {
        let opening = self.section(&SectionId::default());
        opening.into_iter().flat_map(Section::lines)
    }

    /// Replaces the comments above the first section.
    pub(super) fn put_opening_lines(&mut self, lines: Vec<String>) {
        if let Some(opening) = self.section_mut(&SectionId::default()) {
            *opening = Section::new(SectionId::default(), Vec::new(), lines);
        }
    }

    /// The `defaults` section that a section inherits from: the one that it names, or else, for a
    /// proxy, the nearest one above it.
    pub fn defaults_of(&self, section: &Section) -> Option<&Section> {
        if let Some(name) = section.header()?.from {
            return self.section(&SectionId::new("defaults", &words::unquote_word(name)));
        }
        let own = self
            .by_id
            .get(&section.id)
            .filter(|_| section.id.is_proxy())?;
        let above = self.defaults.iter().filter(|at| *at < own);
        let above = above.filter_map(|at| self.sections.get(*at));
        above.map(Arc::as_ref).rfind(|section| section.exists())
    }

    /// The first `defaults` section.
    pub(super) fn first_defaults(&self) -> Option<&Section> {
        let all = self.defaults.iter().filter_map(|at| self.sections.get(*at));
        all.map(Arc::as_ref).find(|section| section.exists())
    }

    /// A section, then its `defaults`, then the one that this inherits from, and so on.
    pub fn lineage<'a>(&'a self, section: &'a Section) -> impl Iterator<Item = &'a Section> {
        // A faulty file may have a circle.
        const LONGEST_CHAIN: usize = 32;
        std::iter::successors(Some(section), |it| self.defaults_of(it)).take(LONGEST_CHAIN)
    }

    /// Moves `global` and every `defaults` above the other sections, where HAProxy needs them and
    /// where the API writes them. A proxy that inherits by its position gets `from` first.
    pub(super) fn hoist_shared_sections(&mut self) {
        let rank = |section: &Section| match section.id.keyword.as_str() {
            "" => 0,
            "global" => 1,
            "defaults" => 1 + self.lineage(section).count(),
            _ => usize::MAX,
        };
        if self.sections().map(rank).is_sorted() {
            return;
        }
        let (mut ranked, mut last_defaults) = (Vec::new(), None);
        for section in self.sections() {
            let mut lines = Vec::from_iter(section.lines().map(str::to_owned));
            if let Some((mut header, first)) = section.header().zip(lines.first_mut())
                && section.id.is_proxy()
            {
                header.from = header.from.or(last_defaults);
                *first = header.to_string();
            }
            if section.id.keyword == "defaults" {
                last_defaults = Some(&section.id.name);
            }
            ranked.push((
                rank(section),
                Section::new(section.id.clone(), section.above().to_vec(), lines),
            ));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        *self = Document::default();
        ranked
            .into_iter()
            .for_each(|(_, section)| self.push(section));
    }

    /// The lines at `place`.
    pub fn image(&self, place: &Place) -> Image {
        match (&place.extent, self.section(&place.section)) {
            (Extent::WholeFile, _) => self.lines().map(|(_, line)| line.to_owned()).collect(),
            (_, None) => Image::new(),
            (Extent::Settings, Some(section)) => section.settings(),
            (Extent::Line(id), Some(section)) => {
                section.line(id).map(str::to_owned).into_iter().collect()
            }
            (Extent::RuleGroup(name), Some(section)) => section.group(name),
            (Extent::AllRules, Some(section)) => section.rules(),
            (Extent::WholeSection, Some(section)) => section
                .above()
                .iter()
                .cloned()
                .chain(section.lines().map(str::to_owned))
                .collect(),
        }
    }

    /// Makes `image` the lines at `place`. A section that loses its header loses all its lines, and
    /// lines whose section is missing are not written.
    pub fn put(&mut self, place: &Place, image: &[String]) {
        self.put_above(place, image, &[]);
    }

    /// The lines that follow the object at `place`, one for each list that it has lines in.
    pub(super) fn successors(&self, place: &Place) -> Image {
        match (&place.extent, self.section(&place.section)) {
            (Extent::Line(id), Some(section)) => section
                .successor(id)
                .map(str::to_owned)
                .into_iter()
                .collect(),
            (Extent::RuleGroup(name), Some(section)) => rules::successors(&section.rules(), name),
            _ => Image::new(),
        }
    }

    /// Like [`Document::put`], but new lines go above their [`Document::successors`] of an earlier
    /// time.
    pub(super) fn put_above(&mut self, place: &Place, image: &[String], successors: &[String]) {
        if place.extent == Extent::WholeFile {
            *self = Document::of_lines(image.iter().map(String::as_str));
            return;
        }
        if !place.is_child() && !self.by_id.contains_key(&place.section) {
            self.push(Section::new(place.section.clone(), Vec::new(), Vec::new()));
        }
        let Some(section) = self.section_mut(&place.section) else {
            return;
        };
        match &place.extent {
            Extent::Settings if section.exists() && !image.is_empty() => {
                section.put_settings(image)
            }
            Extent::Settings | Extent::WholeSection | Extent::WholeFile => {
                let (above, lines) =
                    image.split_at(image.iter().take_while(|line| leads_in(line)).count());
                *section = Section::new(place.section.clone(), above.to_vec(), lines.to_vec());
            }
            _ if !section.exists() => {}
            Extent::Line(id) => section.put_line(id, image.first(), successors.first()),
            Extent::RuleGroup(name) => section.put_rules(&rules::put_group_above(
                &section.rules(),
                name,
                image,
                successors,
            )),
            Extent::AllRules => section.put_rules(image),
        }
    }

    /// Moves each of the lines `added` to a section above the older line with the next higher rank.
    pub(super) fn align<Rank: Clone + Ord>(
        &mut self,
        id: &SectionId,
        added: &HashSet<&LineId>,
        rank_of: impl Fn(&LineId) -> Option<Rank>,
    ) {
        if let Some(section) = self.section_mut(id) {
            section.align(added, rank_of);
        }
    }

    /// Makes two named lines of one section change places.
    pub(super) fn swap(&mut self, one: &Place, other: &Place) {
        if let (Extent::Line(one_id), Extent::Line(other_id)) = (&one.extent, &other.extent)
            && one.section == other.section
            && let Some(section) = self.section_mut(&one.section)
        {
            section.swap(one_id, other_id);
        }
    }

    /// Every line of the file in order, with its section.
    pub fn lines(&self) -> impl Iterator<Item = (&Section, &str)> {
        self.sections().flat_map(|section| {
            let above = section.above().iter().map(String::as_str);
            above
                .chain(section.lines())
                .map(move |line| (section, line))
        })
    }

    /// The object that each line belongs to, from line 1 on.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.lines().map(|(section, line)| {
            let group = rules::group_of(line).map(Extent::RuleGroup);
            let extent = group.or_else(|| section.line_id(line).map(Extent::Line));
            section.id.place(extent.unwrap_or(Extent::Settings))
        })
    }

    /// The text to give to the API. It has no comment on a line where the API would double it.
    pub fn to_stored_text(&self) -> String {
        let mut text = String::new();
        for section in self.sections() {
            text.extend(section.above().iter().flat_map(|line| [line, "\n"]));
            match section.id.keyword.as_str() {
                "frontend" | "backend" | "defaults" => comments::detach(section.lines(), &mut text),
                _ => text.extend(section.lines().flat_map(|line| [line, "\n"])),
            }
        }
        text
    }
}

impl fmt::Display for Document {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.lines()
            .try_for_each(|(_, line)| writeln!(out, "{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# _version=3\n\nbackend a\n  balance first\n  server s1 h:1 # mine\n\n# about b\nbackend b\n  mode tcp\n";

    fn server(backend: &str, name: &str) -> Place {
        SectionId::new("backend", backend).place(Extent::Line(LineId {
            keyword: "server",
            name: name.into(),
        }))
    }

    #[test]
    fn edits_touch_only_their_object() {
        let mut document = Document::parse(&FILE.replace('\n', "\r\n"));
        assert_eq!(document.to_string(), FILE);
        document.put(&server("a", "s2"), &["  server s2 h:2".into()]);
        document.put(&server("missing", "s3"), &["  server s3 h:3".into()]);
        document.put(
            &SectionId::new("backend", "a").into(),
            &["backend a".into(), "  mode http".into()],
        );
        document.put(&SectionId::new("backend", "b").into(), &[]);
        assert_eq!(
            document.to_string(),
            "# _version=3\n\nbackend a\n  mode http\n  server s1 h:1 # mine\n  server s2 h:2\n"
        );
        assert_eq!(document.places().nth(5), Some(server("a", "s2")));
    }

    #[test]
    fn a_bind_goes_by_its_name_or_else_its_address() {
        let document = Document::parse("frontend f\n\tbind *:80\n\tbind :443 ssl name tls\n");
        let binds = document
            .section(&SectionId::new("frontend", "f"))
            .unwrap()
            .named_lines("bind");
        assert_eq!(
            binds.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
            ["*:80", "tls"]
        );
    }

    #[test]
    fn a_name_may_look_like_a_keyword() {
        let document =
            Document::parse("defaults from a\nlisten from from a\n  bind name name web\n");
        assert_eq!(
            document
                .places()
                .map(|place| place.name().to_owned())
                .collect::<Vec<_>>(),
            ["unnamed_defaults_1", "from", "web"]
        );
    }

    #[test]
    fn a_byte_order_mark_does_not_hide_the_first_section() {
        assert_eq!(
            Document::parse("\u{feff}backend a\n")
                .names("backend")
                .collect::<Vec<_>>(),
            ["a"]
        );
    }
}
