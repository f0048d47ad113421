//! After a failed reload, and around hand edits, no file is posted that lacks somebody's change.

use std::sync::mpsc;
use std::time::Duration;

use crate::faults::{bad_bind, taken_port};
use crate::support::*;

fn with_own_reloads(sections: &str) -> Result<Site> {
    Site::with(Options {
        own_reload_command: true,
        ..Options::with(sections)
    })
}

/// Edits the file as an operator would, and waits until the API has read it.
fn edit_by_hand(site: &Site, from: &str, to: &str) -> Result<()> {
    let version = site.bed.api().version()?;
    site.bed
        .write_file(site.bed.file()?.replacen(from, to, 1))?;
    // While the API reads the file it has no users for a moment, and answers 401.
    wait_until("the API reads the edit", || {
        site.bed.api().version().is_ok_and(|now| now != version)
    });
    std::thread::sleep(Duration::from_millis(200));
    site.bed.reload_by_hand()
}

#[test]
fn a_failing_reload_command_loses_no_hand_edit_and_no_removal() -> Result<()> {
    real_api_only!();
    for (failures, succeeds) in [(1, true), (2, false), (usize::MAX, false)] {
        let site = with_own_reloads(SHOP)?;
        site.apply(server("gone", 9, ""))?;
        site.apply("")?;
        let by_hand = format!(
            "  bind 127.0.0.1:{}\n  http-request deny\n  default_backend",
            site.bed.port(2)
        );
        edit_by_hand(&site, "  default_backend", &by_hand)?;

        site.bed.fail_next_reloads(failures)?;
        site.tf.write(server("new", 9, ""))?;
        let output = site.tf.run(&["apply", "-auto-approve"])?;
        let file = site.bed.file()?;
        assert!(
            file.contains("http-request deny") && !file.contains("server gone"),
            "{file}"
        );
        assert!(output.code == 0 || !succeeds, "{}", output.text);
        assert_eq!(
            site.running("shop")?.contains("new"),
            output.code == 0,
            "{}",
            output.text
        );
        assert_eq!(file.contains("server new"), output.code == 0);
        site.assert_settled();

        site.bed.fail_next_reloads(0)?;
        site.tf.apply()?;
        assert_eq!(Vec::from_iter(site.running("shop")?), ["new"]);
        assert_eq!(
            [1, 2].map(|n| http_get(site.bed.port(n), "/").unwrap().0),
            [403, 403],
            "{failures}"
        );
    }
    Ok(())
}

#[test]
fn a_reload_before_a_bind_that_fails_once_loses_no_hand_edit_and_no_removal() -> Result<()> {
    real_api_only!();
    let site = with_own_reloads(SHOP)?;
    site.apply(server("gone", 9, ""))?;
    site.apply("")?;
    edit_by_hand(
        &site,
        "  default_backend",
        "  maxconn 50\n  http-request deny\n  default_backend",
    )?;
    site.bed.fail_next_reloads(1)?;
    // HAProxy is reloaded once before a new bind, and no change can be blamed for that reload.
    let port = site.bed.free_port();
    site.apply(format!(
        "resource \"haproxy_bind\" \"b\" {{\n name = \"b\"\n parent_name = \"www\"\n \
         address = \"127.0.0.1\"\n port = {port}\n}}\n"
    ))?;
    assert_eq!(
        (http_get(port, "/")?.0, site.running("shop")?.len()),
        (403, 0)
    );
    site.assert_settled();
    Ok(())
}

#[test]
fn the_first_reload_of_a_hand_written_file_may_fail_too() -> Result<()> {
    real_api_only!();
    let site = with_own_reloads(SHOP)?;
    site.bed.api().edit_raw_without_reload(|text| {
        text.replace(
            "  default_backend",
            "  http-request deny\n  default_backend",
        )
    })?;
    site.bed.fail_next_reloads(1)?;
    site.apply(server("new", 9, ""))?;
    std::thread::sleep(Duration::from_secs(1));
    assert_contains(&site.bed.file()?, &["http-request deny", "server new"]);
    assert_eq!(
        (
            http_get(site.bed.port(1), "/")?.0,
            site.running("shop")?.len()
        ),
        (403, 1)
    );
    Ok(())
}

#[test]
fn another_clients_failed_reload_brings_no_removed_server_back() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(server("gone", 9, "") + &server("kept", 9, "weight = 1"))?;
    assert_eq!(site.reloads_for(server("kept", 9, "weight = 7"))?, 0);
    let (_holder, taken) = taken_port(&site.bed)?;
    assert_eq!(bad_bind(&site, taken, "&force_reload=true")?, 400);

    let output = site.apply(server("kept", 9, "weight = 7") + &server("new", 9, ""))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["kept", "new"]);
    assert!(!site.bed.file()?.contains("server gone") && site.stat("kept", "weight")? == "7");
    assert_contains(
        &output,
        &["Another client's change was rolled back", "bind \"theirs\""],
    );
    site.assert_settled();
    Ok(())
}

