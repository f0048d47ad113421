//! Finds the passwords and keys in a file, and hides them in any text that is shown to a user.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::document::Document;
use super::header::Header;
use super::words;

/// What is shown in place of a secret.
pub const MASK: &str = "(sensitive)";

/// Keywords whose next word is a secret.
const SECRET_KEYWORDS: &[&str] = &[
    "acme-vars",
    "anonkey",
    "auth",
    "password",
    "insecure-password",
    "ca-sign-pass",
    "tcp-md5sig",
    "dynamic-cookie-key",
    "cluster-secret",
];

/// A word with one of these in it announces that a credential follows.
const CREDENTIAL_HINTS: [&str; 7] = [
    "api-key",
    "api_key",
    "apikey",
    "authorization",
    "passw",
    "secret",
    "token",
];

/// Whether a name or a word suggests that a credential comes with it.
pub fn suggests_credential(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    CREDENTIAL_HINTS.iter().any(|hint| text.contains(hint))
}

/// Whether one word holds both a credential and what announces it, as `/health?token=abc` does.
pub fn holds_credential(word: &str) -> bool {
    let takes_key = ["hmac(", "aes_gcm_", "jwt_verify("]
        .iter()
        .any(|it| word.contains(it));
    takes_key
        || word
            .rsplit_once('=')
            .is_some_and(|(name, _)| suggests_credential(name))
}

/// The words of a line without the values that may be credentials, although HAProxy has no keyword
/// that says so: what a check sends, and whatever follows a name such as `DB_PASSWORD`.
pub fn without_credentials(line: &str) -> String {
    let words = words::split(line).words;
    let sends = |word: &&str| word.starts_with("send");
    let is_sent = words.first() == Some(&"tcp-check") && words.get(1).is_some_and(sends);
    let announces = |(at, word): (usize, &&str)| {
        let word = word.to_ascii_lowercase();
        let has_hint = suggests_credential(&word);
        (is_sent && at == 1) || (has_hint && !SECRET_KEYWORDS.contains(&word.as_str()))
    };
    let first = words.iter().enumerate().position(announces);
    let is_syntax = |word: &str| matches!(word, "{" | "}" | "if" | "unless" | "-m" | "-i" | "str");
    let show = |(at, word): (usize, &&str)| match first {
        Some(first) if at > first && !is_syntax(word) => MASK.to_owned(),
        _ if holds_credential(word) => MASK.to_owned(),
        _ => (*word).to_owned(),
    };
    Vec::from_iter(words.iter().enumerate().map(show)).join(" ")
}

/// Where in `line` the passwords and keys stand, as they are written, each with the word before it.
pub fn in_line(line: &str) -> Vec<(&str, Range<usize>)> {
    let words = words::split(line).words;
    let start_of = |word: &str| word.as_ptr().addr() - line.as_ptr().addr();
    let span = |first: &str, last: &str| start_of(first)..start_of(last) + last.len();
    if let [keyword @ "acme-vars", first, .., last] = words.as_slice() {
        return vec![(keyword, span(first, last))];
    }
    if let ["setenv" | "presetenv", name, value] = words.as_slice() {
        let is_secret = suggests_credential(name);
        return Vec::from_iter(is_secret.then(|| (*name, span(value, value))));
    }
    let is_stats = words.first() == Some(&"stats");
    let announces = |word: &str| {
        SECRET_KEYWORDS.contains(&&*words::unquote_word(word)) && (word != "auth" || is_stats)
    };
    let pairs = words.iter().zip(words.iter().skip(1));
    let secret = pairs.filter(|(keyword, _)| announces(keyword));
    secret
        .map(|(keyword, value)| (*keyword, span(value, value)))
        .collect()
}

/// The same for the comment of `line`. A line that has been commented out keeps its password,
/// behind any number of `#` and any remark.
pub fn in_comment(line: &str) -> Vec<(&str, Range<usize>)> {
    let comment = words::split(line).comment.unwrap_or_default();
    let starts_statement = |word: &&str| match *word {
        "user" | "stats" | "setenv" | "presetenv" => true,
        // These two are also words of ordinary sentences.
        "auth" | "password" => words::has_keyword(line, "user"),
        other => SECRET_KEYWORDS.contains(&other),
    };
    let pieces = comment.split(|c: char| c.is_whitespace() || c == '#');
    let mut all: Vec<(&str, Range<usize>)> = Vec::new();
    for word in pieces.filter(starts_statement) {
        let start = word.as_ptr().addr() - line.as_ptr().addr();
        for (keyword, span) in in_line(line.get(start..).unwrap_or_default().trim_end()) {
            if all
                .last()
                .is_none_or(|(_, last)| last.end <= start + span.start)
            {
                all.push((keyword, start + span.start..start + span.end));
            }
        }
    }
    all
}

