//! One HAProxy and its API, in a scratch directory.

mod helpers;
mod options;
mod programs;
mod reloader;
mod settings;
mod setup;
mod tls;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::helpers::Helpers;
pub use self::options::{COMMON_DIR, Options};
use self::programs::{Program, Programs};
use self::reloader::Reloader;
use self::settings::Settings;
pub use self::setup::{SETUP_VARIABLE, Setup};
use self::tls::Tls;
use crate::mutex::lock;
use crate::paths::MANAGED_FILE;
use crate::port::Port;
use crate::sockets::Sockets;
use crate::version::parse_version;
use crate::{Api, Kind, native};

/// A running HAProxy with a Data Plane API, of the kind that `Kind::choose` gives.
pub struct Bed {
    // Fields are dropped in this order, so the programs stop before their ports and files are given
    // up.
    programs: Mutex<Programs>,
    reloader: Option<Reloader>,
    _helpers: Helpers,
    setups: Vec<Setup>,
    own_reload_command: bool,
    api: Api,
    api_port: Port,
    api_host: IpAddr,
    api_socket: Option<PathBuf>,
    api_version: (u32, u32),
    haproxy_version: (u32, u32),
    reload_delay: u32,
    tls: Option<Tls>,
    sockets: Sockets,
    numbered_ports: Mutex<BTreeMap<usize, Port>>,
    free_ports: Mutex<Vec<Port>>,
    dir: TempDir,
}

