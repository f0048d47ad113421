//! The check at plan time. It takes each change along the apply's path, up to the commit.
//!
//! Terraform shows a provider one resource at a time, and never the whole plan. So only a fault
//! that no other change could cure is an error.

mod invocation;
mod node_check;
mod plan_check;
mod queue;
mod watch;

pub use plan_check::{PlanCheck, PlannedChange};
