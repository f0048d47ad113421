//! Nothing that serves goes while its replacement is failed, unhealthy or still on its way.

use super::support::*;

const RECIPE: &str = "drain_timeout = \"1s\"\n wait_for_healthy_timeout = \"2s\"\n lifecycle { create_before_destroy = true }";
const BRIEF: &str = "drain_timeout = \"1s\"";

/// A new server takes requests until its first check, so a dead one needs them sent on.
fn shop() -> String {
    format!("{SHOP}  retries 20\n  option redispatch 1\n")
}

fn dead_machine() -> Result<Machine> {
    Machine::start("dead").inspect(Machine::stop)
}

fn sizes() -> Vec<usize> {
    let chosen = std::env::var("HAPROXY_CAPACITY_SIZES").unwrap_or("3,10".into());
    chosen.split(',').map(|it| it.parse().unwrap()).collect()
}

#[test]
fn new_keys_replace_the_old_ones_with_no_lost_request() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    for count in sizes() {
        let (site, old, new) = (
            Site::start(SHOP)?,
            Machine::start("old")?,
            Machine::start("new")?,
        );
        site.apply(singles("web", ("old", count), old.port(), RECIPE))?;
        site.tf
            .write(singles("web", ("new", count), new.port(), RECIPE))?;
        without_loss(&site, "/", || {
            let first = site.tf.run(&["apply", "-auto-approve"])?;
            // Past Terraform's ten slots, the destroys may leave the creates no room.
            if first.code != 0 {
                assert!(count > 10, "{}", first.text);
                assert_contains(&first.text, &["was not removed", "`haproxy_servers` pool"]);
                site.tf.apply()?;
            }
            old.stop();
            site.visit()
        })?;
        assert_eq!(site.running("shop")?, names("new", count));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn new_keys_that_never_turn_healthy_leave_the_old_servers() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    for count in sizes() {
        let (site, old, dead) = (
            Site::start(&shop())?,
            Machine::start("old")?,
            dead_machine()?,
        );
        site.apply(singles("web", ("old", count), old.port(), RECIPE))?;
        let hcl = singles("web", ("new", count), dead.port(), RECIPE);
        let output = without_loss(&site, "/", || site.refused(hcl))?;
        assert_contains(&output, &["was not removed", "was not healthy"]);
        let running = site.running("shop")?;
        assert!(running.is_subset(&names("old", count)), "{running:?}");
        // Half may go only where the destroys hold every slot.
        assert!(running.len() >= if count < 10 { count } else { count / 2 });
    }
    Ok(())
}

#[test]
fn a_saved_plan_that_is_applied_elsewhere_still_knows_of_the_replacements() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, old, dead) = (
        Site::start(&shop())?,
        Machine::start("old")?,
        dead_machine()?,
    );
    // The new servers wait for something slow, and the destroys do not.
    let slow = |prefix: &str, port| {
        let machine = format!(
            "resource \"terraform_data\" \"machine\" {{\n triggers_replace = \"{prefix}\"\n \
             provisioner \"local-exec\" {{ command = \"sleep 1\" }}\n}}\n"
        );
        let more = "drain_timeout = \"1s\"\n depends_on = [terraform_data.machine]";
        machine + &singles("web", (prefix, 1), port, more)
    };
    site.apply(slow("old", old.port()))?;
    site.tf.write(slow("new", dead.port()))?;
    assert_eq!(site.tf.run(&["plan", "-out=saved"])?.code, 0);
    std::fs::remove_dir_all(site.tf.dir().join(".terraform/haproxy"))?;
    let output = without_loss(&site, "/", || failure(&site.tf, &["apply", "saved"]))?;
    assert_contains(&output, &["was not removed", "has not begun 1"]);
    assert_eq!(site.running("shop")?, names("old", 1));
    Ok(())
}

