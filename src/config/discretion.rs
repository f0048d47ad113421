//! Decides which words of a refused line a message may repeat.
//!
//! Terraform does not tell a provider which values are sensitive, and HAProxy quotes whatever it
//! stumbles over. So a word of the line is repeated only if it is spelled as a keyword is, and
//! HAProxy has not taken it for a value.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::cause::pattern;
use super::secrets::Secrets;
use super::words;

/// What stands in a message in place of a word that may be a secret.
pub const NOT_SHOWN: &str = "(not shown)";

/// No part of a keyword is longer than this.
const LONGEST_PART: usize = 16;
/// A part of a keyword may have digits if it is this short, as in `track-sc0`.
const LONGEST_PART_WITH_DIGITS: usize = 3;
/// Outside its quotes, a shorter word is more likely to be HAProxy's own, such as a position.
const SHORTEST_UNQUOTED: usize = 4;

/// A quotation, with the words around it that show it to be a value or a surplus word.
static QUOTATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?<lead>(?:found|got|regex|argument|value|format alias|format variable) )?",
        r"(?:\B'(?<quoted>[^']*)'|<(?<bracketed>[^>]*)>)(?<trail> is not a)?",
    ))
});

/// Whether `word` is spelled as HAProxy's keywords are, which a generated secret is not.
pub fn is_like_keyword(word: &str) -> bool {
    let is_plain = |part: &str| match part.len() {
        ..=LONGEST_PART_WITH_DIGITS => part
            .chars()
            .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()),
        length => length <= LONGEST_PART && part.chars().all(|it| it.is_ascii_lowercase()),
    };
    word.split(|it: char| !it.is_alphanumeric()).all(is_plain)
}

/// HAProxy's `alert` about `line`, without the words of that line which may be secrets. It keeps
/// `name`, which the line uses to refer to something.
pub fn without_values(alert: &str, line: &str, name: Option<&str>) -> String {
    let written = words::split(line).words.into_iter();
    let spellings = Vec::from_iter(written.flat_map(|it| [it.to_owned(), words::unquote(it)]));
    let is_harmless =
        |word: &str| is_like_keyword(word) || name.is_some_and(|it| word.ends_with(it));

    // HAProxy escapes nothing, so a word that has a quote in it can only be found as a whole.
    let is_suspect = |word: &&String| word.len() >= SHORTEST_UNQUOTED && !is_harmless(word);
    let suspects = HashSet::from_iter(spellings.iter().filter(is_suspect).cloned());
    let alert = Secrets::among(suspects).mask_with(alert, NOT_SHOWN);

    let censor = |found: &Captures| {
        let part = |name| found.name(name).map(|it| it.as_str());
        let is_value = part("lead").or(part("trail")).is_some();
        let (quoted, [open, close]) = match part("quoted") {
            Some(text) => (text, ["'", "'"]),
            None => (part("bracketed").unwrap_or_default(), ["<", ">"]),
        };
        let is_hidden = |word: &str| {
            let is_from_line = spellings.iter().any(|it| it.contains(word));
            !word.is_empty()
                && is_from_line
                && Some(word) != name
                && (is_value || !is_harmless(word))
        };
        let shown = quoted.split(' ');
        let shown = shown.map(|word| if is_hidden(word) { NOT_SHOWN } else { word });
        let [lead, trail] = [part("lead"), part("trail")].map(Option::unwrap_or_default);
        let shown = Vec::from_iter(shown).join(" ");
        format!("{lead}{open}{shown}{close}{trail}")
    };
    QUOTATION.replace_all(&alert, censor).into_owned()
}
