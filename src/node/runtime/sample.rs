//! What the running servers are doing at one moment, with the sessions that a reload has hidden.
//!
//! After a reload the old worker goes on serving its requests, and the statistics show only the new
//! worker. So each sample takes over from the one before it who was busy.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Place;
use crate::config::reload_notes::TRAFFIC_SECONDS;
use crate::config::servers::ServerId;
use crate::dataplane::{ServerStats, Statistics, WorkerInfo};

/// Every server at one moment.
pub struct Sample {
    /// How long the API took, which grows with the number of servers.
    pub took: Duration,
    /// Whether any server may have a session in an old worker.
    pub saw_traffic: bool,
    /// The worker that runs them.
    pub worker: WorkerInfo,
    /// The names of its frontends and backends.
    pub proxies: BTreeSet<String>,
    /// Those that have been given any request, whether or not a server has taken it.
    pub asked: BTreeSet<String>,
    worker_started: Option<Instant>,
    former_names: HashMap<String, Vec<String>>,
    /// The backends that have traffic although their statistics may show none: those that had some
    /// before a reload, and those whose servers are tracked from a backend that has.
    used_unseen: HashSet<String>,
    backends: HashMap<String, HashMap<String, Observed>>,
}

/// What the file says of the traffic that the statistics do not show.
#[derive(Default)]
pub struct Hearsay {
    /// The latest time at which a reload by another apply may have hidden sessions of a backend.
    pub busy_at_reload: HashMap<String, Instant>,
    /// The backends that have had a request in the last few minutes, before a reload.
    pub used: HashSet<String>,
    /// The old names under which a renamed backend still runs.
    pub former_names: HashMap<String, Vec<String>>,
}

#[derive(Default)]
struct Observed {
    /// `None` for a server that only an old worker has.
    stats: Option<ServerStats>,
    /// The last reload that may have left sessions of it in an old worker.
    hidden_since: Option<Instant>,
}

impl Sample {
    pub fn servers(&self, backend: &str) -> impl Iterator<Item = (&String, &ServerStats)> {
        self.backends
            .get(backend)
            .into_iter()
            .flatten()
            .filter_map(|(name, server)| Some((name, server.stats.as_ref()?)))
    }

    pub fn named(&self, backend: &str, server: &str) -> Option<&ServerStats> {
        self.backends.get(backend)?.get(server)?.stats.as_ref()
    }

    pub fn of(&self, id: &ServerId) -> Option<&ServerStats> {
        self.named(&id.backend, &id.name)
    }

    pub fn all(&self) -> impl Iterator<Item = (ServerId, &ServerStats)> {
        self.backends.keys().flat_map(|backend| {
            let servers = self.servers(backend);
            servers.map(|(name, stats)| (ServerId::new(backend, name), stats))
        })
    }

    pub fn stats(&self, place: &Place) -> Option<&ServerStats> {
        self.named(&place.section.name, place.name())
    }

    /// The server's sessions and queued requests in the current worker.
    pub fn sessions(&self, place: &Place) -> u64 {
        self.stats(place).map_or(0, |stats| stats.scur + stats.qcur)
    }

    /// The last reload that may have left sessions of any of a backend's servers in an old worker.
    pub fn hidden_since(&self, backend: &str) -> Option<Instant> {
        self.backends
            .get(backend)?
            .values()
            .filter_map(|server| server.hidden_since)
            .max()
    }

    /// Whether a backend has had a request in the last few minutes, in any worker. A renamed one has
    /// the traffic of its old name too, since its routes may turn at any moment.
    pub fn has_traffic(&self, backend: &str) -> bool {
        let mut former_names = self.former_names.get(backend).into_iter().flatten();
        self.has_own_traffic(backend) || former_names.any(|name| self.has_own_traffic(name))
    }

    fn has_own_traffic(&self, backend: &str) -> bool {
        let recent = Duration::from_secs(TRAFFIC_SECONDS);
        self.seconds_idle(backend).is_some()
            || self.used_unseen.contains(backend)
            || self
                .hidden_since(backend)
                .is_some_and(|it| it.elapsed() < recent)
    }

    /// The seconds since this worker last sent a request to a backend, if that is recent.
    fn seconds_idle(&self, backend: &str) -> Option<u64> {
        let of_server = |(_, stats): (_, &ServerStats)| match stats.scur {
            0 => stats.lastsess?.try_into().ok(),
            _ => Some(0),
        };
        let least = self.servers(backend).filter_map(of_server).min();
        least.filter(|seconds| *seconds <= TRAFFIC_SECONDS)
    }

