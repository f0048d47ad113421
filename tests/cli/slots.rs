//! A pool with `slots` gains and loses servers with no reload and no lost request.

use std::time::{Duration, Instant};

use crate::support::*;

const ADDRESS: &str = "haproxy_servers.web";

/// A checked pool in `shop`. Each entry is its key, its port and further attributes.
pub fn pool(entries: &[(&str, u16, &str)], more: &str) -> String {
    let entry = |(key, port, own): &(&str, u16, &str)| {
        let address = match own.contains("address") {
            true => "",
            false => "address = \"127.0.0.1\",",
        };
        format!("{key} = {{ {address} port = {port}, check = true, {own} }}\n")
    };
    let entries = String::from_iter(entries.iter().map(entry));
    format!(
        "resource \"haproxy_servers\" \"web\" {{\nparent_name = \"shop\"\noptions = {{ inter = 300 }}\n\
         servers = {{\n{entries}}}\n{more}\n}}\n"
    )
}

/// The port of each running server of `shop` in the order of their names, or `None` for one in
/// maintenance.
pub fn occupants(bed: &Bed) -> Vec<Option<u16>> {
    let rows = bed.servers("shop").unwrap().into_values();
    rows.map(|row| {
        let port = row["addr"].rsplit(':').next()?.parse().ok();
        port.filter(|_| row["status"] != "MAINT")
    })
    .collect()
}

/// A site without retries, so that each request to a dead server is seen to fail.
fn site_with(lines: &str) -> Result<Site> {
    Site::start(&format!("{SHOP}  retries 0\n  {lines}\n"))
}

fn machines<const N: usize>() -> ([Machine; N], [u16; N]) {
    let machines = std::array::from_fn(|n| Machine::start(format!("m{n}")).unwrap());
    let ports = machines.each_ref().map(Machine::port);
    (machines, ports)
}

/// Starts traffic, and returns once it has reached `machine`.
fn load_on(site: &Site, machine: &Machine) -> Load {
    let before = machine.requests();
    let load = Load::start(site.bed.port(1), &["/", "/slow?ms=40"], 2);
    wait_until("there is traffic", || machine.requests() > before);
    load
}

#[track_caller]
fn assert_none_lost(load: Load) {
    let report = load.stop();
    assert!(report.failed.is_empty() && report.ok > 0, "{report:?}");
}

fn slot_names(site: &Site) -> Result<Value> {
    Ok(site.tf.state()?[ADDRESS]["slot_names"].clone())
}

