//! Terraform's values to the API's fields, and back. Nothing here does I/O.

mod action;
pub mod attribute_mapping;
pub mod attributes;
mod combination;
pub mod coverage;
pub mod decode;
pub mod encode;
pub mod extra_lines;
pub mod identity;
mod precedence;
pub mod rule_routes;
pub mod rule_text;
