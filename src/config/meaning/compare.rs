//! Compares two files, section by section.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::body::{self, Body, Branches, Line, Statement};
use super::hazard::{Hazard, Problem};
use crate::config::bytes;
use crate::config::directive::gist;
use crate::config::document::Document;
use crate::config::header::Header;
use crate::config::keywords::{self, ANYTHING, Effect};
use crate::config::place::SectionId;
use crate::config::secrets::{self, Secrets};
use crate::config::words::{self, has_keyword};

/// The API drops the rest of the file after a line of this many bytes.
const CUT_OFF_BYTES: usize = 65_000;

type Bodies<'a> = HashMap<&'a SectionId, Body<'a>>;

/// A hazard before its lines are masked and put in words.
struct Finding<'a> {
    section: &'a SectionId,
    problem: Problem,
    lines: Vec<Line<'a>>,
    /// What the API writes in their place.
    instead: Vec<Line<'a>>,
}

/// How the meaning of `rendered` differs from that of `original`. Comments, spacing, units, lines
/// that are overridden, and the order of independent lines do not count.
///
/// Given the same file twice, it finds what no write can keep.
pub fn hazards(original: &Document, rendered: &Document) -> Vec<Hazard> {
    describe(findings(original, rendered), &[original, rendered])
}

/// The numbers of the lines of `original` that its [`hazards`] are about. It is `None` if there is
/// no hazard, and empty if `rendered` only has lines too many.
pub fn lines_at_risk(original: &Document, rendered: &Document) -> Option<Vec<usize>> {
    let findings = findings(original, rendered);
    let lines = findings.iter().flat_map(|finding| &finding.lines);
    (!findings.is_empty()).then(|| lines.map(|line| line.number).collect())
}

fn findings<'a>(original: &'a Document, rendered: &'a Document) -> Vec<Finding<'a>> {
    let mut branches = Branches::default();
    let (before, _) = body::read(original, &mut branches);
    let (after, _) = body::read(rendered, &mut branches);

    let (mut findings, absent) = (Vec::new(), Body::default());
    for (section, old) in &before {
        let too_long: Vec<Line> = old
            .lines
            .iter()
            .filter(|line| line.text.len() > CUT_OFF_BYTES)
            .copied()
            .collect();
        let new = after.get(section).unwrap_or(&absent);
        if !too_long.is_empty() {
            findings.push(Finding {
                section,
                problem: Problem::TooLong,
                lines: too_long,
                instead: Vec::new(),
            });
        } else if !old.is_identical(new) {
            let orders_servers = orders_servers(old, &before);
            findings.extend(compare_section(section, old, new, orders_servers));
        }
    }
    findings.extend(late_global(&before).filter(|_| late_global(&after).is_none()));
    // Only a file that was edited behind the API's back lacks a section that the API has.
    for (section, _) in after
        .iter()
        .filter(|(id, new)| !before.contains_key(*id) && !new.lines.is_empty())
    {
        findings.push(Finding {
            section,
            problem: Problem::OnlyInApi,
            lines: Vec::new(),
            instead: Vec::new(),
        });
    }
    findings
}

/// Checks an edit of our own against the `.if` lines of the file: each must keep its `.endif`, and
/// no line that stays may come under another condition.
pub fn conditions_kept(original: &Document, edited: &Document) -> Vec<Hazard> {
    let mut branches = Branches::default();
    let (before, was_balanced) = body::read(original, &mut branches);
    let (after, is_balanced) = body::read(edited, &mut branches);
    let mut findings = Vec::new();
    for (section, old) in &before {
        let mut finding = |lines| {
            findings.push(Finding {
                section,
                problem: Problem::GainsCondition,
                lines,
                instead: Vec::new(),
            })
        };
        let Some(new) = after.get(section) else {
            if was_balanced && !is_balanced {
                finding(old.headers.clone());
            }
            continue;
        };
        let mut branches_of: HashMap<&str, Vec<_>> = HashMap::new();
        for line in new.headers.iter().chain(&new.lines) {
            branches_of.entry(line.text).or_default().push(line.branch);
        }
        let has_moved = |line: &&Line| {
            branches_of
                .get(line.text)
                .is_some_and(|all| !all.contains(&line.branch))
        };
        let moved: Vec<Line> = old
            .headers
            .iter()
            .chain(&old.lines)
            .filter(has_moved)
            .copied()
            .collect();
        if !moved.is_empty() {
            finding(moved);
        }
    }
    describe(findings, &[original])
}

