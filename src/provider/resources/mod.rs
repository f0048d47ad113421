//! The resource types. Each implements the traits in `resource.rs` and `inventory.rs`, and has one
//! line in `provider/registry.rs`.

pub mod acl;
mod adopt;
pub mod catalog_resource;
pub mod configuration;
pub mod inventory;
pub mod moved;
mod password;
mod pool_change;
pub mod resource;
mod roster;
mod rule_selection;
pub mod rules;
pub mod servers;
mod slots;
mod steps;
pub mod storage;
