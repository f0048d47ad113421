//! What the check at plan time and `preview` share: turning planned values into changes that a node
//! can rehearse, and telling which of the faults found no other change of the plan can cure.

pub mod findings;
pub mod outline;
pub mod plan_view;
pub mod stand_ins;