#[test]
fn a_pool_keeps_its_servers_if_the_new_ones_are_dead() -> Result<()> {
    real_api_only!();
    let (site, old, dead) = (
        Site::start(&shop())?,
        Machine::start("old")?,
        dead_machine()?,
    );
    site.apply(pool(("old", 3), old.port(), BRIEF))?;
    let output = without_loss(&site, "/", || {
        site.refused(pool(("new", 3), dead.port(), BRIEF))
    })?;
    assert_contains(&output, &["was not healthy within `drain_timeout`"]);
    assert_eq!(site.running("shop")?, names("old", 3));
    site.tf.write(pool(("old", 3), old.port(), BRIEF))?;
    assert_converged(&site);
    Ok(())
}

#[test]
fn applying_again_does_not_remove_what_the_first_apply_kept() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, old, dead) = (Site::start(SHOP)?, Machine::start("old")?, dead_machine()?);
    site.apply(singles("web", ("old", 2), old.port(), BRIEF))?;
    let hcl = singles("web", ("new", 2), dead.port(), BRIEF);
    assert_contains(&site.refused(&hcl)?, &["was not healthy"]);
    assert_contains(
        &site.refused(&hcl)?,
        &["most of the servers that stay are down"],
    );
    assert_eq!(site.visit()?, "old");
    site.tf.destroy()?;
    assert!(site.running("shop")?.is_empty());
    Ok(())
}

#[test]
fn a_failed_reload_keeps_the_old_servers() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        own_reload_command: true,
        ..Options::with(SHOP)
    })?;
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    site.apply(singles("web", ("old", 2), old.port(), BRIEF))?;
    site.bed.fail_next_reloads(usize::MAX)?;
    without_loss(&site, "/", || {
        site.refused(singles("web", ("new", 2), new.port(), BRIEF))
    })?;
    assert_eq!(site.running("shop")?, names("old", 2));
    assert_contains(&site.bed.file()?, &["server old0", "server old1"]);
    Ok(())
}

#[test]
fn one_machine_of_many_is_replaced_with_no_create_before_destroy() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = |keys: &str| {
        format!(
            r#"resource "terraform_data" "machine" {{
                 for_each = toset({keys})
                 input    = {}
               }}
               resource "haproxy_server" "web" {{
                 for_each    = terraform_data.machine
                 name        = each.key
                 parent_name = "shop"
                 address     = "127.0.0.1"
                 port        = each.value.output
                 {BRIEF}
               }}"#,
            machine.port()
        )
    };
    site.apply(hcl(r#"["a", "b", "c"]"#))?;
    without_loss(&site, "/", || site.apply(hcl(r#"["a", "b", "d"]"#)))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["a", "b", "d"]);
    Ok(())
}

#[test]
fn maintenance_and_weight_zero_return_only_after_the_last_request() -> Result<()> {
    real_api_only!();
    for parked in ["weight = 0", "maintenance = true"] {
        let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
        let hcl = |more: &str| {
            let settings = "drain_timeout = \"4s\"\n on_marked_down = \"shutdown-sessions\"";
            server("a", machine.port(), &format!("{settings}\n {more}"))
        };
        site.apply(hcl(""))?;
        let port = site.bed.port(1);
        let request = std::thread::spawn(move || http_get(port, "/slow?ms=3000"));
        wait_until("the request arrives", || machine.requests() > 0);
        site.apply(hcl(parked))?;
        machine.stop();
        assert_eq!(request.join().unwrap()?.0, 200, "{parked}");
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_move_to_a_dead_machine_is_undone() -> Result<()> {
    real_api_only!();
    let (site, old, dead) = (Site::start(SHOP)?, Machine::start("old")?, dead_machine()?);
    site.apply(pool(("web", 2), old.port(), BRIEF))?;
    let load = Load::start(site.bed.port(1), &["/"], 1);
    assert_contains(
        &site.refused(pool(("web", 2), dead.port(), BRIEF))?,
        &["at the new address"],
    );
    drop(load);
    assert_eq!(site.visit()?, "old");
    Ok(())
}

#[test]
fn the_check_follows_a_backend_that_the_same_apply_renames() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, old, dead) = (
        Site::start(&format!("  retries 20\n  option redispatch 1\n\n{EDGE}"))?,
        Machine::start("old")?,
        dead_machine()?,
    );
    let hcl = |backend: &str, prefix, port| {
        singles("web", (prefix, 2), port, RECIPE).replace("\"shop\"", "haproxy_backend.app.name")
            + &format!("resource \"haproxy_backend\" \"app\" {{\n name = \"{backend}\"\n}}\n")
    };
    site.apply(hcl("shop", "old", old.port()).replace("wait_for_healthy_timeout = \"2s\"", ""))?;
    site.replace_in_file("default_backend nothing", "default_backend shop")?;
    let next = hcl("store", "new", dead.port()).replace("wait_for_healthy_timeout = \"2s\"", "");
    assert_contains(
        &without_loss(&site, "/", || site.refused(next))?,
        &["was not removed"],
    );
    Ok(())
}

#[test]
fn a_refused_deploy_with_a_rename_can_be_tried_again_and_rolled_forward() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, old, new, dead) = (
        Site::start(&format!("  retries 20\n  option redispatch 1\n\n{EDGE}"))?,
        Machine::start("old")?,
        Machine::start("new")?,
        dead_machine()?,
    );
    let hcl = |backend: &str, prefix: &str, machine: &Machine| {
        format!(
            r#"resource "haproxy_backend" "app" {{
                 name = "{backend}"
               }}
               resource "terraform_data" "machine" {{
                 for_each = toset(["{prefix}0", "{prefix}1", "{prefix}2"])
                 input    = {}
               }}
               resource "haproxy_server" "web" {{
                 for_each    = terraform_data.machine
                 name        = each.key
                 parent_name = haproxy_backend.app.name
                 address     = "127.0.0.1"
                 port        = each.value.output
                 check       = true
                 inter       = 200
                 {BRIEF}
                 lifecycle {{ create_before_destroy = true }}
               }}
               {}"#,
            machine.port(),
            routes("r", &["app"])
        )
    };
    site.apply(hcl("shop", "old", &old))?;
    without_loss(&site, "/app", || {
        for _ in 0..2 {
            let refusal = site.refused(hcl("store", "dead", &dead))?;
            assert_contains(&refusal, &["was not removed"]);
            assert!(site.running("store")?.is_superset(&names("old", 3)));
        }
        site.apply(hcl("store", "new", &new))
    })?;
    assert_eq!(site.running("store")?, names("new", 3));
    assert_converged(&site);
    Ok(())
}

