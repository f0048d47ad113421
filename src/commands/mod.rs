//! What the program does when a person starts it.

pub mod export;
pub mod install;
