//! The resources that stand for files beside the configuration.

mod certificate;
mod entry;
mod file;
pub mod inventory;
mod map;
mod resource;
mod schema;

pub use self::resource::Stored;
