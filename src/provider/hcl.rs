//! Writes HCL as `terraform fmt` would leave it. The crate hcl-rs is not used, because it aligns no
//! equals signs and does not escape `$${` and `%%{`.

use std::fmt::{self, Write};

use crate::plugin::{Attribute, Nesting, Type, Usage, Value};

/// A list or an object that is longer than this gets a line for each element.
const MAX_INLINE: usize = 100;

pub enum Expression {
    /// HCL that is written as it is.
    Code(String),
    /// A template of whole lines, which must not all be indented.
    Heredoc(String),
    List(Vec<Expression>),
    Fields(Vec<(String, Expression)>),
}

pub struct Block {
    comments: Vec<String>,
    header: String,
    attributes: Vec<(String, Expression)>,
    blocks: Vec<Block>,
}

/// Gives what stands in place of an attribute's value, if anything does. Its first argument is the
/// names that lead to the attribute.
pub type Substitute<'a> = dyn FnMut(&[&str], &Attribute, &Value) -> Option<Expression> + 'a;

/// `name` as the label of a block.
pub fn label(name: &str) -> String {
    let words: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let label = words.join("_");
    if label.starts_with(|c: char| c.is_ascii_alphabetic()) {
        label
    } else {
        format!("_{label}")
    }
}

/// `text` as a piece of a template that gives exactly that text. A doubled sign starts nothing.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

/// JSON's escapes are HCL's too.
pub fn quoted(text: &str) -> String {
    literal(&serde_json::Value::from(text).to_string())
}

/// A template as a heredoc, whose marker is none of its lines.
fn heredoc(template: &str, indent: &str) -> String {
    let mut marker = "EOT".to_owned();
    while template.lines().any(|line| line.trim() == marker) {
        marker.push('_');
    }
    // Terraform leaves the indentation of a blank line in place, so such a line gets none.
    let indented = |line: &str| match line.trim().is_empty() {
        true => format!("{line}\n"),
        false => format!("{indent}  {line}\n"),
    };
    let lines: String = template.lines().map(indented).collect();
    format!("<<-{marker}\n{lines}{indent}{marker}")
}

pub fn key(name: &str) -> String {
    let bare = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && !matches!(name, "for" | "null");
    if bare { name.to_owned() } else { quoted(name) }
}

impl From<&Value> for Expression {
    fn from(value: &Value) -> Self {
        match value {
            Value::Bool(flag) => Expression::Code(flag.to_string()),
            Value::Int(number) => Expression::Code(number.to_string()),
            Value::Float(number) => Expression::Code(number.to_string()),
            Value::String(text) => Expression::Code(quoted(text)),
            Value::List(list) => Expression::List(list.iter().map(Into::into).collect()),
            Value::Object(_) => Expression::Fields(
                value
                    .entries()
                    .map(|(name, v)| (key(name), v.into()))
                    .collect(),
            ),
            Value::Null | Value::Unknown => Expression::Code("null".into()),
        }
    }
}

impl Expression {
    fn inline(&self) -> String {
        match self {
            Expression::Code(code) => code.clone(),
            Expression::Heredoc(template) => heredoc(template, ""),
            Expression::List(list) => format!(
                "[{}]",
                list.iter().map(Self::inline).collect::<Vec<_>>().join(", ")
            ),
            Expression::Fields(entries) if entries.is_empty() => "{}".into(),
            Expression::Fields(entries) => {
                let entries: Vec<_> = entries
                    .iter()
                    .map(|(key, value)| format!("{key} = {}", value.inline()))
                    .collect();
                format!("{{ {} }}", entries.join(", "))
            }
        }
    }

    fn text(&self, indent: &str) -> String {
        let (inline, deeper) = (self.inline(), format!("{indent}  "));
        match self {
            Expression::List(list) if inline.len() > MAX_INLINE || inline.contains("}, {") => {
                let lines: String = list
                    .iter()
                    .flat_map(|one| [deeper.clone(), one.text(&deeper), ",\n".into()])
                    .collect();
                format!("[\n{lines}{indent}]")
            }
            Expression::Heredoc(template) => heredoc(template, indent),
            Expression::Fields(entries) if inline.len() > MAX_INLINE || inline.contains('\n') => {
                format!("{{\n{}{indent}}}", assignments(entries, &deeper))
            }
            _ => inline,
        }
    }
}

/// One assignment a line. Neighbours are aligned, and a list or an object of several lines stands
/// apart.
pub fn assignments(entries: &[(String, Expression)], indent: &str) -> String {
    let lines: Vec<_> = entries
        .iter()
        .map(|(key, value)| (key, value.text(indent)))
        .collect();
    let mut text = String::new();
    let is_aligned = |value: &str| !value.contains('\n') || value.starts_with("<<");
    for run in lines.chunk_by(|(_, one), (_, next)| is_aligned(one) && is_aligned(next)) {
        let width = run
            .iter()
            .map(|(key, _)| key.chars().count())
            .max()
            .unwrap_or_default();
        for (key, value) in run {
            let _ = writeln!(text, "{indent}{key:width$} = {value}");
        }
    }
    text
}

