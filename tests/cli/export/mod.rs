//! `export` gives a configuration whose plan is imports only, and says what it leaves out.

mod property;

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::hand_written::{AS_SAVED, FILES, on_free_ports};
use crate::support::*;

const SECRETS: &str = "secrets.auto.tfvars";

/// An export, in a root module of its own.
struct Exported {
    tf: Workspace,
    hcl: String,
    stderr: String,
}

fn run(site: &Site, arguments: &[&str]) -> Result<Output> {
    let login = [
        ("HAPROXY_USER", testbed::USER),
        ("HAPROXY_PASSWORD", testbed::PASSWORD),
    ];
    let mut command = Command::new(provider_binary());
    Ok(command
        .env_clear()
        .envs(login)
        .args(["export", "--url", &site.proxy.url()])
        .args(arguments)
        .output()?)
}

fn export(site: &Site, arguments: &[&str]) -> Result<Exported> {
    let tf = workspace(&site.proxy.url())?;
    site.proxy.clear();
    let output = run(
        site,
        &[
            arguments,
            &["--secrets-file", tf.dir().join(SECRETS).to_str().unwrap()],
        ]
        .concat(),
    )?;
    let (hcl, stderr) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    assert!(output.status.success(), "{stderr}");
    assert!(
        site.proxy
            .requests()
            .iter()
            .all(|seen| seen.method == "GET")
    );
    tf.write(&hcl)?;
    Ok(Exported { tf, hcl, stderr })
}

#[test]
fn slots_are_exported_as_a_pool_of_their_own() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(&format!("{SHOP}  server plain 127.0.0.1:9\n"))?;
    let more = "slots = 3\nslot_prefix = \"web-\"";
    site.apply(crate::slots::pool(&[("a", 9, "weight = 4")], more))?;
    let Exported { tf, hcl, stderr } = export(&site, &[])?;
    assert_contains(&hcl, &["slot_prefix", "resource \"haproxy_server\""]);
    assert!(!stderr.contains("web-"), "{stderr}");
    assert_contains(&tf.apply()?.text, &["0 added, 0 changed, 0 destroyed"]);
    let pools = Vec::from_iter(tf.state()?.into_values().filter(|it| it["slots"] == 3));
    assert_eq!(pools[0]["slot_names"], json!({"a": "web-1"}));
    Ok(())
}

impl Exported {
    #[track_caller]
    fn assert_imports_only(&self) {
        let formatted = self
            .tf
            .run(&["fmt", "-check", "-diff", "main.tf", SECRETS])
            .unwrap();
        assert_eq!(formatted.code, 0, "{}", formatted.stdout);
        assert_imports_only(
            &self.tf,
            self.hcl
                .lines()
                .filter(|line| line.starts_with("resource "))
                .count(),
        );
    }

    /// The lines of haproxy.cfg that it reports, without their numbers and reasons.
    fn left_out(&self) -> Vec<&str> {
        let lines = self
            .stderr
            .lines()
            .filter(|line| line.starts_with("  line "));
        lines
            .map(|line| {
                line.split_once(": ")
                    .unwrap()
                    .1
                    .rsplit_once(" (")
                    .unwrap()
                    .0
            })
            .collect()
    }
}

#[track_caller]
pub fn assert_imports_only(tf: &Workspace, count: usize) {
    let plan = tf.run(&["plan"]).unwrap();
    let summary = format!("Plan: {count} to import, 0 to add, 0 to change, 0 to destroy");
    assert!(
        plan.code == 0 && plan.text.contains(&summary),
        "{}\n{}",
        plan.stdout,
        plan.text
    );
}