    /// The same, under any of the backend's names.
    pub fn last_request(&self, backend: &str) -> Option<u64> {
        let former_names = self.former_names.get(backend).into_iter().flatten();
        let names = former_names.map(String::as_str).chain([backend]);
        names.filter_map(|name| self.seconds_idle(name)).min()
    }

    /// The backends with a server whose health decides where requests of another backend go.
    fn tracked_backends(&self) -> Vec<String> {
        let tracked_from = |backend: &String| {
            let tracked = self
                .servers(backend)
                .filter_map(|(_, it)| it.tracked.split_once('/'));
            let names = Vec::from_iter(tracked.map(|(name, _)| name.to_owned()));
            (!names.is_empty() && self.has_traffic(backend)).then_some(names)
        };
        self.backends
            .keys()
            .filter_map(tracked_from)
            .flatten()
            .collect()
    }

    /// Whether the server has sessions, or may have some in an old worker, given that requests are
    /// over within `drain_timeout`.
    pub fn may_be_serving(&self, place: &Place, drain_timeout: Duration) -> bool {
        let server = self
            .backends
            .get(&place.section.name)
            .and_then(|servers| servers.get(place.name()));
        self.sessions(place) > 0
            || server
                .and_then(|server| server.hidden_since)
                .is_some_and(|since| since.elapsed() < drain_timeout)
    }

    pub fn new(
        asked_at: Instant,
        worker: &WorkerInfo,
        statistics: Statistics,
        previous: Option<&Sample>,
        hearsay: &Hearsay,
    ) -> Sample {
        let (rows, proxies, asked) = (statistics.servers, statistics.proxies, statistics.asked);
        let now = Instant::now();
        let same_worker = previous.filter(|previous| previous.worker.pid == worker.pid);
        // This is `None` for a worker that is older than this machine's clock can express. Whatever
        // its reload hid has long ended.
        let started = now.checked_sub(Duration::from_secs(worker.uptime));
        let worker_started = same_worker.map_or(started, |previous| previous.worker_started);

        let mut backends: HashMap<String, HashMap<String, Observed>> = HashMap::new();
        for (backend, servers) in previous.iter().flat_map(|previous| &previous.backends) {
            for (name, server) in servers {
                // A request that began just before the sample suggests another just after it.
                let busy = |stats: &ServerStats| {
                    stats.scur + stats.qcur > 0 || matches!(stats.lastsess, Some(0..=1))
                };
                let cut_off = same_worker.is_none() && server.stats.as_ref().is_some_and(busy);
                let hidden_since = if cut_off {
                    worker_started
                } else {
                    server.hidden_since
                };
                if hidden_since.is_some() {
                    backends.entry(backend.clone()).or_default().insert(
                        name.clone(),
                        Observed {
                            stats: None,
                            hidden_since,
                        },
                    );
                }
            }
        }
        let used: HashSet<String> = rows
            .iter()
            .filter(|(.., stats)| stats.stot > 0)
            .map(|row| row.0.clone())
            .collect();
        for (backend, name, stats) in rows {
            // Traffic in this worker suggests traffic in the last one, whoever reloaded it. A
            // server's turn may not have come yet, so that of its backend counts.
            let may_have_served = stats.stot > 0 || (used.contains(&backend) && stats.is_up());
            let noted = hearsay.busy_at_reload.get(&backend).zip(worker_started);
            let noted = noted.map(|(at, started)| started.min(*at));
            let server = backends
                .entry(backend)
                .or_default()
                .entry(name)
                .or_default();
            if may_have_served {
                server.hidden_since = worker_started;
            }
            server.hidden_since = server.hidden_since.max(noted);
            server.stats = Some(stats);
        }
        let saw_traffic = backends
            .values()
            .flat_map(HashMap::values)
            .any(|server| server.hidden_since.is_some());
        let used_earlier = previous.into_iter().flat_map(|previous| {
            let names = previous.backends.keys();
            names.filter(|name| previous.has_own_traffic(name))
        });
        let mut sample = Sample {
            used_unseen: hearsay.used.iter().chain(used_earlier).cloned().collect(),
            took: now - asked_at,
            saw_traffic,
            worker: worker.clone(),
            proxies,
            asked,
            worker_started,
            former_names: hearsay.former_names.clone(),
            backends,
        };
        sample.used_unseen.extend(sample.tracked_backends());
        sample
    }
}
