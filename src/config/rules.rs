//! Finds one owner's rules among everyone's.
//!
//! Each line carries its group's name in a comment, which the API shows as the rule's `metadata`.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Deserializer, Map, Value as Json};

use super::marks;
use super::words::{self, has_keyword, keyword_of};
use crate::catalog::RULE_LISTS;
use crate::catalog::units::{MILLISECOND, Measure};

const MARK: &str = "terraform_rules";
const PRIORITY: &str = "terraform_priority";

/// The key that a mark gets if the API has doubled it. That happened only to the lines of a create
/// that then reported a failure, so no state holds them.
const LEFTOVER: &str = "leftover";

/// The keyword of the one list of rules that the API does not read, and only text can therefore
/// hold.
pub const REDIRECT: &str = "redirect";

/// The keyword of each list that a group can have lines in: those of [`RULE_LISTS`] in their order,
/// and then [`REDIRECT`].
pub fn keywords() -> impl Iterator<Item = &'static str> + Clone {
    let typed = RULE_LISTS.iter().map(|(_, kind)| kind.keyword);
    typed.chain([REDIRECT])
}

/// The JSON object in a line's comment, if that marks the line as a group's.
pub(super) fn mark_of(line: &str) -> Option<Map<String, Json>> {
    let comment = line.contains(MARK).then(|| words::split(line).comment)??;
    let mut objects = Deserializer::from_str(comment).into_iter::<Map<String, Json>>();
    let mut mark = objects
        .next()?
        .ok()
        .filter(|mark| mark.contains_key(MARK))?;
    if comment
        .get(objects.byte_offset()..)
        .is_some_and(|rest| rest.starts_with(" # {"))
    {
        mark.insert(LEFTOVER.into(), true.into());
    }
    Some(mark)
}

/// The group that a line is marked with.
pub fn group_of(line: &str) -> Option<String> {
    Some(mark_of(line)?.get(MARK)?.as_str()?.to_owned())
}

/// Whether a line is left from a failed create, so that a create of its group may take it over.
pub fn is_leftover(line: &str) -> bool {
    mark_of(line).is_some_and(|mark| mark.contains_key(LEFTOVER))
}

/// Whether a line is marked with `group`. Most lines are ruled out without being parsed.
pub fn is_marked(line: &str, group: &str) -> bool {
    // JSON may spell the name with escapes.
    (line.contains(group) || line.contains('\\')) && group_of(line).as_deref() == Some(group)
}

/// The lines that are marked with `group`.
pub fn marked(lines: &[String], group: &str) -> Vec<String> {
    lines
        .iter()
        .filter(|line| is_marked(line, group))
        .cloned()
        .collect()
}

/// `line` with the mark of `group`. Any comment that it has is kept, the way the API keeps it.
pub fn with_mark(line: &str, group: &str) -> String {
    let mut metadata = mark_of(line).unwrap_or_else(|| marks::metadata_of(line));
    metadata.remove(LEFTOVER);
    metadata.insert(MARK.into(), group.into());
    marks::with_metadata(line, metadata)
}

/// `line` as a rule of no group.
pub(super) fn without_mark(line: &str) -> String {
    let mut metadata = marks::metadata_of(line);
    metadata.retain(|key, _| key != MARK && key != PRIORITY);
    marks::with_metadata(line, metadata)
}

/// The priority that the mark of a line declares.
pub fn priority_of(line: &str) -> Option<i64> {
    let has_key = line.contains(PRIORITY);
    has_key.then(|| mark_of(line))??.get(PRIORITY)?.as_i64()
}

/// A marked line with this priority in its mark.
pub(super) fn with_priority(line: &str, priority: Option<i64>) -> String {
    let mut metadata = marks::metadata_of(line);
    metadata.remove(PRIORITY);
    metadata.extend(priority.map(|number| (PRIORITY.to_owned(), number.into())));
    marks::with_metadata(line, metadata)
}

