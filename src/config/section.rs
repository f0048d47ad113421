//! The lines of one section.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Image, LineId, SectionId, is_rule, rules, words};

/// One section.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Its keyword and name.
    pub id: SectionId,
    /// The blank lines and comments above the header, which go when the section goes.
    pub(super) above: Vec<String>,
    /// The header, then the body. A removed line leaves `None`, so that `named` stays right.
    pub(super) lines: Vec<Option<String>>,
    pub(super) named: HashMap<LineId, usize>,
}

pub(super) fn keyword_of(line: &str) -> &str {
    let line = line.trim_start_matches(words::is_blank);
    line.bytes()
        .position(ends_keyword)
        .and_then(|end| line.get(..end))
        .unwrap_or(line)
}

/// The same as comparing with [`keyword_of`], but it mostly stops at the first letter.
pub(super) fn has_keyword(line: &str, keyword: &str) -> bool {
    let rest = line
        .trim_start_matches(words::is_blank)
        .strip_prefix(keyword);
    rest.is_some_and(|rest| rest.bytes().next().is_none_or(ends_keyword))
}

fn ends_keyword(byte: u8) -> bool {
    byte == b'#' || words::is_blank(byte.into())
}

/// Where a header's `from` is. Anywhere else, that word is the section's name.
pub(super) fn from_position(header: &[&str]) -> Option<usize> {
    match header {
        ["defaults", "from", _] => Some(1),
        _ => header
            .iter()
            .skip(2)
            .position(|word| *word == "from")
            .map(|at| at + 2),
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
    pub(super) fn line_id(&self, line: &str) -> Option<LineId> {
        let keyword = *named_keywords(&self.id.keyword)
            .iter()
            .find(|keyword| has_keyword(line, keyword))?;
        let words = words::split(line).words;
        let after = |label, from| {
            words
                .iter()
                .skip(from)
                .skip_while(|word| **word != label)
                .nth(1)
        };
        let name = match keyword {
            "bind" | "dgram-bind" => after("name", 2).or(words.get(1)),
            "load" => after("crt", 1),
            _ => words.get(1),
        };
        Some(LineId {
            keyword,
            name: words::unquote_word(name?).into_owned(),
        })
    }

    /// Whether a line is an object of its own, and not a setting of the section.
    pub(super) fn is_child(&self, line: &str) -> bool {
        named_keywords(&self.id.keyword).contains(&keyword_of(line)) || is_rule(keyword_of(line))
    }

    pub(super) fn rules(&self) -> Image {
        self.lines()
            .filter(|line| is_rule(keyword_of(line)))
            .map(str::to_owned)
            .collect()
    }

    pub(super) fn group(&self, name: &str) -> Image {
        self.lines()
            .filter(|line| rules::is_marked(line, name) && is_rule(keyword_of(line)))
            .map(str::to_owned)
            .collect()
    }

    /// Each list that changes stays where it was. ACLs go above all rules, since a rule can use only those above it.
    pub(super) fn put_rules(&mut self, image: &[String]) {
        let old = self.rules();
        let mut lines: Vec<String> = self.lines().map(str::to_owned).collect();
        for keyword in old
            .iter()
            .chain(image)
            .map(|line| keyword_of(line))
            .collect::<BTreeSet<_>>()
        {
            let new = rules::list(image, keyword);
            if rules::list(&old, keyword) == new {
                continue;
            }
            let end = match keyword {
                "acl" => lines.iter().position(|line| is_rule(keyword_of(line))),
                _ => lines.iter().rposition(|line| has_keyword(line, keyword)),
            };
            let at = lines
                .iter()
                .take(end.unwrap_or(lines.len()))
                .filter(|line| !has_keyword(line, keyword))
                .count();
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
        let mut found: Vec<_> = self
            .named
            .iter()
            .filter(|(id, _)| id.keyword == keyword)
            .collect();
        found.sort_unstable_by_key(|(_, at)| **at);
        found
            .into_iter()
            .filter_map(|(id, at)| Some((id.name.as_str(), self.lines.get(*at)?.as_deref()?)))
            .collect()
    }

    pub(super) fn push(&mut self, line: String) {
        if let Some(id) = self.line_id(&line) {
            self.named.entry(id).or_insert(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    pub(super) fn put_line(&mut self, id: &LineId, text: Option<&String>) {
        match self.named.get(id).and_then(|at| self.lines.get_mut(*at)) {
            Some(slot) => *slot = text.cloned(),
            None => text.into_iter().for_each(|text| self.push(text.clone())),
        }
    }

    pub(super) fn align(&mut self, added: &HashSet<&LineId>, model: &Section) {
        // Positions here by position in the model, which stands for a rank.
        let ranked = |new: bool| -> BTreeMap<usize, usize> {
            let alike = self
                .named
                .iter()
                .filter(|(id, _)| added.iter().take(1).any(|one| one.keyword == id.keyword));
            let chosen = alike.filter(|(id, _)| added.contains(id) == new);
            chosen
                .filter_map(|(id, at)| Some((*model.named.get(id)?, *at)))
                .collect()
        };
        let (new, old) = (ranked(true), ranked(false));
        let Some(&end) = new.values().min() else {
            return;
        };
        let place = |(rank, at): (&usize, &usize)| {
            (
                *at,
                (old.range(rank..).next().map_or(end, |(_, at)| *at), *rank),
            )
        };
        let places: HashMap<usize, (usize, usize)> = new.iter().map(place).collect();
        let key = |at: usize| places.get(&at).copied().unwrap_or((at, usize::MAX));
        if !(0..self.lines.len()).is_sorted_by_key(key) {
            let mut lines: Vec<_> = std::mem::take(&mut self.lines)
                .into_iter()
                .enumerate()
                .collect();
            lines.sort_by_key(|(at, _)| key(*at));
            self.put_all(lines.into_iter().filter_map(|(_, line)| line).collect());
        }
    }

    /// Settings go above the children, since a `default-server` reaches only the servers below it.
    pub(super) fn put_settings(&mut self, image: &[String]) {
        self.put_all(
            image
                .iter()
                .cloned()
                .chain(self.children().map(str::to_owned))
                .collect(),
        );
    }
}
