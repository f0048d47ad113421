//! How HAProxy cuts a line into arguments, and how to make any text one argument.

use std::borrow::Cow;

/// A line in pieces.
#[derive(Debug, Default, PartialEq)]
pub struct Split<'a> {
    /// The arguments as written, quotes included.
    pub words: Vec<&'a str>,
    /// What follows the `#`, trimmed.
    pub comment: Option<&'a str>,
    /// The line ends inside a quote, or a word ends with a lone backslash.
    pub unfinished: bool,
}

/// C's `isspace`, which also takes the vertical tab.
fn is_blank(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// The first word of a line. It is empty for a blank line and for a comment.
pub fn keyword_of(line: &str) -> &str {
    let line = line.trim_start_matches(is_blank);
    let end = line.bytes().position(ends_keyword);
    end.and_then(|end| line.get(..end)).unwrap_or(line)
}

/// The same as comparing with [`keyword_of`], but it mostly stops at the first letter.
pub fn has_keyword(line: &str, keyword: &str) -> bool {
    let rest = line.trim_start_matches(is_blank).strip_prefix(keyword);
    rest.is_some_and(|rest| rest.bytes().next().is_none_or(ends_keyword))
}

fn ends_keyword(byte: u8) -> bool {
    byte == b'#' || is_blank(byte.into())
}

/// Cuts a line at the blanks that are neither quoted nor escaped.
pub fn split(line: &str) -> Split<'_> {
    let mut result = Split::default();
    let (mut quote, mut escaped, mut start) = (None, false, None);
    let mut end = line.len();
    for (at, c) in line.char_indices() {
        // A carriage return ends the line, unless it is skipped with the blanks before a word.
        if c == '\r' && start.is_some() {
            end = at;
            break;
        }
        // Of the blanks, only a space can be escaped.
        if escaped && quote.is_none() && c != ' ' && is_blank(c) {
            (escaped, result.unfinished) = (false, true);
        }
        if quote.is_none() && !escaped && (c == '#' || is_blank(c)) {
            result
                .words
                .extend(start.take().and_then(|start| line.get(start..at)));
            if c == '#' {
                result.comment = line.get(at + 1..).map(str::trim);
                return result;
            }
            continue;
        }
        start.get_or_insert(at);
        match (quote, c) {
            _ if escaped => escaped = false,
            (None | Some('"'), '\\') => escaped = true,
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    result
        .words
        .extend(start.and_then(|start| line.get(start..end)));
    result.unfinished |= quote.is_some() || escaped;
    result
}

/// Words as written, with a space between them. A lone backslash at a word's end is doubled, or it
/// would escape that.
pub fn join(words: &[impl AsRef<str>]) -> String {
    let closed = |word: &str| {
        let backslashes = word.len() - word.trim_end_matches('\\').len();
        format!("{word}{}", r"\".repeat(backslashes % 2))
    };
    words
        .iter()
        .map(|word| closed(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Writes `text` so that HAProxy reads exactly that text, as one argument.
///
/// Single quotes are the only form that the API's own parser also gets right for every text.
pub fn quote(text: &str) -> Cow<'_, str> {
    // Bare, these would be no word at all, or start a rule's condition.
    if matches!(text, "" | "if" | "unless")
        || text.contains(|c: char| c.is_whitespace() || matches!(c, '#' | '"' | '\'' | '\\'))
    {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    } else {
        text.into()
    }
}

/// Like [`quote`], for a text that may have line ends and other control characters. Each becomes an
/// escape outside the quotes, so the word stays on its line.
pub fn quote_with_escapes(text: &str) -> String {
    if text.is_empty() {
        return quote(text).into();
    }
    let mut word = String::new();
    for piece in text.split_inclusive(|c: char| c.is_ascii_control()) {
        let plain = piece.trim_end_matches(|c: char| c.is_ascii_control());
        word.extend((!plain.is_empty()).then(|| quote(plain)));
        word.extend(
            piece
                .bytes()
                .skip(plain.len())
                .map(|control| match control {
                    b'\n' => r"\n".to_owned(),
                    b'\r' => r"\r".to_owned(),
                    b'\t' => r"\t".to_owned(),
                    other => format!(r"\x{other:02x}"),
                }),
        );
    }
    word
}

/// Like [`quote`], but leaves each `\r` and `\n` outside the quotes, where HAProxy reads them as
/// line ends.
pub fn quote_around_line_ends(text: &str) -> String {
    let quote_part = |part| {
        if str::is_empty(part) {
            Cow::from("")
        } else {
            quote(part)
        }
    };
    let quote_parts = |text| {
        str::split(text, r"\r")
            .map(quote_part)
            .collect::<Vec<_>>()
            .join(r"\r")
    };
    text.split(r"\n")
        .map(quote_parts)
        .collect::<Vec<_>>()
        .join(r"\n")
}

/// Whether `text` is one argument that already stands in quotes.
pub fn is_quoted(text: &str) -> bool {
    let pieces = split(text);
    let wrapped = |mark| text.len() > 1 && text.starts_with(mark) && text.ends_with(mark);
    (wrapped('"') || wrapped('\'')) && pieces.words == [text] && !pieces.unfinished
}

/// Whether HAProxy expands an environment variable in the line, which it does only inside double
/// quotes.
pub fn has_variable(line: &str) -> bool {
    has_variable_or_escape(line, &[])
}

/// The names of the environment variables that HAProxy may expand in the line.
pub fn variables(line: &str) -> Vec<&str> {
    let interpreted = line
        .contains('$')
        .then(|| split(line).words)
        .into_iter()
        .flatten()
        .filter(|word| has_variable(word));
    let after_dollars = interpreted.flat_map(|word| word.split('$').skip(1));
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    after_dollars
        .filter_map(|rest| {
            rest.trim_start_matches('{')
                .split(|c| !is_in_name(c))
                .next()
        })
        .collect()
}

/// `escapes` are the characters that count after a backslash.
fn has_variable_or_escape(line: &str, escapes: &[char]) -> bool {
    let mut quote = None;
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => break,
            (None | Some('"'), '\\') if chars.peek().is_some_and(|next| escapes.contains(next)) => {
                return true;
            }
            (None | Some('"'), '\\') => drop(chars.next()),
            (None, '"' | '\'') => quote = Some(c),
            (Some('"'), '$')
                if chars
                    .peek()
                    .is_some_and(|next| next.is_alphabetic() || "{_.".contains(*next)) =>
            {
                return true;
            }
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    false
}

/// Whether HAProxy reads more from this word than its text: a variable, or an escape such as `\n`.
pub fn is_interpreted(word: &str) -> bool {
    has_variable_or_escape(word, &['n', 'r', 't', 'x'])
}

/// The text that HAProxy reads from these arguments, joined by one space. Variables stay as
/// written.
pub fn unquote(written: &str) -> String {
    split(written)
        .words
        .into_iter()
        .map(unquote_word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The text that HAProxy reads from one argument.
pub fn unquote_word(word: &str) -> Cow<'_, str> {
    if !word.contains(['"', '\'', '\\']) {
        return word.into();
    }
    let mut text = String::new();
    let mut quote = None;
    let mut chars = word.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => {
                let escapes = |next: &char| {
                    matches!(next, ' ' | '#' | '\\' | '"' | '\'')
                        || (*next == '$' && quote.is_some())
                };
                // Any other backslash, as in a regular expression, stands for itself.
                text.push(chars.next_if(escapes).unwrap_or(c));
            }
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => text.push(c),
        }
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_like_haproxy() {
        let pieces = split("\tstats realm Database\\ balancer \"a # b\"'c' # note \r");
        assert_eq!(
            pieces.words,
            ["stats", "realm", "Database\\ balancer", "\"a # b\"'c'"]
        );
        assert_eq!(pieces.comment, Some("note"));
        assert!(split("a 'b").unfinished && split("a\\").unfinished && !split("'a\\'").unfinished);
        assert_eq!(
            unquote(r#"^/old/(.*)   /\1 "x\"y\$""#),
            r#"^/old/(.*) /\1 x"y$"#
        );
    }

    #[test]
    fn line_ends_stay_outside_the_quotes() {
        let written = quote_around_line_ends(r"INFO all\r\n#\n");
        assert_eq!(
            (written.as_str(), unquote(&written).as_str()),
            (r"'INFO all'\r\n'#'\n", r"INFO all\r\n#\n")
        );
    }

    #[test]
    fn any_text_is_one_word_and_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = " \t#\"'\\$%{}ané\u{a0}".chars().collect();
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let quoted = quote(&text);
            assert_eq!(
                split(&quoted),
                Split {
                    words: vec![&quoted],
                    comment: None,
                    unfinished: false
                }
            );
            assert_eq!(unquote(&quoted), text);
            assert!(!is_interpreted(&quoted), "{quoted}");
        }
    }

    #[test]
    fn unusual_blanks_split_like_haproxy() {
        assert_eq!(split("a\x0bb \rc\rd").words, ["a", "b", "c"]);
        let pieces = split("a\\\tb\\\\ c\\");
        assert_eq!(
            pieces,
            Split {
                words: vec![r"a\", r"b\\", r"c\"],
                comment: None,
                unfinished: true
            }
        );
        assert_eq!(join(&pieces.words), r"a\\ b\\ c\\");
    }

    #[test]
    fn escapes_and_variables_count_only_where_haproxy_reads_them() {
        assert_eq!(
            [r#""it's\n""#, r"it\'s\t", r#""$.LINE""#].map(is_interpreted),
            [true; 3]
        );
        assert_eq!(
            [r"a\\n", r"'it'\''s\n'", r#""\$A""#].map(is_interpreted),
            [false; 3]
        );
    }
}
