//! What an operator has set at the socket, and what the checks have found, outlasts our reloads.

use std::time::Duration;

use super::*;

/// Other owners' servers: one in each state that a reload would forget.
fn overridden(options: impl FnOnce(Options) -> Options) -> Result<(Site, Machine)> {
    let (machine, stopped) = (Machine::start("m")?, Machine::start("stopped")?);
    let line = |name: &str, machine: &Machine| {
        format!(
            "  server {name} 127.0.0.1:{} check inter 1m fastinter 1m\n",
            machine.port()
        )
    };
    let lines = ["plain", "maint", "drain", "light"].map(|name| line(name, &machine));
    let dead = ["dead", "both"].map(|name| line(name, &stopped));
    let follower = format!(
        "  server follower 127.0.0.1:{} track maint\n",
        machine.port()
    );
    let sections = format!("{SHOP}{}{}{follower}", lines.concat(), dead.concat());
    stopped.stop();
    let site = Site::with(options(Options::with(&sections)))?;
    for command in [
        "maint state maint",
        "drain state drain",
        "light weight 7",
        "both state drain",
        "both health down",
        "dead health down",
    ] {
        site.bed.command(&format!("set server shop/{command}"))?;
    }
    Ok((site, machine))
}

fn assert_kept(site: &Site) -> Result<()> {
    let status = |name| {
        site.stat(name, "status")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        ["plain", "maint", "drain", "dead", "both"].map(status),
        ["UP", "MAINT", "DRAIN", "DOWN", "DOWN"]
    );
    assert_eq!(site.stat("light", "weight")?, "7");
    site.bed
        .command("set server shop/both health up; set server shop/maint state ready")?;
    assert_eq!(["both", "follower"].map(status), ["DRAIN", "UP"]);
    Ok(())
}

#[test]
fn an_unrelated_reload_keeps_maintenance_drain_weight_and_down() -> Result<()> {
    real_api_only!();
    let (site, _machine) = overridden(|options| options)?;
    assert_eq!(site.reloads_for(unrelated("other"))?, 1);
    assert_kept(&site)?;
    assert!(!site.bed.file()?.contains("weight"));
    Ok(())
}

#[test]
fn no_reload_is_left_to_the_timer_while_it_would_forget_something() -> Result<()> {
    real_api_only!();
    let (site, _machine) = overridden(|options| Options {
        reload_delay: 1,
        ..options
    })?;
    site.proxy.set_delay(Duration::from_millis(100));
    site.apply(servers("s", 40, ""))?;
    let is_queued = |seen: &&Seen| is_commit(seen) && !seen.target.contains("_reload");
    assert_eq!(site.proxy.requests().iter().filter(is_queued).count(), 0);
    assert_eq!(site.running("shop")?.len(), 47);
    assert_kept(&site)
}

#[test]
fn the_reload_that_api_2_queues_after_a_certificate_forgets_nothing_for_good() -> Result<()> {
    real_api_only!();
    let (site, _machine) = overridden(|options| Options {
        reload_delay: 1,
        ..options
    })?;
    let pair = rcgen::generate_simple_self_signed(["shop.test".to_owned()])?;
    site.proxy.set_delay(Duration::from_millis(400));
    site.apply(format!(
        "resource \"haproxy_certificate\" \"it\" {{\n name = \"it.pem\"\n certificate = {:?}\n private_key = {:?}\n}}\n",
        pair.cert.pem(),
        pair.signing_key.serialize_pem()
    ))?;
    assert_kept(&site)
}

#[test]
fn a_tracking_server_and_a_template_s_slot_keep_their_own_overrides() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!(
        "{SHOP}  server lead 127.0.0.1:9 check inter 1h\n  server one 127.0.0.1:9 track lead\n  \
         server two 127.0.0.1:9 track lead\n  server-template slot 2 127.0.0.1:9 slowstart 1m\n"
    ))?;
    wait_until("it has had its check", || {
        site.stat("lead", "status").unwrap() == "DOWN"
    });
    for command in [
        "lead health up",
        "one state maint",
        "two state drain",
        "slot1 weight 7",
        "slot2 weight 0",
    ] {
        site.bed.command(&format!("set server shop/{command}"))?;
    }
    site.apply(unrelated("other"))?;
    site.bed.command("set server shop/lead health up")?;
    let seen = |name| ["status", "weight"].map(|column| site.stat(name, column).unwrap());
    assert_eq!(
        ["one", "two", "slot1", "slot2"].map(seen),
        [
            ["MAINT", "1"],
            ["DRAIN", "1"],
            ["no check", "7"],
            ["no check", "0"]
        ]
    );
    Ok(())
}

#[test]
fn the_next_apply_puts_back_what_a_killed_one_could_not() -> Result<()> {
    real_api_only!();
    let (site, _machine) = overridden(|options| options)?;
    let (tell, told) = std::sync::mpsc::channel();
    site.proxy.set_fault(move |seen| {
        (seen.method == "PUT" && seen.target.contains("/runtime/"))
            .then(|| tell.send(()).ok())
            .map(|_| Fault::LoseRequest)
    });
    site.tf.write(server("a", 9, ""))?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    told.recv()?;
    kill(apply)?;
    assert!(site.stat("maint", "status")?.starts_with("UP"));

    site.proxy.set_fault(|_| None);
    site.tf.apply()?;
    assert_eq!(
        [site.stat("maint", "status")?, site.stat("light", "weight")?],
        ["MAINT", "7"]
    );
    assert!(!site.bed.file()?.contains("terraform_put_back"));
    Ok(())
}

