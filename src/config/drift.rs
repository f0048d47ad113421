//! Compares a text of whole sections with a file, and gives the text as the file has it.
//!
//! The result goes into Terraform's state and is shown in plans. So the user's own lines are kept
//! wherever the file still means them, and every other line is without its secrets.

use std::collections::{HashMap, HashSet, VecDeque};

use super::directive::{directive_of, is_rule, sense};
use super::document::Document;
use super::header::Header;
use super::marks::{self, Mark};
use super::ownership::Owner;
use super::place::SectionId;
use super::section::{Section, line_id};
use super::source::{self, Line, Source, SourceSection, runs};
use super::words::{self, keyword_of};
use super::{bytes, retired, rules, secrets, verbatim};

/// New lines for some sections of a text. A section with none is removed, and one that the text
/// lacks is added.
pub type Revision = Vec<(SectionId, Vec<Line>)>;

/// `file` with one `global`, and with a host for the sections under each `.if`. It is `None` if the
/// file is like that already, as all are that a text has written.
pub fn with_hosts(file: &Document) -> Option<Document> {
    let has_condition = file
        .lines()
        .any(|(_, line)| words::has_keyword(line, ".if"));
    if !has_condition && file.names("global").nth(1).is_none() {
        return None;
    }
    let all = Vec::from_iter(file.lines());
    let (mut before_global, mut global, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    let (mut defaults, mut has_changed) = (None, false);
    for run in runs(&all, |(_, line)| line) {
        let ((section, line), (last, _)) = (run.first()?, run.last()?);
        let lines = run.iter().map(|(_, line)| (*line).to_owned());
        if !std::ptr::eq(*section, *last) {
            let source = Source::read_lax(&Vec::from_iter(lines).join("\n")).ok()?;
            let hosted = source.sections.first()?;
            rest.extend(verbatim::in_host(
                &hosted.id,
                &hosted.pinned_lines(defaults),
                defaults,
            ));
            has_changed = true;
            continue;
        }
        match section.id.keyword.as_str() {
            "global" if !global.is_empty() && Header::parse(line).is_some() => has_changed = true,
            "global" => global.extend(lines),
            _ if global.is_empty() && rest.is_empty() => before_global.extend(lines),
            _ => rest.extend(lines),
        }
        if section.id.keyword == "defaults" {
            defaults = Some(&section.id.name);
        }
    }
    let text = || [before_global, global, rest].concat().join("\n");
    has_changed.then(|| Document::parse(&text()))
}

/// `file` with a name for each `defaults`, and with `from` for each proxy that inherits by its
/// position. It means the same in any order of sections. API 3.4 sorts them and adds no `from`.
pub fn with_explicit_defaults(file: &Document) -> Document {
    let mut text = String::new();
    for section in file.sections() {
        let inherited = file
            .defaults_of(section)
            .map(|it| words::quote(&it.id.name));
        let header = section.header().map(|mut header| {
            if header.keyword == "defaults" {
                header.name = header.name.or(Some(&section.id.name));
            }
            header.from = header.from.or(inherited.as_deref());
            header.to_string()
        });
        let body = section.lines().skip(usize::from(header.is_some()));
        let above = section.above().iter().map(String::as_str);
        text.extend(
            above
                .chain(header.as_deref())
                .chain(body)
                .flat_map(|it| [it, "\n"]),
        );
    }
    Document::parse(&text)
}

/// A section's header as a text has it. It says `from` unless the text implies that.
fn header_in_text(file: &Document, section: &Section, implied: Option<&str>) -> Option<String> {
    let mut header = section
        .header()
        .filter(|_| verbatim::id_of(section) == section.id)?;
    let inherited = file.defaults_of(section).map(|it| it.id.name.as_str());
    let is_implied = section.id.is_proxy() && inherited == implied;
    let inherited = inherited.filter(|_| !is_implied).map(words::quote);
    header.from = inherited.as_deref();
    if header.keyword == "defaults" {
        header.name = header.name.or(Some(&section.id.name));
    }
    Some(source::tidy(&header.to_string()))
}

/// The section as a text of its own has it, secrets included. The rules of groups, the slots of
/// pools and what is retired are left out, since their marks show that they have other owners.
pub fn imported(file: &Document, section: &Section) -> Vec<String> {
    let sole_defaults = file
        .names("defaults")
        .next()
        .filter(|_| file.names("defaults").count() == 1);
    let lines = verbatim::read(section);
    let is_others = |line: &&str| {
        rules::group_of(line).is_some() || Mark::Slot.is_on(line) || Mark::Retired.is_on(line)
    };
    let own = runs(&lines, |line| line).filter(|run| !run.iter().any(is_others));
    let mut lines = Vec::from_iter(own.flatten().map(|line| source::tidy(line)));
    if let (Some(first), Some(header)) = (
        lines.first_mut(),
        header_in_text(file, section, sole_defaults),
    ) {
        *first = header;
    }
    let above = section.above().iter().map(|line| source::tidy(line));
    let all = above.chain(lines).filter(|line| !line.is_empty());
    all.map(|line| bytes::readable(&line)).collect()
}

/// A line that the user has not written, as it may be shown.
fn shown(line: &str) -> Line {
    match Header::parse(line) {
        Some(_) => Line::new(words::split(line).words.join(" ")),
        None => Line::new(bytes::readable(&secrets::concealed(line))),
    }
}

/// What makes `known` say what `file` has of it. It is empty if there is no drift.
pub fn revision(file: &Document, known: &Source, owner: Owner) -> Revision {
    let mut revision = Revision::new();
    let is_anonymous = |it: &SourceSection| {
        it.lines.first().is_some_and(|line| {
            keyword_of(&line.text) == "defaults"
                && line.header().is_some_and(|it| it.name.is_none())
        })
    };
    let last_anonymous = known.sections.iter().rposition(is_anonymous);
    for (at, section) in known.sections.iter().enumerate() {
        let lines = match verbatim::find(file, &section.id) {
            Some(found) => as_found(file, found, section, owner),
            // The names of later `defaults` sections go by how many stand above them.
            None if is_anonymous(section) && Some(at) != last_anonymous => {
                Some(section.lines.iter().take(1).cloned().collect())
            }
            None => Some(Vec::new()),
        };
        revision.extend(lines.map(|lines| (section.id.clone(), lines)));
    }
    let ids = known.by_id();
    for section in file
        .sections()
        .filter(|it| it.header().is_some() && owner.takes(it))
    {
        let id = verbatim::id_of(section);
        if ids.contains_key(&id) || owner.is_lifeline(&id) || retired::is_retired(section) {
            continue;
        }
        let own = own_statements(section, owner, &[]);
        let header = header_in_text(file, section, None);
        let mut lines = Vec::from_iter(own.into_iter().map(shown));
        if let (Some(first), Some(header)) = (lines.first_mut(), header) {
            *first = shown(&header);
        }
        if id.keyword != "global" || lines.len() > 1 {
            revision.push((id, lines));
        }
    }
    revision
}

fn own_statements<'a>(section: &'a Section, owner: Owner, known: &[&str]) -> Vec<&'a str> {
    let runs = owner.divide(
        &verbatim::id_of(section),
        &verbatim::read(section),
        (known, known),
    );
    let own = runs.into_iter().filter(|run| run.is_own);
    let lines = own.flat_map(|run| run.lines);
    lines
        .filter(|line| !keyword_of(line).is_empty() && !marks::is_comment_line(line))
        .collect()
}

