//! Random changes, conflicts and faults against a model of the API, on paused time.

mod model;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use self::model::{Api, Model, REFUSED_PORT, Reloads, TAKEN_PORT, servers_in};
use crate::agenda::{Agenda, Intent, Ticket};
use crate::catalog::{BACKEND, BIND, Fields, SERVER};
use crate::config::edit::{Action, Change, Key};
use crate::config::{Document, Extent, SectionId, grammar};
use crate::node::{Error, Node, NodeSettings, Timeouts, Urgency};

/// A section with children, which is destroyed with `force_destroy`.
const DOOMED: &str = "backend doomed\n  http-request deny\n  server d 127.0.0.1:2\n";

/// What one resource's state says after its changes.
struct Life {
    key: Key,
    /// Each port that the state has had, oldest first. There is none while the object does not
    /// exist.
    ports: Vec<Option<u64>>,
    /// One of its operations failed the apply on behalf of others.
    reported_failure: bool,
}

/// Makes one change as a resource would. Gives whether the state takes it, and whether the apply
/// fails for another reason.
async fn change(node: &Node, key: &Key, action: Action) -> (Result<(), Error>, bool) {
    let (mut operation, drainer) = (node.begin(), node.drainer());
    let result = match action {
        Action::Delete { .. } if key.place.is_child() => {
            let agenda = Agenda::new();
            let ticket = Ticket::begin(&agenda, Intent::default(), false);
            let removal = async {
                let mut leaving = drainer
                    .prepare_removal(
                        &mut operation,
                        &ticket,
                        vec![key.clone()],
                        Default::default(),
                        Duration::ZERO,
                    )
                    .await?
                    .unwrap();
                drainer
                    .delete(&mut operation, &mut leaving, Vec::new())
                    .await
            };
            removal.await
        }
        action => operation
            .commit(
                vec![Change {
                    key: key.clone(),
                    action,
                }],
                Urgency::Eventually,
            )
            .await
            .map(drop),
    };
    let verdict = operation.finish().await;
    (
        verdict.undone.map_or(result, Err),
        verdict.failure.is_some(),
    )
}

/// One resource's changes, one after the other.
async fn live_a_life(node: &Node, key: Key, reloads: Reloads, mut random: fastrand::Rng) -> Life {
    let is_section = !key.place.is_child();
    let mut life = Life {
        key,
        ports: vec![is_section.then_some(0)],
        reported_failure: false,
    };
    for _ in 0..if is_section { 1 } else { random.usize(1..4) } {
        tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
        let is_bind = life.key.kind.can_fail_to_start;
        let bad = if is_bind && random.bool() {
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
        let (action, wanted) = match life.ports.last().copied().flatten() {
            None => (Action::Create(fields), Some(port)),
            Some(_) if !is_section && random.bool() => (Action::Update(fields), Some(port)),
            Some(_) => (Action::Delete { force: true }, None),
        };
        let (result, reported_failure) = change(node, &life.key, action).await;
        life.reported_failure |= reported_failure;
        // A bind whose own reload fails cannot be told from one that is at fault.
        let may_fail_innocently =
            reloads == Reloads::FailAlways || (is_bind && reloads != Reloads::Work);
        match &result {
            Ok(()) => assert_ne!(wanted, Some(bad), "{} was taken", life.key.place),
            Err(error) => assert!(
                wanted == Some(bad) || may_fail_innocently,
                "{}: {error}",
                life.key.place
            ),
        }
        life.ports
            .extend(result.ok().map(|()| wanted.map(u64::from)));
    }
    life
}

fn port_in(text: &str, key: &Key) -> Option<u64> {
    let lines = Document::parse(text).image(&key.place);
    match key.place.is_child() {
        true => grammar::read(key.kind, lines.first()?)
            .get("port")?
            .as_u64(),
        false => lines.first().map(|_| 0),
    }
}

async fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let reloads = [
        Reloads::Work,
        Reloads::Work,
        Reloads::FailOnce(random.u64(..4)),
        Reloads::FailAlways,
    ][random.usize(..4)];
    let text = format!("frontend ours\n{DOOMED}backend ours\nbackend theirs\n");
    let api = Arc::new(Api(Mutex::new(Model::new(&text, reloads, random.fork()))));
    let settings = NodeSettings {
        name: "model".into(),
        timeouts: Timeouts {
            apply: Duration::from_secs(300),
            start: Duration::ZERO,
        },
        login: None,
        is_one_of_several: false,
        checks_routes: true,
        stop: CancellationToken::new(),
    };
    let node = Node::start(api.clone(), settings);

    let mut keys: Vec<Key> = (0..random.usize(1..30))
        .map(|n| match random.u8(..5) {
            0 => Key::line(&BIND, &SectionId::new("frontend", "ours"), &format!("b{n}")),
            _ => Key::line(
                &SERVER,
                &SectionId::new("backend", "ours"),
                &format!("s{n}"),
            ),
        })
        .collect();
    keys.insert(
        random.usize(..=keys.len()),
        Key::section(&BACKEND, "doomed"),
    );
    let parallelism = random.usize(1..12);
    let lives = keys
        .into_iter()
        .map(|key| live_a_life(&node, key, reloads, random.fork()));
    let lives: Vec<Life> = futures_util::stream::iter(lives)
        .buffer_unordered(parallelism)
        .collect()
        .await;

    let model = api.0.lock().unwrap();
    let has_failed = lives.iter().any(|life| life.reported_failure);
    assert!(
        !has_failed || reloads == Reloads::FailAlways,
        "the apply failed for no change of its own"
    );
    for Life { key, ports, .. } in &lives {
        let saved = port_in(&model.memory, key);
        // A failed apply may have taken out changes whose operations had ended, and says so.
        assert!(
            ports.last() == Some(&saved) || (has_failed && ports.contains(&saved)),
            "{}: {saved:?} after {ports:?}",
            key.place
        );
        if !key.place.takes_traffic() {
            assert_eq!(
                port_in(&model.loaded, key),
                saved,
                "{} is not live",
                key.place
            );
        }
    }
    let ours = |servers: model::Servers| {
        servers
            .into_iter()
            .filter(|((backend, _), _)| backend != "theirs")
            .collect::<Vec<_>>()
    };
    assert_eq!(ours(model.running.clone()), ours(servers_in(&model.memory)));
    let doomed = Document::parse(&model.memory)
        .image(&SectionId::new("backend", "doomed").place(Extent::WholeSection));
    assert!(
        doomed.is_empty() || doomed == DOOMED.lines().collect::<Vec<_>>(),
        "{doomed:?}"
    );
    // After our last commit, the timer's reload of the other writer's change may have failed.
    assert!(model.disk == model.memory || reloads != Reloads::Work);
    assert!(
        model
            .their_lines
            .iter()
            .all(|line| model.memory.contains(line))
    );
}

#[tokio::test(start_paused = true)]
async fn every_acknowledged_change_is_live_and_no_other_writer_loses_one() {
    for seed in 0..120 {
        eprintln!("seed {seed}");
        run(seed).await;
    }
}
