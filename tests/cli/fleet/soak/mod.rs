//! Three nodes, two states, steady traffic and random applies, with nodes killed and replies lost.
//!
//! The seed chooses the changes and the faults, and not their timing. `cargo xtask soak` runs many
//! more.

mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;

use self::tenant::Tenant;
use super::Node;
use crate::lifecycle;
use crate::support::*;

const NODES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    None,
    LostReplies,
    /// The API is killed, and is back before the applies give up.
    ApiRestarts,
    /// The API is killed, and stays down until they have.
    ApiDies,
    /// HAProxy is killed too.
    MachineDies,
}

/// In this order, so that a short run meets each.
const TROUBLES: [Trouble; 5] = [
    Trouble::None,
    Trouble::ApiDies,
    Trouble::LostReplies,
    Trouble::MachineDies,
    Trouble::ApiRestarts,
];

/// Applies both states at once while `victim` is in trouble. Gives the errors.
fn apply_both(
    tenants: &mut [Tenant],
    victim: &Node,
    trouble: Trouble,
    random: &mut Rng,
) -> Result<Vec<String>> {
    let (mut dice, mut countdown, delay) = (random.fork(), random.usize(1..8), random.u64(..40));
    let (kill, signal) = mpsc::channel();
    victim.proxy.set_fault(move |seen| match trouble {
        Trouble::None => None,
        Trouble::LostReplies => [Fault::LoseReply, Fault::CutReply, Fault::LoseRequest]
            .get(dice.usize(..20))
            .cloned(),
        _ => {
            countdown -= usize::from(seen.method != "GET" && countdown > 0);
            (countdown == 0).then(|| kill.send(()).ok());
            None
        }
    });
    std::thread::scope(|scope| {
        let killer = scope.spawn(move || -> Result<()> {
            if signal.recv().is_err() {
                return Ok(());
            }
            // Anywhere in that request, or just after it.
            std::thread::sleep(Duration::from_millis(delay));
            victim.bed.stop_api()?;
            match trouble {
                Trouble::ApiRestarts => victim.bed.start_api(),
                Trouble::MachineDies => victim.bed.stop_haproxy(),
                _ => Ok(()),
            }
        });
        let applies: Vec<_> = tenants
            .iter_mut()
            .map(|tenant| scope.spawn(|| tenant.apply()))
            .collect();
        let errors = applies
            .into_iter()
            .filter_map(|apply| apply.join().unwrap().err())
            .map(|error| error.to_string());
        let errors = errors.collect();
        victim.come_back();
        killer.join().unwrap()?;
        victim.bed.start_haproxy()?;
        victim.bed.start_api()?;
        Ok(errors)
    })
}

/// Every node runs just what is configured, in one order.
fn assert_converged(nodes: &[Node], tenants: &[Tenant]) -> Result<()> {
    for tenant in tenants {
        assert_eq!(
            tenant.tf.plan()?,
            BTreeMap::new(),
            "{}",
            tenant.tf.run(&["plan"])?.stdout
        );
    }
    let mut orders = BTreeSet::new();
    for Node { bed, .. } in nodes {
        let mut servers = bed.servers("shop")?;
        servers.remove("steady");
        let servers = servers
            .into_iter()
            .map(|(name, row)| [name, row["addr"].clone(), row["uweight"].clone()]);
        assert_eq!(
            BTreeSet::from_iter(servers),
            tenants.iter().flat_map(Tenant::servers).collect()
        );

        let reply = exchange(bed.port(1), "/", "")?;
        let headers: Vec<_> = reply
            .lines()
            .filter_map(|line| line.strip_prefix("x-soak: "))
            .map(str::to_owned)
            .collect();
        let mut expected: Vec<_> = tenants.iter().flat_map(Tenant::headers).collect();
        let mut sorted = headers.clone();
        sorted.sort();
        expected.sort();
        assert_eq!(sorted, expected);

        let file = bed.file()?;
        let names = file
            .lines()
            .filter_map(|line| line.strip_prefix("  server ")?.split(' ').next())
            .map(str::to_owned);
        orders.insert((headers, names.collect::<Vec<_>>()));
        tenants
            .iter()
            .try_for_each(|tenant| tenant.assert_on(bed))?;
        assert_eq!(bed.api().open_transactions()?, 0);
    }
    assert_eq!(orders.len(), 1, "{orders:#?}");
    Ok(())
}