#[test]
fn a_deploy_needs_no_reload_and_ends_with_the_last_request() -> Result<()> {
    real_api_only!();
    const DRAIN: Duration = Duration::from_secs(12);
    let site = site_with("default-server weight 3")?;
    let ([old_a, old_b, _c, _d], [a, b, c, d]) = machines();
    let more = "slots = 4\ndrain_timeout = \"12s\"";
    site.assert_one_reload(pool(&[("a", a, ""), ("b", b, "")], more));
    let (reloaded_at, reloads) = (Instant::now(), site.bed.reloads()?);
    assert_eq!(occupants(&site.bed), [Some(a), Some(b), None, None]);
    let load = load_on(&site, &old_a);

    // A dead machine gets no request, and the old ones stay, with a health wait or without.
    let dead = [("x", site.bed.free_port(), "")];
    let waits = format!("{more}\nwait_for_healthy_timeout = \"2s\"");
    assert_contains(&site.refused(pool(&dead, &waits))?, &["was not healthy"]);
    assert_contains(
        &site.refused(pool(&dead, &more.replace("12s", "2s")))?,
        &["slot3"],
    );
    assert_eq!(occupants(&site.bed), [Some(a), Some(b), None, None]);

    // The worker before the last reload counts as busy for one `drain_timeout`.
    std::thread::sleep(DRAIN.saturating_sub(reloaded_at.elapsed()));
    let (port, start) = (site.bed.port(1), Instant::now());
    let slow = std::thread::spawn(move || http_get(port, "/slow?ms=4000"));
    site.apply(pool(&[("c", c, ""), ("d", d, "weight = 9")], &waits))?;
    // Under an agent, a new entry costs a reload.
    let (took, has_agent) = (start.elapsed(), site.bed.has(Setup::Agent));
    assert!(took < DRAIN || has_agent, "{took:?}");
    old_a.stop();
    old_b.stop();
    assert_eq!(slow.join().unwrap()?.0, 200);
    assert_eq!(occupants(&site.bed), [None, None, Some(c), Some(d)]);

    // A slot that is taken again still shows its last entry's good check, and had weight 0.
    let late_port = site.bed.free_port();
    let last = [("c", c, ""), ("d", d, "weight = 9"), ("e", late_port, "")];
    assert_contains(&site.refused(pool(&last, &waits))?, &["was not healthy"]);
    site.apply(pool(&last, more))?;
    assert_eq!(site.stat("slot1", "status")?, "DOWN");
    let late = Machine::start_at("late", "127.0.0.1", late_port)?;
    wait_until("it serves", || late.requests() > 0);
    let weights = ["slot1", "slot3", "slot4"].map(|name| site.stat(name, "uweight").unwrap());
    assert_eq!(weights, ["3", "3", "9"]);

    assert_none_lost(load);
    if !has_agent {
        assert_eq!(site.bed.reloads()?, reloads);
    }
    assert_eq!(
        slot_names(&site)?,
        json!({"c": "slot3", "d": "slot4", "e": "slot1"})
    );
    site.bed.reload_by_hand()?;
    site.assert_plan(&[]);
    assert_eq!(
        occupants(&site.bed),
        [Some(late_port), None, Some(c), Some(d)]
    );
    Ok(())
}

#[test]
fn slots_are_turned_on_renamed_and_turned_off_under_traffic() -> Result<()> {
    real_api_only!();
    let site = site_with("")?;
    let ([first, _second], [a, b]) = machines();
    let with = |more| {
        pool(
            &[("a", a, ""), ("b", b, "")],
            &format!("drain_timeout = \"1s\"\n{more}"),
        )
    };
    site.apply(with(""))?;
    let load = load_on(&site, &first);
    let steps: [(&str, &[&str]); 3] = [
        ("slots = 3", &["slot1", "slot2", "slot3"]),
        ("slots = 2\nslot_prefix = \"web\"", &["web1", "web2"]),
        ("", &["a", "b"]),
    ];
    for (more, names) in steps {
        site.assert_one_reload(with(more));
        assert_eq!(Vec::from_iter(site.running("shop")?), names);
        site.assert_plan(&[]);
    }
    assert_none_lost(load);
    assert_eq!(slot_names(&site)?, Value::Null);
    assert!(!site.bed.file()?.contains("terraform_slot"));
    Ok(())
}

