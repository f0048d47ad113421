//! What is particular to single kinds of section, and to a section's own lists.

use crate::support::*;

#[test]
fn global_changes_only_what_is_configured() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let mut options = Options::with(SHOP);
    options.config = options.config.replacen(
        "global\n",
        "global\n  tune.ssl.lifetime 600 # ten minutes\n  log stdout local0\n",
        1,
    );
    let site = Site::with(options)?;
    let global = |body: &str| format!("resource \"haproxy_global\" \"it\" {{\n{body}\n}}\n");
    let info = |line: &str| assert_contains(&site.bed.command("show info").unwrap(), &[line]);
    let hcl = global(
        "maxconn = 777\ndescription = \"edge one\"\nperformance_options = { maxconnrate = 55 }",
    );
    site.apply(&hcl)?;
    [
        "\nMaxconn: 777\n",
        "\nConnRateLimit: 55\n",
        "description: edge one\n",
    ]
    .into_iter()
    .for_each(info);
    site.assert_plan(&[]);
    site.replace_in_file("maxconn 777", "maxconn 778")?;
    assert_contains(&site.apply(&hcl)?, &["778 -> 777"]);

    site.apply(
        global("maxconn = 777")
            + "data \"haproxy_global\" \"it\" { depends_on = [haproxy_global.it] }",
    )?;
    info("\nConnRateLimit: 0\n");
    let looked_up = site.tf.state()?.remove("data.haproxy_global.it").unwrap();
    assert_eq!(
        (
            &looked_up["maxconn"],
            &looked_up["log_targets"][0]["address"]
        ),
        (&json!(777), &json!("stdout"))
    );

    let other = workspace(&site.bed.url())?;
    other.write("import {\n to = haproxy_global.it\n id = \"global\"\n provider = haproxy\n}\n")?;
    let generated = other.run(&["plan", "-generate-config-out=generated.tf"])?;
    assert_contains(&generated.text, &["1 to import, 0 to add, 0 to change"]);

    site.tf.destroy()?;
    info("\nMaxconn: 777\n");
    assert_contains(
        &site.bed.file()?,
        &[
            "stats socket ",
            "tune.ssl.lifetime 600 # ten minutes\n",
            "log stdout local0\n",
        ],
    );
    Ok(())
}

#[test]
fn new_defaults_do_not_take_over_existing_proxies() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    // As other tools write it, with no `from`.
    site.bed
        .api()
        .edit_raw(|text| text + "\nbackend loose\n  server a 127.0.0.1:9\n")?;
    site.apply("resource \"haproxy_defaults\" \"z\" {\n name = \"z\"\n mode = \"tcp\"\n}\n")?;
    assert_eq!(site.bed.servers("loose")?["a"]["mode"], "http");
    Ok(())
}

#[test]
fn a_sections_lists_are_owned_whole_or_left_alone() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start("")?, Machine::start("ready")?);
    let hcl = |lists: &str| {
        let server = server(
            "a",
            machine.port(),
            "check = true\ninter = 100\nfall = 1\nrise = 1\ndepends_on = [haproxy_backend.shop]",
        );
        format!(
            "resource \"haproxy_backend\" \"shop\" {{\n name = \"shop\"\n {lists}\n}}\n{server}"
        )
    };
    let http = |body: &str| {
        format!(
            "adv_check = \"httpchk\"\nhttp_checks = [\n{{ type = \"send\", method = \"GET\", uri = \"/\", headers = [{{ name = \"Host\", fmt = \"a b\" }}] }},\n\
             {{ type = \"expect\", match = \"string\", pattern = \"{body}\" }}]"
        )
    };
    let await_check = |result: &str| {
        wait_until(result, || {
            site.stat("a", "check_status").unwrap().ends_with(result)
        })
    };
    site.apply(hcl(&http("ready")))?;
    await_check("L7OK");
    site.replace_in_file(
        "  http-check expect",
        "  log stdout local0\n  http-check expect status 200\n  http-check expect",
    )?;
    site.assert_plan(&[("haproxy_backend.shop", "update")]);
    site.apply(hcl(&http("'not there'")))?;
    await_check("L7RSP");
    assert_eq!(site.bed.file()?.matches("http-check").count(), 2);

    site.apply(hcl("adv_check = \"tcp-check\"\ntcp_checks = [{ action = \"connect\", port = 1 }]\nfilters = [{ type = \"trace\", trace_name = \"t\" }]"))?;
    await_check("L4CON");
    site.assert_plan(&[]);
    let file = site.bed.file()?;
    assert!(
        !file.contains("http-check")
            && file.contains("log stdout local0")
            && file.contains("filter trace name t"),
        "{file}"
    );
    Ok(())
}

