//! A new name or parent is an update in place, during which requests go on being served.

use super::support::*;

fn backend_with_server(name: &str, port: u16) -> String {
    format!(
        r#"resource "haproxy_backend" "app" {{
             name = "{name}"
           }}
           resource "haproxy_server" "a" {{
             name          = "a"
             parent_name   = haproxy_backend.app.name
             address       = "127.0.0.1"
             port          = {port}
             drain_timeout = "1s"
           }}
           "#
    )
}

fn whole_site(frontend: &str, backend: &str, ports: (u16, u16)) -> String {
    let own = format!(
        r#"resource "haproxy_frontend" "edge" {{
             name            = "{frontend}"
             default_backend = haproxy_backend.app.name
           }}
           resource "haproxy_bind" "http" {{
             name        = "http"
             parent_name = haproxy_frontend.edge.name
             address     = "127.0.0.1"
             port        = {}
           }}
           resource "haproxy_rules" "guard" {{
             name         = "guard"
             parent_name  = haproxy_frontend.edge.name
             http_request = [{{ type = "deny", cond_test = "{{ path /admin }}" }}]
           }}
           "#,
        ports.0
    );
    own + &backend_with_server(backend, ports.1)
}

#[test]
fn a_backend_and_a_frontend_are_renamed_with_all_that_they_hold() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let ports = (site.bed.free_port(), machine.port());
    site.apply(whole_site("edge", "shop", ports))?;
    let load = Load::start(ports.0, &["/"], 2);
    for (frontend, backend) in [("edge", "store"), ("front", "store"), ("edge", "shop")] {
        let output = site.apply(whole_site(frontend, backend, ports))?;
        assert_contains(&output, &["0 added", "0 destroyed"]);
        assert!(!output.contains("Warning"), "{output}");
        assert_eq!(http_get(ports.0, "/admin")?.0, 403);
        assert_eq!(site.running(backend)?.len(), 1);
        assert_eq!(site.bed.file()?.matches("\nbackend ").count(), 2);
        assert_converged(&site);
    }
    assert_no_loss(load);
    Ok(())
}

#[test]
fn another_owners_use_keeps_the_old_name_working_until_it_goes() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(EDGE)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    site.apply(backend_with_server("shop", old.port()))?;
    site.replace_in_file("default_backend nothing", "default_backend shop")?;
    let output = without_loss(&site, "/", || {
        site.apply(backend_with_server("store", old.port()))
    })?;
    assert_contains(&output, &["retired", "frontend \"www\""]);
    assert_contains(&site.tf.run(&["plan"])?.text, &["No changes", "retired"]);

    // The retired copy follows the changes to its servers.
    site.apply(backend_with_server("store", new.port()))?;
    assert_eq!(site.visit()?, "new");

    site.replace_in_file("default_backend shop", "default_backend store")?;
    site.tf.apply()?;
    assert!(!site.bed.file()?.contains("backend shop"));
    assert_converged(&site);
    Ok(())
}

#[test]
fn another_states_server_comes_along_with_a_renamed_backend() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    site.apply(backend_with_server("shop", machine.port()))?;
    let other = workspace(&site.proxy.url())?;
    other.write(server("theirs", machine.port(), ""))?;
    other.apply()?;
    site.apply(backend_with_server("store", machine.port()))?;

    let refusal = failure(&other, &["apply", "-auto-approve"])?;
    assert_contains(&refusal, &["renamed it to \"store\""]);
    other.write(server("theirs", machine.port(), "").replace("shop", "store"))?;
    assert!(other.plan()?.is_empty());
    assert_eq!(Vec::from_iter(site.running("store")?), ["a", "theirs"]);
    Ok(())
}

