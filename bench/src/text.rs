//! Many backends as one `haproxy_configuration`, beside the cost of pushing the same text.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Bed, Cli, Feature, Options, Workspace, usage};

use crate::servers::SERVERS_EACH;
use crate::site::RELOAD_DELAY;
use crate::trial::forget_provider;

const FILE: &str = "haproxy.cfg";

/// Runs the jobs in one CLI.
pub struct TextJobs<'a> {
    pub cli: Cli,
    pub provider: &'a Path,
    /// This multiplies every size.
    pub scale: f64,
}

/// Backends of ten lines each. Their servers have loopback addresses, and no check.
fn backends(count: u32) -> String {
    let mut text = String::new();
    for number in 0..count {
        let _ = write!(
            text,
            "backend b{number:06}\n  mode http\n  balance leastconn\n  timeout server 20s\n  retries 2\n"
        );
        for server in 1..=SERVERS_EACH {
            let _ = writeln!(text, "  server s{server} 127.1.0.{server}:9");
        }
    }
    text
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn require_empty_plan(workspace: &Workspace) -> Result<()> {
    let output = workspace.run(&["plan", "-detailed-exitcode"])?;
    ensure!(output.code == 0, "the plan is not empty: {}", output.text);
    Ok(())
}

fn start_bed() -> Result<Bed> {
    Bed::start(Options {
        reload_delay: RELOAD_DELAY,
        ..Options::default()
    })
}

/// A balancer, and a root module whose text is in a file.
struct Stage {
    bed: Bed,
    workspace: Workspace,
}

impl Stage {
    /// Applies `text`, and gives the time and the number of reloads.
    fn apply(&self, text: &str) -> Result<(Duration, u64)> {
        fs::write(self.workspace.dir().join(FILE), text)?;
        let before = self.bed.reloads()?;
        let time = timed(|| self.workspace.apply().map(drop))?;
        Ok((time, self.bed.reloads()? - before))
    }

    fn require_address(&self, server: &str, expected: Option<&str>) -> Result<()> {
        let servers = self.bed.servers("b000000")?;
        let address = servers.get(server).and_then(|row| row.get("addr"));
        ensure!(
            address.map(String::as_str) == expected,
            "HAProxy runs {server} at {address:?}"
        );
        Ok(())
    }
}

impl TextJobs<'_> {
    /// Gives the results as a table in Markdown.
    pub fn run(&self) -> Result<String> {
        let mut table =
            "| Job | Time | Floor | Times the floor | Reloads |\n|---|--:|--:|--:|--:|\n"
                .to_owned();
        let mut row = |title: &str, (time, reloads): (Duration, u64), floor: Option<Duration>| {
            let ratio =
                |floor: Duration| format!("{floor:.2?} | {:.1}", time.div_duration_f64(floor));
            let floor = floor.map_or(" | ".to_owned(), ratio);
            let _ = writeln!(table, "| {title} | {time:.2?} | {floor} | {reloads} |");
        };
        let count = self.scaled(500);
        let text = backends(count);
        let (floor_apply, floor_plan) = self.floor(&text)?;
        let stage = self.stage(&format!("text = file(\"{FILE}\")"))?;
        let title = format!("Apply {count} backends of {SERVERS_EACH} servers");
        row(&title, stage.apply(&text)?, Some(floor_apply));
        stage.require_address("s1", Some("127.1.0.1:9"))?;
        let plan = timed(|| require_empty_plan(&stage.workspace))?;
        row("Empty plan", (plan, 0), Some(floor_plan));

        let text = text.replacen("127.1.0.1:9", "127.1.1.1:9", 1);
        row("One address changed", stage.apply(&text)?, None);
        stage.require_address("s1", Some("127.1.1.1:9"))?;
        let text = text.replacen("  server s2 127.1.0.2:9\n", "", 1);
        row("One server removed", stage.apply(&text)?, None);
        stage.require_address("s2", None)?;
        drop(stage);

        let release = self.cli.version()?;
        let since = Feature::Functions.since(self.cli);
        if since.is_some_and(|since| release >= since) {
            table += &self.long_map()?;
        }
        Ok(table)
    }

    fn scaled(&self, size: u32) -> u32 {
        (f64::from(size) * self.scale).round().max(1.0) as u32
    }

    fn stage(&self, attribute: &str) -> Result<Stage> {
        let (bed, workspace) = (start_bed()?, Workspace::new(self.cli, self.provider)?);
        workspace.connect(bed.url()).write(format!(
            "resource \"haproxy_configuration\" \"all\" {{\nname = \"all\"\n{attribute}\n}}\n"
        ))?;
        Ok(Stage { bed, workspace })
    }

    /// The times of an apply and of an empty plan of one `terraform_data` that holds the text. The
    /// first includes one POST of the whole file, with its reload.
    fn floor(&self, text: &str) -> Result<(Duration, Duration)> {
        let (bed, workspace) = (start_bed()?, Workspace::new(self.cli, self.provider)?);
        forget_provider(&workspace)?;
        fs::write(workspace.dir().join(FILE), text)?;
        workspace.write(format!(
            "resource \"terraform_data\" \"all\" {{ input = file(\"{FILE}\") }}\n"
        ))?;
        let apply = timed(|| {
            workspace.apply()?;
            bed.api().edit_raw(|file| file + text)
        })?;
        Ok((apply, timed(|| require_empty_plan(&workspace))?))
    }

    /// Plans one more line in a long text that is given as `sections`.
    fn long_map(&self) -> Result<String> {
        let text = backends(self.scaled(5_000));
        let stage = self.stage(&format!(
            "sections = provider::haproxy::sections(file(\"{FILE}\"))"
        ))?;
        let (apply, reloads) = stage.apply(&text)?;
        let longer = text.replacen("  retries 2\n", "  retries 2\n  option redispatch\n", 1);
        fs::write(stage.workspace.dir().join(FILE), longer)?;

        let start = Instant::now();
        let mut command = stage.workspace.command(&["plan", "-no-color"]);
        let child = command.stdout(Stdio::piped()).spawn()?;
        let (id, cli) = (
            child.id(),
            fs::read_link(format!("/proc/{}/exe", child.id())),
        );
        let wait = || usage::during(id, self.provider, || child.wait_with_output());
        let ((output, own), of_cli) =
            usage::during(std::process::id(), &cli.unwrap_or_default(), wait);
        let (time, output) = (start.elapsed(), output?);
        let printed = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success() && printed.contains("option redispatch"),
            "the plan does not show the line: {printed}"
        );
        let megabytes = |usage: Option<usage::Usage>| {
            usage.map_or("?".to_owned(), |it| (it.memory >> 20).to_string())
        };
        Ok(format!(
            "\n{} lines as `sections` are applied in {apply:.2?}, with {reloads} reload(s). With one line added, the plan \
             takes {time:.2?} and prints {} section(s). The CLI peaks at {} MB, and the provider at {} MB.\n",
            text.lines().count(),
            printed.matches("balance leastconn").count(),
            megabytes(of_cli),
            megabytes(own),
        ))
    }
}
