//! A whole file as sections of lines, which can be edited with every other line left as it is.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use super::{is_rule, rules, words};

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

/// Stands for a keyword in the id of a group of rules.
const RULES: &str = "rule group";

/// Which section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SectionId {
    /// Such as `backend`. Empty for the lines above the first section.
    pub keyword: String,
    /// Anonymous `defaults` go by the names that the API gives them.
    pub name: String,
}

/// Which named line of a section, or which group of its rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineId {
    /// Such as `server`.
    pub keyword: &'static str,
    /// A bind without a name goes by its address.
    pub name: String,
}

/// Where one object stands: a named line, or a section's own settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The section itself, or the line's parent.
    pub section: SectionId,
    /// `None` for the section itself.
    pub line: Option<LineId>,
}

/// The lines of one object; none if it does not exist. A section's are its header and its own settings.
pub type Image = Vec<String>;

/// One section.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Its keyword and name.
    pub id: SectionId,
    /// The blank lines and comments above the header, which go when the section goes.
    above: Vec<String>,
    /// The header, then the body. A removed line leaves `None`, so that `named` stays right.
    lines: Vec<Option<String>>,
    named: HashMap<LineId, usize>,
}

/// A configuration file. `to_string` gives it back, with LF line ends and no byte order mark.
#[derive(Clone, Debug, Default)]
pub struct Document {
    sections: Vec<Section>,
    by_id: HashMap<SectionId, usize>,
}

impl SectionId {
    /// The section that starts with these two words.
    pub fn new(keyword: &str, name: &str) -> Self {
        SectionId { keyword: keyword.to_owned(), name: name.to_owned() }
    }
}

impl Place {
    /// The ACLs and rules of a section that are marked with `group`; all of them if that is empty.
    pub fn rules(section: &SectionId, group: &str) -> Place {
        Place { section: section.clone(), line: Some(LineId { keyword: RULES, name: group.to_owned() }) }
    }

    fn is_all_rules(&self) -> bool {
        self.keyword() == RULES && self.name().is_empty()
    }

    /// Whether a line can belong to both.
    pub fn overlaps(&self, other: &Place) -> bool {
        let within =
            |all: &Place, part: &Place| all.is_all_rules() && part.keyword() == RULES && all.section == part.section;
        self == other || within(self, other) || within(other, self)
    }

    /// The name of the object that stands here.
    pub fn name(&self) -> &str {
        self.line.as_ref().map_or(&self.section.name, |line| &line.name)
    }

    /// The keyword of the object that stands here.
    pub fn keyword(&self) -> &str {
        self.line.as_ref().map_or(&self.section.keyword, |line| line.keyword)
    }
}

impl From<SectionId> for Place {
    fn from(section: SectionId) -> Self {
        Place { section, line: None }
    }
}

pub(super) fn keyword_of(line: &str) -> &str {
    let line = line.trim_start_matches(words::is_blank);
    line.bytes().position(ends_keyword).and_then(|end| line.get(..end)).unwrap_or(line)
}

/// The same as comparing with [`keyword_of`], but it mostly stops at the first letter.
pub(super) fn has_keyword(line: &str, keyword: &str) -> bool {
    let rest = line.trim_start_matches(words::is_blank).strip_prefix(keyword);
    rest.is_some_and(|rest| rest.bytes().next().is_none_or(ends_keyword))
}

fn ends_keyword(byte: u8) -> bool {
    byte == b'#' || words::is_blank(byte.into())
}

/// Where a header's `from` is. Anywhere else, that word is the section's name.
pub(super) fn from_position(header: &[&str]) -> Option<usize> {
    match header {
        ["defaults", "from", _] => Some(1),
        _ => header.iter().skip(2).position(|word| *word == "from").map(|at| at + 2),
    }
}

/// The keywords of the lines that are objects with a name, in a section of this kind.
fn named_keywords(section: &str) -> &'static [&'static str] {
    match section {
        "backend" | "frontend" | "listen" | "ring" => &["server", "bind", "server-template"],
        "peers" => &["server", "bind", "peer", "table"],
        "log-forward" => &["bind", "dgram-bind"],
        "resolvers" => &["nameserver"],
        "userlist" => &["user", "group"],
        "mailers" => &["mailer"],
        "crt-store" => &["load"],
        _ => &[],
    }
}

impl Section {
    fn line_id(&self, line: &str) -> Option<LineId> {
        let keyword = *named_keywords(&self.id.keyword).iter().find(|keyword| has_keyword(line, keyword))?;
        let words = words::split(line).words;
        let after = |label, from| words.iter().skip(from).skip_while(|word| **word != label).nth(1);
        let name = match keyword {
            "bind" | "dgram-bind" => after("name", 2).or(words.get(1)),
            "load" => after("crt", 1),
            _ => words.get(1),
        };
        Some(LineId { keyword, name: words::unquote_word(name?).into_owned() })
    }

