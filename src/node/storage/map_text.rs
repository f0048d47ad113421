//! A map file as text. No I/O.

use std::borrow::Cow;
use std::collections::HashMap;

/// Keys with their values, in order.
pub type Entries = Vec<(String, String)>;

/// This first line tells an import, and the owners of single entries, that the order was chosen.
const ORDERED: &str = "# The order of these entries matters.";

/// What a map file says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MapContent {
    /// No key holds a space, and no value starts or ends with one.
    pub entries: Entries,
    /// Whether the order is part of the meaning.
    pub ordered: bool,
}

/// Reads a line as HAProxy does. There is no quoting: the value is everything from the key to the
/// first CR or LF.
fn entry(line: &str) -> Option<(&str, &str)> {
    const BLANK: [char; 2] = [' ', '\t'];
    let line = line.split_once('\r').map_or(line, |(read, _)| read);
    let text =
        Some(line.trim_matches(BLANK)).filter(|text| !text.is_empty() && !line.starts_with('#'))?;
    Some(text.split_once(BLANK).map_or((text, ""), |(key, value)| {
        (key, value.trim_start_matches(BLANK))
    }))
}

/// A `#` starts a comment only in the first column, so a key that starts with one is indented.
fn line_of(key: &str, value: &str) -> String {
    format!(
        "{}{key} {value}",
        if key.starts_with('#') { " " } else { "" }
    )
}

/// As much of a value as the API's listing of a running map shows.
pub fn first_word(value: &str) -> &str {
    value.split_whitespace().next().unwrap_or_default()
}

/// Indexes the entries. Of a key that is there twice, the first value counts.
pub fn by_key(entries: &Entries) -> HashMap<&str, &str> {
    entries
        .iter()
        .rev()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

/// The value of the first entry with this key.
pub fn value_of<'a>(entries: &'a Entries, key: &str) -> Option<&'a str> {
    entries
        .iter()
        .find(|(found, _)| found == key)
        .map(|(_, value)| value.as_str())
}

/// Gives `file` with one key set or removed. Every other line keeps its bytes, in any encoding.
pub fn with_entry(file: &[u8], key: &str, value: Option<&str>) -> Vec<u8> {
    let mut new_line = value.map(|value| line_of(key, value).into_bytes());
    let mut lines = Vec::new();
    for line in lines_of(file) {
        if has_key(line, key) {
            lines.extend(new_line.take().map(Cow::from));
        } else {
            lines.push(Cow::from(line));
        }
    }
    lines.extend(new_line.map(Cow::from));
    [lines.join(&b'\n'), vec![b'\n']].concat()
}

fn lines_of(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = file.split_inclusive(|byte| *byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

fn has_key(line: &[u8], key: &str) -> bool {
    // The bytes are compared too, since a byte that is not UTF-8 reads as U+FFFD.
    line.trim_ascii_start().starts_with(key.as_bytes())
        && entry(&String::from_utf8_lossy(line)).is_some_and(|(found, _)| found == key)
}

impl MapContent {
    /// This content with the entries of `old` that it drops and whose values `may_stay`. Each
    /// follows the nearest entry above it that is kept, so that it matches what it did.
    pub fn with_dropped_entries(&self, old: &MapContent, may_stay: impl Fn(&str) -> bool) -> Self {
        let (kept, mut above) = (by_key(&self.entries), None);
        let mut followers: HashMap<Option<&str>, Entries> = HashMap::new();
        for (key, value) in &old.entries {
            if kept.contains_key(key.as_str()) {
                above = Some(key.as_str());
            } else if may_stay(value) {
                let entry = (key.clone(), value.clone());
                followers.entry(above).or_default().push(entry);
            }
        }
        let mut entries = followers.remove(&None).unwrap_or_default();
        for entry @ (key, _) in &self.entries {
            entries.push(entry.clone());
            entries.extend(followers.remove(&Some(key.as_str())).unwrap_or_default());
        }
        let ordered = self.ordered;
        MapContent { entries, ordered }
    }

    pub(super) fn parse(file: &[u8]) -> MapContent {
        let text = String::from_utf8_lossy(file);
        let entries = text
            .lines()
            .filter_map(entry)
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        MapContent {
            entries,
            ordered: text.lines().next() == Some(ORDERED),
        }
    }

    /// The text is never empty, since the API refuses an empty body.
    pub(super) fn text(&self) -> String {
        let heading = self.ordered.then(|| ORDERED.to_owned());
        let lines = heading
            .into_iter()
            .chain(self.entries.iter().map(|(key, value)| line_of(key, value)));
        lines.collect::<Vec<_>>().join("\n") + "\n"
    }

    /// The value that a lookup of exactly this key finds.
    pub fn value(&self, key: &str) -> Option<&str> {
        value_of(&self.entries, key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_every_other_line_as_it_was() {
        let text = b"# hosts\r\n  b\t two  words \r\na 1\n\na 2";
        assert_eq!(MapContent::parse(text).value("b"), Some("two  words"));
        assert_eq!(
            with_entry(text, "a", Some("# 3")),
            b"# hosts\r\n  b\t two  words \r\na # 3\n\n"
        );
        assert_eq!(with_entry(text, "b", None), b"# hosts\r\na 1\n\na 2\n");
        assert_eq!(with_entry(b"\xe9 \xe8\n", "\u{fffd}", None), b"\xe9 \xe8\n");
        assert_eq!(with_entry(b"a 1", "c", Some("2")), b"a 1\nc 2\n");
    }

    #[test]
    fn a_carriage_return_ends_the_entry() {
        assert_eq!(
            MapContent::parse(b"a 1 \rb 2\n\rc 3\n").entries,
            [("a".into(), "1".into())]
        );
    }

    #[test]
    fn an_entry_does_not_turn_into_a_comment() {
        assert_eq!(MapContent::parse(b"\t#a 1\n").text(), " #a 1\n");
        assert_eq!(with_entry(b"\t#a 1\n", "#a", Some("2")), b" #a 2\n");
    }
}
