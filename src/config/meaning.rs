//! Whether the API's rendering of a file still means what the file meant.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use super::alerts::Secrets;
use super::directive::gist;
use super::section::from_position;
use super::{Document, SectionId, directive_of, is_rule, words};

/// Besides rules, the keywords whose lines take effect in the order written.
const ORDERED: &[&str] = &[
    "http-check",
    "tcp-check",
    "filter",
    "stats http-request",
    "lua-load",
    "lua-prepend-path",
    "server",
];

/// Directives that add up when repeated. Of any other, only the last line counts.
const CUMULATIVE: &[&str] = &[
    "bind",
    "capture",
    "compression algo",
    "compression type",
    "default-server",
    "errorfiles",
    "force-persist",
    "ignore-persist",
    "log",
    "monitor fail",
    "nameserver",
    "server-template",
    "ssl-default-bind-options",
    "ssl-default-server-options",
    "stats admin",
    "stats auth",
    "stats scope",
    "stats socket",
];

/// Different directives that set one thing, so that the last of them wins.
const RIVALS: &[&[&str]] = &[
    &[
        "log-format",
        "option httplog",
        "option httpslog",
        "option tcplog",
    ],
    &[
        "option http-keep-alive",
        "option http-server-close",
        "option httpclose",
    ],
    &[
        "option httpchk",
        "option tcp-check",
        "option ssl-hello-chk",
        "option smtpchk",
        "option mysql-check",
        "option pgsql-check",
        "option redis-check",
        "option ldap-check",
    ],
];

/// One way in which the rendering differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Hazard {
    /// In which section.
    pub section: SectionId,
    /// What would happen, and how to mend it.
    pub problem: &'static str,
    /// The lines concerned, with their numbers and without secrets.
    pub lines: Vec<String>,
}

#[derive(Debug)]
struct Line<'a> {
    number: usize,
    text: &'a str,
    directive: String,
    /// The `.if` branch that it stands in, then its words.
    says: (Option<Branch>, Vec<String>),
}

/// A number for one branch of an `.if`, the same in both files.
type Branch = usize;

/// Each branch, by the one that it stands in or follows, and by its own line.
type Branches<'a> = HashMap<(Option<Branch>, Vec<&'a str>), Branch>;

#[derive(Default)]
struct Body<'a> {
    headers: Vec<Line<'a>>,
    defaults: Option<String>,
    lines: Vec<Line<'a>>,
}

/// Compares a file with the API's rendering of it. Comments, spacing, units and harmless reordering do not count.
pub fn hazards(original: &Document, rendered: &Document) -> Vec<Hazard> {
    let mut branches = Branches::new();
    let (before, mut after) = (
        bodies(original, &mut branches),
        bodies(rendered, &mut branches),
    );
    let secrets = Secrets::of_all(&[original, rendered]);
    // Spaced as the secrets are, and without the comment, where people keep old passwords.
    let mask = |text: &str| secrets.mask(&words::split(text).words.join(" "));
    let mut before: Vec<_> = before.into_iter().collect();
    before.sort_by_key(|(_, body)| body.headers.first().map(|header| header.number));

    let mut hazards = Vec::new();
    for (id, old) in before {
        let new = after.remove(id).unwrap_or_default();
        for (problem, lines, instead) in compare(&old, &new) {
            let old = lines
                .iter()
                .map(|line| format!("line {}: {}", line.number, mask(line.text)));
            let new = instead
                .iter()
                .map(|line| format!("the API writes: {}", mask(line.text)));
            hazards.push(Hazard {
                section: id.clone(),
                problem,
                lines: old.chain(new).collect(),
            });
        }
    }
    // Only a file that was edited behind the API's back lacks a section that the API has.
    for (id, _) in after.into_iter().filter(|(_, body)| !body.lines.is_empty()) {
        let problem = "The API holds this section and the file does not. Restart the API, so that it reads the file again.";
        hazards.push(Hazard {
            section: id.clone(),
            problem,
            lines: Vec::new(),
        });
    }
    hazards
}

/// Whether `after` still has every word of `before`, however they are spread over the lines.
pub fn keeps_settings(before: &[String], after: &[String]) -> bool {
    let all = |lines: &[String]| {
        lines
            .iter()
            .flat_map(|line| gist(line))
            .collect::<BTreeSet<_>>()
    };
    all(before).is_subset(&all(after))
}

