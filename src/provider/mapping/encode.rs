//! Turns what the user wrote into the API's JSON. Checking a value and converting it are one step.
//!
//! The result also says what the resource owns: a field that is left out is not touched, and a
//! field that is null is removed from the file.

use serde_json::Value as Json;

use super::action;
use super::attributes::quantity;
use super::combination::{self, Given};
use crate::catalog::units::{MILLISECOND, Measure};
use crate::catalog::{Field, Shape, Text};
use crate::config::words;
use crate::fleet::Fields;
use crate::plugin::{Diagnostics, Path, Value};

/// The most text that one attribute or rule may hold. The API cuts the file off after a line of
/// 64 KiB.
const MAX_LINE_TEXT_BYTES: usize = 16 << 10;

/// A field in use that not every API has.
pub struct Limited {
    pub path: Path,
    /// What to call it in a message.
    pub name: String,
    pub field: &'static Field,
}

/// Converts values, and collects what it finds on the way.
#[derive(Default)]
pub struct Encoder {
    pub report: Diagnostics,
    /// What is in use and has to be checked against the version of each node's API.
    pub limited: Vec<Limited>,
    /// How many of the errors are about attributes that do not go together.
    pub(super) bad_combinations: usize,
}

/// The JSON of a value that has been checked before, so that its errors are not reported again.
pub fn quietly(field: &'static Field, value: &Value) -> Option<Json> {
    Encoder::default().field(field, value, &Path::default())
}

/// The object inside a value, which for a block is the only element of a list.
pub fn unblocked<'a>(field: &Field, value: &'a Value) -> &'a Value {
    match value {
        Value::List(blocks) if field.block => blocks.first().unwrap_or(&Value::Null),
        _ => value,
    }
}

/// A sentence to add to an error if the text looks as if it was meant for another template
/// language. It is empty otherwise.
pub fn template_hint(text: &str) -> &'static str {
    if text.contains("{{") {
        " Terraform writes ${...} to insert a value, not {{ ... }}."
    } else {
        ""
    }
}

impl Encoder {
    /// Reports an error. `problem` continues a sentence that starts with the attribute's name.
    pub fn invalid(&mut self, path: &Path, problem: impl std::fmt::Display) {
        self.report
            .error(path.clone(), "Invalid value", format!("`{path}` {problem}"));
    }

    /// The same for a value that holds lines of haproxy.cfg. The error only names the attribute,
    /// since Terraform would print its whole expression, and a line may hold a password.
    pub fn invalid_lines(&mut self, path: &Path, problem: impl std::fmt::Display) {
        let detail = format!("`{path}` {problem}");
        self.report.error(Path::default(), "Invalid value", detail);
    }

    /// Reports the attributes of one object that do not go together.
    pub(super) fn refuse(&mut self, faults: Vec<combination::Fault>) {
        for fault in faults {
            self.bad_combinations += 1;
            self.invalid(&fault.path, fault.problem);
        }
    }

    /// The JSON of a top-level attribute or option. It is `None` for a value that is null, unknown
    /// or invalid.
    pub fn attribute(&mut self, field: &'static Field, value: &Value, path: &Path) -> Option<Json> {
        let json = self.field(field, value, path)?;
        // Each element of a list of objects is a line of its own.
        let lines = json
            .as_array()
            .filter(|_| field.shape == Shape::Object)
            .map_or(std::slice::from_ref(&json), Vec::as_slice);
        if lines
            .iter()
            .any(|line| text_bytes(line) > MAX_LINE_TEXT_BYTES)
        {
            self.invalid(
                path,
                format!("is too long: one attribute or rule holds at most {MAX_LINE_TEXT_BYTES} bytes. Shorten it."),
            );
            return None;
        }
        Some(json)
    }

    /// The JSON of a field at any depth. It is `None` for a value that is null, unknown or invalid.
    fn field(&mut self, field: &'static Field, value: &Value, path: &Path) -> Option<Json> {
        let json = match value {
            Value::Null | Value::Unknown => return None,
            Value::List(blocks) if field.block => {
                if blocks.len() > 1 {
                    let detail = format!(
                        "`{path}` is given more than once, and HAProxy takes one. Keep one block."
                    );
                    self.report
                        .warning(path.clone(), "Only one block has an effect", detail);
                }
                for (index, block) in blocks.iter().enumerate().skip(1) {
                    self.element(field, block, &path.index(index));
                }
                self.element(field, blocks.first()?, &path.index(0))?
            }
            Value::List(elements) => {
                let encode = |(index, element)| {
                    self.element(field, element, &path.index(index))
                        .map(without_nulls)
                };
                let list: Vec<Json> = elements
                    .iter()
                    .enumerate()
                    .filter_map(encode)
                    .filter(|json| !json.is_null())
                    .collect();
                if list.is_empty() {
                    Json::Null
                } else {
                    list.into()
                }
            }
            _ => self.element(field, value, path)?,
        };
        if !json.is_null() && !field.works_everywhere() {
            self.limited.push(Limited {
                path: path.clone(),
                name: path.to_string(),
                field,
            });
        }
        Some(json)
    }

