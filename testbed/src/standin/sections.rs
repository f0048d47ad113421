//! Backends and frontends as the API's JSON, for a handful of fields. Other lines are left alone.

use std::ops::Range;

use serde_json::{Value, json};

use super::refusal::Refusal;

const SECTION_KEYWORDS: &str = "global defaults frontend backend listen peers resolvers userlist mailers cache ring \
    program http-errors fcgi-app log-forward log-profile crt-store traces acme";

#[derive(Clone, Copy)]
pub enum Section {
    Backend,
    Frontend,
}

struct Field {
    key: &'static str,
    keyword: &'static str,
    form: Form,
}

enum Form {
    Text,
    Number,
    Milliseconds,
    Algorithm,
}

const MODE: Field = Field {
    key: "mode",
    keyword: "mode",
    form: Form::Text,
};
const DESCRIPTION: Field = Field {
    key: "description",
    keyword: "description",
    form: Form::Text,
};
const BACKEND: &[Field] = &[
    MODE,
    DESCRIPTION,
    Field {
        key: "balance",
        keyword: "balance",
        form: Form::Algorithm,
    },
    Field {
        key: "server_timeout",
        keyword: "timeout server",
        form: Form::Milliseconds,
    },
];
const FRONTEND: &[Field] = &[
    MODE,
    DESCRIPTION,
    Field {
        key: "maxconn",
        keyword: "maxconn",
        form: Form::Number,
    },
    Field {
        key: "client_timeout",
        keyword: "timeout client",
        form: Form::Milliseconds,
    },
    Field {
        key: "default_backend",
        keyword: "default_backend",
        form: Form::Text,
    },
];

impl Section {
    pub fn list(self, text: &str) -> Vec<Value> {
        let lines: Vec<&str> = text.lines().collect();
        self.spans(&lines)
            .map(|span| self.read(&lines[span]))
            .collect()
    }

    pub fn get(self, text: &str, name: &str) -> Result<Value, Refusal> {
        let lines: Vec<&str> = text.lines().collect();
        Ok(self.read(&lines[self.find(&lines, name)?]))
    }

    pub fn create(self, text: &str, object: &Value) -> Result<String, Refusal> {
        let name = object["name"].as_str().unwrap_or_default();
        if self.get(text, name).is_ok() {
            return Err(Refusal(
                409,
                format!(
                    "object already exists: {} {name} already exists",
                    self.keyword()
                ),
            ));
        }
        Ok(format!("{}\n\n{}\n", text.trim_end(), self.render(object)?))
    }

    pub fn replace(self, text: &str, name: &str, object: &Value) -> Result<String, Refusal> {
        let lines: Vec<&str> = text.lines().collect();
        let span = self.find(&lines, name)?;
        let rendered = self.render(object)?;
        let is_foreign = |line: &&str| {
            self.fields()
                .iter()
                .all(|field| field.argument(line).is_none())
        };
        let mut edited = lines[..span.start].to_vec();
        edited.push(&rendered);
        edited.extend(
            lines[span.start + 1..span.end]
                .iter()
                .copied()
                .filter(is_foreign),
        );
        edited.extend(&lines[span.end..]);
        Ok(edited.join("\n") + "\n")
    }

