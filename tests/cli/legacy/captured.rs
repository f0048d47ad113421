//! The cases of `tests/legacy-states`, each held to its README.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::*;

fn rewrite_configuration(dir: &Path, rewrite: &impl Fn(String) -> String) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "tf") {
            fs::write(
                &path,
                rewrite(fs::read_to_string(&path)?).replace("SepehrImanian/haproxy", NEW_SOURCE),
            )?;
        } else if path.is_dir() && !path.ends_with(".terraform") {
            rewrite_configuration(&path, rewrite)?;
        }
    }
    Ok(())
}

/// Starts a case on free ports, which are numbered in the order of the captured ones.
fn start(case: &str) -> Result<Site> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/legacy-states")
        .join(case);
    let config = fs::read_to_string(dir.join("haproxy.cfg"))?;
    let addresses = config
        .split_whitespace()
        .filter(|word| word.starts_with("127."));
    let ports: BTreeSet<&str> = addresses
        .filter_map(|address| Some(address.split_once(':')?.1))
        .collect();
    let numbered = |text: String| {
        ports.iter().zip(1..).fold(text, |text, (port, n)| {
            text.replace(port, &format!("{{port{n}}}"))
        })
    };
    let site = Site::with(Options {
        config: numbered(config.clone()),
        ..Options::default()
    })?;
    let moved = |text: String| {
        (1..=ports.len()).fold(numbered(text), |text, n| {
            text.replace(&format!("{{port{n}}}"), &site.bed.port(n).to_string())
        })
    };
    site.tf.copy_from(&dir)?;
    rewrite_configuration(site.tf.dir(), &moved)?;
    if dir.join("modules").exists() {
        assert_eq!(site.tf.run(&["get"])?.code, 0);
    }
    take_over(&site, &moved(fs::read_to_string(dir.join("state.json"))?))?;
    Ok(site)
}

#[test]
fn all_types_plan_nothing_and_an_update_keeps_the_stats_socket() -> Result<()> {
    real_api_only!();
    let site = start("all-types")?;
    plan_updates(&site, &[]);
    edit(&site, "main.tf", "= 1500", "= 1600")?;
    edit(&site, "main.tf", "send_proxy  = true", "send_proxy = false")?;
    site.tf.apply()?;
    assert_contains(&lines(&site, "server app1")?.concat(), &["no-send-proxy"]);
    assert_contains(&site.bed.command("show info")?, &["Maxconn: 1600"]);
    let state = site.tf.state()?;
    assert_eq!(
        state["data.haproxy_health.node"],
        json!({"id": "node", "name": "node", "health": true, "out_of_sync_nodes": []})
    );
    assert_eq!(state["data.haproxy_global.main"]["name"], "global");
    plan_updates(&site, &[]);
    Ok(())
}

#[test]
fn a_foreign_backend_survives_an_update_and_a_destroy() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = start("servers-in-foreign-backend")?;
    plan_updates(&site, &[]);
    edit(
        &site,
        "modules/web_server/main.tf",
        "inter       = 2000",
        "weight = 7",
    )?;
    site.tf.apply()?;
    let running = site.bed.servers("some_443-backend")?;
    let server = &running["server01.example.test"];
    assert_eq!(
        [
            &server["uweight"],
            &server["slim"],
            &running["static01"]["uweight"]
        ],
        ["7", "100", "20"]
    );
    site.tf.destroy()?;
    assert_eq!(
        site.running("some_443-backend")?,
        ["static01".to_owned()].into()
    );
    // The API writes the words of a line in an order and in units of its own.
    assert_contains(
        &site.bed.file()?,
        &[
            "balance leastconn",
            "maxconn 100",
            "slowstart 10",
            "weight 20",
            "backup",
        ],
    );
    Ok(())
}

#[test]
fn a_check_that_was_never_sent_is_a_visible_update() -> Result<()> {
    real_api_only!();
    let site = start("ignored-httpchk")?;
    let output = plan_updates(&site, &["haproxy_backend.with_adv_check"]);
    assert_contains(
        &output,
        &[
            "never live",
            "marked down",
            "has no effect without adv_check",
        ],
    );
    let machines = [1, 2].map(|n| Machine::start_at("app", "127.0.0.1", site.bed.port(n)).unwrap());
    site.tf.apply()?;
    assert_eq!(
        lines(&site, "option httpchk")?,
        ["option httpchk GET /health HTTP/1.1"]
    );
    for (backend, layer) in [("with_adv_check", "L7"), ("without_adv_check", "L4OK")] {
        wait_until(layer, || {
            site.bed.servers(backend).unwrap()["app"]["check_status"].contains(layer)
        });
    }
    drop(machines);
    plan_updates(&site, &[]);
    Ok(())
}

#[test]
fn shifted_acls_are_found_by_their_words() -> Result<()> {
    real_api_only!();
    let site = start("shifted-acls")?;
    plan_updates(&site, &[]);
    site.tf.destroy()?;
    assert_eq!(
        lines(&site, "acl ")?,
        ["acl is_local src 127.0.0.0/8", "acl is_ops path_beg /ops"]
    );
    assert_eq!(http_get(site.bed.port(1), "/ops")?.0, 403);
    Ok(())
}

#[test]
fn old_zeros_stay_unset_until_they_are_changed() -> Result<()> {
    real_api_only!();
    let site = start("zero-values")?;
    let (file, reloads) = (site.bed.file()?, site.bed.reloads()?);
    assert_contains(
        &site.tf.apply()?.text,
        &["0 added", "0 destroyed", "Zero is not sent"],
    );
    assert_only_reads(&site);
    assert_eq!((site.bed.file()?, site.bed.reloads()?), (file, reloads));
    plan_updates(&site, &[]);

    let is_checked =
        |server: &str| site.bed.servers("pool").unwrap()[server]["status"] != "no check";
    edit(&site, "main.tf", "rise        = 0", "rise = 4")?;
    edit(
        &site,
        "main.tf",
        "check       = false\n  inter       = 0",
        "check = false\n weight = 3",
    )?;
    edit(
        &site,
        "main.tf",
        "name        = \"removed\"",
        "name = \"removed\"\n check = false",
    )?;
    edit(
        &site,
        "main.tf",
        "client_timeout = 0",
        "client_timeout = 7000",
    )?;
    site.tf.apply()?;
    assert_eq!(
        ["explicit", "added", "removed"].map(is_checked),
        [true, true, false]
    );
    assert_contains(
        &site.bed.file()?,
        &["rise 4", "weight 3", "timeout client 7"],
    );
    assert_eq!(lines(&site, "retries")?, [""; 0]);
    plan_updates(&site, &[]);
    Ok(())
}
