//! One attempt to make a resource's change on all nodes, and the report of how it went.

use std::collections::HashSet;

use super::context::Apply;
use super::prerequisites::frontends_without_rules;
use super::switches::backend;
use super::{late_guards, lifted_guards, narrowing, own_backends};
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::{ACL, FRONTEND};
use crate::config::servers::ServerId;
use crate::config::{Extent, Place, SectionId};
use crate::fleet::{
    Action, Assignment, Change, Error, Fleet, Item, Key, Node, Outcome, Progress, Rollout,
};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::group_rules::{Rule, rules_given_up, rules_only_in};
use crate::provider::intent::routes_only_in;
use crate::provider::problems::{fail, fail_change, or_fail, warn};
use crate::provider::resources::resource::Relocation;
use crate::provider::session::Session;
use crate::provider::state::per_node::{NodeState, differing};

pub const FORGOTTEN: &str = "The object was removed from the state only.";

const WITHDRAWN: &str = "\n\nThe create was undone on the nodes that answer. Apply again once this one is back, which also takes over whatever it has kept.";

/// One attempt to make the change on all nodes.
pub struct Round {
    /// What each node was changed from.
    from: Vec<NodeState>,
    pub outcomes: Vec<Outcome>,
    /// Errors for the nodes on which a computed attribute came out differently.
    mismatches: Diagnostics,
}

impl Round {
    /// Whether HAProxy has refused the change, and no node has any of it.
    pub fn is_refused_untouched(&self) -> bool {
        let mut errors = self.outcomes.iter().flat_map(|outcome| &outcome.errors);
        errors.any(|error| matches!(error, Error::Refused { .. }))
            && self
                .outcomes
                .iter()
                .all(|it| it.progress == Progress::Nothing)
    }

    pub fn failed(&self) -> bool {
        self.outcomes.iter().any(Outcome::failed) || self.mismatches.has_errors()
    }
}

