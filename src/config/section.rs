//! The lines of one section, and edits that leave every other line where it is.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::comments;
use super::directive::{in_block, is_block_start, is_rule, runs};
use super::header::Header;
use super::place::{Image, LineId, SectionId};
use super::words::{self, has_keyword, keyword_of};
use super::{keywords, rules};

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
    /// Whether a new named line can simply go last. Working that out takes a pass over all lines.
    has_plain_end: OnceLock<bool>,
}

/// The kinds of line that are replaced together.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Setting,
    Named,
    Rule,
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

/// The name of a line that is an object of its own in a section with this keyword.
pub(super) fn line_id(section: &str, line: &str) -> Option<LineId> {
    let keywords = named_keywords(section);
    let keyword = *keywords.iter().find(|keyword| has_keyword(line, keyword))?;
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

impl Section {
    /// `lines` starts with the header. With none, the section does not exist.
    pub(super) fn new(id: SectionId, above: Vec<String>, mut lines: Vec<String>) -> Section {
        comments::reattach_marks(&mut lines);
        let mut section = Section {
            id,
            above,
            ..Section::default()
        };
        section.put_all(lines);
        section
    }

    /// The header, then the body.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().flatten().map(String::as_str)
    }

    /// The blank lines and comments that lead up to the header.
    pub(super) fn above(&self) -> &[String] {
        &self.above
    }

    pub(super) fn exists(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Its header. The lines above the first section have none.
    pub fn header(&self) -> Option<Header<'_>> {
        Header::parse(self.lines().next()?)
    }

    /// The servers, binds, rules and other lines that are objects of their own.
    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.classified()
            .filter(|(class, _)| *class != Class::Setting)
            .map(|(_, line)| line)
    }

    /// The first line whose keyword HAProxy is not known to take here. It may start another
    /// section.
    pub fn first_unknown_line(&self) -> Option<&str> {
        self.lines()
            .skip(1)
            .find(|line| !keywords::is_known(&self.id.keyword, line))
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
            .filter_map(|(id, _)| Some((id.name.as_str(), self.line(id)?)))
            .collect()
    }

    pub(super) fn line(&self, id: &LineId) -> Option<&str> {
        self.lines.get(*self.named.get(id)?)?.as_deref()
    }

    /// The next line with the same keyword.
    pub(super) fn successor(&self, id: &LineId) -> Option<&str> {
        let below = self.lines.get(self.named.get(id)? + 1..)?;
        below
            .iter()
            .flatten()
            .map(String::as_str)
            .find(|line| has_keyword(line, id.keyword))
    }

    /// Which named line this is, if it is one in such a section.
    pub fn line_id(&self, line: &str) -> Option<LineId> {
        line_id(&self.id.keyword, line)
    }

    /// A line in the API's verbatim block has its place in its list like any other.
    fn classified(&self) -> impl Iterator<Item = (Class, &str)> {
        self.lines().map(move |line| {
            let class = match keyword_of(line) {
                keyword if is_rule(keyword) => Class::Rule,
                keyword if named_keywords(&self.id.keyword).contains(&keyword) => Class::Named,
                _ => Class::Setting,
            };
            (class, line)
        })
    }

    fn of_class(&self, wanted: Class) -> impl Iterator<Item = &str> {
        self.classified()
            .filter(move |(class, _)| *class == wanted)
            .map(|(_, line)| line)
    }

    pub(super) fn settings(&self) -> Image {
        self.of_class(Class::Setting).map(str::to_owned).collect()
    }

    pub(super) fn rules(&self) -> Image {
        self.of_class(Class::Rule).map(str::to_owned).collect()
    }

    pub(super) fn group(&self, name: &str) -> Image {
        self.of_class(Class::Rule)
            .filter(|line| rules::is_marked(line, name))
            .map(str::to_owned)
            .collect()
    }

    pub(super) fn put_settings(&mut self, image: &[String]) {
        self.replace(
            |class, _| class == Class::Setting,
            &image.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }

    pub(super) fn put_rules(&mut self, image: &[String]) {
        let old = self.rules();
        let lists: BTreeSet<&str> = old
            .iter()
            .chain(image)
            .map(|line| keyword_of(line))
            .collect();
        // HAProxy numbers captures in the file's order, and the API writes `tcp-request` lines
        // above `http-request` lines. So the former find their place before the latter get any new
        // ones.
        let (early, late): (Vec<&str>, Vec<&str>) = lists
            .into_iter()
            .partition(|keyword| *keyword == "tcp-request");
        for keyword in early.into_iter().chain(late) {
            let new = rules::list(image, keyword);
            if rules::list(&old, keyword) != new {
                let is_in_list =
                    |class, line: &str| class == Class::Rule && has_keyword(line, keyword);
                self.replace(
                    is_in_list,
                    &new.into_iter().map(String::as_str).collect::<Vec<_>>(),
                );
                if keyword == "acl" {
                    self.lift_acls(&old);
                }
            }
        }
    }

    /// Moves the ACLs of groups, and those that are not among the `old` lines, out of the verbatim
    /// block. The block stands below most rules, and a rule can use only an ACL above it. An ACL
    /// under an `.if` stays there.
    fn lift_acls(&mut self, old: &[String]) {
        let lines = Vec::from_iter(in_block(self.lines()));
        let Some(block_start) = lines.iter().position(|(is_inside, _)| *is_inside) else {
            return;
        };
        let (mut lifted, mut kept) = (Vec::new(), Vec::new());
        for run in runs(&lines, |(_, line)| line) {
            let is_ours =
                |line| rules::group_of(line).is_some() || !old.iter().any(|it| it == line);
            match run {
                [(true, line)] if has_keyword(line, "acl") && is_ours(line) => lifted.push(*line),
                _ => kept.extend(run.iter().map(|(_, line)| *line)),
            }
        }
        let position = self
            .position_for(&kept, block_start, "acl")
            .min(block_start);
        kept.splice(position..position, lifted);
        self.put_all(kept.into_iter().map(str::to_owned).collect());
    }

    pub(super) fn put_line(
        &mut self,
        id: &LineId,
        text: Option<&String>,
        successor: Option<&String>,
    ) {
        if let Some(slot) = self.named.get(id).and_then(|at| self.lines.get_mut(*at)) {
            *slot = text.cloned();
            return;
        }
        let Some(text) = text else { return };
        let has_plain_end = *self.has_plain_end.get_or_init(|| {
            let lines: Vec<&str> = self.lines().collect();
            self.position_for(&lines, lines.len(), "server") == lines.len()
        });
        if has_plain_end && successor.is_none() && id.keyword != "server-template" {
            return self.push(text.clone());
        }
        let mut lines: Vec<&str> = self.lines().collect();
        let successor = successor.and_then(|line| self.line(&self.line_id(line)?));
        let position = match lines.iter().position(|line| Some(*line) == successor) {
            Some(at) => self.position_above(&lines, at),
            None => self.position_for(&lines, lines.len(), id.keyword),
        };
        lines.insert(position, text);
        self.put_all(lines.into_iter().map(str::to_owned).collect());
    }

    /// Makes `new` the lines that `is_chosen` picks. Those that stay keep their exact place, so
    /// they stay under the same conditions and on the same side of every other line.
    fn replace(&mut self, is_chosen: impl Fn(Class, &str) -> bool, new: &[&str]) {
        let lines: Vec<&str> = self.lines().collect();
        let chosen = self
            .classified()
            .enumerate()
            .filter(|(_, (class, line))| is_chosen(*class, line));
        let (positions, old): (Vec<usize>, Vec<&str>) =
            chosen.map(|(at, (_, line))| (at, line)).unzip();

        let mut removed: HashSet<usize> = HashSet::new();
        let mut inserted: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
        for step in capture_diff_slices(Algorithm::Patience, &old, new) {
            let (tag, old_range, new_range) = step.as_tag_tuple();
            if tag == DiffTag::Equal {
                continue;
            }
            let replaced = positions.get(old_range.clone()).unwrap_or_default();
            removed.extend(replaced);
            let mut previous = old_range
                .start
                .checked_sub(1)
                .and_then(|index| positions.get(index))
                .map(|at| at + 1);
            // Each search passes over all lines, so a long run of one keyword shares one.
            let mut searched: HashMap<&str, usize> = HashMap::new();
            for line in new.get(new_range).unwrap_or_default() {
                let keyword = keyword_of(line);
                let at = *searched.entry(keyword).or_insert_with(|| {
                    let has_same_keyword =
                        |at: &&usize| lines.get(**at).is_some_and(|old| has_keyword(old, keyword));
                    match (
                        replaced.iter().find(has_same_keyword),
                        previous,
                        positions.first(),
                    ) {
                        (Some(at), ..) => *at,
                        (None, Some(after), _) => self.position_for(&lines, after, keyword),
                        (None, None, Some(first)) => self.position_above(&lines, *first),
                        (None, None, None) => self.position_for(&lines, lines.len(), keyword),
                    }
                });
                previous = previous.max(Some(at));
                inserted.entry(at).or_default().push(line);
            }
        }

        let mut result = Vec::new();
        for at in 0..=lines.len() {
            result.extend(inserted.remove(&at).into_iter().flatten());
            result.extend(lines.get(at).filter(|_| !removed.contains(&at)));
        }
        self.put_all(result.into_iter().map(str::to_owned).collect());
    }

    /// The positions at which a new line surely belongs to this section and always applies: outside
    /// every `.if`, and above any line that may start a section of an unknown kind.
    fn safe_positions(&self, lines: &[&str]) -> Vec<usize> {
        let (mut positions, mut depth) = (vec![lines.len().min(1)], 0_usize);
        for (at, line) in lines.iter().enumerate().skip(1) {
            match keyword_of(line) {
                ".if" => depth += 1,
                ".endif" if depth > 0 => depth -= 1,
                // These end the condition that the section itself stands under.
                ".endif" | ".else" | ".elif" if depth == 0 => break,
                _ if !keywords::is_known(&self.id.keyword, line) => break,
                _ => {}
            }
            if depth == 0 {
                positions.push(at + 1);
            }
        }
        positions
    }

    /// Where a new line goes that belongs at `wanted`, or just below any condition around that.
    fn position_for(&self, lines: &[&str], wanted: usize, keyword: &str) -> usize {
        let is_http_capture = |line: &&str| {
            has_keyword(line, "http-request") && words::split(line).words.get(1) == Some(&"capture")
        };
        // Above a capture that is there already, a new one would take its number. Below it, the
        // file check sees the API swap the two, and refuses.
        let precedes_http = keyword == "tcp-request" && !lines.iter().any(is_http_capture);
        let must_precede = |line: &&str| match keyword {
            "tcp-request" => precedes_http && has_keyword(line, "http-request"),
            "acl" => is_rule(keyword_of(line)) && !has_keyword(line, "acl") || is_block_start(line),
            "default-server" | "default-bind" => {
                named_keywords(&self.id.keyword).contains(&keyword_of(line))
            }
            // The API writes a backend's servers above its templates in any case.
            "server" => self.id.keyword == "backend" && has_keyword(line, "server-template"),
            _ => false,
        };
        // A line that follows another of its list keeps that order, wherever the other one stands.
        let previous = wanted.checked_sub(1).and_then(|at| lines.get(at));
        let continues_list =
            keyword != "server" && previous.is_some_and(|line| has_keyword(line, keyword));
        if let Some(limit) = lines
            .iter()
            .take(wanted)
            .position(must_precede)
            .filter(|_| !continues_list)
        {
            return self.position_above(lines, limit);
        }
        let safe = self.safe_positions(lines);
        let below = safe.iter().find(|at| **at >= wanted).copied();
        below
            .or(continues_list.then_some(wanted))
            .or(safe.last().copied())
            .unwrap_or(wanted)
    }

    /// The last safe position that is not below `limit`.
    fn position_above(&self, lines: &[&str], limit: usize) -> usize {
        self.safe_positions(lines)
            .into_iter()
            .rfind(|at| *at <= limit)
            .unwrap_or(limit)
    }

    fn put_all(&mut self, lines: Vec<String>) {
        self.lines.clear();
        self.named.clear();
        self.has_plain_end.take();
        lines.into_iter().for_each(|line| self.push(line));
    }

    fn push(&mut self, line: String) {
        if let Some(id) = self.line_id(&line) {
            self.named.entry(id).or_insert(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    /// Where a named line stands among all lines.
    pub(super) fn position_of(&self, id: &LineId) -> Option<usize> {
        self.named
            .get(id)
            .copied()
            .filter(|_| self.line(id).is_some())
    }

    pub(super) fn swap(&mut self, one: &LineId, other: &LineId) {
        if let Some((here, there)) = self.position_of(one).zip(self.position_of(other)) {
            self.lines.swap(here, there);
            self.named.insert(one.clone(), there);
            self.named.insert(other.clone(), here);
        }
    }

    /// Moves each of the lines `added` above the older line with the next higher rank. Lines
    /// without a rank stay where they are.
    pub(super) fn align<Rank: Clone + Ord>(
        &mut self,
        added: &HashSet<&LineId>,
        rank_of: impl Fn(&LineId) -> Option<Rank>,
    ) {
        // Each map leads from a line's rank to its position.
        let by_rank = |is_added: bool| -> BTreeMap<Rank, usize> {
            let chosen = self
                .named
                .keys()
                .filter(|id| added.contains(id) == is_added);
            chosen
                .filter_map(|id| Some((rank_of(id)?, self.position_of(id)?)))
                .collect()
        };
        let (new, old) = (by_rank(true), by_rank(false));
        let Some(&end) = new.values().min() else {
            return;
        };
        let mut targets: HashMap<usize, (usize, usize)> = HashMap::new();
        for (order, (rank, at)) in new.into_iter().enumerate() {
            let successor = old.range(rank..).next().map_or(end, |(_, at)| *at);
            targets.insert(at, (successor, order));
        }
        let sort_key = |at: usize| targets.get(&at).copied().unwrap_or((at, usize::MAX));
        if !(0..self.lines.len()).is_sorted_by_key(sort_key) {
            let mut lines: Vec<_> = std::mem::take(&mut self.lines)
                .into_iter()
                .enumerate()
                .collect();
            lines.sort_by_key(|(at, _)| sort_key(*at));
            self.put_all(lines.into_iter().filter_map(|(_, line)| line).collect());
        }
    }
}
