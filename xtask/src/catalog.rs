//! Refreshes `catalog/facts` from the specifications that running Data Plane APIs serve.

mod facts;

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use testbed::{Bed, Options};

use self::facts::{Fact, Line, facts_of};

/// The kinds of object, each with the names that its definition has had in the specification.
const KINDS: &[(&str, &[&str])] = &[
    ("acl", &["acl"]),
    ("acme", &["acme_provider"]),
    ("backend", &["backend"]),
    ("bind", &["bind"]),
    ("cache", &["cache"]),
    ("capture", &["capture"]),
    ("crt_load", &["crt_load"]),
    ("crt_store", &["crt_store"]),
    ("defaults", &["defaults"]),
    ("dgram_bind", &["dgram_bind"]),
    ("fcgi_app", &["fcgi_app", "fcgiAppBase", "fcgiApp"]),
    ("filter", &["filter"]),
    ("force_be_switch", &["force_be_switch"]),
    ("frontend", &["frontend"]),
    ("global", &["global"]),
    ("group", &["group"]),
    ("healthcheck", &["healthcheck"]),
    ("http_after_response", &["http_after_response_rule"]),
    ("http_check", &["http_check"]),
    ("http_error", &["http_error_rule"]),
    ("http_errors", &["http_errors_section"]),
    ("http_request", &["http_request_rule"]),
    ("http_response", &["http_response_rule"]),
    ("log_forward", &["log_forward"]),
    ("log_profile", &["log_profile"]),
    ("log_target", &["log_target"]),
    ("mailer", &["mailer_entry"]),
    ("mailers", &["mailers_section"]),
    ("nameserver", &["nameserver"]),
    ("peer", &["peer_entry"]),
    ("peers", &["peer_section"]),
    ("program", &["program"]),
    ("quic_initial", &["quic_initial_rule"]),
    ("resolvers", &["resolver"]),
    ("ring", &["ring"]),
    ("server", &["server"]),
    ("server_template", &["server_template"]),
    ("ssl_front_use", &["ssl_front_use"]),
    ("stick", &["stick_rule"]),
    ("table", &["table"]),
    ("tcp_check", &["tcp_check"]),
    ("tcp_request", &["tcp_request_rule"]),
    ("tcp_response", &["tcp_response_rule"]),
    ("traces", &["traces"]),
    ("use_backend", &["backend_switching_rule"]),
    ("use_server", &["server_switching_rule"]),
    ("user", &["user"]),
    ("userlist", &["userlist"]),
];

/// Rewrites every facts file from the given `dataplaneapi` programs, one for each release line.
///
/// The result depends on the programs alone, so every line that the files already name must be
/// among them.
pub fn refresh(api_programs: &[PathBuf]) -> Result<()> {
    let mut specifications = BTreeMap::new();
    for program in api_programs {
        let (line, specification) = served_specification(program)
            .with_context(|| format!("asking {}", program.display()))?;
        ensure!(
            specifications.insert(line, specification).is_none(),
            "two of the programs are API {line}"
        );
    }

    let directory = testbed::repository().join("catalog/facts");
    let mut files = Vec::new();
    for (kind, names) in KINDS {
        let file = directory.join(format!("{kind}.json"));
        let facts = facts_of(names, &specifications)
            .with_context(|| format!("reading the definition of {kind}"))?;
        refuse_lost_lines(&file, &specifications)?;
        files.push((file, render(&facts)?));
    }
    for (file, text) in files {
        fs::write(&file, text).with_context(|| format!("writing {}", file.display()))?;
    }
    Ok(())
}

/// Starts a bed, and prints its API's release line and specification for `refresh` to read.
pub fn print_specification() -> Result<()> {
    let bed = Bed::start(Options::default())?;
    Ok(serde_json::to_writer(
        io::stdout().lock(),
        &(bed.api_version(), bed.api().specification()?),
    )?)
}

/// Runs in a child process, because a bed takes its program from the environment, and only a
/// child's environment can be set safely.
fn served_specification(program: &Path) -> Result<(Line, Value)> {
    let output = Command::new(env::current_exe()?)
        .arg("specification")
        .env("HAPROXY_TESTBED", "native")
        .env("DATAPLANEAPI_BIN", path::absolute(program)?)
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let ((major, minor), specification) = serde_json::from_slice(&output.stdout)?;
    Ok((Line { major, minor }, specification))
}

fn refuse_lost_lines(file: &Path, specifications: &BTreeMap<Line, Value>) -> Result<()> {
    #[derive(Deserialize)]
    struct Recorded {
        api: Vec<String>,
    }

    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read.with_context(|| format!("reading {}", file.display()))?,
    };
    let recorded: Vec<Recorded> =
        serde_json::from_str(&text).with_context(|| format!("reading {}", file.display()))?;
    for line in recorded.iter().flat_map(|fact| &fact.api) {
        ensure!(
            specifications.contains_key(&Line::parse(line)?),
            "no program is API {line}, which the catalog covers; to drop that line, delete the files in catalog/facts first"
        );
    }
    Ok(())
}

/// The facts are written one to a line, so that a refresh shows in a diff field by field.
fn render(facts: &[Fact]) -> Result<String> {
    let lines = facts
        .iter()
        .map(serde_json::to_string)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(format!("[\n{}\n]\n", lines.join(",\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The provider refuses to load a fact that is neither described nor skipped with a reason, so
    /// facts are enough.
    #[test]
    fn the_facts_cover_the_specification_that_the_running_api_serves() -> Result<()> {
        if testbed::needs_real_api() {
            return Ok(());
        }
        let bed = Bed::start(Options::default())?;
        let ((major, minor), specification) = (bed.api_version(), bed.api().specification()?);
        let line = Line { major, minor };

        // Each kind is the body of some write.
        for (path, methods) in specification["paths"].as_object().unwrap() {
            let parameters = ["post", "put"]
                .into_iter()
                .filter_map(|method| methods[method]["parameters"].as_array())
                .flatten();
            let bodies = parameters.filter_map(|parameter| {
                parameter["schema"]["$ref"]
                    .as_str()?
                    .strip_prefix("#/definitions/")
            });
            for name in bodies.filter(|name| {
                path.contains("/configuration/")
                    && specification["definitions"][name]["type"] != "array"
            }) {
                // A trace entry is an element of the `entries` of `traces`.
                assert!(
                    name == "trace_entry" || KINDS.iter().any(|(_, names)| names.contains(&name)),
                    "no kind has {name}, of {path}"
                );
            }
        }

        let specifications = BTreeMap::from([(line, specification)]);
        for (kind, names) in KINDS {
            if names
                .iter()
                .all(|name| specifications[&line]["definitions"].get(name).is_none())
            {
                continue;
            }
            let recorded: Vec<Value> = serde_json::from_slice(&fs::read(
                testbed::repository().join(format!("catalog/facts/{kind}.json")),
            )?)?;
            for served in facts_of(names, &specifications)? {
                let covers = |fact: &Value| {
                    fact["path"] == served.path
                        && fact["api"]
                            .as_array()
                            .unwrap()
                            .contains(&line.to_string().into())
                };
                assert!(
                    recorded.iter().any(covers),
                    "{kind}.{} of API {line} is not in the catalog; run `cargo xtask catalog`",
                    served.path
                );
            }
        }
        Ok(())
    }
}
