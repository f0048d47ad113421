//! `haproxy_map`, judged by requests and by the running map.

use super::*;

fn map<K: AsRef<str>, V: AsRef<str>>(entries: impl IntoIterator<Item = (K, V)>) -> String {
    let line =
        |(key, value): (K, V)| format!("{} = {}\n", quoted(key.as_ref()), quoted(value.as_ref()));
    resource(
        "map",
        "m",
        &format!(
            "name = \"m\"\nentries = {{\n{}}}",
            entries.into_iter().map(line).collect::<String>()
        ),
    )
}

fn ordered(entries: &[(&str, &str)]) -> String {
    let list: Vec<_> = entries
        .iter()
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect();
    resource(
        "map",
        "m",
        &format!("name = \"m\"\nordered_entries = {}", json!(list)),
    )
}

#[test]
fn ten_changes_to_ten_thousand_entries_cost_no_reload() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.tf.skip_plan_check();
    let mut entries: BTreeMap<_, _> = (0..10_000)
        .map(|n| (format!("/{n}"), format!("old{n}")))
        .collect();
    let apply = |entries: &BTreeMap<String, String>| {
        std::fs::write(site.tf.dir().join("m.json"), json!(entries).to_string())?;
        site.proxy.clear();
        site.reloads_for(resource(
            "map",
            "m",
            "name = \"m\"\nentries = jsondecode(file(\"m.json\"))",
        ))
    };
    assert_eq!(apply(&entries)?, 0);
    let mut requests = site.proxy.requests();
    requests.retain(|seen| !seen.target.ends_with("/info"));
    assert!(requests.len() <= 7, "{requests:?}");
    site.serve_map("map")?;
    assert_eq!(site.get("/9999")?, "old9999");

    entries.extend(
        (0..4)
            .chain(10_000..10_003)
            .map(|n| (format!("/{n}"), format!("new{n}"))),
    );
    entries.retain(|key, _| !["/7", "/8", "/9"].contains(&key.as_str()));
    assert_eq!(apply(&entries)?, 0);
    assert_eq!(site.writes().len(), 11);
    assert_eq!(
        [site.get("/3")?, site.get("/10002")?, site.get("/7")?],
        ["new3", "new10002", "0"]
    );
    assert_eq!(site.agreed_map(), entries);
    Ok(())
}

#[test]
fn text_stays_text() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.apply(map::<&str, &str>([]))?;
    site.serve_map("map")?;
    let keys = |unwanted: &str| {
        let key = |text: String| format!("k{}", text.replace(|c| unwanted.contains(c), ""));
        awkward_texts(1, 60, &["?", "."])
            .into_iter()
            .map(key)
            .collect::<Vec<_>>()
    };
    // The API can add the second kind of key at runtime, but cannot change or remove it.
    let (plain, any) = (keys(" \t#${}\"%"), keys(" \t"));
    let rounds = [
        (2, &plain[..], &[][..], 0),
        (3, &plain[20..], &[], 0),
        (4, &any[..], &[], 0),
        (5, &any[10..], &[], 1),
        (6, &plain[..], &[";", "<<"], 1),
    ];
    for (seed, keys, also, reloads) in rounds {
        let entries: BTreeMap<_, _> = keys
            .iter()
            .cloned()
            .zip(awkward_texts(seed, 40, also))
            .collect();
        assert_eq!(
            site.reloads_for(map(&entries))?,
            reloads,
            "seed {seed}: {:?}",
            site.writes().last_chunk::<5>()
        );
        assert_eq!(site.agreed_map(), entries, "seed {seed}");
        site.reload()?;
        assert_eq!(site.agreed_map(), entries, "seed {seed}");
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn only_a_new_order_costs_a_reload() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.apply(ordered(&[("^/a/b", "narrow"), ("^/a", "wide")]))?;
    site.serve_map("map_reg")?;
    assert_eq!(
        site.reloads_for(ordered(&[
            ("^/a/b", "inner"),
            ("^/a", "wide"),
            ("^/", "rest")
        ]))?,
        0
    );
    assert_eq!([site.get("/a/b")?, site.get("/z")?], ["inner", "rest"]);
    assert_eq!(
        site.reloads_for(ordered(&[("^/a", "wide"), ("^/a/b", "inner")]))?,
        1
    );
    assert_eq!(site.get("/a/b")?, "wide");

    site.bed.command(&format!(
        "set map {} ^/a other",
        site.stored("maps/m.map").display()
    ))?;
    site.assert_plan(&[("haproxy_map.m", "update")]);
    site.tf.apply()?;
    assert_eq!(site.get("/a/b")?, "wide");
    Ok(())
}

#[test]
fn an_update_that_reached_only_the_file_is_planned_again() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.apply(map([("/a", "old"), ("/b", "old")]))?;
    site.serve_map("map")?;
    std::fs::write(site.stored("maps/m.map"), "/a old\n")?;
    assert_eq!(site.reloads_for(map([("/a", "old")]))?, 0);
    assert_eq!(site.get("/b")?, "0");
    std::fs::write(site.stored("maps/m.map"), "/a new\n")?;
    assert_eq!(site.reloads_for(map([("/a", "new")]))?, 0);
    assert_eq!(site.get("/a")?, "new");
    Ok(())
}

#[test]
fn an_entry_that_haproxy_refuses_changes_nothing() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.apply(map([("127.0.0.0/8", "near")]))?;
    site.serve("http-request return status 200 content-type text/plain lf-string %[src,map_ip({dir}/maps/m.map)]")?;
    assert_eq!(site.reloads_for(map([("127.0.0.0/8", "here")]))?, 0);
    let output = site.refused(map([("127.0.0.0/8", "changed"), ("999.1.1.1/99", "bad")]))?;
    assert_contains(
        &output,
        &["cannot load the new content of the map", "was put back"],
    );
    assert_eq!(
        site.agreed_map(),
        [("127.0.0.0/8".into(), "here".into())].into()
    );
    site.reload()?;
    assert_eq!(site.get("/")?, "here");
    Ok(())
}

#[test]
fn what_a_map_file_cannot_hold_is_refused_at_plan_time() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let long = "x".repeat(5000);
    let entries = [
        ("a b", "v"),
        ("#c", "v"),
        ("lf", "a\nb c"),
        ("nul", "a\0"),
        ("edge", "a "),
        ("none", ""),
        ("long", &long),
    ];
    let twice = ordered(&[("a", "1"), ("a", "2")]).replacen("\"m\"", "\"n\"", 1);
    site.tf
        .write(map(entries) + &twice + &resource("map", "path", "name = \"../m\""))?;
    let expected = [
        "`entries[\"a b\"]` is no key",
        "`entries[\"#c\"]` is no key",
        "`entries[\"lf\"]` holds a line break",
        "`entries[\"nul\"]` holds a line break or a NUL",
        "`entries[\"edge\"]` starts or ends with a space",
        "`entries[\"none\"]` is empty",
        "`entries[\"long\"]` is longer",
        "`ordered_entries[1].key` repeats",
        "Give a name and not a path",
    ];
    assert_contains(&failure(&site.tf, &["plan"])?, &expected);
    Ok(())
}
