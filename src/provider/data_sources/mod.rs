//! The data sources. Each implements the trait in `data_source.rs`, and has one line in
//! `provider/registry.rs`.

pub mod acl;
pub mod backend_status;
pub mod catalog_list;
pub mod catalog_lookup;
pub mod configuration;
pub mod data_source;
pub mod info;
pub mod listen;
pub mod read;
pub mod rules;
