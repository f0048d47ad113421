//! The last look before a write: it must not send a busy backend's requests to one that cannot
//! answer them. Rules, texts, maps, lists and the sweep all come through here.

use std::time::Duration;

use tokio::time::Instant;

use crate::agenda::wait::{PLANNED_WAIT, POLL, SWITCH_WAIT, Waiter};
use crate::agenda::{Effect, Forecast, ItemId, Ticket, Topic};
use crate::catalog::{BACKEND, SERVER};
use crate::config::edit::{Action, Change, Key};
use crate::config::marks::Mark;
use crate::config::{Document, SectionId, retired, routing, shields, uses};
use crate::node::diversions::{Destination, Diversion};
use crate::node::storage::contents::StoredChange;
use crate::node::storage::{StorageKind, StoredFile};
use crate::node::{Error, Node, Operation, Outstanding, Switch, Urgency};

/// How long a route leaves to other backends' servers, so that they share the reload of its own.
const GATHERING: Duration = Duration::from_secs(1);

/// The check of one write on one node.
pub struct RouteCheck<'a> {
    pub node: &'a Node,
    pub operation: &'a Operation,
    pub ticket: &'a Ticket<'a>,
}

impl RouteCheck<'_> {
    /// Returns once these changes may be made, and fails if they must not be.
    pub async fn await_clearance(
        &self,
        changes: &[Change],
        stored: &[StoredChange<'_>],
    ) -> Result<(), Error> {
        self.await_entries(changes).await?;
        let is_settled = |name: &str| {
            let topic = Topic::servers(&backend(name));
            self.ticket.writes(&topic).is_empty() && self.ticket.departing(&topic).is_empty()
        };
        let mut diversions = self.node.diversions(changes, stored, is_settled).await?;
        if diversions.is_empty() {
            return Ok(());
        }
        let (file, mut is_outdated) = (self.node.config().document().await?, false);
        for diversion in &diversions {
            if !self.origins(&file, diversion).is_empty() {
                is_outdated |= self.await_servers(&backend(&diversion.to)).await?;
            }
        }
        if is_outdated {
            diversions = self.node.diversions(changes, stored, is_settled).await?;
        }
        for diversion in &diversions {
            self.judge(self.origins(&file, diversion), diversion)
                .await?;
        }
        Ok(())
    }

    /// Returns once the route of a switch that the plan shows may turn, and fails if it must not.
    pub async fn await_switch(&self, switch: &Switch) -> Result<(), Error> {
        if !self.node.checks_routes() {
            return Ok(());
        }
        let (id, mut switch) = (backend(&switch.to), switch.clone());
        let mut outstanding = Outstanding::default();
        if !switch.is_rename {
            self.await_servers(&id).await?;
            outstanding = self.outstanding(&id).await?;
        }
        switch.timeout = switch.timeout.or(self.ticket.time_for_health(&id));
        self.node
            .await_switch(&switch, &outstanding, self.operation)
            .await
    }

    /// Returns once the retired rules and entries that are due may go, and fails if they must not.
    pub async fn await_sweep(&self) -> Result<(), Error> {
        let (rules, entries) = self.node.retirer().due_routes(self.ticket).await?;
        let file = self.node.config().document().await?;
        for (default, name) in rules
            .iter()
            .filter_map(|it| shields::ends(&file, &it.key.place))
        {
            let section = file.section(&backend(name));
            if let Some(section) = section.filter(|it| !retired::is_retired(it)) {
                let switch = Switch {
                    from: vec![default],
                    to: name.to_owned(),
                    timeout: None,
                    is_rename: false,
                    needs_server: routing::needs_server(section, false),
                };
                self.await_switch(&switch).await?;
            }
        }
        let entries = Vec::from_iter(entries.iter().map(|(map, it)| (map, it)));
        self.await_clearance(&rules, &entries).await
    }

    /// A rule and the entries of the map that it begins to read may be written at the same moment.
    /// Neither would see the other, so under traffic the rule lets the entries go first.
    async fn await_entries(&self, changes: &[Change]) -> Result<(), Error> {
        for name in changes.iter().flat_map(Change::maps_for_routes) {
            let topic = Topic::entries(&StoredFile::new(StorageKind::Maps, &name));
            let look = || self.ticket.writes(&topic);
            if look().is_complete() || !self.node.may_divert().await? {
                continue;
            }
            let file = self.node.config().document().await?;
            if !uses::dynamic_routes(&file).any(|it| it.reads(&name)) {
                // An entry may in turn be waiting for a backend of this very change.
                let wait = self
                    .waiter()
                    .watch(PLANNED_WAIT, look, Forecast::is_complete);
                let _ = tokio::time::timeout(PLANNED_WAIT, wait).await;
            }
        }
        Ok(())
    }

    /// The backends whose requests must not be lost. A renamed backend is as fit as it was, and the
    /// requests of a service that is being removed may go anywhere.
    fn origins(&self, file: &Document, Diversion { to, origins, .. }: &Diversion) -> Vec<String> {
        let ticket = self.ticket;
        let stays = |name: &&String| {
            let id = backend(name);
            !ticket.drops(&ItemId::from(&id))
                && !ticket.is_deserted(&id)
                && !file.section(&id).is_some_and(retired::is_retired)
        };
        let is_renamed = |name: &&String| {
            let id = backend(name);
            ticket.new_name(&ItemId::from(&id)).as_ref() == Some(to)
                || retired::successor(file, &id).is_some_and(|it| it.name == *to)
        };
        let all = origins.fallen_from.iter().filter(stays);
        let all = Vec::from_iter(origins.taken_from.iter().chain(all));
        match all.iter().any(is_renamed) {
            true => Vec::new(),
            false => all.into_iter().cloned().collect(),
        }
    }

    /// Whether other resources of this apply write servers of a backend, and do not in turn wait for
    /// this change.
    fn has_other_writers(&self, id: &SectionId) -> bool {
        let (servers, mut own) = (Topic::servers(id), self.ticket.intent().wanted.iter());
        !self.ticket.writes(&servers).is_empty()
            && !self.ticket.is_emptied(id)
            && !own.any(|it| it.topic == servers)
    }

    fn waiter(&self) -> Waiter<'_> {
        Waiter {
            ticket: self.ticket,
            stop: self.node.stop(),
        }
    }

    /// Ends the drains that a killed apply has left on servers which the plan keeps, and gives
    /// whether there were any. Their own resource may come only after the route that needs them.
    async fn restore_servers(&self, id: &SectionId) -> Result<bool, Error> {
        let (topic, file) = (Topic::servers(id), self.node.config().document().await?);
        let writes = self.ticket.writes(&topic);
        if writes.awaited == 0 || writes.under_way > 0 || self.ticket.adds_to(&topic) {
            return Ok(false);
        }
        let staying = self.ticket.staying(&topic);
        let keys = staying.iter().map(|name| Key::line(&SERVER, id, name));
        let held = keys.filter(|it| {
            file.image(&it.place)
                .iter()
                .any(|line| Mark::Held.is_on(line))
        });
        let changes = Vec::from_iter(held.map(|it| it.change(Action::Unmark(Mark::Held, None))));
        if changes.is_empty() {
            return Ok(false);
        }
        self.operation.commit(changes, Urgency::Live).await?;
        Ok(true)
    }

    /// Waits for the servers that the apply adds to a backend or changes there. Gives whether there
    /// are any.
    async fn await_servers(&self, id: &SectionId) -> Result<bool, Error> {
        let (ticket, topic) = (self.ticket, Topic::servers(id));
        if !self.has_other_writers(id) {
            return Ok(false);
        }
        let is_decided = |it: &Forecast| it.is_complete() || it.failed.is_some();
        let waiter = self.waiter();
        let writes = waiter
            .watch(SWITCH_WAIT, || ticket.writes(&topic), is_decided)
            .await;
        // The servers that go may run an older release than the one that has the requests now.
        let departing = ticket.departing(&topic);
        if writes.is_complete() && !departing.is_empty() {
            let changes = || ticket.backlog(&Effect::server_change(&topic));
            tokio::select! {
                biased;
                _ = waiter.await_backlog(PLANNED_WAIT, changes) => {}
                result = self.node.monitor().await_out_of_service(&id.name, &departing) => result?,
            }
        }
        let start = Instant::now();
        while ticket.is_any_server_under_way() && start.elapsed() < GATHERING {
            tokio::time::sleep(POLL).await;
        }
        Ok(true)
    }

    async fn outstanding(&self, id: &SectionId) -> Result<Outstanding, Error> {
        let topic = Topic::servers(id);
        let (writes, has_writers) = (self.ticket.writes(&topic), self.has_other_writers(id));
        Ok(Outstanding {
            has_failed: has_writers && writes.failed.is_some(),
            is_pending: has_writers && !writes.is_complete() && !self.restore_servers(id).await?,
            leaving: self.ticket.departing(&topic),
        })
    }

    async fn judge(&self, origins: Vec<String>, diversion: &Diversion) -> Result<(), Error> {
        let (ticket, id, to) = (self.ticket, backend(&diversion.to), diversion.to.clone());
        let Some(from) = origins.first().cloned() else {
            return Ok(());
        };
        let mut outstanding = self.outstanding(&id).await?;
        match diversion.destination {
            Destination::Closed => Err(Error::RouteTooEarly { from, to }),
            Destination::Missing if ticket.is_added(&ItemId::from(&id)) => {
                Err(Error::RouteTooEarly { from, to })
            }
            // HAProxy gives the requests for a name that it lacks to the default.
            Destination::Missing if diversion.origins.has_named_route => {
                Err(Error::RouteToMissing { from, to })
            }
            Destination::Ready if outstanding.is_pending => Err(Error::RouteTooEarly { from, to }),
            // The stages of a text see to the health of the servers that come with a route.
            Destination::Missing | Destination::Changing | Destination::Ready => Ok(()),
            Destination::Unproven => {
                // A destroy must be able to take a route away together with the servers below it.
                if diversion.origins.taken_from.is_empty() {
                    outstanding.leaving.clear();
                }
                let switch = Switch {
                    from: origins,
                    to,
                    timeout: ticket.time_for_health(&id),
                    is_rename: false,
                    needs_server: true,
                };
                self.node
                    .await_switch(&switch, &outstanding, self.operation)
                    .await
            }
        }
    }
}

fn backend(name: &str) -> SectionId {
    SectionId::new(BACKEND.keyword, name)
}
