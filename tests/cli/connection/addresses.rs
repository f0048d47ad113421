//! A unix socket, IPv6 and a path prefix.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use testbed::ForwardProxy;

use super::*;

#[test]
fn a_unix_socket_is_used_whatever_the_proxy_variables_say() -> Result<()> {
    real_api_only!();
    let (shop, proxy) = (
        Shop::start(Options {
            unix_socket: true,
            ..Options::with(SHOP)
        })?,
        ForwardProxy::start("a:b")?,
    );
    for variable in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
        shop.tf.env(variable, proxy.url());
    }
    shop.assert_works()?;
    assert_eq!(proxy.take_requests(), 0);

    let url = |name: &str| format!("unix://{}/{name}", shop.bed.dir().display());
    drop(UnixListener::bind(shop.bed.dir().join("stale.sock"))?);
    plan_error(
        shop.tf.connect(url("stale.sock")),
        &["connection was refused", "its socket"],
    )?;
    plan_error(
        shop.tf.connect(url("missing.sock")),
        &["missing.sock: There is no socket", "`socket_path`"],
    )?;

    // A socket that cannot be opened is no sign that the balancer is gone.
    shop.tf.env("HAPROXY_FORGET_IF_UNREACHABLE", "true");
    plan_error(
        shop.tf.connect(url("haproxy.cfg/api.sock")),
        &["socket cannot be opened", "Check the path"],
    )?;
    assert_contains(
        &shop.tf.connect(url("missing.sock")).destroy()?.text,
        &["does not answer", "1 destroyed"],
    );
    Ok(())
}

#[test]
fn an_ipv6_address_works_with_and_without_tls() -> Result<()> {
    real_api_only!();
    if TcpListener::bind("[::1]:0").is_err() {
        testbed::skip("this machine has no ::1");
        return Ok(());
    }
    for tls in [false, true] {
        let shop = Shop::start(Options {
            ipv6: true,
            tls,
            ..Options::with(SHOP)
        })?;
        assert_contains(&shop.bed.url(), &["://[::1]:"]);
        shop.tf.env(
            "HAPROXY_CA_CERTIFICATE",
            shop.bed.ca_certificate().unwrap_or_default(),
        );
        shop.assert_works()?;
    }
    Ok(())
}

#[test]
fn a_path_prefix_is_kept_behind_a_reverse_proxy() -> Result<()> {
    let shop = Shop::start(Options::with(SHOP))?;
    let rules = "http-request deny deny_status 404 unless { path_beg /lb/one/ }\n  http-request replace-path /lb/one(.*) \\1";
    let front = relay(&shop.bed, "127.0.0.1", rules)?;
    let url = |path: &str| format!("http://127.0.0.1:{}{path}", front.port(1));
    for path in ["/lb/one", "/lb/one/v3/"] {
        shop.tf.connect(url(path));
        shop.assert_works()?;
    }
    plan_error(
        shop.tf.connect(url("/lb")),
        &["not a Data Plane API", "the path in `url`"],
    )
    .map(drop)
}
