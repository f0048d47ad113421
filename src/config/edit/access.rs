//! Tells which requests reach the servers of each backend, and past which guards.
//!
//! Between the stages of a change, the servers of one file run under the routes and rules of
//! another. Comparing the two shows whether they would get requests that neither file gives them.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::config::directive::{is_condition, plain_words};
use crate::config::document::Document;
use crate::config::rules;
use crate::config::section::Section;
use crate::config::words::{self, has_keyword, keyword_of};

/// The digest of each rule that keeps requests from a server, with all that decides when it does.
type Guards = HashSet<u64>;

/// One way into a backend, whichever that is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route<'a> {
    /// The name of the section that takes the requests.
    entry: &'a str,
    /// The digest of the condition that picks them.
    condition: u64,
}

/// The routes and guards of a file.
#[derive(Default)]
pub struct Access<'a> {
    /// The guards of each section that takes requests from clients, by its name.
    outer: HashMap<&'a str, Guards>,
    /// The guards of each section that may have servers, by its name.
    inner: HashMap<&'a str, Guards>,
    by_backend: HashMap<&'a str, HashSet<Route<'a>>>,
    /// The routes that compute a backend's name, and so may lead to any.
    computed: HashSet<Route<'a>>,
    all: HashSet<Route<'a>>,
}

/// The `acl` lines of a proxy, by name.
type Acls<'a> = HashMap<&'a str, Vec<&'a str>>;

/// Adds the `words` of a rule to `digest`, and the ACLs that they name.
fn digest_rule(words: &[String], acls: &Acls, digest: &mut DefaultHasher) {
    words.hash(digest);
    let named = words
        .iter()
        .filter_map(|it| acls.get(it.trim_start_matches('!')));
    named
        .flatten()
        .for_each(|acl| plain_words(acl).hash(digest));
}

fn guards_in(lines: &[&str], acls: &Acls) -> Guards {
    let mode = lines.iter().rfind(|line| has_keyword(line, "mode"));
    // A guard holds only in its mode, under its `.if`, and for what no rule above has let in.
    let mut context = DefaultHasher::new();
    mode.map(|line| plain_words(line)).hash(&mut context);
    let (mut guards, mut variables) = (Guards::new(), DefaultHasher::new());
    let reads_variable = |word: &String| {
        let acl = acls.get(word.trim_start_matches('!')).into_iter().flatten();
        word.contains("var(") || acl.into_iter().any(|line| line.contains("var("))
    };
    for line in lines {
        let position = match keyword_of(line) {
            "http-request" | "http-response" | "quic-initial" => 1,
            "tcp-request" | "tcp-response" => 2,
            _ if is_condition(line) => 0,
            _ => continue,
        };
        let words = plain_words(line);
        let action = words.get(position).map_or("", String::as_str);
        if rules::is_guard(action) || matches!(action, "redirect" | "return") {
            let mut digest = context.clone();
            digest_rule(&words, acls, &mut digest);
            if words.iter().any(reads_variable) {
                variables.finish().hash(&mut digest);
            }
            guards.insert(digest.finish());
        } else if position == 0 || matches!(action, "allow" | "accept") {
            digest_rule(&words, acls, &mut context);
        } else if action.starts_with("set-var") {
            digest_rule(&words, acls, &mut variables);
        }
    }
    guards
}

impl<'a> Access<'a> {
    /// Reads all proxies of `file`.
    pub fn of(file: &'a Document) -> Access<'a> {
        let mut access = Access::default();
        for section in file.sections().filter(|it| it.id.is_proxy()) {
            access.add(file, section);
        }
        access
    }

    fn add(&mut self, file: &'a Document, section: &'a Section) {
        let lineage = Vec::from_iter(file.lineage(section));
        let lines = Vec::from_iter(lineage.into_iter().rev().flat_map(Section::lines));
        let mut acls = Acls::new();
        for line in lines.iter().filter(|line| has_keyword(line, "acl")) {
            if let Some(name) = words::split(line).words.get(1) {
                acls.entry(name).or_default().push(line);
            }
        }
        let (entry, keyword) = (section.id.name.as_str(), section.id.keyword.as_str());
        let guards = guards_in(&lines, &acls);
        if keyword != "frontend" {
            self.inner.insert(entry, guards.clone());
        }
        if keyword == "backend" {
            return;
        }
        self.outer.insert(entry, guards);
        let is_route = |line: &&&str| matches!(keyword_of(line), "use_backend" | "default_backend");
        let routes = lines.iter().filter(is_route).filter_map(|line| {
            let backend = words::split(line).words.get(1)?.trim_matches(['"', '\'']);
            Some((backend, plain_words(line).get(2..)?.to_vec()))
        });
        let to_itself = (keyword == "listen").then_some((entry, Vec::new()));
        for (backend, condition) in routes.chain(to_itself) {
            let mut digest = DefaultHasher::new();
            digest_rule(&condition, &acls, &mut digest);
            let condition = digest.finish();
            let route = Route { entry, condition };
            self.all.insert(route);
            match backend.contains(['%', '$']) {
                true => self.computed.insert(route),
                false => self.by_backend.entry(backend).or_default().insert(route),
            };
        }
    }

    fn routes_to(&self, backend: &str) -> HashSet<Route<'a>> {
        let named = self.by_backend.get(backend).into_iter().flatten();
        named.chain(&self.computed).copied().collect()
    }

    /// Whether this file would send a server that `home` has in `backend` a request that `home`
    /// sends elsewhere, or turns away. With `may_add_routes`, a route that `home` lacks does no
    /// harm if it is guarded as well as one that `home` has.
    pub fn exposes(&self, home: &Access<'a>, backend: &'a str, may_add_routes: bool) -> bool {
        let none = Guards::new();
        let inner_at_home = home.inner.get(backend).unwrap_or(&none);
        // A backend that this file lacks comes with its own rules.
        let inner = self.inner.get(backend).unwrap_or(inner_at_home);
        let at_home = home.routes_to(backend);
        self.routes_to(backend).iter().any(|route| {
            let outer = self.outer.get(route.entry).unwrap_or(&none);
            let has_all = |needed: &Guards| {
                let mut needed = needed.iter();
                needed.all(|it| outer.contains(it) || inner.contains(it))
            };
            let is_guarded_like = |it: &Route| home.outer.get(it.entry).is_none_or(has_all);
            let is_harmless = match at_home.contains(route) {
                true => is_guarded_like(route),
                false if home.all.contains(route) || !may_add_routes => false,
                false => at_home.is_empty() || at_home.iter().any(is_guarded_like),
            };
            !(is_harmless && has_all(inner_at_home))
        })
    }
}