    fn keyword(self) -> &'static str {
        match self {
            Self::Backend => "backend",
            Self::Frontend => "frontend",
        }
    }

    fn fields(self) -> &'static [Field] {
        match self {
            Self::Backend => BACKEND,
            Self::Frontend => FRONTEND,
        }
    }

    /// The lines of each section of this kind, header first.
    fn spans(self, lines: &[&str]) -> impl Iterator<Item = Range<usize>> {
        let is_header = |line: &str| {
            SECTION_KEYWORDS
                .split(' ')
                .any(|keyword| word(line, 0) == Some(keyword))
        };
        (0..lines.len())
            .filter(move |&start| word(lines[start], 0) == Some(self.keyword()))
            .map(move |start| {
                start
                    ..(start + 1..lines.len())
                        .find(|&end| is_header(lines[end]))
                        .unwrap_or(lines.len())
            })
    }

    fn find(self, lines: &[&str], name: &str) -> Result<Range<usize>, Refusal> {
        let span = self
            .spans(lines)
            .find(|span| word(lines[span.start], 1) == Some(name));
        span.ok_or_else(|| {
            Refusal(
                404,
                format!("missing object: {} {name} does not exist", self.keyword()),
            )
        })
    }

    fn read(self, lines: &[&str]) -> Value {
        let mut object = json!({ "name": word(lines[0], 1) });
        if word(lines[0], 2) == Some("from") {
            object["from"] = json!(word(lines[0], 3));
        }
        for field in self.fields() {
            if let Some(value) = lines
                .iter()
                .rev()
                .find_map(|line| field.form.parse(field.argument(line)?))
            {
                object[field.key] = value;
            }
        }
        object
    }

    /// The header and the lines of the known fields.
    fn render(self, object: &Value) -> Result<String, Refusal> {
        let name = object["name"]
            .as_str()
            .ok_or_else(|| Refusal(422, "name in body is required".to_owned()))?;
        let from = object["from"]
            .as_str()
            .map(|from| format!(" from {from}"))
            .unwrap_or_default();
        let mut text = format!("{} {name}{from}", self.keyword());
        for (key, value) in object.as_object().into_iter().flatten() {
            if key == "name" || key == "from" || value.is_null() {
                continue;
            }
            // An unknown field is refused, since dropping it would let a test pass on a field that
            // was never written.
            let unknown = || Refusal(501, format!("the stand-in cannot write {key} = {value}"));
            let field = self
                .fields()
                .iter()
                .find(|field| field.key == key)
                .ok_or_else(unknown)?;
            text += &format!(
                "\n  {} {}",
                field.keyword,
                field.form.render(value).ok_or_else(unknown)?
            );
        }
        Ok(text)
    }
}

impl Field {
    /// What follows the keyword, if `line` sets this field.
    fn argument<'a>(&self, line: &'a str) -> Option<&'a str> {
        self.keyword
            .split(' ')
            .try_fold(line.trim(), |rest, keyword| {
                Some(
                    rest.strip_prefix(keyword)?
                        .strip_prefix([' ', '\t'])?
                        .trim_start(),
                )
            })
    }
}

impl Form {
    fn parse(&self, argument: &str) -> Option<Value> {
        let first = word(argument, 0)?;
        Some(match self {
            Self::Text if argument.starts_with(['\'', '"']) => json!(argument),
            Self::Text => json!(argument.split('#').next()?.trim_end()),
            Self::Number => json!(first.parse::<u64>().ok()?),
            Self::Milliseconds => json!(milliseconds(first)?),
            Self::Algorithm => json!({ "algorithm": first }),
        })
    }

    fn render(&self, value: &Value) -> Option<String> {
        match self {
            Self::Text => value.as_str().map(str::to_owned),
            Self::Number | Self::Milliseconds => value.as_u64().map(|number| number.to_string()),
            Self::Algorithm if value.as_object()?.len() == 1 => {
                value["algorithm"].as_str().map(str::to_owned)
            }
            Self::Algorithm => None,
        }
    }
}

fn word(line: &str, index: usize) -> Option<&str> {
    line.split_whitespace().nth(index)
}

fn milliseconds(duration: &str) -> Option<u64> {
    let (number, unit) =
        duration.split_at(duration.find(char::is_alphabetic).unwrap_or(duration.len()));
    let units = [
        ("", 1),
        ("ms", 1),
        ("s", 1_000),
        ("m", 60_000),
        ("h", 3_600_000),
        ("d", 86_400_000),
    ];
    Some(number.parse::<u64>().ok()? * units.into_iter().find(|(name, _)| *name == unit)?.1)
}
