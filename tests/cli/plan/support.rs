//! What the tests of plans and previews share.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
pub use testbed::Output;

pub use crate::support::*;

/// A group of `www` with these attributes.
pub fn group(name: &str, body: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n {body}\n}}\n"
    )
}

/// A group whose one rule denies what `condition` matches.
pub fn deny(name: &str, condition: &str) -> String {
    let rule = format!("http_request = [{{ type = \"deny\", cond_test = \"{condition}\" }}]");
    group(name, &rule)
}

/// Plans `hcl`, and gives each diagnostic as `<severity> <address> <summary>: <detail>`, sorted.
pub fn diagnostics(tf: &Workspace, hcl: impl AsRef<str>) -> Result<Vec<String>> {
    tf.write(hcl)?;
    let output = tf.run(&["plan", "-json"])?;
    let mut found = Vec::new();
    for line in output.stdout.lines() {
        let it = &serde_json::from_str::<Value>(line)?["diagnostic"];
        let text = |name: &str| it[name].as_str().unwrap_or_default();
        let [severity, address, summary, detail] =
            ["severity", "address", "summary", "detail"].map(text);
        found.extend(
            it.is_object()
                .then(|| format!("{severity} {address} {summary}: {detail}")),
        );
    }
    found.sort();
    let has_errors = found.iter().any(|it| it.starts_with("error"));
    ensure!(output.code == i32::from(has_errors), "{}", output.text);
    Ok(found)
}

/// Demands one diagnostic for each list of phrases, in their order, and no other.
#[track_caller]
pub fn assert_diagnostics(found: &[String], expected: &[&[&str]]) {
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (text, phrases) in found.iter().zip(expected) {
        assert_contains(text, phrases);
        assert!(
            !text.contains("onlyvalidate") && !text.contains("haproxy.cfg."),
            "{text}"
        );
    }
}

/// The JSON of the plan of the present configuration.
pub fn plan_json(tf: &Workspace) -> Result<String> {
    let plan = tf.run(&["plan", "-out=saved.plan"])?;
    ensure!(plan.code == 0, "{}", plan.text);
    Ok(tf.run(&["show", "-json", "saved.plan"])?.stdout)
}

/// Runs `preview` on `input`, with the bed's login for the node at `url`.
pub fn preview(url: &str, input: &str, flags: &[&str]) -> Result<Output> {
    preview_with(url, input, flags, &[])
}

/// Does the same with more variables.
pub fn preview_with(
    url: &str,
    input: &str,
    flags: &[&str],
    variables: &[(&str, &str)],
) -> Result<Output> {
    Ok(start_preview(url, input, flags, variables)?
        .wait_with_output()?
        .into())
}

/// Starts `preview` in a process group of its own.
pub fn start_preview(
    url: &str,
    input: &str,
    flags: &[&str],
    variables: &[(&str, &str)],
) -> Result<Child> {
    let mut child = Command::new(provider_binary())
        .arg("preview")
        .args(flags)
        .process_group(0)
        .env_clear()
        .env("HAPROXY_ENDPOINT", url)
        .env("HAPROXY_USER", testbed::USER)
        .env("HAPROXY_PASSWORD", testbed::PASSWORD)
        .envs(variables.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().unwrap().write_all(input.as_bytes())?;
    Ok(child)
}
