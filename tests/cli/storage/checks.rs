//! HAProxy judges each change to a stored file, however its configuration reaches that file.

use super::authority::{Authority, Issued, pair};
use super::*;

const HOST: &str = "shop.example.com";

/// A site where `{dir}/etc` is a link to the storage, and which loads `{dir}/second.cfg` too.
fn linked_site() -> Result<Site> {
    Site::with(Options {
        storage_behind_link: true,
        second_file: Some("# empty\n".into()),
        ..Options::with("# {port} {port2}\n")
    })
}

impl Site {
    /// Gives the second file a frontend on the second port, and loads it.
    fn serve_from_second_file(&self, bind_options: &str, rules: &str) -> Result<()> {
        let text = format!(
            "frontend second\n  bind 127.0.0.1:{} {bind_options}\n  {rules}\n",
            self.bed.port(2)
        );
        std::fs::write(
            self.stored("second.cfg"),
            text.replace("{dir}", &self.bed.dir().to_string_lossy()),
        )?;
        self.reload()
    }

    fn deletes(&self) -> usize {
        self.writes()
            .iter()
            .filter(|seen| seen.method == "DELETE" && seen.target.contains("/storage/"))
            .count()
    }
}

/// A chain that only HAProxy refuses, since its CA has a key of 512 bits.
fn weak_chain(issued: &Issued) -> String {
    issued.chain() + include_str!("weak-ca.pem")
}

fn file(label: &str, attribute: &str, text: &str) -> String {
    resource(
        "file",
        label,
        &format!("name = \"{label}.txt\"\n{attribute} = {}", quoted(text)),
    )
}

#[test]
fn a_refused_certificate_does_not_stay_in_a_loaded_directory() -> Result<()> {
    real_api_only!();
    let (site, authority) = (linked_site()?, Authority::new()?);
    let first = authority
        .issue("a.example.com", 2090)?
        .resource("a", "a.pem");
    site.apply(&first)?;
    site.serve(&format!(
        "bind 127.0.0.1:{} ssl crt {{dir}}/etc/ssl/",
        site.bed.port(2)
    ))?;
    let (good, bad) = (
        authority.issue(HOST, 2090)?,
        authority.issue("b.example.com", 2090)?,
    );
    let bad = resource(
        "certificate",
        "bad",
        &format!("name = \"bad.pem\"\n{}", pair(&weak_chain(&bad), &bad.key)),
    );
    let output = site.refused(first + &bad + &good.resource("good", "good.pem"))?;
    assert_contains(&output, &["\"bad.pem\"", "was removed again"]);
    assert!(!site.stored("ssl/bad.pem").exists());
    assert!(!site.tf.state()?.contains_key("haproxy_certificate.bad"));
    assert_eq!(authority.handshake(site.bed.port(2), HOST)?, good.der);
    site.reload()
}

#[test]
fn a_refused_certificate_never_replaces_one_that_could_not_come_back() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let (site, authority) = (linked_site()?, Authority::new()?);
    let hcl = |chain: &str, key: &str| {
        let body = format!(
            "name = \"a.pem\"\ncertificate = {}\nprivate_key_wo = {}",
            quoted(chain),
            quoted(key)
        );
        resource("certificate", "a", &body)
    };
    let [old, bad, new] = [2090, 2091, 2092].map(|year| authority.issue(HOST, year).unwrap());
    site.apply(hcl(&old.chain(), &old.key))?;
    site.serve_from_second_file("ssl crt {dir}/etc/ssl/a.pem", "")?;
    assert_contains(
        &site.refused(hcl(&weak_chain(&bad), &bad.key))?,
        &["Nothing was changed"],
    );
    assert_eq!(std::fs::read_dir(site.stored("ssl"))?.count(), 1);
    site.reload()?;
    assert_eq!(authority.handshake(site.bed.port(2), HOST)?, old.der);
    site.apply(hcl(&new.chain(), &new.key))?;
    assert_eq!(authority.handshake(site.bed.port(2), HOST)?, new.der);
    Ok(())
}

