//! The endpoints that talk to the running HAProxy.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::parse;
use super::{Client, Error, Request};

/// A command for a running server, which a commit can carry. The names must hold no space and no
/// `;`.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeAction {
    /// The name of the server's section.
    pub backend: String,
    /// The server's own name.
    pub server: String,
    /// What it is given.
    pub setting: RuntimeSetting,
}

/// What a running server can be given.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum RuntimeSetting {
    Weight(i64),
    Address(SocketAddr),
    CheckPort(u16),
    State(AdminState),
    /// Whether its agent is asked. A reload starts every agent again.
    Agent(bool),
}

/// Whether a server may get traffic, whatever its health.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum AdminState {
    /// It may.
    Ready,
    /// It is checked, and gets only the clients that stick to it.
    Drain,
    /// It is not checked, and gets nothing.
    Maint,
}

impl fmt::Display for AdminState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            AdminState::Ready => "ready",
            AdminState::Drain => "drain",
            AdminState::Maint => "maint",
        })
    }
}

/// What the API's timer for reloads has done, and is about to do.
#[derive(Clone, Debug, Default)]
pub struct ReloadTimer {
    /// A reload is queued.
    pub is_pending: bool,
    /// The id of the last queued reload whose command has succeeded, and when that was, in seconds
    /// since 1970.
    pub last_run: Option<(String, u64)>,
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

impl WorkerInfo {
    /// Whether no client has ever connected to it.
    pub fn is_unused(&self) -> bool {
        self.curr_conns == 0 && self.max_conn_rate == 0
    }

    /// Whether it has replaced `old`. A restart in a container can bring the same pid back, so the
    /// uptime counts too.
    pub fn succeeds(&self, old: &WorkerInfo) -> bool {
        self.pid != old.pid || self.uptime < old.uptime
    }

    /// Whether a connection that is busy while its server gets a new address is used again
    /// afterwards, as it is before HAProxy 3.2.
    pub fn keeps_old_connections(&self) -> bool {
        let mut numbers = self.version.split(['.', '-']).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => (major, minor) < (3, 2),
            _ => true,
        }
    }
}

/// What the current worker runs.
#[derive(Debug, Default)]
pub struct Statistics {
    /// Each server, with its backend and its name.
    pub servers: Vec<(String, String, ServerStats)>,
    /// The names of the frontends and backends.
    pub proxies: BTreeSet<String>,
    /// Those that have been given any request, whether or not a server has taken it.
    pub asked: BTreeSet<String>,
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
    /// The result of the last call to its agent. It is empty unless an agent is being asked.
    pub agent_status: String,
    /// The weight in effect.
    pub weight: Option<i64>,
    /// Sessions now.
    pub scur: u64,
    /// Requests queued for it now.
    pub qcur: u64,
    /// The most sessions that it may have, or 0 for any number.
    pub slim: u64,
    /// Sessions since the worker started.
    pub stot: u64,
    /// Seconds since its last session began; negative if none did.
    pub lastsess: Option<i64>,
    /// Its address and port, if it has any.
    pub addr: String,
    /// How far its weight has risen, in percent, while `slowstart` holds it back.
    pub throttle: Option<u64>,
    /// The server that it takes its state from, if any.
    pub tracked: String,
}

impl ServerStats {
    /// Whether it is neither down nor in maintenance.
    pub fn is_up(&self) -> bool {
        !self.status.starts_with("DOWN") && !self.status.starts_with("MAINT")
    }

    /// Whether new requests can go to it.
    pub fn serves(&self) -> bool {
        self.is_up() && !self.status.starts_with("DRAIN") && self.weight != Some(0)
    }

    /// Whether it has had no health check since it was loaded, or since it left maintenance. Until
    /// then it counts as up, one failure away from down, and may still show an earlier success.
    pub fn awaits_first_check(&self) -> bool {
        let is_one_failure_away = self.status.contains(" 1/");
        let has_no_result = self.check_status.trim_start_matches("* ") == "INI";
        self.is_up() && (has_no_result || is_one_failure_away)
    }

    /// Whether it has had a health check, and has failed the last one.
    pub fn has_failed_check(&self) -> bool {
        !matches!(self.check_status.trim_start_matches("* "), "" | "INI")
            && !self.has_passed_check()
    }

    /// Whether the last health check that it shows was a success.
    pub fn has_passed_check(&self) -> bool {
        let result = self.check_status.trim_start_matches("* ");
        matches!(result, "L4OK" | "L6OK" | "L7OK" | "L7OKC" | "PROCOK")
    }
}

/// A server's settings in the current worker.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RunningServer {
    /// Its name, without that of its backend.
    pub name: String,
    address: String,
    port: u16,
    admin_state: Option<AdminState>,
    operational_state: String,
    /// The weight that it was given. The API shows it from 3.3 on.
    pub uweight: Option<i64>,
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

    /// Its state, whether that is its own or that of a server which it tracks.
    pub fn admin_state(&self) -> Option<AdminState> {
        self.admin_state
    }

    /// Whether it is in maintenance.
    pub fn in_maintenance(&self) -> bool {
        self.admin_state == Some(AdminState::Maint)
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
        let (command, value) = match self.setting {
            RuntimeSetting::Weight(weight) => ("SetServerWeight", format!(" {weight}")),
            RuntimeSetting::Address(to) => ("SetServerAddr", format!(" {} {}", to.ip(), to.port())),
            RuntimeSetting::CheckPort(port) => ("SetServerCheckPort", format!(" {port}")),
            RuntimeSetting::State(state) => ("SetServerState", format!(" {state}")),
            RuntimeSetting::Agent(true) => ("EnableAgentCheck", String::new()),
            RuntimeSetting::Agent(false) => ("DisableAgentCheck", String::new()),
        };
        write!(out, "{command} {} {}{value}", self.backend, self.server)
    }
}

