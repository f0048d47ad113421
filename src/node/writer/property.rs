//! Random changes, conflicts and faults against a model of the API, on paused time.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use md5::{Digest, Md5};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::catalog::{BIND, SERVER};
use crate::config::edit::{Action, Change, Key};
use crate::config::grammar as line;
use crate::config::{Document, SectionId};
use crate::dataplane::{self, Fields, Reply, Request, Transport};
use crate::node::{Node, NodeSettings, Timeouts, Urgency};

/// `haproxy -c` refuses a line with this port, and HAProxy cannot start with the other.
const REFUSED_PORT: u16 = 666;
const TAKEN_PORT: u16 = 777;

/// The API as `ARCHITECTURE.md` describes it, with no runtime socket.
struct Model {
    random: fastrand::Rng,
    version: u64,
    memory: String,
    disk: String,
    /// What HAProxy runs, which is also the API's rollback copy.
    running: String,
    reload_queued: bool,
    transactions: HashMap<String, String>,
    foreign_servers: usize,
}

struct Api(Mutex<Model>);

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

impl Model {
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
        self.reload_queued = false;
        let complaint = self.complaint(&self.disk.clone(), TAKEN_PORT);
        match complaint {
            Some(_) => self.disk = self.running.clone(),
            None => self.running = self.disk.clone(),
        }
        complaint
    }

    /// Another client's commit, and the API's timer.
    fn meanwhile(&mut self) {
        if self.random.u8(..8) == 0 {
            self.foreign_servers += 1;
            let added = format!(
                "backend theirs\n  server t{} 127.0.0.1:1\n",
                self.foreign_servers
            );
            self.store(&self.memory.replace("backend theirs\n", &added));
            self.reload_queued = true;
        }
        if self.reload_queued && self.random.u8(..10) == 0 {
            self.reload();
        }
    }

    fn answer(&mut self, request: &Request) -> (u16, String) {
        let query = |name| {
            request
                .query
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.clone())
        };
        let error = |status, message: &str| (status, json!({ "message": message }).to_string());
        if query("version").is_some_and(|version| version != self.version.to_string()) {
            return error(409, "version mismatch");
        }
        let path = request.path.join("/");
        let id = self.random.u64(..).to_string();
        match (
            request.method.as_str(),
            path.trim_start_matches("v3/services/haproxy/"),
        ) {
            ("GET", "v3/info") => (200, json!({"api": {"version": "v3.2.0"}}).to_string()),
            ("GET", "configuration/raw") => (
                200,
                query("transaction_id")
                    .map_or(self.disk.clone(), |id| self.transactions[&id].clone()),
            ),
            ("POST", "transactions") => {
                self.transactions.insert(id.clone(), self.memory.clone());
                (201, json!({ "id": id }).to_string())
            }
            ("DELETE", _) => {
                self.transactions.remove(request.path.last().unwrap());
                (204, String::new())
            }
            ("POST", "configuration/raw") => {
                let text = rendered(&request.body.as_ref().unwrap().1, self.version);
                if let Some(complaint) = self.complaint(&text, REFUSED_PORT) {
                    self.transactions.insert(id.clone(), text);
                    return error(
                        400,
                        &format!("validation error: transactionId={id} \n{complaint}"),
                    );
                }
                self.store(&text);
                let stored = self.disk.clone();
                self.reload_queued |= query("skip_reload").is_none();
                match query("force_reload").and_then(|_| self.reload()) {
                    Some(complaint) => error(400, &format!("Reload failed:\n{complaint}")),
                    None => (202, stored),
                }
            }
            _ => error(500, "no runtime socket"),
        }
    }
}

impl Transport for Api {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, dataplane::Error>> {
        Box::pin(async move {
            let (delay, luck) = {
                let random = &mut self.0.lock().unwrap().random;
                (
                    random.u64(1..60),
                    if request.path.len() == 2 {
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

/// One resource's changes, one after the other. Gives the port that its state ends with.
async fn live_a_life(node: &Node, key: Key, mut random: fastrand::Rng) -> Option<u64> {
    let mut state = None;
    for _ in 0..random.usize(1..4) {
        tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
        let bad = if key.kind.can_fail_to_start && random.bool() {
            TAKEN_PORT
        } else {
            REFUSED_PORT
        };
        let port = if random.u8(..6) == 0 {
            bad
        } else {
            random.u16(1000..2000)
        };
        let fields = Fields::from_iter([
            ("address".into(), "127.0.0.1".into()),
            ("port".into(), port.into()),
        ]);
        let (action, wanted) = match state {
            None => (Action::Create(fields), Some(port)),
            Some(_) if random.bool() => (Action::Update(fields), Some(port)),
            Some(_) => (Action::Delete { force: false }, None),
        };
        let operation = node.begin();
        let result = operation
            .commit(
                vec![Change {
                    key: key.clone(),
                    action,
                }],
                Urgency::Eventually,
            )
            .await;
        let verdict = operation.finish().await;
        assert!(verdict.failure.is_none(), "{verdict:?}");
        let succeeded = result.is_ok() && verdict.undone.is_none();
        assert_eq!(
            succeeded,
            wanted != Some(bad),
            "{}: {result:?} {verdict:?}",
            key.place
        );
        if succeeded {
            state = wanted;
        }
    }
    state.map(u64::from)
}

async fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let text = rendered("frontend ours\nbackend ours\nbackend theirs\n", 1);
    let model = Model {
        random: random.fork(),
        version: 1,
        memory: text.clone(),
        disk: text.clone(),
        running: text,
        reload_queued: false,
        transactions: HashMap::new(),
        foreign_servers: 0,
    };
    let api = Arc::new(Api(Mutex::new(model)));
    let settings = NodeSettings {
        name: "model".into(),
        timeouts: Timeouts {
            apply: Duration::from_secs(300),
            start: Duration::ZERO,
        },
        login: None,
        is_one_of_several: false,
        stop: CancellationToken::new(),
    };
    let node = Node::start(api.clone(), settings);

    let keys: Vec<Key> = (0..random.usize(1..30))
        .map(|n| match random.u8(..5) {
            0 => Key::line(&BIND, &SectionId::new("frontend", "ours"), &format!("b{n}")),
            _ => Key::line(
                &SERVER,
                &SectionId::new("backend", "ours"),
                &format!("s{n}"),
            ),
        })
        .collect();
    let parallelism = random.usize(1..12);
    let lives = keys.iter().map(|key| {
        let life = live_a_life(&node, key.clone(), random.fork());
        async move { (key.place.to_string(), life.await) }
    });
    let acknowledged: BTreeMap<_, _> = futures_util::stream::iter(lives)
        .buffer_unordered(parallelism)
        .collect()
        .await;

    let model = api.0.lock().unwrap();
    for text in [&model.disk, &model.memory, &model.running] {
        let document = Document::parse(text);
        let port = |key: &Key| {
            line::read(key.kind, document.image(&key.place).first()?)
                .get("port")?
                .as_u64()
        };
        assert_eq!(
            keys.iter()
                .map(|key| (key.place.to_string(), port(key)))
                .collect::<BTreeMap<_, _>>(),
            acknowledged
        );
    }
    assert_eq!(model.disk, model.memory);
    assert_eq!(
        model.disk.matches("server t").count(),
        model.foreign_servers,
        "another client's commit was lost"
    );
}

#[tokio::test(start_paused = true)]
async fn every_acknowledged_change_is_live_and_no_refused_one_is() {
    for seed in 0..300 {
        eprintln!("seed {seed}");
        run(seed).await;
    }
}
