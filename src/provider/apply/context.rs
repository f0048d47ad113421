//! What every step of one resource's change knows.

use crate::agenda::{ItemId, Ticket};
use crate::catalog::BACKEND;
use crate::config::SectionId;
use crate::config::marks::Mark;
use crate::config::retired::Keeper;
use crate::fleet::{Action, Change, Key, Switch};
use crate::plugin::{Attribute, Value};
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;

/// One create, update or destroy of a resource.
pub struct Apply<'a> {
    pub resource: &'a dyn Resource,
    pub attributes: &'a [Attribute],
    pub session: &'a Session,
    /// The values that Terraform has planned, which are null for a destroy.
    pub planned: &'a Value,
    pub ticket: &'a Ticket<'a>,
    pub readiness: Readiness,
}

/// What the wait for other changes has found.
#[derive(Default)]
pub struct Readiness {
    /// What the change has waited for must be live first, such as the new backend that it leads to.
    pub awaits_reload: bool,
    /// The backends that its routes turn to, from others that may be serving.
    pub switches: Vec<Switch>,
    /// The backends whose routes have all turned away, so that their last servers can be drained.
    pub released: Vec<SectionId>,
    /// The rules of the new bind's section are still to come, so that section is kept closed.
    pub holds_section: bool,
    /// The section that is to be opened once its rules have come.
    pub opens: Option<SectionId>,
}

impl Apply<'_> {
    pub fn is_destroy(&self) -> bool {
        self.planned.is_null()
    }

    /// Whether a route that this apply removes may stay until its end. It does not outlast its
    /// backend, nor that backend's owner.
    pub fn may_keep_route(&self, backend: &str) -> bool {
        let (ticket, id) = (
            self.ticket,
            ItemId::from(&SectionId::new(BACKEND.keyword, backend)),
        );
        !ticket.drops(&id) && !ticket.is_displaced(&id) && !ticket.gets_new_contents(&id)
    }

    /// The change that keeps an object in service until this apply, or a later one, succeeds.
    pub fn retirement(&self, key: &Key) -> Change {
        let mark = Keeper::mark(self.ticket.keeper().as_ref());
        key.change(Action::Mark(Mark::Retired, mark))
    }
}
