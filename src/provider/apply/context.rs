//! What every step of one resource's change knows.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::agenda::{Effect, ItemId, Ticket, Topic};
use crate::catalog::BACKEND;
use crate::config::edit::MOVING;
use crate::config::marks::Mark;
use crate::config::retired::Keeper;
use crate::config::{SectionId, servers};
use crate::fleet::{Action, Change, Error, GroupEdit, Key, Node, Placement, Switch};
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
    /// The backend of each route that gives only a part of a name, as for `be_%[...]`.
    pub full_names: HashMap<String, String>,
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
    /// A guard of this apply is still to come, so the change opens no route.
    pub withholds: bool,
    /// The section that is to be opened once its rules have come.
    pub opens: Option<SectionId>,
}

impl Apply<'_> {
    pub fn is_destroy(&self) -> bool {
        self.planned.is_null()
    }

    /// Whether a route that this apply removes may stay until its end. It does not outlast its
    /// backend's owner, nor a backend whose service is being removed.
    pub fn may_keep_route(&self, backend: &str) -> bool {
        let (ticket, section) = (self.ticket, SectionId::new(BACKEND.keyword, backend));
        let id = ItemId::from(&section);
        (!ticket.drops(&id) || ticket.may_pass_requests_on(&section))
            && !ticket.is_displaced(&id)
            && !ticket.gets_new_contents(&id)
    }

    /// Whether every address in `values` is still a server's after the apply, as when a backend gets
    /// another key and keeps its machines.
    pub fn keeps_all_machines(&self, values: &Value) -> bool {
        let own: HashSet<String> = HashSet::from_iter(self.resource.addresses(self.planned));
        let stays =
            |it: &String| own.contains(it) || self.ticket.has_effect(&Effect::new_address(it));
        self.resource.addresses(values).iter().all(stays)
    }

    /// The backend that a route of this resource leads to.
    pub fn backend_of(&self, route: &str) -> SectionId {
        let name = self.full_names.get(route).map_or(route, String::as_str);
        SectionId::new(BACKEND.keyword, name)
    }

    /// The routes that the change makes from `prior`, or that get requests of another backend. A
    /// text's routes to its own backends are not among them.
    pub fn new_routes(&self, prior: &Value) -> BTreeSet<&str> {
        let [old, all]: [HashSet<&str>; 2] =
            [prior, self.planned].map(|it| self.resource.routes(it).into_iter().collect());
        let mut routes = self.ticket.intent().turns.destinations();
        routes.retain(|name| all.contains(name) && self.ticket.takes_requests_over(name));
        let planned = self.resource.routes(self.planned).into_iter();
        routes.extend(planned.filter(|name| !old.contains(name)));
        routes
    }

    /// The changes that give a section a rule of this keyword until this apply, or a later one,
    /// succeeds. `purpose` names its group.
    pub fn interim_rule(
        &self,
        section: &SectionId,
        purpose: &str,
        (keyword, line): (&'static str, String),
        priority: i32,
    ) -> [Change; 2] {
        let key = Key::rules(section, &format!("{purpose}{MOVING}"));
        let write = Action::Rules(GroupEdit {
            written: vec![(keyword, vec![format!("  {line}")])],
            placement: Placement {
                priority: Some(priority.into()),
                ..Placement::default()
            },
            ..GroupEdit::default()
        });
        self.session.note_early_retirement();
        [key.change(write), self.retirement(&key)]
    }

    /// The changes that keep requests from the backends that this resource makes, where a route
    /// would find them by their mere names. A renamed backend brings its servers along.
    pub async fn shields(&self, node: &Node, lacks_guards: bool) -> Result<Vec<Change>, Error> {
        let (ticket, kind) = (self.ticket, Topic::of(BACKEND.keyword));
        let arriving = ticket.intent().arriving.iter();
        let new = arriving.filter(|id| id.topic == kind && ticket.former(id).is_none());
        let mut names = Vec::from_iter(new.map(|id| id.name.as_str()));
        let may_be_needed = lacks_guards || node.checks_routes();
        if names.is_empty() || !self.session.agenda.knows_whole_plan() || !may_be_needed {
            return Ok(Vec::new());
        }
        let file = node.config().document().await?;
        names.retain(|name| servers::section_named(&file, name).is_none());
        let shields = node
            .shields(&names, ticket.keeper().as_ref(), lacks_guards)
            .await?;
        if !shields.is_empty() {
            self.session.note_early_retirement();
        }
        Ok(shields)
    }

    /// The change that keeps an object in service until this apply, or a later one, succeeds.
    pub fn retirement(&self, key: &Key) -> Change {
        let mark = Keeper::mark(self.ticket.keeper().as_ref());
        key.change(Action::Mark(Mark::Retired, mark))
    }
}
