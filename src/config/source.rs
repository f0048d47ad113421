//! Reads HAProxy text that a user has written, and keeps the numbers of the user's own lines.
//!
//! A byte order mark, line ends, tabs and indentation make no difference to the result. No error
//! quotes a line, since any line may hold a password.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

pub use super::directive::runs;
use super::header::Header;
use super::place::{LineId, SectionId};
use super::section::line_id;
use super::words::{self, keyword_of};

/// The API drops the rest of the file after a line of 64 KiB, so our own lines stay under this.
pub const MAX_LINE_BYTES: usize = 60_000;

/// The most lines that one text, or all values of one map, may have.
pub const MAX_LINES: usize = 500_000;

/// How the names of the backends start in which `config/verbatim.rs` stores other sections.
pub(super) const HOST_PREFIX: &str = "terraform_verbatim_";

/// A comment with one of these in it would be taken for a mark, by us or by the API.
const RESERVED_IN_COMMENTS: [&str; 4] =
    ["\"terraform_", "config-snippet", "_md5hash=", "_version="];

/// One line that is not blank.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// Where it stands in the user's text, from 1 on.
    pub number: usize,
    /// Its words with one space between them, and then its comment. It has no indentation.
    pub text: String,
    /// How many blanks the user had put before it.
    indentation: usize,
}

/// One section of a user's text, or all sections that stand under one `.if`.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceSection {
    /// Its keyword and name. Sections under one `.if` go by the first of them.
    pub id: SectionId,
    /// The key of the map that it came from, within whose value its lines are numbered.
    pub key: Option<String>,
    /// The `defaults` section of the same text that a proxy here inherits from, unless it says
    /// `from`.
    pub defaults: Option<String>,
    /// The comments that lead up to it.
    pub above: Vec<Line>,
    /// The header and then the body, or everything from `.if` to `.endif`.
    pub lines: Vec<Line>,
}

/// A text of whole sections.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// The sections in the text's order. No two have the same id.
    pub sections: Vec<SourceSection>,
}

/// Why a text cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("Line {line} {problem}")]
pub struct SourceError {
    /// The key of the map whose value has the fault.
    pub key: Option<String>,
    /// The number of the line at fault.
    pub line: usize,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What is wrong with a line. Each message follows the words "Line N".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Problem {
    #[error("has a NUL character, which HAProxy refuses. Remove it, and save the text as UTF-8.")]
    Nul,
    #[error(
        "has a carriage return in its middle, where HAProxy would end it. End lines with LF or CRLF."
    )]
    CarriageReturn,
    #[error(
        "is too long: the API cannot store a line of more than {MAX_LINE_BYTES} bytes. Split it, or move its values to a file."
    )]
    TooLong,
    #[error("is past the limit of {MAX_LINES} lines. Split the text between several resources.")]
    TooManyLines,
    #[error(
        "has an unmatched quote, or ends with a backslash. Close the quote. HAProxy cannot continue a line on the next one."
    )]
    OpenQuote,
    #[error("has a non-terminated `.if` block. Add its `.endif`.")]
    OpenCondition,
    #[error("has a lone `{0}` without a matching `.if`. Add the `.if`, or remove this line.")]
    LoneCondition(String),
    #[error(
        "has a keyword out of section. Start the text with a section's header, such as `backend NAME`."
    )]
    OutOfSection,
    #[error(
        "starts a section, and only the lines of one section can stand here. Put whole sections into a `haproxy_configuration`."
    )]
    StartsSection,
    #[error("starts a `{0}` section, which expects a name. Add one.")]
    Unnamed(String),
    #[error(
        "starts a section whose name begins with `{HOST_PREFIX}`, which the provider keeps for its own. Choose another name."
    )]
    ReservedName,
    #[error("gives `global` a name, and that section cannot handle one. Remove it.")]
    NamedGlobal,
    #[error(
        "starts the {section}, which has the same name as the one declared at {first}. Merge them, or rename one."
    )]
    SectionTwice { section: SectionId, first: String },
    #[error(
        "has the server {name:?}, and another server of that name was already defined at line {first}. Use distinct names."
    )]
    ServerTwice { name: String, first: usize },
    #[error(
        "belongs to one section or to another, depending on an `.if`. Put the `.if` right above a header and its `.endif` right above the next, or keep both inside one section."
    )]
    SplitByCondition,
    #[error(
        "starts a `{0}` section under an `.if`, which the API cannot store. Put the `.if` inside the section."
    )]
    ConditionalSection(String),
    #[error(
        "starts a section that does not say which of the `defaults` sections it inherits from, and the API changes their order. Add `from NAME`, or move it below its `defaults` in one text."
    )]
    UnclearDefaults,
    #[error(
        "does not start the one section that the key names. Give each section a key of its own, such as \"backend shop\"."
    )]
    OtherThanKey,
}