#[test]
fn a_state_file_keeps_the_spare_slots_that_were_filled_at_the_socket() -> Result<()> {
    real_api_only!();
    let sections = format!("{SHOP}  server spare 127.0.0.1:9 disabled\n");
    let site = Site::with(Options::with(&sections).under(&[Setup::StateFile]))?;
    let machine = Machine::start("m")?;
    let fill = format!(
        "set server shop/spare addr 127.0.0.1 port {}",
        machine.port()
    );
    site.bed
        .command(&format!("{fill}; set server shop/spare state ready"))?;
    site.apply(unrelated("other"))?;
    assert_eq!(site.visit()?, "m");
    Ok(())
}

#[test]
fn the_plan_names_an_override_and_a_change_to_its_attribute_ends_it() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let hcl = |more: &str| server("a", 9, more);
    site.apply(hcl("weight = 1"))?;
    site.bed
        .command("set server shop/a weight 9; set server shop/a state maint")?;
    let plan = site.tf.run(&["plan"])?.text;
    assert_contains(
        &plan,
        &[
            "No changes",
            "shop/a was changed at the socket",
            "is in maintenance",
            "weight 9, not 1",
        ],
    );

    let running = || {
        [
            site.stat("a", "status").unwrap(),
            site.stat("a", "uweight").unwrap(),
        ]
    };
    assert_eq!(site.reloads_for(hcl("weight = 1\nmaxconn = 5"))?, 1);
    assert_eq!(running(), ["MAINT", "9"]);
    site.apply(hcl("weight = 1\nmaxconn = 4"))?;
    assert_eq!(running(), ["MAINT", "9"]);
    site.apply(hcl("weight = 2\nmaxconn = 6"))?;
    assert_eq!(running(), ["MAINT", "2"]);
    site.apply(hcl("weight = 2\nmaxconn = 7\nmaintenance = false"))?;
    assert_eq!(running(), ["no check", "2"]);
    assert!(!site.tf.run(&["plan"])?.text.contains("Warning"));
    Ok(())
}

#[test]
fn maintenance_follows_a_renamed_server_and_a_renamed_backend() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let hcl = |backend: &str, name: &str| {
        format!(
            r#"resource "haproxy_backend" "b" {{ name = "{backend}" }}
               resource "haproxy_server" "s" {{
                 name        = "{name}"
                 parent_name = haproxy_backend.b.name
                 address     = "127.0.0.1"
                 port        = 9
               }}"#
        )
    };
    site.apply(hcl("old", "a"))?;
    site.bed.command("set server old/a state maint")?;
    site.apply(hcl("old", "b"))?;
    site.apply(hcl("shop", "b"))?;
    assert_eq!(site.stat("b", "status")?, "MAINT");
    Ok(())
}

#[test]
fn a_weight_that_another_client_has_queued_is_not_taken_for_an_override() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  server theirs 127.0.0.1:9 weight 1\n"))?;
    let api = site.bed.api();
    let transaction = api.request(
        "POST",
        &format!("transactions?version={}", api.version()?),
        None,
    )?;
    let transaction: Value = serde_json::from_str(&transaction.body)?;
    let id = transaction["id"].as_str().unwrap();
    let path = api.children_path("backend", "shop", "servers", Some("theirs"));
    let (path, query) = path.split_once('?').unwrap_or((&path, ""));
    let body = json!({"name": "theirs", "address": "127.0.0.1", "port": 9, "weight": 50});
    api.request(
        "PUT",
        &format!("{path}?transaction_id={id}&{query}"),
        Some(&body),
    )?;
    api.request("PUT", &format!("transactions/{id}"), None)?;
    assert_eq!(site.stat("theirs", "weight")?, "1");

    site.apply(unrelated("other"))?;
    assert_eq!(site.stat("theirs", "weight")?, "50");
    Ok(())
}

#[test]
fn a_maintenance_follows_a_machine_to_a_new_key_into_slots_and_to_a_new_backend() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}\nbackend store\n"))?;
    let (parked, steady) = (Machine::start("parked")?, Machine::start("steady")?);
    let pool = |key: &str, more| {
        crate::slots::pool(&[(key, parked.port(), ""), ("z", steady.port(), "")], more)
    };
    site.apply(pool("a", ""))?;
    site.bed.command("set server shop/a state maint")?;
    for (backend, name, hcl) in [
        ("shop", "b", pool("b", "")),
        ("shop", "slot1", pool("b", "slots = 2")),
        ("shop", "b", pool("b", "")),
        ("store", "b", pool("b", "").replace("shop", "store")),
    ] {
        site.apply(hcl)?;
        let servers = site.bed.servers(backend)?;
        assert_eq!(servers[name]["status"], "MAINT", "{backend}/{name}");
        assert_eq!(
            servers
                .values()
                .filter(|it| it["status"] == "MAINT")
                .count(),
            1
        );
    }
    Ok(())
}

#[test]
fn a_reload_that_comes_before_a_down_server_is_put_back_does_not_forget_it() -> Result<()> {
    real_api_only!();
    let (site, _machine) = overridden(|options| options)?;
    site.visit()?;
    // The state is kept from the new worker, as if the apply had been killed or were slow.
    site.proxy.set_fault(|seen| {
        let answer = Fault::Answer {
            status: 200,
            content_type: "application/json",
            body: "{}".into(),
        };
        (seen.method == "PUT" && seen.target.contains("dead")).then_some(answer)
    });
    site.apply(unrelated("one"))?;
    assert!(site.stat("dead", "status")?.starts_with("UP"));
    site.proxy.set_fault(|_| None);
    site.apply(unrelated("two"))?;
    assert_kept(&site)
}
