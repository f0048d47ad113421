//! Tells whether two routes can be for the same requests.
//!
//! Two routes are apart only if both test the host, or both the path, in the same way and for
//! different names. Any other pair may share requests, since HAProxy alone can evaluate a condition.

use std::collections::{BTreeSet, HashMap};

use super::words;

/// The fetches that give a request's host or its path, in lower case.
const FETCHES: [&str; 15] = [
    "base",
    "base_beg",
    "hdr(host)",
    "hdr_beg(host)",
    "hdr_dom(host)",
    "hdr_end(host)",
    "path",
    "path_beg",
    "path_end",
    "req.hdr(host)",
    "req.ssl_sni",
    "req_ssl_sni",
    "ssl_fc_sni",
    "ssl_fc_sni_end",
    "url_beg",
];

/// The flags with which a pattern is still compared as text, whole or at one end.
const FLAGS: [&str; 7] = ["-i", "--", "-m", "str", "beg", "end", "dom"];

/// A route, and the requests that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// Where they go.
    pub target: Target,
    /// The requests that it takes.
    pub audience: Audience,
}

/// Where a route sends its requests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The backend of this name. A map's value, or a constant that a rule gives to a variable,
    /// counts as a name, whatever it is for.
    Backend(String),
    /// A plan does not know the backend yet.
    Unknown,
    /// Other resources' routes decide. That is so for the requests of a single ACL, of a bind, or
    /// of a `use_backend` that works its name out.
    Indirect,
}

impl Target {
    /// The name of the backend, if it is known.
    pub fn name(&self) -> Option<&str> {
        match self {
            Target::Backend(name) => Some(name),
            Target::Unknown | Target::Indirect => None,
        }
    }
}

/// The tests that all requests of a route pass. The default has none, and so takes every request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Audience(Vec<Test>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Test {
    /// One of some patterns must match.
    Patterns {
        /// What is fetched, and how it is compared.
        subject: String,
        patterns: BTreeSet<String>,
        /// They are hosts or paths, so different ones match different requests.
        are_names: bool,
    },
    /// A number must be below this one, as in a canary's `rand(100) lt 10`.
    Below { subject: String, limit: u64 },
    /// Any other test, as written. It sets no route apart, but shows when a condition changes.
    Other(String),
}

/// The ACLs that some lines define, by name.
pub struct Acls<'a>(HashMap<&'a str, Test>);

impl Route {
    /// A route that may take any request.
    pub fn open(backend: Option<&str>) -> Route {
        Route {
            target: backend.map_or(Target::Unknown, |it| Target::Backend(it.to_owned())),
            audience: Audience::default(),
        }
    }

    /// What an ACL with this test lets other routes take. Without a test, that is any request.
    pub fn indirect(test: Option<&str>) -> Route {
        let test = test.map(|it| Test::of(&words::split(it).words));
        Route {
            target: Target::Indirect,
            audience: Audience(Vec::from_iter(test)),
        }
    }

    /// The same route with a condition that is not understood.
    pub fn blurred(&self) -> Route {
        Route {
            target: self.target.clone(),
            audience: Audience(vec![Test::Other(format!("{:?}", self.target))]),
        }
    }

    /// The route that an entry of a map is, if its value names a backend.
    pub fn of_entry(map: &str, key: &str, value: Option<&str>) -> Route {
        Route {
            audience: Audience::of_key(map, key),
            ..Route::open(value)
        }
    }

    /// The routes among these lines. An ACL is understood only if the lines define it too.
    pub fn all_in<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Route> {
        let lines = lines.filter(|line| may_decide(line));
        let lines = Vec::from_iter(lines.map(|line| words::split(line).words));
        let acls = Acls::in_lines(&lines);
        let route = |line: &Vec<&str>| {
            route_in(line).map(|(backend, condition)| Route {
                target: match backend.contains("%[") {
                    true => Target::Indirect,
                    false => Target::Backend(backend.to_owned()),
                },
                audience: acls.audience(condition),
            })
        };
        lines.iter().filter_map(route).collect()
    }
}

/// Whether a line may have a say in where requests go. Few lines then need to be split into words.
pub fn may_decide(line: &str) -> bool {
    may_route(line) || words::keyword_of(line) == "acl"
}

/// A quick test that every line with a route passes.
fn may_route(line: &str) -> bool {
    line.contains("_backend") || line.contains("set-var")
}

/// The name that a line sends requests to. A variable may carry it to a later `use_backend`.
pub fn target_of(line: &str) -> Option<&str> {
    let words = may_route(line).then(|| words::split(line).words)?;
    route_in(&words).map(|(name, _)| name)
}