impl Problem {
    fn at(self, line: usize) -> SourceError {
        SourceError {
            key: None,
            line,
            problem: self,
        }
    }
}

impl Line {
    /// A line that no user has written, and that therefore has the number 0.
    pub fn new(text: String) -> Line {
        Line {
            number: 0,
            text,
            indentation: 0,
        }
    }

    /// Whether it says anything to HAProxy.
    pub fn is_statement(&self) -> bool {
        !keyword_of(&self.text).is_empty()
    }

    /// The header that it is, if it starts a section.
    pub fn header(&self) -> Option<Header<'_>> {
        Header::parse(&self.text)
    }
}

/// A line's words with one space between them, and its comment unless that is reserved.
pub fn tidy(line: &str) -> String {
    let words::Split { words, comment, .. } = words::split(line);
    let mut text = words.join(" ");
    // HAProxy takes a keyword in quotes too, and nothing else here would recognize it.
    if let Some(first) = words.first().filter(|it| it.contains(['"', '\''])) {
        let plain = words::unquote_word(first);
        if words::quote(&plain) == plain && !words::is_interpreted(first) {
            text.replace_range(..first.len(), &plain);
        }
    }
    let is_usable = |comment: &&str| {
        !comment.is_empty() && !RESERVED_IN_COMMENTS.iter().any(|it| comment.contains(it))
    };
    if let Some(comment) = comment.filter(is_usable) {
        text += if text.is_empty() { "# " } else { " # " };
        text += comment;
    }
    text
}

/// The lines of a text that are not blank. Every `.if` among them has its `.endif`.
fn read_lines(text: &str) -> Result<Vec<Line>, SourceError> {
    let (mut all, mut open_conditions) = (Vec::new(), Vec::new());
    for (number, written) in (1..).zip(text.lines()) {
        // Each of several files that were joined may start with a byte order mark.
        let is_leading = |c: char| c.is_ascii_whitespace() || c == '\u{feff}';
        let line = written.trim_start_matches(is_leading);
        let indentation = written.trim_start_matches('\u{feff}').len() - line.len();
        let line = line.trim_end_matches('\r');
        let problem = match () {
            () if number > MAX_LINES => Some(Problem::TooManyLines),
            () if line.len() > MAX_LINE_BYTES => Some(Problem::TooLong),
            () if line.contains('\0') => Some(Problem::Nul),
            () if line.contains('\r') => Some(Problem::CarriageReturn),
            () if words::split(line).unfinished => Some(Problem::OpenQuote),
            () => None,
        };
        if let Some(problem) = problem {
            return Err(problem.at(number));
        }
        let text = tidy(line);
        match keyword_of(&text) {
            ".if" => open_conditions.push(number),
            keyword @ (".elif" | ".else" | ".endif") if open_conditions.is_empty() => {
                return Err(Problem::LoneCondition(keyword.to_owned()).at(number));
            }
            ".endif" => drop(open_conditions.pop()),
            _ => {}
        }
        all.extend((!text.is_empty()).then_some(Line {
            number,
            text,
            indentation,
        }));
    }
    match open_conditions.pop() {
        Some(number) => Err(Problem::OpenCondition.at(number)),
        None => Ok(all),
    }
}