#[test]
fn a_renamed_group_keeps_its_place_and_a_mistyped_parent_loses_nothing() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let hcl = |name: &str, parent: &str| {
        format!(
            r#"resource "haproxy_rules" "guard" {{
                 name         = "{name}"
                 parent_name  = "{parent}"
                 http_request = [{{ type = "deny", cond_test = "{{ path /admin }}" }}]
               }}"#
        )
    };
    site.apply(hcl("guard", "www"))?;
    site.replace_in_file(
        "  default_backend",
        "  http-request allow\n  default_backend",
    )?;
    assert_eq!(site.reloads_for(hcl("gate", "www"))?, 0);
    site.bed.reload_by_hand()?;
    assert_eq!(status(&site, "/admin"), 403);
    assert_converged(&site);
    assert_contains(&site.refused(hcl("gate", "wwww"))?, &["not found"]);
    assert_eq!(status(&site, "/admin"), 403);
    assert_contains(&site.bed.file()?, &["\"gate\""]);
    Ok(())
}

#[test]
fn a_server_gets_a_new_name_in_its_place_or_a_new_machine_before_the_old_goes() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(SHOP)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let hcl = |name: &str, port| {
        let more = "check = true\n inter = 200\n drain_timeout = \"1s\"";
        server("a", port, more).replace("name = \"a\"", &format!("name = \"{name}\""))
    };
    site.apply(hcl("a", old.port()))?;
    site.bed.api().edit_raw(|text| {
        text.replace(
            "inter 200ms",
            "inter 200ms\n  server last 127.0.0.1:9 backup",
        )
    })?;
    without_loss(&site, "/", || site.apply(hcl("z", old.port())))?;
    let file = site.bed.file()?;
    assert!(file.find("server z").unwrap() < file.find("server last").unwrap());

    without_loss(&site, "/", || {
        site.apply(hcl("b", new.port()))?;
        old.stop();
        Ok(())
    })?;
    assert_contains(&site.refused(hcl("c", old.port()))?, &["was not healthy"]);
    assert_eq!(Vec::from_iter(site.running("shop")?), ["b", "last"]);
    site.tf.write(hcl("b", new.port()))?;
    assert_converged(&site);
    Ok(())
}

fn routed_by_map(map: &str, backend: &str, port: u16) -> String {
    let routing = format!(
        r#"resource "haproxy_map" "paths" {{
             name = "{map}"
           }}
           resource "haproxy_map_entry" "root" {{
             map   = haproxy_map.paths.name
             key   = "/"
             value = haproxy_backend.app.name
           }}
           resource "haproxy_rules" "route" {{
             name        = "route"
             parent_name = "www"
             use_backend = [{{ name = "%[path,map(${{haproxy_map.paths.path}})]" }}]
           }}
           "#
    );
    routing + &backend_with_server(backend, port)
}

