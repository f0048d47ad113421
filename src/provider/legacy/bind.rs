//! The old provider pasted a bind's `mode`, `user` and `group` into the line as they were, so
//! people put further options in them.

use crate::catalog::{BIND, Field, Shape};
use crate::config::words;
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::mapping::attribute_mapping::from_option;

const CARRIERS: [&str; 3] = ["mode", "user", "group"];

/// Attributes by name.
type Settings = Vec<(&'static str, Value)>;

/// Gives the first word of `text`, and the attributes that the other words stand for. The error
/// holds a word that is no option.
fn parse(text: &str) -> Result<(&str, Settings), &str> {
    let all = words::split(text).words;
    let Some((first, mut rest)) = all.split_first() else {
        return Ok((text, Vec::new()));
    };
    let mut settings = Vec::new();
    while let Some(word) = rest.first() {
        let after_keyword = |field: &'static Field| {
            let keyword: Vec<&str> = field.keyword.as_deref()?.split(' ').collect();
            Some((field, rest.strip_prefix(keyword.as_slice())?))
        };
        let matches = BIND
            .fields()
            .iter()
            .filter(|field| field.key != BIND.key)
            .filter_map(after_keyword);
        let (field, after) = matches
            .min_by_key(|(field, _)| !field.works_everywhere())
            .ok_or(*word)?;
        let (value, after) = match (field.shape, after) {
            (Shape::Boolean | Shape::Switch | Shape::On, _) => (Value::Bool(true), after),
            (_, [argument, after @ ..]) => {
                (from_option(field, &words::unquote(argument).into()), after)
            }
            (_, []) => return Err(word),
        };
        settings.push((field.name.as_str(), value));
        rest = after;
    }
    Ok((first, settings))
}

/// Moves the further options to their own attributes, unless those are set.
pub fn unpack(bind: &mut Value, report: &mut Diagnostics) {
    if let Some(mode @ ("http" | "tcp")) = bind.get("mode").as_str() {
        let detail = format!(
            "`mode` is {mode:?}, but on a bind it is the octal permission of a UNIX socket, such as \"600\". \
             Remove it: the frontend's `mode` chooses between http and tcp."
        );
        report.error(Path::to("mode"), "Invalid value", detail);
        bind.set("mode", Value::Null);
    }
    for carrier in CARRIERS {
        let Some(text) = bind.get(carrier).as_str().map(str::to_owned) else {
            continue;
        };
        match parse(&text) {
            Ok((_, settings)) if settings.is_empty() => {}
            Ok((first, settings)) => {
                let names: Vec<_> = settings.iter().map(|(name, _)| *name).collect();
                let detail = format!(
                    "`{carrier}` holds further options, which are kept. Write {carrier} = {first:?}, and set `{}`.",
                    names.join("`, `")
                );
                report.warning(
                    Path::to(carrier),
                    "Options have attributes of their own",
                    detail,
                );
                bind.set(carrier, first);
                for (name, value) in settings {
                    if bind.get(name).is_null() {
                        bind.set(name, value);
                    }
                }
            }
            Err(word) => {
                let detail = format!(
                    "`{carrier}` takes one word, and {word:?} after it is no complete bind option. \
                     Give each option an attribute of its own."
                );
                report.error(Path::to(carrier), "Invalid value", detail);
                bind.set(carrier, Value::Null);
            }
        }
    }
}

/// Shows drift in a further option on the attribute that carries it. The refresh turned `sent`
/// into `refreshed`.
pub fn repack(prior: &Value, sent: &Value, refreshed: &Value, state: &mut Value) {
    for carrier in CARRIERS {
        let Some(Ok((_, settings))) = prior.get(carrier).as_str().map(parse) else {
            continue;
        };
        for (name, _) in settings
            .into_iter()
            .filter(|(name, _)| prior.get(name).is_null())
        {
            if sent.get(name) != refreshed.get(name) {
                state.set(carrier, refreshed.get(carrier).clone());
            }
            state.set(name, Value::Null);
        }
    }
}