    /// Whether a line is an object of its own, and not a setting of the section.
    fn is_child(&self, line: &str) -> bool {
        named_keywords(&self.id.keyword).contains(&keyword_of(line)) || is_rule(keyword_of(line))
    }

    fn rules(&self) -> Image {
        self.lines().filter(|line| is_rule(keyword_of(line))).map(str::to_owned).collect()
    }

    fn group(&self, name: &str) -> Image {
        self.lines()
            .filter(|line| rules::is_marked(line, name) && is_rule(keyword_of(line)))
            .map(str::to_owned)
            .collect()
    }

    /// Each list that changes stays where it was. ACLs go above all rules, since a rule can use only those above it.
    fn put_rules(&mut self, image: &[String]) {
        let old = self.rules();
        let mut lines: Vec<String> = self.lines().map(str::to_owned).collect();
        for keyword in old.iter().chain(image).map(|line| keyword_of(line)).collect::<BTreeSet<_>>() {
            let new = rules::list(image, keyword);
            if rules::list(&old, keyword) == new {
                continue;
            }
            let end = match keyword {
                "acl" => lines.iter().position(|line| is_rule(keyword_of(line))),
                _ => lines.iter().rposition(|line| has_keyword(line, keyword)),
            };
            let at = lines.iter().take(end.unwrap_or(lines.len())).filter(|line| !has_keyword(line, keyword)).count();
            lines.retain(|line| !has_keyword(line, keyword));
            lines.splice(at..at, new.into_iter().cloned());
        }
        self.put_all(lines);
    }

    fn put_all(&mut self, lines: Vec<String>) {
        self.lines.clear();
        self.named.clear();
        lines.into_iter().for_each(|line| self.push(line));
    }

    /// The header, then the body.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().flatten().map(String::as_str)
    }

    /// The servers, binds and rules.
    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.lines().filter(|line| self.is_child(line))
    }

    /// The names and text of the lines with this keyword, in the file's order.
    pub fn named_lines(&self, keyword: &str) -> Vec<(&str, &str)> {
        let mut found: Vec<_> = self.named.iter().filter(|(id, _)| id.keyword == keyword).collect();
        found.sort_unstable_by_key(|(_, at)| **at);
        found.into_iter().filter_map(|(id, at)| Some((id.name.as_str(), self.lines.get(*at)?.as_deref()?))).collect()
    }

    fn push(&mut self, line: String) {
        if let Some(id) = self.line_id(&line) {
            self.named.entry(id).or_insert(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    fn put_line(&mut self, id: &LineId, text: Option<&String>) {
        match self.named.get(id).and_then(|at| self.lines.get_mut(*at)) {
            Some(slot) => *slot = text.cloned(),
            None => text.into_iter().for_each(|text| self.push(text.clone())),
        }
    }

    fn align(&mut self, added: &HashSet<&LineId>, model: &Section) {
        // Positions here by position in the model, which stands for a rank.
        let ranked = |new: bool| -> BTreeMap<usize, usize> {
            let alike = self.named.iter().filter(|(id, _)| added.iter().take(1).any(|one| one.keyword == id.keyword));
            let chosen = alike.filter(|(id, _)| added.contains(id) == new);
            chosen.filter_map(|(id, at)| Some((*model.named.get(id)?, *at))).collect()
        };
        let (new, old) = (ranked(true), ranked(false));
        let Some(&end) = new.values().min() else { return };
        let place = |(rank, at): (&usize, &usize)| (*at, (old.range(rank..).next().map_or(end, |(_, at)| *at), *rank));
        let places: HashMap<usize, (usize, usize)> = new.iter().map(place).collect();
        let key = |at: usize| places.get(&at).copied().unwrap_or((at, usize::MAX));
        if !(0..self.lines.len()).is_sorted_by_key(key) {
            let mut lines: Vec<_> = std::mem::take(&mut self.lines).into_iter().enumerate().collect();
            lines.sort_by_key(|(at, _)| key(*at));
            self.put_all(lines.into_iter().filter_map(|(_, line)| line).collect());
        }
    }

    /// Settings go above the children, since a `default-server` reaches only the servers below it.
    fn put_settings(&mut self, image: &[String]) {
        self.put_all(image.iter().cloned().chain(self.children().map(str::to_owned)).collect());
    }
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
                let leads_in =
                    |line: &&Option<String>| line.as_ref().is_some_and(|line| line.is_empty() || line.starts_with('#'));
                let count = current.lines.iter().rev().take_while(leads_in).count();
                // The comments that open the file hold its version, and belong to no section.
                let count = if current.id.keyword.is_empty() { 0 } else { count };
                let above = current.lines.drain(current.lines.len() - count..).flatten().collect();
                let next = Section { id: SectionId { keyword: keyword.to_owned(), name }, above, ..Section::default() };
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
        self.sections.iter().filter(|section| !section.lines.is_empty())
    }

    /// The names of the sections with this keyword.
    pub fn names<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        self.sections().filter(move |section| section.id.keyword == keyword).map(|section| section.id.name.as_str())
    }

    /// The section with this id; the last one if the file repeats it.
    pub fn section(&self, id: &SectionId) -> Option<&Section> {
        self.sections.get(*self.by_id.get(id)?).filter(|section| !section.lines.is_empty())
    }

    /// The lines of the object at `place`.
    pub fn image(&self, place: &Place) -> Image {
        let Some(section) = self.section(&place.section) else { return Image::new() };
        match &place.line {
            Some(_) if place.is_all_rules() => section.rules(),
            Some(id) if id.keyword == RULES => section.group(&id.name),
            Some(id) => section.named.get(id).and_then(|at| section.lines.get(*at)?.clone()).into_iter().collect(),
            None => section.lines().filter(|line| !section.is_child(line)).map(str::to_owned).collect(),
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
            self.push(Section { id: place.section.clone(), ..Section::default() });
        }
        let Some(section) = self.by_id.get(&place.section).and_then(|at| self.sections.get_mut(*at)) else { return };
        match &place.line {
            Some(_) if section.lines.is_empty() => {}
            Some(_) if place.is_all_rules() => section.put_rules(image),
            Some(id) if id.keyword == RULES => section.put_rules(&rules::put_group(&section.rules(), &id.name, image)),
            Some(id) => section.put_line(id, image.first()),
            None if image.is_empty() => *section = Section { id: place.section.clone(), ..Section::default() },
            None => section.put_settings(image),
        }
    }

    /// Every line of the file in order, with its section.
    pub fn lines(&self) -> impl Iterator<Item = (&Section, &str)> {
        self.sections().flat_map(|section| {
            section.above.iter().map(String::as_str).chain(section.lines()).map(move |line| (section, line))
        })
    }

    /// The object that each line belongs to, from line 1 on.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.lines().map(|(section, line)| match rules::group_of(line) {
            Some(group) => Place::rules(&section.id, &group),
            None => Place { section: section.id.clone(), line: section.line_id(line) },
        })
    }
}