#[test]
fn a_map_and_a_backend_that_only_its_value_names_are_renamed() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    site.apply(routed_by_map("paths.map", "shop", machine.port()))?;
    let (maps, comment) = (site.bed.dir().join("maps"), b"# Ask Ren\xe9 first.\n");
    let commented = [comment.to_vec(), std::fs::read(maps.join("paths.map"))?].concat();
    std::fs::write(maps.join("paths.map"), commented)?;
    for (map, backend) in [
        ("paths.map", "store"),
        ("routes.map", "store"),
        ("paths.map", "shop"),
    ] {
        without_loss(&site, "/", || {
            site.apply(routed_by_map(map, backend, machine.port()))
        })?;
        assert_eq!(std::fs::read_dir(&maps)?.count(), 1);
        assert!(std::fs::read(maps.join(map))?.starts_with(comment));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_map_entry_turns_to_a_new_backend_only_once_that_serves() -> Result<()> {
    real_api_only!();
    let (site, blue, green) = (
        Site::start(EDGE)?,
        Machine::start("blue")?,
        Machine::start("green")?,
    );
    let first = routed_by_map("paths.map", "blue", blue.port());
    site.apply(&first)?;
    let second = backend_with_server("green", green.port())
        .replace("\"app\"", "\"next\"")
        .replace("backend.app", "backend.next")
        .replace("\"haproxy_server\" \"a\"", "\"haproxy_server\" \"b\"");
    let switched = first.replace(
        "value = haproxy_backend.app",
        "value = haproxy_backend.next",
    );
    without_loss(&site, "/", || site.apply(switched + &second))?;
    assert_eq!(site.visit()?, "green");
    Ok(())
}

#[test]
fn a_new_bind_opens_neither_before_its_rules_nor_after_they_fail() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    for delay in [0, 4] {
        let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
        let ports = (site.bed.free_port(), machine.port());
        let slow = format!(
            "resource \"terraform_data\" \"slow\" {{\n provisioner \"local-exec\" {{ command = \"sleep {delay}\" }}\n}}\n"
        );
        let hcl = whole_site("edge", "shop", ports).replace(
            "http_request =",
            "depends_on = [terraform_data.slow]\n http_request =",
        ) + &slow;
        site.refused(hcl.replace("{ path /admin }", "{ pth /admin }"))?;
        assert!(http_get(ports.0, "/admin").is_err(), "delay {delay}");

        site.tf.write(&hcl)?;
        let mut apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
        while apply.try_wait()?.is_none() {
            let answer = http_get(ports.0, "/admin").ok();
            assert!(answer.as_ref().is_none_or(|it| it.0 == 403), "{answer:?}");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_eq!(http_get(ports.0, "/admin")?.0, 403);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn keys_that_name_sections_are_changed() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let ports = (site.bed.free_port(), machine.port());
    // New labels make Terraform destroy and create, as new `for_each` keys do.
    let hcl = |frontend: &str, backend: &str| {
        let mut hcl = whole_site(frontend, backend, ports);
        for (kind, label, key) in [
            ("frontend", "edge", frontend),
            ("bind", "http", frontend),
            ("rules", "guard", frontend),
            ("backend", "app", backend),
            ("server", "a", backend),
        ] {
            hcl = hcl
                .replace(
                    &format!("_{kind}\" \"{label}\""),
                    &format!("_{kind}\" \"{key}\""),
                )
                .replace(&format!("_{kind}.{label}."), &format!("_{kind}.{key}."));
        }
        hcl
    };
    site.apply(hcl("one", "shop"))?;
    let load = Load::start(ports.0, &["/"], 2);
    for (frontend, backend) in [("one", "store"), ("two", "store"), ("one", "shop")] {
        site.apply(hcl(frontend, backend))?;
        assert_eq!(http_get(ports.0, "/admin")?.0, 403);
        assert_eq!(site.bed.file()?.matches("\nbackend ").count(), 2);
        assert_converged(&site);
    }
    assert_no_loss(load);
    Ok(())
}

#[test]
fn a_group_with_a_new_label_and_name_never_lets_a_request_through() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let hcl = |name: &str| {
        format!(
            r#"resource "haproxy_rules" "{name}" {{
                 name         = "{name}"
                 parent_name  = "www"
                 http_request = [{{ type = "return", return_status_code = 200 }}]
               }}"#
        )
    };
    site.apply(hcl("one"))?;
    site.replace_in_file(
        "  default_backend",
        "  http-request deny\n  default_backend",
    )?;
    for (name, flag) in [
        ("two", "-parallelism=1"),
        ("two", "-replace=haproxy_rules.two"),
        ("a", "-parallelism=9"),
    ] {
        site.tf.write(hcl(name))?;
        without_loss(&site, "/", || apply_with(&site, &[flag]))?;
        assert_eq!(status(&site, "/"), 200);
        assert_eq!(site.bed.file()?.matches("terraform_rules").count(), 1);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_bind_moves_to_another_frontend_together_with_its_rules() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!(
        "{EDGE}\nfrontend a\n  default_backend nothing\n\nfrontend b\n  default_backend nothing\n"
    ))?;
    let port = site.bed.free_port();
    let hcl = |parent: &str| {
        format!(
            r#"resource "haproxy_bind" "http" {{
                 name        = "http"
                 parent_name = "{parent}"
                 address     = "127.0.0.1"
                 port        = {port}
               }}
               resource "haproxy_rules" "answer" {{
                 name         = "answer"
                 parent_name  = "{parent}"
                 http_request = [{{ type = "return", return_status_code = 200 }}]
               }}"#
        )
    };
    site.apply(hcl("a"))?;
    let load = Load::start(port, &["/"], 1);
    for (parent, flag) in [("b", "-parallelism=10"), ("a", "-parallelism=1")] {
        site.tf.write(hcl(parent))?;
        apply_with(&site, &[flag])?;
        assert_converged(&site);
    }
    let report = load.stop();
    // A connection that waits at the old socket as that closes is reset, and is no lapse.
    let is_lapse = |failure: &&String| failure.contains("status") || failure.contains("refused");
    assert!(
        report.failed.iter().find(is_lapse).is_none() && report.ok > 0,
        "{report:?}"
    );
    Ok(())
}

