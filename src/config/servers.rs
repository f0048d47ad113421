//! What HAProxy makes of each `server` line, once its `default-server` lines are taken into account.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use super::document::Document;
use super::marks::Mark;
use super::place::{Extent, LineId, Place, SectionId};
use super::section::Section;
use super::slots::Slot;
use super::{grammar, server_lines, verbatim, words};
use crate::catalog::Fields;
use crate::catalog::SERVER;
use crate::catalog::units::{MILLISECOND, Measure};

/// A server as the running HAProxy names it. A backend and a `listen` section cannot share a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServerId {
    /// The name of its section.
    pub backend: String,
    /// Its own name.
    pub name: String,
}

impl ServerId {
    /// The server of this name in that backend.
    pub fn new(backend: &str, name: &str) -> ServerId {
        ServerId {
            backend: backend.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Reads the form `backend/name`, in which a server is displayed.
    pub fn parse(text: &str) -> Option<ServerId> {
        let (backend, name) = text.split_once('/')?;
        Some(ServerId::new(backend, name))
    }

    /// The server whose line is at `place`.
    pub fn at(place: &Place) -> ServerId {
        ServerId::new(&place.section.name, place.name())
    }

    /// Whether both names can be words of a runtime command, which travels in a header.
    pub fn fits_command(&self) -> bool {
        let mut characters = self.backend.chars().chain(self.name.chars());
        characters.all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.backend, self.name)
    }
}

/// The settings of a server that can also change while HAProxy runs, and those that decide how.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Its address as written, without the port.
    pub host: String,
    /// Its port, if the line gives a plain number.
    pub port: Option<u16>,
    /// The port of its health check, if that differs.
    pub check_port: Option<u16>,
    /// Its health check goes to an address of its own, which may have a port too.
    pub has_check_address: bool,
    /// Its `maxconn`, where 0 sets no limit. That is unknown if it comes from a variable.
    pub connection_limit: Option<u64>,
    /// It has a `minconn`, which HAProxy may take for its limit.
    pub has_dynamic_limit: bool,
    /// Its weight. That is unknown if it comes from a variable.
    pub weight: Option<i64>,
    /// Whether it says `disabled` or `enabled`, if either.
    pub maintenance: Option<bool>,
    /// It runs a health check of its own.
    pub is_checked: bool,
    /// The time between two of those.
    pub check_interval: Duration,
    /// One failed check takes it down.
    pub falls_at_once: bool,
    /// At a reload, it takes the address that a state file has for it in place of looking up its
    /// host name.
    pub prefers_last_address: bool,
    /// It looks up its host name again while HAProxy runs.
    pub has_resolvers: bool,
    /// An agent on the machine may set its weight and its state.
    pub has_agent: bool,
    /// It takes its state from another server.
    pub tracks: bool,
    /// Its weight rises slowly after it comes up.
    pub starts_slowly: bool,
    /// Its requests are cut off when it goes down or into maintenance.
    pub kills_sessions: bool,
    /// Its section has `hash-type consistent`.
    pub is_on_hash_ring: bool,
    /// It has an `id`, or a `hash-key` that is not its number.
    pub has_own_hash_key: bool,
    /// An apply has taken its traffic away for now.
    pub is_held: bool,
    /// Its resource is gone, and it serves only until the end of an apply.
    pub is_retired: bool,
    /// What it is to its pool, if it is a slot.
    pub slot: Option<Slot>,
}

/// The keywords of a server that are followed by an argument, which may look like a keyword.
static TAKE_ARGUMENT: LazyLock<HashSet<&'static str>> = LazyLock::new(|| {
    let fields = SERVER.fields().iter().filter(|it| grammar::takes_word(it));
    let keywords = fields.filter_map(|field| field.keyword.as_deref()?.split(' ').next());
    keywords.collect()
});

