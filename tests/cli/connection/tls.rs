//! HTTPS with a private CA, and client certificates.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use pem::Pem;
use rcgen::KeyPair;

use super::*;
use crate::storage::authority::Authority;

#[test]
fn a_private_ca_is_trusted_for_its_names_only() -> Result<()> {
    real_api_only!();
    let shop = Shop::start(Options {
        tls: true,
        ..Options::with(SHOP)
    })?;
    shop.trust_the_bed().assert_works()?;

    shop.tf.env("HAPROXY_FORGET_IF_UNREACHABLE", "true");
    let front = relay(&shop.bed, "127.0.0.2", "mode tcp")?;
    shop.tf
        .connect(format!("https://127.0.0.2:{}", front.port(1)));
    plan_error(
        &shop.tf,
        &[
            "is for another host",
            "127.0.0.2",
            "localhost",
            "Write `url` with a name",
        ],
    )?;
    shop.tf.connect(shop.bed.url());
    for ca in [
        String::new(),
        Authority::new()?.issue("other", 2090)?.intermediate,
    ] {
        shop.tf.env("HAPROXY_CA_CERTIFICATE", ca);
        plan_error(
            &shop.tf,
            &["an unknown CA signed it", "Set `ca_certificate`"],
        )?;
    }

    // This API asks for no client certificate, so one is no login here.
    let key = KeyPair::generate()?;
    shop.trust_the_bed()
        .present(&shop.bed.sign_client(&key)?, &key.serialize_pem());
    shop.tf.env("HAPROXY_USER", "").env("HAPROXY_PASSWORD", "");
    plan_error(
        &shop.tf,
        &[
            "although a client certificate is set",
            "`username`",
            "`tls_ca`",
        ],
    )?;
    Ok(())
}

#[test]
fn tls_mistakes_are_named() -> Result<()> {
    real_api_only!();
    let (plain, bed) = (
        Bed::start(Options::with(SHOP))?,
        Bed::start(Options {
            tls: true,
            ..Options::with(SHOP)
        })?,
    );
    let tf = workspace(&plain.url().replace("http:", "https:"))?;
    tf.write(LOOKUP)?;
    assert_contains(
        &failure(&tf, &["plan"])?,
        &["does not speak TLS", "http://"],
    );
    tf.connect(bed.url().replace("https:", "http:"));
    assert_contains(&failure(&tf, &["plan"])?, &["speaks TLS", "https://"]);
    tf.connect(bed.url());
    assert_contains(
        &failure(&tf, &["plan"])?,
        &["not trusted", "`ca_certificate`"],
    );
    tf.env("HAPROXY_CA_CERTIFICATE", "/etc/ca.pem");
    assert_contains(&failure(&tf, &["plan"])?, &["not its path"]);

    let pem = bed.ca_certificate().unwrap();
    for saved in [
        pem.clone(),
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        format!("Our CA:\n  {}thanks", pem.replace('\n', "\n  ")),
    ] {
        tf.env("HAPROXY_CA_CERTIFICATE", saved).apply()?;
    }
    tf.env("HAPROXY_CA_CERTIFICATE", "")
        .env("HAPROXY_INSECURE", "true");
    assert_contains(
        &tf.apply()?.text,
        &["Warning: The API's certificate is not verified"],
    );
    Ok(())
}

/// A shop that demands a client certificate, its URL, and a provider with no username or password.
fn guarded_shop() -> Result<(Shop, String)> {
    let options = Options {
        tls: true,
        ..Options::with(SHOP)
    };
    let mut shop = Shop::start(options.clone())?;
    let url = if shop.bed.api_version() >= (3, 4) {
        shop = Shop::start(Options {
            client_certificates: true,
            ..options
        })?;
        shop.bed.url()
    } else {
        guard_with_haproxy(&shop.bed)?
    };
    shop.trust_the_bed()
        .tf
        .connect(&url)
        .env("HAPROXY_USER", "")
        .env("HAPROXY_PASSWORD", "");
    Ok((shop, url))
}

/// With `tls_ca`, API 2.9.27 and 3.2.15 answer every request with 401. So HAProxy checks the
/// certificate, and logs in.
fn guard_with_haproxy(bed: &Bed) -> Result<String> {
    std::fs::copy(bed.dir().join("api.key"), bed.dir().join("api.crt.key"))?;
    let (dir, port, api) = (
        bed.dir().display(),
        bed.free_port(),
        bed.url().replace("https://", ""),
    );
    let login = BASE64_STANDARD.encode(format!("{}:{}", testbed::USER, testbed::PASSWORD));
    bed.api().edit_raw(|text| {
        format!(
            "{text}\nfrontend guard\n  bind 127.0.0.1:{port} ssl crt {dir}/api.crt ca-file {dir}/ca.crt verify required\n  \
             http-request set-header Authorization \"Basic {login}\"\n  default_backend api\n\n\
             backend api\n  server api {api} ssl verify none\n"
        )
    })?;
    Ok(format!("https://127.0.0.1:{port}"))
}

