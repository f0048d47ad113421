//! Lays a section out so that the API keeps its meaning, and reads such a section back.
//!
//! The API sorts a section's lines, drops words that it does not know, and moves `.if` away from
//! its lines. It leaves alone what stands in a section's verbatim block, but its other clients
//! cannot see those lines. So a line goes there only if it is under an `.if`, if the API has been
//! seen to alter it ([`Doubts`]), or if its order counts beside such a line.
//!
//! Only `global`, `defaults`, frontends and backends have a block. Any other section that needs
//! one, and any section that stands under an `.if`, is stored in the block of a disabled backend,
//! its host. A `listen` section needs none, since the API does not parse it.

use std::collections::{HashMap, HashSet};

use super::directive::{
    BLOCK_END, BLOCK_START, directive_of, has_block, in_block, is_block_end, is_block_start,
    is_rule, sense,
};
use super::document::Document;
use super::header::Header;
use super::keywords::{self, ANYTHING, Role};
use super::place::{Extent, Image, SectionId};
use super::section::Section;
use super::source::{HOST_PREFIX, runs};
use super::withheld::opened;
use super::words::{self, has_keyword, keyword_of};
use super::{marks, meaning, rules};

/// The lines that the API has been seen to alter when they are stored plainly.
#[derive(Clone, Debug, Default)]
pub struct Doubts {
    lines: HashMap<SectionId, HashSet<Vec<String>>>,
    /// The sections that were altered even with those lines in their block.
    whole: HashSet<SectionId>,
}

/// A line that has to go into the block and may not be moved. It holds the line's directive.
#[derive(Clone, Debug, PartialEq)]
pub struct Unmovable(pub String);

impl Doubts {
    /// Whether this line of that section has to be stored verbatim.
    pub fn has(&self, section: &SectionId, line: &str) -> bool {
        let doubted = self.lines.get(section);
        self.whole.contains(section) || doubted.is_some_and(|all| all.contains(&sense(line)))
    }

    /// Compares these sections of the `intended` file with what the API has `rendered` of it.
    /// Gives whether there is any new doubt, so that another layout is worth a try.
    pub fn learn<'a>(
        &mut self,
        sections: impl IntoIterator<Item = &'a SectionId>,
        intended: &Document,
        rendered: &Document,
    ) -> bool {
        let mut has_learned = false;
        for id in sections {
            let [meant, found] = [intended, rendered].map(|it| it.section(id).map(read));
            let Some(lines) = meant.and_then(|it| altered(id, &it, &found.unwrap_or_default()))
            else {
                continue;
            };
            let known = self.lines.entry(id.clone()).or_default();
            let count = known.len();
            // A rule goes into the block before it is closed.
            known.extend(lines.into_iter().map(|it| sense(&opened(it))));
            has_learned |= known.len() > count || self.whole.insert(id.clone());
        }
        has_learned
    }
}

/// Whether two versions of a section mean the same. Each starts with its header, which does not
/// count, or with the `.if` that it stands under.
pub fn same_meaning(id: &SectionId, meant: &[&str], found: &[&str]) -> bool {
    if meant
        .first()
        .is_some_and(|line| Header::parse(line).is_none())
    {
        return same_under_condition(meant, found);
    }
    // These lines stay plain whatever stands around them, so their place says nothing.
    let [meant, found] = [meant, found].map(|lines| {
        let mut lines = lines.to_vec();
        let body = lines.get_mut(1..).unwrap_or_default();
        body.sort_by_key(|line| !is_read_by_api(id, line));
        lines
    });
    altered(id, &meant, &found).is_none()
}

/// The sections under one `.if` are always stored verbatim, but for the `from` that a proxy gets.
fn same_under_condition(meant: &[&str], found: &[&str]) -> bool {
    let [meant, found] = [meant, found].map(|lines| {
        let statements = lines
            .iter()
            .copied()
            .filter(|it| !keyword_of(it).is_empty());
        Vec::from_iter(statements)
    });
    let is_same =
        |(meant, found): (&&str, &&str)| match (Header::parse(meant), Header::parse(found)) {
            (Some(meant), Some(found)) if meant.from.is_none() => {
                (meant.keyword, meant.name) == (found.keyword, found.name)
            }
            _ => words::split(meant).words == words::split(found).words,
        };
    meant.len() == found.len() && meant.iter().zip(&found).all(is_same)
}

