//! How the lines of one section bear on each other, for settings that are given as lines.

use super::directive::{directive_of, gist, is_block_end, is_block_start};
use super::document::Document;
use super::keywords::{self, Effect};
use super::section::Section;
use super::{meaning, words};

/// Whether two lines say the same, though the API may have given one other units or another order
/// of words.
pub fn same(one: &str, other: &str) -> bool {
    directive_of(one) == directive_of(other) && gist(one) == gist(other)
}

/// Whether two lines in a section with this keyword set the same thing, so that HAProxy follows
/// only one of them.
pub fn are_rivals(section: &str, one: &str, other: &str) -> bool {
    let subjects = |line| {
        let role = keywords::role_of(section, line, false)?;
        matches!(role.effect, Effect::LastWins | Effect::FirstWins).then_some(role.writes)
    };
    subjects(one).is_some_and(|own| Some(own) == subjects(other))
}

/// Whether the line opens a runtime socket. The API may depend on any of those.
pub fn is_socket(line: &str) -> bool {
    directive_of(line) == "stats socket"
}

/// The lines below a header that stand neither under a condition nor in the API's verbatim block.
pub fn plain_lines(image: &[String]) -> Vec<String> {
    let (mut plain, mut depth) = (Vec::new(), 0_usize);
    for line in image.iter().skip(1) {
        match words::keyword_of(line) {
            keyword if keyword == ".if" || is_block_start(line) => depth += 1,
            keyword if keyword == ".endif" || is_block_end(line) => depth = depth.saturating_sub(1),
            keyword if depth == 0 && !keyword.starts_with('.') => plain.push(line.clone()),
            _ => {}
        }
    }
    plain
}

/// Whether the section means the same in whatever order its directives stand, as long as the lines
/// of each keep theirs and `default-server` and `default-bind` come first.
pub fn is_free_of_order(section: &Section) -> bool {
    let mut lines = section.lines();
    let header = lines.next().unwrap_or_default();
    let mut body: Vec<&str> = lines.collect();
    let document = |body: &[&str]| Document::parse(&format!("{header}\n{}", body.join("\n")));
    let comes_later =
        |line: &str| !matches!(&*directive_of(line), "default-server" | "default-bind");
    let original = document(&body);
    // Any two directives have changed places in one of these two orders.
    body.sort_by_cached_key(|line| (comes_later(line), directive_of(line)));
    let ascending = document(&body);
    body.sort_by_cached_key(|line| (comes_later(line), std::cmp::Reverse(directive_of(line))));
    [ascending, document(&body)]
        .iter()
        .all(|sorted| meaning::hazards(&original, sorted).is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_matters_is_found_whichever_way_it_runs() {
        for (body, is_free) in [
            (
                "mode http; default-server check; server b h:1; server a h:1; retries 1",
                true,
            ),
            ("timeout server 1s; retries 2; timeout server 2s", true),
            ("option httplog; log-format %ci", false),
            ("log-format %ci; option httplog", false),
            ("server a h:1; default-server weight 2", false),
            (".if defined(A); retries 1; .endif", false),
            ("mode http; unheard-of", false),
        ] {
            let file = Document::parse(&format!("listen a\n{}", body.replace("; ", "\n")));
            let section = file.sections().last().unwrap();
            assert_eq!(is_free_of_order(section), is_free, "{body}");
        }
    }
}
