//! `haproxy_rules`: several owners' lines in one section.

use crate::support::*;

/// Each response shows which `http-response add-header X-Seen` rules ran, and in which order.
const WWW: &str = "frontend www\n  bind 127.0.0.1:{port}\n  acl ops path /ops # the on-call page\n  redirect location /x if { path /old }\n  \
                   http-response add-header X-Seen hand\n  default_backend shop\n\nbackend shop\n  server m 127.0.0.1:MACHINE\n";

fn start() -> Result<(Site, Machine)> {
    let machine = Machine::start("m")?;
    Ok((
        Site::start(&WWW.replace("MACHINE", &machine.port().to_string()))?,
        machine,
    ))
}

fn group(name: &str, body: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n {body}\n}}\n"
    )
}

fn adds(values: &[&str]) -> String {
    format!(
        "http_response = [for value in {values:?} : {{ type = \"add-header\", hdr_name = \"X-Seen\", hdr_format = value }}]\n"
    )
}

fn seen(site: &Site) -> Result<Vec<String>> {
    Ok(exchange(site.bed.port(1), "/", "")?
        .lines()
        .filter_map(|line| line.strip_prefix("x-seen: "))
        .map(str::to_owned)
        .collect())
}

fn guard(acl: &str, path: &str) -> String {
    format!(
        "acls = [{{ name = \"{acl}\", criterion = \"path\", value = \"{path}\" }}]\n\
         http_request = [{{ type = \"deny\", cond = \"if\", cond_test = \"{acl}\" }}]\n"
    )
}

#[test]
fn groups_keep_their_place_and_their_order() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    let hcl = |a: &[&str]| {
        group("a", &adds(a))
            + &group("b", &(adds(&["b1"]) + "depends_on = [haproxy_rules.a]"))
            + &group("c", &(adds(&["c1"]) + "position = \"first\""))
    };
    site.apply(hcl(&["a1", "a2"]))?;
    assert_eq!(seen(&site)?, ["c1", "hand", "a1", "a2", "b1"]);
    site.apply(hcl(&["a2", "a1"]))?;
    assert_eq!(seen(&site)?, ["c1", "hand", "a2", "a1", "b1"]);

    // Another owner's insert shifts every index, and an edit of ours is drift.
    site.replace_in_file(
        "  http-response add-header X-Seen c1",
        "  http-response add-header X-Seen top\n  http-response add-header X-Seen c1",
    )?;
    site.assert_plan(&[]);
    site.replace_in_file("X-Seen a2", "X-Seen edited")?;
    assert_contains(
        &site.apply(hcl(&["a2", "a1"]))?,
        &["\"edited\" -> \"a2\"", "1 changed"],
    );
    assert_eq!(seen(&site)?, ["top", "c1", "hand", "a2", "a1", "b1"]);

    // Another tool has written the lines again, without their marks.
    site.bed
        .api()
        .edit_raw(|text| text.replace(" # {\"terraform_rules\":\"a\"}", ""))?;
    site.assert_plan(&[]);
    site.apply(hcl(&["a3"]))?;
    assert_eq!(seen(&site)?, ["top", "c1", "hand", "a3", "b1"]);
    Ok(())
}

#[test]
fn two_states_change_one_frontend_at_once() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    site.replace_in_file("X-Seen hand", "X-Seen  hand")?;
    let before = site.bed.file()?;
    let second = workspace(&site.bed.url())?;
    let teams = |prefix: &str, range: std::ops::Range<u32>| -> String {
        range
            .map(|n| format!("{prefix}{n}"))
            .map(|name| {
                group(
                    &name,
                    &(guard(&name, &format!("/{name}")) + &adds(&[&name])),
                )
            })
            .collect()
    };
    for (range, denied) in [(0..12, "/a0"), (6..18, "/b17"), (0..0, "")] {
        site.tf.write(teams("a", range.clone()))?;
        second.write(teams("b", range.clone()))?;
        site.proxy.clear();
        std::thread::scope(|scope| {
            let other = scope.spawn(|| second.apply());
            site.tf.apply().and(other.join().unwrap())
        })?;
        let mut expected: Vec<String> = range
            .flat_map(|n| [format!("a{n}"), format!("b{n}")])
            .chain(["hand".into()])
            .collect();
        let mut seen = seen(&site)?;
        assert_eq!(seen[0], "hand");
        expected.sort();
        seen.sort();
        assert_eq!(seen, expected);
        assert!(denied.is_empty() || http_get(site.bed.port(1), denied)?.0 == 403);
        // On a slow machine each of the 12 changes comes alone, and is posted again for its reload.
        let requests = site.proxy.requests();
        let is_stored = |seen: &&Seen| is_commit(seen) && seen.status.is_some_and(|it| it < 300);
        assert!(requests.iter().filter(is_stored).count() <= 2 * 12 + 2);
    }
    assert_eq!(
        site.bed.file()?.lines().skip(2).collect::<Vec<_>>(),
        before.lines().skip(2).collect::<Vec<_>>()
    );
    Ok(())
}

