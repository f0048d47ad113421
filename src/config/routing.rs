//! Lists where each frontend sends its requests, in the order in which HAProxy decides.
//!
//! A `use_backend` that works its name out stands for one way for each value that it may get: from a
//! map, from the map's default, or from a rule that sets its variable.

use std::collections::{BTreeSet, HashMap};

use super::audience::{self, Acls, Audience, Setter};
use super::document::Document;
use super::marks::Mark;
use super::section::Section;
use super::{slots, uses, words};

/// How many variables a name may pass through. The limit ends a variable that is set from itself.
const MOST_VARIABLES: usize = 3;

/// The rule that keeps a backend closed.
pub const CLOSURE: &str = "tcp-request content reject";

/// What the stored files hold, as far as routes depend on that.
#[derive(Default)]
pub struct Stored<'a> {
    /// The keys and values of each map that could be read, by its file name.
    pub maps: HashMap<&'a str, Vec<(&'a str, &'a str)>>,
    /// The files that have patterns or keys which the other side of a comparison lacks, each with a
    /// word that stands for those.
    pub surplus: Vec<(&'a str, &'static str)>,
}

/// Some requests of a frontend, and the backend that gets them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Way {
    /// The name of that backend, which may not exist.
    pub backend: String,
    /// The requests, some of which an earlier way may take.
    pub audience: Audience,
    /// The name comes from the request or from a map that cannot be read, so this is only possible.
    pub is_guess: bool,
}

/// The ways of one frontend or `listen` section.
#[derive(Default)]
pub struct Table {
    /// Each way with its rank, lowest first. The entries of a map share one, since HAProxy may take
    /// the longest match and not the first.
    pub ways: Vec<(usize, Way)>,
}

/// The lines of one section that decide where requests go.
struct Reader<'a> {
    file: &'a Document,
    stored: &'a Stored<'a>,
    lines: Vec<Vec<&'a str>>,
    acls: Acls<'a>,
}

/// The values of one rank that an expression may have, each with the requests that give it. `None`
/// is any value.
type Values<'a> = Vec<(Option<&'a str>, Audience)>;

impl Table {
    /// The table of a section of `file`.
    pub fn of<'a>(file: &'a Document, section: &'a Section, stored: &'a Stored<'a>) -> Table {
        let lineage = Vec::from_iter(file.lineage(section));
        let lines = lineage.into_iter().rev().flat_map(Section::lines);
        let lines = lines.filter(|line| audience::may_decide(line));
        let lines = Vec::from_iter(lines.map(|line| words::split(line).words));
        let acls = Acls::in_lines(&lines);
        let reader = Reader {
            file,
            stored,
            lines,
            acls,
        };
        let (mut ranks, mut default) = (Vec::new(), None);
        for line in &reader.lines {
            match line.as_slice() {
                ["use_backend", name, condition @ ..] => ranks.extend(reader.ways(name, condition)),
                ["default_backend", name] => default = Some(*name),
                _ => {}
            }
        }
        let own_servers = (section.id.keyword == "listen").then_some(section.id.name.as_str());
        ranks.extend(
            default
                .or(own_servers)
                .into_iter()
                .flat_map(|it| reader.ways(it, &[])),
        );
        let ranked = ranks.into_iter().enumerate();
        let ways = ranked.flat_map(|(rank, ways)| ways.into_iter().map(move |way| (rank, way)));
        Table {
            ways: ways.collect(),
        }
    }
}

impl<'a> Reader<'a> {
    /// The ways of one `use_backend`, rank by rank.
    fn ways(&self, name: &'a str, condition: &[&str]) -> Vec<Vec<Way>> {
        let (name, audience) = (bare(name), self.acls.audience(condition));
        let Some((prefix, expression, suffix)) = uses::parts_of_format(name) else {
            return vec![vec![Way {
                backend: name.to_owned(),
                audience: self.with_surplus(audience),
                is_guess: false,
            }]];
        };
        let way = |backend: String, test: &Audience, is_guess| Way {
            backend,
            audience: audience.and(test),
            is_guess,
        };
        let fits = |it: &&str| it.starts_with(prefix) && it.ends_with(suffix);
        let ways_of = |(value, test): (Option<&str>, Audience)| match value {
            Some(value) => vec![way(format!("{prefix}{value}{suffix}"), &test, false)],
            None => {
                let backends = self.file.names("backend").filter(fits);
                Vec::from_iter(backends.map(|it| way(it.to_owned(), &test, true)))
            }
        };
        let ranks = self.values(expression, MOST_VARIABLES).into_iter();
        let of_rank = |values: Values| values.into_iter().flat_map(ways_of).collect();
        ranks.map(of_rank).collect()
    }

    fn with_surplus(&self, audience: Audience) -> Audience {
        let surplus = self.stored.surplus.iter();
        surplus.fold(audience, |it, (file, more)| it.with_more_in(file, more))
    }

