//! No request is lost when servers go or move.

use std::sync::mpsc;
use std::time::Duration;

use crate::support::*;

/// Replaces every server under load, and stops the old machines the moment the apply returns.
fn replace_under_load(hcl: impl Fn(&str, &[Machine]) -> String) -> Result<()> {
    let site = Site::start(SHOP)?;
    let machines = |name| {
        (0..3)
            .map(|_| Machine::start(name))
            .collect::<Result<Vec<_>>>()
    };
    let (old, new) = (machines("old")?, machines("new")?);
    site.apply(hcl("old", &old))?;
    let loads = [
        Load::start(site.bed.port(1), &["/"], 1),
        Load::start(site.bed.port(1), &["/slow?ms=2000"], 4),
    ];
    wait_until("every old machine has traffic", || {
        old.iter().all(|machine| machine.requests() > 0)
    });

    let output = site.apply(hcl("new", &new))?;
    old.iter().for_each(Machine::stop);
    std::thread::sleep(Duration::from_millis(300));
    for report in loads.map(Load::stop) {
        assert!(
            report.failed.is_empty() && report.ok > 0,
            "{:?}",
            report.failed
        );
    }
    assert!(!output.contains("Warning"), "{output}");
    assert_eq!(
        (site.visit()?.trim(), site.running("shop")?.len()),
        ("new", 3)
    );
    Ok(())
}

const SETTINGS: &str = "parent_name = \"shop\"\n drain_timeout = \"4s\"";

fn ports(machines: &[Machine]) -> String {
    format!(
        "{:?}",
        machines.iter().map(Machine::port).collect::<Vec<_>>()
    )
}

fn singles(prefix: &str, machines: &[Machine]) -> String {
    format!(
        r#"resource "haproxy_server" "web" {{
             count   = 3
             name    = "{prefix}${{count.index}}"
             address = "127.0.0.1"
             port    = {}[count.index]
             check   = true
             inter   = 200
             {SETTINGS}
             lifecycle {{ create_before_destroy = true }}
           }}"#,
        ports(machines)
    )
}

#[test]
fn with_create_before_destroy() -> Result<()> {
    real_api_only!();
    replace_under_load(singles)
}

#[test]
fn with_addresses_changed_in_place() -> Result<()> {
    real_api_only!();
    replace_under_load(|_, machines| singles("web", machines))
}

#[test]
fn with_a_pool() -> Result<()> {
    real_api_only!();
    replace_under_load(|prefix, machines| {
        format!(
            r#"resource "haproxy_servers" "web" {{
                 servers = {{ for n, port in {} : "{prefix}${{n}}" => {{ address = "127.0.0.1", port = port, check = true }} }}
                 options = {{ inter = 200, on_marked_down = "shutdown-sessions" }}
                 {SETTINGS}
               }}"#,
            ports(machines)
        )
    })
}

type Request = std::thread::JoinHandle<Result<(u16, String)>>;

/// A site with one server that is in the middle of a request of `ms`, and that request.
fn busy(drain_timeout: &str, ms: u32) -> Result<(Site, Machine, Request)> {
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    site.apply(server(
        "a",
        machine.port(),
        &format!("drain_timeout = \"{drain_timeout}\""),
    ))?;
    let port = site.bed.port(1);
    let request = std::thread::spawn(move || http_get(port, &format!("/slow?ms={ms}")));
    wait_until("the request arrives", || {
        site.stat("a", "scur").unwrap() == "1"
    });
    Ok((site, machine, request))
}

