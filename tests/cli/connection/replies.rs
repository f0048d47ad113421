//! Replies that no Data Plane API gives: redirects, and bodies without end.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use testbed::{Mock, Output};

use super::*;

const MIB: usize = 1 << 20;

/// Each instance sends a request of its own.
const THIRTY_READS: &str = "data \"haproxy_configuration\" \"x\" { count = 30 }\n";

/// Passes for an API when asked for its version, and leaves every other reply to `answer`.
fn impostor(answer: impl Fn(&mut dyn Write) -> Result<()> + Send + Sync + 'static) -> Result<Mock> {
    Mock::start(move |target, out| {
        if target != "/v3/info" {
            return answer(out);
        }
        let body = json!({"api": {"version": "v3.2.0"}}).to_string();
        Ok(write!(
            out,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )?)
    })
}

/// How many requests were for something else than the version.
fn fetches(mock: &Mock) -> usize {
    mock.requests()
        .iter()
        .filter(|target| *target != "/v3/info")
        .count()
}

/// Announces a body and sends none of it, until the provider hangs up.
fn announce(out: &mut dyn Write, length: usize) -> Result<()> {
    write!(out, "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n")?;
    loop {
        // Only a write shows that the other side has gone.
        std::thread::sleep(std::time::Duration::from_millis(200));
        out.write_all(b" ")?;
    }
}

/// Sends chunks until the provider hangs up. It does end, so that a provider with no limit spares
/// the machine.
fn flood(out: &mut dyn Write, status: u16) -> Result<()> {
    write!(
        out,
        "HTTP/1.1 {status} Flood\r\ntransfer-encoding: chunked\r\n\r\n"
    )?;
    let chunk = format!("{MIB:x}\r\n{}\r\n", "#".repeat(MIB));
    Ok((0..300).try_for_each(|_| out.write_all(chunk.as_bytes()))?)
}

/// Applies `hcl`, which must fail for the size of a reply while the provider stays under
/// `most_mib`.
fn assert_too_large(mock: &Mock, hcl: &str, most_mib: u64) -> Result<()> {
    let tf = workspace(&mock.url())?;
    tf.skip_plan_check();
    tf.write(format!(
        "provider \"haproxy\" {{ request_timeout = \"2m\" }}\n{hcl}"
    ))?;
    let cli = tf
        .command(&["apply", "-auto-approve"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (output, usage) =
        testbed::usage::during(cli.id(), &provider_binary().canonicalize()?, || {
            cli.wait_with_output()
        });
    let output = Output::from(output?);
    assert_eq!(output.code, 1, "{}", output.text);
    assert_contains(
        &output.text,
        &["larger than the limit of 128 MiB", "Check that `url`"],
    );
    match usage.map(|usage| usage.memory) {
        Some(bytes) => assert!(
            bytes >> 20 < most_mib,
            "the provider held {} MiB",
            bytes >> 20
        ),
        None => testbed::skip("the provider's peak memory cannot be read here"),
    }
    Ok(())
}

#[test]
fn a_reply_that_is_announced_as_too_large_is_not_read() -> Result<()> {
    assert_too_large(
        &impostor(|out| announce(out, 128 * MIB + 1))?,
        THIRTY_READS,
        64,
    )
}

#[test]
fn ten_endless_replies_at_once_share_the_limit() -> Result<()> {
    let arrived = Arc::new(AtomicUsize::new(0));
    let mock = impostor(move |out| {
        arrived.fetch_add(1, Ordering::SeqCst);
        wait_until("ten reads are under way", || {
            arrived.load(Ordering::SeqCst) >= 10
        });
        flood(out, 200)
    })?;
    assert_too_large(&mock, THIRTY_READS, 256)?;
    assert_eq!(fetches(&mock), 10);
    Ok(())
}

#[test]
fn an_endless_reply_is_not_fetched_again() -> Result<()> {
    // An apply tries again after any other 503.
    let mock = impostor(|out| flood(out, 503))?;
    assert_too_large(&mock, &servers("s", 30, ""), 192)?;
    // The file, the statistics, the worker and the reloads are each asked for at the start.
    let mut targets = mock.requests();
    targets.retain(|target| target != "/v3/info");
    let distinct = std::collections::BTreeSet::from_iter(&targets);
    assert_eq!(distinct.len(), targets.len(), "{targets:?}");
    Ok(())
}

#[test]
fn a_reply_that_never_ends_is_still_an_answer() -> Result<()> {
    let (shop, mock) = (
        Shop::start(Options::with(SHOP))?,
        impostor(|out| announce(out, MIB))?,
    );
    shop.assert_works()?;
    shop.tf.write(
        "provider \"haproxy\" {\n request_timeout = \"2s\"\n forget_if_unreachable = true\n}",
    )?;
    plan_error(
        shop.tf.connect(mock.url()),
        &["did not end within 2s", "`request_timeout`"],
    )
    .map(drop)
}

#[test]
fn a_login_never_follows_a_redirect() -> Result<()> {
    let elsewhere = Mock::start(|_, _| Ok(()))?;
    for status in [301, 302, 303, 307, 308] {
        let location = format!("{}/login?token=hunter2", elsewhere.url());
        let redirect = move |out: &mut dyn Write| {
            Ok(write!(
                out,
                "HTTP/1.1 {status} Go\r\nlocation: {location}\r\nconnection: close\r\n\r\n"
            )?)
        };
        // At the first request, or only once it has passed for an API.
        let mock = if status % 2 == 0 {
            impostor(redirect)?
        } else {
            Mock::start(move |_, out| redirect(out))?
        };
        let tf = workspace(&mock.url())?;
        tf.write(server("a", 9, ""))?;
        let output = failure(&tf, &["apply", "-auto-approve"])?;
        assert_contains(
            &output,
            &[
                &format!("redirects to {}/login (HTTP {status})", elsewhere.url()),
                "set `url`",
            ],
        );
        assert!(!output.contains("hunter2"), "{output}");
    }
    assert_eq!(elsewhere.requests(), [""; 0]);
    Ok(())
}
