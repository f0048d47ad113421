//! Refreshes `catalog/facts` from the specifications that running Data Plane APIs serve.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs, io};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use testbed::{Bed, Options};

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

/// Children with endpoints of their own, which some lines list in a section that has no `_base` definition.
const CHILD_LISTS: [&str; 2] = ["acls", "loads"];

/// Rewrites every facts file from the given `dataplaneapi` programs, one for each release line.
///
/// The result depends on the programs alone, so every line that the files already name must be among them.
pub fn refresh(api_programs: &[PathBuf]) -> Result<()> {
    let mut specifications = BTreeMap::new();
    for program in api_programs {
        let (line, specification) =
            served_specification(program).with_context(|| format!("asking {}", program.display()))?;
        ensure!(specifications.insert(line, specification).is_none(), "two of the programs are API {line}");
    }

    let directory = testbed::repository().join("catalog/facts");
    let mut files = Vec::new();
    for (kind, names) in KINDS {
        let file = directory.join(format!("{kind}.json"));
        let facts = facts_of(names, &specifications).with_context(|| format!("reading the definition of {kind}"))?;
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
    Ok(serde_json::to_writer(io::stdout().lock(), &(bed.api_version(), bed.api().specification()?))?)
}

/// A bed takes its program from the environment, which only a child process can be given safely.
fn served_specification(program: &Path) -> Result<(Line, Value)> {
    let output = Command::new(env::current_exe()?)
        .arg("specification")
        .env("HAPROXY_TESTBED", "native")
        .env("DATAPLANEAPI_BIN", path::absolute(program)?)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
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
    let recorded: Vec<Recorded> = serde_json::from_str(&text).with_context(|| format!("reading {}", file.display()))?;
    for line in recorded.iter().flat_map(|fact| &fact.api) {
        ensure!(
            specifications.contains_key(&Line::parse(line)?),
            "no program is API {line}, which the catalog covers; to drop that line, delete the files in catalog/facts first"
        );
    }
    Ok(())
}

/// One fact a line, so that a refresh shows in a diff field by field.
fn render(facts: &[Fact]) -> Result<String> {
    let lines = facts.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("[\n{}\n]\n", lines.join(",\n")))
}

/// A release line of the API, such as 3.2.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    major: u32,
    minor: u32,
}

impl Line {
    fn parse(version: &str) -> Result<Self> {
        let mut numbers = version.split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self { major, minor }),
            _ => bail!("{version:?} is not a version"),
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// What the specifications say about one field. For a list, the type and its limits describe an element.
#[derive(Serialize)]
struct Fact {
    path: String,
    r#type: Type,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    list: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    required: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    nullable: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    api: Vec<String>,
}

impl Fact {
    /// The newest line describes a field. Older ones add only what it may have left out.
    fn inherit(&mut self, older: Fact) {
        if self.r#type == Type::Integer && matches!(older.r#type, Type::Duration | Type::Size) {
            self.r#type = older.r#type;
        }
        // No values means that any value is allowed, which an older enum must not narrow.
        if !self.values.is_empty() {
            for value in older.values {
                if !self.values.contains(&value) {
                    self.values.push(value);
                }
            }
        }
        self.api.splice(..0, older.api);
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Integer,
    Boolean,
    /// `"enabled"` or `"disabled"`.
    Switch,
    /// `"enabled"` or absent.
    On,
    Duration,
    Size,
    Object,
    Json,
}

/// The fields of a kind over all lines, sorted by path.
fn facts_of(names: &[&str], specifications: &BTreeMap<Line, Value>) -> Result<Vec<Fact>> {
    let mut facts = BTreeMap::<String, Fact>::new();
    for (&line, specification) in specifications {
        let definitions = &specification["definitions"];
        // On v3 a section's plain definition also holds its child lists.
        let found = names.iter().find_map(|name| definitions.get(format!("{name}_base")).or(definitions.get(name)));
        let Some(definition) = found else { continue };
        let mut reader = Reader { definitions, line, facts: Vec::new() };
        reader.read_object("", &reader.resolve(definition)?).with_context(|| format!("in API {line}"))?;
        for mut fact in reader.facts {
            if let Some(older) = facts.remove(&fact.path) {
                fact.inherit(older);
            }
            facts.insert(fact.path.clone(), fact);
        }
    }
    ensure!(!facts.is_empty(), "no specification has it");
    Ok(facts.into_values().collect())
}

/// Flattens the definitions of one line into facts.
struct Reader<'a> {
    definitions: &'a Value,
    line: Line,
    facts: Vec<Fact>,
}

