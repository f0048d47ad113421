//! HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

use testbed::{ForwardProxy, NOT_LOOPBACK};

use super::*;

/// A shop whose URL the proxy variables apply to, a proxy, and the variable that names it.
fn behind_proxy(tls: bool) -> Result<(Shop, ForwardProxy, &'static str)> {
    let (shop, proxy) = (
        Shop::start(Options {
            tls,
            ..Options::with(SHOP)
        })?,
        ForwardProxy::start("me:hunter2/@")?,
    );
    let variable = if tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    shop.tf
        .connect(shop.bed.url().replace("127.0.0.1", NOT_LOOPBACK))
        .env(
            "HAPROXY_CA_CERTIFICATE",
            shop.bed.ca_certificate().unwrap_or_default(),
        )
        .env(variable, with_login(&proxy.url(), "me:hunter2%2F%40"));
    Ok((shop, proxy, variable))
}

fn with_login(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
}

#[test]
fn a_proxy_carries_all_but_loopback_and_exceptions() -> Result<()> {
    real_api_only!();
    for tls in [true, false] {
        let (shop, proxy, _) = behind_proxy(tls)?;
        shop.tf.env("NO_PROXY", "example.com");
        shop.assert_works()?;
        assert!(proxy.take_requests() > 0);

        shop.tf
            .env("NO_PROXY", format!("example.com, {NOT_LOOPBACK}"));
        shop.assert_works()?;
        shop.tf.env("NO_PROXY", "").connect(shop.bed.url());
        assert_eq!((shop.tf.plan()?, proxy.take_requests()), ([].into(), 0));
    }
    Ok(())
}

#[test]
fn a_failing_proxy_is_named_and_nothing_is_forgotten() -> Result<()> {
    real_api_only!();
    for tls in [true, false] {
        let (shop, proxy, variable) = behind_proxy(tls)?;
        shop.assert_works()?;
        shop.tf
            .write("provider \"haproxy\" { request_timeout = \"2s\" }")?;
        shop.tf
            .env("HAPROXY_FORGET_IF_UNREACHABLE", "true")
            .env("TF_LOG_PROVIDER", "trace");
        let assert_blamed = |url: &str, login: &str, phrases: &[&str]| -> Result<()> {
            let output = failure(
                shop.tf.env(variable, with_login(url, login)),
                &["destroy", "-auto-approve"],
            )?;
            assert_contains(&output, &[phrases, &[variable, "NO_PROXY"]].concat());
            assert!(!output.contains("hunter2"), "{output}");
            assert_eq!(shop.tf.state()?.len(), 1);
            Ok(())
        };
        let (url, login) = (proxy.url(), "me:hunter2%2F%40");
        let named = format!("The proxy {url} ({variable})");
        assert_blamed(&url, "me:hunter2", &[&named, "HTTP 407"])?;
        assert_blamed(&url, "me:hunter2/@", &["cannot be used", "percent-encoded"])?;
        assert_blamed(
            &url.replace("http:", "https:"),
            login,
            &["The proxy https://", "failed"],
        )?;

        let silent = Proxy::start(&url)?;
        silent.set_fault(|_| Some(Fault::Stall));
        assert_blamed(
            &silent.url(),
            login,
            &["Nothing came back through the proxy", &silent.url()],
        )?;

        shop.bed.stop_api()?;
        assert_blamed(
            &url,
            login,
            &[
                &named,
                if tls {
                    "could not connect to the API"
                } else {
                    "HTTP 502"
                },
            ],
        )?;
        proxy.stop();
        assert_blamed(&url, login, &[&named, "Connection refused"])?;

        // Asked directly, the API is seen to be gone.
        assert_contains(
            &shop.tf.env("NO_PROXY", "*").destroy()?.text,
            &["does not answer", "1 destroyed"],
        );
    }
    Ok(())
}
