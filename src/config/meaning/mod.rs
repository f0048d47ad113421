//! The file check: whether the API's rendering of a file still means what the file meant.
//!
//! A lost line is harmless only if it is known to be overridden. A moved line is harmless only if
//! it is known to be independent of those that it passed. `config/keywords.rs` holds that
//! knowledge.

mod body;
mod compare;
mod hazard;
#[cfg(test)]
mod tests;

pub use body::lines_in_effect;
pub use compare::{conditions_kept, hazards, keeps_settings, lines_at_risk, undecodable_lines};
pub use hazard::{Hazard, Problem};