#[test]
fn only_running_out_or_a_fixed_setting_costs_a_reload() -> Result<()> {
    real_api_only!();
    let site = site_with("balance source\n  default-server slowstart 20s")?;
    let ([first, _second], [a, b]) = machines();
    let with = |others: &[(&str, u16, &str)]| {
        let entries = [&[("a", a, "")], others].concat();
        pool(
            &entries,
            "slots = 2\ndrain_timeout = \"1s\"\nexclusive = true",
        )
    };
    site.apply(with(&[]))?;
    let load = load_on(&site, &first);
    site.assert_weights_change(with(&[("b", b, "")]));
    site.assert_one_reload(with(&[("b", b, ""), ("c", b, "")]));
    assert_eq!(occupants(&site.bed), [Some(a), Some(b), Some(b), None]);

    let host = (
        "host",
        b,
        "address = \"localhost\", options = { init_addr = \"libc\" }",
    );
    site.assert_one_reload(with(&[host]));
    site.assert_one_reload(with(&[host, ("spare", b, "backup = true")]));
    assert_eq!(site.stat("slot2", "bck")?, "1");
    assert_eq!(site.reloads_for(with(&[]))?, 0);
    assert!(!site.bed.file()?.contains("localhost"));

    // The slots that those two have left need a reload, so they are taken last.
    site.assert_weights_change(with(&[("d", b, "")]));
    assert_eq!(slot_names(&site)?["d"], "slot3");
    site.assert_one_reload(with(&[("d", b, ""), ("e", b, "")]));
    assert_eq!(site.stat("slot2", "bck")?, "0");
    site.assert_weights_change(with(&[("d", b, ""), ("e", b, ""), ("f", b, "")]));
    assert_eq!(occupants(&site.bed), [Some(a), Some(b), Some(b), Some(b)]);
    assert_none_lost(load);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn drift_is_mended_and_an_import_finds_the_keys() -> Result<()> {
    real_api_only!();
    let site = site_with("server other 127.0.0.1:9")?;
    let hcl = pool(&[("a", 11, ""), ("b", 12, "")], "slots = 4");
    site.apply(&hcl)?;
    let line_of = |name: &str| {
        let file = site.bed.file().unwrap();
        let line = file.lines().find(|line| line.contains(name));
        line.unwrap().to_owned()
    };
    site.replace_in_file(&line_of("slot1 "), "")?;
    site.replace_in_file("127.0.0.1:12 ", "127.0.0.1:13 ")?;
    site.replace_in_file(
        &line_of("slot3 "),
        &line_of("slot3 ").replace(" disabled", ""),
    )?;
    site.assert_plan(&[(ADDRESS, "update")]);
    site.tf.apply()?;
    assert_eq!(
        occupants(&site.bed),
        [Some(9), None, Some(12), None, Some(11)]
    );
    let (_machine, [port]) = machines();
    let fill = format!("set server shop/slot1 addr 127.0.0.1 port {port}");
    site.bed
        .command(&format!("{fill}; set server shop/slot1 state ready"))?;
    site.assert_plan(&[(ADDRESS, "update")]);
    site.tf.apply()?;
    assert_eq!(site.stat("slot1", "status")?, "MAINT");

    let rival = workspace(&site.bed.url())?;
    rival.write(pool(&[("z", 14, "")], "slots = 2"))?;
    let refusal = failure(&rival, &["apply", "-auto-approve"])?;
    assert_contains(&refusal, &["cannot share a `slot_prefix`"]);

    let reloads = site.bed.reloads()?;
    rival.write(&hcl)?;
    assert_eq!(
        rival.run(&["import", ADDRESS, "backend/shop/slot*"])?.code,
        0
    );
    rival.apply()?;
    assert_eq!(rival.state()?[ADDRESS], site.tf.state()?[ADDRESS]);
    rival.destroy()?;
    assert_eq!(occupants(&site.bed), [Some(9)]);
    assert_eq!(site.bed.reloads()?, reloads);
    Ok(())
}

#[test]
fn the_next_apply_finishes_or_takes_back_what_a_killed_one_began() -> Result<()> {
    real_api_only!();
    let site = site_with("")?;
    let ([first, _second], [a, b]) = machines();
    let with =
        |entry, more: &str, drain| pool(&[entry], &format!("{more}\ndrain_timeout = \"{drain}\""));
    // The reload before it hides sessions, so this apply stays in its drain.
    let kill_in_drain = |hcl: String| {
        site.tf.write(hcl)?;
        let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
        let is_draining = || site.bed.file().is_ok_and(|it| it.contains("\"weight\":"));
        wait_until("it drains", is_draining);
        kill(apply)
    };
    site.apply(with(("a", a, ""), "", "1s"))?;
    let load = load_on(&site, &first);

    kill_in_drain(with(("a", a, ""), "slots = 2", "5m"))?;
    site.apply(with(("a", a, ""), "slots = 2", "1s"))?;
    assert_eq!(occupants(&site.bed), [Some(a), None]);

    kill_in_drain(with(("b", b, ""), "slots = 2", "5m"))?;
    site.apply(with(("b", b, ""), "slots = 2", "1s"))?;
    assert_eq!(occupants(&site.bed), [None, Some(b)]);

    kill_in_drain(with(("b", b, ""), "", "5m"))?;
    site.apply(with(("b", b, ""), "slots = 2", "1s"))?;
    assert_eq!(occupants(&site.bed), [None, Some(b)]);
    assert_none_lost(load);
    site.assert_plan(&[]);
    let file = site.bed.file()?;
    assert!(
        !file.contains("terraform_held") && !file.contains("terraform_pending"),
        "{file}"
    );
    Ok(())
}

#[test]
fn a_new_label_and_unknown_keys_keep_the_pool_serving() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = site_with("")?;
    let ([first, _second], [a, b]) = machines();
    let more = "slots = 3\ndrain_timeout = \"1s\"";
    site.apply(pool(&[("a", a, "")], more))?;
    let (load, reloads) = (load_on(&site, &first), site.bed.reloads()?);
    let relabel = |hcl: String| hcl.replace("\"web\"", "\"app\"");
    site.apply(relabel(pool(&[("a", a, "")], more)))?;
    assert_eq!(occupants(&site.bed), [Some(a), None, None]);

    let machine = "resource \"terraform_data\" \"machine\" {}\n";
    site.apply(relabel(pool(&[("(terraform_data.machine.id)", b, "")], more)) + machine)?;
    assert_eq!(occupants(&site.bed), [None, Some(b), None]);
    assert_none_lost(load);
    if !site.bed.has(Setup::Agent) {
        assert_eq!(site.bed.reloads()?, reloads);
    }

    for (bad, problem) in [
        ("slots = 0", "`slots` must be a whole number"),
        ("slot_prefix = \"web\"", "has no effect without `slots`"),
        ("slots = 2\nslot_prefix = \"v2\"", "ends in a digit"),
    ] {
        site.tf.write(pool(&[], bad))?;
        assert_contains(&failure(&site.tf, &["validate"])?, &[problem]);
    }
    Ok(())
}

