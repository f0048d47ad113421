//! A model of the Data Plane API and its HAProxy, with a second writer and an unreliable network.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use md5::{Digest, Md5};
use serde_json::{Value as Json, json};

use crate::catalog::SERVER;
use crate::config::{Document, grammar};
use crate::dataplane::{self, Reply, Request, Transport, Upload};

/// `haproxy -c` refuses a line with this port.
pub const REFUSED_PORT: u16 = 666;
/// HAProxy cannot start with a line that has this port.
pub const TAKEN_PORT: u16 = 777;

/// How the reload command behaves on a file that HAProxy could load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reloads {
    Work,
    /// It fails when it is run for this time, counted from 0.
    FailOnce(u64),
    FailAlways,
}

/// The port and the weight of each running server, by its backend and its name.
pub type Servers = BTreeMap<(String, String), (u64, u64)>;

pub struct Model {
    random: fastrand::Rng,
    reloads: Reloads,
    has_socket: bool,
    version: u64,
    pub memory: String,
    pub disk: String,
    /// The file that the worker loaded, which is also the API's rollback copy.
    pub loaded: String,
    pub running: Servers,
    reload_count: u64,
    is_reload_queued: bool,
    transactions: HashMap<String, String>,
    /// The second writer's lines. Every file that we post must have them all.
    pub their_lines: BTreeSet<String>,
    /// The lines that it has removed. No file that we post may have one.
    pub their_removals: BTreeSet<String>,
}

pub struct Api(pub Mutex<Model>);

fn rendered(text: &str, version: u64) -> String {
    let body: String = text
        .lines()
        .filter(|line| !line.starts_with("# _"))
        .flat_map(|line| [line, "\n"])
        .collect();
    let rest = format!("# _version={version}\n{body}");
    format!(
        "# _md5hash={:032x}\n{rest}",
        u128::from_be_bytes(Md5::digest(&rest).into())
    )
}

/// The servers that HAProxy runs once it has loaded `text`.
pub fn servers_in(text: &str) -> Servers {
    let mut servers = Servers::new();
    for section in Document::parse(text).sections() {
        for (name, line) in section.named_lines("server") {
            let fields = grammar::read(&SERVER, line);
            let number = |key| fields.get(key).and_then(Json::as_u64).unwrap_or(1);
            servers.insert(
                (section.id.name.clone(), name.to_owned()),
                (number("port"), number("weight")),
            );
        }
    }
    servers
}

impl Model {
    pub fn new(text: &str, reloads: Reloads, mut random: fastrand::Rng) -> Model {
        let text = rendered(text, 1);
        Model {
            has_socket: random.u8(..4) > 0,
            random,
            reloads,
            version: 1,
            running: servers_in(&text),
            memory: text.clone(),
            disk: text.clone(),
            loaded: text,
            reload_count: 0,
            is_reload_queued: false,
            transactions: HashMap::new(),
            their_lines: BTreeSet::new(),
            their_removals: BTreeSet::new(),
        }
    }

    fn store(&mut self, text: &str) {
        self.version += 1;
        self.memory = rendered(text, self.version);
        self.disk = self.memory.clone();
    }

    /// Where `port` is in `text`, as HAProxy would say it. Some of its messages name no line.
    fn complaint(&mut self, text: &str, port: u16) -> Option<String> {
        let number = 1 + text
            .lines()
            .position(|line| line.contains(&format!(":{port}")))?;
        Some(if self.random.bool() {
            format!("msg=\"[/etc/haproxy.cfg:{number}] no\"")
        } else {
            "msg=\"no\"".into()
        })
    }

    fn reload(&mut self) -> Option<String> {
        let command_fails =
            [Reloads::FailAlways, Reloads::FailOnce(self.reload_count)].contains(&self.reloads);
        self.reload_count += 1;
        self.is_reload_queued = false;
        let complaint = if command_fails {
            Some("exit status 1".into())
        } else {
            self.complaint(&self.disk.clone(), TAKEN_PORT)
        };
        match complaint {
            Some(_) => self.disk = self.loaded.clone(),
            None => (self.loaded, self.running) = (self.disk.clone(), servers_in(&self.disk)),
        }
        complaint
    }

    /// What the second writer and the API's timer do between two of our requests.
    fn meanwhile(&mut self) {
        let number = self.version;
        match self.random.u8(..24) {
            0 | 1 => {
                self.add_theirs(
                    "backend theirs\n",
                    format!("  server t{number} 127.0.0.1:1\n"),
                );
                self.is_reload_queued = true;
            }
            // These three need no reload, or get theirs by hand, so the rollback copy never has
            // them.
            2 => self.add_theirs(
                "frontend ours\n",
                format!("  http-request deny if {{ path /{number} }}\n"),
            ),
            3 => {
                if let Some(line) = self.their_lines.pop_last() {
                    self.store(&self.memory.replace(&line, ""));
                    self.their_removals.insert(line);
                }
            }
            4 => self.add_theirs("backend theirs\n", format!("  # note {number}\n")),
            _ => {}
        }
        if self.is_reload_queued && self.random.u8(..10) == 0 {
            self.reload();
        }
    }

    fn add_theirs(&mut self, header: &str, line: String) {
        self.store(&self.memory.replace(header, &format!("{header}{line}")));
        self.their_lines.insert(line);
    }

