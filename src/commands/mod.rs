//! What the program does when a person starts it.

mod connection;
pub mod export;
pub mod install;
pub mod preview;
