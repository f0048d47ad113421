//! The single writer: one task for each node, which takes every resource's changes and commits them
//! in groups. `scheduler` decides when, and `committer` does it.

mod blame;
mod committer;
mod draft;
mod job;
#[cfg(test)]
mod property;
mod rehearsal;
mod route;
mod scheduler;
mod staging;
mod trial;

pub use committer::Committer;
pub use rehearsal::{Judgement, Proposal, Rehearsal, Rehearsed, STAND_IN};
pub use scheduler::spawn;
