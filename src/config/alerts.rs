//! HAProxy's complaints: which object each is about, and their text without secrets.
//!
//! HAProxy quotes the lines of the files that the configuration loads, and any of those may be a
//! secret. Its quoting cannot be undone, since it escapes nothing. So an alert about such a file is
//! not edited, but written anew from the parts that cannot come from that file.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::cause::{Cause, Name, pattern};
use super::discretion::{self, NOT_SHOWN};
use super::document::Document;
use super::place::{Extent, Place, SectionId};
use super::secrets::Secrets;
use super::words::{self, keyword_of};
use super::{rules, uses, withheld};

/// One complaint.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    /// HAProxy's words, which may quote any part of the line. A message takes [`Alert::shown`].
    pub text: String,
    /// The object on the first line whose number it gives.
    pub place: Option<Place>,
    /// The line that it is about, whether it gives a number or only quotes a name from that line.
    pub line: Option<FaultyLine>,
    /// What kind of fault it is.
    pub cause: Cause,
}

/// A line that HAProxy has refused. Its text may hold a secret, so it is never shown.
#[derive(Clone, PartialEq)]
pub struct FaultyLine {
    /// The object that it belongs to.
    pub place: Place,
    /// The line as it stands in the file.
    pub text: String,
    /// How many earlier lines of that object have the same keyword.
    pub position: usize,
}

impl std::fmt::Debug for FaultyLine {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let keyword = keyword_of(&self.text);
        write!(out, "`{keyword}` {} of the {}", self.position, self.place)
    }
}

impl Alert {
    /// HAProxy's words without those of the line that may come from a sensitive value.
    pub fn shown(&self) -> String {
        let name = match &self.cause {
            Cause::Missing(name) => Some(shown_name(name)),
            _ => None,
        };
        match &self.line {
            Some(line) if !self.text.contains(CONTENT_NOT_SHOWN) => {
                discretion::without_values(&self.text, &line.text, name)
            }
            _ => self.text.clone(),
        }
    }

    /// The pieces of text that it quotes, in their order.
    pub fn quotations(&self) -> Vec<&str> {
        quotations(&self.text).collect()
    }
}

/// A missing name as a message may give it. HAProxy takes any stray word of a condition for an ACL,
/// while every other name stands behind a keyword that announces it.
pub fn shown_name(name: &Name) -> &str {
    match name.kind == "acl" && !discretion::is_like_keyword(&name.text) {
        true => NOT_SHOWN,
        false => &name.text,
    }
}

/// An alert has these words if it was written anew, and so quotes no value.
const CONTENT_NOT_SHOWN: &str = "(its content is not shown)";

/// The API's wrapping of one alert.
static WRAPPED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^[^\[']*?(?:line=(\d+) )?msg="(.*?)"?\s*$"#));

/// A file and a line, as in `[/etc/haproxy.cfg:5]`.
static LOCATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[\[(]([^\s\[\]()]*(?:/|\.c(?:on)?fg?)[^\s\[\]()]*):(\d+)[\])]"));

/// The names under which the API hands the configuration to HAProxy.
static CHECKED_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^|/)(?:haproxy\.cfg[^/]*|onlyvalidate\d*|[^/]*\.[0-9a-f]{8}-[0-9a-f-]+)$")
});

/// A line of the API's temporary copy of the file, which means nothing to a user.
static TEMPORARY_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:parsing |,? (?:declared |defined )?(?:at|in) | )?[\[(]?(?:(?:declared )?at )?",
        r"[^\s\[\]()']*(?:onlyvalidate\d*|\.[0-9a-f]{8}-[0-9a-f-]+):\d+[\])]?",
        r"| at line \d+(?<comma>,)",
    ))
});

/// HAProxy lists every keyword that it knows before it quotes the one that it does not know.
static KNOWN_KEYWORDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"expects (?:'[^']*',? (?:or )?){10,}but got"));

/// How HAProxy names a proxy in an alert that has no line number.
static PROXY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:[Pp]roxy|frontend|backend|listen) '([^']+)'"));

