//! A Terraform and OpenTofu provider for the HAProxy Data Plane API. `ARCHITECTURE.md` is the map.

#![warn(missing_docs)]
// Input must never be able to crash the provider, and stdout carries the plugin handshake.
#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing
    )
)]
#![warn(clippy::print_stdout)]

pub mod agenda;
pub mod catalog;
mod clock;
pub mod commands;
pub mod config;
pub mod dataplane;
pub mod fleet;
pub mod node;
pub mod pem;
pub mod plugin;
pub mod provider;