fn ten_guards() -> String {
    (0..10)
        .map(|n| {
            group(
                &format!("g{n}"),
                &guard(&format!("g{n}"), &format!("/g{n}")),
            )
        })
        .collect()
}

fn count_denied(site: &Site) -> usize {
    (0..10)
        .filter(|n| http_get(site.bed.port(1), &format!("/g{n}")).unwrap().0 == 403)
        .count()
}

#[test]
fn the_groups_of_one_commit_are_rendered_together() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    site.tf.skip_plan_check();
    site.bed.api().edit_raw(|text| text)?;
    site.apply(ten_guards())?;
    assert_eq!(count_denied(&site), 10);
    let count = |part: &str| {
        site.proxy
            .requests()
            .iter()
            .filter(|seen| seen.target.contains(part))
            .count()
    };
    let transactions = count("/transactions?");
    // The scratch section, a read of each list, and the text. v3 writes a list at once, and v2 each
    // of its lines.
    let writes = if site.bed.api_version().0 == 2 {
        20
    } else {
        2 * transactions
    };
    // The last commit may be tried out first, which takes one more read.
    let more = count("transaction_id=").checked_sub(4 * transactions + writes);
    assert!(matches!(more, Some(0 | 1)), "{more:?}");
    assert!(transactions <= 4, "{transactions} transactions");
    Ok(())
}

#[test]
fn a_group_that_the_api_refuses_fails_alone() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    let bad = group(
        "bad",
        "http_request = [{ type = \"normalize-uri\", normalizer = \"percent-to-upercase\" }]",
    );
    site.tf.write(ten_guards() + &bad)?;
    let output = failure(&site.tf, &["apply", "-auto-approve", "-parallelism=11"])?;
    assert_eq!(output.matches("Error:").count(), 1, "{output}");
    assert_contains(&output, &["haproxy_rules.bad", "normalizer in body"]);
    assert_eq!(count_denied(&site), 10);
    site.assert_settled();
    Ok(())
}

#[test]
fn an_acl_is_renamed_together_with_its_rule() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    site.apply(group("a", &guard("old", "/secret")))?;
    assert_eq!(site.reloads_for(group("a", &guard("new", "/secret")))?, 1);
    assert_eq!(
        (
            http_get(site.bed.port(1), "/secret")?.0,
            site.bed.file()?.contains("acl old")
        ),
        (403, false)
    );
    Ok(())
}

#[test]
fn a_bad_group_fails_alone_and_changes_nothing() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    let cases: [(String, &[&str]); 5] = [
        (
            "http_request = [{ type = \"deny\", cond = \"if\", cond_test = \"nope\" }]".into(),
            &["no such ACL", "nope"],
        ),
        (
            "use_backend = [{ name = \"nope\", cond = \"if\", cond_test = \"ops\" }]".into(),
            &["unable to find required use_backend", "nope"],
        ),
        (
            guard("ops", "/other"),
            &[
                "defines the ACL \"ops\"",
                "a line of no group",
                "would merge",
            ],
        ),
        (
            "http_request = [{ type = \"deny\", hdr_name = \"X\" }]".into(),
            &["`http_request[0].hdr_name` has no effect"],
        ),
        (
            "stick = [{ type = \"on\", pattern = \"src\" }]".into(),
            &["belongs in a backend"],
        ),
    ];
    for (round, (body, phrases)) in cases.into_iter().enumerate() {
        // The last two are refused at plan time, so nothing is applied beside them.
        let good: Vec<String> = (0..=round.min(2)).map(|at| format!("good{at}")).collect();
        let others: String = good.iter().map(|it| group(it, &adds(&[it]))).collect();
        let output = site.refused(group("bad", &body) + &others)?;
        assert_contains(&output, phrases);
        assert_contains(&output, &["with haproxy_rules.bad,"]);
        assert_eq!(
            (output.matches("Error:").count(), seen(&site)?),
            (1, [vec!["hand".into()], good].concat()),
            "{output}"
        );
        assert!(!site.bed.file()?.contains("\"bad\""));
    }
    // The same definition is no clash.
    site.apply(group("same", &guard("ops", "/ops")))?;
    site.assert_settled();
    Ok(())
}

