//! Attributes of `haproxy_global` that the old provider took, and that never reached HAProxy.

use crate::plugin::{Attribute, Diagnostics, Path, Type, Usage, Value};

const NO_PINNING: &str =
    "SepehrImanian/haproxy never wrote it either. To pin CPUs, use `cpu_maps`.";

/// Each name, with its type and what to say of it.
const INERT: [(&str, Type, &str); 3] = [
    ("process", Type::String, NO_PINNING),
    ("cpu_set", Type::String, NO_PINNING),
    (
        "nbproc",
        Type::Number,
        "HAProxy 2.5 and later refuse the keyword. Use `nbthread`.",
    ),
];

pub fn is_inert(name: &str) -> bool {
    INERT.iter().any(|(inert, ..)| *inert == name)
}

pub fn amend_schema(attributes: &mut Vec<Attribute>) {
    attributes.retain(|attribute| !is_inert(&attribute.name));
    attributes.extend(INERT.map(|(name, ty, advice)| {
        Attribute::new(
            name,
            ty,
            Usage::Optional,
            format!("Has no effect. {advice}"),
        )
    }));
}

pub fn drop_inert(value: &mut Value, report: &mut Diagnostics) {
    for (name, _, advice) in INERT {
        if !value.get(name).is_null() {
            // A summary of its own, since Terraform shows only one of the warnings that share one.
            let detail = format!("`{name}` is not sent, and can be removed. {advice}");
            report.warning(
                Path::to(name),
                format!("Setting {name} has no effect"),
                detail,
            );
            value.set(name, Value::Null);
        }
    }
}
