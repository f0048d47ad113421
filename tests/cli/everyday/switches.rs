//! A route turns to another backend only once that is healthy, and the old one serves until then.

use super::support::*;

const BRIEF: &str = "drain_timeout = \"1s\"";

/// The backend `key` with a pool of two, under a `for_each` key of that name.
fn keyed_service(key: &str, port: u16, more: &str) -> String {
    let backend = format!(
        "resource \"haproxy_backend\" \"app\" {{\n for_each = toset([\"{key}\"])\n name = each.key\n}}\n"
    );
    let more = format!("for_each = haproxy_backend.app\n {BRIEF}\n {more}");
    backend + &pool((key, 2), port, &more).replace("\"shop\"", "each.value.name")
}

/// Replaces the service by a dead one, twice, and then by a healthy one. New machines need
/// `create_before_destroy`. On the same machine, a service is dead if its check goes to a closed port.
fn replace_behind(route: &str) -> Result<()> {
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let dead = Machine::start("dead").inspect(Machine::stop)?;
    let failing = format!("inter = 200, health_check_port = {}", dead.port());
    let on_new_machines = [("blue", &old), ("red", &dead), ("green", &new)]
        .map(|(key, machine)| keyed_service(key, machine.port(), CREATE_FIRST));
    let on_one_machine = [
        ("blue", "inter = 200"),
        ("red", &failing),
        ("green", "inter = 200"),
    ]
    .map(|(key, check)| keyed_service(key, old.port(), "").replace("inter = 200", check));
    let cases: [(_, &[&str]); 2] = [
        (on_new_machines, &["/ new", "/ old"]),
        (on_one_machine, &["/ old"]),
    ];
    for ([blue, red, green], expected) in cases {
        let site = Site::start(EDGE)?;
        site.apply(blue + route)?;
        let answers = answers_during(site.bed.port(1), &["/"], || {
            for _ in 0..2 {
                let refusal = site.refused(red.clone() + route)?;
                assert_contains(&refusal, &["which has no healthy server"]);
                assert_eq!(site.visit()?, "old");
            }
            site.apply(green + route).map(drop)
        })?;
        assert_eq!(answers, expected);
        assert_eq!(format!("/ {}", site.visit()?), expected[0]);
        assert!(!site.bed.file()?.contains("backend blue"));
        assert_converged(&site);
    }
    Ok(())
}

const BY_MAP: &str = r#"resource "haproxy_rules" "route" {
    name        = "route"
    parent_name = "www"
    use_backend = [{ name = "%[path,map(${haproxy_map.paths.path})]" }]
  }
  "#;

#[test]
fn one_group_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    replace_behind(
        r#"resource "haproxy_rules" "route" {
             name        = "route"
             parent_name = "www"
             use_backend = [for backend in haproxy_backend.app : { name = backend.name }]
           }"#,
    )
}

#[test]
fn a_group_for_each_key_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    replace_behind(
        r#"resource "haproxy_rules" "route" {
             for_each    = haproxy_backend.app
             name        = each.key
             parent_name = "www"
             use_backend = [{ name = each.value.name }]
           }"#,
    )
}

#[test]
fn a_map_value_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let map = r#"resource "haproxy_map" "paths" {
        name    = "paths.map"
        entries = { for backend in haproxy_backend.app : "/" => backend.name }
      }"#;
    replace_behind(&format!("{BY_MAP}{map}"))
}

#[test]
fn a_map_entry_for_each_key_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let entries = r#"resource "haproxy_map" "paths" {
        name = "paths.map"
      }
      resource "haproxy_map_entry" "route" {
        for_each = haproxy_backend.app
        map      = haproxy_map.paths.name
        key      = "/"
        value    = each.value.name
      }"#;
    replace_behind(&format!("{BY_MAP}{entries}"))
}

