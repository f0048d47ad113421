//! The files in `examples/`, applied as they are and judged by what clients see.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::storage::https;
use crate::support::*;

/// One root module of an example.
struct Root<'a> {
    bed: &'a Bed,
    tf: Workspace,
}

impl<'a> Root<'a> {
    fn new(bed: &'a Bed, folder: &str) -> Result<Self> {
        let root = Root {
            bed,
            tf: workspace(&bed.url())?,
        };
        root.tf
            .copy_from(testbed::repository().join("examples").join(folder))?;
        root.set("drain_timeout", "500ms");
        Ok(root)
    }

    fn set(&self, variable: &str, value: impl ToString) -> &Self {
        self.tf.env(format!("TF_VAR_{variable}"), value.to_string());
        self
    }

    /// Sets a variable to a free port, and gives that.
    fn port(&self, variable: &str) -> u16 {
        let port = self.bed.free_port();
        self.set(variable, port);
        port
    }

    /// Gives the number of reloads.
    fn apply(&self) -> Result<u64> {
        let before = self.bed.reloads()?;
        self.tf.apply()?;
        Ok(self.bed.reloads()? - before)
    }

    /// Nothing is left to plan, and a destroy goes through.
    fn finish(&self) -> Result<()> {
        assert_eq!(self.tf.plan()?, [].into());
        self.tf.destroy().map(drop)
    }

    /// As `finish`, for the last root on its bed.
    fn finish_last(&self, port: u16) -> Result<()> {
        self.finish()?;
        let file = self.bed.file()?;
        assert!(
            !file.contains("\nfrontend ") && !file.contains("\nbackend "),
            "{file}"
        );
        wait_until("the port closes", || {
            TcpStream::connect(("127.0.0.1", port)).is_err()
        });
        Ok(())
    }
}

fn at(port: u16) -> Value {
    json!({"address": "127.0.0.1", "port": port})
}

fn pool(machine: &Machine) -> Value {
    json!({"one": at(machine.port())})
}

/// How many of `count` requests the machine `name` answers. All must succeed.
fn answered_by(name: &str, port: u16, count: usize) -> usize {
    let replies = (0..count).map(|_| http_get(port, "/").unwrap());
    replies
        .inspect(|(status, _)| assert_eq!(*status, 200))
        .filter(|(_, body)| body == name)
        .count()
}

fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    Ok(stream)
}

#[test]
fn https() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let (bed, machine) = (Bed::start(Options::default())?, Machine::start("the site")?);
    let root = Root::new(&bed, "https")?;
    let (http, https) = (root.port("port"), root.port("https_port"));
    let renew = || -> Result<_> {
        let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        std::fs::write(root.tf.dir().join("chain.pem"), pair.cert.pem())?;
        std::fs::write(
            root.tf.dir().join("key.pem"),
            pair.signing_key.serialize_pem(),
        )?;
        Ok(pair.cert.der().clone())
    };
    let first = renew()?;
    root.set("servers", pool(&machine)).apply()?;
    let redirect = exchange(http, "/cart?item=1", &format!("Host: localhost:{http}\r\n"))?;
    assert_contains(
        &redirect,
        &[
            "HTTP/1.1 308",
            &format!("location: https://localhost:{https}/cart?item=1\r\n"),
        ],
    );
    assert_contains(&https::get(https, &first)?, &["HTTP/1.1 200", "the site"]);

    let second = renew()?;
    assert_eq!(root.apply()?, u64::from(bed.api_version() < (3, 2)));
    assert_contains(&https::get(https, &second)?, &["the site"]);
    assert!(https::get(https, &first).is_err());
    assert!(
        !std::fs::read_to_string(root.tf.dir().join("terraform.tfstate"))?.contains("PRIVATE KEY")
    );
    root.finish_last(https)
}

