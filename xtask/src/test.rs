//! `cargo xtask test`: the whole suite in both CLIs, with skipped tests counted as such.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use testbed::{Bed, Cli, Kind, Options};

use crate::{cargo, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Use only terraform or only tofu
    #[arg(long)]
    cli: Option<Cli>,
    /// Fail at once unless the test bed runs the real API of this release line, such as 2.9
    #[arg(long, value_name = "MAJOR.MINOR")]
    expect_api: Option<String>,
    /// Passed to each test binary, such as a part of a test's name
    #[arg(last = true)]
    test_args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let clis = args.cli.map_or(Cli::ALL.to_vec(), |cli| vec![cli]);
    clis.iter().try_for_each(|cli| tools::ensure_cli(*cli))?;
    let kind = tools::ensure_bed()?;
    if let Some(expected) = &args.expect_api {
        check_api(kind, expected)?;
    }

    let mut tally = Tally::default();
    let mut succeeded = true;
    for (index, cli) in clis.into_iter().enumerate() {
        // The second CLI repeats only the tests that drive it.
        let targets: &[&str] = if index == 0 { &[] } else { &["--test", "cli"] };
        println!("\nTesting with {cli}");
        if !run_suite(kind, cli, targets, &args.test_args, &mut tally)? {
            eprintln!("cargo test failed with {cli}");
            succeeded = false;
        }
    }

    println!("\nTest bed: {kind}\n{}", tally.report());
    if !succeeded {
        // Returning an error would print a line after the totals.
        std::process::exit(1);
    }
    Ok(())
}

/// Asks a running bed for its API's version, since an image's tag names only HAProxy's.
fn check_api(kind: Kind, expected: &str) -> Result<()> {
    ensure!(
        kind != Kind::StandIn,
        "API {expected} was expected, but the test bed has only the stand-in"
    );
    let (major, minor) = Bed::start(Options::default())?.api_version();
    let found = format!("{major}.{minor}");
    ensure!(
        found == expected,
        "API {expected} was expected, but the test bed runs {found}. Choose the program with \
         DATAPLANEAPI_BIN, or under Docker with HAPROXY_IMAGE and HAPROXY_IMAGE_API"
    );
    println!("Data Plane API: {found}");
    Ok(())
}

fn run_suite(
    kind: Kind,
    cli: Cli,
    targets: &[&str],
    test_args: &[String],
    tally: &mut Tally,
) -> Result<bool> {
    let skip_log = tempfile::NamedTempFile::new()?;
    // Every run passes `--workspace`, since another set of packages would mean other features and
    // a second build.
    let mut child = cargo::command()
        .args(["test", "--workspace", "--no-fail-fast"])
        .args(targets)
        .arg("--")
        .args(test_args)
        .env("HAPROXY_TESTBED", kind.to_string())
        .env("HAPROXY_TEST_CLI", cli.to_string())
        .env(testbed::SKIP_LOG_VARIABLE, skip_log.path())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run cargo")?;
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        tally.read_output(cli, &line);
    }
    let status = child.wait()?;
    tally.read_skips(cli, &std::fs::read_to_string(skip_log.path())?);
    Ok(status.success())
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
    failures: BTreeSet<String>,
    skips_by_reason: BTreeMap<String, Vec<String>>,
}

impl Tally {
    fn read_output(&mut self, cli: Cli, line: &str) {
        if let Some(totals) = line.strip_prefix("test result: ") {
            let count = |label| {
                let number = totals
                    .split(';')
                    .find_map(|part| part.strip_suffix(label)?.split_whitespace().last());
                number.and_then(|number| number.parse().ok()).unwrap_or(0)
            };
            self.passed += count("passed");
            self.failed += count("failed");
            self.skipped += count("ignored");
        } else if let Some((name, outcome)) = line
            .strip_prefix("test ")
            .and_then(|rest| rest.split_once(" ... "))
        {
            if outcome == "FAILED" {
                self.failures.insert(label(name, cli));
            } else if outcome.starts_with("ignored") {
                self.skips_by_reason
                    .entry(outcome.to_owned())
                    .or_default()
                    .push(label(name, cli));
            }
        }
    }

    /// A test that skipped itself returned normally, so the harness has counted it as passed.
    fn read_skips(&mut self, cli: Cli, log: &str) {
        let reasons: BTreeMap<&str, &str> = log
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .collect();
        for (name, reason) in reasons {
            let name = label(name, cli);
            if !self.failures.contains(&name) {
                self.passed = self.passed.saturating_sub(1);
                self.skipped += 1;
                self.skips_by_reason
                    .entry(reason.to_owned())
                    .or_default()
                    .push(name);
            }
        }
    }

    fn report(&self) -> String {
        let mut lines = Vec::new();
        for (reason, names) in &self.skips_by_reason {
            lines.push(format!("Skipped ({reason}):"));
            lines.extend(names.iter().map(|name| format!("  {name}")));
        }
        lines.extend(self.failures.iter().map(|name| format!("Failed: {name}")));
        lines.push(format!(
            "{} passed, {} failed, {} skipped",
            self.passed, self.failed, self.skipped
        ));
        lines.join("\n")
    }
}

fn label(test: &str, cli: Cli) -> String {
    format!("{test} [{cli}]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_test_counts_once_and_not_as_passed() {
        let mut tally = Tally::default();
        for line in [
            "test broken ... FAILED",
            "test slow ... ignored, takes an hour",
            "test result: FAILED. 3 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.1s",
        ] {
            tally.read_output(Cli::OpenTofu, line);
        }
        tally.read_skips(
            Cli::OpenTofu,
            "drain\tno API\ndrain\tno API\nbroken\tno API\n",
        );
        let report = tally.report();
        assert!(
            report.contains("Skipped (no API):\n  drain [tofu]\nFailed: broken [tofu]"),
            "{report}"
        );
        assert!(
            report.ends_with("\n2 passed, 1 failed, 2 skipped"),
            "{report}"
        );
    }
}