/// Reads lines that are to stand inside one section, such as rules. Comments are among them.
pub fn bare_lines(text: &str) -> Result<Vec<Line>, SourceError> {
    let lines = read_lines(text)?;
    match lines.iter().find(|line| line.header().is_some()) {
        Some(header) => Err(Problem::StartsSection.at(header.number)),
        None => Ok(lines),
    }
}

/// The backends that these lines send requests to by name, once for each route.
pub fn routes_in<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let names = lines.filter_map(super::audience::target_of);
    names.filter(|name| !name.contains(['%', '$'])).collect()
}

/// The key that a section has in a map, such as `backend shop`.
pub fn key_of(id: &SectionId) -> String {
    match id.name.is_empty() || *id == SectionId::anonymous_defaults(1) {
        true => id.keyword.clone(),
        false => format!("{} {}", id.keyword, words::quote(&id.name)),
    }
}

/// Lines as one text, with every line but a header indented.
pub fn indented<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let (mut text, mut has_begun) = (String::new(), false);
    for line in lines {
        let is_header = Header::parse(line).is_some();
        let is_inside = has_begun && !is_header && !keyword_of(line).starts_with('.');
        has_begun |= is_header;
        text.extend([if is_inside { "  " } else { "" }, line, "\n"]);
    }
    text
}

impl SourceSection {
    /// Whether it is the sections under one `.if`.
    pub fn is_conditional(&self) -> bool {
        self.lines.first().is_some_and(|it| it.header().is_none())
    }

    /// The addresses of its servers, as they are written.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let servers = self
            .lines
            .iter()
            .filter(|it| words::has_keyword(&it.text, "server"));
        servers.filter_map(|it| words::split(&it.text).words.get(2).copied())
    }

    /// The number of its first line.
    pub fn number(&self) -> usize {
        self.lines.first().map_or(1, |line| line.number)
    }

    /// The text of each of its lines.
    pub fn texts(&self) -> Vec<&str> {
        self.lines.iter().map(|line| line.text.as_str()).collect()
    }

    /// The name of one of its lines, if that is an object of its own such as a server.
    pub fn line_id(&self, line: &Line) -> Option<LineId> {
        line_id(&self.id.keyword, &line.text)
    }

    /// Names one of its lines for a message, such as `line 3 of "backend shop"`.
    pub fn cite(&self, number: usize) -> String {
        match &self.key {
            Some(key) => format!("line {number} of {key:?}"),
            None => format!("line {number}"),
        }
    }

    /// Its lines with headers that mean the same wherever they stand in a file: a `defaults` has
    /// its name, and a proxy has `from`. `fallback` is for a text that has no `defaults`.
    pub fn pinned_lines(&self, fallback: Option<&str>) -> Vec<String> {
        let defaults = self.defaults.as_deref().or(fallback).map(words::quote);
        let pinned = |line: &Line| {
            let mut header = line.header()?;
            if header.keyword == "defaults" {
                header.name = header.name.or(Some(&self.id.name));
            } else if SectionId::new(header.keyword, "").is_proxy() {
                header.from = header.from.or(defaults.as_deref());
            }
            Some(header.to_string())
        };
        let text_of = |line: &Line| pinned(line).unwrap_or_else(|| line.text.clone());
        self.lines.iter().map(text_of).collect()
    }

    /// The first header of a proxy that does not say `from`.
    pub(super) fn unpinned_proxy(&self) -> Option<&Line> {
        let is_unpinned =
            |it: Header| it.from.is_none() && SectionId::new(it.keyword, "").is_proxy();
        let mut lines = self.lines.iter();
        lines.find(|line| line.header().is_some_and(is_unpinned))
    }

    fn require_distinct_servers(&self) -> Result<(), SourceError> {
        let mut seen = HashMap::new();
        for run in runs(&self.lines, |line| &line.text) {
            if let [line] = run
                && let ["server", name, _, ..] = words::split(&line.text).words.as_slice()
                && let Some(first) = seen.insert(words::unquote_word(name), line.number)
            {
                let name = words::unquote(name);
                return Err(self.error(Problem::ServerTwice { name, first }, line.number));
            }
        }
        Ok(())
    }

    fn error(&self, problem: Problem, line: usize) -> SourceError {
        SourceError {
            key: self.key.clone(),
            ..problem.at(line)
        }
    }
}

