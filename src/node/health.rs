//! Whether servers are healthy, and waiting until they are.

use std::time::Duration;

use tokio::time::Instant;

use super::change::takes_traffic;
use super::monitor::Sample;
use super::{Error, Node, Operation, Receipt, Warning};
use crate::config::{Place, SectionId};
use crate::dataplane::ServerStats;

#[derive(Debug, PartialEq)]
enum Health {
    Passed,
    /// It runs no check, so it counts as up.
    Unchecked,
    /// It is meant to take no traffic.
    InMaintenance,
    NotYet,
}

fn health(sample: &Sample, place: &Place) -> Health {
    sample.stats(place).map_or(Health::NotYet, health_of)
}

fn health_of(stats: &ServerStats) -> Health {
    // A new server counts as up before its first check, so the status alone proves nothing.
    let passed = matches!(
        stats.check_status.trim_start_matches("* "),
        "L4OK" | "L6OK" | "L7OK" | "L7OKC" | "PROCOK"
    );
    // A server that tracks another has no result of its own.
    let tracks = stats.check_status.is_empty();
    match stats.status.as_str() {
        "no check" => Health::Unchecked,
        "MAINT" => Health::InMaintenance,
        status if status.starts_with("DOWN") || status.starts_with("MAINT") => Health::NotYet,
        _ if passed || tracks => Health::Passed,
        _ => Health::NotYet,
    }
}

fn describe(stats: &ServerStats) -> String {
    let parts = [
        &stats.status,
        &stats.check_status,
        &stats.check_desc,
        &stats.last_chk,
    ];
    parts
        .map(|part| part.trim_start_matches("* "))
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(", ")
}

/// One running server.
pub struct ServerStatus {
    /// What HAProxy says of it.
    pub stats: ServerStats,
    /// It has passed its check, or is up and runs none.
    pub healthy: bool,
    /// The result of its last check, in words.
    pub last_check: String,
}

impl Node {
    /// The servers that HAProxy runs in a backend or a `listen` section, by name.
    pub async fn status(&self, backend: &str) -> Result<Vec<(String, ServerStatus)>, Error> {
        let file = self.link.file().await?;
        let section = ["backend", "listen"].map(|keyword| SectionId::new(keyword, backend));
        if section.iter().all(|id| file.section(id).is_none()) {
            return Err(Error::not_found(
                &file,
                &SectionId::new("backend", backend).into(),
            ));
        }
        let sample = self
            .link
            .sample(Instant::now())
            .await?
            .ok_or(Error::NoRuntimeSocket)?;
        let status = |(name, stats): (&String, &ServerStats)| {
            let healthy = matches!(health_of(stats), Health::Passed | Health::Unchecked);
            (
                name.clone(),
                ServerStatus {
                    stats: stats.clone(),
                    healthy,
                    last_check: describe(stats),
                },
            )
        };
        Ok(sample.servers(backend).map(status).collect())
    }

    /// The versions of the API and, if it has a runtime socket, of HAProxy.
    pub async fn versions(&self) -> Result<(String, Option<String>), Error> {
        let api = self.link.client.version().await?;
        Ok((
            api,
            self.link
                .worker(Instant::now())
                .await?
                .map(|worker| worker.version),
        ))
    }
}

impl Operation<'_> {
    /// Fails before anything is changed if health cannot be seen on this node.
    pub async fn require_health_results(&self) -> Result<(), Error> {
        if self.node.link.has_runtime_socket().await? {
            Ok(())
        } else {
            Err(Error::NoRuntimeSocket)
        }
    }

    /// Waits until every server that `receipt` added or changed is live and has passed a check.
    pub async fn await_healthy(
        &mut self,
        receipt: &Receipt,
        timeout: Duration,
    ) -> Result<(), Error> {
        let servers = receipt
            .edits
            .iter()
            .filter(|swap| takes_traffic(&swap.place) && !swap.after.is_empty());
        let servers: Vec<Place> = servers.map(|swap| swap.place.clone()).collect();
        if !servers.is_empty() {
            self.live().await?;
            let unchecked = self.watch_checks(servers, timeout).await?;
            self.warnings.extend(unchecked.map(Warning::NoCheck));
        }
        Ok(())
    }

    /// Waits until each server has passed a check once. Gives one of those that run none.
    pub(super) async fn watch_checks(
        &self,
        mut waiting: Vec<Place>,
        timeout: Duration,
    ) -> Result<Option<Place>, Error> {
        let (link, start, mut unchecked) = (&self.node.link, Instant::now(), None);
        let mut sample = link.sample(start).await?.ok_or(Error::NoRuntimeSocket)?;
        loop {
            unchecked = unchecked.or_else(|| {
                waiting
                    .iter()
                    .find(|place| health(&sample, place) == Health::Unchecked)
                    .cloned()
            });
            waiting.retain(|place| health(&sample, place) == Health::NotYet);
            let Some(place) = waiting.first() else {
                return Ok(unchecked);
            };
            if start.elapsed() >= timeout {
                return Err(Error::Unhealthy {
                    place: place.clone(),
                    waited: timeout,
                    last: sample
                        .stats(place)
                        .map_or("none, since HAProxy does not run it".into(), describe),
                });
            }
            sample = link
                .next_sample(&sample)
                .await?
                .ok_or(Error::NoRuntimeSocket)?;
        }
    }
}
