//! Reads what the CLI prints and stores.

use std::collections::BTreeMap;

use serde_json::Value;

/// The outcome of one CLI run.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    /// Standard output and standard error on one line, without box characters, so that a phrase
    /// matches however it was wrapped.
    pub text: String,
    /// Standard output as it came.
    pub stdout: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let text = flatten(&format!(
            "{stdout} {}",
            String::from_utf8_lossy(&output.stderr)
        ));
        Self {
            code: output.status.code().unwrap_or(-1),
            text,
            stdout,
        }
    }
}

fn flatten(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || "╷│╵├─".contains(c));
    words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

fn messages<'a>(stream: &'a str, kind: &'a str) -> impl Iterator<Item = Value> + 'a {
    stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(move |line| line["type"] == kind)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The action for each address in the output of `plan -json`.
pub fn planned_changes(stream: &str) -> BTreeMap<String, String> {
    messages(stream, "planned_change")
        .map(|line| {
            (
                text(&line["change"]["resource"]["addr"]).to_owned(),
                text(&line["change"]["action"]).to_owned(),
            )
        })
        .filter(|(_, action)| !["noop", "read", "move"].contains(&action.as_str()))
        .collect()
}

/// The diagnostics in the output of `plan -json`, or all the output if there are none.
pub fn diagnostics(output: &Output) -> String {
    let found: Vec<String> = messages(&output.stdout, "diagnostic")
        .map(|line| {
            flatten(&format!(
                "{} {}",
                text(&line["@message"]),
                text(&line["diagnostic"]["detail"])
            ))
        })
        .collect();
    if found.is_empty() {
        output.text.clone()
    } else {
        found.join("\n")
    }
}

/// The attributes of each current instance in a state file, by address.
pub fn instances(state: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for resource in state["resources"].as_array().into_iter().flatten() {
        let mode = (resource["mode"] == "data").then_some("data");
        let parts = [
            resource["module"].as_str(),
            mode,
            resource["type"].as_str(),
            resource["name"].as_str(),
        ];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join(".");
        for instance in resource["instances"].as_array().into_iter().flatten() {
            if instance.get("deposed").is_none() {
                let key = instance
                    .get("index_key")
                    .map(|key| format!("[{key}]"))
                    .unwrap_or_default();
                found.insert(format!("{name}{key}"), instance["attributes"].clone());
            }
        }
    }
    found
}
