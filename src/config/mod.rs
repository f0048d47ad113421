//! `haproxy.cfg` as text: reading it, editing it, and comparing what two files mean.
//!
//! Nothing here does I/O, so a plan can take the same steps as a commit and stop before it.

pub mod alerts;
pub mod audience;
pub mod bytes;
pub mod cause;
mod comments;
mod directive;
mod discretion;
pub mod diversion;
mod document;
pub mod drift;
mod dynamic;
pub mod edit;
pub mod grammar;
pub mod guards;
mod header;
pub mod inputs;
mod keywords;
pub mod lifelines;
pub mod marks;
pub mod meaning;
pub mod ownership;
mod place;
pub mod reload_notes;
pub mod retired;
pub mod routing;
pub mod rules;
pub mod secrets;
mod section;
mod server_lines;
pub mod servers;
pub mod settings;
pub mod shields;
pub mod slots;
pub mod source;
pub mod stale;
pub mod uses;
pub mod verbatim;
pub mod way;
pub mod withheld;
pub mod words;

pub use directive::{directive_of, is_rule, same_lines};
pub use document::Document;
pub use header::Header;
pub use place::{Extent, Image, LineId, Place, SectionId};
pub use section::Section;