/// `None` if `found` means what `meant` does. Otherwise the lines of `meant` that are known to be
/// the cause, which may be none.
fn altered<'a>(id: &SectionId, meant: &[&'a str], found: &[&str]) -> Option<Vec<&'a str>> {
    fn statements<'a>(lines: &[&'a str]) -> Vec<&'a str> {
        let body = lines.iter().skip(1).copied();
        body.filter(|it| !keyword_of(it).is_empty()).collect()
    }
    let (meant, found) = (statements(meant), statements(found));
    let words_of = |line| words::split(line).words;
    if meant
        .iter()
        .copied()
        .map(words_of)
        .eq(found.iter().copied().map(words_of))
    {
        return None;
    }
    let as_file =
        |body: &[&str]| Document::parse(&format!("{} x\n{}", id.keyword, body.join("\n")));
    // The header is line 1.
    let numbers = meaning::lines_at_risk(&as_file(&meant), &as_file(&found));
    let line_at = |number: &usize| meant.get(number.checked_sub(2)?).copied();
    let mut causes: Vec<&str> = numbers.iter().flatten().filter_map(line_at).collect();

    // The file check takes no notice of the order of a line's words.
    let [senses_meant, senses_found] =
        [&meant, &found].map(|all| HashSet::<_>::from_iter(all.iter().copied().map(sense)));
    let has_other_words = !senses_found.is_subset(&senses_meant);
    if has_other_words {
        causes.extend(meant.iter().filter(|it| !senses_found.contains(&sense(it))));
    }
    (numbers.is_some() || has_other_words).then_some(causes)
}

/// Whether the API looks for this line in order to reach HAProxy, so that it must stay plain.
pub(super) fn is_read_by_api(id: &SectionId, line: &str) -> bool {
    id.keyword == "global" && matches!(&*directive_of(line), "stats socket" | "master-worker")
}

/// A group's ACLs stay plain, so that they keep their order and all of its rules can use them.
fn is_acl_of_group(line: &str) -> bool {
    has_keyword(line, "acl") && rules::group_of(line).is_some()
}

/// Whether every API writes the lines with this keyword below the block of such a section.
fn stands_below_block(section: &str, keyword: &str) -> bool {
    let is_about_responses = matches!(
        keyword,
        "tcp-response" | "http-response" | "http-after-response"
    );
    match section {
        "frontend" => is_about_responses || matches!(keyword, "use_backend" | "default_backend"),
        "backend" => is_about_responses || matches!(keyword, "server" | "server-template"),
        _ => false,
    }
}

/// One statement, or one `.if` up to its `.endif`, with the comments above it.
struct Unit<'a> {
    comments: Vec<&'a str>,
    lines: &'a [String],
    writes: Vec<String>,
    reads: Vec<String>,
    is_fixed: bool,
    is_in_block: bool,
}

/// The subjects by which a line depends on the ACLs that it names.
fn acls_read_by<'a>(words: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    let is_outside = |word: &&&str| !matches!(**word, "if" | "unless") && !word.contains("acl(");
    let names = words.iter().skip_while(is_outside);
    let names = names.flat_map(|word| word.split(['(', ')', ',', '!']));
    names.map(|name| format!("acl {name}"))
}

impl<'a> Unit<'a> {
    fn keyword(&self) -> &'a str {
        self.lines.first().map_or("", |line| keyword_of(line))
    }

    fn find_subjects(&mut self, section: &str) {
        let is_own =
            |line: &&String| !keyword_of(line).is_empty() && !keyword_of(line).starts_with('.');
        for line in self.lines.iter().filter(is_own) {
            let role = keywords::role_of(section, line, true).unwrap_or_else(Role::unknown);
            let words = words::split(line).words;
            if let ["acl", name, ..] = words.as_slice() {
                self.writes.push(format!("acl {name}"));
            }
            self.writes.extend(role.writes);
            self.reads.extend(role.reads);
            self.reads.extend(acls_read_by(&words));
        }
    }
}

/// The subjects of the lines in a block, each with the position of the last line that has it.
#[derive(Default)]
struct Block {
    written: HashMap<String, usize>,
    read: HashMap<String, usize>,
}

impl Block {
    fn add(&mut self, at: usize, unit: &Unit) {
        for (subjects, known) in [
            (&unit.writes, &mut self.written),
            (&unit.reads, &mut self.read),
        ] {
            for subject in subjects {
                let last = known.entry(subject.clone()).or_default();
                *last = at.max(*last);
            }
        }
    }

