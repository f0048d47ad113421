//! `haproxy_certificate`, judged by TLS handshakes.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair};
use rcgen::KeyPair;

use super::authority::{Authority, Issued, pair};
use super::*;

const HOST: &str = "shop.example.com";

fn https_site() -> Result<Site> {
    Site::start(
        "frontend www\n  bind 127.0.0.1:{port2}\n  http-request return status 200\n# {port}\n",
    )
}

fn bind(site: &Site, certificates: &str) -> String {
    let place = format!(
        "name = \"tls\"\nparent_name = \"www\"\naddress = \"127.0.0.1\"\nport = {}",
        site.bed.port(1)
    );
    resource(
        "bind",
        "tls",
        &format!("{place}\nssl = true\nssl_certificate = {certificates}"),
    )
}

fn rotation_reloads(site: &Site) -> u64 {
    u64::from(site.bed.api_version() < (3, 2))
}

#[test]
fn twenty_certificates_and_their_bind_cost_two_reloads_and_rotate_together() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    let host = |n: usize| format!("s{n}.example.com");
    let paths: Vec<String> = (0..20)
        .map(|n| format!("haproxy_certificate.c{n}.path"))
        .collect();
    let bind = bind(&site, &format!("join(\":\", [{}])", paths.join(", ")));
    for (year, most_reloads) in [(2090, 2), (2091, rotation_reloads(&site))] {
        let issued = (0..20)
            .map(|n| authority.issue(&host(n), year))
            .collect::<Result<Vec<_>>>()?;
        let hcl: String = (0..20)
            .map(|n| issued[n].resource(&format!("c{n}"), &format!("{}.pem", host(n))))
            .collect();
        let reloads = site.reloads_for(hcl + &bind)?;
        assert!(reloads <= most_reloads, "{reloads} reloads for {year}");
        for (n, issued) in issued.iter().enumerate() {
            assert_eq!(authority.handshake(site.bed.port(1), &host(n))?, issued.der);
        }
    }
    site.assert_plan(&[]);
    site.tf.destroy()?;
    assert_eq!(std::fs::read_dir(site.stored("ssl"))?.count(), 0);
    site.reload()
}

#[test]
fn a_write_only_key_rotates_and_reaches_no_state_or_log() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let (site, authority) = (https_site()?, Authority::new()?);
    let log = site.tf.dir().join("log");
    site.tf
        .env("TF_LOG_PROVIDER", "trace")
        .env("TF_LOG_PATH", &log);
    let write = |issued: &Issued, version: u32| {
        site.tf.env("TF_VAR_key", &issued.key);
        let body = format!(
            "name = \"shop.pem\"\ncertificate = {}\nprivate_key_wo = var.key\nprivate_key_wo_version = {version}",
            quoted(&issued.chain())
        );
        let bind = bind(&site, "haproxy_certificate.shop.path");
        site.tf.write(format!(
            "variable \"key\" {{ ephemeral = true }}\n{}{bind}",
            resource("certificate", "shop", &body)
        ))
    };
    let (old, new) = (authority.issue(HOST, 2090)?, authority.issue(HOST, 2091)?);
    write(&old, 1)?;
    site.tf.apply()?;
    write(&new, 2)?;
    site.assert_plan(&[("haproxy_certificate.shop", "update")]);
    let before = site.bed.reloads()?;
    let output = site.tf.apply()?.text;
    assert_eq!(site.bed.reloads()? - before, rotation_reloads(&site));
    assert_eq!(authority.handshake(site.bed.port(1), HOST)?, new.der);

    let state = &site.tf.state()?["haproxy_certificate.shop"];
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &new.der);
    let fingerprint: Vec<_> = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect();
    let facts = json!([state["expiry"], state["domains"], state["fingerprint"]]);
    assert_eq!(
        facts,
        json!(["2091-01-01T00:00:00Z", [HOST], fingerprint.join(":")])
    );
    let written = output
        + &std::fs::read_to_string(log)?
        + &std::fs::read_to_string(site.tf.dir().join("terraform.tfstate"))?;
    assert!(
        written.contains("storage/ssl_certificates")
            && !written.contains(new.secret())
            && !written.contains(old.secret())
    );

    if site.bed.api_version() >= (3, 2) {
        // Swapped in memory only.
        let path = site.stored("ssl/shop.pem").display().to_string();
        site.bed.command(&format!(
            "set ssl cert {path} <<\n{}{}",
            old.chain(),
            old.key
        ))?;
        site.bed.command(&format!("commit ssl cert {path}"))?;
        assert_eq!(authority.handshake(site.bed.port(1), HOST)?, old.der);
        site.tf.apply()?;
        assert_eq!(authority.handshake(site.bed.port(1), HOST)?, new.der);
    }
    Ok(())
}