    /// The values that an expression may have, rank by rank.
    fn values(&self, expression: &'a str, variables_left: usize) -> Vec<Values<'a>> {
        let any = || vec![(None, Audience::of_unknown(expression))];
        if let Some((path, default)) = uses::map_arguments(expression).last() {
            // The name of the file is left out, so that a renamed map gives the same ways.
            let lookup = expression.split(path).next().unwrap_or_default();
            let of_entry =
                |(key, value): &(&str, &'a str)| (Some(*value), Audience::of_key(lookup, key));
            let entries = self.stored.maps.get(uses::file_name(path));
            let entries = entries.map_or_else(any, |all| all.iter().map(of_entry).collect());
            let default = default.map(|it| vec![(Some(it), Audience::default())]);
            return Vec::from_iter([entries].into_iter().chain(default));
        }
        let call = expression
            .strip_prefix("var(")
            .filter(|_| variables_left > 0);
        let Some((arguments, _)) = call.and_then(|it| it.split_once(')')) else {
            return vec![any()];
        };
        let (variable, default) = match arguments.split_once(',') {
            Some((variable, default)) => (variable, Some(default)),
            None => (arguments, None),
        };
        // The last rule that sets a variable has the last word.
        let setters = self
            .lines
            .iter()
            .rev()
            .filter_map(|it| Setter::in_words(it));
        let mut ranks = Vec::new();
        for setter in setters.filter(|it| it.variable == variable) {
            let audience = self.with_surplus(self.acls.audience(setter.condition));
            let value = bare(setter.value);
            let mut own = match audience::constant_of(setter.action, value) {
                Some(constant) => vec![vec![(Some(constant), Audience::default())]],
                None => match uses::parts_of_format(value) {
                    Some(("", inner, "")) => self.values(inner, variables_left - 1),
                    Some(_) => vec![any()],
                    None => self.values(value, variables_left - 1),
                },
            };
            for (_, test) in own.iter_mut().flatten() {
                *test = audience.and(test);
            }
            ranks.extend(own);
        }
        ranks.extend(default.map(|it| vec![(Some(it), Audience::default())]));
        ranks
    }
}

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '\''])
}

/// The addresses that a section listens on, as they are written.
pub fn addresses(section: &Section) -> BTreeSet<&str> {
    let binds = section.lines().filter(|it| words::has_keyword(it, "bind"));
    let addresses = binds.filter_map(|line| words::split(line).words.get(1).copied());
    addresses.flat_map(|it| it.split(',')).collect()
}

/// The lines that give a backend servers, without its spare slots.
pub fn server_lines(backend: &Section) -> impl Iterator<Item = &str> {
    let is_server = |line: &&str| matches!(words::keyword_of(line), "server" | "server-template");
    backend
        .lines()
        .filter(is_server)
        .filter(|it| !slots::is_spare(it))
}

/// Whether requests for this backend fail unless one of its servers is in service. With
/// `may_be_empty`, one that has no server at all is taken to answer 503 on purpose.
pub fn needs_server(backend: &Section, may_be_empty: bool) -> bool {
    server_lines(backend).next().is_some() || !(may_be_empty || has_own_answer(backend))
}

/// Whether an apply turns all requests for this backend away until its guards have come.
pub fn is_closed(backend: &Section) -> bool {
    let closes = |line: &str| words::split(line).words.join(" ") == CLOSURE;
    backend
        .lines()
        .any(|it| Mark::Retired.is_on(it) && closes(it))
}

/// Whether a backend has a line by which it answers requests with no server. A rule that only turns
/// some of them away is not one, nor is a rule that stays only until the end of an apply.
fn has_own_answer(backend: &Section) -> bool {
    let answers = |line: &str| {
        let words = words::split(line).words;
        let is_for_all = !words.iter().any(|it| matches!(*it, "if" | "unless"));
        match words.as_slice() {
            ["http-request", action, ..] | ["tcp-request", _, action, ..] => {
                matches!(*action, "return" | "redirect" | "use-service")
                    || action.starts_with("lua.")
                    || (is_for_all && super::rules::is_guard(action))
            }
            [
                "errorfile" | "errorloc" | "errorloc302" | "errorloc303",
                "503",
                ..,
            ]
            | ["http-error", "status", "503", ..]
            | ["option", "transparent", ..] => true,
            [keyword, ..] => matches!(
                *keyword,
                "dispatch" | "errorfiles" | "redirect" | "stats" | "transparent"
            ),
            [] => false,
        }
    };
    let mut lines = backend.lines();
    lines.any(|line| !Mark::Retired.is_on(line) && answers(line))
}

/// As much of a rule's line as decides where requests go, from the rule's fields. It is `None` for a
/// rule that has no say in that. The API renders the true line, which would cost a transaction.
pub fn sketch<'a>(keyword: &str, field: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let first = |names: &[&str]| names.iter().find_map(|name| field(name));
    let rule = match keyword {
        "acl" => {
            let (name, criterion) = (first(&["acl_name", "name"])?, field("criterion")?);
            format!("{name} {criterion} {}", field("value").unwrap_or_default())
        }
        "use_backend" => field("name")?.to_owned(),
        "http-request" | "tcp-request" => {
            let action = first(&["action", "type"]).filter(|it| it.starts_with("set-var"))?;
            let stage = field("action").and(field("type")).unwrap_or_default();
            let (scope, name) = (field("var_scope")?, field("var_name")?);
            let value = first(&["var_expr", "var_format", "expr"])?;
            format!("{stage} {action}({scope}.{name}) {value}")
        }
        _ => return None,
    };
    let with_cond = |test| format!("{} {test}", field("cond").unwrap_or("if"));
    let condition = field("cond_test").map(with_cond).unwrap_or_default();
    Some(format!("  {keyword} {rule} {condition}"))
}