    /// The last line of the block that writes what a line with this subject reads.
    fn last_writer(&self, read: &str) -> Option<usize> {
        let is_direct = read.starts_with("acl ") || read == ANYTHING;
        if is_direct {
            return self.written.get(read).copied();
        }
        let writers = self.written.iter();
        let writers = writers.filter(|(written, _)| keywords::affects(written, read));
        writers.map(|(_, at)| *at).max()
    }

    /// Whether the plain line at position `at` would mean something else outside the block.
    fn needs(&self, section: &str, at: usize, unit: &Unit) -> bool {
        let counts = |subject: &&String| !unit.is_fixed || *subject != ANYTHING;
        let writes = || unit.writes.iter().filter(counts);
        let last_rival = writes()
            .filter_map(|it| self.written.get(it).copied())
            .max();
        let reads = unit.reads.iter().filter(counts);
        let last_source = reads.filter_map(|it| self.last_writer(it)).max();
        let last_user = writes().filter_map(|it| self.read.get(it).copied()).max();
        let keyword = unit.keyword();
        let shares_list = last_rival.is_some() && is_rule(keyword) && keyword != "acl";
        if stands_below_block(section, keyword) {
            // A server that cannot be moved may just as well follow those of the block.
            let last = last_rival.max(last_source).max(last_user);
            return shares_list || (!unit.is_fixed && last.is_some_and(|last| last > at));
        }
        // Any other line stands above the block, which is early enough for those that use it.
        let is_used = !unit.is_fixed && (last_user.is_some() || last_rival.is_some());
        shares_list || last_source.is_some() || is_used
    }
}

/// The lines to store for a section that has a block. `lines` start with the header and have no
/// block. `is_doubted` picks the lines that must be kept verbatim, as those under `.if` always are.
/// `is_fixed` picks other owners' lines that no mark would tell apart once they had moved.
pub fn lay_out(
    id: &SectionId,
    lines: &[String],
    is_doubted: impl Fn(&str) -> bool,
    is_fixed: impl Fn(&str) -> bool,
) -> Result<Image, Unmovable> {
    let Some((header, body)) = lines.split_first().filter(|_| has_block(&id.keyword)) else {
        return Ok(lines.to_vec());
    };
    let (mut units, mut comments, mut head) = (Vec::new(), Vec::new(), vec![header.as_str()]);
    for run in runs(body, String::as_str) {
        match run {
            [line] if marks::is_comment_line(line) => head.push(line),
            [line] if keyword_of(line).is_empty() => comments.push(line.as_str()),
            _ => {
                let stays = |it| is_fixed(it) || is_read_by_api(id, it) || is_acl_of_group(it);
                let is_fixed = matches!(run, [it] if stays(it));
                units.push(Unit {
                    comments: std::mem::take(&mut comments),
                    lines: run,
                    writes: Vec::new(),
                    reads: Vec::new(),
                    is_fixed,
                    is_in_block: run.len() > 1
                        || (!is_fixed && run.iter().any(|it| is_doubted(it))),
                });
            }
        }
    }
    if !units.iter().any(|unit| unit.is_in_block) {
        return Ok(lines.to_vec());
    }
    units
        .iter_mut()
        .for_each(|it| it.find_subjects(&id.keyword));
    fill_block(&id.keyword, &mut units)?;

    let (verbatim, plain): (Vec<&Unit>, Vec<&Unit>) = units.iter().partition(|it| it.is_in_block);
    let is_below = |unit: &&Unit| stands_below_block(&id.keyword, unit.keyword());
    let (below, above): (Vec<&Unit>, Vec<&Unit>) = plain.into_iter().partition(is_below);
    fn lines_of<'a>(units: Vec<&'a Unit>) -> impl Iterator<Item = &'a str> {
        let lines = |unit: &'a Unit| unit.lines.iter().map(String::as_str);
        let whole = move |unit: &'a Unit| unit.comments.iter().copied().chain(lines(unit));
        units.into_iter().flat_map(whole)
    }
    let mut image: Image = head
        .into_iter()
        .chain(lines_of(above))
        .map(str::to_owned)
        .collect();
    image.extend(block_of(lines_of(verbatim)));
    image.extend(lines_of(below).chain(comments).map(str::to_owned));
    Ok(image)
}

