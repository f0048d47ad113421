//! A map file as text. No I/O.

use std::borrow::Cow;
use std::collections::HashMap;

/// Keys with their values, in order.
pub type Entries = Vec<(String, String)>;

/// Tells an import, and the owners of single entries, that the order was chosen.
const ORDERED: &str = "# The order of these entries matters.";

/// What a map file says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MapContent {
    /// No key holds a space, and no value starts or ends with one.
    pub entries: Entries,
    /// Whether the order is part of the meaning.
    pub ordered: bool,
}

/// Reads a line as HAProxy does. There is no quoting: the value is all from the key to the first CR or LF.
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

/// Of a key that is there twice, the first value counts.
pub fn by_key(entries: &Entries) -> HashMap<&str, &str> {
    entries
        .iter()
        .rev()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

/// The same for one key.
pub fn value_of<'a>(entries: &'a Entries, key: &str) -> Option<&'a str> {
    entries
        .iter()
        .find(|(found, _)| found == key)
        .map(|(_, value)| value.as_str())
}

/// `text` with one key set or removed, and every other line as it was.
pub fn with_entry(text: &str, key: &str, value: Option<&str>) -> String {
    let mut new_line = value.map(|value| Cow::from(line_of(key, value)));
    let edit = |line| match entry(line) {
        Some((found, _)) if found == key => new_line.take(),
        _ => Some(Cow::from(line)),
    };
    let mut lines: Vec<Cow<str>> = text.split_terminator('\n').filter_map(edit).collect();
    lines.extend(new_line);
    lines.join("\n") + "\n"
}

impl MapContent {
    pub(super) fn parse(text: &str) -> MapContent {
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

    /// Never empty, since the API refuses an empty body.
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
        let text = "# hosts\r\n  b\t two  words \r\na 1\n\na 2";
        assert_eq!(MapContent::parse(text).value("b"), Some("two  words"));
        assert_eq!(
            with_entry(text, "a", Some("# 3")),
            "# hosts\r\n  b\t two  words \r\na # 3\n\n"
        );
        assert_eq!(with_entry(text, "b", None), "# hosts\r\na 1\n\na 2\n");
        assert_eq!(with_entry("a 1", "c", Some("2")), "a 1\nc 2\n");
    }

    #[test]
    fn a_carriage_return_ends_the_entry() {
        assert_eq!(
            MapContent::parse("a 1 \rb 2\n\rc 3\n").entries,
            [("a".into(), "1".into())]
        );
    }

    #[test]
    fn an_entry_does_not_turn_into_a_comment() {
        assert_eq!(MapContent::parse("\t#a 1\n").text(), " #a 1\n");
        assert_eq!(with_entry("\t#a 1\n", "#a", Some("2")), " #a 2\n");
    }
}