/// The sections that these lines hold, before they are checked against each other.
fn cut(lines: &[Line]) -> Result<Vec<SourceSection>, SourceError> {
    let (mut sections, mut comments) = (Vec::<SourceSection>::new(), Vec::<Line>::new());
    let (mut anonymous_defaults, mut defaults) = (0, None);
    for run in runs(lines, |line| &line.text) {
        let Some(first) = run.iter().find(|line| line.is_statement()) else {
            comments.extend_from_slice(run);
            continue;
        };
        let Some((start, header)) = run.iter().find_map(|it| Some((it, it.header()?))) else {
            let Some(section) = sections.last_mut() else {
                return Err(Problem::OutOfSection.at(first.number));
            };
            if section.is_conditional() {
                return Err(Problem::SplitByCondition.at(first.number));
            }
            section.lines.append(&mut comments);
            section.lines.extend_from_slice(run);
            continue;
        };
        if run.len() > 1 {
            require_whole_sections(run)?;
        }
        let id = match (header.keyword, header.name) {
            ("global", None) => SectionId::new("global", ""),
            ("global", Some(_)) => return Err(Problem::NamedGlobal.at(start.number)),
            (keyword, Some(name)) => SectionId::new(keyword, &words::unquote_word(name)),
            ("defaults", None) => {
                anonymous_defaults += 1;
                SectionId::anonymous_defaults(anonymous_defaults)
            }
            (keyword @ ("traces" | "crt-store" | "namespace_list"), None) => {
                SectionId::new(keyword, "")
            }
            (keyword, None) => return Err(Problem::Unnamed(keyword.into()).at(start.number)),
        };
        if let Some(previous) = sections.last_mut().filter(|it| !it.is_conditional()) {
            let is_inside = |comment: &Line| comment.indentation > first.indentation;
            let inside = comments.iter().rposition(is_inside).map_or(0, |at| at + 1);
            previous.lines.extend(comments.drain(..inside));
        }
        if id.keyword == "defaults" {
            defaults = Some(id.name.clone());
        }
        sections.push(SourceSection {
            id,
            key: None,
            defaults: defaults.clone(),
            above: std::mem::take(&mut comments),
            lines: run.to_vec(),
        });
    }
    if let Some(last) = sections.last_mut().filter(|it| !it.is_conditional()) {
        last.lines.append(&mut comments);
    }
    Ok(sections)
}

/// An `.if` with a header inside can be stored only if it holds nothing of the section above it.
fn require_whole_sections(run: &[Line]) -> Result<(), SourceError> {
    let mut has_begun = false;
    for line in run {
        let keyword = keyword_of(&line.text);
        match line.header() {
            Some(_) if matches!(keyword, "global" | "defaults") => {
                return Err(Problem::ConditionalSection(keyword.into()).at(line.number));
            }
            Some(_) => has_begun = true,
            None if has_begun || keyword.is_empty() || keyword.starts_with('.') => {}
            None => return Err(Problem::SplitByCondition.at(line.number)),
        }
    }
    Ok(())
}