impl<'a> Reader<'a> {
    fn read_object(&mut self, prefix: &str, object: &Schema<'a>) -> Result<()> {
        for (key, property) in object.properties() {
            let path = format!("{prefix}{key}");
            // On v2 a number called `index` is the object's place in its list. A FastCGI application's is a file name.
            if CHILD_LISTS.contains(&path.as_str()) || (path == "index" && property["type"] == "integer") {
                continue;
            }
            let field = self.resolve(property)?;
            let items = field.get("items").map(|items| self.resolve(items)).transpose()?;
            let element = items.as_ref().unwrap_or(&field);
            let r#type = element.r#type().with_context(|| format!("at {path}"))?;
            self.facts.push(Fact {
                path: path.clone(),
                r#type,
                list: items.is_some(),
                required: object.requires(key),
                nullable: field.is_marked("x-nullable"),
                values: if matches!(r#type, Type::Switch | Type::On) { Vec::new() } else { element.values() },
                min: element.get("minimum").and_then(Value::as_number).cloned(),
                max: element.get("maximum").and_then(Value::as_number).cloned(),
                pattern: element.get("pattern").and_then(Value::as_str).map(str::to_owned),
                api: vec![self.line.to_string()],
            });
            self.read_object(&format!("{path}."), element)?;
        }
        Ok(())
    }

    fn resolve(&self, schema: &'a Value) -> Result<Schema<'a>> {
        let mut parts = vec![schema];
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix("#/definitions/").and_then(|name| self.definitions.get(name));
            parts.extend(self.resolve(target.with_context(|| format!("{reference} is not defined"))?)?.parts);
        }
        for part in schema["allOf"].as_array().into_iter().flatten() {
            parts.extend(self.resolve(part)?.parts);
        }
        Ok(Schema { parts })
    }
}

/// A schema together with those that it takes in through `$ref` and `allOf`, outermost first.
struct Schema<'a> {
    parts: Vec<&'a Value>,
}

impl<'a> Schema<'a> {
    fn get(&self, key: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(key))
    }

    fn is_marked(&self, key: &str) -> bool {
        self.get(key) == Some(&Value::Bool(true))
    }

    fn properties(&self) -> BTreeMap<&'a String, &'a Value> {
        // Reversed, so that an outer definition of a property replaces an inner one.
        self.parts.iter().rev().filter_map(|part| part["properties"].as_object()).flatten().collect()
    }

    fn requires(&self, key: &str) -> bool {
        self.parts.iter().filter_map(|part| part["required"].as_array()).flatten().any(|name| name == key)
    }

    fn values(&self) -> Vec<String> {
        let values = self.get("enum").and_then(Value::as_array).into_iter().flatten();
        values.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect()
    }

    fn r#type(&self) -> Result<Type> {
        if !self.properties().is_empty() {
            return Ok(Type::Object);
        }
        let mut values = self.values();
        values.sort();
        Ok(match self.get("type").and_then(Value::as_str) {
            Some("string") if values == ["disabled", "enabled"] => Type::Switch,
            Some("string") if values == ["enabled"] => Type::On,
            Some("string") => Type::String,
            Some("integer") if self.is_marked("x-duration") => Type::Duration,
            Some("integer") if self.is_marked("x-size") => Type::Size,
            Some("integer") => Type::Integer,
            Some("boolean") => Type::Boolean,
            Some("object") | None => Type::Json,
            Some(other) => bail!("the catalog has no type for {other:?}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The provider refuses to load a fact that is neither described nor skipped with a reason, so facts are enough.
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
            let parameters =
                ["post", "put"].into_iter().filter_map(|method| methods[method]["parameters"].as_array()).flatten();
            let bodies =
                parameters.filter_map(|parameter| parameter["schema"]["$ref"].as_str()?.strip_prefix("#/definitions/"));
            for name in bodies.filter(|name| {
                path.contains("/configuration/") && specification["definitions"][name]["type"] != "array"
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
            if names.iter().all(|name| specifications[&line]["definitions"].get(name).is_none()) {
                continue;
            }
            let recorded: Vec<Value> =
                serde_json::from_slice(&fs::read(testbed::repository().join(format!("catalog/facts/{kind}.json")))?)?;
            for served in facts_of(names, &specifications)? {
                let covers = |fact: &Value| {
                    fact["path"] == served.path && fact["api"].as_array().unwrap().contains(&line.to_string().into())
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

    fn rendered(lines: &[(&str, Value)]) -> String {
        let specifications = lines
            .iter()
            .map(|(version, definitions)| (Line::parse(version).unwrap(), json!({ "definitions": definitions })))
            .collect();
        render(&facts_of(&["backend"], &specifications).unwrap()).unwrap()
    }

    #[test]
    fn nested_fields_are_flattened_and_child_lists_left_out() {
        let definitions = json!({
            "backend": { "properties": { "servers": { "type": "object" } } },
            "backend_base": { "allOf": [
                { "properties": { "index": { "type": "integer" } } },
                { "properties": { "files": { "type": "array", "items": { "$ref": "#/definitions/file" } } } },
                { "properties": { "check": { "type": "string", "enum": ["enabled", "disabled"] } } },
            ] },
            "file": { "required": ["code"], "properties": { "code": { "type": "integer", "enum": [503] } } },
        });
        let expected = r#"[
{"path":"check","type":"switch","api":["3.2"]},
{"path":"files","type":"object","list":true,"api":["3.2"]},
{"path":"files.code","type":"integer","required":true,"values":["503"],"api":["3.2"]}
]
"#;
        assert_eq!(rendered(&[("3.2", definitions)]), expected);
    }

    #[test]
    fn the_newest_line_wins_but_keeps_older_values_and_units() {
        let older = json!({ "backend": { "properties": {
            "mode": { "type": "string", "enum": ["health", "tcp"] },
            "wait": { "type": "integer", "x-duration": true, "minimum": 1 },
        } } });
        let newer = json!({ "backend": { "properties": {
            "mode": { "type": "string", "enum": ["tcp", "log"] },
            "wait": { "type": "integer", "minimum": 0 },
        } } });
        let expected = r#"[
{"path":"mode","type":"string","values":["tcp","log","health"],"api":["3.9","3.10"]},
{"path":"wait","type":"duration","min":0,"api":["3.9","3.10"]}
]
"#;
        assert_eq!(rendered(&[("3.10", newer), ("3.9", older)]), expected);
    }
}