/// Whether `after` still has every word of `before`, however they are spread over the lines.
pub fn keeps_settings(before: &[String], after: &[String]) -> bool {
    let all_words = |lines: &[String]| {
        lines
            .iter()
            .flat_map(|line| gist(line))
            .collect::<BTreeSet<_>>()
    };
    all_words(before).is_subset(&all_words(after))
}

/// The lines that have a byte which is not UTF-8 outside their comment. The API keeps such a byte
/// only in a comment.
pub fn undecodable_lines(file: &Document) -> Vec<Hazard> {
    let (bodies, _) = body::read(file, &mut Branches::default());
    let is_damaged = |line: &&Line| {
        words::split(line.text)
            .words
            .iter()
            .any(|word| bytes::readable(word).contains('\u{fffd}'))
    };
    let mut findings = Vec::new();
    for (section, body) in bodies {
        let lines: Vec<Line> = body
            .headers
            .iter()
            .chain(&body.lines)
            .filter(is_damaged)
            .copied()
            .collect();
        if !lines.is_empty() {
            findings.push(Finding {
                section,
                problem: Problem::NotUtf8,
                lines,
                instead: Vec::new(),
            });
        }
    }
    describe(findings, &[file])
}

/// Whether the choice of a server depends on the order of the section's server lines.
fn orders_servers(section: &Body, all: &Bodies) -> bool {
    const INDIFFERENT: [&str; 4] = ["roundrobin", "static-rr", "leastconn", "random"];
    if !section
        .lines
        .iter()
        .any(|line| has_keyword(line.text, "server-template"))
    {
        return false;
    }
    let defaults = all
        .iter()
        .filter(|(id, _)| id.keyword == "defaults")
        .flat_map(|(_, body)| &body.lines);
    section.lines.iter().chain(defaults).any(|line| {
        match words::split(line.text).words.as_slice() {
            ["balance", algorithm, ..] => {
                !INDIFFERENT.iter().any(|name| algorithm.starts_with(name))
            }
            // Only a template's own backup servers can change places with another backup server.
            ["server-template" | "default-server", rest @ ..] => rest.contains(&"backup"),
            _ => false,
        }
    })
}

fn compare_section<'a>(
    section: &'a SectionId,
    old: &Body<'a>,
    new: &Body<'a>,
    orders_servers: bool,
) -> Vec<Finding<'a>> {
    let finding = |problem, lines: &[Line<'a>], instead: &[Line<'a>]| Finding {
        section,
        problem,
        lines: lines.to_vec(),
        instead: instead.to_vec(),
    };
    let mut findings = Vec::new();
    if old.defaults != new.defaults && !new.headers.is_empty() {
        findings.push(finding(Problem::OtherDefaults, &old.headers, &new.headers));
    }
    let [old_header, new_header] = [old, new].map(|body| {
        let line = body.headers.last()?;
        Some((line.branch, Header::parse(line.text)?.others))
    });
    match (old_header, new_header) {
        (Some((None, _)), Some((Some(_), _))) => {
            return vec![finding(Problem::GainsCondition, &old.headers, &[])];
        }
        (Some((old_branch, _)), Some((new_branch, _)))
            if old_branch != new_branch && section.keyword != "global" =>
        {
            return vec![finding(Problem::LosesCondition, &old.headers, &[])];
        }
        (Some((_, old_words)), Some((_, new_words))) if old_words != new_words => {
            findings.push(finding(Problem::Changed, &old.headers, &new.headers));
        }
        _ => {}
    }

    let [all_old, all_new] =
        [old, new].map(|body| body.statements(&section.keyword, orders_servers));
    let (in_effect, now_in_effect) = (body::effective(&all_old), body::effective(&all_new));
    let Pairing {
        pairs,
        lost,
        gained,
    } = pair(&in_effect, &now_in_effect);
    let lines_of = |statements: &[&Statement<'a>]| {
        statements
            .iter()
            .map(|statement| statement.line)
            .collect::<Vec<_>>()
    };

    let conditional: Vec<&Statement> = lost
        .iter()
        .copied()
        .filter(|lost| lost.line.branch.is_some())
        .collect();
    let is_still_there = |lost: &&&Statement| all_new.iter().any(|new| new.says == lost.says);
    let outvoted = lost
        .iter()
        .find(|lost| lost.role.effect == Effect::LastWins && is_still_there(lost));
    let first = lost
        .iter()
        .find(|lost| lost.role.effect == Effect::FirstWins);
    let rivals_of = |statement: &Statement| -> Vec<Line<'a>> {
        let shares_subject = |other: &&Statement| {
            other
                .role
                .writes
                .iter()
                .any(|it| statement.role.writes.contains(it))
        };
        all_old
            .iter()
            .filter(shares_subject)
            .map(|rival| rival.line)
            .collect()
    };

    if !conditional.is_empty() {
        findings.push(finding(
            Problem::LosesCondition,
            &lines_of(&conditional),
            &[],
        ));
    } else if gained.iter().any(|gained| gained.line.branch.is_some()) {
        findings.push(finding(Problem::GainsCondition, &lines_of(&lost), &[]));
    } else if old.headers.len() > 1 && section.keyword != "global" && !lost.is_empty() {
        findings.push(finding(Problem::SectionTwice, &old.headers, &[]));
    } else if let Some(outvoted) = outvoted {
        findings.push(finding(Problem::OtherWinner, &rivals_of(outvoted), &[]));
    } else if let Some(rivals) = first
        .map(|first| rivals_of(first))
        .filter(|rivals| rivals.len() > 1)
    {
        findings.push(finding(Problem::FirstIsLost, &rivals, &[]));
    } else if !lost.is_empty() || !gained.is_empty() {
        findings.push(finding(
            Problem::Changed,
            &lines_of(&lost),
            &lines_of(&gained),
        ));
    } else {
        for (subject, lines) in swapped(&pairs) {
            let [moved_down, _] = lines;
            let problem = match subject {
                _ if is_unparsed_redirect(moved_down.text) => Problem::UnparsedRedirect,
                ANYTHING => Problem::SwappedWithUnknown,
                "default-server" => Problem::LateDefaultServer,
                _ => Problem::Swapped,
            };
            findings.push(finding(problem, &lines, &[]));
        }
    }
    findings
}

