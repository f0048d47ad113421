//! One field of a kind.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use regex_lite::Regex;
use serde::Deserialize;

use super::Kind;
use super::api_line::ApiLine;
use crate::catalog::units::{MILLISECOND, Measure, SECOND};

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

/// Where a field is in the major version of the API that does not keep it at the catalog's path.
#[derive(Clone, Debug)]
pub(super) struct Moved {
    pub path: String,
    /// Whether that version is v2. Otherwise it is v3.
    pub on_v2: bool,
    pub shape: Shape,
}

/// One setting of an object.
#[derive(Clone, Debug, Default)]
pub struct Field {
    /// Its key in the API's JSON.
    pub key: String,
    /// Its name in Terraform.
    pub name: String,
    /// What it does.
    pub doc: String,
    /// What it holds.
    pub shape: Shape,
    /// It holds a list, and `shape` describes each element.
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
    /// How it is written on a `server` or `bind` line, if not as `keyword value`.
    pub form: Option<Form>,
    /// What the API's number counts, if not milliseconds or bytes.
    pub unit: Option<Unit>,
    /// How a string is quoted for the file.
    pub text: Text,
    /// The API parses its words two at a time, and moves a line with one word too few to the end of
    /// the section. So a single word is written twice, which means the same to HAProxy.
    pub is_read_in_pairs: bool,
    /// It is an older spelling of one of its twins.
    pub alias: bool,
    /// The keys of siblings that stand for the same words in the file.
    pub twins: Vec<String>,
    /// It is a secret.
    pub sensitive: bool,
    /// It is written with block syntax, as in SepehrImanian/haproxy.
    pub block: bool,
    /// The value that is written when its object is configured without it.
    pub default: Option<String>,
    /// The values that siblings must have for it to take effect, by their names.
    pub needs: BTreeMap<String, String>,
    /// As `needs`, for siblings that may also be inherited. So only another value is an error.
    pub needs_if_set: BTreeMap<String, String>,
    /// HAProxy refuses its object's line without it. It is optional all the same, since the line
    /// in the file may have it already.
    pub is_essential: bool,
    /// The names of siblings that must be set, to any value, for it to take effect.
    pub requires: Vec<String>,
    /// The names of siblings of which at least one must be set.
    pub requires_any: Vec<String>,
    /// It is a switch that HAProxy turns on as soon as any of its siblings is set.
    pub is_implied_by_siblings: bool,
    /// For the `if` or `unless` of a condition, the name of the sibling that holds the test.
    pub condition_test: Option<String>,
    /// What it sets in HAProxy, in words. Two siblings that set the same thing are refused.
    pub sets: Vec<String>,
    /// It holds the status code whose error page its line replaces.
    pub selects_error_page: bool,
    /// The keys of more specific siblings. Its line is left out when one of them is set.
    pub yields_to: Vec<String>,
    /// Those of `yields_to` whose lines the API puts below its own, so that they win even in a
    /// file that has both.
    pub written_above: Vec<String>,
    /// For a list of `errorfiles` lines, the key of the sibling whose status codes they leave out.
    pub leaves_codes_to: Option<String>,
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
    /// The field of this object that has this name in Terraform.
    pub fn child(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|child| child.name == name)
    }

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

    /// Whether this API has the field. An API newer than the catalog counts as the newest in it.
    pub fn works_on(&self, api: ApiLine) -> bool {
        self.api.contains(&api.min(ApiLine::NEWEST))
    }

    /// Whether it works on every API line, so that nobody has to ask which one is connected.
    pub fn works_everywhere(&self) -> bool {
        self.api.len() == ApiLine::ALL.len()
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