/// What HAProxy says of the configuration's line before it turns to a file that the line loads.
static PREAMBLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^[^'<\[]*(?:\[ALERT\][^'<\[]*)?\[[^\s\[\]]*:\d+\][ :]*",
        r"(?:error detected (?:in \w+ '[^']*' )?while parsing (?:an? |ACL )?'[^']*'(?: condition| rule)?",
        r"|'bind [^']*')?",
    ))
});

/// These say which line of another file is meant. A pattern's comes last, after the quoted text.
static PATTERN_LINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^.* at line (?<line>\d+) (?:of|in) file '(?<file>[^']*)'"));
static LIST_LINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"'crt-list'[ :]+parsing \[(?<file>[^\s\]]+):(?<line>\d+)\]"));
static LUA_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:Lua[^:]*:? +|^\s*)(?<file>[^\s:'\[]*[/.][^\s:']+):(?<line>\d+):")
});

/// A file whose content HAProxy quotes without saying that it does.
static LOADED_FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|\s)(?:crt-list|lf-file|lua-load|lua-load-per-thread)\s+(\S+)"));

/// A piece of text that HAProxy quotes.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"'([^']*)'|<([^>]*)>"));

/// The reasons that an alert about another file keeps. Any other reason is left out.
const REASONS: &[&str] = &[
    "is not a valid IPv4 or IPv6 address",
    "is not a number",
    "missing closing parenthesis",
    "is invalid",
    "unable to parse",
    "failed to parse sample expression",
    "unknown fetch method",
    "unknown converter",
    "unknown ssl keyword",
    "unknown keyword",
    "no such ACL",
    "unable to stat SSL certificate",
    "unable to load",
    "No such file or directory",
    "Permission denied",
    "md too weak",
    "key too small",
    "Lua runtime error",
    "syntax error",
    "unexpected symbol",
    "unfinished string",
];

/// HAProxy's startup log cuts off a longer alert, and with it the name of the file at its end.
const MAY_BE_CUT_AT: usize = 900;

/// The other file that an alert may quote.
struct Source<'a> {
    file: Option<&'a str>,
    line: Option<&'a str>,
}

/// One alert, without the API's wrapping.
struct Message<'a> {
    text: &'a str,
    /// The line of the checked file that the alert is about.
    number: Option<usize>,
    /// The alert starts with a line of another configuration file, such as a second `-f` file.
    other_configuration: Option<Source<'a>>,
}

