//! `haproxy_file`, judged by the error page that is served.

use super::*;
use crate::lifecycle::{allow_deprecated, runs_within};

fn page(attribute: &str, text: &str) -> String {
    resource(
        "file",
        "page",
        &format!("name = \"busy.http\"\n{attribute} = {}", quoted(text)),
    )
}

fn response(body: &str) -> String {
    format!(
        "HTTP/1.1 503 Busy\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn site_with_page() -> Result<Site> {
    let site = empty_site()?;
    assert_eq!(site.reloads_for(page("content", &response("first")))?, 0);
    site.serve("errorfile 503 {dir}/general/busy.http")?;
    Ok(site)
}

#[test]
fn a_new_page_is_live_and_a_broken_one_fails_alone() -> Result<()> {
    real_api_only!();
    let site = site_with_page()?;
    assert_eq!(site.reloads_for(page("content", &response("später")))?, 1);
    assert_eq!(site.get("/")?, "später");

    let other = resource("backend", "other", "name = \"other\"");
    let output = site.refused(page("content", "no HTTP") + &other)?;
    assert_contains(
        &output,
        &[
            "cannot load the new content of the file \"busy.http\"",
            "was put back",
        ],
    );
    assert_eq!(
        site.tf.state()?["haproxy_file.page"]["content"],
        response("später")
    );
    assert_contains(&site.bed.command("show backend")?, &["other"]);
    site.reload()?;
    assert_eq!(site.get("/")?, "später");
    site.assert_settled();
    Ok(())
}

#[test]
fn a_commit_that_meets_a_broken_page_on_trial_is_made_all_the_same() -> Result<()> {
    real_api_only!();
    let site = site_with_page()?;
    let other = resource("backend", "other", "name = \"other\"");
    site.tf.write(page("content", "no HTTP") + &other)?;
    assert_eq!(site.tf.run(&["plan", "-out=plan"])?.code, 0);

    // The backend waits until the page is on disk, and the page's check until the backend's commit.
    let (mut is_on_disk, mut commits) = (false, 0);
    site.proxy.set_fault(move |seen| {
        is_on_disk |= seen.method == "PUT";
        commits += usize::from(seen.method == "POST" && seen.target.contains("raw?version"));
        let is_early = match is_on_disk {
            true => commits == 0 && seen.target.contains("only_validate"),
            false => seen.method == "POST" && seen.target.contains("transactions"),
        };
        is_early.then(|| Fault::Answer {
            status: 503,
            content_type: "text/plain",
            body: String::new(),
        })
    });
    assert_contains(&failure(&site.tf, &["apply", "plan"])?, &["was put back"]);
    assert_contains(&site.bed.command("show backend")?, &["other"]);
    assert_eq!(site.get("/")?, "first");
    assert_eq!(site.tf.plan()?.len(), 1);
    Ok(())
}

#[test]
fn a_program_section_does_not_keep_a_page_from_changing() -> Result<()> {
    real_api_only!();
    let site = site_with_page()?;
    if !runs_within(&site.bed, &((0, 0)..(3, 3))) {
        testbed::skip("needs an API and a HAProxy before 3.3");
        return Ok(());
    }
    site.bed.api().edit_raw(|text| {
        allow_deprecated(&text, site.bed.haproxy_version())
            + "\nprogram helper\n  command true\n  no option start-on-reload\n"
    })?;
    site.apply(page("content", &response("second")))?;
    assert_eq!(site.get("/")?, "second");

    assert_contains(&site.refused(page("content", "no HTTP"))?, &["busy.http"]);
    assert_eq!(
        site.tf.state()?["haproxy_file.page"]["content"],
        response("second")
    );
    site.reload()?;
    assert_eq!(site.get("/")?, "second");
    Ok(())
}

#[test]
fn a_page_is_put_back_when_its_reload_fails() -> Result<()> {
    real_api_only!();
    let site = site_with_page()?;
    let body = json!({"code": 400, "message": "refused for the test"}).to_string();
    let refusal = Fault::Answer {
        status: 400,
        content_type: "application/json",
        body,
    };
    site.proxy.set_fault(move |seen| {
        seen.target
            .contains("force_reload")
            .then(|| refusal.clone())
    });
    assert_contains(
        &site.refused(page("content", &response("second")))?,
        &["taken out again", "busy.http"],
    );
    assert_eq!(site.on_disk("general/busy.http")?, response("first"));
    assert_eq!(
        site.tf.state()?["haproxy_file.page"]["content"],
        response("first")
    );
    Ok(())
}

#[test]
fn a_file_in_use_is_not_deleted_and_comes_back_if_it_vanishes() -> Result<()> {
    real_api_only!();
    let site = site_with_page()?;
    assert_contains(
        &site.refused("")?,
        &["is still used by line", "Remove that use first"],
    );
    std::fs::remove_file(site.stored("general/busy.http"))?;
    site.apply(page("content", &response("again")))?;
    assert_eq!(site.get("/")?, "again");
    Ok(())
}

#[test]
fn sensitive_content_shows_in_no_output() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = empty_site()?;
    let hcl = "variable \"list\" {}\n".to_owned()
        + &resource(
            "file",
            "list",
            "name = \"list\"\nsensitive_content = var.list",
        );
    site.tf.env("TF_VAR_list", "10.11.12.13\n");
    let mut output = site.apply(&hcl)?;
    site.serve("http-request deny if { src -f {dir}/general/list }")?;
    site.tf.env("TF_VAR_list", "10.11.12.999/77\n");
    output += &site.refused(&hcl)?;
    assert!(
        output.contains("was put back") && !output.contains("10.11.12"),
        "{output}"
    );

    let second = workspace(&site.bed.url())?;
    second.env("TF_VAR_list", "10.11.12.13\n");
    second.write(hcl + "import {\nto = haproxy_file.list\nid = \"sensitive/list\"\n}\n")?;
    let output = second.apply()?.text;
    assert!(
        output.contains("1 imported, 0 added, 0 changed") && !output.contains("10.11.12"),
        "{output}"
    );
    Ok(())
}