#[test]
fn a_group_of_users_and_its_acl_are_renamed_with_no_moment_between() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{EDGE}\nuserlist people\n"))?;
    let hcl = |name: &str| {
        format!(
            r#"resource "haproxy_group" "ops" {{
                 name     = "{name}"
                 userlist = "people"
               }}
               resource "haproxy_user" "a" {{
                 username = "a"
                 password = "b"
                 userlist = "people"
                 groups   = haproxy_group.ops.name
               }}
               resource "haproxy_acl" "ops" {{
                 name        = "is_{name}"
                 parent_name = "www"
                 criterion   = "http_auth_group(people)"
                 value       = haproxy_group.ops.name
               }}
               resource "haproxy_rules" "guard" {{
                 name         = "guard"
                 parent_name  = "www"
                 http_request = [{{ type = "deny", cond_test = haproxy_acl.ops.name }}]
               }}"#
        )
    };
    site.apply(hcl("ops"))?;
    site.tf.write(hcl("staff"))?;
    let mut apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    while apply.try_wait()?.is_none() {
        let reply = exchange(site.bed.port(1), "/", "Authorization: Basic YTpi\r\n")?;
        assert_contains(&reply, &["403"]);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let file = site.bed.file()?;
    assert!(!file.contains("ops"), "{file}");
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_backend_is_renamed_together_with_machines_that_start_late() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, first) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |backend: &str, prefix: &str, port: u16| {
        let waits = "drain_timeout = \"1s\"\n wait_for_healthy_timeout = \"30s\"";
        let pool = pool((prefix, 2), port, waits);
        format!("resource \"haproxy_backend\" \"a\" {{\n name = \"{backend}\"\n}}\n")
            + &pool.replace("\"shop\"", "haproxy_backend.a.name")
            + &routes("r", &["a"])
    };
    site.apply(hcl("one", "old", first.port()))?;
    let mut machines = vec![first];
    // The servers first keep their keys, and then get new ones.
    for (backend, prefix) in [("two", "old"), ("three", "new")] {
        let port = site.bed.free_port();
        let late = || {
            let is_saved = || site.bed.file().unwrap().contains(&format!(":{port}"));
            wait_until("the new address is saved", is_saved);
            std::thread::sleep(std::time::Duration::from_secs(4));
            Machine::start_at("m", "127.0.0.1", port)
        };
        machines.push(std::thread::scope(|scope| {
            let late = scope.spawn(late);
            without_loss(&site, "/a", || site.apply(hcl(backend, prefix, port)))?;
            late.join().unwrap()
        })?);
        assert_eq!(site.running(backend)?, names(prefix, 2));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_map_with_other_owners_entries_is_not_destroyed() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |label: &str| {
        routed_by_map(&format!("{label}.map"), "shop", machine.port())
            .replace(
                "\"haproxy_map\" \"paths\"",
                &format!("\"haproxy_map\" \"{label}\""),
            )
            .replace("haproxy_map.paths", &format!("haproxy_map.{label}"))
    };
    // Its own entries follow a map to a new label and name.
    site.apply(hcl("first"))?;
    site.apply(hcl("second"))?;
    let other = workspace(&site.proxy.url())?;
    other.write(
        "resource \"haproxy_map_entry\" \"e\" {\n map = \"second.map\"\n key = \"/theirs\"\n value = \"shop\"\n}",
    )?;
    other.apply()?;

    let refusal = site.refused(hcl("third"))?;
    assert_contains(&refusal, &["still holds 1 of other owners' entries"]);
    assert_eq!(status(&site, "/theirs"), 200);
    assert!(other.plan()?.is_empty());

    let alone = "resource \"haproxy_map\" \"second\" {\n name = \"second.map\"\n entries = {}\n}";
    site.apply(alone)?;
    site.apply("")?;
    assert_eq!(std::fs::read_dir(site.bed.dir().join("maps"))?.count(), 0);
    Ok(())
}