#[test]
fn hand_written_files_export_to_imports_only() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    for (file, _, _) in FILES {
        let mut counts = Vec::new();
        for save in AS_SAVED {
            let site = Site::with(Options {
                config: save(&on_free_ports(&format!("{file}\n"))),
                ..Options::default()
            })?;
            let exported = export(&site, &[])?;
            exported.assert_imports_only();
            assert!(!format!("{}{}", exported.hcl, exported.stderr).contains("example-only"));
            let servers = file
                .lines()
                .filter(|line| line.trim_start().starts_with("server "))
                .count();
            assert_eq!(
                exported.hcl.matches("resource \"haproxy_server\"").count(),
                servers
            );
            counts.push((exported.hcl.lines().count(), exported.left_out().len()));
        }
        assert!(counts.iter().all(|count| *count == counts[0]), "{counts:?}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_expressed_is_listed_and_not_claimed() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(
        r#"frontend www
  bind 127.0.0.1:{port}
  log-tag "${TAG-lb}"
  redirect scheme https if { path /a }
  http-request set-header A a
  http-request set-header B "${B-b}"
  http-request set-header C c
  http-request auth realm "Staff only" if { path /b }
  default_backend shop
backend shop
  timeout server 2m
  server offset 127.0.0.1:+100
  server variable "127.0.0.1:${PORT-9}"
listen stats
  bind 127.0.0.1:{port2}
  stats auth ops:hunter2 # was hunter1
"#,
    )?;
    let exported = export(
        &site,
        &["--section", "www,backend/shop", "--section", "stats"],
    )?;
    exported.assert_imports_only();
    let expected = [
        r#"log-tag "${TAG-lb}""#,
        r#"http-request set-header B "${B-b}""#,
        "server offset 127.0.0.1:+100",
        r#"server variable "127.0.0.1:${PORT-9}""#,
        "listen stats",
        "stats auth (sensitive)",
    ];
    assert_eq!(exported.left_out(), expected, "{}", exported.stderr);
    assert_contains(
        &exported.hcl,
        &["= haproxy_backend.shop.name", "= \"2m\"", "extra_lines"],
    );
    assert!(!exported.hcl.contains("haproxy_defaults") && !exported.stderr.contains("hunter"));

    let before = site.bed.file()?;
    exported.tf.apply()?;
    assert_eq!((exported.tf.plan()?.len(), site.bed.file()?), (0, before));

    let unknown = run(&site, &["--section", "shp"])?;
    assert!(!unknown.status.success() && unknown.stdout.is_empty());
    assert_contains(
        &String::from_utf8(unknown.stderr)?,
        &["\"shp\" is none of", "backend/shop"],
    );
    Ok(())
}

#[test]
fn secrets_go_only_to_a_new_private_file() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(&format!(
        "{SHOP}  stats enable\n  stats uri /s\n  stats auth ops:hunter2\nuserlist staff\n  user ops insecure-password hunter3\n"
    ))?;
    let exported = export(&site, &[])?;
    exported.assert_imports_only();
    assert!(!format!("{}{}", exported.hcl, exported.stderr).contains("hunter"));
    let path = exported.tf.dir().join(SECRETS);
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_contains(&std::fs::read_to_string(&path)?, &["hunter2", "hunter3"]);

    let again = run(&site, &["--secrets-file", path.to_str().unwrap()])?;
    assert!(!again.status.success() && again.stdout.is_empty());
    let without = run(&site, &[])?;
    assert_eq!(String::from_utf8(without.stdout)?, exported.hcl);
    assert_contains(&String::from_utf8(without.stderr)?, &["--secrets-file"]);
    Ok(())
}

#[test]
fn many_servers_become_a_pool_that_takes_no_newcomer() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let servers: String = (0..30)
        .map(|n| format!("  server web.{n} 127.0.0.1:9 weight {n} inter 2000\n"))
        .collect();
    let site = Site::start(&format!(
        "{SHOP}{servers}  server odd \"127.0.0.1:${{PORT-9}}\"\n"
    ))?;
    let exported = export(&site, &["--section", "shop"])?;
    assert_eq!(
        exported.hcl.matches("resource ").count(),
        3,
        "{}",
        exported.hcl
    );
    assert_eq!(exported.left_out().len(), 1, "{}", exported.stderr);
    site.replace_in_file(
        "  server web.3 ",
        "  server theirs 127.0.0.1:9\n  server web.3 ",
    )?;
    exported.assert_imports_only();
    Ok(())
}

#[test]
fn a_failed_read_fails_the_whole_export() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  http-request deny\n"))?;
    for path in ["configuration/backends", "http_request_rules"] {
        site.proxy.set_fault(move |seen| {
            seen.target.contains(path).then(|| Fault::Answer {
                status: 503,
                content_type: "text/plain",
                body: "down".into(),
            })
        });
        let output = run(&site, &[])?;
        assert!(!output.status.success() && output.stdout.is_empty());
    }
    Ok(())
}

#[test]
fn an_export_and_its_destroy_leave_the_api_its_users() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::with(Options {
        users_in_file: true,
        ..Options::with(SHOP)
    })?;
    let exported = export(&site, &[])?;
    exported.tf.apply()?;
    let destroy = exported.tf.run(&["destroy", "-auto-approve"])?;
    let file = site.bed.file()?;
    assert_contains(&file, &["userlist controller", "insecure-password"]);
    assert_eq!(destroy.code, 0, "{}", destroy.text);
    assert!(!file.contains("backend shop"));
    assert_contains(
        &exported.stderr,
        &["userlist controller (the API takes its users from it)"],
    );
    site.bed.stop_api()?;
    site.bed.start_api()
}
