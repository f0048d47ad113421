//! A whole file as sections of lines, which can be edited with every other line left as it is.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::place::RULES;
use super::section::{from_position, keyword_of};
use super::{Image, LineId, Place, Section, SectionId, rules, words};

const SECTION_KEYWORDS: &[&str] = &[
    "acme",
    "backend",
    "cache",
    "crt-store",
    "defaults",
    "fcgi-app",
    "frontend",
    "global",
    "healthcheck",
    "http-errors",
    "listen",
    "log-forward",
    "log-profile",
    "mailers",
    "peers",
    "program",
    "resolvers",
    "ring",
    "traces",
    "userlist",
];

/// A configuration file. `to_string` gives it back, with LF line ends and no byte order mark.
#[derive(Clone, Debug, Default)]
pub struct Document {
    sections: Vec<Section>,
    by_id: HashMap<SectionId, usize>,
}

impl Document {
    /// Reads any text: a line that means nothing here is kept in its section.
    pub fn parse(text: &str) -> Document {
        let mut document = Document::default();
        let mut current = Section::default();
        let mut anonymous = 0;
        for line in text.trim_start_matches('\u{feff}').lines() {
            let keyword = keyword_of(line);
            if SECTION_KEYWORDS.contains(&keyword) {
                let header = words::split(line).words;
                let name = match header.get(1).filter(|_| from_position(&header) != Some(1)) {
                    Some(name) => words::unquote_word(name).into_owned(),
                    None if keyword == "defaults" => {
                        anonymous += 1;
                        format!("unnamed_defaults_{anonymous}")
                    }
                    None => String::new(),
                };
                let leads_in = |line: &&Option<String>| {
                    line.as_ref()
                        .is_some_and(|line| line.is_empty() || line.starts_with('#'))
                };
                let count = current.lines.iter().rev().take_while(leads_in).count();
                // The comments that open the file hold its version, and belong to no section.
                let count = if current.id.keyword.is_empty() {
                    0
                } else {
                    count
                };
                let above = current
                    .lines
                    .drain(current.lines.len() - count..)
                    .flatten()
                    .collect();
                let next = Section {
                    id: SectionId {
                        keyword: keyword.to_owned(),
                        name,
                    },
                    above,
                    ..Section::default()
                };
                document.push(std::mem::replace(&mut current, next));
            }
            current.push(line.to_owned());
        }
        document.push(current);
        document
    }

    fn push(&mut self, section: Section) {
        self.by_id.insert(section.id.clone(), self.sections.len());
        self.sections.push(section);
    }

    /// Every section, in the file's order.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections
            .iter()
            .filter(|section| !section.lines.is_empty())
    }

    /// The names of the sections with this keyword.
    pub fn names<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        self.sections()
            .filter(move |section| section.id.keyword == keyword)
            .map(|section| section.id.name.as_str())
    }

    /// The section with this id; the last one if the file repeats it.
    pub fn section(&self, id: &SectionId) -> Option<&Section> {
        self.sections
            .get(*self.by_id.get(id)?)
            .filter(|section| !section.lines.is_empty())
    }

    /// The lines of the object at `place`.
    pub fn image(&self, place: &Place) -> Image {
        let Some(section) = self.section(&place.section) else {
            return Image::new();
        };
        match &place.line {
            Some(_) if place.is_all_rules() => section.rules(),
            Some(id) if id.keyword == RULES => section.group(&id.name),
            Some(id) => section
                .named
                .get(id)
                .and_then(|at| section.lines.get(*at)?.clone())
                .into_iter()
                .collect(),
            None => section
                .lines()
                .filter(|line| !section.is_child(line))
                .map(str::to_owned)
                .collect(),
        }
    }

    /// Moves each of the lines `added` to a section above the first older line that follows it in `model`.
    pub fn align(&mut self, id: &SectionId, added: &HashSet<&LineId>, model: &Document) {
        let section = self.by_id.get(id).and_then(|at| self.sections.get_mut(*at));
        if let Some((section, model)) = section.zip(model.section(id)) {
            section.align(added, model);
        }
    }

    /// Makes `image` the object at `place`. A removed section takes its children with it.
    /// A line whose section is missing is not written.
    pub fn put(&mut self, place: &Place, image: &[String]) {
        if place.line.is_none() && !self.by_id.contains_key(&place.section) {
            self.push(Section {
                id: place.section.clone(),
                ..Section::default()
            });
        }
        let Some(section) = self
            .by_id
            .get(&place.section)
            .and_then(|at| self.sections.get_mut(*at))
        else {
            return;
        };
        match &place.line {
            Some(_) if section.lines.is_empty() => {}
            Some(_) if place.is_all_rules() => section.put_rules(image),
            Some(id) if id.keyword == RULES => {
                section.put_rules(&rules::put_group(&section.rules(), &id.name, image))
            }
            Some(id) => section.put_line(id, image.first()),
            None if image.is_empty() => {
                *section = Section {
                    id: place.section.clone(),
                    ..Section::default()
                }
            }
            None => section.put_settings(image),
        }
    }

    /// Every line of the file in order, with its section.
    pub fn lines(&self) -> impl Iterator<Item = (&Section, &str)> {
        self.sections().flat_map(|section| {
            section
                .above
                .iter()
                .map(String::as_str)
                .chain(section.lines())
                .map(move |line| (section, line))
        })
    }

    /// The object that each line belongs to, from line 1 on.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.lines()
            .map(|(section, line)| match rules::group_of(line) {
                Some(group) => Place::rules(&section.id, &group),
                None => Place {
                    section: section.id.clone(),
                    line: section.line_id(line),
                },
            })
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
        Place {
            section: SectionId::new("backend", backend),
            line: Some(LineId {
                keyword: "server",
                name: name.into(),
            }),
        }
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
