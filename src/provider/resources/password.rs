//! The write-only form of a user's password, which never reaches a plan or a state.

use crate::catalog::USER;
use crate::fleet::Fields;
use crate::plugin::{Attribute, Path, Type, Usage, Value};
use crate::provider::mapping::encode::Encoder;

const PLAIN: &str = "password";
const WRITE_ONLY: &str = "password_wo";
const VERSION: &str = "password_wo_version";

/// Adds the write-only form to a user's attributes, which makes the plain one optional.
pub fn add_attributes(attributes: &mut Vec<Attribute>) {
    attributes
        .iter_mut()
        .filter(|attribute| attribute.name == PLAIN)
        .for_each(|attribute| attribute.usage = Usage::Optional);
    attributes.extend([
        Attribute::new(
            WRITE_ONLY,
            Type::String,
            Usage::WriteOnly,
            "In place of `password`, and kept out of the state.",
        )
        .sensitive(),
        Attribute::new(
            VERSION,
            Type::Number,
            Usage::Optional,
            "Change this number to have `password_wo` written again.",
        ),
    ]);
}

pub fn validate(config: &Value, encoder: &mut Encoder) {
    let given = [PLAIN, WRITE_ONLY].map(|name| config.get(name));
    if given.iter().all(|value| value.is_null())
        || given.iter().all(|value| value.as_str().is_some())
    {
        encoder.invalid(
            &Path::to(PLAIN),
            "or `password_wo` must be set, and only one of the two.",
        );
    }
    write(&Value::Null, config, &mut Fields::new(), encoder);
}

/// Adds the write-only password to `patch` when it is new, or its version has changed.
pub fn write(prior: &Value, planned: &Value, patch: &mut Fields, encoder: &mut Encoder) {
    let due = prior.is_null()
        || prior.get(VERSION) != planned.get(VERSION)
        || !prior.get(PLAIN).is_null();
    let password = USER
        .field(PLAIN)
        .filter(|_| due)
        .and_then(|field| encoder.attribute(field, planned.get(WRITE_ONLY), &Path::to(WRITE_ONLY)));
    patch.extend(password.map(|password| (PLAIN.into(), password)));
}
