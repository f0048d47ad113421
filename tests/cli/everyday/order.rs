//! Rules stand where they are declared to, and new servers in the order of their names.

use super::support::*;

/// A group that answers every request with `code`.
fn answering(code: u16, more: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"r{code}\" {{\n name = \"r{code}\"\n parent_name = \"www\"\n \
         http_request = [{{ type = \"return\", return_status_code = {code} }}]\n {more}\n}}\n"
    )
}

#[test]
fn the_lowest_priority_runs_first_and_a_wrong_order_is_drift() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let late = answering(400, "priority = 10");
    site.apply(&late)?;
    site.apply(late.clone() + &answering(410, ""))?;
    assert_eq!(status(&site, "/"), 410);
    let all = late + &answering(410, "") + &answering(429, "priority = -5");
    site.apply(&all)?;
    assert_eq!(status(&site, "/"), 429);

    let first = "  http-request return status 429";
    site.replace_in_file(first, &format!("  http-request return status 413\n{first}"))?;
    site.assert_plan(&[("haproxy_rules.r429", "update")]);
    site.tf.apply()?;
    assert_eq!(status(&site, "/"), 429);
    site.apply(all.replace("-5", "5"))?;
    assert_eq!(status(&site, "/"), 413);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_changed_position_moves_the_group_once() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    site.apply(answering(400, ""))?;
    for (position, code) in [("last", 400), ("first", 410), ("last", 400)] {
        site.apply(answering(400, "") + &answering(410, &format!("position = \"{position}\"")))?;
        assert_eq!(status(&site, "/"), code);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn the_servers_of_one_apply_stand_in_the_order_of_their_names() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  server zz 127.0.0.1:9 disabled\n"))?;
    let machines = ["a", "b", "c"].map(|name| Machine::start(name).unwrap());
    let backup = |name: &str, at: usize, after: &str| {
        server(
            name,
            machines[at].port(),
            &format!("backup = true\n depends_on = [{after}]"),
        )
    };
    site.apply(
        backup("b", 1, "")
            + &backup("c", 2, "haproxy_server.b")
            + &backup("a", 0, "haproxy_server.c"),
    )?;
    assert_eq!(site.visit()?, "a");
    let file = site.bed.file()?;
    let positions = ["zz", "a", "b", "c"].map(|name| file.find(&format!("server {name} ")));
    assert!(positions.is_sorted(), "{file}");
    Ok(())
}

#[test]
fn priorities_are_renumbered_with_no_moment_in_another_order() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let hcl = |first: i64, second: i64| {
        answering(200, &format!("priority = {first}"))
            + &answering(
                400,
                &format!("priority = {second}\n depends_on = [haproxy_rules.r200]"),
            )
    };
    site.apply(hcl(1, 2))?;
    without_loss(&site, "/", || site.apply(hcl(10, 20)))?;
    assert_converged(&site);
    site.apply(hcl(40, 30))?;
    assert_eq!(status(&site, "/"), 400);
    assert_converged(&site);
    Ok(())
}
