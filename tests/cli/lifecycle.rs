//! The checks that every resource must pass, from one table.

use crate::support::*;

/// One resource type. `{port}` stands for a free port.
struct Case {
    kind: &'static str,
    /// The required arguments.
    required: &'static str,
    import_id: &'static str,
    /// The start of its line in the file.
    line: &'static str,
    /// An attribute with two values, and what each puts in the file.
    updates: &'static [(&'static str, [(&'static str, &'static str); 2])],
    /// Finds it in the running HAProxy.
    is_running: fn(&Site, u16) -> bool,
}

fn has_proxy(site: &Site, row: &str) -> bool {
    site.bed.command("show stat").unwrap().contains(row)
}

const PARENTS: &str = "frontend door\n  bind 127.0.0.1:{port}\n\nbackend shop\n\nbackend spare\n";

const SERVER: Case = Case {
    kind: "server",
    required: "name = \"it\"\nparent_name = \"shop\"\naddress = \"127.0.0.1\"",
    import_id: "backend/shop/it",
    line: "server it ",
    updates: &[
        ("port", [("81", ":81"), ("82", ":82")]),
        ("weight", [("0", "weight 0"), ("20", "weight 20")]),
        ("inter", [("\"1500ms\"", "inter 1500ms"), ("\"3s\"", "inter 3s")]),
        ("backup", [("true", " backup"), ("false", " no-backup")]),
        ("options", [("{ pool_max_conn = 20 }", "pool-max-conn 20"), ("{ redir = \"/a#b\" }", "redir '/a#b'")]),
    ],
    is_running: |site, _| has_proxy(site, "\nshop,it,"),
};

const BIND: Case = Case {
    kind: "bind",
    required: "name = \"it\"\nparent_name = \"door\"\naddress = \"127.0.0.1\"\nport = {port}",
    import_id: "frontend/door/it",
    line: "bind 127.0.0.1:{port} name it",
    updates: &[
        ("maxconn", [("10", "maxconn 10"), ("20", "maxconn 20")]),
        ("tcp_user_timeout", [("\"5s\"", "tcp-ut 5s"), ("\"6s\"", "tcp-ut 6s")]),
    ],
    is_running: |_, port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(),
};

const BACKEND: Case = Case {
    kind: "backend",
    required: "name = \"it\"",
    import_id: "it",
    line: "backend it from base",
    updates: &[
        ("mode", [("\"tcp\"", "mode tcp"), ("\"http\"", "mode http")]),
        ("description", [("\"one\"", "description one"), ("\"it's #2\"", "description 'it'\\''s #2'")]),
        (
            "balance",
            [("{ algorithm = \"first\" }", "balance first"), ("{ algorithm = \"leastconn\" }", "balance leastconn")],
        ),
    ],
    is_running: |site, _| has_proxy(site, "\nit,BACKEND,"),
};

const FRONTEND: Case = Case {
    kind: "frontend",
    required: "name = \"it\"",
    import_id: "it",
    line: "frontend it from base",
    updates: &[
        ("default_backend", [("\"shop\"", "default_backend shop"), ("\"spare\"", "default_backend spare")]),
        ("maxconn", [("11", "maxconn 11"), ("22", "maxconn 22")]),
    ],
    is_running: |site, _| has_proxy(site, "\nit,FRONTEND,"),
};

/// The object's own text: its line, or its section.
fn text_of(file: &str, line: &str) -> Option<String> {
    let rest = &file[file.find(line)?..];
    let end = if line.contains(" from ") { "\n\n" } else { "\n" };
    rest.split(end).next().map(str::to_owned)
}

