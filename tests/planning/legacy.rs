//! Plans for states that SepehrImanian/haproxy wrote.

use expect_test::expect;
use serde_json::{Value as Json, json};

use crate::support::{Resource, validate};

/// The private state of each object of the old provider.
const OLD: &str = "null";

fn old_backend(private: &str) -> Resource {
    let state = json!({"id": "shop", "name": "shop", "check_cache": false, "balance": [{"algorithm": "roundrobin"}]});
    Resource::stored("haproxy_backend", state, private)
}

#[test]
fn the_old_default_of_check_cache_stays_only_while_it_means_unset() {
    let config = json!({"name": "shop", "balance": [{"algorithm": null}]});
    let privates = [
        OLD,
        "",
        r#"{"haproxy":1,"unset":"all"}"#,
        r#"{"unset":["check_cache"]}"#,
        r#"{"haproxy":1,"unset":["check_cache"]}"#,
        r#"{"nodes":{},"private":"null"}"#,
        r#"{"unset":[]}"#,
        r#"{"haproxy":1}"#,
    ];
    let plan = |private| format!("`{private}`: {}", old_backend(private).plan(config.clone()));
    expect![[r#"
        `null`: no change
        ``: no change
        `{"haproxy":1,"unset":"all"}`: no change
        `{"unset":["check_cache"]}`: no change
        `{"haproxy":1,"unset":["check_cache"]}`: no change
        `{"nodes":{},"private":"null"}`: no change
        `{"unset":[]}`: update
          check_cache: false -> null
        `{"haproxy":1}`: update
          check_cache: false -> null
    "#]]
    .assert_eq(&privates.map(plan).concat());
}

#[test]
fn a_new_zero_is_warned_of_only_on_an_old_object() {
    let state = json!({"id": "base", "name": "base"});
    let config = json!({"name": "base", "retries": 0});
    let plan =
        |private| Resource::stored("haproxy_defaults", state.clone(), private).plan(config.clone());
    expect![[r#"
        update
          retries: null -> 0
        Warning at `retries`: Zero is not sent: SepehrImanian/haproxy made this object, and took a zero in `retries` for "unset", so only the state changes. To have the zero written, apply this, apply once without `retries`, and then put it back.
        update
          retries: null -> 0
    "#]].assert_eq(&[OLD, r#"{"haproxy":1}"#].map(plan).concat());
}

#[test]
fn a_kind_that_the_old_provider_lacked_has_no_old_zeros() {
    let ring = Resource::stored("haproxy_ring", json!({"id": "a", "name": "a"}), OLD);
    expect![[r#"
        update
          maxlen: null -> 0
    "#]]
    .assert_eq(&ring.plan(json!({"name": "a", "maxlen": 0})));
}

#[test]
fn a_check_that_was_never_sent_is_warned_of() {
    let config = json!({
        "name": "shop",
        "balance": [{"algorithm": "roundrobin"}],
        "adv_check": "httpchk",
        "httpchk_params": [{"uri": "/health"}],
    });
    expect![[r#"
        update
          adv_check: null -> "httpchk"
          httpchk_params: null -> [{uri = "/health"}]
        Warning at `httpchk_params`: The health check will change: SepehrImanian/haproxy never sent `httpchk_params`, so this check was never live. Once it is applied, servers that fail it are marked down. Try the request on them first, or remove the block.
    "#]].assert_eq(&old_backend(OLD).plan(config));
}

#[test]
fn repeated_blocks_may_come_in_any_order() {
    let blocks =
        |algorithms: [&str; 2]| algorithms.map(|algorithm| json!({"algorithm": algorithm}));
    let state = json!({"id": "shop", "name": "shop", "check_cache": false, "balance": blocks(["first", "source"])});
    let backend = Resource::stored("haproxy_backend", state, OLD);
    expect![[r#"
        no change
    "#]]
    .assert_eq(&backend.plan(json!({"name": "shop", "balance": blocks(["source", "first"])})));
}

#[test]
fn old_spellings_are_explained() {
    let bind = |mode: Json| json!({"parent_name": "web", "name": "a", "address": "/run/a.sock", "mode": mode});
    let reports = [
        validate("haproxy_bind", bind("600 defer-accept".into())),
        validate("haproxy_bind", bind("600 nonsense".into())),
        validate("haproxy_bind", bind("http".into())),
        validate("haproxy_global", json!({"nbproc": 2, "cpu_set": "0"})),
    ];
    expect![[r#"
        Warning at `mode`: Options have attributes of their own: `mode` holds further options, which are kept. Write mode = "600", and set `defer_accept`.
        Error at `mode`: Invalid value: `mode` takes one word, and "nonsense" after it is no complete bind option. Give each option an attribute of its own.
        Error at `mode`: Invalid value: `mode` is "http", but on a bind it is the octal permission of a UNIX socket, such as "600". Remove it: the frontend's `mode` chooses between http and tcp.
        Warning at `cpu_set`: Setting cpu_set has no effect: `cpu_set` is not sent, and can be removed. SepehrImanian/haproxy never wrote it either. To pin CPUs, use `cpu_maps`.
        Warning at `nbproc`: Setting nbproc has no effect: `nbproc` is not sent, and can be removed. HAProxy 2.5 and later refuse the keyword. Use `nbthread`.
    "#]].assert_eq(&reports.concat());
}
