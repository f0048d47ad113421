//! The running HAProxy: what its servers are doing, and waits for their health and their last
//! request.

mod capacity;
mod drain;
pub mod health;
mod monitor;
mod purge;
pub mod running_check;
mod sample;
mod survey;
mod switch;
mod under_way;
mod waves;

pub use drain::{Drainer, Leaving, relieved_servers};
pub use health::ServerStatus;
pub use monitor::Monitor;
pub(super) use monitor::{ago, recently};
pub(super) use sample::Sample;
pub(super) use survey::Survey;
pub use switch::{Outstanding, Switch};
