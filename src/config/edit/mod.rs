//! Edits of a file, as a pure function: [`edit`] takes a file and changes, and gives the new file
//! and the edits that it made. Each of those can be undone exactly.

mod access;
mod altered;
mod apply;
pub mod carry;
mod change;
mod error;
mod inheritance;
mod line_edit;
mod marking;
mod order;
mod rename;
mod rules;
mod settings;
mod side_effects;
mod stages;
mod succession;
#[cfg(test)]
mod tests;
mod text;
mod weave;
mod withholding;

pub use apply::{Edited, Inputs, Obstacle, Rendering, Renderings, edit, rendering_for};
pub use change::{ADDRESS, Action, Change, Key};
pub use error::{EditError, listed, nearest, paragraphs};
pub use line_edit::LineEdit;
pub use marking::{held_until_checked, without_hold};
pub use order::sort_new_servers;
pub use rules::{AclEdit, Claim, GroupEdit, Owned, Placement, acl_names};
pub use settings::SettingsEdit;
pub use stages::{Needs, Stages, Turn};
pub use succession::MOVING;
pub use text::{Part, TextEdit, has_reworded_line};
pub use withholding::{Withholding, is_left_by};
