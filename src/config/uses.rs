//! Finds the lines that name a section, a line or a stored file.
//!
//! HAProxy has the last word on whether something may go. These searches only tell whose change it
//! waits for, and when a removal is worth trying again.

use super::directive::is_rule;
use super::document::Document;
use super::place::{Extent, Place, SectionId};
use super::retired::{self, Retired};
use super::section::Section;
use super::{audience, rules, words};

/// The keywords that are followed by the name of a section of this kind.
fn referring_keywords(section: &str) -> &'static [&'static str] {
    match section {
        "backend" | "frontend" | "listen" => &["use_backend", "default_backend", "table", "track"],
        "defaults" => &["from"],
        "resolvers" => &["resolvers", "httpclient.resolvers.id"],
        "peers" => &["peers", "table"],
        "cache" => &["cache", "cache-use", "cache-store"],
        "http-errors" => &["errorfiles"],
        "fcgi-app" => &["fcgi-app", "use-fcgi-app"],
        "mailers" => &["mailers"],
        "log-profile" => &["profile"],
        "acme" => &["acme"],
        "healthcheck" => &["healthcheck"],
        "crt-store" => &["crt"],
        "ring" => &["sink"],
        _ => &[],
    }
}

/// How the fetches and converters start that take the name of a section, a server or a group.
const REFERRING_FUNCTIONS: [&str; 14] = [
    "avg_queue",
    "be_",
    "connslots",
    "do-resolve",
    "fe_",
    "http_auth",
    "in_table",
    "nbsrv",
    "queue",
    "sc",
    "src_",
    "srv_",
    "table_",
    "trackers",
];

/// The objects whose lines name `target`. A rule that belongs to no group is given as all rules of
/// its section.
pub fn of(file: &Document, target: &Retired) -> Vec<Place> {
    let name = match target {
        Retired::Lines(place) => place.name(),
        Retired::File(stored) => &stored.name,
        Retired::Entry(_) => return Vec::new(),
    };
    // A line of a renamed section may be used through the retired copy of that section.
    let in_copies: Vec<Place> = match target {
        Retired::Lines(place) if place.is_child() => {
            let sections = retired::copies(file, &place.section)
                .into_iter()
                .chain([place.section.clone()]);
            sections.map(|id| id.place(place.extent.clone())).collect()
        }
        _ => Vec::new(),
    };
    let names_it = |(section, line): &(&Section, &str)| {
        let words = words::split(line).words;
        match target {
            Retired::Entry(_) => false,
            Retired::File(_) => words
                .iter()
                .flat_map(|word| word.split(['/', '(', ')', ',', '@', '"', '\'']))
                .any(|piece| piece == name),
            Retired::Lines(place) if matches!(place.extent, Extent::RuleGroup(_)) => false,
            Retired::Lines(place) if place.is_child() => in_copies
                .iter()
                .any(|place| names_line(&words, &section.id, place)),
            Retired::Lines(place) => {
                section.id != place.section && names_section(&words, &place.section)
            }
        }
    };
    let candidates = file.lines().filter(|(_, line)| line.contains(name));
    let mut users: Vec<Place> = candidates.filter(names_it).map(owner_of).collect();
    if let Retired::Lines(place) = target
        && !place.is_child()
        && place.section.keyword == "backend"
    {
        for route in dynamic_routes(file) {
            let leads_there = |(_, line): &(_, &str)| {
                audience::target_of(line).is_some_and(|it| route.value_for(name) == Some(it))
            };
            let setters = route.setters.iter().copied();
            users.extend(setters.filter(leads_there).map(owner_of));
        }
    }
    users.retain(|user| !in_copies.contains(user));
    users.dedup();
    users
}

/// The named lines and the rules that a section holds.
pub fn children(file: &Document, id: &SectionId) -> Vec<Place> {
    let Some(section) = file.section(id) else {
        return Vec::new();
    };
    section
        .children()
        .map(|line| owner_of((section, line)))
        .collect()
}

fn owner_of((section, line): (&Section, &str)) -> Place {
    let extent = match section.line_id(line) {
        Some(id) => Extent::Line(id),
        None if is_rule(words::keyword_of(line)) => {
            rules::group_of(line).map_or(Extent::AllRules, Extent::RuleGroup)
        }
        None => Extent::Settings,
    };
    section.id.place(extent)
}

/// The words that follow one of `keywords`, and the arguments of the functions that take names.
fn references<'a>(words: &'a [&'a str], keywords: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let pairs = words.iter().zip(words.iter().skip(1));
    let after_keywords = pairs
        .filter(|(keyword, _)| keywords.contains(keyword))
        .map(|(_, word)| word.trim_matches(['"', '\'', '@']));
    let calls = words.iter().flat_map(|word| word.split(')'));
    let arguments = calls.filter_map(|call| {
        let (head, arguments) = call.split_once('(')?;
        let function = head.rsplit([',', '[', '!']).next()?;
        let takes_names = |start: &&str| function.starts_with(start);
        REFERRING_FUNCTIONS
            .iter()
            .any(takes_names)
            .then(|| arguments.split(','))
    });
    after_keywords.chain(arguments.flatten())
}

/// Whether these words of a line name the section.
pub fn names_section(words: &[&str], id: &SectionId) -> bool {
    let as_log_target = format!("{}@{}", id.keyword, id.name);
    words.contains(&as_log_target.as_str())
        || references(words, referring_keywords(&id.keyword))
            .any(|reference| reference.split('/').next() == Some(&id.name))
}

/// Whether the condition among these words of a rule names this ACL.
pub(super) fn condition_has(words: &[&str], acl: &str) -> bool {
    let is_outside = |word: &&&str| !matches!(**word, "if" | "unless");
    let mut condition = words.iter().skip_while(is_outside);
    condition.any(|word| word.trim_start_matches('!') == acl)
}

