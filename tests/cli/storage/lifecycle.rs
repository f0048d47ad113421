//! The checks that every resource must pass.

use super::authority::Authority;
use super::*;

struct Case {
    kind: &'static str,
    /// The arguments that name it, and the import id that they make.
    identity: (&'static str, &'static str),
    file: &'static str,
    /// Two sets of arguments, each with a text that the file then holds.
    versions: [(String, String); 2],
    /// A file that someone else puts in its place.
    drifted: String,
}

fn check(case: Case) -> Result<()> {
    let Case {
        kind,
        identity: (identity, id),
        file,
        versions: [first, second],
        drifted,
    } = case;
    let (site, address) = (empty_site()?, format!("haproxy_{kind}.it"));
    let hcl = |arguments: &str| resource(kind, "it", &format!("{identity}\n{arguments}"));
    let holds = |text: &str| site.on_disk(file).is_ok_and(|stored| stored.contains(text));
    let vanish = || {
        if kind == "map_entry" {
            std::fs::write(site.stored(file), "")
        } else {
            std::fs::remove_file(site.stored(file))
        }
    };
    if kind == "map_entry" {
        vanish()?;
    }

    // Its first reply is lost.
    let mut is_first = true;
    site.proxy.set_fault(move |seen| {
        (seen.method != "GET" && std::mem::take(&mut is_first)).then_some(Fault::LoseReply)
    });
    site.apply(hcl(&first.0))?;
    let applied = site.tf.state()?.remove(&address).unwrap();
    assert!(holds(&first.1) && applied["id"] == id, "{applied}");
    assert!(
        kind == "map_entry" || applied["path"] == json!(site.stored(file)),
        "{applied}"
    );
    site.proxy.clear();
    site.assert_plan(&[]);
    assert_eq!(site.writes(), []);

    let other = workspace(&site.bed.url())?;
    other.write(hcl(&first.0))?;
    assert_contains(
        &failure(&other, &["apply", "-auto-approve"])?,
        &["already", &format!("import it with the id {id:?}")],
    );
    assert_contains(
        &failure(&other, &["import", &address, &format!("{id}x")])?,
        &["Nothing to import"],
    );
    assert_eq!(other.run(&["import", &address, id])?.code, 0);
    let tells_only_the_path = kind == "certificate" && site.bed.api_version() < (2, 9);
    if kind == "certificate" {
        // The API never gives a PEM back, so the first apply sends it again.
        let expiry = if tells_only_the_path {
            &json!(null)
        } else {
            &applied["expiry"]
        };
        assert_eq!(other.state()?[&address]["expiry"], *expiry);
        other.apply()?;
    }
    assert_eq!(other.state()?[&address], applied);

    let refusal = Fault::Answer {
        status: 422,
        content_type: "application/json",
        body: r#"{"message":"no"}"#.into(),
    };
    site.proxy
        .set_fault(move |seen| (seen.method != "GET").then(|| refusal.clone()));
    site.refused(hcl(&second.0))?;
    assert_eq!(site.tf.state()?[&address], applied);
    site.proxy.set_fault(|_| None);
    assert_contains(
        &site.apply(hcl(&second.0))?,
        &["0 added, 1 changed, 0 destroyed"],
    );
    assert!(holds(&second.1) && !holds(&first.1));

    if !tells_only_the_path {
        std::fs::write(site.stored(file), drifted)?;
        assert_contains(&site.tf.apply()?.text, &["0 added, 1 changed, 0 destroyed"]);
        assert!(holds(&second.1));
    }
    vanish()?;
    assert_contains(&site.tf.apply()?.text, &["1 added, 0 changed, 0 destroyed"]);
    site.tf.destroy()?;
    assert!(!holds(&second.1) && site.stored(file).exists() == (kind == "map_entry"));

    site.bed.stop_api()?;
    assert_contains(
        &failure(&other, &["destroy", "-auto-approve"])?,
        &["forget_if_unreachable"],
    );
    other.env("HAPROXY_FORGET_IF_UNREACHABLE", "true");
    assert_contains(
        &other.destroy()?.text,
        &["removed from the state only", "1 destroyed"],
    );
    Ok(())
}

