//! Keeps comments off the lines on which the API would double them.
//!
//! Before 3.4 the API writes the trailing comment of some `tcp-request` and `tcp-response` lines
//! twice, at every write. After a dozen writes the line passes 64 KiB, and the API cuts the file
//! off there. So such a comment is stored on a line of its own. If it is a group's mark, that line
//! says which rule it is for, and the mark is put back on the rule when the file is read.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::rules;
use super::words::{self, has_keyword, keyword_of};

/// How the comment that holds a [`DetachedMark`] starts.
const DETACHED: &str = "# {\"mark_for\":";

/// A group's mark for one rule. The API moves it above the first line of the rule's list.
#[derive(Deserialize, Serialize)]
struct DetachedMark {
    /// The rule's words.
    mark_for: String,
    /// The rule's position among the `of` lines with its keyword.
    position: usize,
    of: usize,
    mark: Json,
}

fn read_detached(line: &str) -> Option<DetachedMark> {
    let comment = Some(line.trim_start()).filter(|line| line.starts_with(DETACHED))?;
    serde_json::from_str(comment.trim_start_matches("# ")).ok()
}

/// Whether the API is known to double a comment on this line.
fn is_prone_to_doubling(line: &[&str]) -> bool {
    matches!(
        line,
        ["tcp-request", "connection" | "session", ..]
            | ["tcp-request" | "tcp-response", "inspect-delay", ..]
    )
}

/// The comment as it was before any doubling.
pub fn undoubled(mut comment: &str) -> &str {
    while let Some((first, rest)) = comment.split_at_checked(comment.len().saturating_sub(3) / 2)
        && rest.strip_prefix(" # ") == Some(first)
        && !first.is_empty()
    {
        comment = first;
    }
    comment
}

/// Puts each detached mark back on its rule. The comment lines stay, so line numbers do too.
pub fn reattach_marks(lines: &mut [String]) {
    let mut marks: Vec<DetachedMark> = lines
        .iter()
        .filter_map(|line| read_detached(line))
        .collect();
    // A mark takes the rule that is as it was, else the same rule where other lines have moved it,
    // else whatever a hand edit has made of it.
    type Fits = fn(&DetachedMark, bool, usize, usize) -> bool;
    let tests: [Fits; 3] = [
        |mark, is_same, position, _| is_same && position == mark.position,
        |_, is_same, _, _| is_same,
        |mark, _, position, count| position == mark.position && count == mark.of,
    ];
    let mut lists: Vec<String> = marks
        .iter()
        .map(|mark| keyword_of(&mark.mark_for).to_owned())
        .collect();
    lists.sort_unstable();
    lists.dedup();
    for keyword in lists {
        let mut list: Vec<&mut String> = lines
            .iter_mut()
            .filter(|line| has_keyword(line, &keyword))
            .collect();
        let bare = |line: &&mut String| {
            let pieces = words::split(line);
            pieces.comment.is_none().then(|| words::join(&pieces.words))
        };
        let mut unmarked: Vec<Option<String>> = list.iter().map(bare).collect();
        let count = list.len();
        for fits in tests {
            marks.retain(|mark| {
                let is_its_rule = |(at, text): &(usize, &Option<String>)| {
                    text.as_ref()
                        .is_some_and(|text| fits(mark, *text == mark.mark_for, *at, count))
                };
                // Most marks find their rule at once, which keeps a long list from costing its
                // square.
                let at_its_position = unmarked
                    .get(mark.position)
                    .map(|text| (mark.position, text));
                let mut candidates = at_its_position
                    .into_iter()
                    .chain(unmarked.iter().enumerate());
                let found = has_keyword(&mark.mark_for, &keyword)
                    .then(|| candidates.find(is_its_rule))
                    .flatten();
                let Some((at, _)) = found else { return true };
                if let (Some(line), Some(text)) = (
                    list.get_mut(at),
                    unmarked.get_mut(at).and_then(Option::take),
                ) {
                    **line = format!("  {text} # {}", mark.mark);
                }
                false
            });
        }
    }
}

/// The lines of a section as they are to be stored: with no comment where the API would double it.
pub fn detach<'a>(lines: impl Iterator<Item = &'a str>, output: &mut String) {
    let lines: Vec<&str> = lines.filter(|line| read_detached(line).is_none()).collect();
    let mut lists: Vec<(&str, Vec<usize>)> = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let pieces = line
            .contains('#')
            .then(|| words::split(line))
            .filter(|pieces| !pieces.words.is_empty());
        let comment = pieces
            .as_ref()
            .and_then(|pieces| pieces.comment)
            .unwrap_or_default();
        let single = undoubled(comment);
        let must_move =
            |pieces: &words::Split| single != comment || is_prone_to_doubling(&pieces.words);
        let Some(pieces) = pieces.filter(|pieces| !comment.is_empty() && must_move(pieces)) else {
            output.extend([*line, "\n"]);
            continue;
        };
        let (rule, keyword) = (words::join(&pieces.words), keyword_of(line));
        let comment = match rules::mark_of(line) {
            Some(mark) => {
                if lists.iter().all(|(known, _)| *known != keyword) {
                    let members = lines
                        .iter()
                        .enumerate()
                        .filter(|(_, line)| has_keyword(line, keyword));
                    lists.push((keyword, members.map(|(at, _)| at).collect()));
                }
                let list = lists
                    .iter()
                    .find(|(known, _)| *known == keyword)
                    .map_or(&[][..], |(_, list)| list);
                let position = list.partition_point(|member| *member < at);
                let detached = DetachedMark {
                    mark_for: rule.clone(),
                    position,
                    of: list.len(),
                    mark: mark.into(),
                };
                serde_json::to_string(&detached).unwrap_or_default()
            }
            None => single.to_owned(),
        };
        output.extend(["  # ", &comment, "\n  ", &rule, "\n"]);
    }
}