#[test]
fn production_edge() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let bed = Bed::start(Options::default())?;
    let (shop, api) = (Machine::start("the shop")?, Machine::start("the api")?);
    let root = Root::new(&bed, "production-edge")?;
    let [http, https, metrics] = ["port", "https_port", "metrics_port"].map(|it| root.port(it));
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    std::fs::write(root.tf.dir().join("chain.pem"), pair.cert.pem())?;
    std::fs::write(
        root.tf.dir().join("key.pem"),
        pair.signing_key.serialize_pem(),
    )?;
    let services = |shop_hosts: &[&str]| {
        json!({
            "shop": {"hosts": shop_hosts, "servers": pool(&shop)},
            "api": {"hosts": ["api.test"], "servers": pool(&api)},
        })
    };
    root.set("services", services(&["shop.test"]));
    root.set("staff_password", "secret")
        .set("logins_per_minute", 2)
        .apply()?;

    let get = |host: &str, path: &str, headers: &str| -> Result<String> {
        let mut stream = https::connect(https, "localhost", pair.cert.der())?;
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}Connection: close\r\n\r\n"
        )?;
        let mut reply = Vec::new();
        std::io::Read::read_to_end(&mut stream, &mut reply)?;
        Ok(String::from_utf8_lossy(&reply).into_owned())
    };
    let login = "Authorization: Basic b3BzOnNlY3JldA==\r\n";
    let moved = format!("location: https://shop.test:{https}/cart");
    assert_contains(
        &exchange(http, "/cart", "Host: shop.test\r\n")?,
        &[" 308", &moved],
    );
    assert_contains(
        &get("Shop.test", "/", "")?,
        &["the shop", "max-age=31536000; include"],
    );
    assert_contains(&get("api.test", "/", "")?, &["the api"]);
    assert_contains(
        &get("api.test", "/", "Accept-Encoding: gzip\r\n")?,
        &["encoding: gzip"],
    );
    assert_contains(&get("store.test", "/", "")?, &[" 503", "back shortly"]);
    assert_contains(&get("shop.test", "/admin", "")?, &[" 401"]);
    assert_contains(&get("shop.test", "/admin", login)?, &["the shop"]);
    for status in [" 200", " 200", " 429"] {
        assert_contains(&get("shop.test", "/login", "")?, &[status]);
    }
    assert_eq!(
        [
            http_get(metrics, "/alive")?.0,
            http_get(metrics, "/stats")?.0
        ],
        [200, 401]
    );
    assert_contains(&exchange(metrics, "/stats;csv", login)?, &["\nshop,one,"]);

    root.set("services", services(&["shop.test", "store.test"]));
    assert_eq!(root.apply()?, 0);
    assert_contains(&get("store.test", "/", "")?, &["the shop"]);
    root.set("blocked_networks", json!(["127.0.0.0/8"]))
        .apply()?;
    assert_contains(&get("shop.test", "/", "")?, &[" 403"]);
    root.finish_last(https)
}

#[test]
fn shared_frontend() -> Result<()> {
    real_api_only!();
    let bed = Bed::start(Options::default())?;
    let root = |name| Root::new(&bed, &format!("shared-frontend/{name}"));
    let (platform, shop, blog) = (root("platform")?, root("shop")?, root("blog")?);
    let machines = [Machine::start("the shop")?, Machine::start("the blog")?];
    let port = platform.port("port");
    platform.apply()?;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| shop.set("servers", pool(&machines[0])).apply());
        blog.set("servers", pool(&machines[1]))
            .apply()
            .and(other.join().unwrap())
    })?;
    let visit = |team: &str| exchange(port, "/", &format!("Host: {team}.example.com:{port}\r\n"));
    assert_contains(&visit("shop")?, &["the shop"]);
    assert_contains(&visit("blog")?, &["the blog"]);
    assert_contains(&visit("nobody")?, &["HTTP/1.1 503"]);
    assert_eq!(platform.tf.plan()?, [].into());

    shop.finish()?;
    assert_contains(&visit("shop")?, &["HTTP/1.1 503"]);
    assert_contains(&visit("blog")?, &["the blog"]);
    blog.finish()?;
    platform.finish_last(port)
}

