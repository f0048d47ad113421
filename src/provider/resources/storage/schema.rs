//! The attributes and the checks that the storage resources have in common.

use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::identity;

/// The schema of a resource that is a whole file.
pub fn file_schema(description: &str, own: impl IntoIterator<Item = Attribute>) -> Schema {
    let name = "The file's name: letters, digits, `-`, `_`, `.` and `*`. The API stores `*` and every dot but the last as `_`.";
    let shared = [
        identity::id_attribute("The name."),
        Attribute::new("name", Type::String, Usage::Required, name),
        Attribute::new(
            "path",
            Type::String,
            Usage::Computed,
            "Where the node keeps it, for use in the configuration.",
        ),
    ];
    Schema {
        description: description.into(),
        attributes: shared.into_iter().chain(own).collect(),
    }
}

pub fn invalid(path: Path, problem: impl std::fmt::Display, report: &mut Diagnostics) {
    let detail = format!("`{path}` {problem}");
    report.error(path, "Invalid value", detail);
}

/// Reports two attributes that are both set, or, if one is `required`, both missing.
pub fn one_of(
    config: &Value,
    [first, second]: [&str; 2],
    required: bool,
    report: &mut Diagnostics,
) {
    match (config.get(first), config.get(second)) {
        (Value::Null, Value::Null) if required => invalid(
            Path::to(first),
            format!("or `{second}` must be set."),
            report,
        ),
        (Value::Null | Value::Unknown, _) | (_, Value::Null | Value::Unknown) => {}
        _ => invalid(
            Path::to(second),
            format!("cannot be set together with `{first}`. Remove one."),
            report,
        ),
    }
}