/// Whether the line is a redirect that the API cannot parse, since it reads the words in pairs.
fn is_unparsed_redirect(line: &str) -> bool {
    let words = words::split(line).words;
    let ["http-request" | "http-response", "redirect", rest @ ..] = words.as_slice() else {
        return false;
    };
    let arguments = rest.iter().take_while(|it| !["if", "unless"].contains(it));
    arguments.count() % 2 == 1
}

/// The statements of two bodies, matched with each other.
struct Pairing<'s, 'a> {
    /// Each statement that both have, in the old order, with its position in the new.
    pairs: Vec<(&'s Statement<'a>, usize)>,
    lost: Vec<&'s Statement<'a>>,
    gained: Vec<&'s Statement<'a>>,
}

fn pair<'s, 'a>(old: &[&'s Statement<'a>], new: &[&'s Statement<'a>]) -> Pairing<'s, 'a> {
    let mut unpaired: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (at, statement) in new.iter().enumerate() {
        unpaired.entry(&statement.says).or_default().push_back(at);
    }
    let (mut pairs, mut lost) = (Vec::new(), Vec::new());
    for statement in old {
        match unpaired
            .get_mut(&statement.says)
            .and_then(VecDeque::pop_front)
        {
            Some(at) => pairs.push((*statement, at)),
            None => lost.push(*statement),
        }
    }
    let left: BTreeSet<usize> = unpaired.into_values().flatten().collect();
    Pairing {
        pairs,
        lost,
        gained: left
            .into_iter()
            .filter_map(|at| new.get(at).copied())
            .collect(),
    }
}

