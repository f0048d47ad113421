//! A forced replacement leaves a server in service, unless its machine is replaced with it.

use super::support::*;

const BRIEF: &str = "drain_timeout = \"1s\"\n";
#[test]
fn replaced_and_tainted_servers_keep_their_lines() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    for lifecycle in ["", CREATE_FIRST] {
        let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
        let more = format!("{BRIEF}{lifecycle}");
        site.apply(server("a", machine.port(), &more) + &pool(("web", 2), machine.port(), &more))?;
        let reloads = site.bed.reloads()?;
        without_loss(&site, "/", || {
            let both = ["-replace=haproxy_server.a", "-replace=haproxy_servers.web"];
            apply_with(&site, &both)?;
            for address in ["haproxy_server.a", "haproxy_servers.web"] {
                assert_eq!(site.tf.run(&["taint", address])?.code, 0);
            }
            apply_with(&site, &["-parallelism=1"])
        })?;
        assert_eq!(site.bed.reloads()?, reloads, "{lifecycle}");
        assert_eq!(Vec::from_iter(site.running("shop")?), ["a", "web0", "web1"]);
        assert_converged(&site);

        // A second resource for the same server replaces nothing, and may not take it over.
        let twin = server("a", 9, &more).replace("\"haproxy_server\" \"a\"", "haproxy_server b");
        let hcl = server("a", machine.port(), &more) + &pool(("web", 2), machine.port(), &more);
        assert_contains(&site.refused(hcl + &twin)?, &["already exists"]);
    }
    Ok(())
}

/// One machine and one server for each of `keys`, in the backend `backend`.
fn on_machines(backend: &str, keys: &str, port: u16, more: &str) -> String {
    format!(
        r#"resource "haproxy_backend" "app" {{
             name = "{backend}"
           }}
           resource "terraform_data" "machine" {{
             for_each = toset({keys})
             input    = {port}
           }}
           resource "haproxy_server" "web" {{
             for_each    = terraform_data.machine
             name        = each.key
             parent_name = haproxy_backend.app.name
             address     = "127.0.0.1"
             port        = each.value.output
             {BRIEF}{more}
           }}
           {}"#,
        routes("r", &["app"])
    )
}

#[test]
fn a_server_is_drained_if_its_machine_is_replaced_and_the_last_one_stays() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let trigger = "lifecycle { replace_triggered_by = [terraform_data.machine[each.key]] }";
    let hcl = |keys| on_machines("shop", keys, machine.port(), trigger);
    let replace = "-replace=terraform_data.machine[\"a\"]";
    site.apply(hcl(r#"["a", "b"]"#))?;
    without_loss(&site, "/app", || {
        let reloads = site.bed.reloads()?;
        apply_with(&site, &[replace])?;
        assert!(site.bed.reloads()? > reloads, "the server was made again");
        site.apply(hcl(r#"["a"]"#))?;
        let refusal = failure(&site.tf, &["apply", "-auto-approve", replace])?;
        assert_contains(&refusal, &["was not removed", "`create_before_destroy`"]);
        site.apply(on_machines(
            "shop",
            r#"["a"]"#,
            machine.port(),
            CREATE_FIRST,
        ))?;
        apply_with(&site, &[replace, "-replace=haproxy_server.web[\"a\"]"])
    })?;
    assert_converged(&site);
    Ok(())
}

#[test]
fn the_advice_for_new_keys_with_new_machines_and_a_new_backend_name_converges() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, old, new) = (
        Site::start(EDGE)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let before = |more| on_machines("shop", r#"["a", "b"]"#, old.port(), more);
    let after = |more| on_machines("store", r#"["c", "d"]"#, new.port(), more);
    site.apply(before(""))?;
    without_loss(&site, "/app", || {
        let refusal = site.refused(after(""))?;
        site.apply(before(CREATE_FIRST))?;
        site.apply(after(CREATE_FIRST))?;
        old.stop();
        assert_contains(
            &refusal,
            &["was not removed", "Put the old configuration back"],
        );
        Ok(())
    })?;
    assert_eq!(Vec::from_iter(site.running("store")?), ["c", "d"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn trying_a_blocked_replacement_again_removes_no_more_servers() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |backend, keys| on_machines(backend, keys, machine.port(), "");
    site.apply(hcl("shop", r#"["a", "b", "c"]"#))?;
    without_loss(&site, "/app", || {
        for _ in 0..2 {
            let refusal = site.refused(hcl("store", r#"["d", "e", "f"]"#))?;
            assert_contains(&refusal, &["was not removed"]);
            assert_eq!(site.running("shop")?.len(), 2);
        }
        Ok(())
    })
}
