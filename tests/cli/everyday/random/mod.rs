//! Random everyday edits of a whole site, under keep-alive traffic, with some applies killed.
//! Each edit is previewed first, and must then do what the preview has said.
//!
//! The seed chooses the edits and the kills, and not their timing. `cargo xtask edits` runs many
//! more.

mod site;
mod visitor;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;

use self::site::{Design, EDITS, Edit};
use self::visitor::{Expectation, Visitor};
use super::support::*;
use crate::plan::forecast::Forecast;

/// A reload starts a dead server as up for a moment, so its requests must be sent on. A worker that
/// stops must not close an idle connection under its client either.
const SHARED: &str = "  retries 20\n  option redispatch 1\n  option idle-close-on-response\n\n\
                      backend nothing\n  http-request return status 404\n";

/// What must hold while the site goes from `before` to `after`.
fn expectations(before: &Design, after: &Design) -> Vec<Expectation> {
    let staying = after
        .services
        .keys()
        .filter(|it| before.services.contains_key(*it));
    let services = staying.map(|key| (format!("/{key}"), &[200][..], Some(key.clone())));
    // A service that comes or goes may have no route, but it never has one without its guard.
    let private = |key: &String| {
        let stays = before.services.contains_key(key) && after.services.contains_key(key);
        let statuses: &[u16] = if stays { &[403] } else { &[403, 404] };
        (format!("/{key}?private"), statuses, None)
    };
    let keys = BTreeSet::from_iter(before.services.keys().chain(after.services.keys()));
    let guarded = keys.into_iter().map(private);
    services
        .chain(guarded)
        .chain([("/admin".into(), &[403][..], None)])
        .collect()
}

/// Starts an apply, and kills it just before its write number `count` reaches the API.
fn apply_and_kill(site: &Site, mut count: usize) -> Result<bool> {
    let planned = site.tf.run(&["plan", "-out=killed.plan"])?;
    ensure!(planned.code == 0, "{}", planned.text);
    let ((signal, signalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    site.proxy.set_fault(move |seen| {
        let is_write = seen.method != "GET" && count > 0;
        count -= usize::from(is_write);
        if is_write && count == 0 && signal.send(()).is_ok() {
            resumed.recv().ok();
        }
        None
    });
    let mut apply = spawn(&site.tf, &["apply", "killed.plan"])?;
    let mut is_killed = false;
    while !is_killed && apply.try_wait()?.is_none() {
        is_killed = signalled.recv_timeout(Duration::from_millis(20)).is_ok();
    }
    if is_killed {
        // Terraform damages its own state file if it is killed while it writes that.
        std::thread::sleep(Duration::from_millis(300));
        kill(apply)?;
    }
    drop(resume);
    site.proxy.set_fault(|_| None);
    Ok(is_killed)
}

/// Checks that the node has what `design` says, and nothing of what `before` had besides.
fn check_outcome(
    site: &Site,
    visitor: &mut Visitor,
    before: &Design,
    design: &Design,
) -> Result<()> {
    let mut all = expectations(design, design);
    let gone = before
        .services
        .keys()
        .filter(|it| !design.services.contains_key(*it));
    all.extend(gone.map(|key| (format!("/{key}"), &[404][..], None)));
    // A connection to the old worker may outlast the apply by one request.
    visitor.visit(&all[..1]);
    let wrong = visitor.visit(&all);
    ensure!(wrong.is_empty(), "afterwards: {wrong:?}");
    for service in design.services.values() {
        let wanted: BTreeSet<String> = service.machines.keys().cloned().collect();
        ensure!(
            site.running(&service.backend)? == wanted,
            "the servers of {}",
            service.backend
        );
    }
    let file = site.bed.file()?;
    ensure!(
        file.matches("\nbackend ").count() == design.services.len() + 1,
        "backends are left"
    );
    ensure!(
        file.matches("\nfrontend ").count() == 1,
        "frontends are left"
    );
    for mark in ["terraform_held", "terraform_pending", "terraform_retired"] {
        ensure!(!file.contains(mark), "{mark} is left");
    }
    let plan = site.tf.plan()?;
    ensure!(plan.is_empty(), "the plan is {plan:?}");
    Ok(())
}

#[test]
fn random_edits_lose_no_request_and_always_converge() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let steps = setting("HAPROXY_EDITS_STEPS", EDITS.len() as u64)? as usize;
    let mut random = Rng::with_seed(setting("HAPROXY_EDITS_SEED", 1)?);
    let site = Site::start(SHARED)?;
    let port = site.bed.free_port();
    let (mut design, mut visitor) = (Design::new(port, &mut random)?, Visitor::new(port));
    site.apply(design.hcl())?;

    let (mut made, mut kills, mut requests) = (BTreeMap::<Edit, usize>::new(), 0, 0);
    for step in 0..steps {
        let edit = EDITS.get(step).copied().or(random.choice(EDITS)).unwrap();
        let mut next = design.clone();
        next.edit(edit, &mut random)?;
        let kill_at =
            (edit != Edit::ReplaceWithDead && random.usize(..3) == 0).then(|| random.usize(1..5));
        let work = || -> Result<()> {
            site.tf.write(next.hcl())?;
            let forecast = Forecast::of(&site)?;
            if let Some(count) = kill_at {
                kills += usize::from(apply_and_kill(&site, count)?);
            }
            if edit == Edit::ReplaceWithDead {
                failure(&site.tf, &["apply", "-auto-approve"])?;
                site.tf.write(design.hcl())?;
            }
            site.tf.apply()?;
            match edit {
                // The preview cannot know that the new machines are dead.
                Edit::ReplaceWithDead => Ok(()),
                _ => forecast.compare(&site, kill_at.is_none()),
            }
        };
        let (result, wrong, count) = visitor.watch(&expectations(&design, &next), work);
        if edit != Edit::ReplaceWithDead {
            std::mem::swap(&mut design, &mut next);
        }
        let outcome = result.and_then(|()| {
            ensure!(wrong.is_empty(), "meanwhile: {wrong:?}");
            check_outcome(&site, &mut visitor, &next, &design)
        });
        let file = site.bed.file()?;
        outcome
            .with_context(|| format!("step {step}, {edit:?}, killed at {kill_at:?}:\n{file}"))?;
        *made.entry(edit).or_default() += 1;
        requests += count;
    }
    println!("{steps} steps, {kills} of them killed, {requests} requests: {made:?}");
    Ok(())
}
