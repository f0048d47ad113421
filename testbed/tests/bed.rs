//! The bed does what tests rely on. Each test holds on every kind, which keeps the stand-in honest.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Bed, Machine, Options, http_get};

const SITE: &str = "frontend www from base\n  bind 127.0.0.1:{port}\n  default_backend shop\n\nbackend shop from base\n";

fn reloads_and_reports_failure(options: Options) -> Result<()> {
    let bed = Bed::start(options)?;
    let machine = Machine::start("one")?;
    let worker = bed.worker_pid()?;
    assert_eq!(http_get(bed.port(1), "/")?.0, 503);

    let server = format!(
        "backend shop from base\n  server one 127.0.0.1:{} weight 7",
        machine.port()
    );
    bed.api()
        .edit_raw(|text| text.replace("backend shop from base", &server))?;
    assert_eq!(http_get(bed.port(1), "/")?, (200, "one".to_owned()));
    assert_eq!(bed.servers("shop")?["one"]["weight"], "7");
    assert_eq!(bed.reloads()?, 1);
    assert_ne!(bed.worker_pid()?, worker);

    let taken = TcpListener::bind(("127.0.0.1", bed.free_port()))?;
    let clash = format!(
        "\nfrontend clash from base\n  bind {}\n",
        taken.local_addr()?
    );
    let error = bed
        .api()
        .edit_raw(|text| text + &clash)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("Reload failed") && error.contains("cannot bind socket"),
        "{error}"
    );
    assert!(!bed.file()?.contains("clash"));
    assert_eq!(bed.servers("shop")?.len(), 1);
    Ok(())
}

#[test]
fn reloads_with_a_runtime_socket() -> Result<()> {
    reloads_and_reports_failure(Options::with(SITE))
}

#[test]
fn reloads_without_a_runtime_socket() -> Result<()> {
    reloads_and_reports_failure(Options {
        runtime_socket: false,
        ..Options::with(SITE)
    })
}

#[test]
fn the_api_reaches_the_runtime_only_when_asked() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    for runtime_socket in [true, false] {
        let bed = Bed::start(Options {
            runtime_socket,
            ..Options::with("backend shop\n  server one 127.0.0.1:{port}")
        })?;
        let path = match bed.api_version() {
            (2, _) => "runtime/servers/one?backend=shop",
            _ => "runtime/backends/shop/servers/one",
        };
        let reply = bed.api().request("GET", path, None)?;
        assert_eq!(
            reply.status,
            if runtime_socket { 200 } else { 500 },
            "{reply:?}"
        );
        assert_eq!(
            bed.api()
                .get(&bed.api().children_path("backend", "shop", "servers", None))?[0]["name"],
            "one"
        );
    }
    Ok(())
}

#[test]
fn a_transaction_stages_sections_and_leaves_other_lines_alone() -> Result<()> {
    let bed = Bed::start(Options::with(
        "backend shop from base\n  timeout server 5s\n  server one 127.0.0.1:{port}",
    ))?;
    let api = bed.api();
    assert_eq!(
        api.get("configuration/backends/shop")?["server_timeout"],
        5000
    );
    assert_eq!(
        api.request("POST", "transactions?version=99", None)?.status,
        409
    );
    let started = api.request(
        "POST",
        &format!("transactions?version={}", api.version()?),
        None,
    )?;
    let started: Value = serde_json::from_str(&started.body)?;
    let id = started["id"].as_str().unwrap();

    let shop = json!({ "name": "shop", "from": "base", "balance": { "algorithm": "leastconn" } });
    let www = json!({ "name": "www", "from": "base", "default_backend": "shop", "maxconn": 9 });
    for (method, list, suffix, object) in [
        ("PUT", "backends", "/shop", &shop),
        ("POST", "frontends", "", &www),
    ] {
        let path = format!("configuration/{list}{suffix}?transaction_id={id}");
        assert_eq!(api.request(method, &path, Some(object))?.status, 202);
        assert_eq!(
            &api.get(&format!("configuration/{list}?transaction_id={id}"))?[0],
            object
        );
    }
    let staged = api
        .request(
            "GET",
            &format!("configuration/raw?transaction_id={id}"),
            None,
        )?
        .body;
    assert!(
        staged.contains("balance leastconn") && staged.contains("server one"),
        "{staged}"
    );
    assert_eq!(
        api.request("GET", "configuration/frontends/www", None)?
            .status,
        404
    );

    assert_eq!(api.open_transactions()?, 1);
    assert_eq!(
        api.request("DELETE", &format!("transactions/{id}"), None)?
            .status,
        204
    );
    assert_eq!(api.open_transactions()?, 0);
    Ok(())
}

#[test]
fn an_invalid_edit_is_refused_in_haproxys_words() -> Result<()> {
    let bed = Bed::start(Options::default())?;
    let edit = bed
        .api()
        .edit_raw(|text| text + "\nbackend shop\n  server one 127.0.0.1:1 track nope\n");
    let error = edit.unwrap_err().to_string();
    assert!(
        error.contains("transactionId=") && error.contains("unable to find required server"),
        "{error}"
    );
    assert_eq!(bed.reloads()?, 0);
    Ok(())
}

#[test]
fn a_file_that_does_not_start_is_reported_with_the_log() {
    let error = Bed::start(Options::with("backend shop\n  nonsense"))
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("unknown keyword 'nonsense'"), "{error}");
}

#[test]
fn the_api_restarts_and_everything_stops_with_the_bed() -> Result<()> {
    let bed = Bed::start(Options::with(SITE))?;
    bed.api().edit_raw(|text| text)?;
    let (api, version, port) = (bed.api().clone(), bed.api().version()?, bed.port(1));
    bed.stop_api()?;
    assert!(api.version().is_err());
    bed.start_api()?;
    assert_eq!(api.version()?, version);

    let mut client = TcpStream::connect(("127.0.0.1", port))?;
    client.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
    drop(bed);
    assert!(api.version().is_err());
    let end = std::io::Read::read(&mut client, &mut [0]).map_err(|error| error.kind());
    assert!(
        matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)),
        "the worker lives on: {end:?}"
    );
    Ok(())
}

#[test]
fn tls_has_a_listener_of_its_own() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    let bed = Bed::start(Options {
        tls: true,
        ..Options::default()
    })?;
    let port = bed
        .url()
        .strip_prefix("https://127.0.0.1:")
        .unwrap()
        .parse()?;
    let (status, body) = http_get(port, "/")?;
    assert!(status == 400 && body.contains("HTTPS"), "{status} {body}");
    assert!(bed.ca_certificate().unwrap().contains("BEGIN CERTIFICATE"));
    Ok(())
}
