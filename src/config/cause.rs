//! Tells from HAProxy's words whether another change could cure a fault.
//!
//! A fault counts as one of wording only if it is known to be. So an alert that is new to this file
//! never fails a plan, and still fails the apply.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::document::Document;
use super::place::SectionId;
use super::section::Section;
use super::words;

/// What kind of fault an alert reports.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The line is wrong whatever else the file holds: its syntax, a keyword, a fetch or a pattern.
    Wording,
    /// The line names something that HAProxy cannot find.
    Missing(Name),
    /// The line does not fit the rest of the file, or the fault is not known here.
    Other,
}

/// A name that one line uses and another must define.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    /// The keyword of the lines that define such names, or [`FILE`] or [`LUA`].
    pub kind: &'static str,
    /// The name as the line has it.
    pub text: String,
}

/// The kind of a name that is a path on the node.
pub const FILE: &str = "file";
/// The kind of a name that a Lua script registers.
pub const LUA: &str = "Lua function";

#[allow(clippy::expect_used, reason = "the patterns are constants")]
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Each kind of name, with the words after which HAProxy quotes one that it cannot find.
const MISSING: [(&str, &str); 16] = [
    ("acl", "no such ACL"),
    (
        "backend",
        "unable to find (?:required )?(?:default_backend|use_backend|backend|proxy)",
    ),
    (
        "backend",
        "(?:unable to find|cannot find|unknown) (?:stick-)?table",
    ),
    ("server", "unable to find (?:required )?server"),
    (
        "resolvers",
        "(?:unable to find required|Can't find) resolvers(?: section)?",
    ),
    ("peers", "unable to find sync peers"),
    ("cache", "unable to find the cache"),
    ("http-errors", "unknown http-errors section"),
    ("userlist", "unable to find userlist"),
    ("group", "no such group"),
    ("mailers", "unable to find mailers"),
    ("ring", "(?:unknown ring named|cannot find ring)"),
    ("fcgi-app", "unable to find (?:the )?fcgi-app"),
    ("log-profile", "unknown log-profile"),
    ("acme", "acme section"),
    ("defaults", "defaults section"),
];

static MISSING_NAMES: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    let compile = |(kind, words): (&'static str, &str)| {
        // HAProxy has other things to say of these sections than that they are missing.
        let ending = if words.ends_with(&format!("{kind} section")) && !words.contains("unknown") {
            " (?:not found|does not exist)"
        } else {
            ""
        };
        (kind, pattern(&format!("{words}[ :]*'([^']+)'{ending}")))
    };
    MISSING.map(compile).into()
});

static LUA_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"'(lua\.[^'(]+)[^']*'"));

static UNREADABLE_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"No such file|(?i:failed to|cannot|can't|couldn't|unable to) (?:open|stat)|error opening",
    )
});

static WRONG_WORDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)unknown|invalid|expect|missing|unmatched|unrecognized|not recognized|too many",
        r"|is not a (?:valid|number)|failed to parse|cannot be applied|support|out of range",
        r"|no such format|is not within|not permitted|not handled|requires either",
    ))
});

/// These show that the fault depends on other lines, or on a host name that may resolve later.
static DEPENDS_ON_OTHERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)\bmode\b|experimental|already|duplicate|resolve|invalid address|invalid host|tune\.",
        r"|stick.counter|\btrack|unable to (?:find|load)|not found|defaults|referenc|reliably",
    ))
});

impl Cause {
    /// The cause of an alert about this line. A name that it gives is always a part of the line, so
    /// it cannot come from another file.
    pub fn of(alert: &str, line: &str) -> Cause {
        let lua_name = || Some((LUA, LUA_NAME.captures_iter(alert).last()?.get(1)?.as_str()));
        let name = Cause::missing(alert)
            .or_else(|| Some((FILE, missing_file(alert, line)?)))
            .or_else(|| lua_name().filter(|_| alert.contains("unknown")));
        // What HAProxy quotes is the user's text, which says nothing of the kind of fault.
        let own_words: String = alert.split('\'').step_by(2).collect();
        match name {
            Some((kind, text)) if line.contains(text) => Cause::Missing(Name {
                kind,
                text: text.to_owned(),
            }),
            Some(_) => Cause::Other,
            None if own_words.contains("unknown proxy mode") && !words::has_variable(line) => {
                Cause::Wording
            }
            None if words::has_variable(line) || DEPENDS_ON_OTHERS.is_match(&own_words) => {
                Cause::Other
            }
            None if WRONG_WORDING.is_match(&own_words) => Cause::Wording,
            None => Cause::Other,
        }
    }

