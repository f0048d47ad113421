//! Renaming, retiring and replacing things takes nothing down, in whatever order Terraform sends
//! it.

mod capacity;
mod diversions;
mod guard_order;
mod guards;
mod handover;
mod kills;
mod late_guards;
mod machines;
mod narrowing;
mod order;
mod random;
mod removals;
mod renames;
mod replacing;
mod retiring;
mod reused_names;
mod serial;
mod services;
mod support;
mod switches;
mod text_routes;
mod turns;