impl<'a> Message<'a> {
    fn read(line: &'a str, configuration: &str) -> Message<'a> {
        let wrapped = WRAPPED.captures(line);
        let part = |at| Some(wrapped.as_ref()?.get(at)?.as_str());
        let text = part(2).unwrap_or(line).trim();
        let mut message = Message {
            text,
            number: part(1).and_then(|it| it.parse().ok()),
            other_configuration: None,
        };
        let location = LOCATION.captures(text).filter(|_| message.number.is_none());
        if let Some((_, [file, number])) = location.map(|found| found.extract()) {
            // A reload names the managed file by its real name, which can be any.
            let is_checked_file = CHECKED_NAME.is_match(file)
                || (wrapped.is_none()
                    && !configuration.contains(file)
                    && quotes_only(text, configuration));
            if is_checked_file {
                message.number = number.parse().ok();
            } else {
                message.other_configuration = Some(Source {
                    file: Some(file),
                    line: Some(number),
                });
            }
        }
        message
    }

    /// The other file that the alert may quote, if there is one.
    fn source(&self, configuration: &'a str) -> Option<Source<'a>> {
        let text = self.text;
        let located = [&PATTERN_LINE, &LIST_LINE, &LUA_LINE]
            .into_iter()
            .find_map(|it| it.captures(text));
        if let Some(found) = located {
            let part = |name| found.name(name).map(|part| part.as_str());
            return Some(Source {
                file: part("file"),
                line: part("line"),
            });
        }
        if let Some(Source { file, line }) = self.other_configuration {
            return Some(Source { file, line });
        }
        let line = self
            .number
            .and_then(|number| configuration.lines().nth(number.checked_sub(1)?));
        let file = line.and_then(|line| Some(LOADED_FILE.captures(line)?.get(1)?.as_str()));
        // The line's number can be off, so a format error is suspect wherever a format file is.
        let is_format_error = text.contains("failed to parse") && configuration.contains("lf-file");
        let is_suspect = text.contains("'crt-list'")
            || text.contains("Lua ")
            || text.len() > MAY_BE_CUT_AT
            || (is_format_error && file.is_some())
            || ((is_format_error || file.is_some()) && !quotes_only(text, configuration));
        is_suspect.then_some(Source { file, line: None })
    }

    /// Says where the fault is and, in words of our own list, what it is.
    fn without_content(&self, source: &Source) -> String {
        let preamble = PREAMBLE
            .find(self.text)
            .filter(|_| self.other_configuration.is_none());
        let preamble = preamble.map(|found| found.as_str().trim_end_matches([' ', ':']));
        let place = match (source.file, source.line) {
            (Some(file), Some(line)) => format!("line {line} of '{file}'"),
            (Some(file), None) => format!("something in '{file}'"),
            (None, _) => "something in a file that it loads".to_owned(),
        };
        let reasons = REASONS
            .iter()
            .copied()
            .filter(|reason| self.text.contains(reason));
        let mut parts: Vec<&str> = preamble.into_iter().collect();
        let refusal = format!("HAProxy refused {place} {CONTENT_NOT_SHOWN}");
        parts.push(&refusal);
        parts.extend(reasons);
        parts.join(": ")
    }
}

fn quotations(text: &str) -> impl Iterator<Item = &str> {
    let found = QUOTED.captures_iter(text);
    found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

/// Whether everything that `text` quotes stands in the configuration.
fn quotes_only(text: &str, configuration: &str) -> bool {
    text.matches('\'').count().is_multiple_of(2)
        && quotations(text).all(|it| configuration.contains(it))
}

/// `text` without the lines of the API's temporary file.
fn without_temporary_lines(text: &str) -> String {
    let text = TEMPORARY_LINE.replace_all(text, "$comma");
    let text = text.strip_prefix("config ").unwrap_or(&text);
    let words = text.trim_start_matches([' ', ':']).split(' ');
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// The lines of a checked file, each with the object that it belongs to.
struct Lines<'a>(Vec<(Place, &'a str)>);

impl<'a> Lines<'a> {
    fn of(file: &'a Document) -> Lines<'a> {
        Lines(Vec::from_iter(
            file.places().zip(file.lines().map(|(_, line)| line)),
        ))
    }

    /// A closed line is given as its resource has it.
    fn at(&self, index: usize) -> Option<FaultyLine> {
        let owner = |(place, line): &(Place, &str)| match withheld::is_closed(line) {
            true => {
                let group = rules::group_of(&withheld::opened(line)).map(Extent::RuleGroup);
                place.section.place(group.unwrap_or(Extent::AllRules))
            }
            false => place.clone(),
        };
        let entry @ (_, text) = self.0.get(index)?;
        let place = owner(entry);
        let is_alike =
            |it: &&(Place, &str)| keyword_of(it.1) == keyword_of(text) && owner(it) == place;
        Some(FaultyLine {
            position: self.0.iter().take(index).filter(is_alike).count(),
            text: withheld::opened(text),
            place,
        })
    }

    /// Finds the line that uses the name which `alert` misses, in the proxy that it names.
    fn using(&self, alert: &str) -> Option<FaultyLine> {
        let (kind, name) = Cause::missing(alert)?;
        let proxy = PROXY.captures(alert).and_then(|found| found.get(1));
        let uses_it = |(place, line): &(Place, &str)| {
            let arguments = words::split(line).words.into_iter().skip(1);
            let mut pieces = arguments.flat_map(|word| word.split(['(', ')', ',', '/', '@']));
            proxy.is_none_or(|proxy| place.section.name == proxy.as_str())
                && keyword_of(line) != place.section.keyword
                && keyword_of(line) != "acl"
                && pieces.any(|piece| words::unquote_word(piece) == name)
        };
        let has_keyword =
            |entry: &(Place, &str)| uses_it(entry) && alert.contains(keyword_of(entry.1));
        // Several lines may miss one name, each for a thing of another kind.
        let as_that_kind = |entry: &(Place, &str)| {
            let id = SectionId::new(kind, name);
            uses_it(entry) && uses::names_section(&words::split(entry.1).words, &id)
        };
        let lines = || self.0.iter();
        let best = lines().position(|it| as_that_kind(it) && has_keyword(it));
        let best = best.or_else(|| lines().position(as_that_kind));
        let best = best.or_else(|| lines().position(has_keyword));
        self.at(best.or_else(|| lines().position(uses_it))?)
    }
}

/// Whether the API's report of a failed check holds any alert. That of API 2.x has none.
pub fn gives_reasons(report: &str) -> bool {
    report.contains("msg=\"") || report.contains("[ALERT]")
}

/// Reads the API's report of a failed `haproxy -c` or reload. `checked` is the file that HAProxy
/// was given. No alert quotes any other file.
pub fn parse(report: &str, checked: &Document) -> Vec<Alert> {
    parse_for_owner(report, checked, None)
}

/// Does the same for the owner of the file named `own`, who may see that file's lines too.
pub fn parse_for_owner(report: &str, checked: &Document, own: Option<&str>) -> Vec<Alert> {
    let mut lines: Vec<&str> = report.lines().filter(|it| gives_reasons(it)).collect();
    if lines.is_empty() {
        // The report is a reload command's own output, which may have any form.
        lines = report.lines().collect();
    }
    let closing = [
        "rror(s) found in conf",
        "atal errors found in conf",
        "Some protocols failed to start",
        "Failed to load worker",
    ];
    lines.retain(|line| !line.trim().is_empty() && !closing.iter().any(|text| line.contains(text)));

    let numbered = Lines::of(checked);
    let (secrets, configuration) = (Secrets::of(checked), checked.to_string());
    let is_own = |source: &Source| {
        own.is_some() && source.file.and_then(|path| path.rsplit('/').next()) == own
    };
    let alert = |line: &str| {
        let line = KNOWN_KEYWORDS.replace(line, "has the unknown keyword");
        let message = Message::read(&line, &configuration);
        let source = message.source(&configuration);
        let text = match &source {
            Some(source) if !is_own(source) => message.without_content(source),
            _ => message.text.to_owned(),
        };
        let by_number = message
            .number
            .and_then(|number| numbered.at(number.checked_sub(1)?));
        let place = by_number.as_ref().map(|line| line.place.clone());
        let line = by_number.or_else(|| numbered.using(message.text));
        let cause = match line
            .as_ref()
            .map(|line| Cause::of(message.text, &line.text))
        {
            Some(Cause::Wording) if source.is_some() => Cause::Other,
            cause => cause.unwrap_or(Cause::Other),
        };
        Alert {
            text: secrets.mask(&without_temporary_lines(&text)),
            place,
            line,
            cause,
        }
    };
    lines.into_iter().map(alert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alerts_lead_to_their_objects_and_hide_secrets() {
        let file = Document::parse(
            "backend b\n  stats auth ops:hunter2\n  server s1 h:1\nfrontend f\n  bind :80 name web\n",
        );
        let report = "validation error: exit status 1: err transactionId=6fb1 \n\
            msg=\"[/tx/haproxy.cfg.6fb1c067-1293:3] 'server b/s1' unable to find required server 'nope' for tracking.\"\n\
            line=2 msg=\"cannot use 'ops:hunter2'\"\n\
            msg=\"Proxy 'f': unable to find required default_backend: 'nope' [127.0.0.1:3].\"\n\
            [NOTICE]   (7) : haproxy version is 3.2.0\n\
            [ALERT]    (7) : Binding [/etc/haproxy.cfg:5] for frontend f: cannot bind socket for [0.0.0.0:80].\n\
            msg=\"config Fatal errors found in configuration.\"";
        let alerts = parse(report, &file);
        let names: Vec<_> = alerts
            .iter()
            .map(|alert| alert.place.as_ref().map(Place::name))
            .collect();
        assert_eq!(names, [Some("s1"), Some("b"), None, Some("web")]);
        assert_eq!(alerts[1].text, "cannot use '(sensitive)'");
    }

    #[test]
    fn no_alert_names_the_temporary_file_and_each_finds_its_line() {
        let file = Document::parse(
            "frontend f\n  http-request allow\n  http-request deny if nope\n  use_backend gone\n",
        );
        let cases = [
            (
                "config parsing [/tmp/onlyvalidate71:3] error detected: no such ACL 'nope'.",
                "error detected: no such ACL 'nope'.",
                1,
            ),
            (
                "config http frontend 'f' (/tx/a.cfg.6fb1c067-1293:2) is wrong (at /tmp/onlyvalidate7:2).",
                "http frontend 'f' is wrong.",
                0,
            ),
            (
                "config Proxy 'f': unable to find required use_backend: 'gone'.",
                "Proxy 'f': unable to find required use_backend: 'gone'.",
                0,
            ),
        ];
        for (said, shown, position) in cases {
            let [alert] = parse(&format!("msg=\"{said}\""), &file).try_into().unwrap();
            assert_eq!(alert.text, shown);
            assert_eq!(alert.line.unwrap().position, position, "{said}");
        }
    }

    #[test]
    fn no_alert_quotes_another_file() {
        let file = Document::parse(
            "frontend f\n  acl a src -f /d/p.lst\n  bind :1 ssl crt-list /d/c.lst\n  \
             http-request return lf-file /d/lf.txt\n  lua-load /d/l.lua\n",
        );
        let cases = [
            (
                2,
                "error detected while parsing ACL 'a' : 'a'SECRET msg=\"SECRET' is not a number at line 7 of file '/d/p.lst'.",
                "line 7 of '/d/p.lst' (its content is not shown): is not a number",
            ),
            (
                2,
                "error detected while parsing ACL 'a' : 'x at line 1 of file 'SECRET'' is not a number at line 7 of file '/d/p.lst'.",
                "line 7 of '/d/p.lst'",
            ),
            (
                3,
                "'bind :1' in section 'frontend' : 'crt-list' : parsing [/d/c.lst:4]: unknown ssl keyword SECRET",
                "line 4 of '/d/c.lst'",
            ),
            (
                3,
                "'bind :1' in section 'frontend' : 'crt-list' : unable to stat SSL certificate from file '/SECRET.pem' : No such file or directory.",
                "'/d/c.lst'",
            ),
            (
                4,
                "error detected in frontend 'f' while parsing 'http-request return' rule : failed to parse sample expression <SECRET] b> : unknown fetch method 'SECRET'.",
                "'/d/lf.txt'",
            ),
            (
                5,
                "error in Lua file '/d/l.lua': /d/l.lua:9: unexpected symbol near 'SECRET'",
                "line 9 of '/d/l.lua'",
            ),
            (
                5,
                "Lua runtime error: /d/l.lua:1: SECRET",
                "line 1 of '/d/l.lua'",
            ),
        ];
        for (line, text, kept) in cases {
            let alert = format!("config : parsing [/etc/haproxy.cfg:{line}] : {text}");
            let wrapped = format!("exit status 1: msg=\"{}\"", alert.replace(" : ", " "));
            for report in [format!("[ALERT]    (7) : {alert}"), wrapped] {
                let [alert] = parse(&report, &file).try_into().unwrap();
                assert!(
                    !alert.text.contains("SECRET") && alert.text.contains(kept),
                    "{alert:?}"
                );
                assert!(alert.place.is_some(), "{alert:?}");
                assert!(
                    !parse_for_owner(&report, &file, Some("other"))[0]
                        .text
                        .contains("SECRET")
                );
            }
        }
    }

    #[test]
    fn a_line_of_a_second_configuration_is_not_taken_for_ours() {
        let report =
            "msg=\"config parsing [/d/spoe.conf:1]: unknown keyword 'SECRET' out of section.\"";
        let [alert] = parse(report, &Document::parse("backend b\n"))
            .try_into()
            .unwrap();
        let text =
            "HAProxy refused line 1 of '/d/spoe.conf' (its content is not shown): unknown keyword";
        assert_eq!((alert.text.as_str(), alert.place), (text, None));
    }
}