/// The same with the line's condition, in a form that does not depend on quotes.
pub fn route_of(line: &str) -> Option<(&str, String)> {
    let words = may_route(line).then(|| words::split(line).words)?;
    route_in(&words).map(|(name, condition)| (name, words::unquote(&condition.join(" "))))
}

/// The same for the words of a line, with those of its condition.
fn route_in<'a, 'b>(words: &'b [&'a str]) -> Option<(&'a str, &'b [&'a str])> {
    match words {
        ["use_backend" | "default_backend", name, condition @ ..] => {
            Some((name.trim_matches(['"', '\'']), condition))
        }
        _ => {
            let setter = Setter::in_words(words)?;
            Some((constant_of(setter.action, setter.value)?, setter.condition))
        }
    }
}

/// A rule that may give a value to a variable.
pub struct Setter<'a, 'b> {
    /// Such as `set-var`, without the variable.
    pub action: &'a str,
    /// Such as `txn.to`.
    pub variable: &'a str,
    /// The expression or the format that gives the value.
    pub value: &'a str,
    /// The words of its condition.
    pub condition: &'b [&'a str],
}

impl<'a, 'b> Setter<'a, 'b> {
    /// The one that a line with these words is, if it is one.
    pub fn in_words(words: &'b [&'a str]) -> Option<Setter<'a, 'b>> {
        let (["http-request", call, value, condition @ ..]
        | ["tcp-request", _, call, value, condition @ ..]) = words
        else {
            return None;
        };
        let (action, arguments) = call.split_once('(')?;
        action.starts_with("set-var").then_some(Setter {
            action,
            variable: arguments.split([',', ')']).next()?,
            value,
            condition,
        })
    }
}

/// The text that an action gives to a variable, if that is the same for every request.
pub fn constant_of<'a>(action: &str, value: &'a str) -> Option<&'a str> {
    let value = value.trim_matches(['"', '\'']);
    let text = match action {
        "set-var" => value.strip_prefix("str(")?.strip_suffix(')')?,
        "set-var-fmt" => value,
        _ => return None,
    };
    Some(text.trim_matches(['"', '\''])).filter(|it| !it.contains(['%', ')', ' ']))
}

impl Audience {
    /// The requests that one key of a map takes. `lookup` tells that map from others.
    pub fn of_key(lookup: &str, key: &str) -> Audience {
        Audience(vec![Test::of_names(format!("map {lookup}"), &[key])])
    }

    /// The requests that pass a test which is not understood.
    pub fn of_unknown(test: &str) -> Audience {
        Audience(vec![Test::Other(test.to_owned())])
    }

    /// The requests that belong to both.
    pub fn and(&self, other: &Audience) -> Audience {
        Audience([self.0.as_slice(), &other.0].concat())
    }

    /// Whether any of its tests has this text.
    pub fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|test| test.mentions(text))
    }

    /// The same, where the file or the variable that tests read by this name gives more than their
    /// words show. `more` stands for that.
    pub fn with_more_in(mut self, name: &str, more: &str) -> Audience {
        for test in self.0.iter_mut().filter(|it| it.mentions(name)) {
            match test {
                Test::Patterns { patterns, .. } => drop(patterns.insert(more.to_owned())),
                Test::Below { subject: text, .. } | Test::Other(text) => text.push_str(more),
            }
        }
        self
    }

    /// Whether every request of `other` is known to be among these.
    pub fn covers(&self, other: &Audience) -> bool {
        let follows = |test: &Test| other.0.iter().any(|it| test.covers(it));
        self.0.iter().all(follows)
    }

    /// Whether no request can belong to both.
    pub fn is_apart_from(&self, other: &Audience) -> bool {
        let excludes_other = |test: &Test| other.0.iter().any(|it| test.excludes(it));
        self.0.iter().any(excludes_other)
    }

    /// Whether both are understood well enough that, unless they are apart, they do share requests.
    pub fn is_comparable(&self, other: &Audience) -> bool {
        let has_peer = |test: &Test| {
            let mut subjects = other.0.iter().filter_map(Test::subject);
            subjects.any(|it| test.subject() == Some(it))
        };
        self == other || self.0.is_empty() || other.0.is_empty() || self.0.iter().any(has_peer)
    }
}

