//! What validation says of a configuration.

use expect_test::expect;
use serde_json::json;
use terraform_provider_haproxy::plugin::{Provider, Usage};
use terraform_provider_haproxy::provider::HaproxyProvider;

use crate::support::validate;

#[test]
fn no_type_objects_to_unknown_values() {
    for (type_name, schema) in &HaproxyProvider::default().schemas().resources {
        let settable = schema
            .attributes
            .iter()
            .filter(|attribute| attribute.usage != Usage::Computed);
        let config = settable.map(|attribute| (attribute.name.clone(), json!("?")));
        let report = validate(type_name, serde_json::Value::Object(config.collect()));
        assert!(!report.contains("Error at"), "{type_name}: {report}");
    }
}

#[test]
fn a_section_needs_usable_names_and_values() {
    let config = json!({"name": "my shop", "from": "", "mode": "htp", "server_timeout": "soon"});
    expect![[r#"
        Error at `name`: Invalid name: "my shop" is no name that HAProxy takes. Use letters, digits, '-', '_', '.' and ':'.
        Error at `from`: Invalid name: "" is no name that HAProxy takes. Use letters, digits, '-', '_', '.' and ':'.
        Error at `mode`: Invalid value: `mode` is "htp". Use one of: http, tcp, log.
        Error at `server_timeout`: Invalid value: `server_timeout` cannot be read. Write milliseconds, or a whole number with `us`, `ms`, `s`, `m`, `h` or `d`.
    "#]].assert_eq(&validate("haproxy_backend", config));
}

#[test]
fn a_server_needs_a_parent_type_and_waits_that_exist() {
    let config = json!({
        "parent_type": "frontend", "parent_name": "shop", "name": "web1",
        "address": "10.0.0.1", "port": 70000, "drain_timeout": "30",
    });
    expect![[r#"
        Error at `parent_type`: Invalid value: `parent_type` is "frontend". Use one of: backend, listen, peers, ring.
        Error at `drain_timeout`: Invalid duration: `drain_timeout` is "30". Write a duration of at most 24h with its unit, such as "30s" or "2m".
        Error at `port`: Invalid value: `port` must be at most 65535.
    "#]].assert_eq(&validate("haproxy_server", config));
}

#[test]
fn a_pool_points_at_the_entry_at_fault() {
    let config = json!({
        "parent_name": "shop",
        "options": {"address": "10.0.0.1"},
        "servers": {"a b": {"address": "10.0.0.1"}, "gone": null, "web1": {"address": "10.0.0.1", "port": -1}},
    });
    expect![[r#"
        Error at `options["address"]`: Invalid value: `options["address"]` cannot be inherited. Give each entry its own `address`.
        Error at `servers["a b"]`: Invalid name: "a b" is no name that HAProxy takes. Use letters, digits, '-', '_', '.' and ':'.
        Error at `servers["gone"]`: Invalid value: `servers["gone"]` is null. Give it an `address`, or leave the entry out.
        Error at `servers["web1"].port`: Invalid value: `servers["web1"].port` must be at least 1.
    "#]].assert_eq(&validate("haproxy_servers", config));
}

#[test]
fn rules_must_suit_their_section() {
    let config = json!({
        "parent_type": "backend", "parent_name": "shop", "name": "a",
        "position": "middle", "use_backend": [{"name": "other"}],
    });
    expect![[r#"
        Error at `position`: Invalid value: `position` must be "first" or "last".
        Error at `use_backend`: Invalid value: `use_backend` belongs in a frontend. Set `parent_type` and `parent_name` to one.
    "#]].assert_eq(&validate("haproxy_rules", config));
}

#[test]
fn an_acl_needs_an_index_from_zero() {
    let config =
        json!({"parent_name": "web", "name": "a", "criterion": "path", "value": "/", "index": -1});
    expect![[r#"
        Error at `index`: Invalid value: `index` must be a whole number from 0 on.
    "#]]
    .assert_eq(&validate("haproxy_acl", config));
}

#[test]
fn a_user_needs_exactly_one_password() {
    let neither = json!({"userlist": "staff", "username": "ann"});
    let both = json!({"userlist": "staff", "username": "ann", "password": "a", "password_wo": "b"});
    expect![[r#"
        Error at `password`: Invalid value: `password` or `password_wo` must be set, and only one of the two.
        Error at `password`: Invalid value: `password` or `password_wo` must be set, and only one of the two.
    "#]].assert_eq(
        &[neither, both]
            .map(|config| validate("haproxy_user", config))
            .concat(),
    );
}

#[test]
fn a_stored_file_needs_a_name_and_one_content() {
    let config = json!({"name": "../a", "content": "a", "sensitive_content": "b"});
    expect![[r#"
        Error at `name`: Invalid name: "../a" is no name for a stored file. Give a name and not a path: up to 200 letters, digits, '-', '_', '.' and '*', with no dot at either end.
        Error at `sensitive_content`: Invalid value: `sensitive_content` cannot be set together with `content`. Remove one.
    "#]].assert_eq(&validate("haproxy_file", config));
}