    /// The kind and the name of the section or the line that an alert misses.
    pub(super) fn missing(alert: &str) -> Option<(&'static str, &str)> {
        let mut patterns = MISSING_NAMES.iter();
        patterns.find_map(|(kind, it)| Some((*kind, it.captures(alert)?.get(1)?.as_str())))
    }
}

/// The path in `line` that an alert about an unreadable file names last.
fn missing_file<'a>(alert: &str, line: &'a str) -> Option<&'a str> {
    let words = words::split(line).words.into_iter().skip(1);
    let pieces = words.flat_map(|word| word.split(['(', ')', ',', '"', '\'']));
    let paths =
        pieces.filter(|piece| piece.contains(['/', '.']) && UNREADABLE_FILE.is_match(alert));
    let ends = paths.filter_map(|path| Some((alert.rfind(path)? + path.len(), path.len(), path)));
    ends.max().map(|(_, _, path)| path)
}

impl Name {
    /// What a message calls its kind.
    pub fn noun(&self) -> &'static str {
        if self.kind == "acl" { "ACL" } else { self.kind }
    }

    /// The names of its kind that a line of the section `user` could use in `file`.
    pub fn alternatives<'a>(&self, file: &'a Document, user: &SectionId) -> Vec<&'a str> {
        let own = file.section(user);
        let inherited = own.and_then(|section| file.defaults_of(section));
        let sections: Vec<&Section> = match self.kind {
            "acl" => own.into_iter().chain(inherited).collect(),
            _ => file.sections().collect(),
        };
        let defines =
            |keyword: &str| keyword == self.kind || (self.kind == "backend" && keyword == "listen");
        let lines = sections.into_iter().flat_map(Section::lines);
        let definitions = lines.filter(|line| defines(words::keyword_of(line)));
        let mut names: Vec<&str> = definitions
            .filter_map(|line| words::split(line).words.get(1).copied())
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_fault_of_wording_is_incurable() {
        let cases = [
            (
                "unknown fetch method 'pth_beg' in ACL expression 'pth_beg'.",
                "acl a pth_beg /a",
                "wording",
            ),
            (
                "regex '^(a' is invalid (error=missing closing parenthesis).",
                "acl a path_reg ^(a",
                "wording",
            ),
            (
                "'http-request track-sc0' rule unknown fetch method 'mode'",
                "http-request track-sc0 mode",
                "wording",
            ),
            (
                "condition no such ACL 'nope'.",
                "http-request deny if !nope",
                "acl nope",
            ),
            (
                "Proxy 'g': unable to find required use_backend: 'b'.",
                "use_backend b",
                "backend b",
            ),
            (
                "defaults section 'd' not found for frontend 'f'.",
                "frontend f from d",
                "defaults d",
            ),
            (
                "unknown http-errors section 'e' (at b.cfg:13).",
                "errorfiles e",
                "http-errors e",
            ),
            (
                "unknown converter 'lua.f'.",
                "http-request set-path %[path,lua.f]",
                "Lua function lua.f",
            ),
            (
                "'bind 127.0.0.1:1' unable to stat SSL certificate from file '/c/a.pem' No such file",
                "bind 127.0.0.1:1 ssl crt a.pem",
                "file a.pem",
            ),
            (
                "invalid args in converter 'map' failed to open pattern file </m.map>.",
                "x %[a,map(/m.map)]",
                "file /m.map",
            ),
            (
                "'server b/s' could not resolve address 'new.example'.",
                "server s new.example:1",
                "other",
            ),
            (
                "tries to use incompatible tcp backend 't' (see 'mode').",
                "use_backend t",
                "other",
            ),
            ("unknown proxy mode 'htp'.", "mode htp", "wording"),
            (
                "'timeout' supports 'client' and 'server' (got 'servr')",
                "timeout servr 3s",
                "wording",
            ),
            ("not supported in mode tcp", "option httplog", "other"),
            ("invalid value 'x'", "maxconn \"${MAX}\"", "other"),
            ("no such ACL 'SECRET'", "bind :1 crt-list /l", "other"),
        ];
        for (alert, line, expected) in cases {
            let found = match Cause::of(alert, line) {
                Cause::Wording => "wording".to_owned(),
                Cause::Missing(name) => format!("{} {}", name.kind, name.text),
                Cause::Other => "other".to_owned(),
            };
            assert_eq!(found, expected, "{alert}");
        }
    }
}
