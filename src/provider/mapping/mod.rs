//! Terraform's values to the API's fields, and back. Nothing here does I/O.

mod action;
pub mod attribute_mapping;
pub mod attributes;
mod combination;
pub mod decode;
pub mod encode;
pub mod identity;
mod precedence;
