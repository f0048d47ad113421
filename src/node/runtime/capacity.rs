//! The capacity check: no server that serves goes while its replacement is failed, unhealthy or
//! still on its way.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::health;
use super::monitor::{Monitor, ago};
use super::sample::Sample;
use crate::agenda::wait::Waiter;
use crate::agenda::{Forecast, Ticket, Topic};
use crate::catalog::SERVER;
use crate::config::edit::Key;
use crate::config::{Place, SectionId};
use crate::dataplane::{RunningServer, ServerStats};
use crate::node::error::{Error, Shortage};
use crate::node::lock::lock;
use crate::node::operation::Operation;
use crate::node::retry::RetryingClient;

/// How long a removal waits for creates that the plan showed, if its backend has traffic. Some
/// never can begin: our own removals may hold all of Terraform's slots, and a new machine may be
/// made only after the old server has gone.
const PLANNED_WAIT: Duration = Duration::from_secs(10);

/// The same in a backend without traffic, and the time that Terraform gets to fill a free slot.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_millis(25);

/// One node's check before a drain.
pub struct CapacityCheck {
    api: Arc<RetryingClient>,
    monitor: Arc<Monitor>,
    /// The new servers that have passed a health check.
    proven: Mutex<HashSet<Place>>,
    /// The sections in which a new server has failed to, so that no later removal waits again.
    unhealthy: Mutex<HashMap<SectionId, Shortage>>,
}

/// Servers of one section that are about to be drained.
pub struct Departure<'a> {
    /// The section as their resource knows it.
    pub section: &'a SectionId,
    /// Its name in the file, which differs once it has been renamed.
    pub current_name: &'a str,
    pub servers: Vec<&'a str>,
    /// How long a new server may take to pass a health check. At zero, health is not looked at.
    pub timeout: Duration,
}

impl Departure<'_> {
    fn place(&self, name: &str) -> Place {
        Key::line(&SERVER, self.section, name).place
    }

    /// The name by which the HAProxy of this sample runs the section.
    fn backend(&self, sample: &Sample) -> &str {
        match sample.servers(self.current_name).next() {
            Some(_) => self.current_name,
            None => &self.section.name,
        }
    }

    /// The servers that this run adds beside these, and the name of their section by then.
    fn new_servers(&self, ticket: &Ticket) -> (SectionId, Forecast) {
        ticket.new_servers(self.section, self.current_name)
    }

    /// The servers that this run keeps or adds, under any name of the section.
    fn staying(&self, ticket: &Ticket) -> BTreeSet<String> {
        let (renamed, _) = self.new_servers(ticket);
        let mut staying = ticket.staying(&Topic::servers(self.section));
        staying.extend(ticket.staying(&Topic::servers(&renamed)));
        staying
    }

    fn refuse(&self, shortage: Shortage) -> Error {
        Error::NoCapacity {
            place: self.place(self.servers.first().unwrap_or(&"")),
            shortage,
        }
    }
}

impl CapacityCheck {
    pub fn new(api: Arc<RetryingClient>, monitor: Arc<Monitor>) -> CapacityCheck {
        CapacityCheck {
            api,
            monitor,
            proven: Mutex::default(),
            unhealthy: Mutex::default(),
        }
    }

    /// Returns once the servers may go, and gives whether it had to wait for any replacement.
    pub async fn await_clearance(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        departure: &Departure<'_>,
    ) -> Result<bool, Error> {
        let topic = Topic::servers(departure.section);
        let is_replacement = !departure.new_servers(ticket).1.is_empty();
        if is_replacement && self.may_serve(departure).await? {
            while !self.look(operation, ticket, departure, &topic).await? {
                self.api.policy.pause(POLL).await?;
            }
        }
        self.require_healthy_rest(ticket, departure).await?;
        if ticket.is_deserted(departure.section) {
            // A drain needs no reload, so it would overtake the route that has turned away.
            operation.await_live().await?;
        }
        Ok(is_replacement)
    }

    /// Whether one of the servers is in service. Without a runtime socket, that is assumed.
    async fn may_serve(&self, departure: &Departure<'_>) -> Result<bool, Error> {
        let recent = ago(BRIEF_WAIT);
        let sample = self.monitor.sample(recent);
        Ok(sample.await?.is_none_or(|sample| {
            let stats = |name: &&str| sample.named(departure.backend(&sample), name);
            departure
                .servers
                .iter()
                .filter_map(stats)
                .any(ServerStats::serves)
        }))
    }