/// The words of `line`, without its comment and with its passwords and keys hidden.
pub fn masked(line: &str) -> String {
    let mut text = words::join(&words::split(line).words);
    let spans = Vec::from_iter(in_line(&text).into_iter().map(|(_, span)| span));
    for span in spans.into_iter().rev() {
        text.replace_range(span, MASK);
    }
    text
}

/// A line that somebody else has written, as a plan may show it: without its comment, its passwords
/// and whatever else may be a credential.
pub(super) fn concealed(line: &str) -> String {
    masked(&without_credentials(line))
}

/// The same, but a line that has no secret stays as it is, and so does the rest of a comment.
pub fn concealed_in_place(line: &str) -> String {
    let (words, hidden) = (words::split(line).words, concealed(line));
    if hidden != words::join(&words) && Header::parse(line).is_none() {
        let indentation = line.strip_suffix(line.trim_start()).unwrap_or_default();
        return format!("{indentation}{hidden}");
    }
    let mut text = line.to_owned();
    for (_, span) in in_comment(line).into_iter().rev() {
        text.replace_range(span, MASK);
    }
    text
}

/// The passwords and keys that a file holds.
pub struct Secrets {
    texts: HashSet<String>,
    /// Masking looks up each length at each word, so its cost does not grow with the number of
    /// secrets.
    lengths: BTreeSet<usize>,
}

impl Secrets {
    /// Finds them, both as written and as HAProxy reads them.
    pub fn of(document: &Document) -> Secrets {
        Secrets::of_all(&[document])
    }

    /// Does the same for several files.
    pub fn of_all(documents: &[&Document]) -> Secrets {
        let mut texts = HashSet::new();
        for (_, line) in documents.iter().flat_map(|document| document.lines()) {
            let words = words::split(line).words;
            let is_stats = words
                .first()
                .is_some_and(|first| words::unquote_word(first) == "stats");
            for (keyword, value) in words.iter().zip(words.iter().skip(1)) {
                let keyword = words::unquote_word(keyword);
                if SECRET_KEYWORDS.contains(&&*keyword) && (keyword != "auth" || is_stats) {
                    texts.extend([(*value).to_owned(), words::unquote(value)]);
                }
            }
            // Its value is the rest of the line.
            if let ["acme-vars", rest @ ..] = words.as_slice() {
                texts.insert(rest.join(" "));
            }
        }
        Secrets::among(texts)
    }

    /// Takes each of these texts for a secret.
    pub fn among(mut texts: HashSet<String>) -> Secrets {
        texts.remove("");
        Secrets {
            lengths: texts.iter().map(String::len).collect(),
            texts,
        }
    }

    /// Replaces each secret in `text`. It leaves one that is part of a longer word, since the gap
    /// would give a short secret away.
    pub fn mask(&self, text: &str) -> String {
        self.mask_with(text, MASK)
    }

    /// Does the same, and puts `cover` in the place of each.
    pub(super) fn mask_with(&self, text: &str, cover: &str) -> String {
        let mut masked = String::new();
        let (mut hidden_until, mut in_word) = (0, false);
        for (at, c) in text.char_indices() {
            // Secrets that overlap are hidden as one.
            if let Some(length) = text
                .get(at..)
                .filter(|_| !in_word)
                .and_then(|rest| self.longest_at_start(rest))
            {
                if at >= hidden_until {
                    masked.push_str(cover);
                }
                hidden_until = hidden_until.max(at + length);
            }
            masked.extend((at >= hidden_until).then_some(c));
            in_word = c.is_alphanumeric();
        }
        masked
    }

    fn longest_at_start(&self, text: &str) -> Option<usize> {
        self.lengths
            .range(..=text.len())
            .rev()
            .copied()
            .find(|length| {
                text.split_at_checked(*length).is_some_and(|(start, rest)| {
                    !rest.starts_with(char::is_alphanumeric) && self.texts.contains(start)
                })
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_that_no_keyword_announces_are_hidden() {
        for line in [
            r"tcp-check send AUTH\ hunter2\r\n",
            "setenv DB_PASSWORD hunter2",
            "option httpchk GET /health?token=hunter2",
            "http-request set-var(txn.mac) path,hmac(sha256,hunter2)",
            r#"http-request deny unless { req.hdr(Authorization) -m str "Bearer hunter2" }"#,
        ] {
            let shown = without_credentials(line);
            assert!(!shown.contains("hunter2") && shown.contains("(sensitive)"));
        }
        assert_eq!(without_credentials("setenv A 1 # old"), "setenv A 1");
    }

    #[test]
    fn no_part_of_a_secret_is_left() {
        let file = Document::parse(
            "user a password one-two\nuser b \"password\" two-3\nuser c password sensitive",
        );
        assert_eq!(
            Secrets::of(&file).mask("one-two-3, two-3, two-34"),
            "(sensitive), (sensitive), two-34"
        );
    }
}
