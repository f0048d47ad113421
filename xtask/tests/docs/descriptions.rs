//! Every attribute says what it does, and its keyword, unit and API versions.

use terraform_provider_haproxy::catalog::{Field, OBJECTS, RULE_LISTS, SERVER};
use terraform_provider_haproxy::plugin::{Attribute, Discovery, Provider, Type};
use terraform_provider_haproxy::provider::HaproxyProvider;

fn nested(attribute: &Attribute) -> &[Attribute] {
    if let Type::Nested(_, inner) = &attribute.ty {
        inner
    } else {
        &[]
    }
}

fn undescribed(path: &str, description: &str, attributes: &[Attribute]) -> Vec<String> {
    let is_sentence = description.contains(' ') || description.starts_with('`');
    let own =
        (!is_sentence || !description.ends_with('.')).then(|| format!("{path}: {description:?}"));
    let inner = |one: &Attribute| {
        undescribed(
            &format!("{path}.{}", one.name),
            &one.description,
            nested(one),
        )
    };
    own.into_iter()
        .chain(attributes.iter().flat_map(inner))
        .collect()
}

#[test]
fn docs_describe_every_type_and_attribute() {
    let provider = HaproxyProvider::default();
    let schemas = provider.schemas();
    let mut faults = undescribed(
        "provider",
        &schemas.provider.description,
        &schemas.provider.attributes,
    );
    for (name, schema) in schemas.resources.iter().chain(&schemas.data_sources) {
        faults.extend(undescribed(name, &schema.description, &schema.attributes));
    }
    for (name, identity) in provider.identities() {
        faults.extend(undescribed(
            name,
            &identity.list.description,
            &identity.list.attributes,
        ));
        faults.extend(undescribed(
            name,
            &identity.list.description,
            &identity.attributes,
        ));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// What the catalog knows of `field`, and its attribute does not say.
fn unsaid(path: &str, field: &Field, attributes: &[Attribute]) -> Vec<String> {
    let path = format!("{path}.{}", field.name);
    let Some(attribute) = attributes
        .iter()
        .find(|attribute| attribute.name == field.name)
    else {
        return vec![format!("{path} is no attribute")];
    };
    // Such an attribute exists only for the configurations of SepehrImanian/haproxy, and is never
    // sent.
    if attribute.description.starts_with("Has no effect.") {
        return Vec::new();
    }
    let facts = [
        field.keyword.as_ref().map(|keyword| format!("`{keyword}`")),
        field.measure().map(|_| "or a whole number with".to_owned()),
        field
            .default
            .as_ref()
            .filter(|default| *default != "enabled")
            .map(|default| format!("Default `{default}`")),
        (!field.works_everywhere()).then(|| field.api_in_words()),
    ];
    let missing = facts
        .into_iter()
        .flatten()
        .filter(|fact| !attribute.description.contains(fact));
    let inner = field
        .fields
        .iter()
        .flat_map(|child| unsaid(&path, child, nested(attribute)));
    missing
        .map(|fact| format!("{path} lacks {fact:?}"))
        .chain(inner)
        .collect()
}

#[test]
fn docs_give_keywords_units_defaults_and_versions() {
    let provider = HaproxyProvider::default();
    let attributes =
        |name: &str| &provider.schemas().resources[&format!("haproxy_{name}")].attributes;
    let mut faults = Vec::new();
    for kind in OBJECTS {
        let attributes = attributes(kind.name);
        // The head of a page has the versions of the name, and a table has a server's options.
        for field in kind.fields().iter().filter(|field| field.key != kind.key) {
            if kind.name != SERVER.name
                || attributes
                    .iter()
                    .any(|attribute| attribute.name == field.name)
            {
                faults.extend(unsaid(kind.name, field, attributes));
            }
        }
    }
    for (name, kind) in RULE_LISTS {
        let mut list = kind.as_list(name);
        // A rule group keeps its mark in the line's comment.
        list.fields.retain(|field| field.key != "metadata");
        faults.extend(unsaid("rules", &list, attributes("rules")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Only the parts that a line has by their position go without a keyword.
#[test]
fn docs_give_a_keyword_for_each_server_option() {
    let bare = SERVER
        .fields()
        .iter()
        .filter(|field| field.keyword.is_none())
        .map(|field| field.key.as_str());
    assert_eq!(
        bare.collect::<Vec<_>>(),
        ["address", "metadata", "name", "port"]
    );
}