#[test]
fn a_map_behind_a_link_or_in_a_second_file_is_updated_and_never_deleted() -> Result<()> {
    real_api_only!();
    let site = linked_site()?;
    let maps = |value: &str| {
        let map = |name| {
            resource(
                "map",
                name,
                &format!("name = \"{name}\"\nentries = {{ \"/\" = \"{value}\" }}"),
            )
        };
        map("linked") + &map("second")
    };
    let answer = |name| {
        format!(
            "http-request return status 200 content-type text/plain lf-string %[path,map({{dir}}/etc/maps/{name}.map)]"
        )
    };
    site.apply(maps("old"))?;
    site.serve(&answer("linked"))?;
    site.serve_from_second_file("", &answer("second"))?;
    site.apply(maps("new"))?;
    assert_eq!(
        [site.get("/")?, http_get(site.bed.port(2), "/")?.1],
        ["new", "new"]
    );
    let expected = [
        "\"linked.map\" is still used by line",
        "\"second.map\" is still used by the running HAProxy",
    ];
    assert_contains(&site.refused("")?, &expected);
    assert_eq!((site.deletes(), site.tf.state()?.len()), (0, 2));
    site.reload()
}

#[test]
fn files_that_only_a_second_file_needs_come_back_byte_for_byte() -> Result<()> {
    real_api_only!();
    let (site, authority) = (linked_site()?, Authority::new()?);
    let issued = authority.issue(HOST, 2090)?;
    let certificate = issued.resource("a", "a.pem");
    site.apply(file("page", "content", "x") + &certificate)?;
    let page = b"HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\ncaf\xe9";
    std::fs::write(site.stored("general/page.txt"), page)?;
    let pem = site.on_disk("ssl/a.pem")?;
    site.serve_from_second_file(
        "ssl crt {dir}/ssl/a.pem",
        "errorfile 503 {dir}/general/page.txt",
    )?;
    assert_contains(&site.refused("")?, &["page.txt", "a.pem"]);
    assert_eq!(std::fs::read(site.stored("general/page.txt"))?, page);
    assert_eq!(
        (site.on_disk("ssl/a.pem")?, site.tf.state()?.len()),
        (pem, 2)
    );
    site.reload()?;
    assert_eq!(authority.handshake(site.bed.port(2), HOST)?, issued.der);
    Ok(())
}

#[test]
fn a_file_of_the_same_name_elsewhere_does_not_keep_one_from_being_deleted() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.apply(file("list", "content", "10.0.0.1\n"))?;
    std::fs::write(site.stored("list.txt"), "127.0.0.1\n")?;
    site.serve("http-request deny if { src -f {dir}/list.txt }")?;
    site.apply("")?;
    assert!(!site.stored("general/list.txt").exists());
    site.reload()?;
    assert_eq!(http_get(site.bed.port(1), "/")?.0, 403);
    Ok(())
}

#[test]
fn a_failed_reload_takes_back_every_file_that_waited_for_it() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        own_reload_command: true,
        ..Options::with("# {port}\n")
    })?;
    let files = |text: &str| file("a", "content", text) + &file("b", "content", text);
    site.apply(files("/old\n"))?;
    site.serve("http-request deny if { path -f {dir}/general/a.txt -f {dir}/general/b.txt }")?;
    site.bed.fail_next_reloads(100)?;
    // So many changes to a list need a reload.
    let many: String = (0..600).map(|n| format!("/new{n}\n")).collect();
    assert_contains(
        &site.refused(files(&(many + "/new\n")))?,
        &["taken out again", "a.txt", "b.txt"],
    );
    site.bed.fail_next_reloads(0)?;
    site.assert_plan(&[("haproxy_file.a", "update"), ("haproxy_file.b", "update")]);
    site.bed.reload_by_hand()?;
    let status = |path| http_get(site.bed.port(1), path).unwrap().0;
    assert_eq!([status("/old"), status("/new")], [403, 503]);
    Ok(())
}

#[test]
fn a_rule_s_error_quotes_no_line_of_a_file_but_the_file_s_own_error_does() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.serve("http-request deny if { path /never }")?;
    site.tf.env("TF_VAR_secret", "10.0.0.1\nit's-hunter2\n");
    let secret = "variable \"secret\" {}\n".to_owned()
        + &resource(
            "file",
            "secret",
            "name = \"secret.txt\"\nsensitive_content = var.secret",
        );
    let rule = |label: &str| {
        let deny = format!(
            "{{ type = \"deny\", cond = \"if\", cond_test = \"{{ src -f ${{haproxy_file.{label}.path}} }}\" }}"
        );
        resource(
            "rules",
            "r",
            &format!(
                "name = \"r\"\nparent_type = \"frontend\"\nparent_name = \"site\"\nhttp_request = [{deny}]"
            ),
        )
    };
    let output = site.refused(secret + &rule("secret"))?;
    assert_contains(
        &output,
        &[
            "line 2 of",
            "secret.txt",
            "is not a valid IPv4 or IPv6 address",
        ],
    );
    assert!(!output.contains("hunter2"), "{output}");

    site.apply(file("open", "content", "127.0.0.1\n") + &rule("open"))?;
    let output = site.refused(file("open", "content", "typo!\n") + &rule("open"))?;
    // The check of API 2.x gives no reason.
    if site.bed.api_version() >= (3, 0) {
        assert_contains(&output, &["'typo!' is not a valid"]);
    }
    assert_eq!(http_get(site.bed.port(1), "/")?.0, 403);
    Ok(())
}

