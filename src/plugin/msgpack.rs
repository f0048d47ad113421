//! This module converts values to and from MessagePack, in which Terraform sends them.

use rmpv::ValueRef;

use super::{Attribute, Nesting, Type, Usage, Value};

/// Reads a value. An empty input stands for null.
pub fn decode(mut bytes: &[u8]) -> Result<Value, rmpv::decode::Error> {
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    rmpv::decode::read_value_ref(&mut bytes).map(from_wire)
}

fn from_wire(wire: ValueRef) -> Value {
    let text = |wire: rmpv::Utf8StringRef| String::from_utf8_lossy(wire.as_bytes()).into_owned();
    match wire {
        ValueRef::Nil | ValueRef::Binary(_) => Value::Null,
        // Every extension is an unknown; the refinements that some carry are safe to drop.
        ValueRef::Ext(..) => Value::Unknown,
        ValueRef::Boolean(flag) => Value::Bool(flag),
        ValueRef::Integer(number) => number
            .as_i64()
            .map_or_else(|| Value::String(number.to_string()), Value::Int),
        ValueRef::F32(number) => Value::Float(number.into()),
        ValueRef::F64(number) => Value::Float(number),
        ValueRef::String(string) => Value::String(text(string)),
        ValueRef::Array(list) => Value::List(list.into_iter().map(from_wire).collect()),
        ValueRef::Map(entries) => entries
            .into_iter()
            .filter_map(|(key, value)| match key {
                ValueRef::String(key) => Some((text(key), from_wire(value))),
                _ => None,
            })
            .collect(),
    }
}

/// Writes an object with exactly these attributes: Terraform refuses one that lacks any or has
/// more.
pub fn encode(value: &Value, attributes: &[Attribute]) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value_ref(&mut bytes, &object(value, attributes))?;
    Ok(bytes)
}

/// Writes a value that has no nested attributes, such as a function's result.
pub fn encode_plain(value: &Value) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value_ref(&mut bytes, &plain(value))?;
    Ok(bytes)
}

fn object<'a>(value: &'a Value, attributes: &'a [Attribute]) -> ValueRef<'a> {
    let Value::Object(_) = value else {
        return plain(value);
    };
    let entry = |attribute: &'a Attribute| {
        let value = if attribute.usage == Usage::WriteOnly {
            &Value::Null
        } else {
            value.get(&attribute.name)
        };
        (attribute.name.as_str().into(), typed(value, &attribute.ty))
    };
    ValueRef::Map(attributes.iter().map(entry).collect())
}

fn typed<'a>(value: &'a Value, ty: &'a Type) -> ValueRef<'a> {
    match (ty, value) {
        (Type::Nested(Nesting::Single, attributes), _) => object(value, attributes),
        (Type::Nested(Nesting::Blocks, _), Value::Null) => ValueRef::Array(Vec::new()),
        (Type::Nested(_, attributes), _) => {
            collection(value, |element| object(element, attributes))
        }
        _ => plain(value),
    }
}

fn plain(value: &Value) -> ValueRef<'_> {
    collection(value, plain)
}

fn collection<'a>(value: &'a Value, element: impl Fn(&'a Value) -> ValueRef<'a>) -> ValueRef<'a> {
    match value {
        Value::Null => ValueRef::Nil,
        Value::Unknown => ValueRef::Ext(0, &[0]),
        Value::Bool(flag) => ValueRef::Boolean(*flag),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => ValueRef::F64(*number),
        Value::String(text) => text.as_str().into(),
        Value::List(list) => ValueRef::Array(list.iter().map(element).collect()),
        Value::Object(map) => ValueRef::Map(
            map.iter()
                .map(|(key, value)| (key.as_str().into(), element(value)))
                .collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_gains_missing_attributes_and_loses_foreign_ones() {
        let attribute = |name: &str, ty| Attribute::new(name, ty, Usage::Optional, "");
        let schema = [
            attribute("later", Type::String),
            attribute("missing", Type::Number),
            attribute("block", Type::Nested(Nesting::Blocks, vec![])),
        ];
        let value = Value::from_iter([("later", Value::Unknown), ("foreign", Value::Int(1))]);
        let expected = Value::from_iter([
            ("later", Value::Unknown),
            ("missing", Value::Null),
            ("block", Value::List(vec![])),
        ]);
        assert_eq!(decode(&encode(&value, &schema).unwrap()).unwrap(), expected);
    }
}