impl<'a> Acls<'a> {
    /// Those of these lines, each of which is given as its words.
    pub fn in_lines(lines: &[Vec<&'a str>]) -> Acls<'a> {
        let mut definitions: HashMap<&str, Vec<Test>> = HashMap::new();
        for line in lines {
            if let ["acl", name, test @ ..] = line.as_slice() {
                definitions.entry(name).or_default().push(Test::of(test));
            }
        }
        let acls = definitions.into_iter();
        Acls(acls.map(|(name, all)| (name, Test::any_of(&all))).collect())
    }

    /// The requests that pass a condition. Its words begin with `if` or `unless`, if it has any.
    pub fn audience(&self, condition: &[&str]) -> Audience {
        let Acls(acls) = self;
        let mut words = condition.iter().copied();
        let (mut is_conjunction, mut is_negated) = (words.next() == Some("if"), false);
        let mut tests = Vec::new();
        while let Some(word) = words.next() {
            let term = word.trim_start_matches('!');
            is_negated |= term != word;
            is_conjunction &= term != "||" && !term.eq_ignore_ascii_case("or");
            let test = match term {
                "" => continue,
                "{" => Test::of(&Vec::from_iter(words.by_ref().take_while(|it| *it != "}"))),
                name => acls.get(name).cloned().unwrap_or(Test::Other(name.into())),
            };
            tests.push(match std::mem::take(&mut is_negated) {
                true => Test::Other(format!("not {test:?}")),
                false => test,
            });
        }
        match is_conjunction || tests.is_empty() {
            true => Audience(tests),
            false => Audience(vec![Test::Other(format!("{tests:?}"))]),
        }
    }
}

impl Test {
    /// The test of an ACL with these words after its name.
    fn of(words: &[&str]) -> Test {
        let flags = words.iter().skip(1).take_while(|it| FLAGS.contains(it));
        let parts = words.split_at_checked(1 + flags.count());
        let fetch = words.first().and_then(|it| it.split(',').next());
        let is_known = FETCHES.contains(&fetch.unwrap_or_default().to_lowercase().as_str());
        let Some((subject, patterns)) = parts else {
            return Test::Other(words.join(" "));
        };
        let subject = subject.join(" ");
        match patterns {
            _ if is_known => Test::of_names(subject, patterns),
            ["lt", limit] => match limit.parse() {
                Ok(limit) => Test::Below { subject, limit },
                Err(_) => Test::of_patterns(subject, patterns),
            },
            _ => Test::of_patterns(subject, patterns),
        }
    }

    fn of_patterns(subject: String, patterns: &[&str]) -> Test {
        Test::Patterns {
            subject,
            patterns: patterns.iter().map(|it| (*it).to_owned()).collect(),
            are_names: false,
        }
    }

    /// A pattern that may be a flag, a network, a regular expression or a variable is not a name.
    fn of_names(subject: String, patterns: &[&str]) -> Test {
        let is_name = |it: &&str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "./-_".contains(c);
            let is_text = it.starts_with('/') || it.contains(|c: char| c.is_ascii_alphabetic());
            it.chars().all(is_plain) && is_text && !it.starts_with('-')
        };
        match !patterns.is_empty() && patterns.iter().all(is_name) {
            true => Test::Patterns {
                subject,
                patterns: patterns.iter().map(|it| it.to_lowercase()).collect(),
                are_names: true,
            },
            false => Test::of_patterns(subject, patterns),
        }
    }

    /// The test of an ACL with several lines, of which one must match.
    fn any_of(lines: &[Test]) -> Test {
        let merged = lines.split_first().and_then(|(first, rest)| {
            let mut merged = first.clone();
            rest.iter().all(|it| merged.widen(it)).then_some(merged)
        });
        merged.unwrap_or_else(|| Test::Other(format!("{lines:?}")))
    }

    /// Adds the patterns of `other`, and gives false if those are not compared in the same way.
    fn widen(&mut self, other: &Test) -> bool {
        match (self, other) {
            (
                Test::Patterns {
                    subject,
                    patterns,
                    are_names,
                },
                Test::Patterns {
                    subject: its_subject,
                    patterns: more,
                    are_names: are_more_names,
                },
            ) if subject == its_subject => {
                patterns.extend(more.iter().cloned());
                *are_names &= are_more_names;
                true
            }
            _ => false,
        }
    }

    fn mentions(&self, text: &str) -> bool {
        match self {
            Test::Patterns {
                subject, patterns, ..
            } => patterns.iter().chain([subject]).any(|it| it.contains(text)),
            Test::Below { subject, .. } | Test::Other(subject) => subject.contains(text),
        }
    }

    /// What is compared with names, and those names.
    fn names(&self) -> Option<(&str, &BTreeSet<String>)> {
        match self {
            Test::Patterns {
                subject,
                patterns,
                are_names: true,
            } => Some((subject, patterns)),
            _ => None,
        }
    }

    fn subject(&self) -> Option<&str> {
        self.names().map(|(subject, _)| subject)
    }

    /// A name that contains another may match the same requests, as `/api/v2` and `/api` do.
    fn excludes(&self, other: &Test) -> bool {
        let Some(((subject, names), (its_subject, its_names))) = self.names().zip(other.names())
        else {
            return false;
        };
        let overlaps = |one: &String| {
            let mut others = its_names.iter();
            others.any(|other| one.contains(other) || other.contains(one))
        };
        subject == its_subject && !names.iter().any(overlaps)
    }

    /// Whether every request that passes `other` passes this test too.
    fn covers(&self, other: &Test) -> bool {
        match (self, other) {
            (
                Test::Patterns {
                    subject, patterns, ..
                },
                Test::Patterns {
                    subject: its_subject,
                    patterns: its_patterns,
                    ..
                },
            ) if subject == its_subject => {
                let is_prefix = subject.starts_with("path_beg") || subject.ends_with("-m beg");
                let is_matched = |it: &String| {
                    patterns.contains(it)
                        || (is_prefix && patterns.iter().any(|start| it.starts_with(start)))
                };
                its_patterns.iter().all(is_matched)
            }
            (
                Test::Below { subject, limit },
                Test::Below {
                    subject: its_subject,
                    limit: its_limit,
                },
            ) => subject == its_subject && its_limit <= limit,
            _ => self == other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACLS: &str = "acl blog hdr(host) -i blog.example.com
        acl also_blog hdr(host) -i www.example.com
        acl also_blog hdr(host) -i BLOG.example.com
        acl shop hdr(host) -i shop.example.com
        acl mixed hdr(host) -i shop.example.com
        acl mixed path_beg /shop";

    fn are_apart(one: &str, other: &str) -> bool {
        let text = format!("{ACLS}\nuse_backend a {one}\nuse_backend b {other}");
        let routes = Route::all_in(text.lines());
        let (one, other) = (&routes[0].audience, &routes[1].audience);
        assert_eq!(one.is_apart_from(other), other.is_apart_from(one));
        one.is_apart_from(other)
    }

    #[test]
    fn routes_for_other_hosts_or_paths_are_apart() {
        for (one, other) in [
            ("if blog", "if shop"),
            (
                "if blog",
                "if { hdr(host) -i shop.example.com a.example.com }",
            ),
            ("if { path_beg /blog }", "if { path_beg /shop }"),
            ("if blog { path_beg /a }", "if !staff blog { path_beg /b }"),
            (
                "if { ssl_fc_sni,lower -m end .a.com }",
                "if { ssl_fc_sni,lower -m end .b.com }",
            ),
        ] {
            assert!(are_apart(one, other), "{one} and {other}");
        }
    }

    #[test]
    fn any_other_routes_may_share_requests() {
        for (one, other) in [
            ("", "if blog"),
            ("if blog", "if also_blog"),
            ("if blog", "if mixed"),
            ("if blog", "if defined_elsewhere"),
            ("if blog", "unless shop"),
            ("if blog", "if !shop"),
            ("if blog", "if ! shop"),
            ("if blog", "if shop || { path /a }"),
            ("if blog", "if shop OR { path /a }"),
            ("if blog", "if { path_beg /shop }"),
            ("if { path_beg /api }", "if { path_beg /apiv2 }"),
            ("if { path_beg /a }", "if { path_end /b }"),
            ("if { path -m reg /a. }", "if { path -m reg /.b }"),
            ("if { path -m sub /a }", "if { path -m sub /b }"),
            ("if { path -f /a }", "if { path -f /b }"),
            ("if { path \"$A\" }", "if { path \"$B\" }"),
            ("if { src 10.0.0.0/8 }", "if { src 10.1.0.0/16 }"),
            ("if {", "if { }"),
        ] {
            assert!(!are_apart(one, other), "{one} and {other}");
        }
    }

    #[test]
    fn entries_of_one_map_are_apart_if_their_keys_are_different_names() {
        let audience = |map, key| Route::of_entry(map, key, Some("a")).audience;
        let are_apart = |one, other| audience("m", one).is_apart_from(&audience("m", other));
        assert!(are_apart("blog.example.com", "shop.example.com"));
        assert!(!are_apart("/", "/shop"));
        assert!(!are_apart("10.0.0.0/8", "10.1.0.0/16"));
        assert!(!are_apart("^/a", "b$"));
        assert!(!audience("m", "/a").is_apart_from(&audience("n", "/b")));
    }
}
