//! Terraform's values, apart from their types.

use std::collections::BTreeMap;

use serde_json::Value as Json;

/// The attributes of an object, or the entries of a map.
pub type Object = BTreeMap<String, Value>;

/// A value of a configuration, a plan or a state.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// The value is not set.
    #[default]
    Null,
    /// The value is known only at apply time.
    Unknown,
    /// A `bool`.
    Bool(bool),
    /// A whole `number`.
    Int(i64),
    /// A `number` with a fraction.
    Float(f64),
    /// A `string`, or a `number` that neither `Int` nor `Float` can hold exactly.
    String(String),
    /// A list, or the blocks of one name.
    List(Vec<Value>),
    /// An object or a map.
    Object(Object),
}

impl Value {
    /// Returns an attribute or a map entry. It is null if there is none, and unknown if `self` is.
    pub fn get(&self, name: &str) -> &Value {
        match self {
            Value::Object(object) => object.get(name).unwrap_or(&Value::Null),
            Value::Unknown => self,
            _ => &Value::Null,
        }
    }

    /// An attribute or a map entry, to change it.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        if let Value::Object(object) = self {
            object.get_mut(name)
        } else {
            None
        }
    }

    /// Sets an attribute of an object.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        if let Value::Object(object) = self {
            object.insert(name.to_owned(), value.into());
        }
    }

    /// The attributes of an object or the entries of a map; none for any other value.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        let object = if let Value::Object(object) = self {
            Some(object)
        } else {
            None
        };
        object
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), value))
    }

    /// The elements of a list; none for any other value.
    pub fn elements(&self) -> &[Value] {
        if let Value::List(list) = self {
            list
        } else {
            &[]
        }
    }

    /// The text of a known string.
    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// Whether this is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Whether this is `true`.
    pub fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    /// Whether nothing is unknown, at any depth.
    pub fn is_known(&self) -> bool {
        match self {
            Value::Unknown => false,
            Value::List(list) => list.iter().all(Value::is_known),
            Value::Object(object) => object.values().all(Value::is_known),
            _ => true,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Value::String(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Value::String(text)
    }
}

impl<K: Into<String>> FromIterator<(K, Value)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        Value::Object(
            entries
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
        )
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(number) => number
                .as_i64()
                .map_or_else(|| Value::String(number.to_string()), Value::Int),
            Json::String(text) => Value::String(text),
            Json::Array(list) => Value::List(list.into_iter().map(Value::from).collect()),
            Json::Object(object) => object
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
        }
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Json {
        match value {
            Value::Null | Value::Unknown => Json::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Int(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::String(text) => text.as_str().into(),
            Value::List(list) => list.iter().map(Json::from).collect(),
            Value::Object(object) => object
                .iter()
                .map(|(name, value)| (name.clone(), Json::from(value)))
                .collect(),
        }
    }
}
