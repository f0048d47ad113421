//! `quote` and `quote_format`, which make one word of HAProxy's language from any text.

use crate::config::words;
use crate::plugin::{BadArgument, Function, Parameter, Type, Value};

pub fn quote() -> Function {
    Function {
        name: "quote",
        summary: "Makes one word of any text, which HAProxy reads back as exactly that text.",
        parameters: vec![parameter()],
        returns: Type::String,
        call: |arguments| one_word(text_of(arguments)),
    }
}

pub fn quote_format() -> Function {
    Function {
        name: "quote_format",
        summary: "Makes one word of any text, for a place where HAProxy expands `%`, such as a header's value.",
        parameters: vec![parameter()],
        returns: Type::String,
        call: |arguments| one_word(&text_of(arguments).replace('%', "%%")),
    }
}

fn parameter() -> Parameter {
    Parameter {
        name: "text",
        ty: Type::String,
        description: "Any text without a NUL.",
    }
}

fn text_of(arguments: &[Value]) -> &str {
    let text = arguments.first().and_then(Value::as_str);
    text.unwrap_or_default()
}

fn one_word(text: &str) -> Result<Value, BadArgument> {
    if text.contains('\0') {
        return Err(BadArgument {
            position: 0,
            problem: "it holds a NUL, at which HAProxy would cut the word short. Remove it.".into(),
        });
    }
    Ok(words::quote_with_escapes(text).into())
}
