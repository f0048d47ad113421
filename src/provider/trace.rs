//! Finds an object again that no state has, so that it can be removed.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::fleet::Item;
use crate::plugin::Value;
use crate::provider::registry::ResourceType;

/// A resource's type, and the attributes by which that type finds its object.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Trace {
    #[serde(rename = "type")]
    type_name: String,
    names: Json,
}

/// Objects are removed in this order, so that none goes before what leads to it or names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Rank {
    /// Binds, rules and map entries, which bring requests to servers.
    Route,
    /// Servers and other named lines.
    Line,
    Section,
    File,
}

impl Rank {
    pub const ALL: [Rank; 4] = [Rank::Route, Rank::Line, Rank::Section, Rank::File];
}

impl Trace {
    /// The trace of a resource with these values.
    pub fn of(entry: &ResourceType, values: &Value) -> Trace {
        Trace {
            type_name: entry.name.clone(),
            names: Json::from(&entry.resource.naming_values(values)),
        }
    }

    /// This is `None` if a later release wrote the trace, for a type that this one lacks.
    pub fn entry(&self) -> Option<&'static ResourceType> {
        ResourceType::named(&self.type_name)
    }

    /// The values with which its type reads the object.
    pub fn values(&self) -> Value {
        self.names.clone().into()
    }

    pub fn items(&self) -> Vec<Item> {
        self.entry()
            .map_or(Vec::new(), |it| it.resource.items(&self.values()))
    }

    pub fn rank(&self) -> Rank {
        match self.items().first() {
            Some(Item::File(_)) => Rank::File,
            Some(Item::Lines(key)) if !key.place.is_child() => Rank::Section,
            Some(Item::Lines(key)) if key.place.is_named_line() && !key.kind.accepts_clients => {
                Rank::Line
            }
            _ => Rank::Route,
        }
    }
}
