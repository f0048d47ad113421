//! Creates, updates and renames.

use expect_test::{expect, expect_file};
use serde_json::{Value as Json, json};
use terraform_provider_haproxy::plugin::{Discovery, Provider, Usage};
use terraform_provider_haproxy::provider::HaproxyProvider;

use crate::support::{Resource, validate};

/// A configuration with `value` in each required attribute of the type.
fn required(provider: &HaproxyProvider, type_name: &str, value: &str) -> Json {
    let attributes = provider.schemas().resources[type_name].attributes.iter();
    let required = attributes.filter(|attribute| attribute.usage == Usage::Required);
    Json::Object(
        required
            .map(|attribute| (attribute.name.clone(), value.into()))
            .collect(),
    )
}

/// The snapshot has, for each type: a create in which nothing is known, a create with only its
/// names, the same configuration planned again, and a change of each name.
#[test]
fn every_type_is_created_kept_and_renamed() {
    let provider = HaproxyProvider::default();
    let mut text = String::new();
    for type_name in provider.schemas().resources.keys() {
        let mut config = required(&provider, type_name, "?");
        text += &format!("# {type_name}\n{}", validate(type_name, config.clone()));
        text += &Resource::absent(type_name).plan(config.clone());

        let identity = provider.identities()[type_name].attributes.iter();
        let names: Vec<&str> = identity
            .filter(|attribute| attribute.usage == Usage::Required && attribute.name != "id")
            .map(|attribute| attribute.name.as_str())
            .collect();
        config = Json::Object(
            names
                .iter()
                .map(|name| (name.to_string(), "a".into()))
                .collect(),
        );
        text += &Resource::absent(type_name).plan(config.clone());
        let created = Resource::created(type_name, config.clone());
        text += &created.plan(config.clone());
        for name in names {
            let mut renamed = config.clone();
            renamed[name] = "b".into();
            let plan = created.plan(renamed);
            assert!(plan.starts_with("update\n"), "{type_name}: {plan}");
            text += &plan;
        }
        text += "\n";
    }
    expect_file!["every_type.txt"].assert_eq(&text);
}

#[test]
fn another_spelling_of_a_duration_is_no_change() {
    let backend = |timeout| json!({"name": "shop", "server_timeout": timeout});
    let created = Resource::created("haproxy_backend", backend("1m"));
    expect![[r#"
        no change
        no change
        update
          server_timeout: "1m" -> "61s"
        update
          server_timeout: "1m" -> (unknown)
    "#]]
    .assert_eq(
        &["60s", "60000", "61s", "?"]
            .map(|new| created.plan(backend(new)))
            .concat(),
    );
}

#[test]
fn a_pool_keeps_the_spelling_of_its_entries_and_options() {
    let pool = |own, shared| {
        json!({
            "parent_name": "shop",
            "options": {"slowstart": shared},
            "servers": {"web1": {"address": "10.0.0.1", "options": {"inter": own}}},
        })
    };
    let created = Resource::created("haproxy_servers", pool("2s", "1m"));
    let plans = [pool("2000ms", "60s"), pool("3s", "60s"), pool("2s", "2m")];
    expect![[r#"
        no change
        update
          servers: {web1 = {address = "10.0.0.1", options = {inter = "2s"}}} -> {web1 = {address = "10.0.0.1", options = {inter = "3s"}}}
        update
          options: {slowstart = "1m"} -> {slowstart = "2m"}
    "#]].assert_eq(&plans.map(|config| created.plan(config)).concat());
}

#[test]
fn rules_keep_their_spelling() {
    let rules = |timeout| {
        json!({
            "parent_name": "web",
            "name": "slow",
            "tcp_request": [{"type": "inspect-delay", "timeout": timeout}],
        })
    };
    let created = Resource::created("haproxy_rules", rules("5s"));
    expect![[r#"
        no change
        update
          tcp_request: [{timeout = "5s", type = "inspect-delay"}] -> [{timeout = "6s", type = "inspect-delay"}]
    "#]].assert_eq(&["5000", "6s"].map(|new| created.plan(rules(new))).concat());
}

#[test]
fn another_spelling_of_a_stored_name_is_the_same_file() {
    let file = |name| json!({"name": name, "content": "x"});
    let created = Resource::created("haproxy_file", file("a.b.txt"));
    expect![[r#"
        update
          id: "a.b.txt" -> "a_b.txt"
          name: "a.b.txt" -> "a_b.txt"
        update
          id: "a.b.txt" -> "c.txt"
          name: "a.b.txt" -> "c.txt"
          path: "chosen" -> (unknown)
        update
          id: "a.b.txt" -> (unknown)
          name: "a.b.txt" -> (unknown)
          path: "chosen" -> (unknown)
    "#]]
    .assert_eq(
        &["a_b.txt", "c.txt", "?"]
            .map(|new| created.plan(file(new)))
            .concat(),
    );
}

#[test]
fn a_server_moves_to_another_section_in_place() {
    let server = |parent_type: Json, parent, port| {
        json!({
            "parent_type": parent_type, "parent_name": parent, "name": "web1", "address": "10.0.0.1", "port": port,
        })
    };
    let created = Resource::created("haproxy_server", server(Json::Null, "shop", 80));
    let plans = [
        server("backend".into(), "shop", 80),
        server(Json::Null, "shop", 81),
        server("listen".into(), "shop", 80),
        server(Json::Null, "?", 80),
    ];
    expect![[r#"
        no change
        update
          port: 80 -> 81
        update
          parent_type: "backend" -> "listen"
        update
          parent_name: "shop" -> (unknown)
    "#]]
    .assert_eq(&plans.map(|config| created.plan(config)).concat());
}

#[test]
fn a_node_that_is_out_of_sync_plans_an_update() {
    let state = json!({"id": "a", "name": "a", "out_of_sync_nodes": ["http://two"]});
    let private = r#"{"haproxy":1,"nodes":{"http://two":{"attributes":null,"private":null,"in_doubt":false}}}"#;
    expect![[r#"
        update
          out_of_sync_nodes: ["http://two"] -> []
    "#]]
    .assert_eq(&Resource::stored("haproxy_ring", state, private).plan(json!({"name": "a"})));
}

#[test]
fn a_private_state_that_cannot_be_read_stops_the_plan() {
    let state = json!({"id": "a", "name": "a", "out_of_sync_nodes": []});
    let plan = |private| {
        Resource::stored("haproxy_ring", state.clone(), private).plan(json!({"name": "a"}))
    };
    expect![[r#"
        Error at ``: The state cannot be read: A newer release of the provider wrote this resource's private state, in version 2 of its format. This release reads up to version 1. Go back to the newer release: allow it in `required_providers`, and run `init -upgrade`.
        Error at ``: The state cannot be read: This resource's private state is damaged: EOF while parsing a value at line 1 column 11. Restore the state from a backup, or remove the resource with `state rm` and import it again.
    "#]].assert_eq(&[r#"{"haproxy":2}"#, r#"{"haproxy":"#].map(plan).concat());
}