/// Whether no line above position `first` has a higher priority than `own`, and none below `last`
/// a lower one. The order of ACLs means nothing.
pub fn is_in_order(list: &[&String], (first, last): (usize, usize), own: i64) -> bool {
    let stands_right = |(at, line): (usize, &&String)| {
        let other = priority_of(line).unwrap_or_default();
        has_keyword(line, "acl") || !((at < last && other > own) || (at > first && other < own))
    };
    list.iter().enumerate().all(stands_right)
}

/// Whether a rule with this action is a guard, which turns requests away.
pub fn is_guard(action: &str) -> bool {
    matches!(
        action,
        "auth" | "deny" | "reject" | "silent-drop" | "tarpit"
    )
}

/// Whether a line is a guard. In a `tcp-` list, the action follows the stage.
pub fn is_guard_line(line: &str) -> bool {
    match words::split(line).words.as_slice() {
        ["tcp-request" | "tcp-response", _, action, ..]
        | [
            "http-request" | "http-response" | "quic-initial",
            action,
            ..,
        ] => is_guard(action),
        _ => false,
    }
}

/// The word that says what a rule does, or the name of an ACL. In a `tcp-` list, it follows the stage.
pub fn action_of(line: &str) -> &str {
    action_in(&words::split(line).words)
}

/// The same for the words of a line.
pub fn action_in<'a>(words: &[&'a str]) -> &'a str {
    let has_stage = words.first().is_some_and(|it| it.starts_with("tcp-"));
    let word = words.get(1 + usize::from(has_stage));
    word.copied().unwrap_or_default()
}

/// The actions that end a list and let the request in.
pub const ADMISSIONS: [&str; 2] = ["allow", "accept"];

/// The condition of a route that was taken out of service ahead of its group's change.
pub const NEVER: [&str; 2] = ["if", "FALSE"];

/// The words of a rule up to its condition.
pub fn deed_of(line: &str) -> Vec<&str> {
    let words = words::split(line).words.into_iter();
    words
        .take_while(|it| !matches!(*it, "if" | "unless"))
        .collect()
}

/// The rest of a rule, from its `if` or `unless` on.
pub fn condition_of(line: &str) -> String {
    let words = words::split(line)
        .words
        .into_iter()
        .skip(deed_of(line).len());
    Vec::from_iter(words).join(" ")
}

/// The lines with this keyword.
pub fn list<'a>(lines: &'a [String], keyword: &str) -> Vec<&'a String> {
    lines
        .iter()
        .filter(|line| has_keyword(line, keyword))
        .collect()
}

/// `all` with another list for one keyword. The lists are in the order of their keywords, as
/// [`put_group`] has them.
pub fn put_list(all: &mut Vec<String>, keyword: &str, lines: Vec<String>) {
    all.retain(|line| !has_keyword(line, keyword));
    all.extend(lines);
    all.sort_by(|one, other| keyword_of(one).cmp(keyword_of(other)));
}

/// Whether two lists have the same words, line by line.
pub fn same_words(left: &[&String], right: &[&String]) -> bool {
    left.len() == right.len()
        && left
            .iter()
            .zip(right)
            .all(|(left, right)| words::split(left).words == words::split(right).words)
}

/// A rule's words as HAProxy understands them, so that two spellings of one rule give the same.
pub fn essence(line: &str) -> Vec<String> {
    let written = words::split(line).words;
    let denies = matches!(written.get(1), Some(&("deny" | "tarpit")));
    let condition = written.iter().position(|it| matches!(*it, "if" | "unless"));
    let condition = condition.unwrap_or(written.len());
    let plain = |(at, word): (usize, &&str)| {
        let previous = at.checked_sub(1).and_then(|at| written.get(at));
        let is_time = previous == Some(&"inspect-delay");
        match Measure::Time.parse(word, MILLISECOND).filter(|_| is_time) {
            Some(milliseconds) => milliseconds.to_string(),
            None if denies && at < condition && *word == "deny_status" => "status".to_owned(),
            // A line end cannot be in a word, so it tells `"$A"` from the plain text `'"$A"'`.
            None if words::is_interpreted(word) => format!("\n{word}"),
            None => words::unquote_word(word).into_owned(),
        }
    };
    let mut all: Vec<String> = written.iter().enumerate().map(plain).collect();
    let has_options = matches!(written.get(1), Some(&("return" | "redirect"))) || denies;
    let is_http = written.first().is_some_and(|it| it.starts_with("http-"));
    if let Some(options) = all.get_mut(2..condition).filter(|_| is_http && has_options) {
        sort_options(options);
    }
    all
}

