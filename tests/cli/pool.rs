//! `haproxy_servers`.

use crate::support::*;

fn pool(names: &str, entry: &str, more: &str) -> String {
    format!(
        "resource \"haproxy_servers\" \"p\" {{\n parent_name = \"shop\"\n \
         servers = {{ for name in {names} : name => {{ address = \"127.0.0.1\", port = 9, {entry} }} }}\n {more}\n}}\n"
    )
}

const THEIRS: &str = "  server theirs 127.0.0.1:9\n";

#[test]
fn a_pool_is_one_commit_and_one_reload() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}{THEIRS}"))?;
    let names = |from, to| format!("formatlist(\"s%d\", range({from}, {to}))");
    assert_eq!(
        (
            site.reloads_for(pool(&names(0, 300), "weight = 1", ""))?,
            site.commits()
        ),
        (1, 1)
    );
    assert_eq!(site.running("shop")?.len(), 301);
    site.assert_plan(&[]);

    assert_eq!(site.reloads_for(pool(&names(0, 290), "weight = 2", ""))?, 0);
    assert_eq!(
        (
            site.running("shop")?.len(),
            site.stat("s289", "weight")?.as_str()
        ),
        (291, "2")
    );
    assert_eq!(
        site.reloads_for(pool(&names(280, 310), "weight = 3", ""))?,
        1
    );
    assert_eq!(
        (site.reloads_for("")?, site.running("shop")?),
        (0, ["theirs".to_owned()].into())
    );
    Ok(())
}

#[test]
fn entries_inherit_options_and_their_drift_shows() -> Result<()> {
    let site = Site::start(SHOP)?;
    let hcl = pool(
        r#"["a", "b"]"#,
        r#"options = name == "a" ? { maxconn = 5 } : {}"#,
        "options = { maxconn = 7, weight = 3 }",
    );
    site.apply(&hcl)?;
    for (from, to) in [
        ("maxconn 7", "maxconn 8"),
        ("maxconn 5", "maxconn 7"),
        ("maxconn 7 weight 3", "maxconn 7"),
        ("server b", "# server b"),
    ] {
        site.replace_in_file(from, to)?;
        assert_contains(&site.apply(&hcl)?, &["1 changed"]);
        assert_eq!(
            [
                site.stat("a", "slim")?,
                site.stat("b", "slim")?,
                site.stat("b", "weight")?
            ],
            ["5", "7", "3"]
        );
    }
    site.assert_plan(&[]);
    site.apply(pool(r#"["a", "b"]"#, "", ""))?;
    assert_eq!(
        [site.stat("a", "slim")?, site.stat("b", "weight")?],
        ["", "1"]
    );
    Ok(())
}

#[test]
fn exclusive_removes_everyone_elses_servers() -> Result<()> {
    let site = Site::start(&format!("{SHOP}{THEIRS}"))?;
    site.apply(pool(r#"["a"]"#, "", "exclusive = true"))?;
    assert_eq!(site.running("shop")?, ["a".to_owned()].into());
    site.replace_in_file("  server a", &format!("{THEIRS}  server a"))?;
    assert_contains(&site.tf.apply()?.text, &["- \"theirs\"", "1 changed"]);
    assert_eq!(site.running("shop")?, ["a".to_owned()].into());
    Ok(())
}

#[test]
fn an_import_takes_only_the_servers_that_its_id_names() -> Result<()> {
    cli_with!(ImportBlocks);
    let site = Site::start(&format!(
        "{SHOP}{THEIRS}  server web1 127.0.0.1:9\n  server web2 127.0.0.1:9\n  server x 127.0.0.1:9\n"
    ))?;
    let hcl = pool(r#"["web1", "web2", "x"]"#, "", "");
    let import =
        |id| format!("{hcl}import {{\n to = haproxy_servers.p\n id = \"backend/shop/{id}\"\n}}\n");
    assert_contains(
        &site.refused(&hcl)?,
        &["already exists", "id = \"backend/shop/web1,web2,x\""],
    );
    assert_contains(
        &site.refused(import("web*,y"))?,
        &["server \"y\" in backend \"shop\" was not found"],
    );
    site.tf.write(import("web*,x"))?;
    site.assert_plan(&[("haproxy_servers.p", "import")]);
    site.tf.apply()?;
    site.apply("")?;
    assert_eq!(site.running("shop")?, ["theirs".to_owned()].into());
    Ok(())
}

#[test]
fn one_bad_entry_changes_nothing() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("old")?);
    let old = pool(r#"["old"]"#, "", "").replace("port = 9", &format!("port = {}", machine.port()));
    site.apply(&old)?;
    let refused = pool(
        r#"["a", "b"]"#,
        r#"options = name == "b" ? { track = "nope" } : {}"#,
        "",
    );
    assert_contains(&site.refused(refused)?, &["shop/b", "nope"]);
    let unhealthy = pool(
        r#"["a"]"#,
        "check = true",
        "wait_for_healthy_timeout = \"500ms\"",
    );
    assert_contains(
        &site.refused(unhealthy)?,
        &["server \"a\"", "was not healthy"],
    );
    assert_eq!(site.running("shop")?, ["old".to_owned()].into());
    site.tf.write(old)?;
    site.assert_plan(&[]);
    Ok(())
}