/// Moves every line into the block whose order counts beside a line that is there.
fn fill_block(section: &str, units: &mut [Unit]) -> Result<(), Unmovable> {
    // An ACL only keeps its rules company, so it stays plain for a line that cannot follow it.
    let fixed = units.iter().filter(|unit| unit.is_fixed);
    let kept_acls: HashSet<String> = fixed.flat_map(|unit| unit.reads.clone()).collect();
    let mut block = Block::default();
    for (at, unit) in units.iter_mut().enumerate() {
        unit.is_fixed |=
            unit.keyword() == "acl" && unit.writes.iter().any(|it| kept_acls.contains(it));
        if unit.is_in_block {
            block.add(at, unit);
        }
    }
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (at, unit) in units.iter_mut().enumerate() {
            if unit.is_in_block || !block.needs(section, at, unit) {
                continue;
            }
            if let ([line], true) = (unit.lines, unit.is_fixed) {
                return Err(Unmovable(directive_of(line)));
            }
            (unit.is_in_block, has_grown) = (true, true);
            block.add(at, unit);
        }
    }
    Ok(())
}

/// These lines between the block's markers, as the API writes them.
fn block_of<'a>(lines: impl Iterator<Item = &'a str>) -> Image {
    // The API takes any comment whose second word is BEGIN or END for a marker.
    let without_marker = |line: &str| {
        let pieces = words::split(line);
        let second = pieces.comment.and_then(|it| it.split_whitespace().nth(1));
        match second {
            Some("BEGIN" | "END") => words::join(&pieces.words),
            _ => line.trim_start().to_owned(),
        }
    };
    let inside = lines.map(without_marker).filter(|line| !line.is_empty());
    let all = [BLOCK_START.into()]
        .into_iter()
        .chain(inside)
        .chain([BLOCK_END.into()]);
    all.map(|line: String| format!("  {line}")).collect()
}

/// Whether the section with these lines can be stored only in a host.
pub fn needs_host(id: &SectionId, lines: &[String], doubts: &Doubts) -> bool {
    let is_conditional = lines.first().is_some_and(|it| Header::parse(it).is_none());
    let needs_block = |line: &String| has_keyword(line, ".if") || doubts.has(id, line);
    let is_parsed = !has_block(&id.keyword) && id.keyword != "listen";
    is_conditional || (is_parsed && lines.iter().any(needs_block))
}

/// The backend that holds the section `id` if that needs a host.
pub fn host_of(id: &SectionId) -> SectionId {
    let is_invalid = |c: char| !c.is_ascii_alphanumeric() && !"-_.:".contains(c);
    let name = format!("{HOST_PREFIX}{}_{}", id.keyword, id.name).replace(is_invalid, "_");
    SectionId::new("backend", name.trim_end_matches('_'))
}

/// The lines of the host of the section `id`, which has `lines`.
pub fn in_host(id: &SectionId, lines: &[String], defaults: Option<&str>) -> Image {
    let from = defaults.map(|name| format!(" from {}", words::quote(name)));
    let header = format!("backend {}{}", host_of(id).name, from.unwrap_or_default());
    let mut image = vec![header, "  disabled".to_owned()];
    image.extend(block_of(lines.iter().map(String::as_str)));
    image
}

/// `file` with these sections laid out anew, wherever that is possible. It means the same.
pub fn rearranged(file: &Document, sections: &[SectionId], doubts: &Doubts) -> Document {
    let mut new = file.clone();
    for section in sections.iter().filter_map(|id| file.section(id)) {
        let (id, in_block) = (
            &section.id,
            HashSet::<&str>::from_iter(block_lines(section)),
        );
        let lines = Image::from_iter(read(section).into_iter().map(str::to_owned));
        let is_doubted = |line: &str| doubts.has(id, line) || in_block.contains(line);
        let whole = |id: &SectionId| id.place(Extent::WholeSection);
        if needs_host(id, &lines, doubts) {
            let host = in_host(id, &lines, file.names("defaults").last());
            new.put(&whole(id), &[]);
            new.put(&whole(&host_of(id)), &host);
        } else if let Ok(image) = lay_out(id, &lines, is_doubted, |_| false) {
            new.put(&whole(id), &[section.above(), &image].concat());
        }
    }
    new
}

/// Whether the section is a host, which holds others in its block.
pub(super) fn is_host(section: &Section) -> bool {
    section.id.keyword == "backend" && section.id.name.starts_with(HOST_PREFIX)
}

