//! The kinds of object and their fields. The catalog is data, and does no I/O.
//!
//! `catalog/facts` holds what the API's specification says, and `catalog/words` what we add.
//! `catalog/actions` says which attributes each action of a rule takes.

mod action;
mod api_line;
mod dialect;
mod field;
mod kind;
mod kinds;
mod load;
mod patch;
pub mod units;

pub use action::{ActionTable, Syntax};
pub use api_line::ApiLine;
pub use field::{Field, Form, Shape, Text, Unit};
pub use kind::{Kind, Layout};
pub use kinds::{
    ACL, BACKEND, BIND, CACHE, DEFAULTS, FRONTEND, GLOBAL, GROUP, NAMESERVER, OBJECTS, RESOLVERS,
    RULE_LISTS, SERVER, USER,
};
pub use patch::{Fields, merge};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn check(kind: &Kind, fields: &[Field]) {
        let names: BTreeSet<_> = fields.iter().map(|field| &field.name).collect();
        assert_eq!(
            names.len(),
            fields.len(),
            "two fields of {} share a name",
            kind.name
        );
        for field in fields {
            let name = format!("{}.{}", kind.name, field.key);
            assert!(!field.doc.is_empty() && !field.api.is_empty(), "{name}");
            assert_eq!(
                field.shape == Shape::Object,
                !field.fields.is_empty(),
                "{name}"
            );
            assert!(
                field.pattern.is_none() || field.matcher().is_some(),
                "{name}"
            );
            check(kind, &field.fields);
        }
    }

    #[test]
    fn every_kind_that_has_facts_is_offered() {
        let offered = OBJECTS
            .iter()
            .chain(RULE_LISTS.iter().map(|(_, kind)| kind));
        let with_lists = offered.flat_map(|kind| {
            kind.lists
                .iter()
                .map(|(_, rows)| rows.name)
                .chain([kind.name])
        });
        let files =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/catalog/facts")).unwrap();
        let files: BTreeSet<_> = files
            .map(|file| file.unwrap().file_name().into_string().unwrap())
            .collect();
        assert_eq!(
            with_lists
                .map(|name| format!("{name}.json"))
                .collect::<BTreeSet<_>>(),
            files
        );
    }

    #[test]
    fn every_field_is_described_and_usable() {
        OBJECTS
            .iter()
            .chain(RULE_LISTS.iter().map(|(_, kind)| kind))
            .for_each(|kind| check(kind, kind.fields()));
    }
}
