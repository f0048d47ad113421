//! The last look before a write: it must not send a busy backend's requests to one that cannot
//! answer them. Rules, texts, maps, lists and the sweep all come through here.

use crate::agenda::wait::{PLANNED_WAIT, SWITCH_WAIT, watch};
use crate::agenda::{Forecast, ItemId, Ticket, Topic};
use crate::catalog::BACKEND;
use crate::config::edit::Change;
use crate::config::{Document, SectionId, retired, uses};
use crate::node::storage::{StorageKind, StoredFile};
use crate::node::{Destination, Diversion, Error, Node, Operation, StoredChange, Switch};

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
        let mut diversions = self.node.diversions(changes, stored).await?;
        if diversions.is_empty() {
            return Ok(());
        }
        let (file, mut is_outdated) = (self.node.config().document().await?, false);
        for diversion in &diversions {
            if !self.origins(&file, diversion).is_empty() {
                is_outdated |= self.await_servers(&backend(&diversion.to)).await;
            }
        }
        if is_outdated {
            diversions = self.node.diversions(changes, stored).await?;
        }
        for diversion in &diversions {
            self.judge(self.origins(&file, diversion), diversion)
                .await?;
        }
        Ok(())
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
                let wait = watch(self.node.stop(), PLANNED_WAIT, look, Forecast::is_complete);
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
            && !self.ticket.is_deserted(id)
            && !own.any(|it| it.topic == servers)
    }

    /// Waits for the servers that the apply adds to a backend or mends there. Gives whether there
    /// are any.
    async fn await_servers(&self, id: &SectionId) -> bool {
        let (ticket, topic, stop) = (self.ticket, Topic::servers(id), self.node.stop());
        if !self.has_other_writers(id) {
            return false;
        }
        watch(
            stop,
            SWITCH_WAIT,
            || ticket.additions(&topic),
            Forecast::is_complete,
        )
        .await;
        watch(
            stop,
            PLANNED_WAIT,
            || ticket.writes(&topic),
            Forecast::is_complete,
        )
        .await;
        true
    }

    async fn judge(&self, origins: Vec<String>, diversion: &Diversion) -> Result<(), Error> {
        let (ticket, id) = (self.ticket, backend(&diversion.to));
        let Some(from) = origins.first().cloned() else {
            return Ok(());
        };
        let (additions, to) = (ticket.additions(&Topic::servers(&id)), id.name.clone());
        let lacks_servers = self.has_other_writers(&id) && !additions.is_complete();
        let too_early = || Error::RouteTooEarly {
            from: from.clone(),
            to: to.clone(),
        };
        let switch = Switch {
            from: origins,
            to: to.clone(),
            timeout: ticket.time_for_health(&id),
            is_rename: false,
            needs_server: true,
        };
        match diversion.destination {
            Destination::Closed => Err(too_early()),
            // HAProxy sends requests for a name that it lacks to the default, until that comes.
            Destination::Missing if ticket.is_added(&ItemId::from(&id)) => Err(too_early()),
            Destination::Ready if lacks_servers && additions.done.is_empty() => Err(too_early()),
            // The stages of a text see to the health of the servers that come with a route.
            Destination::Missing | Destination::Changing | Destination::Ready => Ok(()),
            Destination::Unproven => match self.node.await_switch(&switch, self.operation).await {
                Err(Error::RouteToEmpty { .. }) if lacks_servers => Err(too_early()),
                other => other,
            },
        }
    }
}

fn backend(name: &str) -> SectionId {
    SectionId::new(BACKEND.keyword, name)
}