/// The lines between the markers of a section's block.
pub fn block_lines(section: &Section) -> impl Iterator<Item = &str> {
    let is_marker = |line: &str| is_block_start(line) || is_block_end(line);
    let lines = in_block(section.lines());
    lines.filter_map(move |(is_inside, line)| (is_inside && !is_marker(line)).then_some(line))
}

/// A section's header and body without the block's markers. Of a host, it gives what that holds.
pub fn read(section: &Section) -> Vec<&str> {
    if is_host(section) {
        return block_lines(section).collect();
    }
    let is_own = |line: &&str| !is_block_start(line) && !is_block_end(line);
    section.lines().filter(is_own).collect()
}

/// The id of the section that [`read`] gives, which for a host is not its own.
pub fn id_of(section: &Section) -> SectionId {
    let hosted = is_host(section).then(|| block_lines(section).find_map(Header::parse));
    match hosted.flatten() {
        Some(header) => SectionId::new(header.keyword, &words::unquote(header.name.unwrap_or(""))),
        None => section.id.clone(),
    }
}

/// The section `id`, or else its host.
pub fn find<'a>(file: &'a Document, id: &SectionId) -> Option<&'a Section> {
    file.section(id).or_else(|| file.section(&host_of(id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lays out lines with `|` between them. `DOUBTED` and `FOREIGN` in a line say what it is.
    fn laid_out(text: &str) -> Result<String, Unmovable> {
        let lines: Image = text.split('|').map(str::to_owned).collect();
        let id = SectionId::new(keyword_of(text.split('|').next().unwrap()), "x");
        let image = lay_out(
            &id,
            &lines,
            |it| it.contains("DOUBTED"),
            |it| it.contains("FOREIGN"),
        )?;
        let all = Vec::from_iter(image.iter().map(|line| line.trim())).join("|");
        Ok(all.replace(BLOCK_START, "<").replace(BLOCK_END, ">"))
    }

    #[test]
    fn a_list_goes_into_the_block_whole_and_with_its_acls() {
        let text = "frontend x|acl a src ::1|acl b src ::2|use_backend y if a|.if C|http-request deny if a|.endif|http-request allow|mode http";
        assert_eq!(
            laid_out(text).unwrap(),
            "frontend x|acl b src ::2|mode http|<|acl a src ::1|.if C|http-request deny if a|.endif|http-request allow|>|use_backend y if a"
        );
        let foreign = format!("{text}|http-request deny if {{ path /FOREIGN }}");
        assert_eq!(laid_out(&foreign), Err(Unmovable("http-request".into())));
    }

    #[test]
    fn servers_below_the_last_default_server_stay_plain() {
        assert_eq!(
            laid_out("backend x|server a a|default-server weight 2 # DOUBTED END|server b b")
                .unwrap(),
            "backend x|<|server a a|default-server weight 2|>|server b b"
        );
    }

    #[test]
    fn the_socket_of_the_api_stays_plain() {
        assert_eq!(
            laid_out("global|DOUBTED|stats socket /s|daemon").unwrap(),
            "global|stats socket /s|<|DOUBTED|daemon|>"
        );
    }

    #[test]
    fn what_the_api_alters_is_doubted() {
        let id = SectionId::new("frontend", "x");
        let meant = Document::parse("frontend x\n mode http\n option httplog\n log-format a");
        let swapped = Document::parse("frontend x\n mode http\n log-format a\n option httplog");
        let mut doubts = Doubts::default();
        assert!(!doubts.learn([&id], &meant, &meant));
        assert!(doubts.learn([&id], &meant, &swapped));
        assert!(doubts.has(&id, "log-format a") && !doubts.has(&id, "mode http"));
        assert!(doubts.learn([&id], &meant, &swapped) && doubts.has(&id, "mode http"));
        assert!(!doubts.learn([&id], &meant, &swapped));
        let [one, other] = [
            ["", "server a a rise 2 fall 3"],
            ["", "server a a rise 3 fall 2"],
        ];
        assert!(!same_meaning(&SectionId::new("backend", "x"), &one, &other));
    }

    #[test]
    fn a_host_gives_back_what_it_holds() {
        let id = SectionId::new("listen", "l");
        let lines = [".if C", "listen l", "mode tcp", ".endif"].map(String::from);
        assert!(needs_host(&id, &lines, &Doubts::default()));
        let file = Document::parse(&in_host(&id, &lines, None).join("\n"));
        let host = find(&file, &id).unwrap();
        assert_eq!(id_of(host), id);
        assert!(read(host).iter().map(|line| line.trim()).eq(&lines));
    }
}