impl Shop {
    fn present(&self, certificate: &str, key: &str) -> &Self {
        self.tf
            .env("HAPROXY_CLIENT_CERTIFICATE", certificate)
            .env("HAPROXY_CLIENT_KEY", key);
        self
    }
}

#[test]
fn a_client_certificate_is_the_whole_login() -> Result<()> {
    real_api_only!();
    let ((shop, url), key) = (guarded_shop()?, KeyPair::generate()?);
    shop.present(&shop.bed.sign_client(&key)?, &key.serialize_pem())
        .assert_works()?;

    shop.tf.env("HAPROXY_FORGET_IF_UNREACHABLE", "true");
    let foreign = Authority::new()?.issue("client", 2090)?;
    plan_error(
        &shop.present(&foreign.chain(), &foreign.key).tf,
        &["refused the client certificate", "`tls_ca`"],
    )?;
    shop.present("", "").tf.connect(url);
    plan_error(
        &shop.tf,
        &["demands a client certificate", "`client_certificate`"],
    )?;
    Ok(())
}

#[test]
fn a_client_certificate_is_read_as_people_save_it() -> Result<()> {
    real_api_only!();
    let ec = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let ((shop, _), rsa) = (
        guarded_shop()?,
        KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?,
    );
    let (certificate, key, ca) = (
        shop.bed.sign_client(&ec)?,
        ec.serialize_pem(),
        shop.bed.ca_certificate().unwrap(),
    );
    let block = |label: &str, der: &[u8]| pem::encode(&Pem::new(label, der));
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, ec.serialized_der())?;
    // `openssl ecparam -genkey` writes the curve first.
    let sec1 = block("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")
        + &block("EC PRIVATE KEY", signer.private_key().as_der()?.as_ref());
    let both = |change: fn(&str) -> String| (change(&certificate), change(&key));
    let spellings = [
        both(|pem| format!("\u{feff}{}", pem.replace('\n', "\r\n"))),
        both(|pem| format!("Bag Attributes\n    friendlyName: ci\n{pem}\nRegards")),
        both(|pem| pem.replace('\n', " \n\n    ").trim_end().to_owned()),
        (format!("{key}{certificate}"), format!("{key}{certificate}")),
        (
            format!("{ca}{certificate}"),
            format!("{key}{}", ec.public_key_pem()),
        ),
        (certificate.clone(), sec1),
        (shop.bed.sign_client(&rsa)?, rsa.serialize_pem()),
        // PKCS#8 puts 26 bytes before an RSA key of this size.
        (
            shop.bed.sign_client(&rsa)?,
            block("RSA PRIVATE KEY", &rsa.serialized_der()[26..]),
        ),
    ];
    shop.present(&certificate, &key)
        .assert_works_with("provider \"haproxy\" {}")?;
    for (n, (certificate, key)) in spellings.iter().enumerate() {
        assert_eq!(
            shop.present(certificate, key)
                .tf
                .plan()
                .map_err(|error| error.context(n))?,
            [].into()
        );
    }

    let traditional = block("RSA PRIVATE KEY", &[7; 64]).replacen(
        "\r\n",
        "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00112233445566778899AABBCCDDEEFF\n\n",
        1,
    );
    let mistakes = [
        (
            &*certificate,
            key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"),
            "`client_key` is encrypted",
        ),
        (&certificate, traditional, "`client_key` is encrypted"),
        (&certificate, rsa.serialize_pem(), "does not match"),
        (&certificate, "key.pem".into(), "`client_key` holds no PEM"),
        (
            "client.pem",
            key.clone(),
            "`client_certificate` holds no PEM",
        ),
        (
            &block("CERTIFICATE", &as_version_1(&certificate)?),
            key.clone(),
            "X.509 version 1",
        ),
    ];
    for (certificate, key, phrase) in mistakes {
        let output = plan_error(&shop.present(certificate, &key).tf, &[phrase])?;
        assert!(
            !key.lines()
                .any(|line| line.len() == 64 && output.contains(line)),
            "{output}"
        );
    }
    Ok(())
}

/// The certificate with another version number, and so with a signature that no longer fits.
fn as_version_1(certificate: &str) -> Result<Vec<u8>> {
    let mut der = pem::parse(certificate)?.into_contents();
    let at = der
        .windows(5)
        .position(|bytes| bytes == [0xa0, 3, 2, 1, 2])
        .unwrap();
    der[at + 4] = 0;
    Ok(der)
}