/// Sorts the options of a reply or a redirect, each with its values, since HAProxy takes them in
/// any order. Headers keep theirs.
fn sort_options(options: &mut [String]) {
    let (mut sorted, mut rest) = (Vec::new(), &*options);
    while let Some(name) = rest.first() {
        let values = match name.as_str() {
            "hdr" => 2,
            "append-slash" | "default-errorfiles" | "drop-query" | "ignore-empty"
            | "keep-query" => 0,
            _ => 1,
        };
        let (option, later) = rest.split_at(rest.len().min(1 + values));
        sorted.push(option.to_vec());
        rest = later;
    }
    sorted.sort_by(|one, other| one.first().cmp(&other.first()));
    options.clone_from_slice(&sorted.concat());
}

/// Whether two lists have the same rules in the same order, however they are spelled.
pub fn same_rules(left: &[&String], right: &[&String]) -> bool {
    let [left, right] = [left, right].map(|list| list.iter().map(|line| essence(line)));
    left.eq(right)
}

/// Which lines of one list are a group's. `known` are those that it had when it was last seen.
///
/// Marked lines are. So is a run of lines that matches `known`, for a group that was imported or
/// has lost its marks. `None` if there are several such runs, and no mark tells them apart.
pub fn locate(list: &[&String], group: &str, known: &[&String]) -> Option<BTreeSet<usize>> {
    let ours = |at: &usize| list.get(*at).is_some_and(|line| is_marked(line, group));
    let free = |at: usize| ours(&at) || list.get(at).is_some_and(|line| group_of(line).is_none());
    let mut found: BTreeSet<usize> = (0..list.len()).filter(ours).collect();
    if found.len() >= known.len() {
        return Some(found);
    }
    // A route that was taken out of service has lost its condition, and is still the same rule.
    let is_closed = |line: &&&String| words::split(line).words.ends_with(&NEVER);
    let closed = BTreeSet::from_iter(list.iter().filter(is_closed).map(|it| deed_of(it)));
    let words_of = |line| match deed_of(line) {
        deed if closed.contains(&deed) => deed,
        _ => words::split(line).words,
    };
    // Each distinct line gets a number, so that none is split or compared again for every run that
    // holds it.
    let numbers: HashMap<_, _> = known
        .iter()
        .map(|line| words_of(line))
        .zip(0usize..)
        .collect();
    let number = |line| numbers.get(&words_of(line)).copied();
    let wanted: Vec<_> = known.iter().map(|line| number(line)).collect();
    let present: Vec<_> = list
        .iter()
        .enumerate()
        .map(|(at, line)| number(line).filter(|_| free(at)))
        .collect();
    let runs = present
        .windows(known.len())
        .enumerate()
        .filter(|(_, run)| *run == wanted);
    // Where some marks are left, a run without any is somebody else's.
    let mut runs = runs
        .map(|(start, _)| start..start + known.len())
        .filter(|run| found.is_empty() || run.clone().any(|at| ours(&at)));
    let (run, another) = (runs.next(), runs.next());
    found.extend(run.into_iter().flatten());
    another.is_none().then_some(found)
}

/// `list` without the lines at `owned`, and with `new` at `position` of what is left, or at its
/// end.
pub fn splice(
    list: &[&String],
    owned: &BTreeSet<usize>,
    new: Vec<String>,
    position: usize,
) -> Vec<String> {
    let others = list
        .iter()
        .enumerate()
        .filter(|(at, _)| !owned.contains(at));
    let mut result: Vec<String> = others.map(|(_, line)| (*line).clone()).collect();
    let position = position.min(result.len());
    result.splice(position..position, new);
    result
}

/// `all` with the lines marked `group` replaced by `image`. A list that had none gets them last.
pub fn put_group(all: &[String], group: &str, image: &[String]) -> Vec<String> {
    put_group_above(all, group, image, &[])
}