    fn element(&mut self, field: &'static Field, value: &Value, path: &Path) -> Option<Json> {
        match (field.shape, value) {
            (_, Value::Null | Value::Unknown) => None,
            (Shape::Object, _) => Some(self.object(field, value, path)),
            _ => scalar(field, value)
                .map_err(|problem| self.invalid(path, problem))
                .ok(),
        }
    }

    fn object(&mut self, field: &'static Field, value: &Value, path: &Path) -> Json {
        let mut given = Vec::new();
        for child in &field.fields {
            let child_value = value.get(&child.name);
            if child_value.is_null() && child.default.is_none() {
                continue;
            }
            let path = path.attribute(&child.name);
            let json = match child_value {
                Value::Null => child.default.as_deref().map(Json::from),
                _ => self.field(child, child_value, &path),
            };
            let is_test = |cond: &Field| cond.condition_test.as_ref() == Some(&child.name);
            if json == Some(Json::Null) && field.list && field.fields.iter().any(is_test) {
                let problem = "is empty, so its line would apply to all traffic. If that is meant, set it to null.";
                self.invalid(&path, problem);
            }
            // As with `forwardfor { enabled = false }`: without this part there is no line at all.
            if child.required && json == Some(Json::Null) {
                if field.list {
                    self.invalid(
                        &path,
                        "is empty, and its line needs it. Set it, or remove the line.",
                    );
                }
                return Json::Null;
            }
            given.push(Given {
                field: child,
                path,
                json,
            });
        }
        self.check_action(field, &given, path);
        self.refuse(combination::faults(&given));

        let mut object: Fields = given
            .into_iter()
            .filter_map(|given| Some((given.field.key.clone(), given.json?)))
            .collect();
        complete_conditions(field, &mut object);
        object.into()
    }

    /// Checks one line of a list against the syntax of its action.
    fn check_action(&mut self, list: &'static Field, given: &[Given], path: &Path) {
        let Some(table) = list.rows.and_then(|kind| kind.actions()) else {
            return;
        };
        match action::syntax_of(table, given, path) {
            Ok(Some(syntax)) if !syntax.availability.works_everywhere() => {
                self.limited.push(Limited {
                    path: path.clone(),
                    name: syntax.availability.name.clone(),
                    field: &syntax.availability,
                });
            }
            Ok(_) => {}
            Err(faults) => self.refuse(faults),
        }
    }
}

/// Gives `if` to each test that has no `cond`. The API would leave the test out, and the line would
/// then apply to all traffic.
fn complete_conditions(field: &Field, object: &mut Fields) {
    for cond in &field.fields {
        let test = cond.condition_test.as_ref();
        let Some(test) = test.and_then(|name| object.get(&field.child(name)?.key)) else {
            continue;
        };
        let keyword = if test.is_null() {
            Json::Null
        } else {
            "if".into()
        };
        let written = object.entry(&cond.key).or_insert(Json::Null);
        if written.is_null() {
            *written = keyword;
        }
    }
}

fn without_nulls(mut json: Json) -> Json {
    if let Json::Object(object) = &mut json {
        object.retain(|_, value| !value.is_null());
    }
    json
}

fn text_bytes(json: &Json) -> usize {
    match json {
        Json::String(text) => text.len() + 1,
        Json::Array(list) => list.iter().map(text_bytes).sum(),
        Json::Object(object) => object
            .iter()
            .map(|(key, value)| key.len() + text_bytes(value))
            .sum(),
        _ => 1,
    }
}

/// The JSON of one string, number or boolean. The error continues a sentence that starts with the
/// attribute's name.
fn scalar(field: &Field, value: &Value) -> Result<Json, String> {
    match (field.shape, value) {
        (_, Value::String(text)) if text.is_empty() => Ok(Json::Null),
        (_, Value::String(text)) if field.text == Text::Words && text.trim().is_empty() => {
            Ok(Json::Null)
        }
        (Shape::Boolean | Shape::On, Value::Bool(false)) => Ok(Json::Null),
        (Shape::Boolean, Value::Bool(true)) => Ok(true.into()),
        (Shape::Switch | Shape::On, Value::Bool(on)) => {
            Ok(if *on { "enabled" } else { "disabled" }.into())
        }
        (Shape::Boolean | Shape::Switch | Shape::On, _) => Err("must be true or false.".into()),
        (Shape::Integer, Value::Int(whole)) => number(field, *whole),
        (Shape::Integer, _) => Err("must be a whole number.".into()),
        (Shape::Duration | Shape::Size, _) => {
            let count = field
                .measure()
                .zip(value.as_str())
                .and_then(|((measure, unit), text)| measure.parse(text, unit));
            number(
                field,
                count.ok_or_else(|| format!("cannot be read. Write {}.", quantity(field)))?,
            )
        }
        (Shape::Json, _) => {
            match serde_json::from_str::<Fields>(value.as_str().unwrap_or_default()) {
                Ok(object) if object.is_empty() => Ok(Json::Null),
                Ok(object) => Ok(object.into()),
                Err(_) => Err("must be a JSON object. Write it with jsonencode({ ... }).".into()),
            }
        }
        (Shape::String | Shape::Object, _) => {
            text(field, value.as_str().unwrap_or_default()).map(Json::from)
        }
    }
}