impl Apply<'_> {
    fn fleet(&self) -> &Fleet {
        &self.session.fleet
    }

    /// Whether this renames a line such as an ACL or a group of users. That takes several rounds if
    /// other lines name it, and those change right afterwards. A reload in between would load a
    /// mix.
    pub fn moves_a_line_in_use(&self, prior: &Value) -> bool {
        let is_only_named = |item: &Item| {
            matches!(item, Item::Lines(Key { kind, place })
                if place.is_named_line() && !kind.takes_traffic && !kind.can_fail_to_start)
        };
        !self.is_destroy()
            && self.resource.items(prior).iter().any(is_only_named)
            && self.resource.relocation(prior, self.planned) != Relocation::Stays
    }

    /// `values` without the items that another resource takes over.
    pub fn without(&self, values: &Value, handed_over: &HashSet<ItemId>) -> Value {
        match handed_over.is_empty() || values.is_null() {
            true => values.clone(),
            false => self.resource.without(values, handed_over),
        }
    }

    /// How the object gets from where a node has it to where it is planned.
    pub fn relocation(&self, state: &NodeState) -> Relocation {
        if !state.has_object() || self.is_destroy() {
            return Relocation::Stays;
        }
        let how = self
            .resource
            .relocation(&state.resource.values, self.planned);
        if how != Relocation::InOneCommit || !self.session.agenda.knows_whole_plan() {
            return how;
        }
        // A bind may move together with its rules, and each must find the other in both sections.
        let [old, new] = [&state.resource.values, self.planned].map(|it| self.resource.items(it));
        let must_overlap = match (old.first(), new.first()) {
            (Some(Item::Lines(old)), Some(Item::Lines(new))) => {
                let is_group = matches!(old.place.extent, Extent::RuleGroup(_));
                old.place.section != new.place.section && (is_group || self.readiness.holds_section)
            }
            _ => false,
        };
        if must_overlap {
            Relocation::AddThenRemove
        } else {
            how
        }
    }

    /// Whether the old line of a server that has moved stays in service. It is drained, unless its
    /// section is about to go as a whole, or would be left empty while a route still leads there.
    fn must_serve_on(&self, server: &Place) -> bool {
        let (ticket, section) = (self.ticket, &server.section);
        let mut arriving = ticket.intent().arriving.iter();
        let goes_with_section =
            ticket.drops(&section.into()) && arriving.any(|id| id.name == server.name());
        let is_deserted = || {
            ticket.has_effect(&Effect::reroute(&section.name))
                && ticket.staying(&Topic::servers(section)).is_empty()
        };
        self.session.agenda.knows_whole_plan() && (goes_with_section || is_deserted())
    }

    /// The rules that a group loses, and that another group of this apply has yet to gain. A guard
    /// may be edited on its way, so it counts while any new guard is still to come. A map's new entry
    /// may take the place of any rule for which the group has no new one.
    fn moving_rules(&self, state: &NodeState) -> Vec<(&'static str, usize)> {
        let prior = &state.resource.values;
        let lost = rules_given_up(self.resource, prior, self.planned).into_iter();
        let is_to_come = |effect: &Effect| !self.ticket.backlog(effect).is_empty();
        let gained = rules_only_in(self.resource, self.planned, prior);
        let may_pass_to_map =
            is_to_come(&Effect::new_entry()) && gained.is_empty() && self.outlasts_additions(prior);
        // A frontend's old default may serve until the end, even if its change has been made.
        let becomes_default = |backend: &str| {
            self.ticket.has_effect(&Effect::new_default(backend)) && self.may_keep_route(backend)
        };
        let may_pass_to_default = self.resource.routes(prior).into_iter().any(becomes_default);
        // Another group's new route may be for the same requests, and must be able to fail.
        let may_pass_to_group = self
            .ticket
            .intent()
            .effects
            .contains(&Effect::any_dropped_route())
            && is_to_come(&Effect::gained_route())
            && routes_only_in(self.resource, prior, self.planned)
                .into_iter()
                .all(|it| self.may_keep_route(it));
        // The same holds for a part of a route's requests, as when a service is split in two, and for
        // those that need a new guard where they fall to.
        let passes_on =
            |name| self.ticket.may_pass_requests_on(&backend(name)) && self.may_keep_route(name);
        let may_pass_in_part = (is_to_come(&Effect::new_audience())
            || is_to_come(&Effect::new_guard()))
            && self.ticket.intent().turns.left_to_others().any(passes_on)
            && self
                .resource
                .routes(prior)
                .into_iter()
                .all(|it| self.may_keep_route(it));
        // A rule may be edited on its way, unless the group has a new one of its kind itself.
        let may_be_edited =
            |rule: &Rule| is_to_come(&rule.kind) && gained.iter().all(|it| it.kind != rule.kind);
        let is_moving = |rule: &Rule| {
            may_pass_to_map
                || (may_pass_in_part && ["use_backend", ACL.keyword].contains(&rule.keyword))
                || ((may_pass_to_default || may_pass_to_group) && rule.keyword == "use_backend")
                || rule.succeeded_by.iter().any(is_to_come)
                || (!["use_backend", ACL.keyword].contains(&rule.keyword) && may_be_edited(rule))
                || (rule.is_guard && is_to_come(&Effect::new_guard()))
        };
        let moving = lost.filter(is_moving);
        moving.map(|rule| (rule.keyword, rule.position)).collect()
    }

    /// Whether a destroyed group or map entry goes on deciding requests until the end of the apply,
    /// since a new rule or entry may take its place.
    fn outlasts_additions(&self, values: &Value) -> bool {
        let (ticket, mut routes) = (self.ticket, self.resource.routes(values).into_iter());
        let mut containers = ticket.intent().containers.iter();
        ticket.is_beside_new_decisions()
            && routes.all(|backend| self.may_keep_route(backend))
            && !containers.any(|(id, _)| ticket.is_displaced(id))
    }

    /// The sections that a new group's rules may come from: the one that it moves out of, and the
    /// destroyed ones, if its own is new.
    fn former_sections(&self, section: &SectionId, prior: [&NodeState; 2]) -> Vec<SectionId> {
        let items = prior.map(|state| self.resource.items(&state.resource.values));
        let section_of = |item| match item {
            Item::Lines(key) => Some(key.place.section),
            _ => None,
        };
        let mut sections = Vec::from_iter(items.into_iter().flatten().filter_map(section_of));
        let id = ItemId::from(section);
        if self.ticket.is_added(&id) {
            let destroyed = self.ticket.destroyed(&id.topic).into_iter();
            sections.extend(destroyed.map(|name| SectionId::new(&section.keyword, &name)));
        }
        sections.retain(|other| other != section);
        sections
    }

    /// The changes that retire a destroyed resource's lines in place of removing them. They go on
    /// serving until the end of the apply, since something that it adds may replace them.
    async fn retirements(
        &self,
        node: &Node,
        state: &NodeState,
        is_move: bool,
    ) -> Result<Vec<Change>, Error> {
        let key_of = |item| match item {
            Item::Lines(key) if key.place.is_child() => Some(key),
            _ => None,
        };
        let items = self.resource.items(&state.resource.values);
        let outlasts_additions = || self.outlasts_additions(&state.resource.values);
        if let Some(mark) = items
            .first()
            .and_then(|it| it.entry_retirement(self.ticket.keeper()))
        {
            let mut routes = self.resource.routes(&state.resource.values).into_iter();
            let stays = match items.first() {
                _ if outlasts_additions() => true,
                Some(Item::Entry(map, _)) if routes.all(|it| self.may_keep_route(it)) => {
                    lifted_guards::keeps_contents(self, node, map).await?
                }
                _ => false,
            };
            return Ok(Vec::from_iter(stays.then_some(mark)));
        }
        // The lines of a text go with their sections.
        let keys: Vec<Key> = items.into_iter().map_while(key_of).collect();
        if keys
            .iter()
            .any(|key| self.readiness.released.contains(&key.place.section))
        {
            return Ok(Vec::new());
        }
        let is_group = |key: &Key| matches!(key.place.extent, Extent::RuleGroup(_));
        let is_replaced = |key: &Key| match is_move {
            true if key.kind.takes_traffic => self.must_serve_on(&key.place),
            true => self.session.agenda.knows_whole_plan(),
            false if is_group(key) && outlasts_additions() => true,
            false => self.ticket.has_successor(&key.place) || !self.moving_rules(state).is_empty(),
        };
        // The last servers of a backend serve on until its routes have turned to another one.
        let awaits_routes = match keys.first().filter(|key| key.kind.takes_traffic) {
            Some(Key { place, .. }) if self.ticket.is_deserted(&place.section) => {
                node.retirer().is_used(&place.section).await?
            }
            _ => false,
        };
        if !awaits_routes && !keys.iter().any(is_replaced) {
            return Ok(Vec::new());
        }
        // A single ACL, and a group that has never been written, cannot be found by a mark.
        let file = node.config().document().await?;
        let found = keys.iter().filter(|key| !file.image(&key.place).is_empty());
        Ok(found.map(|key| self.retirement(key)).collect())
    }

    /// The servers of these states that the resource no longer wants.
    fn leaving_servers(&self, states: [&NodeState; 2]) -> Vec<ServerId> {
        let leaving: HashSet<&ItemId> = self.ticket.intent().leaving.iter().collect();
        let states = states.into_iter().filter(|_| !leaving.is_empty());
        let items = states.flat_map(|state| self.resource.items(&state.resource.values));
        let server = |item: Item| {
            item.server()
                .filter(|_| leaving.contains(&item.id()))
                .map(ServerId::at)
        };
        items.filter_map(server).collect()
    }

    /// What one node is to do. `former` is the object at its old place, if it is being moved.
    async fn assignment(
        &self,
        node: &Node,
        (state, former): (&NodeState, &NodeState),
        report: &mut Diagnostics,
    ) -> Option<Assignment> {
        let (resource, planned) = (self.resource, self.planned);
        let mut retirements = Vec::new();
        if self.is_destroy() {
            retirements = or_fail(
                node,
                self.retirements(node, state, former.has_object()).await,
                report,
            )?;
        }
        let mut rollout = match (state.has_object(), former.has_object()) {
            (false, _) if self.is_destroy() => Rollout::Nothing,
            _ if !retirements.is_empty() => {
                self.session.note_early_retirement();
                Rollout::Write(retirements)
            }
            (false, true) => {
                resource
                    .rollout_of_copy(node, &former.resource, planned, report)
                    .await
            }
            _ => {
                resource
                    .rollout(node, &state.resource, planned, report)
                    .await
            }
        };
        if let Rollout::Write(changes) = &mut rollout {
            for Change { key, action } in changes {
                if let Action::Rules(edit) = action {
                    let topic = ItemId::from(&key.place).topic;
                    edit.doomed_groups = self.ticket.destroyed(&topic);
                    edit.keeper = self.ticket.keeper();
                    edit.shrinking_groups = self.ticket.shrinking(&topic);
                    edit.former_sections =
                        self.former_sections(&key.place.section, [state, former]);
                    if !edit.create {
                        edit.moving = self.moving_rules(state);
                    }
                    if !edit.moving.is_empty() {
                        self.session.note_early_retirement();
                    }
                    let groups = self.ticket.writes(&topic);
                    if edit.placement.is_new_priority && groups.awaited + groups.under_way > 1 {
                        edit.placement.stays_for_now = true;
                        self.session.agenda.hold(key.place.section.clone());
                    }
                }
            }
        }
        let kept = lifted_guards::keep(self, node, &state.resource.values, &mut rollout);
        or_fail(node, kept.await, report)?;
        if let Rollout::Text(text) = &mut rollout {
            let file = or_fail(node, node.config().document().await, report)?;
            for section in frontends_without_rules(self, &file) {
                self.session.agenda.hold(section.clone());
                let (kind, place) = (&FRONTEND, section.into());
                text.append(Key { kind, place }.change(Action::Hold {
                    has_new_binds: true,
                }));
            }
            for change in own_backends::closures(self, &file) {
                text.append(change);
            }
        }
        let postponed = narrowing::postpone(self, node, &state.resource.values, &mut rollout);
        let mut repairs = or_fail(node, postponed.await, report)?;
        or_fail(
            node,
            late_guards::withhold(self, node, &mut rollout).await,
            report,
        )?;
        if state.resource.private.needs_repair {
            let (file, retired) = or_fail(node, node.config().with_retired().await, report)?;
            let items = resource.items(planned).into_iter();
            repairs.extend(items.flat_map(|item| item.repairs(&file, &retired)));
        }
        let held = self
            .readiness
            .opens
            .iter()
            .filter(|_| self.readiness.holds_section);
        let hold = |section: &SectionId| {
            let (kind, place) = (&FRONTEND, section.clone().into());
            Key { kind, place }.change(Action::Hold {
                has_new_binds: false,
            })
        };
        let lacks_guards = late_guards::are_to_come(self.session, self.ticket).await;
        let lacks_guards = or_fail(node, lacks_guards, report)?;
        let mut preparations = or_fail(node, self.shields(node, lacks_guards).await, report)?;
        preparations.extend(held.map(hold));
        (!report.has_errors()).then(|| Assignment {
            rollout,
            must_reload: state.in_doubt || state.resource.private.needs_reload,
            was_cut_off: state.in_doubt,
            servers: resource
                .items(planned)
                .iter()
                .filter_map(Item::server)
                .map(ServerId::at)
                .collect(),
            leaving: self.leaving_servers([state, former]),
            awaits_reload: self.readiness.awaits_reload || !self.readiness.released.is_empty(),
            switches: self.readiness.switches.clone(),
            preparations,
            repairs,
            is_move: former.has_object(),
        })
    }

    /// Changes each node, starting from what it has. Gives `None` if nothing was sent.
    pub async fn attempt(
        &self,
        from: &[NodeState],
        formers: &[NodeState],
        all_or_none: bool,
        report: &mut Diagnostics,
    ) -> Option<Round> {
        let mut assignments = Vec::new();
        for (node, states) in self.fleet().nodes().zip(from.iter().zip(formers)) {
            assignments.push(self.assignment(node, states, report).await?);
        }
        let mut round = Round {
            from: from.to_vec(),
            outcomes: self.fleet().roll_out(assignments, self.ticket).await,
            mismatches: Default::default(),
        };
        // A state cannot hold an object in two places, so the first half of a move is all or none.
        let is_half_a_move = !self.is_destroy() && formers.iter().any(NodeState::has_object);
        let all_or_none = all_or_none || is_half_a_move;
        if self.fleet().has_followers() && !self.is_destroy() && !round.failed() {
            round.mismatches = self.mismatches(&round);
        }
        if all_or_none && round.failed() {
            round.outcomes = self.fleet().take_back(round.outcomes, self.ticket).await;
        }
        Some(round)
    }

    /// A computed attribute, such as a file's `path`, goes into other resources, so it must have
    /// the same value on every node.
    fn mismatches(&self, round: &Round) -> Diagnostics {
        let mut expected = self.planned.is_known().then(|| self.planned.clone());
        let mut report = Diagnostics::default();
        for (node, (from, outcome)) in self
            .fleet()
            .nodes()
            .zip(round.from.iter().zip(&round.outcomes))
        {
            let state = self
                .resource
                .applied(&from.resource, self.planned, outcome)
                .values;
            let expected = expected.get_or_insert_with(|| state.clone());
            for name in differing(expected, &state, self.attributes) {
                let [here, there] =
                    [&state, &*expected].map(|state| state.get(name).as_str().unwrap_or_default());
                let detail = format!(
                    "Node {}: `{name}` is {here:?} there, and {there:?} on another node. The nodes must be set up alike, \
                     with the same `defaults` sections and the same storage directories. Correct that, and apply again.",
                    node.name()
                );
                report.error(Path::to(name), "The nodes are not alike", detail);
            }
        }
        report
    }

    /// What each node has after the round, given what it had before.
    pub fn states_after(&self, before: &[NodeState], round: &Round) -> Vec<NodeState> {
        let mut states = before.to_vec();
        for (state, (from, outcome)) in states
            .iter_mut()
            .zip(round.from.iter().zip(&round.outcomes))
        {
            if outcome.leaves_doubt() && state.has_object() {
                let values = &mut state.resource.values;
                *values = self.resource.to_look_for(values, self.planned);
            }
            match (outcome.progress, self.is_destroy()) {
                (Progress::Nothing, _) | (Progress::Written, true) => {}
                (Progress::Done, true) => state.resource.values = Value::Null,
                (_, false) => {
                    state.resource = self.resource.applied(&from.resource, self.planned, outcome)
                }
            }
            state.resource.private.needs_repair &= outcome.progress != Progress::Done;
            state.resource.private.needs_reload &= outcome.progress != Progress::Done;
            state.in_doubt = outcome.leaves_doubt() || (state.in_doubt && round.failed());
        }
        states
    }

    /// Reports the round's errors and warnings. Gives true if a destroy is to forget the object,
    /// since no node answers.
    pub async fn report(
        &self,
        round: Round,
        prior: &Value,
        withdrawn: bool,
        report: &mut Diagnostics,
    ) -> bool {
        report.0.extend(round.mismatches.0);
        let outcomes = || self.fleet().nodes().zip(&round.outcomes);
        outcomes().for_each(|(node, outcome)| warn(node, &outcome.warnings, report));
        let first_error =
            |(node, outcome): (_, &Outcome)| Some((node, outcome.errors.first()?.clone()));
        let first_errors: Vec<_> = outcomes().filter_map(first_error).collect();
        if self.is_destroy() && self.session.forgets(&first_errors, FORGOTTEN, report) {
            return true;
        }
        for (node, outcome) in self.fleet().nodes().zip(round.outcomes) {
            for error in outcome.errors {
                let more = match &error {
                    exists if exists.is_already_there() => {
                        self.resource.adoption(node, self.planned).await
                    }
                    _ if withdrawn && error.leaves_doubt() => WITHDRAWN.into(),
                    _ => self.session.unreachable_advice(&error).into(),
                };
                // The message of `Unsure` advises an import, which a leftover does not need.
                let error = match error {
                    Error::Unsure(cause) if withdrawn => cause.into(),
                    other => other,
                };
                fail_change(
                    node,
                    &error,
                    self.planned,
                    |place| self.resource.locate(place),
                    &more,
                    report,
                );
            }
            if let Some(refusal) = outcome.refusal {
                let values = if self.is_destroy() {
                    prior
                } else {
                    self.planned
                };
                self.resource.refuse(node, refusal, values, report);
            }
        }
        false
    }
}

/// Whether `holds` is true of the first node's entry and of at least one other.
pub fn on_canary_and_a_follower<T>(per_node: &[T], holds: impl Fn(&T) -> bool) -> bool {
    matches!(per_node, [canary, followers @ ..] if holds(canary) && followers.iter().any(&holds))
}

/// Reports the outcomes of work that belongs to no attribute. `what` says which work that was.
pub fn report_outcomes(
    session: &Session,
    outcomes: Vec<Outcome>,
    what: &str,
    report: &mut Diagnostics,
) {
    let more = format!("\n\n{what}");
    for (node, outcome) in session.fleet.nodes().zip(outcomes) {
        warn(node, &outcome.warnings, report);
        let report_it = |error: &Error| fail(node, error, |_| Path::default(), &more, report);
        outcome.errors.iter().for_each(report_it);
        if let Some(refusal) = &outcome.refusal {
            let detail = format!("Node {}: {refusal}{more}", node.name());
            report.error(Path::default(), "HAProxy refused the change", detail);
        }
    }
}