/// The same, but a list that had none gets them above its line among `successors`, if it has that.
pub(super) fn put_group_above(
    all: &[String],
    group: &str,
    image: &[String],
    successors: &[String],
) -> Vec<String> {
    let keywords: BTreeSet<&str> = all
        .iter()
        .chain(image)
        .map(|line| keyword_of(line))
        .collect();
    let replace = |keyword| {
        let (lines, new) = (list(all, keyword), list(image, keyword));
        let owned = locate(&lines, group, &[]).unwrap_or_default();
        let above_successor = || lines.iter().position(|line| successors.contains(line));
        let position = owned
            .first()
            .copied()
            .or_else(above_successor)
            .unwrap_or(lines.len());
        splice(&lines, &owned, new.into_iter().cloned().collect(), position)
    };
    keywords.into_iter().flat_map(replace).collect()
}

/// For each list in which `group` has lines, the line that follows them.
pub(super) fn successors(all: &[String], group: &str) -> Vec<String> {
    let keywords: BTreeSet<&str> = all.iter().map(|line| keyword_of(line)).collect();
    let successor = |keyword| {
        let lines = list(all, keyword);
        let last = lines.iter().rposition(|line| is_marked(line, group))?;
        lines.get(last + 1).map(|line| (*line).clone())
    };
    keywords.into_iter().filter_map(successor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` is an unmarked line, and `a:g` one of group `g`.
    fn found(lines: &str, known: &str) -> Option<Vec<usize>> {
        let line = |text: &str| {
            text.split_once(':')
                .map_or(format!("acl {text}"), |(name, group)| {
                    with_mark(&format!("acl {name}"), group)
                })
        };
        let [lines, known] =
            [lines, known].map(|text| text.split_whitespace().map(line).collect::<Vec<_>>());
        locate(&list(&lines, "acl"), "g", &list(&known, "acl"))
            .map(|found| found.into_iter().collect())
    }

    #[test]
    fn a_group_is_found_by_its_marks_or_else_by_its_whole_run() {
        assert_eq!(found("a b x:g y:g", "a b"), Some(vec![2, 3]));
        assert_eq!(found("x a b a:h b:h", "a b"), Some(vec![1, 2]));
        assert_eq!(found("a b a:g b", "a b"), Some(vec![2, 3]));
        assert_eq!(found("a x b", "a b"), Some(vec![]));
        assert_eq!(found("a b a b", "a b"), None);
    }

    #[test]
    fn only_the_spelling_of_a_rule_is_left_out_of_its_essence() {
        for (one, other, is_same) in [
            ("acl a path \"/x y\"", r"acl  a path /x\ y # note", true),
            (
                "http-request deny status 429",
                "http-request deny deny_status 429",
                true,
            ),
            (
                "tcp-request inspect-delay 5s",
                "tcp-request inspect-delay 5000",
                true,
            ),
            (
                "http-request redirect code 301 scheme https if a",
                "http-request redirect scheme https code 301 if a",
                true,
            ),
            (
                "http-request set-header A 5s",
                "http-request set-header A 5000",
                false,
            ),
            (
                "http-request set-header A B",
                "http-request set-header B A",
                false,
            ),
            ("acl a path \"$A\"", "acl a path '$A'", false),
            (
                "http-request return hdr A 1 hdr A 2",
                "http-request return hdr A 2 hdr A 1",
                false,
            ),
            (
                "http-request deny if a b",
                "http-request deny if b a",
                false,
            ),
        ] {
            assert_eq!(essence(one) == essence(other), is_same, "{one}");
        }
    }

    #[test]
    fn a_mark_keeps_the_comment() {
        assert_eq!(
            with_mark("\tacl a  path '#' # mine", "g"),
            r#"  acl a path '#' # {"comment":"mine","terraform_rules":"g"}"#
        );
    }

    #[test]
    fn a_final_backslash_does_not_escape_the_space_before_the_mark() {
        assert_eq!(
            with_mark(r"acl a path x\", "g"),
            r#"  acl a path x\\ # {"terraform_rules":"g"}"#
        );
    }
}