#[test]
fn another_clients_reload_neither_clears_the_drain_nor_ends_the_wait() -> Result<()> {
    real_api_only!();
    let (site, machine, request) = busy("9s", 7000)?;
    let destroy = spawn(&site.tf, &["destroy", "-auto-approve"])?;
    wait_until("it drains", || site.stat("a", "weight").unwrap() == "0");
    site.replace_in_file("roundrobin", "leastconn")?;
    assert_eq!(
        [site.stat("a", "weight")?, site.stat("a", "scur")?],
        ["0", "0"]
    );
    assert!(destroy.wait_with_output()?.status.success());
    machine.stop();
    assert_eq!(request.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn a_request_that_only_the_old_worker_has_is_waited_for() -> Result<()> {
    real_api_only!();
    let (site, machine, request) = busy("8s", 6000)?;
    // Holds back the first two questions about the worker.
    let ((ask, asked), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    site.proxy.set_fault(move |seen| {
        if seen.target.contains("runtime/info") && ask.send(()).is_ok() {
            resumed.recv().ok();
        }
        None
    });
    let (destroy, other) = (
        spawn(&site.tf, &["destroy", "-auto-approve"])?,
        Machine::start("other")?,
    );
    asked.recv_timeout(Duration::from_secs(60))?;
    // The new worker gives the server nothing, and the backend's first request comes only in a
    // moment.
    let first = format!(
        "balance first\n  server other 127.0.0.1:{} id 1",
        other.port()
    );
    site.replace_in_file("balance roundrobin", &first)?;
    resume.send(())?;
    asked.recv_timeout(Duration::from_secs(60))?;
    assert_eq!(site.visit()?.trim(), "other");
    drop(resume);
    assert!(destroy.wait_with_output()?.status.success());
    machine.stop();
    assert_eq!(request.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn a_slow_commit_takes_nothing_from_drain_timeout() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    site.apply(server("a", machine.port(), "drain_timeout = \"2s\""))?;
    site.visit()?;
    let (port, (started, requests)) = (site.bed.port(1), mpsc::channel());
    let mut is_first = true;
    site.proxy.set_fault(move |seen| {
        if is_commit(seen) && std::mem::take(&mut is_first) {
            std::thread::sleep(Duration::from_secs(2));
            started
                .send(std::thread::spawn(move || http_get(port, "/slow?ms=1500")))
                .unwrap();
            std::thread::sleep(Duration::from_millis(200));
        }
        None
    });
    let _keeps_it_busy = std::thread::spawn(move || http_get(port, "/slow?ms=3000"));
    site.tf.destroy()?;
    machine.stop();
    assert_eq!(requests.try_recv()?.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn at_drain_timeout_the_destroy_goes_ahead_with_a_warning() -> Result<()> {
    real_api_only!();
    let (site, _machine, request) = busy("300ms", 8000)?;
    assert_contains(
        &site.tf.destroy()?.text,
        &["still had 1 session(s) after 300ms"],
    );
    assert!(site.running("shop")?.is_empty() && !site.bed.file()?.contains("server a "));
    assert_eq!(request.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn an_interrupted_drain_is_taken_back() -> Result<()> {
    real_api_only!();
    let (site, _machine, _request) = busy("1m", 20_000)?;
    let destroy = spawn(&site.tf, &["destroy", "-auto-approve"])?;
    wait_until("it drains", || site.stat("a", "weight").unwrap() == "0");
    assert_contains(&interrupt(destroy)?, &["interrupted"]);
    assert_eq!((site.visit()?.trim(), site.tf.state()?.len()), ("m", 1));
    assert!(!site.bed.file()?.contains("weight"));
    Ok(())
}

#[test]
fn a_server_in_a_listen_section_changes_and_drains_without_a_reload() -> Result<()> {
    real_api_only!();
    let (site, machine) = (
        Site::start("listen shop\n  bind 127.0.0.1:{port}\n")?,
        Machine::start("m")?,
    );
    let hcl = |weight| {
        server(
            "a",
            machine.port(),
            &format!("parent_type = \"listen\"\nweight = {weight}\ndrain_timeout = \"6s\""),
        )
    };
    site.apply(hcl(1))?;
    site.assert_weights_change(hcl(7));
    assert_eq!(site.stat("a", "weight")?, "7");
    let port = site.bed.port(1);
    let request = std::thread::spawn(move || http_get(port, "/slow?ms=3000"));
    wait_until("the request arrives", || {
        site.stat("a", "scur").unwrap() == "1"
    });
    assert_eq!((site.reloads_for("")?, site.running("shop")?.len()), (0, 0));
    machine.stop();
    assert_eq!(request.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn an_idle_server_does_not_wait() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, "drain_timeout = \"24h\""))?;
    site.proxy.clear();
    site.tf.destroy()?;
    assert_eq!((site.commits(), site.running("shop")?.len()), (1, 0));
    Ok(())
}
