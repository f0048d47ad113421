//! Taking over from SepehrImanian/haproxy.

mod captured;
mod disagreements;

use crate::support::*;

const OLD_SOURCE: &str = "registry.terraform.io/sepehrimanian/haproxy";
const NEW_SOURCE: &str = "terraform.local/local/haproxy";

/// Installs a state of the old provider, and makes the move that the guide describes.
fn take_over(site: &Site, state: &str) -> Result<()> {
    std::fs::write(site.tf.dir().join("terraform.tfstate"), state)?;
    let output = site.tf.run(&[
        "state",
        "replace-provider",
        "-auto-approve",
        OLD_SOURCE,
        NEW_SOURCE,
    ])?;
    assert_eq!(output.code, 0, "{}", output.text);
    Ok(())
}

/// Plans, which must update exactly these addresses and write nothing. Gives the output, with the
/// warnings.
#[track_caller]
fn plan_updates(site: &Site, expected: &[&str]) -> String {
    let version = site.bed.api().version().unwrap();
    site.proxy.clear();
    let output = site.tf.run(&["plan", "-detailed-exitcode"]).unwrap();
    assert_eq!(
        output.code,
        if expected.is_empty() { 0 } else { 2 },
        "{}",
        output.text
    );
    for address in expected {
        assert_contains(
            &output.text,
            &[&format!("# {address} will be updated in-place")],
        );
    }
    if !expected.is_empty() {
        assert_contains(
            &output.text,
            &[&format!(
                "0 to add, {} to change, 0 to destroy",
                expected.len()
            )],
        );
    }
    assert!(
        !output.text.contains("Changes to Outputs"),
        "{}",
        output.text
    );
    if expected.is_empty() {
        assert_only_reads(site);
    }
    assert_eq!(site.bed.api().version().unwrap(), version);
    output.text
}

#[track_caller]
fn assert_only_reads(site: &Site) {
    let writes: Vec<_> = site
        .proxy
        .requests()
        .into_iter()
        .filter(|seen| seen.method != "GET")
        .map(|seen| seen.target)
        .collect();
    assert!(writes.is_empty(), "{writes:?}");
}

/// Edits a file of the configuration.
fn edit(site: &Site, file: &str, from: &str, to: &str) -> Result<()> {
    let path = site.tf.dir().join(file);
    let text = std::fs::read_to_string(&path)?;
    assert_contains(&text, &[from]);
    Ok(std::fs::write(path, text.replacen(from, to, 1))?)
}

/// The lines of haproxy.cfg that start with these words.
fn lines(site: &Site, start: &str) -> Result<Vec<String>> {
    Ok(site
        .bed
        .file()?
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with(start))
        .map(str::to_owned)
        .collect())
}
