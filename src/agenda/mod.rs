//! What one apply is going to change, and how far it has come. Nothing here does I/O.
//!
//! Terraform hands the provider one resource at a time, and often a destroy before the create that
//! replaces it. So each change needs to know of the others: of those that the plan showed
//! ([`Outlook`]), and of those that have begun, ended or failed ([`Ticket`]).

mod board;
mod item;
mod outlook;
mod ticket;
mod turns;
pub mod wait;

pub use board::{Agenda, Backlog, Forecast};
pub use item::{Effect, ItemId, Topic, digest};
pub use outlook::{Intent, Origin, Outlook};
pub use ticket::Ticket;
pub use turns::Turns;
