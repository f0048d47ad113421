//! The schema of a field, with its description.

use crate::catalog::units::Measure;
use crate::catalog::{Field, Shape, Text};
use crate::plugin::{Attribute, Nesting, Type, Usage};

/// The attribute for `field`. With `Usage::Computed`, everything inside it is computed too.
pub fn attribute(name: &str, field: &Field, usage: Usage) -> Attribute {
    let element = match field.shape {
        Shape::String | Shape::Duration | Shape::Size | Shape::Json => Type::String,
        Shape::Integer => Type::Number,
        Shape::Boolean | Shape::Switch | Shape::On => Type::Bool,
        Shape::Object => {
            let inner = |child: &Field| match usage {
                Usage::Computed => attribute(&child.name, child, usage),
                _ if child.required && child.default.is_none() => {
                    attribute(&child.name, child, Usage::Required)
                }
                _ => attribute(&child.name, child, Usage::Optional),
            };
            let nesting = match (field.block, field.list) {
                (true, _) if usage != Usage::Computed => Nesting::Blocks,
                (false, false) => Nesting::Single,
                _ => Nesting::List,
            };
            Type::Nested(nesting, field.fields.iter().map(inner).collect())
        }
    };
    let ty = if field.list && field.shape != Shape::Object {
        Type::List(element.into())
    } else {
        element
    };
    Attribute {
        sensitive: field.sensitive,
        ..Attribute::new(name, ty, usage, describe(field))
    }
}

/// Says what a field does, and gives its keyword, unit and values. It names the API versions unless
/// all have the field.
pub fn describe(field: &Field) -> String {
    let mut text = field.doc.clone();
    let mut add = |sentence: std::fmt::Arguments| text += &format!(" {sentence}");
    if let Some(keyword) = &field.keyword {
        add(format_args!("Keyword: `{keyword}`."));
    }
    if field.measure().is_some() {
        add(format_args!("Takes {}.", quantity(field)));
    }
    if !field.values.is_empty() && matches!(field.shape, Shape::String | Shape::Integer) {
        add(format_args!("Values: `{}`.", field.values.join("`, `")));
    }
    if field.shape == Shape::Json {
        add(format_args!("A JSON object, as from `jsonencode`."));
    }
    if field.text == Text::Words {
        add(format_args!("Written in HAProxy's own syntax."));
    }
    if field.text == Text::Escaped {
        add(format_args!(
            "A backslash before `r` or `n` makes a line end."
        ));
    }
    if let Some(default) = &field.default {
        let is_on = field.shape != Shape::String && default == "enabled";
        add(format_args!(
            "Default `{}`.",
            if is_on { "true" } else { default }
        ));
    }
    if let Some(test) = &field.condition_test {
        add(format_args!("Default `if`. Needs `{test}`."));
    }
    if !field.works_everywhere() {
        add(format_args!("Data Plane API {}.", field.api_in_words()));
    }
    text
}

/// How a duration or a size is written.
pub fn quantity(field: &Field) -> &'static str {
    match (field.measure(), field.unit.is_some()) {
        (Some((Measure::Time, _)), false) => {
            "milliseconds, or a whole number with `us`, `ms`, `s`, `m`, `h` or `d`"
        }
        (Some((Measure::Time, _)), true) => "seconds, or a whole number with `s`, `m`, `h` or `d`",
        (_, false) => "bytes, or a whole number with `k`, `m` or `g`",
        (_, true) => "kibibytes, or a whole number with `k`, `m` or `g`",
    }
}
