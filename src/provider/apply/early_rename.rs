//! Renames a section for a change that needs the new name before Terraform has sent the rename.
//!
//! Terraform knows of no order if the name is given as text, and the waiting change may hold its
//! only slot. A rename needs nothing but the two names, which the plan has shown. The section's own
//! resource later follows it, as it follows any rename that is not in its state.

use super::context::Apply;
use crate::agenda::{Intent, ItemId, Ticket};
use crate::config::SectionId;
use crate::fleet::{Assignment, Key, Outcome, Rollout};
use crate::provider::session::Session;

/// Makes the planned rename to `section` if its resource has not begun, and gives whether the nodes
/// have it now. A failure is not reported here, since that resource will meet it again.
pub async fn make(apply: &Apply<'_>, section: &SectionId) -> bool {
    let (session, id) = (apply.session, ItemId::from(section));
    let former = apply.ticket.former(&id).filter(|it| apply.ticket.drops(it));
    let (Some(former), Some(to)) = (former, Key::at(&section.clone().into())) else {
        return false;
    };
    let _turn = session.early_rename.lock().await;
    if apply.ticket.has_begun(&id) || apply.ticket.removes(&to.place) {
        return false;
    }
    let mut assignments = Vec::new();
    for node in session.fleet.nodes() {
        let Ok(file) = node.config().document().await else {
            return false;
        };
        assignments.push(Assignment::from(match file.section(section) {
            Some(_) => Rollout::Nothing,
            None => Rollout::RenameSection {
                from: SectionId::new(&section.keyword, &former.name),
                to: to.clone(),
                update: Vec::new(),
            },
        }));
    }
    let ticket = Ticket::begin(&session.agenda, Intent::default(), false);
    let outcomes = session.fleet.roll_out(assignments, &ticket).await;
    !outcomes.iter().any(Outcome::failed)
}

/// Waits for an early rename that is under way, so that the section's own resource finds it made.
pub async fn await_end(session: &Session) {
    drop(session.early_rename.lock().await);
}
