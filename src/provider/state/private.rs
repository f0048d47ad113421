//! The state of a resource as a resource type sees it.

use serde::{Deserialize, Serialize};

use crate::plugin::Value;

/// What one node has of a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceState {
    /// The values of the attributes, or null if the node lacks the object.
    pub values: Value,
    pub private: Private,
}

impl ResourceState {
    /// The state of an object that this provider made, and remembers nothing else about.
    pub fn new(values: Value) -> ResourceState {
        ResourceState {
            values,
            private: Private::default(),
        }
    }

    /// New values with the same private state.
    pub fn with_values(&self, values: Value) -> ResourceState {
        ResourceState {
            values,
            private: self.private.clone(),
        }
    }
}

/// What the provider remembers about a resource and never shows to the user.
///
/// To remember something more, add a field with a `skip_serializing_if`, whose default is right for
/// the states that lack it. An older release ignores the field. If that would do harm, also raise
/// `VERSION` in `stored.rs`, so that the older release refuses the state.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Private {
    #[serde(rename = "unset", skip_serializing_if = "Origin::is_this_provider")]
    pub origin: Origin,
    /// The lines of a `haproxy_rules` group, as the API rendered them.
    #[serde(rename = "lines", skip_serializing_if = "Vec::is_empty")]
    pub rule_lines: Vec<String>,
    /// The lines of an imported `haproxy_configuration` that its text shows without their secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concealed_lines: Vec<String>,
    /// The spare slots of a pool that a usual entry could not take without a reload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unready_slots: Vec<String>,
    /// The last refresh has found a mark that an unfinished apply left on the object.
    #[serde(rename = "repair", skip_serializing_if = "std::ops::Not::not")]
    pub needs_repair: bool,
    /// The last refresh has found that the running HAProxy is not as the file says.
    #[serde(rename = "reload", skip_serializing_if = "std::ops::Not::not")]
    pub needs_reload: bool,
}

/// Which provider wrote a state. That decides whether a `0`, a `""` or a `false` in it is a value,
/// or means "unset" as it did in SepehrImanian/haproxy.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Origin {
    /// This provider created or imported the object.
    #[default]
    #[serde(rename = "none")]
    ThisProvider,
    /// SepehrImanian/haproxy wrote the state, and this provider has not updated it.
    #[serde(rename = "all")]
    OldProvider,
    /// SepehrImanian/haproxy created the object, and this provider has updated it since. The named
    /// attributes still hold their old zeros.
    #[serde(untagged)]
    UpdatedSince(Vec<String>),
}

impl Origin {
    pub fn is_this_provider(&self) -> bool {
        *self == Origin::ThisProvider
    }
}
