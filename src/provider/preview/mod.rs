//! What a whole plan does to each node: the diff of its file, its reloads, and HAProxy's verdict.

mod dependencies;
mod diff;
mod effects;
mod masking;
mod node_preview;
mod report;
mod saved_plan;
mod verdict;
mod whole_plan;

pub use diff::{DiffLine, Hunk};
pub use report::{NodePreview, Preview, Reload};
pub use saved_plan::{PlanError, SavedPlan};
pub(super) use whole_plan::preview;
