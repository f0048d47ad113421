//! The endpoints that talk to the running HAProxy.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::parse;
use super::{Client, Error, Request};

/// A change to a running server. The names must hold no space and no `;`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum RuntimeAction {
    Weight {
        backend: String,
        server: String,
        weight: i64,
    },
    Address {
        backend: String,
        server: String,
        address: SocketAddr,
    },
    Maintenance {
        backend: String,
        server: String,
        on: bool,
    },
}

/// The current worker process.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkerInfo {
    /// Changes with each reload.
    pub pid: u64,
    /// Whole seconds since it started.
    pub uptime: u64,
    /// Client connections open now.
    pub curr_conns: u64,
    /// Client connections accepted in the last second.
    pub conn_rate: u64,
    /// The most that it has accepted in any second.
    pub max_conn_rate: u64,
    /// HAProxy's version.
    pub version: String,
}

/// One server in the current worker.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServerStats {
    /// Such as `UP`, `UP 1/3`, `DOWN`, `MAINT` or `no check`.
    pub status: String,
    /// The result of the last check, such as `L7OK`. It starts with `* ` while another one runs.
    pub check_status: String,
    /// That result in words.
    pub check_desc: String,
    /// What the check saw, such as `Connection refused`.
    pub last_chk: String,
    /// The weight in effect.
    pub weight: Option<i64>,
    /// Sessions now.
    pub scur: u64,
    /// Requests queued for it now.
    pub qcur: u64,
    /// Sessions since the worker started.
    pub stot: u64,
    /// Seconds since its last session began; negative if none did.
    pub lastsess: Option<i64>,
}

impl ServerStats {
    /// Whether it is neither down nor in maintenance.
    pub fn is_up(&self) -> bool {
        !self.status.starts_with("DOWN") && !self.status.starts_with("MAINT")
    }
}

/// A server's settings in the current worker.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RunningServer {
    name: String,
    address: String,
    port: u16,
    admin_state: String,
    operational_state: String,
}

impl RunningServer {
    /// Where its traffic goes.
    pub fn address(&self) -> Option<SocketAddr> {
        Some((self.address.parse::<IpAddr>().ok()?, self.port).into())
    }

    /// Whether it takes no traffic, because of its checks or of maintenance.
    pub fn is_down(&self) -> bool {
        self.operational_state == "down"
    }

    /// Whether it is in maintenance.
    pub fn in_maintenance(&self) -> bool {
        self.admin_state == "maint"
    }
}

/// What came of removing a server from the running HAProxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// It is not there any more.
    Gone,
    /// It still has connections. It is in maintenance now.
    Busy,
    /// Only a reload can remove it, as when a rule names it.
    Refused,
}

impl fmt::Display for RuntimeAction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RuntimeAction::Weight {
                backend,
                server,
                weight,
            } => {
                write!(out, "SetServerWeight {backend} {server} {weight}")
            }
            RuntimeAction::Address {
                backend,
                server,
                address,
            } => {
                write!(
                    out,
                    "SetServerAddr {backend} {server} {} {}",
                    address.ip(),
                    address.port()
                )
            }
            RuntimeAction::Maintenance {
                backend,
                server,
                on,
            } => {
                write!(
                    out,
                    "SetServerState {backend} {server} {}",
                    if *on { "maint" } else { "ready" }
                )
            }
        }
    }
}

impl Client {
    /// Reads a runtime endpoint. `None` if the API has no runtime socket.
    async fn runtime<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, Error> {
        match self.send(request).await {
            Err(Error::Api { .. }) => Ok(None),
            Err(error) => Err(error),
            // v2 gives a list, from the time of several processes.
            Ok(reply) if self.is_v2().await? => {
                Ok(parse::<Option<Vec<T>>>(&reply)?.and_then(|mut all| all.pop()))
            }
            Ok(reply) => parse(&reply),
        }
    }

    /// The current worker. `None` if the API has no runtime socket.
    pub async fn worker(&self) -> Result<Option<WorkerInfo>, Error> {
        #[derive(Deserialize)]
        struct Process {
            info: Option<WorkerInfo>,
        }
        let process = self
            .runtime::<Process>(Request::new(Method::GET, &["runtime", "info"]))
            .await?;
        Ok(process.and_then(|process| process.info))
    }

    /// Every running server, with its backend and name. Asking for fewer costs the API just as
    /// much.
    pub async fn server_stats(&self) -> Result<Option<Vec<(String, String, ServerStats)>>, Error> {
        #[derive(Deserialize)]
        struct Row {
            backend_name: String,
            name: String,
            stats: ServerStats,
        }
        let rows = self.stats::<Row>("server").await?;
        let flatten = |row: Row| (row.backend_name, row.name, row.stats);
        Ok(rows.map(|rows| rows.into_iter().map(flatten).collect()))
    }

    /// The names of the running frontends and backends. There are none without a runtime socket.
    pub async fn running_proxies(&self) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
        }
        let mut names = BTreeSet::new();
        for side in ["frontend", "backend"] {
            names.extend(
                self.stats::<Row>(side)
                    .await?
                    .into_iter()
                    .flatten()
                    .map(|row| row.name),
            );
        }
        Ok(names)
    }

    /// The rows of the statistics that are of this type.
    async fn stats<Row: DeserializeOwned>(
        &self,
        row_type: &str,
    ) -> Result<Option<Vec<Row>>, Error> {
        #[derive(Deserialize)]
        struct Table<Row> {
            stats: Option<Vec<Row>>,
        }
        let request = Request::new(Method::GET, &["stats", "native"]).query("type", row_type);
        let table = self.runtime::<Table<Row>>(request).await?;
        Ok(table.map(|table| table.stats.unwrap_or_default()))
    }

    /// The running servers of a backend, by name. Far cheaper than the statistics.
    pub async fn running_servers(
        &self,
        backend: &str,
    ) -> Result<HashMap<String, RunningServer>, Error> {
        let servers: Option<Vec<RunningServer>> = parse(
            &self
                .send(self.servers_request(Method::GET, backend).await?)
                .await?,
        )?;
        Ok(servers
            .into_iter()
            .flatten()
            .map(|server| (server.name.clone(), server))
            .collect())
    }

    /// Puts a running server in maintenance, then removes it.
    pub async fn remove_server(&self, backend: &str, server: &str) -> Result<Removal, Error> {
        let mut request = self.servers_request(Method::DELETE, backend).await?;
        request.path.push(server.to_owned());
        match self.send(request).await {
            Ok(_) | Err(Error::Api { status: 404, .. }) => Ok(Removal::Gone),
            Err(Error::Api { message, .. }) if message.contains("still has connections") => {
                Ok(Removal::Busy)
            }
            Err(Error::Api { .. }) => Ok(Removal::Refused),
            Err(error) => Err(error),
        }
    }

    /// Returns once no reload from the API's timer is under way: the list of reloads is locked
    /// during one.
    pub async fn await_timer_reload(&self) -> Result<(), Error> {
        self.send(Request::new(Method::GET, &["reloads"]).slow())
            .await
            .map(drop)
    }

    async fn servers_request(&self, method: Method, backend: &str) -> Result<Request, Error> {
        Ok(if self.is_v2().await? {
            Request::new(method, &["runtime", "servers"]).query("backend", backend)
        } else {
            Request::new(method, &["runtime", "backends", backend, "servers"])
        })
    }
}