fn bodies<'a>(
    document: &'a Document,
    branches: &mut Branches<'a>,
) -> HashMap<&'a SectionId, Body<'a>> {
    let mut bodies: HashMap<_, Body> = HashMap::new();
    let mut conditions: Vec<Branch> = Vec::new();
    let mut last_defaults = None;
    for (number, (section, text)) in (1..).zip(document.lines()) {
        let words = words::split(text).words;
        let branch = conditions.last().copied();
        let line = |text, said: &str| Line {
            number,
            text,
            directive: directive_of(text),
            says: (branch, gist(said)),
        };
        match words.first().copied() {
            None => {}
            Some(keyword @ (".if" | ".elif" | ".else")) => {
                conditions.pop_if(|_| keyword != ".if");
                let unused = branches.len();
                conditions.push(*branches.entry((branch, words)).or_insert(unused));
            }
            Some(".endif") => drop(conditions.pop()),
            Some(keyword) if keyword == section.id.keyword => {
                let from = from_position(&words);
                let extra = words
                    .get(2..from.unwrap_or(words.len()))
                    .unwrap_or_default();
                let body = bodies.entry(&section.id).or_default();
                body.headers.push(line(text, &extra.join(" ")));
                body.defaults = from
                    .and_then(|at| words.get(at + 1))
                    .map(|name| (*name).to_owned());
                match keyword {
                    "defaults" => last_defaults = Some(section.id.name.clone()),
                    "frontend" | "backend" | "listen" if from.is_none() => {
                        body.defaults.clone_from(&last_defaults)
                    }
                    _ => {}
                }
            }
            Some(_) => bodies
                .entry(&section.id)
                .or_default()
                .lines
                .push(line(text, text)),
        }
    }
    bodies
}

type Finding<'a> = (&'static str, Vec<&'a Line<'a>>, Vec<&'a Line<'a>>);

fn compare<'a>(old: &'a Body, new: &'a Body) -> Vec<Finding<'a>> {
    let mut found = Vec::new();
    let mut add = |problem, lines: Vec<_>, instead: Vec<_>| {
        if !lines.is_empty() || !instead.is_empty() {
            found.push((problem, lines, instead));
        }
    };
    let (lost, gained) = (
        missing(&old.lines, &new.lines),
        missing(&new.lines, &old.lines),
    );
    let last_kept: HashMap<&str, usize> = {
        let lost: HashSet<usize> = lost.iter().map(|line| line.number).collect();
        old.lines
            .iter()
            .filter(|line| !lost.contains(&line.number))
            .map(|line| (line.directive.as_str(), line.number))
            .collect()
    };
    let overridden = |line: &&Line| {
        let directive = line.directive.as_str();
        !is_ordered(directive)
            && !CUMULATIVE.contains(&directive)
            && directive != "acl"
            && last_kept
                .get(directive)
                .is_some_and(|last| *last > line.number)
    };
    let lost = missing(&old.headers, &new.headers)
        .into_iter()
        .filter(|_| !old.lines.is_empty())
        .chain(lost);
    let (conditional, lost): (Vec<_>, Vec<_>) = lost
        .filter(|line| !overridden(line))
        .partition(|line| line.says.0.is_some());

    if !conditional.is_empty() {
        add(
            "The API moves .if and .endif away from these lines, so they would always apply. Keep the branch that you want, and remove the condition.",
            conditional,
            Vec::new(),
        );
    } else if old.headers.len() > 1 && !lost.is_empty() {
        add(
            "The section is in the file twice, and the API keeps only the last. Merge them, or rename one.",
            old.headers.iter().collect(),
            Vec::new(),
        );
    } else if !lost.is_empty() || !gained.is_empty() {
        add(
            "The API would drop or change these lines. Write them in a form that it keeps, or move them to a file that it does not manage.",
            lost,
            gained,
        );
    } else {
        let kinds: BTreeSet<&str> = old
            .lines
            .iter()
            .map(|line| line.directive.as_str())
            .filter(|name| is_ordered(name))
            .collect();
        for kind in kinds {
            let moved = select(old, &[kind])
                .zip(select(new, &[kind]))
                .find(|(old, new)| old.says != new.says);
            add(
                "The API would move this line below others of its kind, mostly because it cannot parse it. Reword it, or put it last.",
                moved.map(|(old, _)| old).into_iter().collect(),
                Vec::new(),
            );
        }
    }
    for rivals in RIVALS {
        let winner = |body| select(body, rivals).last().map(|line| &line.directive);
        if winner(old) != winner(new) {
            add(
                "The last of these lines wins, and the API would change their order. Keep only the last.",
                select(old, rivals).collect(),
                Vec::new(),
            );
        }
    }
    if late_default_servers(old).len() != late_default_servers(new).len() {
        add(
            "The API would move this line to the top, where it also reaches the servers above it. Write its settings on the servers below it instead.",
            late_default_servers(old),
            Vec::new(),
        );
    }
    if old.defaults != new.defaults && !new.headers.is_empty() {
        add(
            "The section would inherit from another defaults section. Name the right one, and add `from <name>` to this line.",
            old.headers.iter().collect(),
            new.headers.iter().collect(),
        );
    }
    found
}