#[test]
fn canary() -> Result<()> {
    real_api_only!();
    let (bed, stable, canary) = (
        Bed::start(Options::default())?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let root = Root::new(&bed, "canary")?;
    let port = root.port("port");
    root.set("stable", at(stable.port()))
        .set("canary", at(canary.port()))
        .apply()?;
    let share = answered_by("new", port, 200);
    assert!(share.abs_diff(20) <= 4, "{share} of 200");
    // A new weight takes effect within the round that is under way.
    for (percent, leeway) in [(50, 10), (0, 0)] {
        assert_eq!(root.set("canary_percent", percent).apply()?, 0);
        let share = answered_by("new", port, 400) / 4;
        assert!(
            share.abs_diff(percent) <= leeway,
            "{share}% in place of {percent}%"
        );
    }
    root.finish_last(port)
}

#[test]
fn blue_green() -> Result<()> {
    real_api_only!();
    let (bed, blue, green) = (
        Bed::start(Options::default())?,
        Machine::start("blue")?,
        Machine::start("green")?,
    );
    let root = Root::new(&bed, "blue-green")?;
    let port = root.port("port");
    root.set("blue", pool(&blue))
        .set("green", pool(&green))
        .apply()?;
    assert_eq!(answered_by("blue", port, 10), 10);

    let load = Load::start(port, &["/", "/slow?ms=200"], 3);
    for colour in ["green", "blue"] {
        assert_eq!(root.set("live", colour).apply()?, 0);
        assert_eq!(answered_by(colour, port, 10), 10);
    }
    let report = load.stop();
    assert!(report.ok > 0 && report.failed.is_empty(), "{report:?}");
    root.finish_last(port)
}

/// Starts server `id` of a group. It gives its role as Redis does, and answers any other line with
/// its id.
fn start_database(id: usize, primary: &Arc<AtomicUsize>) -> Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", 0))?;
    let (port, primary) = (listener.local_addr()?.port(), Arc::clone(primary));
    let serve = move |stream: TcpStream| -> Result<()> {
        for line in BufReader::new(&stream).lines() {
            let reply = match line?.as_str() {
                "INFO replication" if primary.load(Ordering::SeqCst) == id => {
                    "role:master\r\n".to_owned()
                }
                "INFO replication" => "role:slave\r\n".to_owned(),
                _ => format!("{id}\n"),
            };
            (&stream).write_all(reply.as_bytes())?;
        }
        Ok(())
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    Ok(port)
}

/// The id of the database at the other end, unless the connection has been closed.
fn database_id(mut stream: &TcpStream) -> Option<usize> {
    stream.write_all(b"PING\r\n").ok()?;
    BufReader::new(stream).lines().next()?.ok()?.parse().ok()
}

#[test]
fn database() -> Result<()> {
    real_api_only!();
    let (bed, primary) = (
        Bed::start(Options::default())?,
        Arc::new(AtomicUsize::new(0)),
    );
    let root = Root::new(&bed, "database")?;
    let port = root.port("port");
    let servers =
        json!({"db0": at(start_database(0, &primary)?), "db1": at(start_database(1, &primary)?)});
    root.set("servers", servers)
        .set("check_interval", "300ms")
        .apply()?;
    let follows = |id: usize| {
        wait_until("only the primary is up", || {
            let servers = bed.servers("redis").unwrap();
            servers[&format!("db{id}")]["status"] == "UP"
                && servers[&format!("db{}", 1 - id)]["status"] == "DOWN"
        });
        (0..6).for_each(|_| assert_eq!(database_id(&connect(port).unwrap()), Some(id)));
    };
    follows(0);
    let pooled = connect(port)?;
    assert_eq!(database_id(&pooled), Some(0));

    primary.store(1, Ordering::SeqCst);
    follows(1);
    assert_eq!(database_id(&pooled), None);
    root.finish_last(port)
}

#[test]
fn rate_limit() -> Result<()> {
    real_api_only!();
    let (bed, machine) = (Bed::start(Options::default())?, Machine::start("api")?);
    let root = Root::new(&bed, "rate-limit")?;
    let port = root.port("port");
    root.set("servers", pool(&machine)).apply()?;
    let statuses = |count| {
        (0..count)
            .map(|_| http_get(port, "/").unwrap().0)
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses(63), [[200; 60].as_slice(), &[429; 3]].concat());
    assert_eq!(machine.requests(), 60);

    assert_eq!(root.set("requests_per_minute", 2).apply()?, 1);
    assert_eq!(statuses(3), [200, 200, 429]);
    root.finish_last(port)
}

#[test]
fn templated_edge() -> Result<()> {
    real_api_only!();
    let bed = Bed::start(Options::default())?;
    let [shop, blog] = [Machine::start("the shop")?, Machine::start("the blog")?];
    let root = Root::new(&bed, "templated-edge")?;
    root.tf.init()?;
    let port = root.port("port");
    root.set("shop_port", shop.port())
        .set("blog_port", blog.port());
    root.set("staff_password", "left:right");
    let output = root.tf.apply()?.text;
    assert!(!output.contains("left:right"), "{output}");
    let ask = |host: &str, path: &str, headers: &str| {
        let mut stream = connect(port)?;
        write!(
            stream,
            "GET {path} HTTP/1.0\r\nHost: {host}\r\n{headers}\r\n"
        )?;
        Ok::<_, anyhow::Error>(std::io::read_to_string(stream)?)
    };
    assert_contains(&ask("shop.example.com", "/", "")?, &["the shop"]);
    assert_contains(&ask("blog.example.com", "/", "")?, &["the blog"]);
    assert_contains(&ask("other.example.com", "/", "")?, &["404"]);
    let refusal = ask("shop.example.com", "/admin", "")?;
    assert_contains(&refusal, &["401", "realm=\"Staff only\""]);
    // This is staff:left:right.
    let login = "Authorization: Basic c3RhZmY6bGVmdDpyaWdodA==\r\n";
    assert_contains(&ask("shop.example.com", "/admin", login)?, &["the shop"]);

    // The template changes, and the modules' servers stay.
    assert_eq!(root.set("requests_per_minute", 2).apply()?, 1);
    assert_contains(&ask("blog.example.com", "/", "")?, &["the blog"]);
    ask("blog.example.com", "/", "")?;
    assert_contains(&ask("blog.example.com", "/", "")?, &["429"]);
    root.finish_last(port)
}
