//! What most tests start from.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub use anyhow::Result;
pub use serde_json::{Value, json};
pub use testbed::{
    Bed, Cli, Fault, Load, Machine, Options, Proxy, Seen, Setup, Workspace, http_get,
};

/// Another owner's frontend, and its backend with no servers yet.
pub const SHOP: &str = "frontend www\n  bind 127.0.0.1:{port}\n  default_backend shop\n\nbackend shop\n  balance roundrobin\n";

/// Leaves a test that the stand-in cannot run.
macro_rules! real_api_only {
    () => {
        if testbed::needs_real_api() {
            return Ok(());
        }
    };
}
pub(crate) use real_api_only;

/// Leaves a test if the CLI lacks this [`testbed::Feature`].
macro_rules! cli_with {
    ($feature:ident) => {
        if testbed::needs_cli_with(testbed::Feature::$feature) {
            return Ok(());
        }
    };
}
pub(crate) use cli_with;

/// A balancer, and a root module that reaches it through the fault proxy.
pub struct Site {
    pub bed: Bed,
    pub proxy: Proxy,
    pub tf: Workspace,
}

pub fn provider_binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_terraform-provider-haproxy"))
}

pub fn workspace(url: &str) -> Result<Workspace> {
    let workspace = Workspace::new(Cli::from_env(), provider_binary())?;
    workspace.connect(url);
    Ok(workspace)
}

impl Site {
    pub fn start(sections: &str) -> Result<Site> {
        Site::with(Options::with(sections))
    }

    pub fn with(options: Options) -> Result<Site> {
        let bed = Bed::start(options)?;
        let proxy = Proxy::start(bed.url())?;
        Ok(Site {
            tf: workspace(&proxy.url())?,
            bed,
            proxy,
        })
    }

    /// Applies `hcl`, and gives the CLI's output.
    pub fn apply(&self, hcl: impl AsRef<str>) -> Result<String> {
        self.tf.write(hcl)?;
        Ok(self.tf.apply()?.text)
    }

    /// Applies `hcl`, which must fail, and gives the CLI's output.
    pub fn refused(&self, hcl: impl AsRef<str>) -> Result<String> {
        self.tf.write(hcl)?;
        failure(&self.tf, &["apply", "-auto-approve"])
    }

    /// How many times HAProxy reloads while `hcl` is applied.
    pub fn reloads_for(&self, hcl: impl AsRef<str>) -> Result<u64> {
        let before = self.bed.reloads()?;
        self.apply(hcl)?;
        Ok(self.bed.reloads()? - before)
    }

    /// Applies `hcl`, which must cost one reload. A command that only sends a signal may need a
    /// second, to tell our worker from the timer's, which may have made a third.
    #[track_caller]
    pub fn assert_one_reload(&self, hcl: impl AsRef<str>) {
        let more = [Setup::Signal, Setup::SlowReload].map(|it| u64::from(self.bed.has(it)));
        let reloads = self.reloads_for(hcl).unwrap();
        assert!(
            (1..=1 + more[0] + more[1]).contains(&reloads),
            "{reloads} reloads"
        );
    }

    /// Applies `hcl`, which changes weights. Only under an agent does that cost any reload.
    #[track_caller]
    pub fn assert_weights_change(&self, hcl: impl AsRef<str>) {
        match self.bed.has(Setup::Agent) {
            true => self.assert_one_reload(hcl),
            false => assert_eq!(self.reloads_for(hcl).unwrap(), 0),
        }
    }

    #[track_caller]
    pub fn assert_plan(&self, expected: &[(&str, &str)]) {
        let expected: BTreeMap<_, _> = expected
            .iter()
            .map(|(address, action)| (address.to_string(), action.to_string()))
            .collect();
        assert_eq!(self.tf.plan().unwrap(), expected);
    }

    /// The names of the servers that the running HAProxy has in a backend.
    pub fn running(&self, backend: &str) -> Result<BTreeSet<String>> {
        Ok(self.bed.servers(backend)?.into_keys().collect())
    }

    /// One column of `show stat` for a server of the backend `shop`.
    pub fn stat(&self, server: &str, column: &str) -> Result<String> {
        Ok(self.bed.servers("shop")?[server][column].clone())
    }

    /// The body that the first frontend answers with.
    pub fn visit(&self) -> Result<String> {
        Ok(http_get(self.bed.port(1), "/")?.1)
    }

    /// Another owner's edit.
    pub fn replace_in_file(&self, from: &str, to: &str) -> Result<()> {
        let old = self.bed.worker_pid()?;
        self.bed.api().edit_raw(|text| {
            assert!(text.contains(from), "{from:?} is not in\n{text}");
            text.replacen(from, to, 1)
        })?;
        if self.bed.has(Setup::Signal) {
            // From 3.1 the master lists a worker before that has loaded the file.
            let is_new = |info: String| {
                info.contains("\nPid: ") && !info.contains(&format!("\nPid: {old}\n"))
            };
            wait_until("it is loaded", || {
                self.bed.command("show info").is_ok_and(is_new)
            });
        }
        Ok(())
    }

    pub fn commits(&self) -> usize {
        self.proxy
            .requests()
            .iter()
            .filter(|seen| is_commit(seen))
            .count()
    }

    /// Disk and API hold the same version, and no transaction is left.
    #[track_caller]
    pub fn assert_settled(&self) {
        let api = self.bed.api();
        assert_contains(
            &self.bed.file().unwrap(),
            &[&format!("# _version={}\n", api.version().unwrap())],
        );
        assert_eq!(api.open_transactions().unwrap(), 0);
    }
}