#[test]
fn random_applies_converge_and_lose_no_request() -> Result<()> {
    real_api_only!();
    let (applies, seed) = (
        setting("HAPROXY_SOAK_APPLIES", 10)?,
        setting("HAPROXY_SOAK_SEED", 1)?,
    );
    let mut random = Rng::with_seed(seed);
    let steady = Machine::start("up")?;
    let (cases, mut options) = lifecycle::setting([0, 1].map(|at| Options::default().as_node(at)))?;
    options.config = options.config.replace(
        "backend shop\n",
        &format!("{SHOP}  server steady 127.0.0.1:{}\n", steady.port()),
    );
    let nodes = (0..NODES).map(|at| {
        Node::start(Options {
            reload_delay: 2,
            ..options.clone().as_node(at)
        })
    });
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    nodes
        .iter()
        .try_for_each(|node| lifecycle::write_files(&node.bed))?;

    let urls: Vec<String> = nodes.iter().map(|node| node.proxy.url()).collect();
    let provider =
        format!("provider \"haproxy\" {{\n urls = {urls:?}\n apply_timeout = \"8s\"\n}}\n");
    // The table's own server would have no machine behind it.
    let cases: Vec<_> = cases
        .into_iter()
        .filter(|case| case.kind != "server")
        .collect();
    let mut tenants = Vec::new();
    for (at, name) in ["a", "b"].into_iter().enumerate() {
        let tf = workspace(&urls[0])?;
        // The faults are meant for the apply's writes.
        tf.skip_plan_check();
        std::fs::write(tf.dir().join("provider.tf"), &provider)?;
        let own = cases
            .iter()
            .skip(at)
            .step_by(2)
            .map(|case| (*case, nodes[0].bed.free_port()));
        tenants.push(Tenant::new(name, own.collect(), tf));
    }

    let (mut served, mut failed_applies) = (0, BTreeMap::new());
    for (round, trouble) in (0..applies.div_ceil(2)).zip(TROUBLES.into_iter().cycle()) {
        let victim = random.usize(..NODES);
        eprintln!("seed {seed}, round {round}: {trouble:?} on node {victim}");
        let stays_up = nodes
            .iter()
            .enumerate()
            .filter(|(at, _)| trouble != Trouble::MachineDies || *at != victim);
        let loads: Vec<_> = stays_up
            .map(|(_, node)| Load::start(node.bed.port(1), &["/", "/slow?ms=200"], 2))
            .collect();
        tenants
            .iter_mut()
            .try_for_each(|tenant| tenant.change(&mut random))?;

        let errors = apply_both(&mut tenants, &nodes[victim], trouble, &mut random)?;
        for error in &errors {
            eprintln!("{error}");
            assert_ne!(trouble, Trouble::None);
            assert_contains(error, &[&format!("Node {}:", urls[victim])]);
        }
        *failed_applies.entry(trouble).or_insert(0) += errors.len();
        for tenant in tenants.iter_mut().filter(|_| !errors.is_empty()) {
            assert!(!tenant.tf.plan()?.values().any(|action| action == "replace"));
            tenant.apply()?;
        }
        assert_converged(&nodes, &tenants)?;
        for report in loads.into_iter().map(Load::stop) {
            assert!(
                report.failed.is_empty() && report.ok > 0,
                "{:?}",
                report.failed
            );
            served += report.ok;
        }
    }
    eprintln!(
        "{applies} applies, {served} requests and none lost. Applies that failed and were repeated: {failed_applies:?}"
    );
    Ok(())
}
