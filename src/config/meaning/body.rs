//! A file's sections as HAProxy reads them: each line with the condition that it stands under.

use std::collections::{HashMap, HashSet};

use crate::config::directive::gist;
use crate::config::document::Document;
use crate::config::header::Header;
use crate::config::keywords::{self, Effect, Role};
use crate::config::place::SectionId;
use crate::config::words::{self, keyword_of};

/// A number for one branch of an `.if`. Two files that are read together give it the same number.
pub type Branch = usize;

/// Numbers each branch, by the one that it stands in or follows and by its own line.
#[derive(Default)]
pub struct Branches<'a>(HashMap<(Option<Branch>, Vec<&'a str>), Branch>);

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
    pub branch: Option<Branch>,
}

/// All that a file says of one section. HAProxy joins the `global` sections of a file.
#[derive(Default)]
pub struct Body<'a> {
    pub headers: Vec<Line<'a>>,
    /// The name of the `defaults` section that it inherits from.
    pub defaults: Option<String>,
    pub lines: Vec<Line<'a>>,
}

/// A line with what it means.
pub struct Statement<'a> {
    pub line: Line<'a>,
    /// Two statements are the same if this is: the condition, and the words without their spelling.
    pub says: (Option<Branch>, Vec<String>),
    pub role: Role,
}

/// Reads every section. Also gives whether each `.if` of the file has its `.endif`.
pub fn read<'a>(
    document: &'a Document,
    branches: &mut Branches<'a>,
) -> (HashMap<&'a SectionId, Body<'a>>, bool) {
    let mut bodies: HashMap<&SectionId, Body> = HashMap::new();
    let (mut open, mut is_balanced): (Vec<Branch>, _) = (Vec::new(), true);
    let mut last_defaults = None;
    for (number, (section, text)) in (1..).zip(document.lines()) {
        let line = Line {
            number,
            text,
            branch: open.last().copied(),
        };
        match keyword_of(text) {
            "" => {}
            keyword @ (".if" | ".elif" | ".else") => {
                is_balanced &= keyword == ".if" || open.pop().is_some();
                let unused = branches.0.len();
                open.push(
                    *branches
                        .0
                        .entry((line.branch, words::split(text).words))
                        .or_insert(unused),
                );
            }
            ".endif" => is_balanced &= open.pop().is_some(),
            keyword if keyword == section.id.keyword => {
                let body = bodies.entry(&section.id).or_default();
                let named = Header::parse(text)
                    .and_then(|header| header.from)
                    .map(words::unquote);
                body.headers.push(line);
                body.defaults =
                    named.or_else(|| last_defaults.clone().filter(|_| section.id.is_proxy()));
                if keyword == "defaults" {
                    last_defaults = Some(section.id.name.clone());
                }
            }
            _ => bodies.entry(&section.id).or_default().lines.push(line),
        }
    }
    (bodies, is_balanced && open.is_empty())
}

impl<'a> Body<'a> {
    /// Whether the two are the same to the letter, which spares the work of understanding them.
    pub fn is_identical(&self, other: &Body) -> bool {
        let same = |left: &[Line], right: &[Line]| {
            left.iter()
                .map(|line| (line.text, line.branch))
                .eq(right.iter().map(|line| (line.text, line.branch)))
        };
        self.defaults == other.defaults
            && same(&self.headers, &other.headers)
            && same(&self.lines, &other.lines)
    }

    /// Each line with its meaning in a section of this kind.
    pub fn statements(&self, section: &str, orders_servers: bool) -> Vec<Statement<'a>> {
        let statement = |line: &Line<'a>| Statement {
            line: *line,
            says: (line.branch, gist(line.text)),
            role: keywords::role_of(section, line.text, orders_servers)
                .unwrap_or_else(Role::unknown),
        };
        self.lines.iter().map(statement).collect()
    }
}

/// The statements that have an effect: those that no other is known to override or to repeat.
pub fn effective<'s, 'a>(statements: &'s [Statement<'a>]) -> Vec<&'s Statement<'a>> {
    // Each set holds subjects with the branch that wrote them. A line outside any branch always
    // counts.
    type Written<'s> = HashSet<(&'s str, Option<Branch>)>;
    let is_covered = |written: &Written, statement: &Statement| {
        let has = |subject: &String| {
            [None, statement.line.branch]
                .iter()
                .any(|branch| written.contains(&(subject.as_str(), *branch)))
        };
        statement.role.writes.iter().all(has)
    };
    let subjects = |statement: &'s Statement| {
        statement
            .role
            .writes
            .iter()
            .map(move |subject| (subject.as_str(), statement.line.branch))
    };

    let (mut kept, mut replaced, mut later_words) =
        (Vec::new(), Written::new(), Vec::<&Statement>::new());
    for statement in statements.iter().rev() {
        let repeats_it = |later: &&Statement| {
            later.says.0 == statement.says.0
                && statement
                    .says
                    .1
                    .iter()
                    .all(|word| later.says.1.contains(word))
        };
        let is_overridden = match statement.role.effect {
            Effect::LastWins => is_covered(&replaced, statement),
            Effect::AddsWords => later_words.iter().any(repeats_it),
            Effect::FirstWins | Effect::AddsStep | Effect::AddsMember => false,
        };
        match statement.role.effect {
            _ if is_overridden => continue,
            Effect::LastWins => replaced.extend(subjects(statement)),
            Effect::AddsWords => later_words.push(statement),
            _ => {}
        }
        kept.push(statement);
    }
    kept.reverse();

    let (mut taken, mut members) = (Written::new(), HashSet::new());
    kept.retain(|statement| match statement.role.effect {
        Effect::FirstWins if is_covered(&taken, statement) => false,
        Effect::FirstWins => {
            taken.extend(subjects(statement));
            true
        }
        Effect::AddsMember => members.insert(&statement.says),
        _ => true,
    });
    kept
}

/// Those of a section's `lines` that say something, and that no other is known to override.
pub fn lines_in_effect<'a>(section: &str, lines: &'a [String]) -> Vec<&'a str> {
    let line = |(number, text): (usize, &'a String)| Line {
        number,
        text,
        branch: None,
    };
    let numbered = lines.iter().enumerate().map(line);
    let body = Body {
        lines: numbered
            .filter(|it| !keyword_of(it.text).is_empty())
            .collect(),
        ..Body::default()
    };
    let statements = body.statements(section, false);
    effective(&statements)
        .iter()
        .map(|it| it.line.text)
        .collect()
}