impl Bed {
    /// Returns once HAProxy and the API both answer.
    pub fn start(options: Options) -> Result<Self> {
        let mut options = options.under(&Setup::from_env()?);
        let kind = Kind::choose()?;
        ensure!(
            kind != Kind::StandIn || !options.need_real_api(),
            "the stand-in lacks one of these options: check `needs_real_api` first"
        );
        ensure!(
            !options.own_reload_command || options.reload_command.is_none(),
            "`own_reload_command` and `reload_command` exclude each other"
        );
        // The name is short, since the path of a unix socket is limited to about 100 bytes.
        let dir = tempfile::Builder::new().prefix("bed").tempdir()?;
        let helpers = Helpers::start(&mut options, dir.path())?;
        let mut ports = BTreeMap::new();
        let config = options.write_files(dir.path(), |n| {
            ports.entry(n).or_insert_with(Port::reserve).number
        })?;

        let mut programs = Programs::start(kind, dir.path(), options.api_program.clone())?;
        let sockets = Sockets::new(dir.path());
        let has_stats_socket = config.contains(&format!("{}/s.sock", dir.path().display()));
        programs.wait_for(Program::Haproxy, || {
            sockets.is_ready(has_stats_socket).then_some(())
        })?;
        let haproxy_version = parse_version(&sockets.processes()?.version)?;

        let api_port = Port::reserve();
        let api_host = if options.ipv6 {
            Ipv6Addr::LOCALHOST.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let address = SocketAddr::new(api_host, api_port.number);
        let api_socket = options.unix_socket.then(|| dir.path().join("api.sock"));
        let tls = options.tls.then(|| Tls::create(dir.path())).transpose()?;
        // Through a master older than 2.7 the API cannot reload, and misreads runtime replies.
        let use_master = options.runtime_socket
            && options.reload_command.is_none()
            && !options.own_reload_command
            && !options.setups.contains(&Setup::Signal)
            && !options.setups.contains(&Setup::StateFile)
            && haproxy_version >= (2, 7)
            && (kind != Kind::Native || native::api_can_use_master(&programs.api_path()?));
        let reloader = (!use_master)
            .then(|| Reloader::start(dir.path(), &options.setups))
            .transpose()?;
        let settings = Settings {
            dir: dir.path(),
            options: &options,
            haproxy: &programs.haproxy_path()?,
            address,
            socket: api_socket.as_deref(),
            tls: tls.as_ref(),
            reload_command: options
                .reload_command
                .or(reloader.as_ref().map(|reloader| reloader.command.as_str())),
        };
        settings.write()?;
        programs.start_api(api_port.number, options.reload_delay)?;
        let (api, release) = programs.wait_for(Program::Api, || Api::detect(address))?;
        // A build from source may carry no release tag.
        let api_version = parse_version(&release).or_else(|_| {
            parse_version(
                api.specification()?["info"]["version"]
                    .as_str()
                    .unwrap_or_default(),
            )
        })?;

        Ok(Self {
            programs: Mutex::new(programs),
            reloader,
            _helpers: helpers,
            setups: options.setups,
            own_reload_command: options.own_reload_command,
            api,
            api_port,
            api_host,
            api_socket,
            api_version,
            haproxy_version,
            reload_delay: options.reload_delay,
            tls,
            sockets,
            numbered_ports: Mutex::new(ports),
            free_ports: Mutex::default(),
            dir,
        })
    }

    /// The API's address, with no path.
    pub fn url(&self) -> String {
        match (&self.api_socket, &self.tls) {
            (Some(socket), _) => format!("unix://{}", socket.display()),
            (None, Some(tls)) => format!(
                "https://{}",
                SocketAddr::new(self.api_host, tls.port.number)
            ),
            (None, None) => format!(
                "http://{}",
                SocketAddr::new(self.api_host, self.api_port.number)
            ),
        }
    }

    /// The PEM certificate of the CA that signed the API's, if `Options::tls` was set.
    pub fn ca_certificate(&self) -> Option<String> {
        self.tls.as_ref().map(|tls| tls.ca.pem())
    }

    /// A client's PEM certificate for `key`, from that same CA.
    pub fn sign_client(&self, key: &rcgen::KeyPair) -> Result<String> {
        self.tls
            .as_ref()
            .context("this bed has no TLS")?
            .sign_client(key)
    }

    /// A client for the API.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The port that `{port}` (1), `{port2}` (2) and so on stand for.
    pub fn port(&self, n: usize) -> u16 {
        lock(&self.numbered_ports)
            .entry(n)
            .or_insert_with(Port::reserve)
            .number
    }

    /// A new loopback port that nothing listens on, and that no other bed takes while this one
    /// lives.
    pub fn free_port(&self) -> u16 {
        let port = Port::reserve();
        let number = port.number;
        lock(&self.free_ports).push(port);
        number
    }

    /// The scratch directory, which has the same path for HAProxy and the API. It holds their logs
    /// too.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The API's major and minor version.
    pub fn api_version(&self) -> (u32, u32) {
        self.api_version
    }

    /// HAProxy's major and minor version.
    pub fn haproxy_version(&self) -> (u32, u32) {
        self.haproxy_version
    }

    /// Whether the bed has this set-up, by its options or by `HAPROXY_TEST_SETUP`.
    pub fn has(&self, setup: Setup) -> bool {
        self.setups.contains(&setup)
    }

    /// haproxy.cfg as it is on disk.
    pub fn file(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.dir().join(MANAGED_FILE))?)
    }

    /// Replaces haproxy.cfg as a hand edit would, with no reload. An API that watches the file
    /// reads it a moment later, and may then rewrite it.
    pub fn write_file(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        // A rename keeps the API's watcher from ever reading half a file.
        let draft = self.dir().join("hand-edit");
        std::fs::write(&draft, bytes)?;
        Ok(std::fs::rename(draft, self.dir().join(MANAGED_FILE))?)
    }

    /// Makes the API's next `count` reload commands exit 1 without touching HAProxy. A later call
    /// replaces the count, so 0 ends the failures.
    pub fn fail_next_reloads(&self, count: usize) -> Result<()> {
        let reloader = self.reloader.as_ref().filter(|_| self.own_reload_command);
        reloader
            .context("`fail_next_reloads` needs `Options::own_reload_command`")?
            .fail_next(count);
        Ok(())
    }

    /// Reloads HAProxy as an operator's `systemctl reload` would, so the API does not learn of it.
    /// The error of a failed reload is what HAProxy printed.
    pub fn reload_by_hand(&self) -> Result<()> {
        self.sockets.reload()
    }

    /// How often HAProxy has reloaded, failed attempts included.
    pub fn reloads(&self) -> Result<u64> {
        Ok(self.sockets.processes()?.reloads)
    }

    /// How many workers run, including the old ones that still have connections.
    pub fn workers(&self) -> Result<usize> {
        Ok(self.sockets.processes()?.workers)
    }

    /// The current worker's process id. Under Docker it is the container's, so only compare it.
    pub fn worker_pid(&self) -> Result<u32> {
        Ok(self.sockets.processes()?.worker)
    }

    /// Runs a runtime command, such as `show stat`, on the current worker.
    pub fn command(&self, command: &str) -> Result<String> {
        self.sockets.command(command)
    }

    /// The running servers of a backend by name, each with its `show stat` columns. The map is
    /// empty if there is no such backend.
    pub fn servers(&self, backend: &str) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        // Type 4 selects servers.
        let stats = self.command("show stat -1 4 -1")?;
        let table = stats
            .strip_prefix("# ")
            .with_context(|| format!("`show stat` answered: {stats}"))?;
        let mut servers = BTreeMap::new();
        for row in csv::Reader::from_reader(table.as_bytes()).deserialize() {
            let row: BTreeMap<String, String> = row?;
            if row["pxname"] == backend {
                servers.insert(row["svname"].clone(), row);
            }
        }
        Ok(servers)
    }

    /// Kills the API. HAProxy runs on.
    pub fn stop_api(&self) -> Result<()> {
        lock(&self.programs).stop_api()?;
        // A killed API leaves its socket behind, and would not start again over it.
        Ok(self
            .api_socket
            .iter()
            .filter(|socket| socket.exists())
            .try_for_each(std::fs::remove_file)?)
    }

    /// Kills HAProxy, with its workers.
    pub fn stop_haproxy(&self) -> Result<()> {
        lock(&self.programs).stop_haproxy()
    }

    /// Starts HAProxy again on its file, unless it is running, and waits until it answers on its
    /// stats socket.
    pub fn start_haproxy(&self) -> Result<()> {
        let mut programs = lock(&self.programs);
        programs.start_haproxy()?;
        programs.wait_for(Program::Haproxy, || {
            self.sockets.is_ready(true).then_some(())
        })
    }

    /// Starts the API again on the same port, and waits until it answers.
    pub fn start_api(&self) -> Result<()> {
        let mut programs = lock(&self.programs);
        programs.start_api(self.api_port.number, self.reload_delay)?;
        programs
            .wait_for(Program::Api, || {
                Api::detect((self.api_host, self.api_port.number).into())
            })
            .map(drop)
    }
}
