//! Reads of a node that many resources share.

mod config_reader;
mod shared;

pub use config_reader::ConfigReader;
pub use shared::{Freshness, SharedReads};