    fn run(&mut self, actions: &str) -> bool {
        actions.split(';').all(|action| {
            let words: Vec<&str> = action.split(' ').collect();
            let Some(server) = self
                .running
                .get_mut(&(words[1].to_owned(), words[2].to_owned()))
            else {
                return false;
            };
            match words[0] {
                "SetServerAddr" => server.0 = words[4].parse().unwrap(),
                "SetServerWeight" => server.1 = words[3].parse().unwrap(),
                other => panic!("the model has no {other}"),
            }
            true
        })
    }

    fn commit(&mut self, request: &Request, has: impl Fn(&str) -> bool) -> (u16, String) {
        let Some(Upload::Plain(file)) = &request.upload else {
            panic!("a commit has no file");
        };
        let text = rendered(std::str::from_utf8(file).unwrap(), self.version);
        assert!(
            self.their_lines.iter().all(|line| text.contains(line)),
            "another writer's line is missing from\n{text}"
        );
        assert!(
            !self.their_removals.iter().any(|line| text.contains(line)),
            "a removed line is back in\n{text}"
        );
        if let Some(complaint) = self.complaint(&text, REFUSED_PORT) {
            let id = self.random.u64(..).to_string();
            self.transactions.insert(id.clone(), text);
            return failure(
                400,
                &format!("validation error: transactionId={id} \n{complaint}"),
            );
        }
        self.store(&text);
        let stored = self.disk.clone();
        self.is_reload_queued |= !has("skip_reload");
        if request
            .runtime_actions
            .as_ref()
            .is_some_and(|actions| !self.run(actions))
        {
            return failure(500, "cannot execute the command");
        }
        match has("force_reload").then(|| self.reload()).flatten() {
            Some(complaint) => failure(400, &format!("Reload failed:\n{complaint}")),
            None => (202, stored),
        }
    }

    fn answer(&mut self, request: &Request) -> (u16, String) {
        let query = |name: &str| {
            request
                .query
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.clone())
        };
        if query("version").is_some_and(|version| version != self.version.to_string()) {
            return failure(409, "version mismatch");
        }
        let path: Vec<&str> = request.path.iter().skip(3).map(String::as_str).collect();
        let body = match (request.method.as_str(), path.as_slice()) {
            ("GET", []) => json!({"api": {"version": "v3.2.0"}}),
            ("GET", ["configuration", "raw"]) => {
                return (
                    200,
                    query("transaction_id")
                        .map_or(self.disk.clone(), |id| self.transactions[&id].clone()),
                );
            }
            ("POST", ["configuration", "raw"]) => {
                return self.commit(request, |name| query(name).is_some());
            }
            ("POST", ["transactions"]) => {
                let id = self.random.u64(..).to_string();
                self.transactions.insert(id.clone(), self.memory.clone());
                json!({ "id": id })
            }
            ("DELETE", ["transactions", id]) => json!(self.transactions.remove(*id).is_some()),
            ("GET", ["transactions" | "reloads"]) => json!([]),
            _ if !self.has_socket => return failure(500, "runtime: option is not available"),
            ("GET", ["runtime", "info"]) => {
                let pid = u128::from_be_bytes(Md5::digest(&self.loaded).into()) as u32;
                json!({"info": {"pid": pid, "uptime": 100}})
            }
            ("GET", ["stats", "native"]) => {
                let row = |((backend, name), (_, weight)): (&(String, String), &(u64, u64))| json!({"backend_name": backend, "name": name, "stats": {"status": "no check", "weight": weight}});
                json!({"stats": self.running.iter().map(row).collect::<Vec<_>>()})
            }
            ("GET", ["runtime", "backends", wanted, "servers"]) => {
                let own = self
                    .running
                    .iter()
                    .filter(|((backend, _), _)| backend == wanted);
                own.map(|((_, name), (port, _))| json!({"name": name, "address": "127.0.0.1", "port": port})).collect()
            }
            ("DELETE", ["runtime", "backends", backend, "servers", name]) => {
                json!(
                    self.running
                        .remove(&(backend.to_string(), name.to_string()))
                        .is_some()
                )
            }
            other => panic!("the model has no {other:?}"),
        };
        (200, body.to_string())
    }
}

fn failure(status: u16, message: &str) -> (u16, String) {
    (status, json!({ "message": message }).to_string())
}

impl Transport for Api {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, dataplane::Error>> {
        Box::pin(async move {
            let is_first_contact = request.path.len() == 2;
            let (delay, luck) = {
                let random = &mut self.0.lock().unwrap().random;
                (
                    random.u64(1..60),
                    if is_first_contact {
                        99
                    } else {
                        random.u8(..25)
                    },
                )
            };
            tokio::time::sleep(Duration::from_millis(delay)).await;
            let mut model = self.0.lock().unwrap();
            model.meanwhile();
            if luck == 0 {
                return Err(dataplane::Error::Gateway(503));
            }
            let (status, body) = model.answer(&request);
            if luck == 1 {
                return Err(dataplane::Error::CutShort("lost".into()));
            }
            Ok(Reply {
                status,
                version: Some(model.version),
                body: body.into_bytes(),
            })
        })
    }
}
