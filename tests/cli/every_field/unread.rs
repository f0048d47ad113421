//! Proves that the attributes which the catalog refuses on an action really have no effect.
//!
//! The provider would not send them, so these lines go straight to the API.

use std::collections::BTreeMap;

use serde_json::Map;
use terraform_provider_haproxy::catalog::{Field, Kind, OBJECTS, RULE_LISTS, Shape, Syntax};

use super::bed::{parent_of_type, start};
use super::samples::Generator;
use crate::support::*;

/// Every kind of line, by its name.
fn kinds_of_line() -> BTreeMap<&'static str, &'static Kind> {
    let fields = OBJECTS.iter().flat_map(|kind| kind.fields());
    let rules = RULE_LISTS.iter().map(|(_, kind)| *kind);
    let kinds = fields.filter_map(|field| field.rows).chain(rules);
    kinds.map(|kind| (kind.name, kind)).collect()
}

/// A sample's value as the API's JSON has it.
fn for_api(field: &Field, value: &Value) -> Value {
    let number = value.as_str().and_then(|text| text.parse::<i64>().ok());
    match (field.shape, number) {
        (Shape::Integer | Shape::Duration | Shape::Size, Some(number)) => json!(number),
        _ => value.clone(),
    }
}

/// A value for each field that no syntax reads and that can hold a unique number, with that number.
fn unread_values<'a>(
    fields: &[&'a Field],
    syntaxes: &[Syntax],
    generator: &mut Generator,
) -> Vec<(&'a Field, Value, String)> {
    let mut values = Vec::new();
    for field in fields {
        let is_read = syntaxes.iter().any(|syntax| syntax.reads(&field.name));
        let is_free = field.values.is_empty() && !field.list && field.shape != Shape::Json;
        if is_read || !is_free || !field.works_on(generator.api) {
            continue;
        }
        for (value, _) in generator.scalars(field, &[]) {
            let number = generator.last_number.to_string();
            if value.to_string().contains(&number) {
                values.push((*field, for_api(field, &value), number));
            }
        }
    }
    values
}

#[test]
fn the_api_writes_no_attribute_that_the_catalog_refuses() -> Result<()> {
    real_api_only!();
    let (site, mut generator) = start()?;
    let api = site.bed.api();
    let begin = format!("transactions?version={}", api.version()?);
    let transaction: Value = serde_json::from_str(&api.request("POST", &begin, None)?.body)?;
    let within = format!("transaction_id={}", transaction["id"].as_str().unwrap());

    // The unique number of each value that was sent, with where it was sent.
    let mut sent = Vec::new();
    for kind in kinds_of_line().into_values() {
        let (Some(table), Some(endpoint)) = (kind.actions(), kind.endpoint(generator.api)) else {
            continue;
        };
        let (parent, _) = parent_of_type("backend");
        let collection = endpoint
            .replace("{parents}", "backends")
            .replace("{type}", "backend")
            .replace("{parent}", &parent);
        let fields: Vec<&Field> = kind.fields().iter().collect();
        for (action, syntaxes) in &table.actions {
            let mut lines = syntaxes
                .iter()
                .flat_map(|syntax| generator.lines_of(kind.name, &fields, table, action, syntax));
            let Some(attributes) = lines.next().map(|line| line.attributes()) else {
                continue;
            };
            let mut body = Map::new();
            for field in fields.iter().filter(|field| field.shape != Shape::Json) {
                let value = attributes.get(&field.name);
                body.extend(value.map(|value| (field.key.clone(), for_api(field, value))));
            }
            for (field, value, number) in unread_values(&fields, syntaxes, &mut generator) {
                body.insert(field.key.clone(), value);
                sent.push((number, format!("{} {action}: {}", kind.name, field.name)));
            }
            let path = if generator.api.0 == 2 {
                body.insert("index".into(), json!(0));
                format!("configuration/{collection}&{within}")
            } else {
                format!("configuration/{collection}/0?{within}")
            };
            let reply = api.request("POST", &path, Some(&body.into()))?;
            assert_eq!(reply.status, 202, "{} {action}: {}", kind.name, reply.body);
        }
    }

    let file = api
        .request("GET", &format!("configuration/raw?{within}"), None)?
        .body;
    assert_contains(&file, &["http-request set-header", "filter cache"]);
    // A port or a checksum above the parent could hold one of the numbers by chance.
    let (_, lines) = file.split_once("backend parent_backend").unwrap();
    sent.retain(|(number, _)| lines.contains(number));
    assert_eq!(sent, []);
    Ok(())
}