fn versions(arguments: impl Fn(&str) -> String) -> [(String, String); 2] {
    ["first", "second"].map(|word| (arguments(word), word.to_owned()))
}

#[test]
fn certificate() -> Result<()> {
    real_api_only!();
    let authority = Authority::new()?;
    let [first, second, third] =
        [2090, 2091, 2092].map(|year| authority.issue("a.example.com", year).unwrap());
    check(Case {
        kind: "certificate",
        identity: ("name = \"a.example.com.pem\"", "a.example.com.pem"),
        file: "ssl/a_example_com.pem",
        versions: [first, second].map(|issued| (issued.arguments(), issued.leaf)),
        drifted: third.chain() + &third.key,
    })
}

#[test]
fn map() -> Result<()> {
    real_api_only!();
    check(Case {
        kind: "map",
        identity: ("name = \"hosts.v2\"", "hosts.v2"),
        file: "maps/hosts_v2.map",
        versions: versions(|word| format!("entries = {{ a = \"{word}\" }}")),
        drifted: "a other\n".into(),
    })
}

#[test]
fn ordered_map() -> Result<()> {
    real_api_only!();
    check(Case {
        kind: "map",
        identity: ("name = \"paths.map\"", "paths.map"),
        file: "maps/paths.map",
        versions: versions(|word| {
            format!(
                "ordered_entries = [{{ key = \"b\", value = \"{word}\" }}, {{ key = \"a\", value = 1 }}]"
            )
        }),
        drifted: "a 1\nb second\n".into(),
    })
}

#[test]
fn map_entry() -> Result<()> {
    real_api_only!();
    check(Case {
        kind: "map_entry",
        identity: ("map = \"m.map\"\nkey = \"/a/b\"", "m.map//a/b"),
        file: "maps/m.map",
        versions: versions(|word| format!("value = \"{word}\"")),
        drifted: "/a/b other\n".into(),
    })
}

#[test]
fn file() -> Result<()> {
    real_api_only!();
    check(Case {
        kind: "file",
        identity: ("name = \"a.b.txt\"", "a.b.txt"),
        file: "general/a_b.txt",
        versions: versions(|word| format!("content = \"{word}\"")),
        drifted: "other".into(),
    })
}

#[test]
fn any_argument_may_be_unknown_at_plan_time() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, issued) = (
        empty_site()?,
        Authority::new()?.issue("a.example.com", 2090)?,
    );
    let late = |text: &str| format!("terraform_data.late.id == \"\" ? \"\" : {}", quoted(text));
    let hcl = |word: &str| {
        let (name, text) = (format!("name = {}", late(word)), late(word));
        let pair = format!(
            "certificate = {}\nprivate_key = {}",
            late(&issued.chain()),
            late(&issued.key)
        );
        [
            format!("resource \"terraform_data\" \"late\" {{ triggers_replace = \"{word}\" }}\n"),
            resource("certificate", "it", &format!("{name}\n{pair}")),
            resource("file", "it", &format!("name = \"f\"\ncontent = {text}")),
            resource("file", "empty", "name = \"empty\"\ncontent = \"\""),
            resource(
                "map",
                "own",
                &format!("name = \"own\"\nentries = {{ ({text}) = {text} }}"),
            ),
            resource("map", "shared", &name),
            resource(
                "map_entry",
                "it",
                &format!("map = haproxy_map.shared.name\nkey = {text}\nvalue = {text}"),
            ),
        ]
        .concat()
    };
    for word in ["a", "b"] {
        site.apply(hcl(word))?;
        assert_contains(&site.on_disk(&format!("ssl/{word}"))?, &[&issued.leaf]);
        assert_eq!(site.on_disk("general/f")?, word);
        for map in ["own", word] {
            assert_eq!(
                site.on_disk(&format!("maps/{map}.map"))?.trim(),
                format!("{word} {word}")
            );
        }
        site.assert_plan(&[]);
    }
    assert!(!site.stored("ssl/a").exists() && !site.stored("maps/a.map").exists());
    Ok(())
}
