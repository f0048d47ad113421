//! What you configure, you own. What you leave out is left alone.

use crate::support::*;

fn backend(more: &str) -> String {
    format!("resource \"haproxy_backend\" \"shop\" {{\n name = \"shop\"\n {more}\n}}\n")
}

#[test]
fn an_update_keeps_the_text_of_everything_else() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    site.apply(backend("retries = 1\ndefault_server = { inter = \"1s\" }"))?;
    let theirs = [
        "timeout server 90000 # slow reports",
        "stats show-node",
        "redirect scheme https if { path /x }",
        "http-request deny if { path /y }",
        "server theirs 127.0.0.1:+100",
    ];
    site.replace_in_file(
        "  retries 1\n",
        &format!("  retries 1\n  {}\n", theirs.join("\n  ")),
    )?;
    site.replace_in_file("default-server inter", "default-server fall 7 inter")?;
    site.assert_plan(&[]);

    site.apply(backend("retries = 0\ndefault_server = { rise = 4 }"))?;
    let file = site.bed.file()?;
    assert_contains(&file, &theirs);
    assert_contains(&file, &["retries 0", "default-server fall 7 rise 4\n"]);
    site.apply(backend(""))?;
    assert_contains(&site.bed.file()?, &["default-server fall 7\n"]);
    assert!(!site.bed.file()?.contains("retries"));
    Ok(())
}

#[test]
fn a_value_that_no_attribute_can_hold_is_kept_or_the_change_is_refused() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(
        "backend shop\n  option httpchk\n  http-check send uri \"/${PATH}\"\n  server a 127.0.0.1:+100 weight 1\n",
    )?;
    let import = |to: &str, id: &str| format!("import {{\n to = {to}\n id = \"{id}\"\n}}\n");
    site.apply(
        server("a", 9, "weight = 2").replace("port = 9", "")
            + &import("haproxy_server.a", "backend/shop/a"),
    )?;
    assert_eq!(site.stat("a", "weight")?, "2");

    // The imported check reads as plain text, and would be written back as that beside the new one.
    let checks = r#"adv_check   = "httpchk"
                    http_checks = [{ type = "send", uri = "/$${PATH}" }, { type = "expect", match = "status", pattern = "200" }]"#;
    let other = workspace(&site.bed.url())?;
    other.write(backend(checks) + &import("haproxy_backend.shop", "shop"))?;
    assert_contains(
        &failure(&other, &["apply", "-auto-approve"])?,
        &["cannot edit `http-check`", "without losing"],
    );
    assert_contains(
        &site.bed.file()?,
        &["uri \"/${PATH}\"\n", "server a 127.0.0.1:+100 weight 2\n"],
    );
    Ok(())
}

#[test]
fn drift_inside_a_block_shows_and_is_repaired() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let hcl = backend(
        "adv_check = \"httpchk\"\nhttpchk_params {\n method = \"GET\"\n uri = \"/up\"\n}\nbalance {}\nforwardfor { enabled = false }",
    );
    site.apply(&hcl)?;
    site.assert_plan(&[]);
    for (from, to) in [
        ("/up", "/down"),
        ("balance roundrobin", "balance first"),
        ("  balance roundrobin\n", ""),
        ("  balance", "  option forwardfor\n  balance"),
    ] {
        site.replace_in_file(from, to)?;
        assert_contains(&site.apply(&hcl)?, &["1 changed"]);
        assert_contains(
            &site.bed.file()?,
            &["option httpchk GET /up", "balance roundrobin"],
        );
        assert!(!site.bed.file()?.contains("forwardfor"));
    }
    Ok(())
}

