//! The sensitive variables of an export, and the texts that take their secrets from them.

use std::collections::HashSet;
use std::ops::Range;

use crate::config::{secrets, words};
use crate::plugin::Value;
use crate::provider::hcl::{self, Block, Expression};
use crate::provider::resources::inventory::numbered;

/// Each variable's name and value, in the order in which they were added.
#[derive(Default)]
pub struct Variables {
    all: Vec<(String, Value)>,
    taken: HashSet<String>,
}

/// Where a line has secrets, each with a few words that say what it is. A line that has been
/// commented out keeps its password, so it is searched too.
fn secrets_in(line: &str) -> Vec<(String, Range<usize>)> {
    let code = line.trim_start_matches(|c: char| c.is_whitespace() || c == '#');
    let owner = match words::split(code).words.as_slice() {
        ["user" | "server", name, ..] => *name,
        _ => "",
    };
    let all = secrets::in_line(line)
        .into_iter()
        .chain(secrets::in_comment(line));
    all.map(|(keyword, span)| (format!("{owner} {keyword}"), span))
        .collect()
}

/// Whether a `metadata` attribute, in which the API gives a line's comment, has a secret there.
pub fn has_commented_secret(metadata: &Value) -> bool {
    let json = serde_json::from_str::<serde_json::Value>(metadata.as_str().unwrap_or_default());
    let json = json.unwrap_or_default();
    let comment = json.get("comment").and_then(|it| it.as_str());
    // The line may be a user's, where the bare word `password` announces one.
    comment.is_some_and(|it| !secrets::in_comment(&format!("user # {it}")).is_empty())
}

impl Variables {
    /// Adds a variable with a name that is made from `about`, and gives that name.
    pub fn add(&mut self, about: &str, value: Value) -> String {
        let label = hcl::label(about);
        let name = numbered(&label).find(|name| self.taken.insert(name.clone()));
        let name = name.unwrap_or_default();
        self.all.push((name.clone(), value));
        name
    }

    /// A template that gives `text`, with a new variable for each secret. The template has `prefix`
    /// before a variable's name.
    pub fn template(&mut self, text: &str, label: &str, prefix: &str) -> String {
        let mut template = String::new();
        for line in text.split_inclusive('\n') {
            let mut done = 0;
            for (about, span) in secrets_in(line) {
                let secret = line.get(span.clone()).unwrap_or_default();
                let name = self.add(&format!("{label} {about}"), secret.into());
                template += &hcl::literal(line.get(done..span.start).unwrap_or_default());
                template += &format!("${{{prefix}{name}}}");
                done = span.end;
            }
            template += &hcl::literal(line.get(done..).unwrap_or_default());
        }
        template
    }

    /// The list of `setenv` entries, with a new variable for each value whose name suggests a
    /// credential.
    pub fn environment(&mut self, label: &str, entries: &Value) -> Expression {
        let mut entry = |entry: &Value| {
            let (name, value) = (entry.get("name"), entry.get("value"));
            let value = match name.as_str().filter(|it| secrets::suggests_credential(it)) {
                Some(name) => {
                    let variable = self.add(&format!("{label} {name}"), value.clone());
                    Expression::Code(format!("var.{variable}"))
                }
                None => value.into(),
            };
            Expression::Fields(vec![("name".into(), name.into()), ("value".into(), value)])
        };
        Expression::List(entries.elements().iter().map(&mut entry).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|(name, _)| name.as_str())
    }

    /// The `variable` blocks.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.all.iter().map(|(name, value)| {
            let block = Block::new("variable", &[name]);
            let block = match value {
                Value::String(_) => block.code("type", "string"),
                _ => block,
            };
            block.code("sensitive", "true")
        })
    }

    /// The values, as a `.tfvars` file.
    pub fn values(&self) -> String {
        let entry = |(name, value): &(String, Value)| (name.clone(), Expression::from(value));
        hcl::assignments(&Vec::from_iter(self.all.iter().map(entry)), "")
    }
}
