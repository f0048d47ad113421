//! Random configurations, built through the provider, come back from an export as they were
//! written.

use fastrand::Rng;

use super::export;
use crate::support::*;

fn text(random: &mut Rng) -> String {
    let pieces = [
        "${", "%%{", "$${", "$", "}", "\"", "'", "\\", "#", " ", "é", "a", "${HOME}", "\\n",
    ];
    (0..random.usize(1..6))
        .map(|_| pieces[random.usize(..pieces.len())])
        .chain(["x"])
        .collect()
}

/// `base`, with about half of `optional`.
fn some_of(random: &mut Rng, mut base: Value, optional: Value) -> Value {
    let chosen = optional
        .as_object()
        .unwrap()
        .clone()
        .into_iter()
        .filter(|_| random.bool());
    base.as_object_mut().unwrap().extend(chosen);
    base
}

fn server(random: &mut Rng) -> Value {
    let optional = json!({
        "weight": random.u8(..), "check": random.bool(), "backup": true, "cookie": format!("c{}", random.u8(..)),
        "options": {"pool_max_conn": random.u8(1..).to_string()},
    });
    let base = json!({"address": format!("127.0.0.{}", random.u8(1..255)), "port": 9});
    some_of(random, base, optional)
}

/// Resources in Terraform's JSON syntax. Their values come from a file, so that no text is read as
/// a template.
fn build(random: &mut Rng, tf: &Workspace) -> Result<Vec<String>> {
    let (mut resources, mut values, mut texts) = (json!({}), Vec::new(), Vec::new());
    let mut add = |type_name: &str, label: &str, attributes: Value, after: &[String]| {
        let mut block = json!({"depends_on": after});
        for (name, value) in attributes.as_object().unwrap() {
            block[name] = format!("${{local.values[{}]}}", values.len()).into();
            values.push(value.clone());
        }
        resources[type_name][label] = block;
    };
    add("haproxy_userlist", "staff", json!({"name": "staff"}), &[]);
    let user = json!({"userlist": "staff", "username": "ops", "password": text(random), "secure_password": false});
    add(
        "haproxy_user",
        "ops",
        user,
        &["haproxy_userlist.staff".into()],
    );
    // The first two have the same label.
    for (n, name) in ["a.b", "a-b", "7up"].into_iter().enumerate() {
        let (label, after) = (format!("b{n}"), [format!("haproxy_backend.b{n}")]);
        let optional = json!({"retries": random.u8(..5), "server_timeout": format!("{}s", random.u16(1..)), "mode": "http"});
        add(
            "haproxy_backend",
            &label,
            some_of(random, json!({"name": name}), optional),
            &[],
        );
        let count = if n == 0 { 25 } else { random.usize(1..4) };
        let servers: serde_json::Map<_, _> = (0..count)
            .map(|n| (format!("{n}.s"), server(random)))
            .collect();
        add(
            "haproxy_servers",
            &label,
            json!({"parent_name": name, "servers": servers}),
            &after,
        );
        for group in 0..random.usize(1..3) {
            let own: Vec<_> = (0..random.usize(1..4)).map(|_| text(random)).collect();
            let rules = own
                .iter()
                .map(|text| json!({"type": "set-header", "hdr_name": "X", "hdr_format": text}));
            let rules: Vec<_> = rules.collect();
            let group = format!("g{group}");
            let attributes = json!({"name": group, "parent_type": "backend", "parent_name": name, "http_request": rules});
            add(
                "haproxy_rules",
                &format!("{label}{group}"),
                attributes,
                &after,
            );
            texts.extend(own);
        }
    }
    std::fs::write(tf.dir().join("values.json"), json!(values).to_string())?;
    let module = json!({"locals": {"values": "${jsondecode(file(\"values.json\"))}"}, "resource": resources});
    std::fs::write(tf.dir().join("random.tf.json"), format!("{module:#}"))?;
    Ok(texts)
}

#[test]
fn random_configurations_export_to_imports_only() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    for seed in 0..3 {
        let site = Site::start("")?;
        let texts = build(&mut Rng::with_seed(seed), &site.tf)?;
        site.apply("")?;
        let exported = export(&site, &[])?;
        assert_eq!(exported.left_out(), [""; 0], "seed {seed}");
        exported.assert_imports_only();
        exported.tf.apply()?;
        let state = json!(exported.tf.state()?).to_string();
        for text in texts {
            assert!(
                state.contains(&json!(text).to_string()),
                "seed {seed}: {text} is not in {state}"
            );
        }
    }
    Ok(())
}
