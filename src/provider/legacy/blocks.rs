//! In the old provider a block could be repeated, though only one was sent. Its state filled the
//! attributes that a block left out with zeros.

use super::old_kinds::{OldKind, Quirk};
use crate::catalog::Field;
use crate::fleet::Fields;
use crate::plugin::{Attribute, Diagnostics, Path, Type, Usage, Value};
use crate::provider::mapping::decode;

const BALANCE: &str = "balance";
const ALGORITHM: &str = "algorithm";
const DEFAULT_ALGORITHM: &str = "roundrobin";
const HTTP_CHECK: &str = "httpchk_params";

fn fields(old_kind: &OldKind) -> impl Iterator<Item = &'static Field> {
    let fields = if old_kind.has_repeated_blocks() {
        old_kind.kind.fields()
    } else {
        &[]
    };
    fields.iter().filter(|field| field.block)
}

fn blocks_mut<'a>(value: &'a mut Value, name: &str) -> &'a mut [Value] {
    if let Some(Value::List(blocks)) = value.get_mut(name) {
        blocks
    } else {
        &mut []
    }
}

/// Whether `value` is what the old state holds for an attribute that a block leaves out.
fn is_filler(value: &Value) -> bool {
    value.as_str() == Some("") || *value == Value::List(Vec::new())
}

fn is_zero(value: &Value) -> bool {
    is_filler(value) || *value == Value::Bool(false)
}

/// Whether a block gave no line: it holds only zeros, or is turned off.
pub fn is_blank(block: &Value) -> bool {
    let is_empty = block.is_known()
        && block
            .entries()
            .all(|(_, value)| value.is_null() || is_zero(value));
    is_empty || *block.get("enabled") == Value::Bool(false)
}

fn drop_where(old_kind: &OldKind, value: &mut Value, unwanted: impl Fn(&str, &Value) -> bool) {
    for field in fields(old_kind) {
        for block in blocks_mut(value, &field.name) {
            if let Value::Object(block) = block {
                block
                    .iter_mut()
                    .filter(|(name, own)| unwanted(name, own))
                    .for_each(|(_, own)| *own = Value::Null);
            }
        }
    }
}

/// Removes the fillers from a state, so that it agrees with a configuration that omits them.
pub fn drop_fillers(old_kind: &OldKind, state: &mut Value) {
    drop_where(old_kind, state, |_, value| is_filler(value));
}

/// Leaves the zeros inside blocks unowned. `enabled = false` stays, since it defaults to true.
pub fn drop_zeros(old_kind: &OldKind, value: &mut Value) {
    drop_where(old_kind, value, |name, value| {
        name != "enabled" && is_zero(value)
    });
}

pub fn has_several(old_kind: &OldKind, value: &Value) -> bool {
    fields(old_kind).any(|field| value.get(&field.name).elements().len() > 1)
}

/// Of several blocks, keeps the one that HAProxy has, or else the first.
pub fn keep_one(old_kind: &OldKind, value: &mut Value, live: &Fields) {
    for field in fields(old_kind) {
        let blocks @ [_, _, ..] = value.get(&field.name).elements() else {
            continue;
        };
        let mut alone = blocks.iter().map(|block| Value::List(vec![block.clone()]));
        let is_live = |block: &Value| decode::refresh(field, block, live.get(&field.key)) == *block;
        let chosen = alone
            .clone()
            .find(is_live)
            .or_else(|| alone.next())
            .unwrap_or_default();
        value.set(&field.name, chosen);
    }
}

fn is_permutation(left: &[Value], right: &[Value]) -> bool {
    let count =
        |blocks: &[Value], block: &Value| blocks.iter().filter(|other| *other == block).count();
    left.len() == right.len()
        && left
            .iter()
            .all(|block| count(left, block) == count(right, block))
}

/// Lets `balance.algorithm` keep the old default where the configuration has nothing.
pub fn amend_schema(attributes: &mut [Attribute]) {
    for balance in attributes
        .iter_mut()
        .filter(|attribute| attribute.name == BALANCE)
    {
        if let Type::Nested(_, inner) = &mut balance.ty {
            inner
                .iter_mut()
                .filter(|own| own.name == ALGORITHM)
                .for_each(|own| own.usage = Usage::Defaulted);
        }
    }
}

/// Keeps the state's default algorithm and its order of blocks, so that neither shows as a change.
pub fn plan(old_kind: &OldKind, prior: &Value, config: &Value, proposed: &mut Value) {
    let is_default = |block: &Value| block.get(ALGORITHM).as_str() == Some(DEFAULT_ALGORITHM);
    if old_kind.has(Quirk::RepeatedBlocksAndDefaults) {
        let had_default = prior.get(BALANCE).elements().iter().any(is_default);
        let blocks = blocks_mut(proposed, BALANCE)
            .iter_mut()
            .zip(config.get(BALANCE).elements());
        for (block, _) in blocks.filter(|(_, configured)| configured.get(ALGORITHM).is_null()) {
            block.set(
                ALGORITHM,
                if had_default {
                    DEFAULT_ALGORITHM.into()
                } else {
                    Value::Null
                },
            );
        }
    }
    for field in fields(old_kind) {
        let [old, new] = [prior, &*proposed].map(|value| value.get(&field.name).elements());
        // Terraform takes a prior value only in place of one that is set.
        let same_attributes = |(old, new): (&Value, &Value)| {
            new.entries()
                .all(|(name, own)| own.is_null() == old.get(name).is_null())
        };
        if old.len() > 1 && is_permutation(old, new) && old.iter().zip(new).all(same_attributes) {
            proposed.set(&field.name, prior.get(&field.name).clone());
        }
    }
}

/// Warns when a plan sends a backend's `httpchk_params` for the first time.
pub fn warn_of_new_check(prior: &Value, planned: &Value, report: &mut Diagnostics) {
    let has_check = |backend: &Value| {
        backend.get("adv_check").as_str() == Some("httpchk")
            && !backend.get(HTTP_CHECK).elements().iter().all(is_blank)
    };
    if has_check(planned) && !has_check(prior) {
        let detail = "SepehrImanian/haproxy never sent `httpchk_params`, so this check was never live. Once it is \
                      applied, servers that fail it are marked down. Try the request on them first, or remove the block.";
        report.warning(Path::to(HTTP_CHECK), "The health check will change", detail);
    }
}
