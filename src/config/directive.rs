//! What a line says, apart from how it is spelled.

use super::{marks, words};
use crate::catalog::units::{MILLISECOND, Measure, SECOND};

/// Keywords of lines that are evaluated in order, and that a section's resource does not own.
const RULES: &[&str] = &[
    "acl",
    "http-after-response",
    "http-request",
    "http-response",
    "quic-initial",
    "redirect",
    "stick",
    "tcp-request",
    "tcp-response",
    "use-server",
    "use_backend",
];

/// Whether lines with this keyword are ACLs or rules.
pub fn is_rule(keyword: &str) -> bool {
    RULES.contains(&keyword)
}

/// Whether the line opens the API's verbatim block, whose lines the API keeps as they are.
pub(super) fn is_block_start(line: &str) -> bool {
    line.trim() == "###_config-snippet_### BEGIN"
}

/// Whether the line closes the API's verbatim block.
pub(super) fn is_block_end(line: &str) -> bool {
    line.trim() == "###_config-snippet_### END"
}

/// Whether the line is one of those that make others conditional.
pub(super) fn is_condition(line: &str) -> bool {
    matches!(
        words::keyword_of(line),
        ".if" | ".elif" | ".else" | ".endif"
    )
}

/// The words that name what a line sets, such as `timeout server`. A leading `no` is left out.
pub fn directive_of(line: &str) -> String {
    let words = words::split(line).words;
    match words.strip_prefix(&["no"]).unwrap_or(&words) {
        [
            first @ ("timeout" | "option" | "stats" | "hold" | "compression" | "email-alert"
            | "external-check" | "errorfile" | "monitor"),
            second,
            ..,
        ] => format!("{first} {second}"),
        [first, ..] => (*first).to_owned(),
        [] => String::new(),
    }
}

/// A line's words with spacing, quoting, units and word order taken out, since the API changes all
/// four.
pub(super) fn gist(line: &str) -> Vec<String> {
    let counts_seconds = matches!(
        directive_of(line).as_str(),
        "stats refresh" | "srvtcpka-idle" | "srvtcpka-intvl" | "clitcpka-idle" | "clitcpka-intvl"
    );
    let unit = if counts_seconds { SECOND } else { MILLISECOND };
    let mut previous = "";
    let all = words::split(line).words;
    let denies = matches!(all.get(1), Some(&("deny" | "tarpit")));
    let plain = |word| {
        // HAProxy takes both words for a denial's status, and the API writes the longer one.
        let word = if denies && word == "status" {
            "deny_status"
        } else {
            word
        };
        let number = match std::mem::replace(&mut previous, word) {
            "size" | "minsize-req" | "minsize-res" => Measure::Size.parse(word, 1),
            _ => Measure::Time.parse(word, unit),
        };
        number.map_or_else(
            || words::unquote_word(word).into_owned(),
            |number| number.to_string(),
        )
    };
    let mut gist: Vec<String> = all.into_iter().map(plain).collect();
    gist.sort_unstable();
    gist
}

/// Whether two sets of lines say the same. Spacing and the order of different directives do not
/// count. Nor do lines that are only a comment, unless that is a mark.
pub fn same_lines(left: &[String], right: &[String]) -> bool {
    fn all(lines: &[String]) -> Vec<(Vec<&str>, Option<&str>)> {
        let pieces = lines
            .iter()
            .map(|line| (marks::is_comment_line(line), words::split(line)))
            .filter(|(is_mark, pieces)| *is_mark || !pieces.words.is_empty());
        let mut all: Vec<_> = pieces
            .map(|(_, pieces)| (pieces.words, pieces.comment))
            .collect();
        // The API moves comment lines, so marks have no order.
        all.sort_by_cached_key(|(words, comment)| {
            (
                directive_of(&words.join(" ")),
                comment.filter(|_| words.is_empty()),
            )
        });
        all
    }
    left == right || all(left) == all(right)
}