#[test]
fn a_respelling_is_no_change() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.apply(server(
        "a",
        9,
        "inter = 2000\noptions = { pool_purge_delay = \"60s\" }",
    ))?;
    site.replace_in_file("inter 2s", "inter 2000ms")?;
    site.tf.write(server(
        "a",
        9,
        "inter = \"2s\"\noptions = { pool_purge_delay = \"1m\" }",
    ))?;
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn zero_and_false_are_real_values() -> Result<()> {
    let site = Site::start(&format!("{SHOP}  default-server check weight 9\n"))?;
    site.apply(
        server(
            "zero",
            9,
            "weight = 0\ncheck = false\ninter = 0\ncookie = \"\"",
        ) + &server("plain", 9, ""),
    )?;
    assert_eq!(
        [
            site.stat("zero", "weight")?,
            site.stat("zero", "status")?,
            site.stat("plain", "weight")?
        ],
        ["0", "no check", "9"]
    );
    assert_contains(
        &site.bed.file()?,
        &["server zero 127.0.0.1:9 no-check weight 0\n"],
    );
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn with_several_defaults_the_user_chooses() -> Result<()> {
    real_api_only!();
    let site =
        Site::start("defaults raw\n  mode tcp\n  timeout connect 1s\n  timeout server 1s\n")?;
    assert_contains(
        &site.refused(backend(""))?,
        &["several defaults", "Set `from`", "base raw"],
    );
    site.apply(
        backend("from = \"base\"") + &server("a", 9, "depends_on = [haproxy_backend.shop]"),
    )?;
    assert_eq!(site.stat("a", "mode")?, "http");
    site.apply(backend("from = \"raw\"") + &server("a", 9, "depends_on = [haproxy_backend.shop]"))?;
    assert_eq!(site.stat("a", "mode")?, "tcp");
    Ok(())
}

#[test]
fn a_section_with_other_owners_lines_needs_force_destroy() -> Result<()> {
    let site = Site::start("")?;
    site.apply(backend(""))?;
    site.replace_in_file(
        "backend shop from base\n",
        "backend shop from base\n  server theirs 127.0.0.1:9\n  http-request deny\n",
    )?;
    assert_contains(
        &failure(&site.tf, &["destroy", "-auto-approve"])?,
        &[
            "still holds",
            "server theirs",
            "http-request deny",
            "force_destroy",
        ],
    );
    assert_eq!(
        (site.running("shop")?.len(), site.tf.state()?.len()),
        (1, 1)
    );

    assert_eq!(site.reloads_for(backend("force_destroy = true"))?, 0);
    site.tf.destroy()?;
    assert!(!site.bed.command("show stat")?.contains("shop,"));
    Ok(())
}

#[test]
fn a_section_waits_for_the_deletes_under_way() -> Result<()> {
    let site = Site::start("")?;
    site.apply(backend(""))?;
    // Nothing tells Terraform that these must go first.
    site.apply(backend("") + &servers("s", 25, ""))?;
    site.tf.destroy()?;
    assert!(!site.bed.command("show stat")?.contains("shop,"));
    Ok(())
}

#[test]
fn a_server_moves_to_another_backend_in_place() -> Result<()> {
    let site = Site::start(&format!("{SHOP}\nbackend spare\n"))?;
    site.apply(server("a", 9, ""))?;
    assert_contains(
        &site.apply(server("a", 9, "").replace("\"shop\"", "\"spare\""))?,
        &["0 added, 1 changed, 0 destroyed"],
    );
    assert_eq!(
        (site.running("shop")?.len(), site.running("spare")?.len()),
        (0, 1)
    );
    Ok(())
}

#[test]
fn text_stays_text() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let texts = awkward_texts(40);
    std::fs::write(site.tf.dir().join("texts.json"), json!(texts).to_string())?;
    site.apply(
        r#"locals { texts = jsondecode(file("texts.json")) }
           resource "haproxy_backend" "b" {
             count       = length(local.texts)
             name        = "b${count.index}"
             description = "<${local.texts[count.index]}>"
           }
           resource "haproxy_server" "s" {
             count       = length(local.texts)
             name        = "s${count.index}"
             parent_name = "shop"
             address     = "127.0.0.1"
             options     = { redir = "<${local.texts[count.index]}>" }
           }"#,
    )?;
    // The API reads the text anew at the next commit.
    site.replace_in_file("roundrobin", "static-rr")?;
    site.assert_plan(&[]);
    let page_port = site.bed.free_port();
    site.replace_in_file(
        "\nbackend shop",
        &format!("\nfrontend page\n  bind 127.0.0.1:{page_port}\n  stats uri /\n  stats show-legends\n\nbackend shop"),
    )?;
    let page = http_get(page_port, "/")?.1;
    let mut redirects = String::new();
    for text in &texts {
        assert_contains(&page, &[&format!("<{text}>")]);
        // The servers take turns, and each redirects to its own text.
        redirects += &exchange(site.bed.port(1), "/", "")?;
    }
    for text in &texts {
        assert_contains(&redirects, &[&format!("location: <{text}>/\r\n")]);
    }
    Ok(())
}
