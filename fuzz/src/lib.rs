//! The provider's private parsers, compiled a second time so that the targets can call them.

// The tests of these files run in their own crate.
#![cfg(not(test))]
#![allow(dead_code, reason = "each file brings more than the targets use")]

use terraform_provider_haproxy::plugin::{Attribute, Nesting, Type, Usage, Value};

#[path = "../../src/node/storage/map_text.rs"]
mod map_text;
#[path = "../../src/plugin/msgpack.rs"]
pub mod msgpack;

pub use map_text::{MapContent, with_entry};

/// Reads a map file.
pub fn parse_map(file: impl AsRef<[u8]>) -> MapContent {
    MapContent::parse(file.as_ref())
}

/// Writes a map file.
pub fn print_map(content: &MapContent) -> String {
    content.text()
}
