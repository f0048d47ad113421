//! Reads the facts about a kind's fields out of the API's specifications.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Number, Value};

/// Children with endpoints of their own, which some lines list in a section that has no `_base`
/// definition.
const CHILD_LISTS: [&str; 2] = ["acls", "loads"];

/// A release line of the API, such as 3.2.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub major: u32,
    pub minor: u32,
}

impl Line {
    pub fn parse(version: &str) -> Result<Self> {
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

/// What the specifications say about one field. For a list, the type and its limits describe an
/// element.
#[derive(Serialize)]
pub struct Fact {
    pub path: String,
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
pub fn facts_of(names: &[&str], specifications: &BTreeMap<Line, Value>) -> Result<Vec<Fact>> {
    let mut facts = BTreeMap::<String, Fact>::new();
    for (&line, specification) in specifications {
        let definitions = &specification["definitions"];
        // On v3 a section's plain definition also holds its child lists.
        let found = names.iter().find_map(|name| {
            definitions
                .get(format!("{name}_base"))
                .or(definitions.get(name))
        });
        let Some(definition) = found else { continue };
        let mut reader = Reader {
            definitions,
            line,
            facts: Vec::new(),
        };
        reader
            .read_object("", &reader.resolve(definition)?)
            .with_context(|| format!("in API {line}"))?;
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
            // On v2 a number called `index` is the object's place in its list. A FastCGI
            // application's is a file name.
            if CHILD_LISTS.contains(&path.as_str())
                || (path == "index" && property["type"] == "integer")
            {
                continue;
            }
            let field = self.resolve(property)?;
            let items = field
                .get("items")
                .map(|items| self.resolve(items))
                .transpose()?;
            let element = items.as_ref().unwrap_or(&field);
            let r#type = element.r#type().with_context(|| format!("at {path}"))?;
            self.facts.push(Fact {
                path: path.clone(),
                r#type,
                list: items.is_some(),
                required: object.requires(key),
                nullable: field.is_marked("x-nullable"),
                values: if matches!(r#type, Type::Switch | Type::On) {
                    Vec::new()
                } else {
                    element.values()
                },
                min: element.get("minimum").and_then(Value::as_number).cloned(),
                max: element.get("maximum").and_then(Value::as_number).cloned(),
                pattern: element
                    .get("pattern")
                    .and_then(Value::as_str)
                    .map(str::to_owned),
                api: vec![self.line.to_string()],
            });
            self.read_object(&format!("{path}."), element)?;
        }
        Ok(())
    }

    fn resolve(&self, schema: &'a Value) -> Result<Schema<'a>> {
        let mut parts = vec![schema];
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference
                .strip_prefix("#/definitions/")
                .and_then(|name| self.definitions.get(name));
            parts.extend(
                self.resolve(target.with_context(|| format!("{reference} is not defined"))?)?
                    .parts,
            );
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
        self.parts
            .iter()
            .rev()
            .filter_map(|part| part["properties"].as_object())
            .flatten()
            .collect()
    }

    fn requires(&self, key: &str) -> bool {
        self.parts
            .iter()
            .filter_map(|part| part["required"].as_array())
            .flatten()
            .any(|name| name == key)
    }

    fn values(&self) -> Vec<String> {
        let values = self
            .get("enum")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        values
            .map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            })
            .collect()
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

    fn rendered(lines: &[(&str, Value)]) -> String {
        let specifications = lines
            .iter()
            .map(|(version, definitions)| {
                (
                    Line::parse(version).unwrap(),
                    json!({ "definitions": definitions }),
                )
            })
            .collect();
        crate::catalog::render(&facts_of(&["backend"], &specifications).unwrap()).unwrap()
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