fn is_ordered(directive: &str) -> bool {
    (is_rule(directive) && directive != "acl") || ORDERED.contains(&directive)
}

fn select<'a>(body: &'a Body, directives: &[&str]) -> impl Iterator<Item = &'a Line<'a>> {
    body.lines
        .iter()
        .filter(|line| directives.contains(&line.directive.as_str()))
}

fn missing<'a>(lines: &'a [Line], from: &[Line]) -> Vec<&'a Line<'a>> {
    let present: HashSet<_> = from.iter().map(|line| &line.says).collect();
    lines
        .iter()
        .filter(|line| !present.contains(&line.says))
        .collect()
}

fn late_default_servers<'a>(body: &'a Body) -> Vec<&'a Line<'a>> {
    let from_first_server = body
        .lines
        .iter()
        .skip_while(|line| !matches!(line.directive.as_str(), "server" | "server-template"));
    from_first_server
        .filter(|line| line.directive == "default-server")
        .collect()
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "In {}: {}", self.section, self.problem)?;
        self.lines
            .iter()
            .try_for_each(|line| write!(out, "\n  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(original: &str, rendered: &str) -> Vec<Vec<String>> {
        let parse = |text: &str| Document::parse(&text.replace(';', "\n"));
        hazards(&parse(original), &parse(rendered))
            .into_iter()
            .map(|hazard| hazard.lines)
            .collect()
    }

    #[test]
    fn ordinary_differences_are_no_hazard() {
        let original = "defaults;\ttimeout connect 5s # first;timeout connect 7000;mode http;backend b;server a h:1 check weight 2";
        let rendered = "global;defaults unnamed_defaults_1;mode http;timeout connect 7s;\
                        backend b from unnamed_defaults_1;server a h:1 weight 2 check";
        assert_eq!(check(original, rendered), Vec::<Vec<String>>::new());
    }

    #[test]
    fn each_hazard_names_its_lines() {
        let cases: [(&str, &str, &[&str]); 7] = [
            (
                "frontend f;option httplog;log-format x",
                "frontend f;log-format x;option httplog",
                &["line 2: option httplog", "line 3: log-format x"],
            ),
            (
                "frontend f;stats auth u:p:q",
                "frontend f;stats auth u:p",
                &[
                    "line 2: stats auth (sensitive)",
                    "the API writes: stats auth (sensitive)",
                ],
            ),
            (
                "frontend f;.if X;bind :1;.endif",
                "frontend f;bind :1;.if X;.endif",
                &["line 3: bind :1"],
            ),
            (
                "backend b;server a h;default-server weight 2",
                "backend b;default-server weight 2;server a h",
                &["line 3: default-server weight 2"],
            ),
            (
                "backend b;http-request odd;http-request deny",
                "backend b;http-request deny;http-request odd",
                &["line 2: http-request odd"],
            ),
            (
                "backend b;server a h;backend b;server c h",
                "backend b;server c h",
                &["line 1: backend b", "line 3: backend b"],
            ),
            (
                "backend b;mode tcp;defaults d",
                "defaults d;backend b;mode tcp",
                &["line 1: backend b", "the API writes: backend b"],
            ),
        ];
        for (original, rendered, lines) in cases {
            assert_eq!(check(original, rendered), [lines], "{original}");
        }
    }

    #[test]
    fn a_line_must_stay_in_its_branch() {
        let original = "global;.if A;.if B;daemon;.else;quiet;.endif;.endif";
        assert!(check(original, original).is_empty());
        assert_eq!(
            check(original, &original.replace('A', "C")),
            [["line 4: daemon", "line 6: quiet"]]
        );
        assert_eq!(
            check(original, &original.replace(".else;quiet", "quiet;.else")),
            [["line 6: quiet"]]
        );
    }

    #[test]
    fn a_hazard_shows_no_secret() {
        assert_eq!(
            check("acme a;acme-vars a=1,\tb=2 # was b=3", "acme a"),
            [["line 2: acme-vars (sensitive)"]]
        );
        assert_eq!(
            check("backend b;stats auth u:p", "backend b;stats auth u:p:q"),
            [[
                "line 2: stats auth (sensitive)",
                "the API writes: stats auth (sensitive)"
            ]]
        );
    }
}