#[test]
fn the_only_server_moves_once_its_new_address_has_passed_a_check() -> Result<()> {
    real_api_only!();
    let (site, old, new) = (
        Site::start(SHOP)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let dead = Machine::start("dead").inspect(Machine::stop)?;
    let hcl = |machine: &Machine| pool(("a", 1), machine.port(), "drain_timeout = \"1s\"");
    site.apply(hcl(&old))?;
    without_loss(&site, "/", || {
        let refusal = site.refused(hcl(&dead))?;
        assert_contains(&refusal, &["it is the only server of its backend"]);
        assert_eq!(site.visit()?, "old");
        site.apply(hcl(&new))
    })?;
    assert_eq!(site.visit()?, "new");
    assert_eq!(site.running("shop")?, names("a", 1));
    assert_converged(&site);
    Ok(())
}

#[test]
fn servers_are_parked_only_once_the_new_ones_beside_them_are_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let checked = "check = true\n inter = 200\n";
    let as_pool = |parking: &str, added: Option<u16>| {
        let entry = |name: &str, port: u16, more: &str| {
            format!(
                "{name} = {{\n address = \"127.0.0.1\"\n port = {port}\n {checked} {more}\n}}\n"
            )
        };
        let entries = entry("a", old.port(), parking)
            + &added.map(|it| entry("b", it, "")).unwrap_or_default();
        format!(
            "resource \"haproxy_servers\" \"web\" {{\n parent_name = \"shop\"\n drain_timeout = \"1s\"\n servers = {{\n{entries}}}\n}}\n"
        )
    };
    let as_singles = |parking: &str, added: Option<u16>| {
        let more = format!("{checked} drain_timeout = \"1s\"\n");
        server("a", old.port(), &(more.clone() + parking))
            + &added.map(|it| server("b", it, &more)).unwrap_or_default()
    };
    let as_text = |parking: &str, added: Option<u16>| {
        use crate::configuration::{configuration, line};
        let parking = if parking.is_empty() { "" } else { "weight 0" };
        let lines =
            line("a", old.port(), parking) + &added.map(|it| line("b", it, "")).unwrap_or_default();
        configuration(&format!("backend shop\n{lines}"), "drain_timeout = \"1s\"")
    };
    type Form<'a> = &'a dyn Fn(&str, Option<u16>) -> String;
    let by_name = "frontend www\n  bind 127.0.0.1:{port}\n  use_backend %[str(shop)]\n";
    let forms: [(Form, _, _); 3] = [
        (&as_pool, "maintenance = true", SHOP),
        (&as_singles, "weight = 0", SHOP),
        (&as_text, "weight = 0", by_name),
    ];
    for (hcl, parking, sections) in forms {
        let site = Site::start(sections)?;
        site.apply(hcl("", None))?;
        let answers = answers_during(site.bed.port(1), &["/"], || {
            site.refused(hcl(parking, Some(site.bed.free_port())))?;
            site.apply(hcl("", None))?;
            site.apply(hcl(parking, Some(new.port()))).map(drop)
        })?;
        assert_eq!(answers, ["/ new", "/ old"], "{}", hcl(parking, None));
        assert_eq!([site.visit()?, site.visit()?], ["new", "new"]);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_standby_takes_over_only_once_it_is_healthy_and_live() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = super::services::machines()?;
    // Each server is a name, a port and whether it is parked.
    type Servers<'a> = [(&'a str, u16, bool)];
    let as_pool = |all: &Servers| {
        let entry = |(name, port, is_parked): &(&str, u16, bool)| {
            format!(
                "{name} = {{ address = \"127.0.0.1\", port = {port}, maintenance = {is_parked} }}\n"
            )
        };
        format!(
            "resource \"haproxy_servers\" \"web\" {{\n parent_name = \"shop\"\n drain_timeout = \"1s\"\n options = {{ check = true, inter = 200 }}\n servers = {{\n{}}}\n}}\n",
            String::from_iter(all.iter().map(entry))
        )
    };
    // The standby's change begins half a second after the other one.
    let as_singles = |all: &Servers| {
        let one = |(name, port, is_parked): &(&str, u16, bool)| {
            let after = if *name == "b" {
                "terraform_data.pause"
            } else {
                ""
            };
            let weight = u8::from(!is_parked);
            server(
                name,
                *port,
                &format!(
                    "check = true\n inter = 200\n weight = {weight}\n drain_timeout = \"1s\"\n depends_on = [{after}]"
                ),
            )
        };
        let states = Vec::from_iter(all.iter().map(|it| it.2));
        String::from_iter(all.iter().map(one))
            + &format!(
                "resource \"terraform_data\" \"pause\" {{\n triggers_replace = {states:?}\n provisioner \"local-exec\" {{ command = \"sleep 0.5\" }}\n}}\n"
            )
    };
    let as_text = |all: &Servers| {
        use crate::configuration::{configuration, line};
        let one = |(name, port, is_parked): &(&str, u16, bool)| {
            line(name, *port, if *is_parked { "disabled" } else { "" })
        };
        let lines = String::from_iter(all.iter().map(one));
        configuration(&format!("backend shop\n{lines}"), "drain_timeout = \"1s\"")
    };
    let by_name = "frontend www\n  bind 127.0.0.1:{port}\n  use_backend %[str(shop)]\n";
    type Form<'a> = &'a dyn Fn(&Servers) -> String;
    let forms: [(Form, _); 3] = [(&as_pool, SHOP), (&as_singles, SHOP), (&as_text, by_name)];
    for (hcl, sections) in forms {
        let site = Site::start(sections)?;
        let pair = |standby: &Machine, has_turned: bool| {
            hcl(&[
                ("a", old.port(), has_turned),
                ("b", standby.port(), !has_turned),
            ])
        };
        site.apply(pair(&dead, false))?;
        let steps = [
            (pair(&dead, true), Some("\"b\"")),
            // A single standby has kept its weight, and is no longer new to the second try.
            (pair(&dead, true), Some("b")),
            (pair(&new, false), None),
            (pair(&new, true), None),
        ];
        assert_turns_to_new(&site, "/", &steps)?;
    }
    Ok(())
}