/// Whether the API says that it has no runtime socket at all.
fn lacks_socket(error: &Error) -> bool {
    const SIGNS: [&str; 2] = ["option is not available", "no valid runtime"];
    matches!(error, Error::Api { message, .. } if SIGNS.iter().any(|it| message.contains(it)))
}

impl Client {
    /// Reads a runtime endpoint. Gives `None` only if the API says that it has no runtime socket. A
    /// socket that fails is an error, since it may work a moment later.
    async fn runtime<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, Error> {
        match self.send(request).await {
            Err(error) if lacks_socket(&error) => Ok(None),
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
            #[serde(default)]
            error: String,
        }
        let request = Request::new(Method::GET, &["runtime", "info"]);
        let answer = |Process { info, error }| {
            // A master that has no worker yet answers with text in which the API finds no pid.
            info.filter(|worker| worker.pid != 0).ok_or(Error::Api {
                status: 500,
                message: format!("the runtime socket does not answer: {error}"),
            })
        };
        self.runtime(request).await?.map(answer).transpose()
    }

    /// All statistics. Asking for fewer costs the API just as much.
    pub async fn statistics(&self) -> Result<Option<Statistics>, Error> {
        #[derive(Deserialize)]
        struct Table {
            stats: Option<Vec<Row>>,
        }
        #[derive(Deserialize)]
        struct Row {
            #[serde(default)]
            r#type: String,
            #[serde(default)]
            backend_name: String,
            #[serde(default)]
            name: String,
            stats: ServerStats,
        }
        // The API needs seconds for the statistics of tens of thousands of servers.
        let request = Request::new(Method::GET, &["stats", "native"]).slow();
        let Some(Table { stats }) = self.runtime(request).await? else {
            return Ok(None);
        };
        let mut all = Statistics::default();
        for row in stats.into_iter().flatten() {
            match row.r#type.as_str() {
                "server" => all.servers.push((row.backend_name, row.name, row.stats)),
                "frontend" | "backend" => {
                    all.asked
                        .extend((row.stats.stot > 0).then(|| row.name.clone()));
                    all.proxies.insert(row.name);
                }
                _ => {}
            }
        }
        Ok(Some(all))
    }

    /// The names of the running frontends and backends. There are none without a runtime socket, or
    /// while HAProxy is stopped.
    pub async fn running_proxies(&self) -> Result<BTreeSet<String>, Error> {
        match self.statistics().await {
            Err(error) if error.is_socket_closed() => Ok(BTreeSet::new()),
            all => Ok(all?.unwrap_or_default().proxies),
        }
    }

    /// The running servers of all backends, with nothing that says whose each is. HAProxy lists
    /// them all when the backend's name is blank, and the API passes the name on as it is.
    pub async fn all_running_servers(&self) -> Result<Vec<RunningServer>, Error> {
        let request = self.servers_request(Method::GET, " ").await?;
        let servers: Option<Vec<RunningServer>> = parse(&self.send(request).await?)?;
        Ok(servers.unwrap_or_default())
    }

    /// The running servers of a backend, by name. Far cheaper than the statistics. There are none
    /// if the worker lacks the backend, and this gives `None` if the API has no runtime socket.
    pub async fn running_servers(
        &self,
        backend: &str,
    ) -> Result<Option<HashMap<String, RunningServer>>, Error> {
        let request = self.servers_request(Method::GET, backend).await?;
        let servers: Option<Vec<RunningServer>> = match self.send(request).await {
            Err(error) if lacks_socket(&error) => return Ok(None),
            Err(Error::Api { status, message })
                if status == 404 || message.contains("Can't find backend") =>
            {
                None
            }
            reply => parse(&reply?)?,
        };
        let by_name = |server: RunningServer| (server.name.clone(), server);
        Ok(Some(servers.into_iter().flatten().map(by_name).collect()))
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

    /// Gives a running server this state, or marks it as down, or both. This needs no commit, so it
    /// is the quickest way. A server that does not run is passed over.
    pub async fn set_server_state(
        &self,
        (backend, server): (&str, &str),
        state: Option<AdminState>,
        is_down: bool,
    ) -> Result<(), Error> {
        let mut request = self.servers_request(Method::PUT, backend).await?;
        request.path.push(server.to_owned());
        let state = state.map(|state| ("admin_state", state.to_string()));
        let health = is_down.then(|| ("operational_state", "down".to_owned()));
        let body = serde_json::Value::from_iter(state.into_iter().chain(health));
        request.body = Some(("application/json", body.to_string()));
        match self.send(request).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Answers only once the timer's command is not running: the list of reloads is locked
    /// meanwhile.
    pub async fn reload_timer(&self) -> Result<ReloadTimer, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Record {
            id: String,
            status: String,
            reload_timestamp: u64,
        }
        let request = Request::new(Method::GET, &["reloads"]).slow();
        let records: Option<Vec<Record>> = parse(&self.send(request).await?)?;
        let records = records.unwrap_or_default();
        Ok(ReloadTimer {
            is_pending: records.iter().any(|it| it.status == "in_progress"),
            last_run: records
                .into_iter()
                .find(|it| it.status == "succeeded")
                .map(|it| (it.id, it.reload_timestamp)),
        })
    }

    async fn servers_request(&self, method: Method, backend: &str) -> Result<Request, Error> {
        Ok(if self.is_v2().await? {
            Request::new(method, &["runtime", "servers"]).query("backend", backend)
        } else {
            Request::new(method, &["runtime", "backends", backend, "servers"])
        })
    }
}
