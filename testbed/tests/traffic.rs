//! Machines, load and the fault proxy.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Fault, Load, Machine, Proxy, http_get};

fn in_front_of(machine: &Machine) -> Result<(Proxy, u16)> {
    let proxy = Proxy::start(format!("http://127.0.0.1:{}", machine.port()))?;
    let port = proxy.url().rsplit(':').next().unwrap().parse()?;
    Ok((proxy, port))
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "timed out");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_proxy_records_delays_and_answers() -> Result<()> {
    let machine = Machine::start("origin")?;
    let (proxy, port) = in_front_of(&machine)?;
    proxy.set_delay(Duration::from_millis(50));
    let busy = Fault::Answer {
        status: 503,
        content_type: "text/html",
        body: "busy".to_owned(),
    };
    proxy.set_fault(move |seen| (seen.target == "/busy").then(|| busy.clone()));

    let start = Instant::now();
    assert_eq!(http_get(port, "/a?b=c")?, (200, "origin".to_owned()));
    assert!(start.elapsed() >= Duration::from_millis(50));
    assert_eq!(http_get(port, "/busy")?, (503, "busy".to_owned()));
    let seen: Vec<_> = proxy
        .requests()
        .into_iter()
        .map(|seen| (seen.target, seen.status))
        .collect();
    assert_eq!(
        seen,
        [
            ("/a?b=c".to_owned(), Some(200)),
            ("/busy".to_owned(), Some(503))
        ]
    );
    assert_eq!(machine.requests(), 1);
    Ok(())
}

#[test]
fn faults_differ_in_what_is_forwarded_and_what_comes_back() -> Result<()> {
    for (fault, forwarded, stalls, body) in [
        (Fault::Stall, 0, true, None),
        (Fault::StallReply, 1, true, None),
        (Fault::LoseRequest, 0, false, None),
        (Fault::LoseReply, 1, false, None),
        (Fault::CutReply, 1, false, Some("ori")),
    ] {
        let machine = Machine::start("origin")?;
        let (proxy, port) = in_front_of(&machine)?;
        let injected = fault.clone();
        proxy.set_fault(move |_| Some(injected.clone()));
        let mut client = TcpStream::connect(("127.0.0.1", port))?;
        client.set_read_timeout(Some(Duration::from_millis(if stalls {
            200
        } else {
            20_000
        })))?;
        client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n")?;
        wait_until(|| machine.requests() >= forwarded);

        let mut reply = String::new();
        let end = client.read_to_string(&mut reply);
        assert_eq!(
            end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            stalls,
            "{fault:?}"
        );
        assert_eq!(
            reply.split_once("\r\n\r\n").map(|(_, body)| body),
            body,
            "{fault:?}"
        );
        assert_eq!(machine.requests(), forwarded, "{fault:?}");
    }
    Ok(())
}

#[test]
fn stopping_a_machine_fails_the_request_in_flight() -> Result<()> {
    let machine = Machine::start("origin")?;
    let load = Load::start(machine.port(), &["/", "/slow?ms=20000"], 1);
    wait_until(|| machine.requests() == 2);
    machine.stop();
    let report = load.stop();
    assert_eq!(report.ok, 1);
    assert!(report.failed[0].starts_with("/slow"), "{report:?}");
    Ok(())
}
