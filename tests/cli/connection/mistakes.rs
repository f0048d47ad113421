//! Every way in which the API can be out of reach gives an error that names the cause, and keeps
//! the state.

use super::*;

fn assert_plan_fails(site: &Site, phrases: &[&str]) -> Result<()> {
    plan_error(&site.tf, phrases).map(drop)
}

#[test]
fn a_wrong_url_or_password_is_named() -> Result<()> {
    let (site, web_page) = (Site::start(SHOP)?, Machine::start("<html>It works</html>")?);
    site.apply(server("a", 9, "") + "provider \"haproxy\" {}")?;
    let cases = [
        (
            format!("http://127.0.0.1:{}", site.bed.free_port()),
            "connection was refused",
        ),
        (site.bed.url().replace("http://", ""), "with a scheme"),
        (
            site.bed
                .url()
                .replace("http://", &format!("http://admin:{}@", testbed::PASSWORD)),
            "Move that to `username`",
        ),
        (
            format!("http://127.0.0.1:{}", web_page.port()),
            "not a Data Plane API",
        ),
    ];
    for (url, phrase) in cases {
        site.tf.connect(url);
        assert_plan_fails(&site, &[phrase])?;
    }
    site.tf
        .connect(site.bed.url())
        .env("HAPROXY_PASSWORD", "wrong-hunter2")
        .env("HAPROXY_FORGET_IF_UNREACHABLE", "true");
    assert_plan_fails(&site, &["refused the login", "`password`"])?;
    assert!(!failure(&site.tf, &["destroy", "-auto-approve"])?.contains("hunter2"));

    site.tf.connect(format!("{}/v2/", site.bed.url()));
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_broken_reply_is_named() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, ""))?;
    let page = |status| Fault::Answer {
        status,
        content_type: "text/html",
        body: "<h1>Sorry</h1>".into(),
    };
    let cases = [
        (page(503), "proxy on the way answered HTTP 503"),
        (page(404), "not a Data Plane API"),
        (page(200), "not a Data Plane API"),
        (Fault::CutReply, "closed before the reply was complete"),
    ];
    for (fault, phrase) in cases {
        for step in ["/info", "/raw"] {
            let fault = fault.clone();
            site.proxy
                .set_fault(move |seen| seen.target.ends_with(step).then(|| fault.clone()));
            assert_plan_fails(&site, &[phrase])?;
        }
    }
    Ok(())
}

#[test]
fn a_silent_api_costs_one_timeout() -> Result<()> {
    let site = Site::start(SHOP)?;
    let provider =
        |more: &str| format!("provider \"haproxy\" {{\n request_timeout = \"1s\"\n {more}\n}}\n");
    site.apply(servers("s", 30, ""))?;
    site.proxy.set_fault(|_| Some(Fault::Stall));

    site.proxy.clear();
    site.tf.write(
        provider("")
            + &servers("s", 30, "")
            + &LOOKUP.replace('{', "{\n count = 60\n").replace('}', "\n}"),
    )?;
    assert_contains(
        &failure(&site.tf, &["plan"])?,
        &["did not answer within 1s", "`request_timeout`"],
    );
    assert_eq!(
        (site.proxy.requests().len(), site.tf.state()?.len()),
        (1, 30)
    );

    site.proxy.clear();
    site.tf
        .write(provider("forget_if_unreachable = true") + &servers("s", 30, ""))?;
    assert_contains(
        &site.tf.destroy()?.text,
        &[
            "Warning: The Data Plane API does not answer",
            "30 destroyed",
        ],
    );
    // One for the refresh and one for the destroy, which run in different processes.
    assert_eq!(
        (site.proxy.requests().len(), site.running("shop")?.len()),
        (2, 30)
    );
    Ok(())
}

#[test]
fn an_unknown_provider_argument_waits_for_the_apply() -> Result<()> {
    cli_with!(TerraformData);
    let site = Site::start(SHOP)?;
    // The variables lead to the proxy, which must see nothing.
    let provider = |generation: u32| {
        format!(
            "resource \"terraform_data\" \"lb\" {{\n input = {:?}\n triggers_replace = {generation}\n}}\nprovider \"haproxy\" {{ url = terraform_data.lb.output }}\n",
            site.bed.url()
        )
    };
    assert_contains(&site.refused(provider(1) + LOOKUP)?, &["depends_on"]);
    site.apply(provider(1) + &server("a", 9, ""))?;
    assert_eq!(site.running("shop")?.len(), 1);
    site.tf.write(provider(2) + &server("a", 9, ""))?;
    site.assert_plan(&[("terraform_data.lb", "replace")]);
    assert_eq!(site.proxy.requests().len(), 0);
    Ok(())
}