impl Default for Server {
    fn default() -> Server {
        Server {
            host: String::new(),
            port: None,
            check_port: None,
            has_check_address: false,
            connection_limit: Some(0),
            has_dynamic_limit: false,
            weight: Some(1),
            maintenance: None,
            is_checked: false,
            check_interval: Duration::from_secs(2),
            falls_at_once: false,
            prefers_last_address: true,
            has_resolvers: false,
            has_agent: false,
            tracks: false,
            starts_slowly: false,
            kills_sessions: false,
            is_on_hash_ring: false,
            has_own_hash_key: false,
            is_held: false,
            is_retired: false,
            slot: None,
        }
    }
}

impl Server {
    /// Whether a moment in maintenance makes the statistics tell its next check from its last one.
    pub fn shows_fresh_check(&self) -> bool {
        self.is_checked && !self.falls_at_once && !self.has_agent
    }

    /// Its address, unless HAProxy has to look that up.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Whether the file keeps it out of service.
    pub fn is_disabled(&self) -> bool {
        self.maintenance == Some(true)
    }

    /// Whether it is a slot that no entry has.
    pub fn is_spare(&self) -> bool {
        matches!(self.slot, Some(Slot::Spare | Slot::Stale)) && self.is_disabled()
    }

    /// The port to give its health check by a command, since the API cannot show which one that has.
    /// A slot always needs one, or its entry would be checked where an operator had the last one's.
    pub fn port_to_check(&self) -> Option<u16> {
        let is_filled_slot = self.slot.is_some() && !self.is_spare();
        let follows_port = is_filled_slot && self.is_checked && !self.has_check_address;
        self.check_port.or(self.port.filter(|_| follows_port))
    }

    /// Whether the keys that it gets depend on how many servers stand above it.
    pub fn is_hashed_by_position(&self) -> bool {
        self.is_on_hash_ring && !self.has_own_hash_key
    }

    /// Whether both lines lead to the same place.
    pub fn has_address_of(&self, other: &Server) -> bool {
        self.host == other.host && self.port == other.port
    }

    /// Whether a DNS SRV record gives it its port and its weight.
    pub fn follows_service_record(&self) -> bool {
        self.host.starts_with('_')
    }

    fn take_settings<'a>(&mut self, mut settings: impl Iterator<Item = &'a str>) {
        while let Some(keyword) = settings.next() {
            let argument = TAKE_ARGUMENT.contains(keyword).then(|| settings.next());
            let argument = words::unquote_word(argument.flatten().unwrap_or_default());
            match keyword {
                "weight" => self.weight = argument.parse().ok(),
                "port" => self.check_port = argument.parse().ok(),
                "addr" => self.has_check_address = true,
                "maxconn" => self.connection_limit = argument.parse().ok(),
                "minconn" => self.has_dynamic_limit = true,
                "disabled" | "enabled" => self.maintenance = Some(keyword == "disabled"),
                "check" | "no-check" => self.is_checked = keyword == "check",
                "agent-check" | "no-agent-check" => self.has_agent = keyword == "agent-check",
                "inter" => {
                    let count = Measure::Time
                        .parse(&argument, MILLISECOND)
                        .map(i64::unsigned_abs);
                    self.check_interval = count.map_or(self.check_interval, Duration::from_millis);
                }
                "id" => self.has_own_hash_key = true,
                "hash-key" => self.has_own_hash_key |= !argument.starts_with("id"),
                "fall" => self.falls_at_once = argument == "1",
                "init-addr" => self.prefers_last_address = argument.starts_with("last"),
                "resolvers" => self.has_resolvers = true,
                "track" => self.tracks = true,
                "slowstart" => self.starts_slowly = argument != "0",
                "on-marked-down" => self.kills_sessions = argument == "shutdown-sessions",
                _ => {}
            }
        }
    }
}

/// Servers by their names in the running HAProxy.
pub type Servers = BTreeMap<ServerId, Server>;

fn has_servers(section: &Section) -> bool {
    matches!(section.id.keyword.as_str(), "backend" | "listen")
}