fn check(case: Case) -> Result<()> {
    let site = Site::start(PARENTS)?;
    let port = site.bed.free_port();
    let [required, line] = [case.required, case.line].map(|text| text.replace("{port}", &port.to_string()));
    let (kind, address) = (case.kind, format!("haproxy_{}.it", case.kind));
    let resource = |more: &str| format!("resource \"haproxy_{kind}\" \"it\" {{\n{required}\n{more}\n}}\n");
    let own_text = || text_of(&site.bed.file().unwrap(), &line);

    // Basic, and an empty plan with and without a refresh.
    site.apply(resource(""))?;
    assert!((case.is_running)(&site, port));
    assert_eq!(site.tf.state()?[&address]["id"], "it");
    let api = site.bed.api();
    let path = match case.import_id.split('/').collect::<Vec<_>>()[..] {
        [parent_type, parent, name] => api.children_path(parent_type, parent, &format!("{kind}s"), Some(name)),
        _ => format!("configuration/{kind}s/it"),
    };
    // The stand-in has no endpoints for lines.
    let api_shows_it = testbed::Kind::choose()? != testbed::Kind::StandIn || !case.import_id.contains('/');
    assert!(!api_shows_it || api.get(&path)?["name"] == "it");
    site.assert_plan(&[]);
    assert_eq!(site.tf.run(&["plan", "-refresh=false", "-detailed-exitcode"])?.code, 0);

    // Each attribute is set and changed in place. At the end all are unset again.
    let bare = own_text();
    let mut all = String::new();
    for (name, values) in case.updates {
        let assign = |value: &str| format!("{name} {} {value}\n", if *name == "balance" { "" } else { "=" });
        for (value, expected) in values {
            let output = site.apply(resource(&(all.clone() + &assign(value))))?;
            assert_contains(&output, &["0 added, 1 changed, 0 destroyed"]);
            assert_contains(&own_text().unwrap(), &[expected]);
        }
        all += &assign(values[1].0);
    }
    site.assert_plan(&[]);

    // Import gives the applied state, and the data source the same values.
    let applied = site.tf.state()?.remove(&address).unwrap();
    let other = workspace(&site.bed.url())?;
    other.write(resource(&all) + &format!("import {{\n to = {address}\n id = {:?}\n}}\n", case.import_id))?;
    assert_eq!(other.plan()?, [(address.clone(), "import".into())].into());
    other.apply()?;
    assert_eq!(other.state()?[&address], applied);
    let identity: String =
        required.lines().filter(|line| line.contains("name")).flat_map(|line| [line, "\n"]).collect();
    other.write(resource(&all) + &format!("data \"haproxy_{kind}\" \"it\" {{\n{identity}}}\n"))?;
    other.apply()?;
    let looked_up = other.state()?.remove(&format!("data.{address}")).unwrap();
    for (name, value) in
        applied.as_object().unwrap().iter().filter(|(_, value)| !value.is_null() && **value != json!([]))
    {
        assert_eq!(&looked_up[name], value, "{name}");
    }

    // A name that is taken is refused, with blocks that adopt the object as it is.
    let third = workspace(&site.bed.url())?;
    third.write(resource(""))?;
    let refusal = third.command(&["apply", "-auto-approve"]).output()?;
    let refusal = String::from_utf8(refusal.stderr)?;
    let (_, advice) = refusal.split_once("  import {").unwrap_or_else(|| panic!("{refusal}"));
    assert!(refusal.contains("already exists") && third.state()?.is_empty());
    third.write(format!("import {{{advice}"))?;
    assert_eq!(third.plan()?, [(address.clone(), "import".into())].into());

    site.apply(resource(""))?;
    assert_eq!(own_text().unwrap().trim_end(), bare.unwrap().trim_end());

    // It disappears.
    site.replace_in_file(&own_text().unwrap(), "")?;
    site.assert_plan(&[(&address, "create")]);
    site.tf.apply()?;

    site.tf.destroy()?;
    assert!(own_text().is_none());
    // An old worker lets go of its port a moment after the reload.
    wait_until("it is gone", || !(case.is_running)(&site, port));
    assert!(!api_shows_it || api.request("GET", &path, None)?.status == 404);

    // Its parent disappears.
    if let [parent_type, parent, _] = case.import_id.split('/').collect::<Vec<_>>()[..] {
        site.tf.apply()?;
        site.replace_in_file(&format!("{parent_type} {parent}"), &format!("{parent_type} renamed"))?;
        site.assert_plan(&[(&address, "create")]);
    }
    site.assert_settled();
    Ok(())
}

#[test]
fn server() -> Result<()> {
    check(SERVER)
}

#[test]
fn bind() -> Result<()> {
    check(BIND)
}

#[test]
fn backend() -> Result<()> {
    check(BACKEND)
}

#[test]
fn frontend() -> Result<()> {
    check(FRONTEND)
}

#[test]
fn a_whole_balancer_comes_and_goes_in_one_apply() -> Result<()> {
    let (site, machine) = (Site::start("")?, Machine::start("m")?);
    let port = site.bed.free_port();
    site.apply(format!(
        r#"resource "haproxy_backend" "shop" {{ name = "shop" }}
           resource "haproxy_frontend" "www" {{
             name    = "www"
             backend = haproxy_backend.shop.id
           }}
           resource "haproxy_bind" "http" {{
             name        = "http"
             parent_name = haproxy_frontend.www.id
             address     = "127.0.0.1"
             port        = {port}
           }}
           {}"#,
        crate::support::server("m", machine.port(), "drain_timeout = \"0s\"\ndepends_on = [haproxy_backend.shop]")
    ))?;
    assert_eq!(http_get(port, "/")?.1.trim(), "m");
    site.assert_plan(&[]);
    site.tf.destroy()?;
    assert!(!site.bed.command("show stat")?.contains("shop,") && !site.bed.file()?.contains("www"));
    Ok(())
}
