//! What a plan tells before anything is changed: HAProxy's check, and the `preview` command.

mod check;
pub mod forecast;
mod preview;
mod support;
mod untouched;