#[test]
fn a_file_that_a_second_file_needs_is_kept_although_the_apis_check_does_not_load_that() -> Result<()>
{
    real_api_only!();
    let site = Site::with(Options {
        validates: false,
        second_file: Some(String::new()),
        ..Options::with("# {port} {port2}\n")
    })?;
    site.apply(file("page", "content", "x"))?;
    std::fs::write(
        site.stored("general/page.txt"),
        "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n",
    )?;
    site.serve_from_second_file("", "errorfile 503 {dir}/general/page.txt")?;
    assert_contains(&site.refused("")?, &["page.txt"]);
    assert!(site.stored("general/page.txt").exists());
    site.reload()
}

/// A certificate whose key is in no state, so that it could not be put back after a deletion.
fn write_only(issued: &Issued) -> String {
    let (chain, key) = (quoted(&issued.chain()), quoted(&issued.key));
    let body = format!("name = \"a.pem\"\ncertificate = {chain}\nprivate_key_wo = {key}");
    resource("certificate", "a", &body)
}

#[test]
fn a_certificate_that_only_a_second_file_uses_is_kept_with_or_without_its_key() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let authority = Authority::new()?;
    let issued = authority.issue(HOST, 2090)?;
    for hcl in [write_only(&issued), issued.resource("a", "a.pem")] {
        // The API's check passes whatever happens, as it does when it leaves the second file out.
        let site = Site::with(Options {
            validates: false,
            second_file: Some(String::new()),
            ..Options::with("# {port} {port2}\n")
        })?;
        site.apply(hcl)?;
        let pem = site.on_disk("ssl/a.pem")?;
        std::fs::write(site.stored("other.pem"), &pem)?;
        for options in [
            "ssl crt {dir}/ssl/a.pem",
            "ssl crt {dir}/other.pem ca-file {dir}/ssl/a.pem",
        ] {
            site.serve_from_second_file(options, "")?;
            assert_contains(&site.refused("")?, &["\"a.pem\""]);
            assert_eq!(site.on_disk("ssl/a.pem")?, pem, "{options}");
            site.bed.reload_by_hand()?;
            assert_eq!(authority.handshake(site.bed.port(2), HOST)?, issued.der);
        }
    }
    Ok(())
}

#[test]
fn a_proxy_that_is_on_its_way_out_is_not_taken_for_a_second_file() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let (site, authority) = (empty_site()?, Authority::new()?);
    let kept = authority
        .issue("b.example.com", 2090)?
        .resource("b", "b.pem");
    site.apply(write_only(&authority.issue(HOST, 2090)?) + &kept)?;
    let bind = format!("bind 127.0.0.1:{} ssl crt {{dir}}/ssl/", site.bed.port(2));
    site.serve(&format!("{bind}\nbackend leaving"))?;
    let api = site.bed.api();
    api.edit_raw_without_reload(|text| text.replace("backend leaving", "backend coming"))?;
    site.apply(kept)?;
    assert!(authority.handshake(site.bed.port(2), HOST).is_err());
    Ok(())
}

#[test]
fn a_new_certificate_reaches_haproxy_as_a_ca_file_too() -> Result<()> {
    real_api_only!();
    let (site, authority) = (empty_site()?, Authority::new()?);
    site.apply(authority.issue(HOST, 2090)?.resource("a", "a.pem"))?;
    let (port, path) = (site.bed.port(2), site.stored("ssl/a.pem"));
    let path = path.display();
    site.serve(&format!(
        "bind 127.0.0.1:{port} ssl crt {path} ca-file {path}"
    ))?;
    site.apply(authority.issue(HOST, 2091)?.resource("a", "a.pem"))?;
    assert_contains(
        &site.bed.command(&format!("show ssl ca-file {path}"))?,
        &["2091 GMT"],
    );
    Ok(())
}
