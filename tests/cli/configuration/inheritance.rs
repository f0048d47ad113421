//! No section loses its `defaults`, and with that its HTTP rules, unasked.

use super::*;

const DENY: &str = "  http-request deny if { path /admin }";

fn defaults(name: &str, mode: &str) -> String {
    format!("defaults {name}\n mode {mode}\n timeout connect 1s\n")
}

#[test]
fn exclusive_keeps_the_defaults_that_the_text_needs() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = edge(&site.bed, DENY, &line("a", a.port(), ""));
    let exclusive = |text: &str| configuration(text, "exclusive = true");
    let phrases = ["Missing defaults", "defaults \"base\"", "Copy that section"];
    assert_contains(&site.refused(exclusive(&text))?, &phrases);
    site.apply(configuration(&text, ""))?;
    assert_contains(&site.refused(exclusive(&text))?, &phrases);
    assert_eq!(http_get(site.bed.port(1), "/admin")?.0, 403);
    site.apply(exclusive(&(defaults("", "http") + &text)))?;
    assert_eq!(http_get(site.bed.port(1), "/admin")?.0, 403);
    Ok(())
}

#[test]
fn another_owners_proxy_keeps_its_anonymous_defaults() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let web = defaults("", "http") + &edge(&site.bed, "", &line("a", a.port(), ""));
    site.apply(configuration(&web, ""))?;
    let port = site.bed.port(2);
    let theirs = format!(
        "frontend team from unnamed_defaults_1\n  bind 127.0.0.1:{port}\n{DENY}\n  default_backend shop\n"
    );
    site.replace_in_file("frontend www", &format!("{theirs}frontend www"))?;

    let db = |name| defaults(name, "tcp") + "backend db\n";
    let phrases = ["frontend \"team\"", "Give each new `defaults` a name"];
    assert_contains(
        &site.refused(configuration(&(db("") + &web), ""))?,
        &phrases,
    );
    site.apply(configuration(&(web.clone() + &db("")), ""))?;
    assert_contains(
        &site.refused(configuration(&(db("") + &web), ""))?,
        &phrases,
    );
    // The cure works, and the settings can still be edited in place.
    site.apply(configuration(&(db("tcp") + &web), ""))?;
    site.apply(configuration(&(db("tcp") + &web.replace("1s", "2s")), ""))?;
    assert_eq!(http_get(port, "/admin")?.0, 403);
    Ok(())
}