/// Whether these words of a line in `section` name the line at `place`.
pub fn names_line(words: &[&str], section: &SectionId, place: &Place) -> bool {
    let (is_inside, name) = (*section == place.section, place.name());
    if place.keyword() == "acl" {
        return is_inside && condition_has(words, name);
    }
    let in_full = format!("{}/{name}", place.section.name);
    let keywords = ["use-server", "track", "table", "groups", "users", "crt"];
    references(words, &keywords)
        .flat_map(|reference| reference.split(','))
        .any(|reference| reference == in_full || (is_inside && reference == name))
}

/// A `use_backend` whose name is worked out for each request, with the maps that may feed it.
pub struct DynamicRoute<'a> {
    /// What the backend's name has before the value of the expression.
    pub prefix: &'a str,
    /// What it has after that value.
    pub suffix: &'a str,
    /// The arguments of each `map` converter in its section: a path, and perhaps a default value.
    pub maps: Vec<(&'a str, Option<&'a str>)>,
    /// The rules of its section that set a variable, if it reads one.
    setters: Vec<(&'a Section, &'a str)>,
    /// Whether it reads one.
    pub reads_variable: bool,
}

impl DynamicRoute<'_> {
    /// The value of its expression that leads to this backend, if any can.
    pub fn value_for<'b>(&self, backend: &'b str) -> Option<&'b str> {
        backend.strip_prefix(self.prefix)?.strip_suffix(self.suffix)
    }

    /// The backend to which a value of its expression leads.
    pub fn backend_for(&self, value: &str) -> String {
        format!("{}{value}{}", self.prefix, self.suffix)
    }

    /// Whether the map with this file name may feed it.
    pub fn reads(&self, map: &str) -> bool {
        let mut paths = self.maps.iter().map(|(path, _)| path);
        paths.any(|path| file_name(path) == map)
    }
}

/// The dynamic routes of a file.
pub fn dynamic_routes<'a>(file: &'a Document) -> impl Iterator<Item = DynamicRoute<'a>> {
    let route = |(section, line): (&'a Section, &'a str)| {
        let words = words::split(line).words;
        let ["use_backend", format, ..] = words.as_slice() else {
            return None;
        };
        let (prefix, expression, suffix) = parts_of_format(format.trim_matches(['"', '\'']))?;
        // A variable can carry a name, or the result of a map, from any other rule of the section.
        let reads_variable = expression.contains("var(");
        let (maps, setters) = if reads_variable {
            let setters = section.lines().filter(|it| it.contains("set-var"));
            let maps = section.lines().flat_map(map_arguments).collect();
            (maps, setters.map(|it| (section, it)).collect())
        } else {
            (map_arguments(line).collect(), Vec::new())
        };
        Some(DynamicRoute {
            prefix,
            suffix,
            maps,
            setters,
            reads_variable,
        })
    };
    let candidates = file.lines().filter(|(_, line)| line.contains("%["));
    candidates.filter_map(route)
}

/// What a format such as `be_%[...]` has before its expression, the expression, and what follows.
pub fn parts_of_format(format: &str) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = format.split_once("%[")?;
    let (expression, suffix) = rest.rsplit_once(']')?;
    Some((prefix, expression, suffix))
}

/// The name under which the API stores the file at this path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The path, and perhaps the default value, of each `map` converter in this text.
pub fn map_arguments(line: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    line.split(",map").skip(1).filter_map(|call| {
        let (_, arguments) = call.split(')').next()?.split_once('(')?;
        let mut arguments = arguments.split(',');
        Some((arguments.next()?, arguments.next()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::LineId;
    use crate::config::retired::RetiredFile;

    const FILE: &str = r#"frontend shop
  acl shop hdr(shop) -i shop
  errorfile 503 /etc/pages/shop.http
  http-request deny if !shop { nbsrv(shop) eq 0 } # {"terraform_rules":"guard"}
  use_backend be_%[req.hdr(host),lower,map_str(/maps/hosts.map,shop)]
backend shop
  use-server a if { path /shop }
  server a h:1
backend other
  server b h:1 track shop/a
"#;

    fn users(target: Retired) -> Vec<String> {
        let users = of(&Document::parse(FILE), &target);
        users.iter().map(Place::to_string).collect()
    }

    fn line(section: &str, keyword: &'static str, name: &str) -> Retired {
        let name = name.to_owned();
        let extent = Extent::Line(LineId { keyword, name });
        Retired::Lines(SectionId::new(section, "shop").place(extent))
    }

    #[test]
    fn a_use_is_told_from_a_namesake() {
        let (guard, tracker) = (
            r#"rule group "guard" in frontend "shop""#,
            r#"server "b" in backend "other""#,
        );
        let backend = SectionId::new("backend", "shop");
        assert_eq!(users(Retired::Lines(backend.into())), [guard, tracker]);
        assert_eq!(users(line("frontend", "acl", "shop")), [guard]);
        assert_eq!(
            users(line("backend", "server", "a")),
            [r#"rules of backend "shop""#, tracker]
        );
        let page = RetiredFile {
            kind: "file".into(),
            name: "shop.http".into(),
        };
        assert_eq!(users(Retired::File(page)), [r#"frontend "shop""#]);
    }

    #[test]
    fn a_dynamic_route_gives_the_value_that_leads_to_a_backend() {
        let file = Document::parse(FILE);
        let routes = Vec::from_iter(dynamic_routes(&file));
        assert_eq!(routes[0].value_for("shop"), None);
        assert_eq!(routes[0].value_for("be_cart"), Some("cart"));
        assert!(routes[0].reads("hosts.map"));
        assert_eq!(routes[0].maps, [("/maps/hosts.map", Some("shop"))]);
    }
}