#[test]
fn a_slots_next_entry_is_checked_whatever_an_operator_did_to_the_last_ones_check() -> Result<()> {
    real_api_only!();
    let ([machine], [a]) = machines();
    for command in [
        "disable health shop/slot2".to_owned(),
        format!("set server shop/slot2 check-port {a}"),
    ] {
        let site = site_with("")?;
        // A state file keeps a stopped check across reloads, as it is meant to.
        if site.bed.has(Setup::StateFile) && command.starts_with("disable") {
            continue;
        }
        let more = "slots = 2\ndrain_timeout = \"2s\"";
        site.apply(pool(&[("a", a, "")], more))?;
        site.bed.command(&command)?;
        let load = load_on(&site, &machine);
        site.refused(pool(&[("dead", site.bed.free_port(), "")], more))?;
        assert_none_lost(load);
        assert_eq!(occupants(&site.bed), [Some(a), None], "{command}");
    }
    Ok(())
}

#[test]
fn a_slots_next_entry_has_its_own_limit_and_is_checked_on_its_own_port() -> Result<()> {
    real_api_only!();
    let site = site_with("default-server maxconn 20")?;
    let ([_a, first, _second], [a, b, c]) = machines();
    let hcl = |port| pool(&[("a", a, ""), ("b", port, "")], "slots = 3");
    site.apply(pool(&[("a", a, "")], "slots = 3"))?;
    site.bed.command("set maxconn server shop/slot2 1")?;
    site.apply(hcl(b))?;
    assert_eq!(site.stat("slot2", "slim")?, "20");

    let with_third = |port| {
        hcl(b).replace(
            "b = {",
            &format!("c = {{ address = \"127.0.0.1\", port = {port}, check = true }}\nb = {{"),
        )
    };
    site.apply(with_third(b))?;
    site.apply(with_third(c))?;
    first.stop();
    wait_until("the stopped machine is down", || {
        site.stat("slot2", "status").unwrap() == "DOWN"
    });
    std::thread::sleep(Duration::from_millis(400));
    assert_eq!(site.stat("slot3", "status")?, "UP");
    Ok(())
}