    /// Takes one look at the replacements, and gives whether the servers may go now.
    async fn look(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        departure: &Departure<'_>,
        topic: &Topic,
    ) -> Result<bool, Error> {
        let (waiter, look) = (
            Waiter {
                ticket,
                stop: &self.api.policy.stop,
            },
            || departure.new_servers(ticket).1,
        );
        let has_paused = |it: &Forecast| it.under_way == 0 || it.failed.is_some();
        let forecast = waiter.watch(Duration::ZERO, look, has_paused).await;
        let (renamed, _) = departure.new_servers(ticket);
        if let Some(name) = forecast.failed {
            return Err(departure.refuse(Shortage::Failed(name)));
        }
        if forecast.under_way > 0 {
            return Ok(false);
        }
        if self
            .prove(operation, departure, &renamed, &forecast)
            .await?
        {
            // More creates may have begun or failed meanwhile.
            return Ok(false);
        }
        let stalled_for = match forecast.is_blocked {
            true => PLANNED_WAIT,
            false => forecast.stalled_since.elapsed(),
        };
        if forecast.awaited == 0 || stalled_for < BRIEF_WAIT {
            return Ok(forecast.awaited == 0);
        }
        let recent = ago(BRIEF_WAIT);
        let Some(sample) = self.monitor.sample(recent).await? else {
            return Ok(stalled_for >= PLANNED_WAIT);
        };
        let names = [departure.current_name, &departure.section.name];
        if !names.iter().any(|name| sample.has_traffic(name)) {
            return Ok(true);
        }
        if stalled_for < PLANNED_WAIT {
            return Ok(false);
        }
        let servers = sample.servers(departure.backend(&sample));
        let healthy = servers.filter(|(_, stats)| stats.serves());
        let healthy: Vec<&str> = healthy.map(|(name, _)| name.as_str()).collect();
        // If every healthy server is to go, the plan tells how many the backend needs. Its present
        // size would not do, since each new apply would halve that again.
        let staying = departure.staying(ticket);
        let full_size = match healthy.iter().any(|name| staying.contains(*name)) {
            true => 0,
            false => forecast.awaited,
        };
        if ticket.ask_to_go(topic, &departure.servers, &healthy, full_size) {
            return Ok(true);
        }
        match ticket.is_making_room(topic, BRIEF_WAIT) {
            true => Ok(false),
            false => Err(departure.refuse(Shortage::NotBegun(forecast.awaited))),
        }
    }

    /// Waits until the servers that this run has added are live and have passed a health check.
    /// Gives whether there was any to wait for.
    async fn prove(
        &self,
        operation: &Operation,
        departure: &Departure<'_>,
        section: &SectionId,
        forecast: &Forecast,
    ) -> Result<bool, Error> {
        if let Some(shortage) = lock(&self.unhealthy).get(section) {
            return Err(departure.refuse(shortage.clone()));
        }
        let added = forecast
            .done
            .iter()
            .map(|name| Key::line(&SERVER, section, name).place);
        let unproven: Vec<Place> = added
            .filter(|place| !lock(&self.proven).contains(place))
            .collect();
        if unproven.is_empty() {
            return Ok(false);
        }
        operation.await_live().await?;
        if let Some(sample) = self.monitor.sample(Instant::now()).await? {
            // A failed reload takes a server out again after its create has been answered.
            if let Some(undone) = unproven.iter().find(|it| sample.stats(it).is_none()) {
                return Err(departure.refuse(Shortage::Failed(undone.name().to_owned())));
            }
            match health::watch_checks(&self.monitor, unproven.clone(), departure.timeout).await {
                Err(Error::Unhealthy {
                    place,
                    waited,
                    last,
                }) if !waited.is_zero() => {
                    let name = place.name().to_owned();
                    let shortage = Shortage::Unhealthy { name, waited, last };
                    lock(&self.unhealthy).insert(place.section, shortage.clone());
                    return Err(departure.refuse(shortage));
                }
                Ok(_) | Err(Error::Unhealthy { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        lock(&self.proven).extend(unproven);
        Ok(true)
    }

    /// Replacements that an earlier apply added are no longer new, and may be dead all the same. So
    /// no healthy server goes while most of those are down that this configuration keeps. Parking
    /// one is quick to undo, and is refused only if all of them are.
    async fn require_healthy_rest(
        &self,
        ticket: &Ticket<'_>,
        departure: &Departure<'_>,
    ) -> Result<(), Error> {
        let mut staying = departure.staying(ticket);
        let is_parking = departure.servers.iter().any(|it| staying.contains(*it));
        staying.retain(|it| !departure.servers.contains(&it.as_str()));
        if staying.is_empty()
            || departure.timeout.is_zero()
            || !self.monitor.has_runtime_socket().await?
        {
            return Ok(());
        }
        let backend = departure.current_name;
        let recent = ago(BRIEF_WAIT);
        let mut running = self.monitor.running_servers(backend, recent).await?;
        if running.is_empty() {
            // HAProxy has not loaded the new name yet.
            let former = &departure.section.name;
            running = self.monitor.running_servers(former, recent).await?;
        }
        let in_service = |name: &str| running.get(name).filter(|it| !it.in_maintenance());
        let (down, up): (Vec<&String>, Vec<&String>) = staying
            .iter()
            .filter(|name| in_service(name).is_some())
            .partition(|name| in_service(name).is_some_and(RunningServer::is_down));
        let is_up = |name: &&str| in_service(name).is_some_and(|server| !server.is_down());
        if down.len() > up.len()
            && (up.is_empty() || !is_parking)
            && departure.servers.iter().any(is_up)
        {
            return Err(departure.refuse(Shortage::RestIsDown(down.into_iter().cloned().collect())));
        }
        Ok(())
    }
}
