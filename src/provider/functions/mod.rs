//! The functions that configurations call, as in `provider::haproxy::quote(var.team)`.

pub mod quote;
pub mod sections;