/// The section, and then the `defaults` that it inherits from, the nearest first.
fn lineage<'a>(file: &'a Document, section: &'a Section) -> Vec<&'a Section> {
    // HAProxy refuses a circle of `from`, but the file may not have met HAProxy yet.
    const LONGEST_CHAIN: usize = 32;
    let chain = std::iter::successors(Some(section), |it| file.defaults_of(it));
    chain.take(LONGEST_CHAIN).collect()
}

/// Every server that HAProxy runs once it has loaded `file`.
pub fn all(file: &Document) -> Servers {
    in_order(file).collect()
}

/// Every server that HAProxy may run: [`all`], and those under an `.if`. A name that several
/// branches have is left out, since it is not known which of its lines counts.
pub fn possible(file: &Document) -> Servers {
    let has_condition = |it: &&Section| it.lines().any(|line| words::has_keyword(line, ".if"));
    let mut lines_of: BTreeMap<ServerId, Vec<Server>> = BTreeMap::new();
    for section in file.sections().filter(has_condition) {
        let own = Document::parse(&verbatim::read(section).join("\n"));
        for (id, server) in own.sections().flat_map(|it| read(file, it, true)) {
            lines_of.entry(id).or_default().push(server);
        }
    }
    let mut servers = all(file);
    for (id, lines) in lines_of {
        if let Ok([only]) = <[Server; 1]>::try_from(lines) {
            servers.entry(id).or_insert(only);
        }
    }
    servers
}

/// The servers of [`all`] in the order of the file.
pub fn in_order(file: &Document) -> impl Iterator<Item = (ServerId, Server)> {
    file.sections().flat_map(|it| of(file, it))
}

/// Whether these fields keep requests from a server, by weight 0 or by maintenance.
pub fn is_parked(fields: &Fields) -> bool {
    fields.get("weight").is_some_and(|it| it == 0)
        || fields.get("maintenance").is_some_and(|it| it == "enabled")
}

/// The servers of the backend or the `listen` section with this name.
pub fn of_backend(file: &Document, backend: &str) -> Servers {
    let section = section_named(file, backend);
    Servers::from_iter(section.into_iter().flat_map(|it| of(file, it)))
}

/// The words of the `default-server` lines that reach the servers of a backend.
pub fn inherited_words<'a>(file: &'a Document, backend: &str) -> Vec<&'a str> {
    let sections = section_named(file, backend)
        .into_iter()
        .flat_map(|it| lineage(file, it));
    let lines = sections.flat_map(Section::lines);
    let defaults = lines.filter(|line| words::has_keyword(line, "default-server"));
    defaults.flat_map(|line| words::split(line).words).collect()
}

/// The backend or the `listen` section with this name.
pub fn section_named<'a>(file: &'a Document, backend: &str) -> Option<&'a Section> {
    let section = |keyword| file.section(&SectionId::new(keyword, backend));
    section("backend").or_else(|| section("listen"))
}

/// Where the line of a server stands, if `file` has its section.
fn place_of(file: &Document, id: &ServerId) -> Option<Place> {
    let line = LineId {
        keyword: SERVER.keyword,
        name: id.name.clone(),
    };
    let section = section_named(file, &id.backend)?;
    Some(section.id.place(Extent::Line(line)))
}

/// Makes `change` to the line of a server, which may stand in a host.
pub fn rewrite(file: &mut Document, id: &ServerId, change: impl Fn(&str) -> Option<String>) {
    let in_own_section = || {
        let place = place_of(file, id)?;
        let line = change(file.image(&place).first()?)?;
        Some((place, vec![line]))
    };
    let in_host = |host: &Section| {
        let place = host.id.place(Extent::WholeSection);
        let mut image = file.image(&place);
        let servers = server_lines::among(&host.id, image.iter().map(String::as_str));
        let at = servers.iter().find(|it| ServerId::at(&it.place) == *id)?.at;
        let line = image.get_mut(at)?;
        *line = change(line)?;
        Some((place, image))
    };
    let hosts = || file.sections().filter(|it| verbatim::is_host(it));
    if let Some((place, image)) = in_own_section().or_else(|| hosts().find_map(in_host)) {
        file.put(&place, &image);
    }
}

