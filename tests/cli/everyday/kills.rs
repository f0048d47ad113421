//! Whatever a killed apply leaves, the next plan shows and the next apply repairs.

use std::io::Write;
use std::process::Stdio;

use super::support::*;

/// Applies `hcl` while a long request runs, and kills Terraform once `server` is being drained.
fn kill_in_mid_drain(site: &Site, machine: &Machine, hcl: &str, server: &str) -> Result<()> {
    let port = site.bed.port(1);
    std::thread::spawn(move || http_get(port, "/slow?ms=3000"));
    wait_until("the request arrives", || machine.requests() > 0);
    site.tf.write(hcl)?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("it drains", || {
        let servers = site.bed.servers("shop").unwrap_or_default();
        servers.get(server).is_some_and(|it| it["weight"] == "0")
    });
    kill(apply)
}

#[test]
fn a_server_that_was_left_drained_gets_its_weight_back() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = server("a", machine.port(), "");
    site.apply(&hcl)?;
    // The weight is somebody else's, so only the mark can bring it back.
    let address = format!(":{}", machine.port());
    site.replace_in_file(&address, &format!("{address} weight 7 # ask ops"))?;
    kill_in_mid_drain(&site, &machine, "", "a")?;
    site.tf.write(&hcl)?;
    site.assert_plan(&[("haproxy_server.a", "update")]);
    site.tf.apply()?;
    assert_eq!([site.visit()?, site.stat("a", "weight")?], ["m", "7"]);
    assert_contains(&site.bed.file()?, &["weight 7 # ask ops"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_killed_pool_goes_on_or_goes_back_from_any_directory() -> Result<()> {
    real_api_only!();
    for wanted in ["old", "new"] {
        let (site, old, new) = (
            Site::start(SHOP)?,
            Machine::start("old")?,
            Machine::start("new")?,
        );
        let hcl = |prefix: &str| {
            let port = if prefix == "old" {
                old.port()
            } else {
                new.port()
            };
            pool((prefix, 1), port, "drain_timeout = \"4s\"")
        };
        site.apply(hcl("old"))?;
        // The drain must still be under way when it is looked for, however slow the machine is.
        let slow = hcl("new").replace("\"4s\"", "\"1m\"");
        kill_in_mid_drain(&site, &old, &slow, "old0")?;
        std::fs::remove_dir_all(site.tf.dir().join(".terraform/haproxy"))?;
        without_loss(&site, "/", || site.apply(hcl(wanted)))?;
        assert_eq!(site.running("shop")?, names(wanted, 1));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_create_that_terraform_never_heard_of_is_taken_over() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.tf.write(server(
        "a",
        9,
        "check = true\n wait_for_healthy_timeout = \"1m\"",
    ))?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("it is saved", || {
        site.bed.file().unwrap().contains("server a")
    });
    kill(apply)?;

    let other = workspace(&site.proxy.url())?;
    other.write(server("a", 9, "check = true"))?;
    assert_contains(
        &failure(&other, &["apply", "-auto-approve"])?,
        &["already exists"],
    );
    assert_contains(
        &site.apply(server("a", 9, "check = true"))?,
        &["taken over"],
    );
    assert_eq!(site.running("shop")?.len(), 1);
    assert_converged(&site);
    Ok(())
}

#[test]
fn the_provider_ends_when_only_its_cli_is_killed() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let waits = "check = true\n wait_for_healthy_timeout = \"2m\"";
    site.tf.write(server("a", 9, waits))?;
    // The provider inherits the CLI's input, so that pipe has a reader for as long as it runs.
    let mut command = site.tf.command(&["apply", "-auto-approve"]);
    let mut cli = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    let mut input = cli.stdin.take().unwrap();
    wait_until("it is saved", || {
        site.bed.file().unwrap().contains("server a")
    });
    cli.kill()?;
    cli.wait()?;
    wait_until("the provider ends", || input.write_all(b"\n").is_err());
    assert_contains(
        &site.apply(server("a", 9, "check = true"))?,
        &["taken over"],
    );
    assert_converged(&site);
    Ok(())
}

#[test]
fn servers_that_no_state_has_go_once_the_configuration_is_put_back() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(SHOP)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let before = singles("old", ("old", 2), old.port(), "");
    site.apply(&before)?;
    let after = before.clone() + &singles("new", ("new", 2), new.port(), "");
    let all_run = || site.running("shop").is_ok_and(|it| it.len() == 5);
    kill_unrecorded(&site, &after, all_run)?;
    site.replace_in_file(
        "  server old0",
        "  server theirs 127.0.0.1:9 disabled\n  server old0",
    )?;

    assert_contains(&site.apply(&before)?, &["No resource has them"]);
    let mut expected = names("old", 2);
    expected.insert("theirs".into());
    assert_eq!(site.running("shop")?, expected);
    assert_converged(&site);
    Ok(())
}

/// Applies `hcl` until `is_made`, kills Terraform, and gives its state back as it was before.
/// Remote state is saved only now and then, and OpenTofu's local one is too.
fn kill_unrecorded(site: &Site, hcl: &str, is_made: impl FnMut() -> bool) -> Result<()> {
    let state = site.tf.dir().join("terraform.tfstate");
    let recorded = std::fs::read(&state)?;
    let never_healthy = server("z", 9, "check = true\n wait_for_healthy_timeout = \"1m\"");
    site.tf.write(hcl.to_owned() + &never_healthy)?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("the objects are made", is_made);
    kill(apply)?;
    Ok(std::fs::write(&state, recorded)?)
}

#[test]
fn objects_of_every_kind_that_no_state_has_go_once_the_configuration_is_put_back() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(SHOP)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let hosts = "resource \"haproxy_map\" \"hosts\" {\n name = \"hosts.map\"\n}\n";
    let before = server("a", old.port(), "") + hosts;
    site.apply(&before)?;
    let (file, port) = (site.bed.file()?, site.bed.free_port());
    let added = format!(
        r#"resource "haproxy_map_entry" "cart" {{
             map   = haproxy_map.hosts.name
             key   = "cart.example.com"
             value = "cart"
           }}
           resource "haproxy_file" "list" {{
             name    = "blocked.acl"
             content = "192.0.2.1\n"
           }}
           resource "haproxy_acl" "blocked" {{
             parent_name = "www"
             name        = "blocked"
             criterion   = "src"
             value       = "-f ${{haproxy_file.list.path}}"
           }}
           resource "haproxy_configuration" "stats" {{
             name = "stats"
             text = "backend spare\n  server s 127.0.0.1:9\n"
           }}
           resource "haproxy_rules" "cart" {{
             name        = "cart"
             parent_name = "www"
             text        = "http-request deny if blocked\nuse_backend ${{haproxy_backend.cart.name}}"
             depends_on  = [haproxy_acl.blocked, haproxy_map_entry.cart, haproxy_configuration.stats]
           }}
           resource "haproxy_bind" "more" {{
             name        = "more"
             parent_name = "www"
             address     = "127.0.0.1"
             port        = {port}
             depends_on  = [haproxy_rules.cart]
           }}
           "#
    );
    let after = before.clone() + &service("cart", "cart", new.port()) + &added;
    // A request would make the drain of the new server last.
    let is_open = || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok();
    kill_unrecorded(&site, &after, is_open)?;

    assert_contains(&site.apply(&before)?, &["so this apply has removed them"]);
    assert_eq!(site.visit()?, "old");
    assert!(http_get(port, "/").is_err());
    let lines = |text: &str| {
        let statements = text.lines().map(str::trim);
        Vec::from_iter(
            statements
                .filter(|it| !it.starts_with('#'))
                .map(str::to_owned),
        )
    };
    assert_eq!(lines(&site.bed.file()?), lines(&file));
    assert!(!site.bed.dir().join("general/blocked.acl").exists());
    let entries = std::fs::read_to_string(site.bed.dir().join("maps/hosts.map"))?;
    assert!(!entries.contains("cart"), "{entries}");
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_recorded_backend_goes_with_the_lines_in_it_that_no_state_has() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let before = server("a", machine.port(), "");
    site.apply(before.clone() + "resource \"haproxy_backend\" \"cart\" { name = \"cart\" }\n")?;
    let after = before.clone() + &service("cart", "cart", machine.port()) + &routes("r", &["cart"]);
    let is_made = || {
        site.running("cart").is_ok_and(|it| it.len() == 1)
            && site
                .bed
                .file()
                .is_ok_and(|it| it.contains("use_backend cart"))
    };
    kill_unrecorded(&site, &after, is_made)?;
    site.apply(&before)?;
    assert!(!site.bed.file()?.contains("cart"));
    assert_eq!(Vec::from_iter(site.running("shop")?), ["a"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_recorded_service_serves_until_its_route_that_no_state_has_is_gone() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(SHOP)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let before = server("a", old.port(), "");
    let recorded = before.clone() + &service("cart", "cart", new.port());
    site.apply(&recorded)?;
    let is_routed = || {
        http_get(site.bed.port(1), "/cart").is_ok_and(|(_, body)| body == "new")
            && site.running("shop").is_ok_and(|it| it.contains("z"))
    };
    kill_unrecorded(&site, &(recorded + &routes("r", &["cart"])), is_routed)?;
    // The server that never was healthy must not take the requests meanwhile.
    site.replace_in_file("server z 127.0.0.1:9", "# server z 127.0.0.1:9")?;
    let answers = answers_during(site.bed.port(1), &["/cart"], || {
        site.apply(&before).map(drop)
    })?;
    assert_eq!(answers, ["/cart new", "/cart old"]);
    // The notes of the traffic before the reload may still have the name.
    let file = site.bed.file()?;
    let mut lines = file.lines().filter(|it| !it.starts_with("# {\"terraform_"));
    assert!(!lines.any(|it| it.contains("cart")), "{file}");
    Ok(())
}

#[test]
fn an_apply_with_a_target_removes_nothing_that_its_plan_lacks() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let before = server("a", machine.port(), "");
    site.apply(&before)?;
    let after = before + &server("b", machine.port(), "");
    let runs = |name: &str| site.running("shop").is_ok_and(|it| it.contains(name));
    kill_unrecorded(&site, &after, || runs("b"))?;
    site.tf.write(&after)?;
    apply_with(&site, &["-target=haproxy_server.a"])?;
    assert!(runs("b"));
    Ok(())
}

#[test]
fn a_killed_replacement_in_a_backend_of_the_same_state_takes_one_more_apply() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |prefix: &str, waits: &str| {
        let servers = singles("web", (prefix, 1), machine.port(), waits);
        "resource \"haproxy_backend\" \"a\" {\n name = \"shop\"\n}\n".to_owned()
            + &servers.replace("\"shop\"", "haproxy_backend.a.name")
            + &routes("r", &["a"])
    };
    site.apply(hcl("old", "drain_timeout = \"1s\""))?;
    let never_healthy = hcl("new", "wait_for_healthy_timeout = \"1m\"");
    site.tf.write(
        never_healthy.replace("check       = true", "check = true\n health_check_port = 9"),
    )?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("it is saved", || {
        site.bed.file().unwrap().contains("server new0")
    });
    kill(apply)?;
    without_loss(&site, "/a", || site.apply(hcl("next", "")))?;
    assert_eq!(site.running("shop")?, names("next", 1));
    assert_converged(&site);
    Ok(())
}
