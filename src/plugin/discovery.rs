//! Resource identities, and the lists behind `terraform query`. A CLI that has neither feature
//! never calls this part.

use std::collections::BTreeMap;

use super::{Attribute, Diagnostics, Provider, Schema, Usage, Value, msgpack, proto};

/// The identity schemas, by type name.
pub type Identities = BTreeMap<String, IdentitySchema>;

/// What tells one resource of a type from the others.
pub struct IdentitySchema {
    /// Each attribute is a string. A `Required` or `Defaulted` one is the state's attribute of that
    /// name. An `Optional` one only tells an import what to take, and is null afterwards.
    pub attributes: Vec<Attribute>,
    /// The `config` of a `list` block.
    pub list: Schema,
}

/// What a `list` block asks for.
pub struct Query {
    /// The block's `config`.
    pub config: Value,
    /// The most results that Terraform takes.
    pub limit: usize,
}

/// One result of a list.
pub struct Found {
    /// Terraform shows this name beside the identity.
    pub display_name: String,
    /// Importing this gives `state`.
    pub identity: Value,
    /// The resource's attributes.
    pub state: Value,
}

/// How a provider's resources are identified and found. By default, none is.
pub trait Discovery: Provider {
    /// The types that have an identity and a list.
    fn identities(&self) -> &Identities {
        static NONE: Identities = Identities::new();
        &NONE
    }

    /// The import id that means the same as `identity`.
    fn import_id(&self, _name: &str, _identity: &Value) -> String {
        String::new()
    }

    /// Checks a list's configuration, with no I/O.
    fn validate_list(&self, _name: &str, _config: &Value, _report: &mut Diagnostics) {}

    /// Finds the resources of a type.
    fn list(
        &self,
        _name: &str,
        _query: &Query,
        _report: &mut Diagnostics,
    ) -> impl Future<Output = Vec<Found>> + Send {
        async { Vec::new() }
    }
}

impl IdentitySchema {
    pub(super) fn of(&self, state: &Value) -> Value {
        let lasting = self
            .attributes
            .iter()
            .filter(|attribute| attribute.usage != Usage::Optional);
        lasting
            .map(|attribute| (attribute.name.as_str(), state.get(&attribute.name).clone()))
            .collect()
    }

    pub(super) fn encode(&self, identity: &Value) -> std::io::Result<proto::Identity> {
        Ok(proto::Identity {
            value: Some(proto::DynamicValue {
                msgpack: msgpack::encode(identity, &self.attributes)?,
            }),
        })
    }
}

impl From<&IdentitySchema> for proto::IdentitySchema {
    fn from(schema: &IdentitySchema) -> Self {
        let part = |attribute: &Attribute| {
            let proto::Attribute {
                name,
                type_json,
                description,
                required,
                optional,
                ..
            } = attribute.into();
            proto::identity_schema::Part {
                name,
                type_json,
                required,
                optional,
                description,
            }
        };
        proto::IdentitySchema {
            parts: schema.attributes.iter().map(part).collect(),
        }
    }
}