/// Whether a reload may give servers what a state file says, in place of what their lines say.
pub fn loads_state_file(file: &Document) -> bool {
    file.lines().any(|(_, line)| {
        words::has_keyword(line, "load-server-state-from-file")
            && words::split(line).words.get(1) != Some(&"none")
    })
}

/// The numbers of a template's servers, from its `<num>` or `<first>-<last>`.
fn template_numbers(range: &str) -> std::ops::RangeInclusive<u16> {
    let (first, last) = range.split_once('-').unwrap_or(("1", range));
    first.parse().unwrap_or(1)..=last.parse().unwrap_or(0)
}

/// A server inside `.if` may or may not run, and is left out.
fn of(file: &Document, section: &Section) -> Vec<(ServerId, Server)> {
    read(file, section, false)
}

/// A section that is disabled runs no server.
fn read(file: &Document, section: &Section, with_conditional: bool) -> Vec<(ServerId, Server)> {
    let (mut inherited, mut found) = (Server::default(), Vec::new());
    let (mut is_disabled, mut is_ring, mut open_conditions) = (false, false, 0_u32);
    if !has_servers(section) {
        return found;
    }
    let sections = lineage(file, section).into_iter().rev();
    for line in sections.flat_map(Section::lines) {
        let rest = || words::split(line).words.into_iter().skip(1);
        match words::keyword_of(line) {
            keyword @ ("disabled" | "enabled") => is_disabled = keyword == "disabled",
            "hash-type" => is_ring = rest().next() == Some("consistent"),
            ".if" => open_conditions += 1,
            ".endif" => open_conditions = open_conditions.saturating_sub(1),
            "default-server" => inherited.take_settings(rest()),
            keyword @ ("server" | "server-template")
                if with_conditional || open_conditions == 0 =>
            {
                let (mut rest, mut server) = (rest(), inherited.clone());
                let name = words::unquote_word(rest.next().unwrap_or_default());
                let names = match keyword {
                    "server" => vec![name.into_owned()],
                    _ => template_numbers(rest.next().unwrap_or_default())
                        .map(|n| format!("{name}{n}"))
                        .collect(),
                };
                let address = grammar::read_address(rest.next().unwrap_or_default());
                let host = address.get("address").and_then(|it| it.as_str());
                let port = address.get("port").and_then(|it| it.as_u64());
                server.host = host.unwrap_or_default().to_owned();
                server.port = port.and_then(|it| it.try_into().ok());
                server.is_held = Mark::Held.is_on(line);
                server.is_retired = Mark::Retired.is_on(line);
                server.slot = Slot::of(line);
                server.take_settings(rest);
                let ids = names
                    .iter()
                    .map(|name| ServerId::new(&section.id.name, name));
                found.extend(ids.map(|id| (id, server.clone())));
            }
            _ => {}
        }
    }
    found.retain(|_| !is_disabled);
    for (_, server) in &mut found {
        server.is_on_hash_ring = is_ring;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_inherits_what_stands_above_it() {
        let file = Document::parse(
            "defaults a\n  default-server check weight 5\ndefaults b from a\n  default-server fall 1\n\
             listen l from b\n  server one 10.0.0.1:80\n  default-server agent-check\n  \
             server two [::1]:81 cookie disabled weight \"${W}\" no-check\n\
             backend off\n  disabled\n  server three h:1\n",
        );
        let servers = all(&file);
        let [one, two] = ["one", "two"].map(|name| &servers[&ServerId::new("l", name)]);
        assert_eq!(servers.len(), 2);
        assert!(one.is_checked && one.falls_at_once && !one.has_agent);
        assert_eq!((one.weight, one.port), (Some(5), Some(80)));
        assert!(two.has_agent && !two.is_checked && !two.is_disabled());
        assert_eq!((two.weight, two.ip()), (None, "::1".parse().ok()));
    }
}
