//! What the provider keeps in Terraform's state besides the attributes that users write.

pub mod per_node;
