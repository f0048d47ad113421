//! One field of a kind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use regex_lite::Regex;
use serde::Deserialize;

use super::Kind;
use super::dialect::Moved;
use crate::catalog::units::{MILLISECOND, Measure, SECOND};

/// A release line of the Data Plane API, such as 3.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct ApiLine(pub u32, pub u32);

/// What a field holds, and how the API's JSON says it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// Text.
    #[default]
    String,
    /// A whole number.
    Integer,
    /// `true`, or absent.
    Boolean,
    /// `"enabled"`, `"disabled"` or absent.
    Switch,
    /// `"enabled"`, or absent.
    On,
    /// A whole number of the field's unit.
    Duration,
    /// A whole number of the field's unit.
    Size,
    /// More fields.
    Object,
    /// Any JSON object.
    Json,
}

/// What the API's number counts, where that is not milliseconds or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Unit {
    /// Seconds.
    #[serde(rename = "s")]
    Seconds,
    /// 1,024 bytes.
    #[serde(rename = "k")]
    Kibibytes,
}

/// How a string reaches the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Text {
    /// As one argument, quoted where needed.
    #[default]
    Argument,
    /// As written: it is HAProxy syntax.
    Words,
    /// As one argument, in which `\r` and `\n` stand for line ends.
    Escaped,
    /// As one argument, unless it comes with its own quotes.
    Format,
}

/// How a field of a line is written, where that is not `keyword value`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// `keyword a keyword b`, from a list or from a string with `:` between its parts.
    Repeated,
    /// `keyword other(value,)`
    Parameter1,
    /// `keyword other(,value)`
    Parameter2,
    /// `keyword(id) value`
    Labelled,
}

/// A setting.
#[derive(Debug)]
pub struct Field {
    /// Its key in the API's JSON.
    pub key: String,
    /// Its name in Terraform.
    pub name: String,
    /// What it does.
    pub doc: String,
    /// What it holds.
    pub shape: Shape,
    /// It holds a list of that.
    pub list: bool,
    /// Its object means nothing without it.
    pub required: bool,
    /// 0 is a setting, and not the lack of one.
    pub has_zero: bool,
    /// The allowed values; empty for any.
    pub values: Vec<String>,
    /// The least number allowed.
    pub min: Option<i64>,
    /// The greatest number allowed.
    pub max: Option<i64>,
    /// What the API demands of a string.
    pub pattern: Option<String>,
    /// The API lines on which it works, oldest first.
    pub api: Vec<ApiLine>,
    /// HAProxy's keyword.
    pub keyword: Option<String>,
    /// The keyword that turns a switch off.
    pub off: Option<String>,
    /// See [`Form`].
    pub form: Option<Form>,
    /// See [`Unit`].
    pub unit: Option<Unit>,
    /// See [`Text`].
    pub text: Text,
    /// It is an older spelling of one of its twins.
    pub alias: bool,
    /// The keys of siblings that stand for the same words in the file.
    pub twins: Vec<String>,
    /// It is a secret.
    pub sensitive: bool,
    /// It is written with block syntax, as in SepehrImanian/haproxy.
    pub block: bool,
    /// Written when its object is configured without it.
    pub default: Option<String>,
    /// The values that siblings must have for it to take effect.
    pub needs: BTreeMap<String, String>,
    /// The fields of an object.
    pub fields: Vec<Field>,
    /// For a list of lines that have endpoints of their own, their kind.
    pub rows: Option<&'static Kind>,
    /// It is an address with a `port` beside it.
    pub is_host: bool,
    pub(super) moved: Option<Moved>,
    pub(super) matcher: OnceLock<Option<Regex>>,
}

impl Field {
    /// `pattern`, compiled when it is first needed.
    pub fn matcher(&self) -> Option<&Regex> {
        self.matcher
            .get_or_init(|| Regex::new(self.pattern.as_deref()?).ok())
            .as_ref()
    }

    /// For a duration or a size: its family of units, and the one that the API counts in.
    pub fn measure(&self) -> Option<(Measure, i64)> {
        match (self.shape, self.unit) {
            (Shape::Duration, None) => Some((Measure::Time, MILLISECOND)),
            (Shape::Duration, Some(_)) => Some((Measure::Time, SECOND)),
            (Shape::Size, None) => Some((Measure::Size, 1)),
            (Shape::Size, Some(_)) => Some((Measure::Size, 1024)),
            _ => None,
        }
    }

    /// Whether this API has the field. One newer than the catalog counts as the newest in it.
    pub fn works_on(&self, api: ApiLine) -> bool {
        self.api.contains(&api.min(ApiLine::NEWEST))
    }

    /// Whether it works on every API line, so that nobody has to ask which one is connected.
    pub fn works_everywhere(&self) -> bool {
        self.api.len() == ApiLine::COUNT
    }

    /// The API lines on which it works, in words.
    pub fn api_in_words(&self) -> String {
        match self.api.as_slice() {
            [first, ..] if ApiLine::ALL.ends_with(&self.api) => format!("{first} or later"),
            lines => lines
                .iter()
                .map(ApiLine::to_string)
                .collect::<Vec<_>>()
                .join(", "),
        }
    }
}

impl ApiLine {
    /// The oldest line that the catalog covers.
    pub const OLDEST: ApiLine = ApiLine(2, 8);
    const NEWEST: ApiLine = ApiLine(3, 4);
    pub(super) const ALL: &[ApiLine] = &[
        ApiLine::OLDEST,
        ApiLine(2, 9),
        ApiLine(3, 0),
        ApiLine(3, 1),
        ApiLine(3, 2),
        ApiLine(3, 3),
        ApiLine::NEWEST,
    ];
    const COUNT: usize = ApiLine::ALL.len();

    /// Reads `3.2`, or a tag such as `v3.0.4-ee1 abc123`.
    pub fn parse(text: &str) -> Option<ApiLine> {
        let mut numbers = text
            .trim_start_matches('v')
            .split(|c: char| !c.is_ascii_digit())
            .map(str::parse);
        Some(ApiLine(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl TryFrom<String> for ApiLine {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        ApiLine::parse(&text).ok_or("not a version")
    }
}

impl fmt::Display for ApiLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}
