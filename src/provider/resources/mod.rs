//! The resource types. Each one describes a single node, through the trait in `resource.rs`.

pub mod acl;
mod adopt;
pub mod object;
mod password;
pub mod resource;
pub mod rules;
pub mod servers;
pub mod storage;
