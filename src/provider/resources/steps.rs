//! The steps that are the same for every resource type that stands for lines of `haproxy.cfg`.
//!
//! Checking a value and converting it are one pass, so each step takes a closure that runs the
//! type's values through an [`Encoder`].

use super::resource::ResourcePlan;
use crate::catalog::Field;
use crate::fleet::{Item, Key, Node};
use crate::plugin::{Diagnostics, Value};
use crate::provider::mapping::decode;
use crate::provider::mapping::encode::Encoder;
use crate::provider::mapping::identity::Identity;
use crate::provider::problems::check_versions;

/// Reports what is wrong with the names in `config`, and whatever `encode` finds.
pub fn validate<T>(
    identity: Identity,
    config: &Value,
    report: &mut Diagnostics,
    encode: impl FnOnce(&mut Encoder) -> T,
) {
    identity.validate(config, report);
    let mut encoder = Encoder::default();
    encode(&mut encoder);
    report.0.extend(encoder.report.0);
}

/// Keeps the prior spelling of each of `fields` whose meaning has not changed, such as `"60s"` for
/// `"1m"`, so that the plan shows no update.
pub fn keep_spellings(
    fields: impl Iterator<Item = &'static Field>,
    prior: &Value,
    planned: &mut Value,
) {
    for field in fields {
        if let Some(value) = planned.get_mut(&field.name) {
            decode::respell(field, prior.get(&field.name), value);
        }
    }
}

/// The plan that ends in `planned`. `encode` finds the fields in use that not every API has.
pub fn plan<T>(planned: Value, encode: impl FnOnce(&Value, &mut Encoder) -> T) -> ResourcePlan {
    let mut encoder = Encoder::default();
    encode(&planned, &mut encoder);
    ResourcePlan {
        values: planned,
        limited: encoder.limited,
    }
}

/// Runs `encode` for a write to `node`, and reports the fields that its API lacks. Errors are
/// reported too, since values that were unknown during validation are seen here for the first time.
pub async fn encode_for<T>(
    node: &Node,
    report: &mut Diagnostics,
    encode: impl FnOnce(&mut Encoder) -> T,
) -> T {
    let mut encoder = Encoder::default();
    let encoded = encode(&mut encoder);
    report.0.extend(encoder.report.into_errors());
    report
        .0
        .extend(check_versions(node, &encoder.limited).await);
    encoded
}

/// The values that name the object of a change: the planned ones, or the prior ones in a destroy.
pub fn planned_or_prior<'a>(planned: &'a Value, prior: &'a Value) -> &'a Value {
    if planned.is_null() { prior } else { planned }
}

/// The one item of a resource that stands for one object, or none if `values` are null.
pub fn only_item(values: &Value, key_of: impl FnOnce(&Value) -> Key) -> Vec<Item> {
    Vec::from_iter((!values.is_null()).then(|| Item::Lines(key_of(values))))
}
