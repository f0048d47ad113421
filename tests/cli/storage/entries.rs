//! `haproxy_map_entry`: several owners in one map.

use super::*;

fn entries(values: &BTreeMap<String, String>) -> String {
    let entry = |(n, (key, value)): (usize, (&String, &String))| {
        resource(
            "map_entry",
            &format!("e{n}"),
            &format!(
                "map = \"m\"\nkey = {}\nvalue = {}",
                quoted(key),
                quoted(value)
            ),
        )
    };
    values.iter().enumerate().map(entry).collect()
}

fn one(key: &str, value: &str) -> String {
    entries(&[(key.into(), value.into())].into())
}

fn site_with_map(text: &str, converter: &str) -> Result<Site> {
    let site = empty_site()?;
    std::fs::write(site.stored("maps/m.map"), text)?;
    site.serve_map(converter)?;
    Ok(site)
}

#[test]
fn two_states_own_entries_of_one_map_at_once() -> Result<()> {
    real_api_only!();
    const THEIRS: &str = "# kept by hand\n/theirs two words\n";
    let site = site_with_map(THEIRS, "map")?;
    let second = workspace(&site.bed.url())?;
    let before = site.bed.reloads()?;
    for (count, word) in [(15, "first"), (8, "second"), (0, "")] {
        let team = |name: &str| {
            (0..count)
                .map(|n| (format!("/{name}{n:02}"), format!("{word} of {name}")))
                .collect()
        };
        let (a, b) = (team("a"), team("b"));
        site.tf.write(entries(&a))?;
        second.write(entries(&b))?;
        std::thread::scope(|scope| {
            let other = scope.spawn(|| second.apply());
            site.tf.apply().and(other.join().unwrap())
        })?;
        let all = a
            .into_iter()
            .chain(b)
            .chain([("/theirs".into(), "two words".into())]);
        assert_eq!(site.agreed_map(), all.collect());
    }
    assert_eq!(site.on_disk("maps/m.map")?, THEIRS);
    assert_eq!(site.bed.reloads()?, before);
    Ok(())
}

#[test]
fn values_reach_a_client_intact_and_share_one_read() -> Result<()> {
    real_api_only!();
    let site = site_with_map("", "map")?;
    let mut values: BTreeMap<_, _> = (10..)
        .map(|n| format!("/{n}"))
        .zip(awkward_texts(5, 20, &[]))
        .collect();
    assert_eq!(site.reloads_for(entries(&values))?, 0);
    values.insert("/10".into(), "a; b".into());
    assert_eq!(site.reloads_for(entries(&values))?, 1);
    for (key, value) in &values {
        assert_eq!(site.get(key)?, *value);
    }
    assert_eq!(site.agreed_map(), values);
    site.proxy.clear();
    site.assert_plan(&[]);
    assert!(
        site.proxy.requests().len() <= 5,
        "{:?}",
        site.proxy.requests()
    );
    Ok(())
}

#[test]
fn a_lost_reply_adds_once_and_an_edit_that_awaits_a_reload_stays() -> Result<()> {
    real_api_only!();
    let site = site_with_map("/a 1\n", "map")?;
    std::fs::write(site.stored("maps/m.map"), "/a 1\n/later 2\n")?;
    let mut first = true;
    site.proxy.set_fault(move |seen| {
        (seen.method == "POST" && seen.target.contains("/runtime/") && std::mem::take(&mut first))
            .then_some(Fault::LoseReply)
    });
    site.apply(one("/b,c", "3"))?;
    assert_eq!(site.on_disk("maps/m.map")?, "/a 1\n/later 2\n/b,c 3\n");
    assert_eq!(
        site.bed
            .command(&format!("show map {}", site.stored("maps/m.map").display()))?
            .matches("/b,c")
            .count(),
        1
    );
    Ok(())
}

#[test]
fn a_map_whose_order_matters_or_that_is_missing_is_refused() -> Result<()> {
    real_api_only!();
    let site = site_with_map("^/b 1\n^/a 2\n", "map_reg")?;
    assert_contains(
        &site.refused(one("^/c", "3"))?,
        &["The order of the map \"m.map\" matters"],
    );
    assert_contains(
        &site.refused(one("^/c", "3").replace("\"m\"", "\"n\""))?,
        &["\"n.map\" was not found"],
    );
    assert_eq!(site.on_disk("maps/m.map")?, "^/b 1\n^/a 2\n");
    assert_eq!(std::fs::read_dir(site.stored("maps"))?.count(), 1);
    Ok(())
}

#[test]
fn entries_that_come_together_share_their_reads_and_a_bad_one_fails_alone() -> Result<()> {
    real_api_only!();
    let site = site_with_map("/taken theirs\n", "map")?;
    let mut wanted: BTreeMap<_, _> = (0..8)
        .map(|n| (format!("/e{n}"), "ours".to_owned()))
        .collect();
    let again = |label, key| {
        resource(
            "map_entry",
            label,
            &format!("map = \"m\"\nkey = \"{key}\"\nvalue = \"ours\""),
        )
    };
    // So that all have arrived before the first turn ends.
    site.proxy.set_delay(std::time::Duration::from_millis(100));
    let output =
        site.refused(entries(&wanted) + &again("theirs", "/taken") + &again("twice", "/e0"))?;
    assert_eq!(
        output.matches("map entry already exists").count(),
        2,
        "{output}"
    );
    wanted.insert("/taken".into(), "theirs".into());
    assert_eq!(site.agreed_map(), wanted);
    let count = |method: &str, part: &str| {
        site.proxy
            .requests()
            .iter()
            .filter(|seen| seen.method == method && seen.target.contains(part))
            .count()
    };
    let saves = count("PUT", "/storage/maps/");
    assert!(saves <= 2, "{saves} saves");
    assert_eq!(count("POST", "/runtime/"), 8);
    // One read for each save, and one for each refusal that came alone.
    assert!(count("GET", "/storage/maps/") <= saves + 2);
    Ok(())
}