/// The lines of `known` as `found` has them, or `None` if it means the same.
fn as_found(
    file: &Document,
    found: &Section,
    known: &SourceSection,
    owner: Owner,
) -> Option<Vec<Line>> {
    let (id, meant) = (&known.id, known.texts());
    let own = own_statements(found, owner, &meant);
    let first = known.lines.first()?;
    let named = first.header().and_then(|it| it.from).map(words::unquote);
    let implied = known.defaults.clone().filter(|_| id.is_proxy());
    let inherited = file.defaults_of(found).map(|it| &it.id.name);
    let has_same_header =
        known.is_conditional() || named.or(implied).is_none_or(|it| Some(&it) == inherited);
    if has_same_header && verbatim::same_meaning(id, &meant, &own) {
        return None;
    }
    let header = match header_in_text(file, found, None) {
        Some(header) if !has_same_header || known.is_conditional() => shown(&header),
        None if own.first().is_none_or(|it| sense(it) != sense(&first.text)) => shown(own.first()?),
        _ => first.clone(),
    };

    let mut unfound: HashMap<Vec<String>, VecDeque<usize>> = HashMap::new();
    for (at, line) in known.lines.iter().enumerate().skip(1) {
        unfound.entry(sense(&line.text)).or_default().push_back(at);
    }
    let mut position_of = |line: &str| {
        let mut take = |line: &str| unfound.get_mut(&sense(line))?.pop_front();
        take(line).or_else(|| take(&shown(line).text))
    };
    let body: Vec<(Option<usize>, &str)> = own
        .iter()
        .skip(1)
        .map(|it| (position_of(it), *it))
        .collect();
    let line_for = |(at, line): &(Option<usize>, &str)| {
        let own = at.and_then(|at| known.lines.get(at));
        own.cloned().unwrap_or_else(|| shown(line))
    };
    // The text's own order gives the smallest difference, unless the order is what has changed.
    let in_text_order = in_order_of(known, &body);
    let texts = meant
        .iter()
        .copied()
        .take(1)
        .chain(in_text_order.iter().map(|(_, line)| *line));
    let chosen = match verbatim::same_meaning(id, &Vec::from_iter(texts), &own) {
        true => &in_text_order,
        false => &body,
    };
    Some(
        [header]
            .into_iter()
            .chain(chosen.iter().map(line_for))
            .collect(),
    )
}

/// The lines that were found, each with its position in `known` if it has one there, in the order
/// of `known` and with its comments. A new line takes the place of a lost one of its kind.
fn in_order_of<'a>(
    known: &'a SourceSection,
    found: &[(Option<usize>, &'a str)],
) -> Vec<(Option<usize>, &'a str)> {
    let kind_of = |line: &str| match line_id(&known.id.keyword, line) {
        Some(id) => format!("{} {}", id.keyword, id.name),
        None if is_rule(keyword_of(line)) => keyword_of(line).to_owned(),
        None => directive_of(line),
    };
    let present: HashSet<usize> = found.iter().filter_map(|(at, _)| *at).collect();
    let (mut lost, mut all) = (HashMap::<String, VecDeque<usize>>::new(), Vec::new());
    for (at, line) in known.lines.iter().enumerate().skip(1) {
        match line.is_statement() {
            true if present.contains(&at) => {}
            true => lost.entry(kind_of(&line.text)).or_default().push_back(at),
            false => all.push((at, (Some(at), line.text.as_str()))),
        }
    }
    let mut last_of: HashMap<&str, usize> = HashMap::new();
    for entry @ (at, line) in found {
        let rank = at.or_else(|| lost.get_mut(&kind_of(line))?.pop_front());
        let rank = rank
            .or(last_of.get(keyword_of(line)).copied())
            .unwrap_or(usize::MAX);
        last_of.insert(keyword_of(line), rank);
        all.push((rank, *entry));
    }
    all.sort_by_key(|(rank, _)| *rank);
    all.into_iter().map(|(_, entry)| entry).collect()
}
