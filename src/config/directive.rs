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

/// The line that opens the API's verbatim block.
pub(super) const BLOCK_START: &str = "###_config-snippet_### BEGIN";
/// The line that closes it.
pub(super) const BLOCK_END: &str = "###_config-snippet_### END";

/// Whether the API lets a section with this keyword have a verbatim block.
pub(super) fn has_block(section: &str) -> bool {
    matches!(section, "global" | "defaults" | "frontend" | "backend")
}

/// Each line, with whether it stands in the verbatim block. Of the markers, the first counts as
/// inside.
pub(super) fn in_block<'a>(
    lines: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = (bool, &'a str)> {
    lines.scan(false, |is_inside, line| {
        *is_inside = (*is_inside || is_block_start(line)) && !is_block_end(line);
        Some((*is_inside, line))
    })
}

/// Each line, with whether the API keeps its place among the others. It does so in the verbatim
/// block and in a `listen` section, so the order there is the user's and may count.
pub(super) fn with_kept_order(lines: &[String]) -> impl Iterator<Item = (bool, &str)> {
    let is_listen = lines.iter().any(|line| words::has_keyword(line, "listen"));
    let lines = in_block(lines.iter().map(String::as_str));
    lines.map(move |(is_inside, line)| (is_inside || is_listen, line))
}

/// Whether the line opens the API's verbatim block, whose lines the API keeps as they are.
pub(super) fn is_block_start(line: &str) -> bool {
    line.trim() == BLOCK_START
}

/// Whether the line closes the API's verbatim block.
pub(super) fn is_block_end(line: &str) -> bool {
    line.trim() == BLOCK_END
}

/// Whether the line is one of those that make others conditional.
pub(super) fn is_condition(line: &str) -> bool {
    matches!(
        words::keyword_of(line),
        ".if" | ".elif" | ".else" | ".endif"
    )
}

/// Cuts lines into runs: each `.if` with all up to its `.endif`, and each other line by itself.
pub fn runs<T>(lines: &[T], text_of: impl Fn(&T) -> &str) -> impl Iterator<Item = &[T]> {
    let mut depth = 0_usize;
    lines.split_inclusive(move |line| {
        match words::keyword_of(text_of(line)) {
            ".if" => depth += 1,
            ".endif" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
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
    let mut gist = plain_words(line);
    gist.sort_unstable();
    gist
}

/// Like [`gist`], but only a line's options may change places. A number stays with the word before
/// it, and a condition and an ACL keep their order.
pub(super) fn sense(line: &str) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    for word in plain_words(line) {
        match all.last_mut() {
            Some(last) if word.parse::<i64>().is_ok() => last.extend([" ", &word]),
            _ => all.push(word),
        }
    }
    let first_option = match words::keyword_of(line) {
        "acl" => all.len(),
        "server" => 3,
        _ => 1,
    };
    let condition = all.iter().position(|it| it == "if" || it == "unless");
    let options = first_option..condition.unwrap_or(all.len());
    all.get_mut(options).unwrap_or_default().sort_unstable();
    all
}

/// A line's words with spacing, quoting and units taken out.
pub(super) fn plain_words(line: &str) -> Vec<String> {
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
    all.into_iter().map(plain).collect()
}

/// Whether two sets of lines say the same. Spacing does not count, nor does the order of different
/// directives where the API chooses it. Nor do lines that are only a comment, unless that is a
/// mark.
pub fn same_lines(left: &[String], right: &[String]) -> bool {
    fn all(lines: &[String]) -> Vec<(Vec<&str>, Option<&str>)> {
        let pieces =
            with_kept_order(lines).map(|(is_kept, line)| (is_kept, line, words::split(line)));
        let mut all: Vec<_> = pieces
            .filter(|(_, line, pieces)| marks::is_comment_line(line) || !pieces.words.is_empty())
            .collect();
        // The API moves comment lines, so marks have no order.
        all.sort_by_cached_key(|(is_kept, line, pieces)| {
            let is_mark = pieces.words.is_empty();
            let directive = (!is_kept && !is_mark).then(|| directive_of(line));
            (directive, pieces.comment.filter(|_| is_mark))
        });
        let pieces = all.into_iter().map(|(_, _, pieces)| pieces);
        pieces.map(|it| (it.words, it.comment)).collect()
    }
    left == right || all(left) == all(right)
}
