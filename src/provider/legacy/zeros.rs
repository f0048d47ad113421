//! The old provider left `0`, `""` and `false` out of its requests. On the objects that it made,
//! they still mean "unset".

use super::blocks;
use super::old_kinds::OldKind;
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::state::private::{Origin, ResourceState};

/// The attributes of `values` that hold a zero which the old provider would have left out.
fn zeros<'a>(old: &'a OldKind, values: &'a Value) -> impl Iterator<Item = &'static str> + 'a {
    let is_zero = |name: &&str| match values.get(name) {
        // A duration or a size was a number in the old provider.
        Value::String(text) if text == "0" => old
            .kind
            .field(name)
            .is_some_and(|field| field.measure().is_some()),
        Value::String(text) => text.is_empty(),
        Value::List(list) => !list.is_empty() && list.iter().all(blocks::is_blank),
        other => matches!(other, Value::Bool(false) | Value::Int(0)),
    };
    old.zeros_left_out.split(' ').filter(is_zero)
}

/// The attributes of `values` whose zero means "unset".
pub fn unset(old: &OldKind, origin: &Origin, values: &Value) -> Vec<String> {
    let is_old = |name: &&str| match origin {
        Origin::ThisProvider => false,
        Origin::OldProvider => true,
        Origin::UpdatedSince(unset) => unset.iter().any(|old| old == name),
    };
    zeros(old, values)
        .filter(is_old)
        .map(str::to_owned)
        .collect()
}

/// The attributes of `planned` whose zero still means "unset". A zero that takes the place of
/// another value is the user's own, and is sent.
pub fn still_unset(old: &OldKind, prior: &ResourceState, planned: &Value) -> Vec<String> {
    // A node that lacks the object gets it as the other nodes have it.
    let values = if prior.values.is_null() {
        planned
    } else {
        &prior.values
    };
    let before = unset(old, &prior.private.origin, values);
    let is_old = |name: &&str| before.iter().any(|old| old == name) || may_lack_zero(prior, name);
    zeros(old, planned)
        .filter(is_old)
        .map(str::to_owned)
        .collect()
}

/// The old provider planned nothing for a zero that was added later, so its state never got it.
fn may_lack_zero(prior: &ResourceState, name: &str) -> bool {
    prior.private.origin == Origin::OldProvider && prior.values.get(name).is_null()
}

/// A zero that the old state lacks may also have been written today, and be meant. So the user is
/// told that it is not sent.
pub fn warn_of_new_zeros(
    old: &OldKind,
    prior: &ResourceState,
    planned: &Value,
    report: &mut Diagnostics,
) {
    for name in zeros(old, planned).filter(|name| may_lack_zero(prior, name)) {
        let detail = format!(
            "SepehrImanian/haproxy made this object, and took a zero in `{name}` for \"unset\", so only the state \
             changes. To have the zero written, apply this, apply once without `{name}`, and then put it back."
        );
        report.warning(Path::to(name), "Zero is not sent", detail);
    }
}
