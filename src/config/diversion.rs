//! Finds the requests that a change sends to another backend, by comparing the routing tables.
//!
//! It makes no difference how a change does that: by a new route, a wider condition, another order,
//! a route that goes, or an address that passes to another frontend.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::audience::Audience;
use super::document::Document;
use super::routing::{self, Table};
use super::section::Section;
use super::way::{Stored, Way};

/// How many pairs of ways are compared for two backends. Any more are taken to share requests, so
/// that a large map stays quick.
const MOST_PAIRS: usize = 100_000;

/// The backends that lose requests to one other.
#[derive(Debug, Default, PartialEq)]
pub struct Origins {
    /// Those whose requests a new, wider or earlier route takes.
    pub taken_from: BTreeSet<String>,
    /// Those whose own route goes or narrows, so that their requests fall to a later one.
    pub fallen_from: BTreeSet<String>,
    /// Some of the requests that are taken have a route of their own now, and not only the default.
    pub has_named_route: bool,
}

impl Origins {
    /// All of them.
    pub fn into_names(self) -> Vec<String> {
        self.taken_from
            .into_iter()
            .chain(self.fallen_from)
            .collect()
    }
}

/// A file, with what its stored files hold.
pub type Side<'a> = (&'a Document, &'a Stored<'a>);

/// Which backends a comparison is about.
pub struct Concern<'a> {
    /// Its requests must not be lost.
    pub is_origin: &'a dyn Fn(&str) -> bool,
    /// It may not be fit for requests.
    pub is_destination: &'a dyn Fn(&str) -> bool,
    /// It gets requests already, and cannot answer them. Somebody may be working on that, so only a
    /// change that is known to give it more counts, and not one that cannot be compared.
    pub is_failing: &'a dyn Fn(&str) -> bool,
}

/// For each destination, the origins that lose requests to it.
pub fn between(
    (old_file, old_stored): Side,
    (new_file, new_stored): Side,
    concern: &Concern,
) -> BTreeMap<String, Origins> {
    let mut all: BTreeMap<String, Origins> = BTreeMap::new();
    for (old, new) in successions(old_file, new_file) {
        let tables = [
            Table::of(old_file, old, old_stored),
            Table::of(new_file, new, new_stored),
        ];
        let [before, after] = tables.each_ref().map(Ranking::of);
        let moved = moved(&before, &after);
        let origins = before.by_backend(&after, &moved, |it| (concern.is_origin)(&it.backend));
        let is_open = |it: &Way| !it.is_guess && (concern.is_destination)(&it.backend);
        for (to, new) in &after.by_backend(&before, &moved, is_open) {
            let comparison = Comparison {
                failing_ways: if (concern.is_failing)(to) {
                    before.ways_to(to)
                } else {
                    Vec::new()
                },
                before: &before,
                after: &after,
            };
            for (from, old) in origins.iter().filter(|(from, _)| *from != to) {
                let (to, from) = ((*to).to_owned(), (*from).to_owned());
                if comparison.passes(&old.all, &new.changed) {
                    let mut named = old.all.clone();
                    named.retain(|(rank, _)| Some(*rank) != before.default_rank);
                    let origins = all.entry(to).or_default();
                    origins.has_named_route |= comparison.passes(&named, &new.changed);
                    origins.taken_from.insert(from);
                } else if comparison.passes(&old.changed, &new.all) {
                    all.entry(to).or_default().fallen_from.insert(from);
                }
            }
        }
    }
    all
}

/// The backends that may get the requests of this one, once its routes have gone.
pub fn heirs((file, stored): Side, backend: &str) -> BTreeSet<String> {
    let mut heirs = BTreeSet::new();
    for section in file.sections().filter(|it| takes_requests(it)) {
        let Table { ways, .. } = Table::of(file, section, stored);
        let (own, others): (Vec<_>, Vec<_>) =
            ways.iter().partition(|(_, it)| it.backend == backend);
        let is_beyond_comparing = own.len() * others.len() > MOST_PAIRS;
        let inherits = |(rank, way): &&Ranked| {
            let follows = |(its_rank, it): &&Ranked| {
                its_rank <= rank
                    && (is_beyond_comparing || !it.audience.is_apart_from(&way.audience))
            };
            own.iter().any(follows)
        };
        heirs.extend(
            others
                .into_iter()
                .filter(inherits)
                .map(|(_, it)| it.backend.clone()),
        );
    }
    heirs
}