impl fmt::Display for Document {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.lines().try_for_each(|(_, line)| writeln!(out, "{line}"))
    }
}

impl fmt::Display for SectionId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.name.is_empty() {
            write!(out, "{}", self.keyword)
        } else {
            write!(out, "{} {:?}", self.keyword, self.name)
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.line {
            Some(_) if self.is_all_rules() => write!(out, "rules of {}", self.section),
            Some(line) => write!(out, "{} {:?} in {}", line.keyword, line.name, self.section),
            None => self.section.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "# _version=3\n\nbackend a\n  balance first\n  server s1 h:1 # mine\n\n# about b\nbackend b\n  mode tcp\n";

    fn server(backend: &str, name: &str) -> Place {
        Place {
            section: SectionId::new("backend", backend),
            line: Some(LineId { keyword: "server", name: name.into() }),
        }
    }

    #[test]
    fn edits_touch_only_their_object() {
        let mut document = Document::parse(&FILE.replace('\n', "\r\n"));
        assert_eq!(document.to_string(), FILE);
        document.put(&server("a", "s2"), &["  server s2 h:2".into()]);
        document.put(&server("missing", "s3"), &["  server s3 h:3".into()]);
        document.put(&SectionId::new("backend", "a").into(), &["backend a".into(), "  mode http".into()]);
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
        let binds = document.section(&SectionId::new("frontend", "f")).unwrap().named_lines("bind");
        assert_eq!(binds.iter().map(|(name, _)| *name).collect::<Vec<_>>(), ["*:80", "tls"]);
    }

    #[test]
    fn a_name_may_look_like_a_keyword() {
        let document = Document::parse("defaults from a\nlisten from from a\n  bind name name web\n");
        assert_eq!(
            document.places().map(|place| place.name().to_owned()).collect::<Vec<_>>(),
            ["unnamed_defaults_1", "from", "web"]
        );
    }

    #[test]
    fn a_byte_order_mark_does_not_hide_the_first_section() {
        assert_eq!(Document::parse("\u{feff}backend a\n").names("backend").collect::<Vec<_>>(), ["a"]);
    }
}