/// Requests `paths` in turn from before `change` until after it, and gives each distinct answer as
/// `<path> <body>`, or as `<path> <status>` if that is not 200.
pub fn answers_during(
    port: u16,
    paths: &[&str],
    change: impl FnOnce() -> Result<()>,
) -> Result<Vec<String>> {
    let ask = |path: &&str| match http_get(port, path) {
        Ok((200, body)) => format!("{path} {body}"),
        Ok((status, _)) => format!("{path} {status}"),
        Err(error) => format!("{path} {error:#}"),
    };
    let mut answers: BTreeSet<String> = paths.iter().map(ask).collect();
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let answers = &mut answers;
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(3)) == Err(RecvTimeoutError::Timeout) {
                answers.extend(paths.iter().map(ask));
            }
        });
        let _running = running;
        change()
    })?;
    answers.extend(paths.iter().map(ask));
    Ok(Vec::from_iter(answers))
}

/// A number from the environment, by which a long run of a seeded test is asked for.
pub fn setting(name: &str, default: u64) -> Result<u64> {
    Ok(std::env::var(name).map_or(Ok(default), |text| text.parse())?)
}

pub fn is_commit(seen: &Seen) -> bool {
    seen.method == "POST"
        && seen.target.contains("/configuration/raw")
        && !seen.target.contains("only_validate")
}

/// Runs a command that must fail cleanly, and gives its output. An apply runs without the check at
/// plan time, which would keep its faults from ever reaching the node.
pub fn failure(tf: &Workspace, args: &[&str]) -> Result<String> {
    let output = match args.first() {
        Some(&"apply") => tf.run_unchecked(args)?,
        _ => tf.run(args)?,
    };
    assert_eq!(output.code, 1, "{}", output.text);
    for sign in [
        "panic",
        "crashed",
        "Bug in the provider",
        "inconsistent",
        "invalid plan",
        testbed::PASSWORD,
    ] {
        assert!(
            !output.text.contains(sign),
            "{sign:?} is in: {}",
            output.text
        );
    }
    Ok(output.text)
}

/// Starts a command without waiting for it.
pub fn spawn(tf: &Workspace, args: &[&str]) -> Result<Child> {
    Ok(tf
        .command(args)
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?)
}

/// Kills the CLI and its provider, as a cancelled job does.
pub fn kill(mut cli: Child) -> Result<()> {
    let command = format!("kill -KILL -{}", cli.id());
    Command::new("sh").args(["-c", &command]).status()?;
    cli.wait()?;
    Ok(())
}

/// Presses Ctrl-C, which reaches the CLI and the provider alike, and gives the errors that follow.
pub fn interrupt(cli: Child) -> Result<String> {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT -{}", cli.id())])
            .status()?
            .success()
    );
    Ok(String::from_utf8(cli.wait_with_output()?.stderr)?)
}

#[track_caller]
pub fn assert_contains(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// One server `name` in the backend `shop`.
pub fn server(name: &str, port: u16, more: &str) -> String {
    format!(
        "resource \"haproxy_server\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"shop\"\n address = \"127.0.0.1\"\n port = {port}\n {more}\n}}\n"
    )
}

/// `count` servers `<prefix>0`, `<prefix>1`, ... in the backend `shop`.
pub fn servers(prefix: &str, count: usize, more: &str) -> String {
    format!(
        "resource \"haproxy_server\" \"{prefix}\" {{\n count = {count}\n name = \"{prefix}${{count.index}}\"\n parent_name = \"shop\"\n \
         address = \"127.0.0.1\"\n port = 9\n {more}\n}}\n"
    )
}

/// The backend `name` with one server, both labelled `label`.
pub fn service(label: &str, name: &str, port: u16) -> String {
    format!(
        r#"resource "haproxy_backend" "{label}" {{
             name = "{name}"
           }}
           resource "haproxy_server" "{label}" {{
             name          = "{label}"
             parent_name   = haproxy_backend.{label}.name
             address       = "127.0.0.1"
             port          = {port}
             drain_timeout = "1s"
           }}
           "#
    )
}

/// A group in `www` that sends `/<label>` to the backend of each of these labels.
pub fn routes(group: &str, labels: &[&str]) -> String {
    let rule = |label: &&str| {
        format!("{{ name = haproxy_backend.{label}.name, cond_test = \"{{ path /{label} }}\" }},")
    };
    let rules: String = labels.iter().map(rule).collect();
    format!(
        "resource \"haproxy_rules\" \"{group}\" {{\n name = \"{group}\"\n parent_name = \"www\"\n use_backend = [{rules}]\n}}\n"
    )
}

/// Sends a GET with these header lines, and gives the whole reply.
pub fn exchange(port: u16, path: &str, headers: &str) -> Result<String> {
    let mut connection = std::net::TcpStream::connect(("127.0.0.1", port))?;
    connection.set_read_timeout(Some(Duration::from_secs(20)))?;
    let host = if headers.contains("Host:") {
        ""
    } else {
        "Host: localhost\r\n"
    };
    connection.write_all(
        format!("GET {path} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n").as_bytes(),
    )?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply)?;
    Ok(reply)
}

/// Seeded texts made of everything that means something in a line of haproxy.cfg.
pub fn awkward_texts(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        " ", "  ", "#", "\"", "'", "\\", "$", "${HOME}", "é", "if", "a", "\\n", ";",
    ];
    (0..count)
        .map(|_| {
            (0..random.usize(1..7))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect()
        })
        .collect()
}
