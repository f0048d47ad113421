//! Terraform's values to the API's fields, and back. Nothing here does I/O.

pub mod attribute_mapping;
pub mod attributes;
pub mod decode;
pub mod encode;
pub mod identity;
