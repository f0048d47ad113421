//! Import ids, stored states and msgpack. The input is a resource's type, a line break, and one of
//! those three.

#![no_main]

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;

use fuzz::msgpack;
use terraform_provider_haproxy::plugin::{Diagnostics, Instance, Provider, Value};
use terraform_provider_haproxy::provider::HaproxyProvider;
use tokio::runtime::Runtime;

const FILE: &str = "# _version=1\nfrontend f\n  bind :80 name a\n  acl a path /\n  http-request deny if a\n\
                    backend b\n  server a h:1 check\n  server a2 h:2\n";

/// An API that can only be read, and that has little but the file.
fn serve(mut stream: TcpStream) {
    let mut lines = BufReader::new(stream.try_clone().unwrap())
        .lines()
        .map_while(Result::ok);
    while let Some(request) = lines.next() {
        lines.find(String::is_empty);
        let path = request.split([' ', '?']).nth(1).unwrap();
        assert!(
            path == "/v3/info" || path.starts_with("/v3/services/haproxy/"),
            "{request}"
        );
        assert!(request.starts_with("GET "), "{request}");
        let (status, body) = match path.rsplit('/').next().unwrap() {
            "info" => (200, r#"{"api":{"version":"v3.2.0"}}"#),
            "raw" => (200, FILE),
            "version" => (200, "1"),
            "global" => (200, r#"{"maxconn":10}"#),
            "backends" => (200, r#"[{"name":"b","balance":{"algorithm":"first"}}]"#),
            "frontends" => (200, r#"[{"name":"f","mode":"http"}]"#),
            "acls" => (200, r#"[{"acl_name":"a","criterion":"path","value":"/"}]"#),
            _ => (404, r#"{"code":404,"message":"missing"}"#),
        };
        let head = format!(
            "HTTP/1.1 {status} \r\nConfiguration-Version: 1\r\nContent-Length: {}",
            body.len()
        );
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
    }
}

static PROVIDER: LazyLock<(Runtime, HaproxyProvider)> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(|| serve(stream));
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let (provider, mut report) = (HaproxyProvider::default(), Diagnostics::default());
    let config = Value::from_iter([
        ("url", url.into()),
        ("username", "u".into()),
        ("password", "p".into()),
    ]);
    runtime.block_on(async { provider.configure(&config, &mut report) });
    assert!(!report.has_errors());
    (runtime, provider)
});

async fn check_import(provider: &HaproxyProvider, name: &str, id: &str) {
    let mut report = Diagnostics::default();
    let imported = provider.import(name, id, &mut report).await;
    assert_eq!(imported.state.is_null(), report.has_errors(), "{report:?}");
}

/// The calls that follow an upgrade. With no private state, the value counts as the old provider's.
async fn check_state(provider: &HaproxyProvider, name: &str, stored: &Value) {
    let upgrade = |value: &Value| {
        msgpack::encode(value, &provider.schemas().resources[name].attributes).unwrap()
    };
    let bytes = upgrade(stored);
    let state = msgpack::decode(&bytes).unwrap();
    assert_eq!(upgrade(&state), bytes);

    let report = &mut Diagnostics::default();
    provider.validate_resource(name, &state, report);
    let prior = provider
        .read(
            name,
            Instance {
                state: state.clone(),
                private: Vec::new(),
            },
            report,
        )
        .await;
    provider
        .plan(name, &prior, &state, state.clone(), report)
        .await;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (runtime, provider) = &*PROVIDER;
    let [name, rest] = input.splitn(2, |byte| *byte == b'\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let name = String::from_utf8_lossy(name);
    if !provider.schemas().resources.contains_key(&*name) {
        return;
    }
    let json = serde_json::from_slice::<serde_json::Value>(rest).map(Value::from);
    match (
        json.or_else(|_| msgpack::decode(rest)),
        str::from_utf8(rest),
    ) {
        (Ok(stored @ Value::Object(_)), _) => {
            runtime.block_on(check_state(provider, &name, &stored))
        }
        (_, Ok(id)) => runtime.block_on(check_import(provider, &name, id)),
        _ => {}
    }
});
