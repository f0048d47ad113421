//! Moves the lines of a group's `text`, or of a section's `extra_lines`, that the API has been seen
//! to alter into the section's verbatim block.

use std::collections::HashSet;

use super::change::{Action, Change};
use super::error::EditError;
use super::marking::Replacement;
use crate::config::document::Document;
use crate::config::place::Extent;
use crate::config::verbatim::{self, Doubts};
use crate::config::words::has_keyword;
use crate::config::{rules, settings};

/// The section of `change` with the doubted ones of that change's lines in its block, if there are
/// any. `file` has the change already.
pub(super) fn stored_verbatim(
    file: &Document,
    change: &Change,
    doubts: Option<&Doubts>,
) -> Result<Option<Replacement>, EditError> {
    let (id, name) = (&change.key.place.section, change.key.place.name());
    let (Some(doubts), Some(section), true) = (doubts, file.section(id), change.has_own_wording())
    else {
        return Ok(None);
    };
    // Only rules can follow their list into the block. The API would no longer read an attribute
    // there, and a group's ACLs always stay outside.
    let is_grouped_rule = |line: &str| rules::group_of(line).is_some() && !has_keyword(line, "acl");
    let is_own = |line: &str| match &change.action {
        Action::Settings(edit) => edit.new.iter().any(|own| settings::same(own, line)),
        _ => is_grouped_rule(line) && rules::is_marked(line, name),
    };
    let is_doubted = |line: &str| is_own(line) && doubts.has(id, line);
    if !section.lines().any(is_doubted) {
        return Ok(None);
    }
    let in_block: HashSet<&str> = verbatim::block_lines(section).collect();
    let lines = Vec::from_iter(verbatim::read(section).into_iter().map(str::to_owned));
    let laid_out = verbatim::lay_out(
        id,
        &lines,
        |line| in_block.contains(line) || is_doubted(line),
        |line| !(in_block.contains(line) || is_own(line) || is_grouped_rule(line)),
    );
    let lines = laid_out.map_err(|line| EditError::unmovable(id, line))?;
    let image = [section.above(), &lines].concat();
    Ok(Some((id.place(Extent::WholeSection), image)))
}