#[test]
fn three_states_lose_and_cut_no_value() -> Result<()> {
    real_api_only!();
    let site = site_with_map("", "map")?;
    site.proxy.set_delay(std::time::Duration::from_millis(40));
    let others = [workspace(&site.proxy.url())?, workspace(&site.proxy.url())?];
    let states = [&site.tf, &others[0], &others[1]];
    for age in [60, 120] {
        let mut all = BTreeMap::new();
        for (team, state) in states.iter().enumerate() {
            let entry = |n| (format!("/{team}/{n}"), format!("public, max-age={age}{n}"));
            let own = (0..20).map(entry).collect();
            state.write(entries(&own))?;
            all.extend(own);
        }
        std::thread::scope(|scope| {
            let applies = states.map(|state| scope.spawn(|| state.apply()));
            applies
                .into_iter()
                .try_for_each(|apply| apply.join().unwrap().map(drop))
        })?;
        assert_eq!(site.agreed_map(), all);
    }
    assert_eq!(std::fs::read_dir(site.stored("maps"))?.count(), 1);
    Ok(())
}

#[test]
fn an_entry_that_cannot_be_saved_is_not_live() -> Result<()> {
    real_api_only!();
    let site = site_with_map("/a 1\n", "map")?;
    let body = json!({"code": 500, "message": "no space left on device"}).to_string();
    let full = Fault::Answer {
        status: 500,
        content_type: "application/json",
        body,
    };
    site.proxy.set_fault(move |seen| {
        (seen.method == "PUT" && seen.target.contains("/storage/")).then(|| full.clone())
    });
    assert_contains(&site.refused(one("/b", "2"))?, &["no space left"]);
    assert_eq!(site.get("/b")?, "0");
    assert_eq!(site.agreed_map().len(), 1);
    Ok(())
}

#[test]
fn an_entry_that_haproxy_refuses_fails_alone() -> Result<()> {
    real_api_only!();
    let site = site_with_map("10.0.0.1 theirs\n", "map_ip")?;
    site.proxy.set_delay(std::time::Duration::from_millis(40));
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let wanted = [pair("10.0.0.2", "good"), pair("999.1.1.1/99", "bad")];
    assert_contains(&site.refused(entries(&wanted.into()))?, &["was put back"]);
    let expected = [pair("10.0.0.1", "theirs"), pair("10.0.0.2", "good")];
    assert_eq!(site.agreed_map(), expected.into());
    site.reload()
}

#[test]
fn a_latin_1_line_keeps_its_bytes() -> Result<()> {
    real_api_only!();
    let site = site_with_map("", "map")?;
    let path = site.stored("maps/m.map");
    std::fs::write(&path, b"# \xa9\n/caf\xe9 cr\xe8me\n")?;
    site.reload()?;
    site.apply(one("/b", "2"))?;
    assert_eq!(std::fs::read(&path)?, b"# \xa9\n/caf\xe9 cr\xe8me\n/b 2\n");
    assert_eq!(site.get("/b")?, "2");

    let owner = workspace(&site.bed.url())?;
    owner.write(resource(
        "map",
        "m",
        "name = \"m\"\nentries = { \"/caf\u{fffd}\" = \"x\" }",
    ))?;
    assert_eq!(owner.run(&["import", "haproxy_map.m", "m"])?.code, 0);
    assert_contains(
        &failure(&owner, &["apply", "-auto-approve"])?,
        &["not UTF-8"],
    );
    site.apply("")?;
    assert_eq!(std::fs::read(&path)?, b"# \xa9\n/caf\xe9 cr\xe8me\n");
    Ok(())
}

#[test]
fn a_map_that_the_api_cannot_address_is_named_and_no_other_is_used() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    std::fs::write(site.stored("maps/hosts.prod.map"), "a 1\n")?;
    let entry = one("b", "2").replace("\"m\"", "\"hosts.prod.map\"");
    let message = ["a file named \"hosts.prod.map\"", "Rename the file"];
    assert_contains(&site.refused(&entry)?, &message);
    assert_contains(
        &site.refused(resource("map", "m", "name = \"hosts.prod\""))?,
        &message,
    );
    std::fs::write(site.stored("maps/hosts_prod.map"), "other 1\n")?;
    assert_contains(
        &failure(&site.tf, &["import", "haproxy_map.m", "hosts.prod.map"])?,
        &message,
    );
    assert_contains(&site.refused(&entry)?, &message);
    assert_eq!(site.writes(), []);
    Ok(())
}

#[test]
fn a_lock_that_was_left_behind_is_taken_over() -> Result<()> {
    real_api_only!();
    let site = site_with_map("", "map")?;
    let body = json!({"code": 422, "message": "refused for the test"}).to_string();
    let refusal = Fault::Answer {
        status: 422,
        content_type: "application/json",
        body,
    };
    site.proxy
        .set_fault(move |seen| (seen.method == "DELETE").then(|| refusal.clone()));
    site.apply(one("/a", "1"))?;
    assert_eq!(std::fs::read_dir(site.stored("maps"))?.count(), 2);
    site.proxy.set_fault(|_| None);
    site.apply(one("/a", "2"))?;
    assert_eq!(site.get("/a")?, "2");
    assert_eq!(std::fs::read_dir(site.stored("maps"))?.count(), 1);
    Ok(())
}
