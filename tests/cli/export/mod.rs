//! `export` gives a configuration whose plan is imports only, and that builds the same on an empty
//! node.

mod generated;
mod property;
mod round_trip;

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::support::*;

const SECRETS: &str = "secrets.auto.tfvars";
const TEMPLATE: &str = "haproxy.cfg.tftpl";

/// An export, in a root module of its own.
struct Exported {
    tf: Workspace,
    hcl: String,
    stderr: String,
}

fn run(site: &Site, arguments: &[&str]) -> Result<Output> {
    run_in(&site.tf, site, arguments)
}

fn run_in(tf: &Workspace, site: &Site, arguments: &[&str]) -> Result<Output> {
    let login = [
        ("HAPROXY_USER", testbed::USER),
        ("HAPROXY_PASSWORD", testbed::PASSWORD),
    ];
    let mut command = Command::new(provider_binary());
    Ok(command
        .current_dir(tf.dir())
        .env_clear()
        .envs(login)
        .args(["export", "--url", &site.proxy.url()])
        .args(arguments)
        .output()?)
}

fn export(site: &Site, arguments: &[&str]) -> Result<Exported> {
    let tf = workspace(&site.proxy.url())?;
    site.proxy.clear();
    let output = run_in(
        &tf,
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
        // Terraform counts it as a change that a text with a secret becomes sensitive.
        let plan = self.tf.run(&["plan"]).unwrap();
        let marked = plan.text.matches("The value is unchanged.").count();
        let resources = self.hcl.lines().filter(|it| it.starts_with("resource "));
        let summary = format!(
            "Plan: {} to import, 0 to add, {marked} to change, 0 to destroy",
            resources.count()
        );
        let has_secret_text = ["${var.", "templatefile("]
            .iter()
            .any(|it| self.hcl.contains(it));
        assert!(
            plan.code == 0 && plan.text.contains(&summary) && (marked == 0 || has_secret_text),
            "{}",
            plan.text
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
fn each_line_gets_the_narrowest_form_that_holds_it() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(
        r#"frontend www
  bind 127.0.0.1:{port}
  log-tag "${TAG-lb}"
  timeout client 2m
  redirect scheme https if { path /a }
  http-request set-header B "${B-b}"
  http-request auth realm "Staff only" if { path /b }
  default_backend shop
backend shop
  http-request set-header A a
  server plain 127.0.0.1:9
backend odd
  server offset 127.0.0.1:+100
  server variable "127.0.0.1:${PORT-9}"
listen stats
  bind 127.0.0.1:{port2}
  stats uri /
"#,
    )?;
    let exported = export(
        &site,
        &["--section", "www,backend/shop,odd", "--section", "stats"],
    )?;
    exported.assert_imports_only();
    assert_eq!(exported.left_out(), [""; 0]);
    assert_contains(
        &exported.hcl,
        &[
            "= haproxy_backend.shop.name",
            "= \"2m\"",
            r#"= ["log-tag \"$${TAG-lb}\""]"#,
            "    http-request auth realm \"Staff only\" if { path /b }\n",
            "hdr_name = \"A\"",
            "resource \"haproxy_server\" \"shop_plain\"",
            "would give its `server` line back.\nresource \"haproxy_configuration\" \"odd\"",
            "resource \"haproxy_configuration\" \"stats\"",
        ],
    );
    assert!(!exported.hcl.contains("haproxy_defaults"));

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
    let as_text = export(&site, &["--format", "text"])?;
    let template = std::fs::read_to_string(as_text.tf.dir().join(TEMPLATE))?;
    assert_contains(
        &template,
        &[
            "stats auth ${auth}",
            "insecure-password ${ops_insecure_password}",
        ],
    );
    let plan = as_text.tf.run(&["plan"])?.text;
    assert!(
        !format!("{}{}{plan}", as_text.hcl, as_text.stderr).contains("hunter"),
        "{plan}"
    );
    let before = (site.bed.file()?, site.bed.reloads()?);
    as_text.tf.apply()?;
    assert_eq!((site.bed.file()?, site.bed.reloads()?), before);
    assert_eq!(as_text.tf.plan()?, [].into());
    let over_template = run_in(&as_text.tf, &site, &["--format", "text"])?;
    assert!(!over_template.status.success() && over_template.stdout.is_empty());

    let without = run(&site, &[])?;
    assert_eq!(String::from_utf8(without.stdout)?, exported.hcl);
    assert_contains(&String::from_utf8(without.stderr)?, &["--secrets-file"]);
    Ok(())
}

#[test]
fn a_credential_in_the_environment_becomes_a_variable() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(SHOP)?;
    site.replace_in_file(
        "global\n",
        "global\n  setenv DB_PASSWORD hunter2\n  setenv SITE shop\n",
    )?;
    let exported = export(&site, &[])?;
    assert_contains(&exported.hcl, &["var.this_DB_PASSWORD", "\"SITE\""]);
    let before = site.bed.file()?;
    let applied = exported.tf.apply()?.text;
    assert!(
        !format!("{}{applied}", exported.hcl).contains("hunter2"),
        "{applied}"
    );
    assert_eq!(site.bed.file()?, before);
    Ok(())
}

#[test]
fn passwords_in_comments_become_variables_too() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(&format!(
        "{SHOP}userlist staff\n  user ops insecure-password hunter1 # was: user ops password hunter2\n  \
         ## user old password hunter3\n"
    ))?;
    for format in ["typed", "text"] {
        let exported = export(&site, &["--format", format])?;
        let template = std::fs::read_to_string(exported.tf.dir().join(TEMPLATE));
        let (template, before) = (template.unwrap_or_default(), site.bed.file()?);
        let plan = exported.tf.run(&["plan"])?.text;
        let all = format!("{}{}{template}{plan}", exported.hcl, exported.stderr);
        assert!(!all.contains("hunter"), "{all}");
        exported.tf.apply()?;
        assert_eq!((site.bed.file()?, exported.tf.plan()?), (before, [].into()));
    }
    Ok(())
}

#[test]
fn many_servers_become_a_pool_that_takes_no_newcomer() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let servers: String = (0..30)
        .map(|n| format!("  server web.{n} 127.0.0.1:9 weight {n} inter 2000\n"))
        .collect();
    let site = Site::start(&format!("{SHOP}{servers}"))?;
    let exported = export(&site, &["--section", "shop"])?;
    assert_eq!(
        exported.hcl.matches("resource ").count(),
        2,
        "{}",
        exported.hcl
    );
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

#[test]
fn one_text_of_a_typed_export_is_edited_while_another_has_a_condition() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(
        "frontend www\n bind 127.0.0.1:{port}\n.if defined(NEVER)\n http-request allow\n.endif\n \
         http-request deny if { path /old }\n\
         .if !defined(NEVER)\nlisten stats\n bind 127.0.0.1:{port2}\n stats uri /\n.endif\n\
         defaults\n mode tcp\n timeout connect 1s\nbackend shop\n",
    )?;
    let Exported { tf, hcl, .. } = export(&site, &[])?;
    tf.apply()?;
    tf.write(hcl.replace("/old", "/new"))?;
    tf.apply()?;
    let status = |port, path| http_get(site.bed.port(port), path).unwrap().0;
    assert_eq!(
        [status(1, "/old"), status(1, "/new"), status(2, "/")],
        [503, 403, 200]
    );
    assert_eq!(tf.plan()?, [].into());
    Ok(())
}
