//! Brings an ACL's list of patterns in the running HAProxy in line with its file.
//!
//! No pattern that stays is ever missing. Either HAProxy swaps the whole list in one step, or it
//! gets the new patterns first and loses the old ones only once it is seen to have those.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::map_text::first_word;
use super::running_map::MOST_EDITS;
use crate::catalog::ApiLine;
use crate::dataplane::storage::{PatternEdit, PatternList, RunningPattern, fits_command};
use crate::node::error::Error;
use crate::node::retry::RetryingClient;

/// A swap costs the API a command for each pattern, about 0.3 ms. A list up to this long is always
/// swapped, since that is quick and takes one step.
const SHORT_LIST: usize = 1_000;

/// A longer list than this is never swapped, since the request would take too long.
const LONGEST_SWAP: usize = 20_000;

/// The API reads the whole list after each addition, so past this many a swap is quicker.
const MOST_ADDITIONS_BEFORE_SWAP: usize = 100;

/// The distinct patterns of a file.
pub type Patterns<'a> = BTreeSet<&'a str>;

/// One list in HAProxy's memory, under the path by which the configuration names its file.
pub struct RunningList<'a> {
    pub api: &'a RetryingClient,
    pub path: &'a str,
}

/// The edits that give a running list the patterns of a new file.
#[derive(Debug, Default, PartialEq)]
struct Difference<'a> {
    additions: Vec<&'a str>,
    removals: Vec<&'a RunningPattern>,
}

/// Reads a file as HAProxy does: a pattern is all of a line from its first character that is not
/// blank. It gives `None` if the file is not UTF-8.
pub fn patterns(file: &[u8]) -> Option<Patterns<'_>> {
    let lines = str::from_utf8(file).ok()?.split('\n');
    let patterns = lines.filter(|line| !line.starts_with('#')).map(|line| {
        let read = line.split_once('\r').map_or(line, |(read, _)| read);
        read.trim_start_matches([' ', '\t'])
    });
    Some(patterns.filter(|pattern| !pattern.is_empty()).collect())
}

impl RunningList<'_> {
    /// Takes the running list from `old` to `new`. It gives false if that needs a reload, which
    /// also mends whatever was done here in part.
    pub async fn converge(&self, old: &Patterns<'_>, new: &Patterns<'_>) -> Result<bool, Error> {
        if old.symmetric_difference(new).count() > MOST_EDITS || self.find().await?.is_none() {
            return Ok(false);
        }
        // An older API goes on with a swap after one of its commands has failed.
        let can_swap = self.api.client.line().await? >= ApiLine(3, 2)
            && new.len() <= LONGEST_SWAP
            && new.iter().all(|pattern| fits_command(pattern));
        let prefers_swap =
            new.len() <= SHORT_LIST || new.difference(old).count() > MOST_ADDITIONS_BEFORE_SWAP;
        if can_swap && prefers_swap {
            return self.swap(new).await;
        }
        let worker = self.worker().await?;
        let is_edited = self.edit(old, new).await?;
        // Edits name the list by its number, which a reload may have given to another list.
        if worker.is_none() || self.worker().await? != worker {
            return Ok(false);
        }
        Ok(is_edited || (can_swap && self.swap(new).await?))
    }

    /// Whether the running list lacks one of these. It may have more, as when an operator has
    /// blocked an address at the socket.
    pub async fn lacks_any(&self, patterns: &Patterns<'_>) -> Result<bool, Error> {
        let Some(running) = self.read().await? else {
            return Ok(false);
        };
        let listed: HashSet<&str> = running.iter().map(|it| it.first_word.as_str()).collect();
        let mut wanted = patterns.iter().map(|it| first_word(it));
        Ok(wanted.any(|word| !word.is_empty() && !listed.contains(word)))
    }

    async fn worker(&self) -> Result<Option<u64>, Error> {
        Ok(self.api.client.worker().await?.map(|worker| worker.pid))
    }

    async fn find(&self) -> Result<Option<PatternList>, Error> {
        self.api
            .retrying(|| self.api.client.pattern_list(self.path))
            .await
    }

    /// The list as it is now, or `None` if the API cannot show it.
    async fn read(&self) -> Result<Option<Vec<RunningPattern>>, Error> {
        let Some(list) = self.find().await? else {
            return Ok(None);
        };
        self.api
            .retrying(|| self.api.client.running_patterns(&list))
            .await
    }

    async fn swap(&self, new: &Patterns<'_>) -> Result<bool, Error> {
        let all = Vec::from_iter(new.iter().copied());
        Ok(self.api.client.swap_patterns(self.path, &all).await? && self.shows(all).await?)
    }

    /// Adds and removes one pattern at a time. The API refuses to add a pattern that an older one
    /// matches, such as an address inside a listed network, and this then gives false.
    async fn edit(&self, old: &Patterns<'_>, new: &Patterns<'_>) -> Result<bool, Error> {
        let Some(running) = self.read().await? else {
            return Ok(false);
        };
        let Some(Difference {
            additions,
            removals,
        }) = difference(&running, old, new)
        else {
            return Ok(false);
        };
        let mut expected = Vec::from_iter(&running);
        let with_additions = |listed: &[&'_ RunningPattern]| {
            let words = listed.iter().map(|it| it.first_word.clone());
            Vec::from_iter(words.chain(additions.iter().map(|it| (*it).to_owned())))
        };
        let is_added = self.send(additions.iter().map(|it| PatternEdit::Add(it)));
        if !is_added.await? || !self.shows(with_additions(&expected)).await? {
            return Ok(false);
        }
        if removals.is_empty() {
            return Ok(true);
        }
        expected.retain(|pattern| !removals.contains(pattern));
        let is_removed = self.send(removals.iter().map(|it| PatternEdit::Remove(it)));
        Ok(is_removed.await? && self.shows(with_additions(&expected)).await?)
    }

    /// Gives false if HAProxy no longer has the list. Only a listing tells whether an edit took.
    async fn send(&self, edits: impl Iterator<Item = PatternEdit<'_>>) -> Result<bool, Error> {
        for edit in edits {
            // A reload may change the list's number, so that is asked for each time.
            let Some(list) = self.find().await? else {
                return Ok(false);
            };
            self.api.client.edit_patterns(&list, edit).await?;
        }
        Ok(true)
    }

    /// Whether the running list has just these patterns, as far as a listing can tell.
    async fn shows(&self, expected: Vec<impl AsRef<str>>) -> Result<bool, Error> {
        let Some(running) = self.read().await? else {
            return Ok(false);
        };
        let mut listed = Vec::from_iter(running.iter().map(|it| it.first_word.as_str()));
        let mut expected = Vec::from_iter(expected.iter().map(|it| first_word(it.as_ref())));
        listed.sort_unstable();
        expected.sort_unstable();
        Ok(listed == expected)
    }
}