#[test]
fn a_server_that_only_the_apis_memory_has_is_taken_over() -> Result<()> {
    real_api_only!();
    let site = with_own_reloads(SHOP)?;
    site.apply(server("first", 9, ""))?;
    // This is what an apply leaves that is killed before its reload, if the timer's reload then
    // fails.
    site.bed.api().edit_raw_without_reload(|text| {
        text.replace(
            "  server first",
            "  server second 127.0.0.1:9\n  server first",
        )
    })?;
    site.bed.fail_next_reloads(1)?;
    assert_eq!(
        bad_bind(&site, site.bed.free_port(), "&force_reload=true")?,
        400
    );
    assert_contains(
        &site.apply(server("first", 9, "") + &server("second", 9, ""))?,
        &["had rolled the file back"],
    );
    assert_eq!(site.running("shop")?.len(), 2);
    site.assert_settled();
    Ok(())
}

#[test]
fn an_operators_later_change_is_kept() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, "weight = 0"))?;
    site.tf.write(
        server("a", 9, "weight = 50") + &server("b", 9, "depends_on = [haproxy_server.a]"),
    )?;
    // The operator's commit comes just before the one for the second server.
    let (api, mut commits) = (site.bed.api().clone(), 0);
    site.proxy.set_fault(move |seen| {
        commits += usize::from(is_commit(seen));
        if is_commit(seen) && commits == 2 {
            api.edit_raw(|text| text.replace("weight 50", "weight 0"))
                .unwrap();
        }
        None
    });
    let output = site.tf.apply()?.text;
    assert_eq!(
        (
            site.stat("a", "weight")?.as_str(),
            site.running("shop")?.len()
        ),
        ("0", 2)
    );
    assert_contains(
        &output,
        &["Somebody else has changed it since", "server \"a\""],
    );
    site.assert_plan(&[("haproxy_server.a", "update")]);
    Ok(())
}

#[test]
fn an_undone_force_destroy_brings_back_the_servers_and_the_rules() -> Result<()> {
    real_api_only!();
    let site = with_own_reloads(SHOP)?;
    site.apply("resource \"haproxy_backend\" \"b\" {\n name = \"b\"\n force_destroy = true\n}\n")?;
    site.replace_in_file(
        "backend b from base\n",
        "backend b from base\n  http-request deny\n  server theirs 127.0.0.1:9\n",
    )?;
    site.bed.fail_next_reloads(usize::MAX)?;
    assert_contains(&site.refused("")?, &["could not reload", "backend \"b\""]);
    site.bed.reload_by_hand()?;
    assert_contains(&site.bed.file()?, &["http-request deny"]);
    assert_eq!((site.running("b")?.len(), site.tf.state()?.len()), (1, 1));
    Ok(())
}

#[test]
fn a_hand_edit_that_the_api_misses_is_drift_and_is_not_lost() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        watches_file: false,
        ..Options::with(SHOP)
    })?;
    let hcl = r#"
        resource "haproxy_backend" "b" {
          name           = "b"
          retries        = 3
          server_timeout = "5s"
          log_tag        = "ours"
          balance { algorithm = "leastconn" }
        }
        resource "haproxy_rules" "g" {
          name         = "g"
          parent_name  = "www"
          http_request = [{ type = "deny", cond = "if", cond_test = "{ path /admin }" }]
        }"#;
    site.apply(hcl)?;
    let edits = [
        ("retries 3", "retries 9", "haproxy_backend.b"),
        (
            "  timeout server 5",
            "  # timeout server 5",
            "haproxy_backend.b",
        ),
        ("log-tag ours", "log-tag theirs", "haproxy_backend.b"),
        ("balance leastconn", "balance source", "haproxy_backend.b"),
        ("/admin", "/nothing", "haproxy_rules.g"),
    ];
    for (at, (from, to, resource)) in edits.into_iter().enumerate() {
        let theirs = format!("backend shop from base\n  server hand{at} 127.0.0.1:9\n");
        site.bed.write_file(
            site.bed
                .file()?
                .replace(from, to)
                .replace("backend shop from base\n", &theirs),
        )?;
        site.assert_plan(&[(resource, "update")]);
        site.tf.apply()?;
        assert_contains(&site.bed.file()?, &[from]);
        assert_eq!(
            (
                site.running("shop")?.len(),
                http_get(site.bed.port(1), "/admin")?.0
            ),
            (at + 1, 403)
        );
    }
    site.assert_plan(&[]);
    site.assert_settled();
    Ok(())
}

#[test]
fn a_change_that_is_taken_out_does_not_stay_live_through_another_clients_reload() -> Result<()> {
    real_api_only!();
    let site = with_own_reloads(SHOP)?;
    site.apply(server("a", 9, ""))?;
    site.bed.fail_next_reloads(2)?;
    // The third commit is the one that takes the change out.
    let ((signal, signalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let mut commits = 0;
    site.proxy.set_fault(move |seen| {
        commits += usize::from(is_commit(seen));
        if is_commit(seen) && commits == 3 && signal.send(()).is_ok() {
            resumed.recv().ok();
        }
        None
    });
    site.tf.write(server("a", 9, "") + &server("b", 9, ""))?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    signalled.recv_timeout(Duration::from_secs(60))?;
    let api = site.bed.api();
    let path = format!(
        "configuration/backends?version={}&force_reload=true",
        api.version()?
    );
    api.request("POST", &path, Some(&json!({"name": "theirs"})))?;
    assert!(site.running("shop")?.contains("b"));
    drop(resume);
    assert!(!apply.wait_with_output()?.status.success());
    assert_eq!(Vec::from_iter(site.running("shop")?), ["a"]);
    assert_contains(&site.bed.file()?, &["backend theirs"]);
    Ok(())
}