#[test]
fn the_default_backend_follows_a_pool_only_if_that_is_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(&format!("{EDGE}\nbackend one\n\nbackend two\n"))?;
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let (dead, port) = (
        Machine::start("dead").inspect(Machine::stop)?,
        site.bed.free_port(),
    );
    let hcl = |backend: &str, machine: &Machine| {
        format!(
            r#"resource "haproxy_frontend" "edge" {{
                 name            = "edge"
                 default_backend = "{backend}"
               }}
               resource "haproxy_bind" "http" {{
                 name        = "http"
                 parent_name = haproxy_frontend.edge.name
                 address     = "127.0.0.1"
                 port        = {port}
               }}
               "#
        ) + &pool((backend, 2), machine.port(), BRIEF).replace("shop", backend)
    };
    site.apply(hcl("one", &old))?;
    let answers = answers_during(port, &["/"], || {
        for _ in 0..2 {
            assert_contains(
                &site.refused(hcl("two", &dead))?,
                &["has no healthy server"],
            );
        }
        let waits = "wait_for_healthy_timeout = \"20s\"\n drain_timeout";
        site.apply(hcl("two", &new).replace("drain_timeout", waits))
            .map(drop)
    })?;
    assert_eq!(answers, ["/ new", "/ old"]);
    assert!(site.running("one")?.is_empty());
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_pool_that_is_emptied_serves_until_its_route_has_turned() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    for slots in ["", "slots = 2"] {
        let site = Site::start(&format!("{EDGE}\nbackend blue\n\nbackend green\n"))?;
        let hcl = |live: &str, ports: [Option<u16>; 2]| {
            let colour = |(name, port): (&str, Option<u16>)| {
                let size = (name, usize::from(port.is_some()));
                let hcl = pool(size, port.unwrap_or(9), &format!("{BRIEF}\n{slots}"));
                hcl.replace("\"web\"", &format!("{name:?}"))
                    .replace("\"shop\"", &format!("{name:?}"))
            };
            let pools = String::from_iter(["blue", "green"].into_iter().zip(ports).map(colour));
            format!(
                "{pools}resource \"haproxy_rules\" \"route\" {{\n name = \"route\"\n parent_name = \"www\"\n \
                 text = \"use_backend {live}\"\n depends_on = [haproxy_servers.{live}]\n}}\n"
            )
        };
        site.apply(hcl("blue", [Some(old.port()), None]))?;
        let answers = answers_during(site.bed.port(1), &["/"], || {
            let to_nothing = site.refused(hcl("green", [Some(old.port()), None]))?;
            assert_contains(&to_nothing, &["which has no server"]);
            let to_dead = site.refused(hcl("green", [None, Some(site.bed.free_port())]))?;
            assert_contains(&to_dead, &["which has no healthy server"]);
            let to_new = hcl("green", [None, Some(new.port())]);
            let no_room = to_new.replace("depends_on = [", "depends_on = [haproxy_servers.blue, ");
            assert_contains(&site.refused(no_room)?, &["must not have `depends_on`"]);
            site.apply(to_new).map(drop)
        })?;
        assert_eq!(answers, ["/ new", "/ old"], "{slots}");
        assert!(!site.bed.file()?.contains(&format!(":{}", old.port())));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn what_a_failed_apply_keeps_outlasts_the_applies_of_others() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, old) = (Site::start(EDGE)?, Machine::start("old")?);
    let stays = "resource \"haproxy_backend\" \"stays\" { name = \"stays\" }\n";
    let hcl = |key: &str, port: u16| {
        let route = r#"resource "haproxy_rules" "route" {
             for_each    = haproxy_backend.app
             name        = each.key
             parent_name = "www"
             use_backend = [{ name = each.value.name }]
           }
           "#;
        keyed_service(key, port, "") + route + stays
    };
    site.apply(hcl("blue", old.port()))?;
    let other_team = workspace(&site.bed.url())?;
    other_team.write(stays.replace("stays", "theirs"))?;
    let answers = answers_during(site.bed.port(1), &["/"], || {
        site.refused(hcl("red", site.bed.free_port()))?;
        other_team.apply()?;
        assert_eq!(other_team.plan()?, [].into());
        apply_with(&site, &["-target=haproxy_backend.stays"])
    })?;
    assert_eq!(answers, ["/ old"]);

    // Their own state removes them, also from a directory with no notes.
    std::fs::remove_dir_all(site.tf.dir().join(".terraform/haproxy"))?;
    site.apply(stays)?;
    assert_eq!(status(&site, "/"), 404);
    assert!(!site.bed.file()?.contains("backend blue"));
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_route_that_moves_to_another_group_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let backends = format!(
        "{EDGE}\nbackend old\n  server s 127.0.0.1:{}\n\nbackend new\n  server s 127.0.0.1:{}\n\n\
         backend dead\n  server s 127.0.0.1:9 check inter 100ms\n",
        old.port(),
        new.port()
    );
    let group = |name: &str, backend: Option<&str>| {
        let route = backend.map_or(String::new(), |it| {
            format!("use_backend {it} if {{ path / }}")
        });
        format!(
            "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n \
             text = \"http-request set-header X-Group {name}\\n{route}\"\n}}\n"
        )
    };
    for stays in [String::new(), group("a", None)] {
        let site = Site::start(&backends)?;
        site.apply(group("a", Some("old")))?;
        let answers = answers_during(site.bed.port(1), &["/"], || {
            for _ in 0..2 {
                let refusal = site.refused(group("b", Some("dead")) + &stays)?;
                assert_contains(&refusal, &["which has no healthy server"]);
            }
            site.apply(group("b", Some("new")) + &stays).map(drop)
        })?;
        assert_eq!(answers, ["/ new", "/ old"]);
        assert_converged(&site);
    }
    Ok(())
}