/// The edits that turn `running` into `new`, or `None` if they cannot be told or cannot be made.
///
/// The API lists only the first word of a running pattern, so patterns are compared in groups that
/// share it. `old` has them in full.
fn difference<'a>(
    running: &'a [RunningPattern],
    old: &Patterns<'a>,
    new: &Patterns<'a>,
) -> Option<Difference<'a>> {
    #[derive(Default)]
    struct Group<'a> {
        running: Vec<&'a RunningPattern>,
        old: Patterns<'a>,
        new: Patterns<'a>,
    }
    let mut groups: BTreeMap<&str, Group> = BTreeMap::new();
    for pattern in running {
        let group = groups.entry(&pattern.first_word).or_default();
        group.running.push(pattern);
    }
    for pattern in old {
        let group = groups.entry(first_word(pattern)).or_default();
        group.old.insert(pattern);
    }
    for pattern in new {
        let group = groups.entry(first_word(pattern)).or_default();
        group.new.insert(pattern);
    }

    let mut found = Difference::default();
    for (word, group) in groups {
        let live = match group.running.len() {
            0 => Patterns::new(),
            _ if group.old.iter().all(|pattern| *pattern == word) => Patterns::from([word]),
            count if count == group.old.len() => group.old,
            _ => return None,
        };
        found.additions.extend(group.new.difference(&live));
        if live.is_disjoint(&group.new) {
            found.removals.extend(group.running);
        } else if !live.is_subset(&group.new) {
            // The listing does not tell the pattern that goes from those that stay.
            return None;
        }
    }
    let is_possible = found.additions.len() + found.removals.len() <= MOST_EDITS
        && found.additions.iter().all(|pattern| fits_command(pattern));
    is_possible.then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The additions, and the first words of the removals.
    fn edits(running: &[&str], old: &str, new: &str) -> Option<(String, String)> {
        let listed = |(id, word): (usize, &&str)| RunningPattern {
            id: id.to_string(),
            first_word: (*word).to_owned(),
        };
        let running = Vec::from_iter(running.iter().enumerate().map(listed));
        let [old, new] = [old, new].map(|text| patterns(text.as_bytes()).unwrap());
        let found = difference(&running, &old, &new)?;
        let removed = Vec::from_iter(found.removals.iter().map(|it| it.first_word.as_str()));
        Some((found.additions.join(","), removed.join(",")))
    }

    #[test]
    fn a_file_is_read_as_haproxy_reads_it() {
        let read = patterns(b"# note\n\n  a b \r\n\t#c\nd\re\nd").unwrap();
        assert_eq!(Vec::from_iter(read), ["#c", "a b ", "d"]);
    }

    #[test]
    fn the_running_list_counts_and_not_the_old_file() {
        let found = edits(&["a", "a", "x"], "a\nb", "b\nc");
        assert_eq!(found, Some(("b,c".into(), "a,a,x".into())));
    }

    #[test]
    fn patterns_that_share_a_first_word_are_removed_only_together() {
        let (running, old) = (["Bad", "Bad"], "Bad Bot\nBad Crawler");
        let added = edits(&running, old, "Bad Bot\nBad Crawler\nBad Spider");
        assert_eq!(added, Some(("Bad Spider".into(), String::new())));
        assert_eq!(
            edits(&running, old, ""),
            Some(("".into(), "Bad,Bad".into()))
        );
        assert_eq!(edits(&running, old, "Bad Bot"), None);
        assert_eq!(edits(&["Bad"], old, old), None);
    }
}