#[test]
fn a_certificate_that_haproxy_refuses_is_taken_back() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    let (good, bind) = (
        authority.issue(HOST, 2090)?,
        bind(&site, "haproxy_certificate.a.path"),
    );
    site.apply(good.resource("a", "a.pem") + &bind)?;
    // Only HAProxy looks at the strength of a chain, and this CA has a key of 512 bits.
    let weak = include_str!("weak-ca.pem");
    let bad = authority.issue(HOST, 2091)?;
    let bad = resource(
        "certificate",
        "a",
        &format!(
            "name = \"a.pem\"\n{}",
            pair(&(bad.chain() + weak), &bad.key)
        ),
    );
    assert_contains(
        &site.refused(bad + &bind)?,
        &[
            "cannot load the new content of the certificate",
            "was put back",
        ],
    );
    site.reload()?;
    assert_eq!(authority.handshake(site.bed.port(1), HOST)?, good.der);
    Ok(())
}

#[test]
fn a_directory_of_certificates_follows_creates_and_destroys() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    let first = authority
        .issue("a.example.com", 2090)?
        .resource("a", "a.pem");
    let first = first + &bind(&site, "dirname(haproxy_certificate.a.path)");
    site.apply(&first)?;
    let second = authority.issue(HOST, 2090)?;
    site.apply(first.clone() + &second.resource("b", "b.pem"))?;
    assert_eq!(authority.handshake(site.bed.port(1), HOST)?, second.der);
    site.apply(first)?;
    assert!(authority.handshake(site.bed.port(1), HOST).is_err());
    let output = site.refused(bind(&site, &quoted(&site.stored("ssl").to_string_lossy())))?;
    assert_contains(&output, &["loads its directory, where it is the last"]);
    Ok(())
}

#[test]
fn what_a_crt_list_names_is_rotated_and_not_deleted() -> Result<()> {
    real_api_only!();
    let (site, authority) = (empty_site()?, Authority::new()?);
    let (old, new) = (authority.issue(HOST, 2090)?, authority.issue(HOST, 2091)?);
    let clients = resource(
        "file",
        "clients",
        &format!("name = \"ca.pem\"\ncontent = {}", quoted(&old.intermediate)),
    );
    site.apply(old.resource("a", "a.pem") + &clients)?;
    let dir = site.bed.dir().display();
    std::fs::write(
        site.stored("list"),
        format!("{dir}/ssl/a.pem [ca-file {dir}/general/ca.pem verify optional]\n"),
    )?;
    let port = site.bed.free_port();
    site.serve(&format!("bind 127.0.0.1:{port} ssl crt-list {dir}/list"))?;

    assert_eq!(
        site.reloads_for(new.resource("a", "a.pem") + &clients)?,
        rotation_reloads(&site)
    );
    assert_contains(
        &site.refused(new.resource("a", "a.pem"))?,
        &["\"ca.pem\" is still used by a crt-list"],
    );
    assert_contains(&site.refused(clients)?, &["\"a.pem\" is still used by"]);
    site.reload()?;
    assert_eq!(authority.handshake(port, HOST)?, new.der);
    Ok(())
}

