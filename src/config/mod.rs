//! `haproxy.cfg` as text. No I/O, and no knowledge of the API's models.

pub mod alerts;
mod directive;
mod document;
pub mod grammar;
pub mod meaning;
mod place;
pub mod rules;
mod section;
pub mod words;

pub use directive::{directive_of, is_rule, same_lines};
pub use document::Document;
pub use place::{Image, LineId, Place, SectionId};
pub use section::Section;

/// The API drops the rest of the file after a line of 64 KiB, so every line must stay under this.
pub const MAX_LINE_BYTES: usize = 60_000;