#[test]
fn a_frontends_lists_take_effect() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(SHOP)?;
    let mut lists = "captures = [{ type = \"request\", length = 9 }]\nlog_targets = [{ nolog = true }]\n\
                     http_error_rules = [{ type = \"status\", status = 503, return_content_type = \"text/plain\", return_content_format = \"string\", return_content = \"back soon\" }]\n"
        .to_owned();
    let mut expected = vec!["declare capture request len 9", "no log"];
    let version = site.bed.api_version().min(site.bed.haproxy_version());
    if version >= (3, 2) {
        let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let path = site.bed.dir().join("site.pem");
        std::fs::write(&path, pair.cert.pem() + &pair.signing_key.serialize_pem())?;
        lists += &format!("ssl_front_uses = [{{ certificate = {path:?} }}]\n");
        expected.push("ssl-f-use crt ");
    }
    if version >= (3, 4) {
        lists += "force_be_switches = [{ cond = \"if\", cond_test = \"TRUE\" }]\n";
        expected.push("force-be-switch if TRUE");
    }
    let import = "import {\n to = haproxy_frontend.www\n id = \"www\"\n}\n";
    site.apply(format!(
        "{import}resource \"haproxy_frontend\" \"www\" {{\n name = \"www\"\n default_backend = \"shop\"\n{lists}}}\n"
    ))?;
    assert_eq!(http_get(site.bed.port(1), "/")?, (503, "back soon".into()));
    assert_contains(&site.bed.file()?, &expected);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_write_only_password_works_and_never_reaches_the_state() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let site = Site::start(
        "userlist staff\nfrontend www\n  bind 127.0.0.1:{port}\n  http-request return status 200 if { http_auth(staff) }\n  http-request auth\n",
    )?;
    let user = |password: &str, version: u32| {
        format!(
            "resource \"haproxy_user\" \"u\" {{\n username = \"ops\"\n userlist = \"staff\"\n password_wo = \"{password}\"\n password_wo_version = {version}\n}}\n"
        )
    };
    let logs_in = |password: &str| {
        let login =
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("ops:{password}"));
        exchange(
            site.bed.port(1),
            "/",
            &format!("Authorization: Basic {login}\r\n"),
        )
        .unwrap()
        .starts_with("HTTP/1.1 200")
    };
    for (password, version, valid) in [
        ("first #secret", 1, "first #secret"),
        ("second secret", 1, "first #secret"),
        ("second secret", 2, "second secret"),
    ] {
        let output = site.apply(user(password, version))?;
        assert!(logs_in(valid) && !logs_in("wrong"));
        assert!(
            !(output + &std::fs::read_to_string(site.tf.dir().join("terraform.tfstate"))?)
                .contains("secret")
        );
    }
    Ok(())
}

#[test]
fn a_kind_that_the_api_lacks_names_the_version() -> Result<()> {
    let site = Site::start(SHOP)?;
    let (kind, body, needs) = if site.bed.api_version() < (3, 4) {
        ("healthcheck", "", "3.4 or later")
    } else {
        ("program", "command = \"x\"", "2.8, 2.9")
    };
    let output = site.refused(format!(
        "resource \"haproxy_{kind}\" \"a\" {{\n name = \"a\"\n {body}\n}}\n"
    ))?;
    assert_contains(
        &output,
        &[&format!("`haproxy_{kind}` needs Data Plane API {needs}")],
    );
    assert_eq!(output.matches("Error:").count(), 1);
    Ok(())
}

#[test]
fn the_sections_of_one_commit_are_read_with_one_listing() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.tf.skip_plan_check();
    site.bed.api().edit_raw(|text| text)?;
    // An update is rendered without the change and with it.
    for (mode, renderings) in [("http", 1), ("tcp", 2)] {
        site.proxy.clear();
        site.apply(format!("resource \"haproxy_backend\" \"b\" {{\n count = 10\n name = \"b${{count.index}}\"\n mode = \"{mode}\"\n}}\n"))?;
        let stats = site.bed.command("show stat -1 2 -1")?;
        assert_eq!(
            stats
                .lines()
                .filter(|row| row.starts_with('b') && row.contains(&format!(",{mode},")))
                .count(),
            10
        );
        let count = |part: &str| {
            site.proxy
                .requests()
                .iter()
                .filter(|seen| seen.target.contains(part))
                .count()
        };
        let transactions = count("/transactions?");
        // A write of each section, one read of them all, and the text.
        assert_eq!(
            count("transaction_id="),
            renderings * (10 + 2 * transactions)
        );
        assert!(transactions <= 4, "{transactions} transactions");
    }
    Ok(())
}