#[test]
fn pem_as_people_save_it_is_stored_as_a_clean_one() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    let (ec_key, rsa_key) = (
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)?,
        KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?,
    );
    let (clean, rsa) = (
        authority.issue_for(&ec_key, HOST, 2090)?,
        authority.issue_for(&rsa_key, "rsa.test", 2090)?,
    );
    let (chain, key) = (clean.chain(), &clean.key);
    let both = |change: fn(&str) -> String| pair(&change(&chain), &change(key));
    let spellings = [
        clean.arguments(),
        both(|pem| pem.replace('\n', "\r\n")),
        both(|pem| format!("\u{feff}{pem}")),
        both(|pem| format!("Bag Attributes\n    friendlyName: shop\n{pem}\nRegards\n")),
        both(|pem| pem.replace('\n', " \n\n    ")),
        both(|pem| pem.trim_end().to_owned()),
        pair(&format!("{key}{chain}"), &format!("{key}{chain}")),
        pair(&format!("{}{}", clean.intermediate, clean.leaf), key),
    ];

    let sec1 = authority.issue_for(&ec_key, "sec1.test", 2090)?;
    let signer =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_ASN1_SIGNING, ec_key.serialized_der())?;
    let sec1_key = pem::encode(&pem::Pem::new(
        "EC PRIVATE KEY",
        signer.private_key().as_der()?.as_ref(),
    ));
    // PKCS#8 puts 26 bytes before an RSA key of this size.
    let pkcs1_key = pem::encode(&pem::Pem::new(
        "RSA PRIVATE KEY",
        &rsa_key.serialized_der()[26..],
    ));
    let encodings = [
        pair(&sec1.chain(), &sec1_key),
        pair(&rsa.chain(), &pkcs1_key),
        rsa.arguments(),
    ];

    let named = |(n, arguments)| {
        resource(
            "certificate",
            &format!("c{n}"),
            &format!("name = \"{n}.pem\"\n{arguments}"),
        )
    };
    let hcl: String = encodings
        .iter()
        .chain(&spellings)
        .enumerate()
        .map(named)
        .collect();
    let paths = "join(\":\", [haproxy_certificate.c0.path, haproxy_certificate.c1.path, haproxy_certificate.c3.path])";
    site.apply(hcl + &bind(&site, paths))?;
    for n in encodings.len()..encodings.len() + spellings.len() {
        assert_eq!(
            site.on_disk(&format!("ssl/{n}.pem"))?,
            format!("{chain}{key}"),
            "{n}"
        );
    }
    for (host, issued) in [("sec1.test", &sec1), ("rsa.test", &rsa), (HOST, &clean)] {
        assert_eq!(authority.handshake(site.bed.port(1), host)?, issued.der);
    }
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_bad_pair_is_named_and_never_sent() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, authority) = (https_site()?, Authority::new()?);
    let (good, other) = (authority.issue(HOST, 2090)?, authority.issue(HOST, 2090)?);
    let edwards = authority.issue_for(&KeyPair::generate_for(&rcgen::PKCS_ED25519)?, HOST, 2090)?;
    let chain = good.chain();
    let cases = [
        (
            pair(&chain, &other.key),
            "`private_key` does not match the certificate",
        ),
        (
            pair(&chain, &good.key.replace("PRIVATE", "ENCRYPTED PRIVATE")),
            "`private_key` is encrypted",
        ),
        (
            pair("chain.pem", &good.key),
            "`certificate` holds no PEM certificate",
        ),
        (
            pair(&chain, &chain),
            "`private_key` holds no PEM private key",
        ),
        (
            pair(&chain[..chain.len() - 40], &good.key),
            "`certificate` holds a PEM block that is damaged",
        ),
        (edwards.arguments(), "Use RSA of 2048"),
        (
            format!("certificate = {}", quoted(&chain)),
            "`private_key` or `private_key_wo` must be set",
        ),
    ];
    let named = |(n, (arguments, _))| {
        resource(
            "certificate",
            &format!("c{n}"),
            &format!("name = \"{n}.pem\"\n{arguments}"),
        )
    };
    site.tf.write(
        cases
            .clone()
            .into_iter()
            .enumerate()
            .map(named)
            .collect::<String>(),
    )?;
    assert_contains(
        &failure(&site.tf, &["plan"])?,
        &cases.map(|(_, message)| message),
    );

    // A key that is known only during the apply is checked then.
    site.tf.env("TF_VAR_key", &other.key);
    let late = format!(
        "name = \"a.pem\"\ncertificate = {}\nprivate_key = terraform_data.key.id == \"\" ? \"\" : var.key",
        quoted(&chain)
    );
    let output = site.refused(format!(
        "variable \"key\" {{}}\nresource \"terraform_data\" \"key\" {{}}\n{}",
        resource("certificate", "a", &late)
    ))?;
    assert!(
        output.contains("does not match") && !output.contains(other.secret()),
        "{output}"
    );
    assert_eq!(site.writes(), []);
    Ok(())
}

#[test]
fn two_names_that_would_be_one_file_are_refused() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    let (first, second) = (authority.issue(HOST, 2090)?, authority.issue(HOST, 2090)?);
    let hcl = first.resource("a", "a_example.com.pem");
    site.apply(&hcl)?;
    let output = site.refused(hcl + &second.resource("b", "a.example.com.pem"))?;
    assert_contains(
        &output,
        &[
            "\"a_example_com.pem\" already exists",
            "two names can mean one file",
        ],
    );
    assert_contains(&site.on_disk("ssl/a_example_com.pem")?, &[&first.leaf]);
    Ok(())
}

#[test]
fn new_certificates_share_their_reads_of_the_configuration() -> Result<()> {
    real_api_only!();
    let (site, authority) = (https_site()?, Authority::new()?);
    site.tf.skip_plan_check();
    let certificate = |n| {
        Ok(authority
            .issue(HOST, 2090)?
            .resource(&format!("c{n}"), &format!("c{n}.pem")))
    };
    site.proxy.set_delay(std::time::Duration::from_millis(100));
    site.apply((0..10).map(certificate).collect::<Result<String>>()?)?;
    let requests = site.proxy.requests();
    let count = |method: &str, part: &str| {
        requests
            .iter()
            .filter(|seen| seen.method == method && seen.target.contains(part))
            .count()
    };
    let (reads, checks) = (
        count("GET", "/configuration/raw"),
        count("POST", "only_validate"),
    );
    // Before API 3.2 the apply ends with a reload, for which the writer reads the file too.
    let most_reads = if site.bed.api_version() < (3, 2) {
        6
    } else {
        4
    };
    assert!(
        reads <= most_reads && checks <= 4,
        "{reads} reads, {checks} checks"
    );
    assert_eq!(count("POST", "/storage/"), 10);
    site.serve(&format!(
        "bind 127.0.0.1:{} ssl crt {{dir}}/ssl/",
        site.bed.port(3)
    ))?;
    assert_eq!(
        site.bed.command("show ssl cert")?.matches(".pem").count(),
        10
    );
    Ok(())
}
