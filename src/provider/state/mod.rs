//! What the provider keeps in Terraform's state, beyond what the attributes of one node say.
//!
//! A resource type sees only [`private::ResourceState`]. The bytes that Terraform stores are read
//! and written in `stored.rs` alone.

pub mod per_node;
pub mod private;
mod stored;