/// The section that one entry of a map holds. The value may leave its header to the key.
fn read_entry(key: &str, value: &str) -> Result<SourceSection, SourceError> {
    let (header, mut lines) = (read_lines(key)?, read_lines(value)?);
    let named = cut(&header).ok().filter(|_| header.len() == 1);
    let Some([SourceSection { id, .. }]) = named.as_deref() else {
        return Err(Problem::OtherThanKey.at(1));
    };
    let is_own = |line: &&Line| line.is_statement() && !line.text.starts_with('.');
    if lines.iter().find(is_own).and_then(Line::header).is_none() {
        lines.splice(..0, header);
    }
    let mut sections = cut(&lines)?.into_iter();
    match (sections.next(), sections.next()) {
        (Some(section), None) if section.id == *id => Ok(section),
        (first, second) => {
            let line = second.or(first).map_or(1, |section| section.number());
            Err(Problem::OtherThanKey.at(line))
        }
    }
}

impl Source {
    /// Reads a text of whole sections.
    pub fn read(text: &str) -> Result<Source, SourceError> {
        Source::read_lax(text)?.checked()
    }

    /// Reads a text that may have come from a node, and leaves out the checks that protect a user.
    pub fn read_lax(text: &str) -> Result<Source, SourceError> {
        Source::joined(cut(&read_lines(text)?)?)
    }

    /// Reads a map such as [`Source::to_map`] gives.
    pub fn read_map<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Source, SourceError> {
        Source::read_map_lax(entries)?.checked()
    }

    /// Reads a map as [`Source::read_lax`] reads a text.
    pub fn read_map_lax<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Source, SourceError> {
        let (mut sections, mut count) = (Vec::new(), 0);
        for (key, value) in entries {
            let in_entry = |error| SourceError {
                key: Some(key.to_owned()),
                ..error
            };
            let mut section = read_entry(key, value).map_err(in_entry)?;
            section.key = Some(key.to_owned());
            count += section.lines.len();
            if count > MAX_LINES {
                return Err(in_entry(Problem::TooManyLines.at(1)));
            }
            sections.push(section);
        }
        // A map has no order, so only a sole `defaults` is clearly meant.
        let mut source = Source { sections };
        let sole = match source.defaults().collect::<Vec<_>>().as_slice() {
            [only] => Some((*only).to_owned()),
            _ => None,
        };
        for section in &mut source.sections {
            section.defaults.clone_from(&sole);
        }
        Source::joined(source.sections)
    }

    fn checked(self) -> Result<Source, SourceError> {
        let has_defaults = self.defaults().next().is_some();
        for section in &self.sections {
            if section.id.name.starts_with(HOST_PREFIX) {
                return Err(section.error(Problem::ReservedName, section.number()));
            }
            section.require_distinct_servers()?;
            if has_defaults
                && section.defaults.is_none()
                && let Some(header) = section.unpinned_proxy()
            {
                return Err(section.error(Problem::UnclearDefaults, header.number));
            }
        }
        Ok(self)
    }

    fn joined(all: Vec<SourceSection>) -> Result<Source, SourceError> {
        let (mut sections, mut by_id) = (Vec::<SourceSection>::new(), HashMap::new());
        for section in all {
            let at = *by_id.entry(section.id.clone()).or_insert(sections.len());
            match sections.get_mut(at) {
                None => sections.push(section),
                // HAProxy joins the `global` sections of a file.
                Some(first) if first.id.keyword == "global" && first.key == section.key => {
                    first.lines.extend(section.lines.into_iter().skip(1));
                }
                Some(first) => {
                    let twice = Problem::SectionTwice {
                        section: section.id.clone(),
                        first: first.cite(first.number()),
                    };
                    return Err(section.error(twice, section.number()));
                }
            }
        }
        Ok(Source { sections })
    }

    /// Its sections by their ids.
    pub fn by_id(&self) -> HashMap<&SectionId, &SourceSection> {
        self.sections.iter().map(|it| (&it.id, it)).collect()
    }

    /// The names of its `defaults` sections.
    pub fn defaults(&self) -> impl Iterator<Item = &str> {
        let ids = self.sections.iter().map(|section| &section.id);
        ids.filter(|id| id.keyword == "defaults")
            .map(|id| id.name.as_str())
    }