#[test]
fn an_import_takes_the_lines_that_its_id_names() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let (site, _machine) = start()?;
    site.replace_in_file(
        "X-Seen hand\n",
        "X-Seen hand\n  http-response add-header X-Seen \"two words\"\n  http-response add-header X-Seen last\n",
    )?;
    let hcl = |values: &[&str], id: &str| {
        group("a", &adds(values))
            + &format!("import {{\n to = haproxy_rules.a\n id = \"frontend/www/a{id}\"\n}}\n")
    };
    for (id, phrase) in [
        ("", "takes no line"),
        ("/http_response=0,http_response=2", "one unbroken run"),
        ("/http_response=7", "one unbroken run"),
        ("/x=1", "cannot be read"),
    ] {
        assert_contains(&site.refused(hcl(&["two words"], id))?, &[phrase]);
    }
    assert_contains(
        &site.apply(hcl(&["two words"], "/http_response=1"))?,
        &["1 imported, 0 added, 0 changed"],
    );

    // It has no mark yet, so a copy of its line makes it ambiguous.
    site.replace_in_file("X-Seen last", "X-Seen \"two words\"")?;
    assert_contains(&failure(&site.tf, &["plan"])?, &["more than once"]);
    site.replace_in_file(
        "X-Seen hand\n  http-response add-header X-Seen \"two words\"",
        "X-Seen hand",
    )?;
    site.apply(group("a", &adds(&["changed"])))?;
    assert_eq!(seen(&site)?, ["hand", "changed"]);
    Ok(())
}

#[test]
fn exclusive_owns_the_configured_lists_whole() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    site.apply(group("a", &(adds(&["a1"]) + "exclusive = true")))?;
    assert_eq!(seen(&site)?, ["a1"]);
    site.replace_in_file(
        "  default_backend",
        "  http-response add-header X-Seen stray\n  default_backend",
    )?;
    assert_contains(&site.tf.apply()?.text, &["stray", "1 changed"]);
    assert_eq!(seen(&site)?, ["a1"]);
    assert_contains(
        &site.bed.file()?,
        &[
            "acl ops path /ops # ",
            "the on-call page",
            "redirect location /x",
        ],
    );
    Ok(())
}

#[test]
fn rules_reach_a_listen_section() -> Result<()> {
    real_api_only!();
    let site = Site::start("listen www\n  bind 127.0.0.1:{port}\n  http-request set-header A b\n")?;
    site.apply(group(
        "a",
        &(guard("secret", "/secret") + "parent_type = \"listen\""),
    ))?;
    assert_eq!(http_get(site.bed.port(1), "/secret")?.0, 403);
    site.replace_in_file("path /secret", "path /other")?;
    assert_contains(&site.tf.apply()?.text, &["1 changed"]);
    assert_eq!(http_get(site.bed.port(1), "/secret")?.0, 403);
    Ok(())
}

#[test]
fn a_single_acl_is_found_by_its_words() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    let acl = "resource \"haproxy_acl\" \"a\" {\n name = \"ops\"\n parent_name = \"www\"\n index = 0\n criterion = \"path\"\n value = \"/too\"\n}\n";
    site.apply(acl)?;
    site.replace_in_file(
        "  acl ops path /too",
        "  acl first path /1\n  acl ops path /too",
    )?;
    site.replace_in_file(
        "  default_backend",
        "  http-request deny if ops\n  default_backend",
    )?;
    site.assert_plan(&[]);
    assert_eq!(http_get(site.bed.port(1), "/too")?.0, 403);
    site.tf.destroy()?;
    assert_eq!(
        [
            http_get(site.bed.port(1), "/too")?.0,
            http_get(site.bed.port(1), "/ops")?.0
        ],
        [200, 403]
    );
    assert_contains(&site.bed.file()?, &["acl first"]);
    Ok(())
}

#[test]
fn header_values_reach_the_client_intact() -> Result<()> {
    real_api_only!();
    let (site, _machine) = start()?;
    let texts: Vec<String> = awkward_texts(60)
        .iter()
        .map(|text| format!("<{text}>"))
        .chain(["if".into(), "ends\\".into()])
        .collect();
    std::fs::write(site.tf.dir().join("texts.json"), json!(texts).to_string())?;
    site.apply(group(
        "a",
        &adds(&[])
            .replace("[] :", "jsondecode(file(\"texts.json\")) :")
            .replace("value }", "value, cond = \"if\", cond_test = \"TRUE\" }"),
    ))?;
    site.replace_in_file("/old", "/older")?;
    site.assert_plan(&[]);
    assert_eq!(seen(&site)?[1..], texts);
    Ok(())
}
