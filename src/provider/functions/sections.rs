//! `sections`, which cuts a haproxy.cfg into the map that a `haproxy_configuration` takes.

use crate::config::source::Source;
use crate::plugin::{BadArgument, Function, Parameter, Type, Value};

pub fn sections() -> Function {
    Function {
        name: "sections",
        summary: "Cuts the text of a haproxy.cfg into a map of its sections, so that a plan prints only those that change.",
        parameters: vec![Parameter {
            name: "text",
            ty: Type::String,
            description: "Whole sections, in HAProxy's own language.",
        }],
        returns: Type::Map(Type::String.into()),
        call,
    }
}

fn call(arguments: &[Value]) -> Result<Value, BadArgument> {
    let text = arguments.first().and_then(Value::as_str);
    let source = Source::read(text.unwrap_or_default()).map_err(|error| BadArgument {
        position: 0,
        problem: error.to_string(),
    })?;
    let entries = source.to_map().into_iter();
    Ok(entries.map(|(key, text)| (key, text.into())).collect())
}