fn takes_requests(section: &Section) -> bool {
    section.id.is_proxy() && section.id.keyword != "backend"
}

/// Two tables, as they bear on one destination.
struct Comparison<'a> {
    before: &'a Ranking<'a>,
    after: &'a Ranking<'a>,
    /// The ways that it has before, if it is failing.
    failing_ways: Vec<&'a Way>,
}

impl Comparison<'_> {
    /// Whether requests may pass from any of the `old` ways to any of the `new` ones.
    fn passes(&self, old: &[&Ranked], new: &[&Ranked]) -> bool {
        let passes_to = |(old_rank, old): &Ranked, (new_rank, new): &Ranked| {
            !old.audience.is_apart_from(&new.audience)
                && !self.before.decides_before(&new.audience, *old_rank)
                && !self.after.decides_before(&old.audience, *new_rank)
                && (self.failing_ways.is_empty() || self.is_certain(old, new))
        };
        old.len() * new.len() > MOST_PAIRS
            || old
                .iter()
                .any(|old| new.iter().any(|new| passes_to(old, new)))
    }

    /// Whether the conditions are understood well enough to say that they do.
    fn is_certain(&self, old: &Way, new: &Way) -> bool {
        let is_wider = |own: &&Way| {
            new.audience.is_comparable(&own.audience) || new.audience.covers(&own.audience)
        };
        match self.before.known.contains(new) {
            true => old.audience.is_comparable(&new.audience),
            false => self.failing_ways.iter().any(is_wider),
        }
    }
}

/// Each section that takes requests afterwards, with each that has had its clients before.
fn successions<'a>(old: &'a Document, new: &'a Document) -> Vec<(&'a Section, &'a Section)> {
    let listeners = |file: &'a Document| {
        let all = file.sections().filter(|it| takes_requests(it));
        Vec::from_iter(all.map(|it| (it, routing::addresses(it))))
    };
    let (before, mut pairs) = (listeners(old), Vec::new());
    let mut holders: HashMap<&str, Vec<&Section>> = HashMap::new();
    for (section, addresses) in &before {
        for address in addresses {
            holders.entry(address).or_default().push(section);
        }
    }
    for (section, addresses) in listeners(new) {
        let former = old.section(&section.id);
        let had = former.map(routing::addresses).unwrap_or_default();
        let others = addresses.difference(&had).filter_map(|it| holders.get(it));
        // A section that listens nowhere has no clients yet, however busy its default is.
        let former = former.filter(|_| !had.is_empty());
        let all = former.into_iter().chain(others.flatten().copied());
        pairs.extend(all.map(|it| (it, section)));
    }
    pairs
}

type Ranked = (usize, Way);

/// A table that can be searched.
struct Ranking<'a> {
    ways: &'a [Ranked],
    default_rank: Option<usize>,
    known: HashSet<&'a Way>,
    /// The lowest rank of a way for just these requests.
    first_ranks: HashMap<&'a Audience, usize>,
}

/// The ways to one backend.
#[derive(Default)]
struct Ways<'a> {
    all: Vec<&'a Ranked>,
    /// Those that the other table lacks, or has in another place.
    changed: Vec<&'a Ranked>,
}

impl<'a> Ranking<'a> {
    fn of(Table { ways, default_rank }: &'a Table) -> Ranking<'a> {
        let last_first = ways.iter().rev().filter(|(_, way)| !way.is_guess);
        Ranking {
            ways,
            default_rank: *default_rank,
            known: ways.iter().map(|(_, way)| way).collect(),
            first_ranks: last_first.map(|(rank, it)| (&it.audience, *rank)).collect(),
        }
    }

    fn ways_to(&self, backend: &str) -> Vec<&'a Way> {
        let ways = self.ways.iter().map(|(_, way)| way);
        ways.filter(|it| it.backend == backend && !it.is_guess)
            .collect()
    }

    /// Whether a way of a lower rank takes all of these requests.
    fn decides_before(&self, audience: &Audience, rank: usize) -> bool {
        let mut earlier = self
            .ways
            .iter()
            .take_while(|(its_rank, _)| *its_rank < rank);
        self.first_ranks.get(audience).is_some_and(|it| *it < rank)
            || earlier.any(|(_, way)| !way.is_guess && way.audience.covers(audience))
    }