    /// Each section's text with its header, by keys such as `backend shop`.
    ///
    /// A map has no order. So if there are several `defaults`, each gets its name, and each proxy
    /// gets `from`.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        let is_order_needed = self.defaults().nth(1).is_some();
        let entry = |section: &SourceSection| {
            let text = match is_order_needed {
                true => {
                    let above = section.above.iter().map(|line| line.text.as_str());
                    indented(above.chain(section.pinned_lines(None).iter().map(String::as_str)))
                }
                false => section.to_string(),
            };
            (key_of(&section.id), text)
        };
        self.sections.iter().map(entry).collect()
    }
}

impl fmt::Display for SourceSection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines = self.above.iter().chain(&self.lines);
        out.write_str(&indented(lines.map(|line| line.text.as_str())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "# edge\ndefaults\n  mode http\n  # inside\n\n# shop\nbackend shop\n  http-request auth realm \"a  b\" # why\n";

    #[test]
    fn spelling_makes_no_difference() {
        let map = Source::read(CLEAN).unwrap().to_map();
        assert_eq!(
            map["defaults"],
            "# edge\ndefaults\n  mode http\n  # inside\n"
        );
        let heredoc: String = CLEAN.lines().flat_map(|it| ["    ", it, "\n"]).collect();
        for text in [
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace("\n  ", "\n\t").replace("mode ", "mode\t\t"),
            heredoc,
        ] {
            assert_eq!(Source::read(&text).unwrap().to_map(), map, "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_users_line() {
        let long = format!("backend b\n  acl a src {}", "1".repeat(MAX_LINE_BYTES));
        for (text, expected) in [
            ("\n\nmode http", "Line 3 has a keyword out of section"),
            ("backend b\n\nbackend b", "Line 3 starts the backend \"b\""),
            (
                "backend b\n  stats auth 'a:s3cret",
                "Line 2 has an unmatched",
            ),
            (
                "backend b\n.if X\n.if Y\n.endif",
                "Line 2 has a non-terminated",
            ),
            ("backend b\n.else", "Line 2 has a lone `.else`"),
            ("backend b\n  mode\0", "Line 2 has a NUL"),
            ("backend b\r  mode http", "Line 1 has a carriage"),
            (&long, "Line 2 is too long"),
            ("backend", "Line 1 starts a `backend`"),
            ("backend b\nserver a a\nserver a b", "Line 3 has the server"),
            ("backend b\ndefaults", "Line 1 starts a section that does"),
            (
                "backend b\n.if X\nmode tcp\nbackend c\n.endif",
                "Line 3 belongs",
            ),
            (".if X\nglobal\n.endif", "Line 2 starts a `global`"),
        ] {
            let error = Source::read(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
            assert!(!error.contains("s3cret"));
        }
        let error = bare_lines("acl a always_true\n\"backend\" b").unwrap_err();
        assert_eq!((error.line, error.problem), (2, Problem::StartsSection));
    }

    #[test]
    fn a_map_keeps_what_each_proxy_inherits() {
        let text = "defaults\nbackend z\ndefaults\n.if X\nbackend a\n.endif\n";
        let map = Source::read(text).unwrap().to_map();
        assert_eq!(map["backend z"], "backend z from unnamed_defaults_1\n");
        assert_eq!(
            map["backend a"],
            ".if X\nbackend a from unnamed_defaults_2\n.endif\n"
        );
        let entries = map.iter().map(|(key, text)| (key.as_str(), text.as_str()));
        assert_eq!(Source::read_map(entries).unwrap().to_map(), map);
    }

    #[test]
    fn a_value_may_leave_its_header_to_the_key() {
        let source = Source::read_map([("backend b", "mode http")]).unwrap();
        assert_eq!(source.to_map()["backend b"], "backend b\n  mode http\n");
        let error = Source::read_map([("backend b", "\nbackend c")]).unwrap_err();
        assert_eq!((error.line, error.key.unwrap()), (2, "backend b".into()));
    }
}