/// For each subject, the first two lines that depend on each other through it and have changed
/// places.
fn swapped<'s, 'a>(pairs: &[(&'s Statement<'a>, usize)]) -> Vec<(&'s str, [Line<'a>; 2])> {
    // Of the lines so far, these are the ones that stand lowest in the new order, by subject.
    type Lowest<'s, 'a> = HashMap<&'s str, (usize, Line<'a>)>;
    let (mut writers, mut readers) = (Lowest::new(), Lowest::new());
    let written: BTreeSet<&str> = pairs
        .iter()
        .flat_map(|(it, _)| &it.role.writes)
        .map(String::as_str)
        .collect();
    let mut found: BTreeMap<&str, [Line; 2]> = BTreeMap::new();
    for (statement, at) in pairs {
        let writes: Vec<&str> = statement.role.writes.iter().map(String::as_str).collect();
        let is_read = |subject: &&str| {
            statement
                .role
                .reads
                .iter()
                .any(|read| keywords::affects(subject, read))
        };
        let reads: Vec<&str> = written.iter().copied().filter(is_read).collect();

        let after_writers = writes
            .iter()
            .chain(&reads)
            .map(|subject| (*subject, writers.get(subject)));
        let after_readers = writes
            .iter()
            .map(|subject| (*subject, readers.get(subject)));
        for (subject, earlier) in after_writers.chain(after_readers) {
            if let Some((_, earlier)) = earlier.filter(|(position, _)| position > at) {
                found.entry(subject).or_insert([*earlier, statement.line]);
            }
        }
        for (subjects, lowest) in [(writes, &mut writers), (reads, &mut readers)] {
            for subject in subjects {
                let entry = lowest.entry(subject).or_insert((*at, statement.line));
                if *at > entry.0 {
                    *entry = (*at, statement.line);
                }
            }
        }
    }
    let mut found: Vec<_> = found.into_iter().collect();
    found.dedup_by_key(|(_, lines)| lines.map(|line| line.number));
    found
}

/// A line of `global` that would affect a line of another section, if it did not stand below it.
fn late_global<'a>(bodies: &Bodies<'a>) -> Option<Finding<'a>> {
    let (section, global) = bodies.get_key_value(&SectionId::new("global", ""))?;
    let end = global.lines.last()?.number;
    let others = bodies.iter().filter(|(id, _)| id.keyword != "global");
    let mut earlier: Vec<_> = others
        .flat_map(|(id, body)| {
            body.lines
                .iter()
                .take_while(|line| line.number < end)
                .map(move |line| (*id, *line))
        })
        .collect();
    if earlier.is_empty() {
        return None;
    }
    earlier.sort_by_key(|(_, line)| line.number);
    let settings = global.statements("global", false);
    earlier.into_iter().find_map(|(id, line)| {
        let reads = keywords::role_of(&id.keyword, line.text, false)?.reads;
        let is_read = |subject: &String| {
            subject != ANYTHING && reads.iter().any(|read| keywords::affects(subject, read))
        };
        let late = settings
            .iter()
            .find(|it| it.line.number > line.number && it.role.writes.iter().any(is_read))?;
        Some(Finding {
            section,
            problem: Problem::LateGlobal,
            lines: vec![line, late.line],
            instead: Vec::new(),
        })
    })
}

fn describe(mut findings: Vec<Finding>, files: &[&Document]) -> Vec<Hazard> {
    const MOST_CHARACTERS: usize = 300;
    if findings.is_empty() {
        return Vec::new();
    }
    findings.sort_by_key(|finding| finding.lines.first().map_or(usize::MAX, |line| line.number));
    let secrets = Secrets::of_all(files);
    // The comment is left out, since people keep old passwords there.
    let without_comment = |line: &Line| words::split(line.text).words.join(" ");
    let show = |line: &Line| {
        bytes::readable(&secrets.mask(&secrets::without_credentials(line.text)))
            .chars()
            .take(MOST_CHARACTERS)
            .collect::<String>()
    };
    let hazard = |Finding {
                      section,
                      problem,
                      lines,
                      instead,
                  }: Finding| {
        let mut shown: Vec<String> = lines
            .iter()
            .map(|line| format!("line {}: {}", line.number, show(line)))
            .collect();
        shown.extend(
            instead
                .iter()
                .map(|line| format!("the API writes: {}", show(line))),
        );
        for (old, new) in lines
            .iter()
            .zip(&instead)
            .filter(|(old, new)| show(old) == show(new))
        {
            shown.extend(hidden_difference(
                &without_comment(old),
                &without_comment(new),
            ));
        }
        Hazard {
            section: section.clone(),
            problem,
            lines: shown,
        }
    };
    findings.into_iter().map(hazard).collect()
}

/// Says how two lines differ that look the same once their secrets are masked.
fn hidden_difference(old: &str, new: &str) -> Option<String> {
    let (old, new) = old
        .split(' ')
        .zip(new.split(' '))
        .find(|(old, new)| old != new)?;
    let cut_at = old
        .strip_prefix(new)
        .and_then(|rest| rest.chars().next())
        .filter(char::is_ascii_punctuation);
    Some(match cut_at {
        Some(mark) => {
            format!("the API cuts the hidden value short at a `{mark}`; use a value without one")
        }
        None => "the API changes the hidden value; use one of letters and digits".to_owned(),
    })
}