    fn by_backend(
        &self,
        other: &Ranking,
        moved: &HashSet<&Way>,
        counts: impl Fn(&Way) -> bool,
    ) -> BTreeMap<&'a str, Ways<'a>> {
        let mut all: BTreeMap<&str, Ways> = BTreeMap::new();
        for ranked @ (_, way) in self.ways.iter().filter(|(_, way)| counts(way)) {
            let ways = all.entry(&way.backend).or_default();
            ways.all.push(ranked);
            if !other.known.contains(way) || moved.contains(way) {
                ways.changed.push(ranked);
            }
        }
        all
    }
}

/// The ways of both tables that do not keep their place among the others of both.
fn moved<'a>(before: &Ranking<'a>, after: &Ranking<'a>) -> HashSet<&'a Way> {
    let [old, new] = [(before, after), (after, before)].map(|(own, other)| {
        let ways = own.ways.iter().map(|(_, way)| way);
        let mut seen = HashSet::new();
        ways.filter(move |way| other.known.contains(way) && seen.insert(*way))
    });
    let differing = old.zip(new).filter(|(old, new)| old != new);
    differing.map(|(way, _)| way).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each diversion as `from > to`, or as `from ~ to` if its requests only fall there.
    fn of_files(files: [&str; 2], stored: [Stored; 2]) -> Vec<String> {
        let [old, new] = files.map(Document::parse);
        let concern = Concern {
            is_origin: &|_| true,
            is_destination: &|_| true,
            is_failing: &|name| name == "failing",
        };
        let found = between((&old, &stored[0]), (&new, &stored[1]), &concern);
        let mut all = Vec::new();
        for (to, origins) in found {
            all.extend(origins.taken_from.iter().map(|it| format!("{it} > {to}")));
            all.extend(origins.fallen_from.iter().map(|it| format!("{it} ~ {to}")));
        }
        all
    }

    fn frontend(rules: &str) -> String {
        format!(
            "frontend www\n  bind :80\n  default_backend site\n  {}\n",
            rules.replace("; ", "\n  ")
        )
    }

    fn of_rules(before: &str, after: &str) -> Vec<String> {
        of_files([&frontend(before), &frontend(after)], Default::default())
    }

    const API: &str = "use_backend api if { path_beg /api }";
    const V2: &str = "use_backend v2 if { path_beg /api/v2 }";
    const BLOG: &str = "use_backend blog if { path_beg /blog }";

    #[test]
    fn a_new_route_takes_only_what_no_earlier_one_does() {
        assert_eq!(of_rules(BLOG, &format!("{API}; {BLOG}")), ["site > api"]);
        assert_eq!(of_rules(API, &format!("{V2}; {API}")), ["api > v2"]);
        assert_eq!(of_rules(V2, &format!("{V2}; {API}")), ["site > api"]);
    }

    #[test]
    fn the_requests_of_a_route_that_goes_fall_to_the_next() {
        assert_eq!(of_rules(&format!("{V2}; {API}"), API), ["v2 ~ api"]);
        assert_eq!(of_rules(&format!("{API}; {BLOG}"), BLOG), ["api ~ site"]);
    }

    #[test]
    fn another_order_diverts_only_requests_that_two_routes_share() {
        let (before, after) = (
            format!("{V2}; {BLOG}; {API}"),
            format!("{BLOG}; {API}; {V2}"),
        );
        assert_eq!(of_rules(&before, &after), ["v2 > api"]);
    }

    #[test]
    fn a_wider_condition_takes_requests_and_a_narrower_one_takes_none() {
        for (narrow, wide) in [
            ("path_beg /a", "path_beg /a /b"),
            ("path_beg /a/b", "path_beg /a"),
            ("src 10.0.0.1", "src 10.0.0.1; acl it src 10.0.0.2"),
            ("rand(100) lt 0", "rand(100) lt 10"),
        ] {
            let [narrow, wide] =
                [narrow, wide].map(|it| format!("acl it {it}; use_backend b if it"));
            assert_eq!(of_rules(&narrow, &wide), ["site > b"]);
            assert_eq!(of_rules(&wide, &narrow), ["b ~ site"]);
            assert_eq!(of_rules(&wide, &wide.replace("it", "renamed")), [""; 0]);
        }
    }

    #[test]
    fn a_name_is_followed_through_variables() {
        let rules = |colour| {
            format!(
                "http-request set-var(txn.a) str({colour}); http-request set-var(txn.other) str(x{colour}); \
                 http-request set-var-fmt(txn.b) %[var(txn.a)]; use_backend be_%[var(txn.b)]"
            )
        };
        assert_eq!(
            of_rules(&rules("blue"), &rules("green")),
            ["be_blue > be_green"]
        );
        let circle = "http-request set-var(txn.a) var(txn.a); use_backend %[var(txn.a)]";
        assert_eq!(of_rules("", circle), [""; 0]);
    }

    #[test]
    fn a_new_entry_takes_from_a_shorter_key_and_from_the_default_of_its_map() {
        let file = frontend("use_backend be_%[path,map_beg(/maps/m,rest)]");
        let map = |entries: &[(&'static str, &'static str)]| Stored {
            maps: [("m", entries.to_vec())].into(),
            ..Stored::default()
        };
        let all = [("/api", "api"), ("/blog", "blog"), ("/api/v2", "v2")];
        assert_eq!(
            of_files([&file, &file], [map(&all[..2]), map(&all)]),
            ["be_api > be_v2", "be_rest > be_v2"]
        );
        let renamed = file.replace("/maps/m", "/other/m");
        assert_eq!(of_files([&file, &renamed], [map(&all), map(&all)]), [""; 0]);
    }

    #[test]
    fn a_longer_list_takes_requests_and_a_shorter_one_takes_none() {
        let file = frontend("use_backend beta if { src -f /files/testers }");
        let longer = || Stored {
            surplus: vec![("testers", "more")],
            ..Stored::default()
        };
        assert_eq!(
            of_files([&file, &file], [Stored::default(), longer()]),
            ["site > beta"]
        );
        assert_eq!(
            of_files([&file, &file], [longer(), Stored::default()]),
            ["beta ~ site"]
        );
    }

    #[test]
    fn a_name_is_put_together_from_several_values_and_followed_through_two_maps() {
        let maps = |colour| Stored {
            maps: [
                ("hosts", vec![("a.example.com", colour)]),
                (
                    "colours",
                    vec![("blue", "shop_blue"), ("green", "shop_green")],
                ),
            ]
            .into(),
            ..Stored::default()
        };
        for rules in [
            "use_backend %[req.hdr(host),map(/hosts),map(/colours)]",
            "http-request set-var(txn.s) str(shop); http-request set-var(txn.c) req.hdr(host),map(/hosts); \
             use_backend %[var(txn.s)]_%[var(txn.c),lower]",
        ] {
            let file = frontend(rules);
            assert_eq!(
                of_files([&file, &file], [maps("blue"), maps("green")]),
                ["shop_blue > shop_green"]
            );
        }
    }

    #[test]
    fn a_condition_changes_with_the_rules_that_set_its_variables() {
        let rules = |paths| {
            format!(
                "http-request set-var(txn.new) bool(true) if {{ path_beg {paths} }}; use_backend b if {{ var(txn.new) -m bool }}"
            )
        };
        assert!(of_rules(&rules("/a"), &rules("/a /b")).contains(&"site > b".into()));
    }

    #[test]
    fn a_failing_backend_is_refused_only_what_is_known_to_be_more() {
        let route = |test| format!("use_backend failing if {{ {test} }}");
        let taken =
            |test| of_rules(&route("path_beg /a"), &route(test)).contains(&"site > failing".into());
        assert_eq!(
            ["path -m beg /a", "path_beg /a /b"].map(taken),
            [false, true]
        );
        assert_eq!(of_rules("", "use_backend b if { nbsrv(b) gt 0 }"), [""; 0]);
    }

    #[test]
    fn an_address_takes_its_requests_along_to_another_frontend() {
        let before = "listen old\n  bind :80\nfrontend new\n  default_backend green\n";
        let after = format!("{before}  bind :80\n");
        assert_eq!(
            of_files([before, &after], Default::default()),
            ["old > green"]
        );
        let unreachable = format!("{before}  {API}\n");
        assert_eq!(
            of_files([before, &unreachable], Default::default()),
            [""; 0]
        );
    }
}
