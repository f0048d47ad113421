//! Validation and planning as data in and a snapshot out. These tests need no API and no CLI.
//!
//! `UPDATE_EXPECT=1 cargo test --test planning` rewrites the snapshots. Read their diff afterwards.

mod legacy;
mod plans;
mod support;
mod validation;