/// The attributes that a configuration sets to give `object`, with those that name it first.
fn configured<'a>(
    attributes: &'a [Attribute],
    object: &'a Value,
) -> Vec<(&'a Attribute, &'a Value)> {
    const FIRST: &[&str] = &[
        "type",
        "name",
        "username",
        "parent_type",
        "parent_name",
        "address",
        "port",
        "from",
        "hdr_name",
    ];
    let all = attributes
        .iter()
        .map(|attribute| (attribute, object.get(&attribute.name)));
    let mut set: Vec<_> = all
        .filter(|(one, value)| one.usage != Usage::Computed && !value.is_null())
        .collect();
    set.sort_by_key(|(one, _)| {
        (
            FIRST
                .iter()
                .position(|name| *name == one.name)
                .unwrap_or(FIRST.len()),
            one.name.starts_with("cond") || matches!(&*one.name, "text" | "extra_lines"),
        )
    });
    set
}

fn expression(
    above: &[&str],
    attribute: &Attribute,
    value: &Value,
    substitute: &mut Substitute,
) -> Expression {
    let path = [above, &[attribute.name.as_str()]].concat();
    if let Some(expression) = substitute(&path, attribute, value) {
        return expression;
    }
    let Type::Nested(nesting, inner) = &attribute.ty else {
        return value.into();
    };
    let mut object = |object| {
        let entry = |(one, value): (&Attribute, _)| {
            (one.name.clone(), expression(&path, one, value, substitute))
        };
        Expression::Fields(configured(inner, object).into_iter().map(entry).collect())
    };
    match nesting {
        Nesting::Single => object(value),
        Nesting::List | Nesting::Blocks => {
            Expression::List(value.elements().iter().map(object).collect())
        }
        Nesting::Map => Expression::Fields(
            value
                .entries()
                .map(|(name, entry)| (key(name), object(entry)))
                .collect(),
        ),
    }
}

impl Block {
    pub fn new(keyword: &str, labels: &[&str]) -> Block {
        let header = labels.iter().fold(keyword.to_owned(), |header, label| {
            format!("{header} {}", quoted(label))
        });
        Block {
            comments: Vec::new(),
            header,
            attributes: Vec::new(),
            blocks: Vec::new(),
        }
    }

    pub fn import(type_name: &str, label: &str, id: &str) -> Block {
        Block::new("import", &[])
            .code("to", format!("{type_name}.{label}"))
            .code("id", quoted(id))
    }

    /// Adds an attribute whose value is HCL already.
    pub fn code(mut self, name: &str, code: impl Into<String>) -> Block {
        self.attributes
            .push((name.to_owned(), Expression::Code(code.into())));
        self
    }

    /// Adds all that a configuration sets to give `object`.
    pub fn fill(
        mut self,
        attributes: &[Attribute],
        object: &Value,
        substitute: &mut Substitute,
    ) -> Block {
        for (attribute, value) in configured(attributes, object) {
            if let Type::Nested(Nesting::Blocks, inner) = &attribute.ty {
                let block =
                    |element| Block::new(&attribute.name, &[]).fill(inner, element, substitute);
                self.blocks.extend(value.elements().iter().map(block));
            } else {
                self.attributes.push((
                    attribute.name.clone(),
                    expression(&[], attribute, value, substitute),
                ));
            }
        }
        self
    }

    /// Keeps Terraform from unsetting these attributes, which the import reads and the block omits.
    pub fn ignoring(mut self, names: &[String]) -> Block {
        let lifecycle =
            Block::new("lifecycle", &[]).code("ignore_changes", format!("[{}]", names.join(", ")));
        self.blocks.extend((!names.is_empty()).then_some(lifecycle));
        self
    }

    /// Adds `depends_on`, if there is any address.
    pub fn after(mut self, addresses: Vec<String>) -> Block {
        if !addresses.is_empty() {
            let list = Expression::List(addresses.into_iter().map(Expression::Code).collect());
            self.attributes.push(("depends_on".to_owned(), list));
        }
        self
    }

    /// Puts these lines above the block as comments.
    pub fn with_comments(self, comments: Vec<String>) -> Block {
        Block { comments, ..self }
    }

    fn write(&self, out: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        let deeper = format!("{indent}  ");
        for line in self.comments.iter().flat_map(|comment| comment.lines()) {
            writeln!(out, "{indent}# {line}")?;
        }
        write!(
            out,
            "{indent}{} {{\n{}",
            self.header,
            assignments(&self.attributes, &deeper)
        )?;
        for block in &self.blocks {
            writeln!(out)?;
            block.write(out, &deeper)?;
        }
        writeln!(out, "{indent}}}")
    }
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.write(out, "")
    }
}
