//! What has become of each change, and how a failed reload is repaired.

mod ledger;
mod machine;
mod repair;

pub use ledger::{ChangeId, Ledger, Outcome};
pub use repair::repair;
