//! The difference between two versions of a file, section by section.

use similar::{Algorithm, ChangeTag, capture_diff_slices, group_diff_ops};

use crate::config::{Document, Section, SectionId, retired};

/// How many unchanged lines are shown on each side of a change.
const CONTEXT: usize = 3;

/// Some neighbouring changes in one section.
#[derive(Debug)]
pub struct Hunk {
    /// The section's keyword and name. A section that is renamed goes by its old name.
    pub section: String,
    /// Its lines.
    pub lines: Vec<DiffLine>,
}

/// One line of a hunk.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum DiffLine {
    Kept(String),
    Removed(String),
    Added(String),
}

/// The hunks that turn `old` into `new`. `show` gives the text for a line of a section, and is
/// told whether that line is removed.
pub fn hunks(
    old: &Document,
    new: &Document,
    show: impl Fn(&SectionId, &str, bool) -> String,
) -> Vec<Hunk> {
    let mut pairs: Vec<(Option<&Section>, Option<&Section>)> = Vec::new();
    // The comments above the first section are the API's and the provider's own notes.
    for section in old.sections().filter(|it| !it.id.keyword.is_empty()) {
        let renamed = || {
            let id = retired::successor(new, &section.id)?;
            new.section(id).filter(|_| old.section(id).is_none())
        };
        pairs.push((Some(section), new.section(&section.id).or_else(renamed)));
    }
    let paired = Vec::from_iter(pairs.iter().filter_map(|(_, new)| Some(&(*new)?.id)));
    let is_new = |it: &&Section| {
        !it.id.keyword.is_empty() && old.section(&it.id).is_none() && !paired.contains(&&it.id)
    };
    pairs.extend(new.sections().filter(is_new).map(|it| (None, Some(it))));

    let mut hunks = Vec::new();
    for (old, new) in pairs {
        let (Some(first), Some(last)) = (old.or(new), new.or(old)) else {
            continue;
        };
        let [before, after] = [old, new].map(|section| {
            let lines = section.into_iter().flat_map(Section::lines);
            Vec::from_iter(lines.map(str::trim_end).filter(|line| !line.is_empty()))
        });
        let operations = capture_diff_slices(Algorithm::Myers, &before, &after);
        for group in group_diff_ops(operations, CONTEXT) {
            let changes = group.iter().flat_map(|it| it.iter_changes(&before, &after));
            let lines = changes.map(|change| match change.tag() {
                ChangeTag::Equal => DiffLine::Kept(show(&first.id, change.value(), false)),
                ChangeTag::Delete => DiffLine::Removed(show(&first.id, change.value(), true)),
                ChangeTag::Insert => DiffLine::Added(show(&last.id, change.value(), false)),
            });
            let title = format!("{} {}", first.id.keyword, first.id.name);
            hunks.push(Hunk {
                section: show(&first.id, title.trim_end(), false),
                lines: lines.collect(),
            });
        }
    }
    hunks
}