fn number(field: &Field, number: i64) -> Result<Json, String> {
    if number == 0 && !field.has_zero {
        return Ok(Json::Null);
    }
    // HAProxy keeps a time as milliseconds in 31 bits.
    let longest = field
        .measure()
        .filter(|(measure, _)| *measure == Measure::Time)
        .map(|(_, unit)| i64::from(i32::MAX) / (unit / MILLISECOND));
    let show = |limit: i64| {
        field.measure().map_or_else(
            || limit.to_string(),
            |(measure, unit)| measure.format(limit, unit),
        )
    };
    match (field.min, field.max.or(longest)) {
        (Some(min), _) if number < min => Err(format!("must be at least {}.", show(min))),
        (_, Some(max)) if number > max => Err(format!("must be at most {}.", show(max))),
        _ => allowed(field, &number.to_string()).map(|()| number.into()),
    }
}

fn allowed(field: &Field, given: &str) -> Result<(), String> {
    if field.values.is_empty() || field.values.iter().any(|value| value == given) {
        return Ok(());
    }
    Err(format!(
        "is {given:?}. Use one of: {}.",
        field.values.join(", ")
    ))
}

/// The text as it will stand in the file. The API pastes it there unescaped.
fn text(field: &Field, given: &str) -> Result<String, String> {
    if given.contains(|c: char| c.is_control() && c != '\t') {
        return Err("holds a line break, a NUL or another control character, which a line of haproxy.cfg cannot. Remove it; chomp() drops a final newline.".into());
    }
    allowed(field, given)?;
    if field.is_host {
        return address(given);
    }
    let written = match field.text {
        _ if !field.values.is_empty() => given.to_owned(),
        Text::Words => {
            let pieces = words::split(given);
            if pieces.unfinished || pieces.comment.is_some() {
                return Err("is HAProxy syntax, and has an open quote, a final backslash or a bare #. Close the quote, or quote that word.".into());
            }
            match pieces.words.as_slice() {
                [word] if field.is_read_in_pairs => format!("{word} {word}"),
                // With an odd number the API leaves the line as it is. The file check then tells
                // whether that moves it.
                words if field.is_read_in_pairs && words.len() > 2 && words.len() % 2 == 0 => {
                    return Err("has more than two words, and the Data Plane API would keep only the last two. Use no more than two. An `http_after_response` rule can set a cookie instead.".into());
                }
                words => words.join(" "),
            }
        }
        Text::Escaped => words::quote_around_line_ends(given),
        Text::Format if words::is_quoted(given) => given.to_owned(),
        Text::Format | Text::Argument => words::quote(given).into_owned(),
    };
    match field.matcher() {
        Some(pattern) if !pattern.is_match(&written) && field.text != Text::Words => {
            let rule = if pattern.as_str() == r"^[^\s]+$" {
                "hold no space".into()
            } else {
                format!("match {pattern}")
            };
            Err(format!(
                "must {rule}. {}{}",
                field.doc,
                template_hint(given)
            ))
        }
        _ => Ok(written),
    }
}

/// An address shares its word with the port, so it cannot be quoted. It is therefore limited to the
/// characters that need no quotes.
fn address(given: &str) -> Result<String, String> {
    if !given
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.:*/@[],+".contains(c))
    {
        return Err(format!(
            "is {given:?}. Give an IP address, a host name or a socket path.{}",
            template_hint(given)
        ));
    }
    if given.contains(['/', ',']) || given.starts_with("abns@") || given.starts_with("abnsz@") {
        return Ok(given.to_owned());
    }
    let bare = given.replace(['[', ']'], "");
    let host = bare.rsplit('@').next().unwrap_or_default();
    if host.contains(':') && host.parse::<std::net::Ipv6Addr>().is_err() {
        return Err(format!(
            "is {given:?}. Give the address alone, and put the port in `port`."
        ));
    }
    Ok(bare)
}
