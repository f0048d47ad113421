//! One contender, in one CLI, at one size.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use testbed::usage::{self, Usage};
use testbed::{Cli, Workspace};

use crate::contender::Contender;
use crate::hcl::Hcl;
use crate::job::{Job, Step, Subject};
use crate::objects::Objects;
use crate::site::{Effect, Site};
use crate::traffic::Traffic;
use crate::workload::{self, Workload};

/// The floor only stores the number.
const FLOOR_PORT: u16 = 8080;

pub struct Trial<'a> {
    pub cli: Cli,
    pub subject: Subject,
    pub size: u32,
    pub contender: Contender,
    /// The provider, as a canonical path.
    pub program: &'a Path,
    pub rtt: Duration,
    pub has_traffic: bool,
    pub prints_timeline: bool,
}

/// One run of one job.
#[derive(Clone, Copy)]
pub struct Sample {
    /// From the command's start to its exit.
    pub time: Duration,
    /// The provider's own.
    pub usage: Option<Usage>,
    /// The floor has none.
    pub effect: Option<Effect>,
    /// Only a job under traffic has any to lose.
    pub lost_requests: Option<usize>,
}

impl Trial<'_> {
    /// Runs some of the jobs of one series, on a fresh bed and with a fresh state.
    pub fn run(&self, jobs: &[Job]) -> Result<Vec<(Job, Sample)>> {
        let Some(&first) = jobs.first() else {
            return Ok(Vec::new());
        };
        let mut workload = workload::new(
            first,
            self.size,
            self.has_traffic && self.subject == Subject::Servers,
        )?;
        let workspace = Workspace::new(self.cli, self.program)?;
        if self.contender == Contender::Unchecked {
            workspace.skip_plan_check();
        }
        let mut site = if self.contender == Contender::Floor {
            forget_provider(&workspace)?;
            None
        } else {
            let mut sections = workload.sections();
            if self.has_traffic && self.subject != Subject::Servers {
                sections = Traffic::beside(&sections);
            }
            let site = Site::start(&*workload, &sections, self.contender.nodes(), self.rtt)?;
            site.connect(&workspace)?;
            Some(site)
        };

        let busy_site = site.as_ref().filter(|_| self.has_traffic);
        let mut traffic = busy_site.map(Site::traffic);

        let mut samples = Vec::new();
        for job in first.prerequisite().into_iter().chain(jobs.iter().copied()) {
            workload.advance(job.step)?;
            let sample = self
                .measure(
                    job.step,
                    &*workload,
                    &workspace,
                    site.as_mut(),
                    traffic.as_mut(),
                )
                .context(job)?;
            eprintln!("{self}: {job}: {:.2?}", sample.time);
            samples.extend(jobs.contains(&job).then_some((job, sample)));
        }
        Ok(samples)
    }

    fn measure(
        &self,
        step: Step,
        wanted: &dyn Workload,
        workspace: &Workspace,
        site: Option<&mut Site>,
        mut traffic: Option<&mut Traffic>,
    ) -> Result<Sample> {
        let port = site.as_deref().map_or(FLOOR_PORT, Site::port);
        let newcomer = step
            .is_newcomer()
            .then(|| Workspace::new(self.cli, self.program))
            .transpose()?;
        if let Some((newcomer, site)) = newcomer.as_ref().zip(site.as_deref()) {
            site.connect(newcomer)?;
        }
        let workspace = newcomer.as_ref().unwrap_or(workspace);
        let objects = wanted.objects();
        match step {
            // A destroy is timed with the configuration that made its state.
            Step::Destroy | Step::Export => {}
            Step::Lookup | Step::List => workspace.write(wanted.lookups(step))?,
            Step::Query => fs::write(
                workspace.dir().join("all.tfquery.hcl"),
                objects.iter().map(Objects::list).collect::<String>(),
            )?,
            Step::Import => {
                let imports: String = objects.iter().map(Objects::imports).collect();
                workspace.write(wanted.configuration(Hcl(self.contender), port) + &imports)?
            }
            _ if step.only_proposes() => {
                workspace.write(wanted.proposal(step, Hcl(self.contender), port))?
            }
            _ => workspace.write(wanted.configuration(Hcl(self.contender), port))?,
        }
        let mut command = workspace.command(step.arguments());
        if step == Step::Export {
            command = with_program(&command, self.program);
        }
        if let (Step::PreviewAdded(_), Some(site)) = (step, site.as_deref()) {
            command = with_program(&command, self.program);
            command.stdin(saved_plan(workspace)?);
            site.forget_requests();
        }
        // Only these have their result there.
        command.stdout(
            if matches!(step, Step::Query | Step::Export | Step::PreviewAdded(_)) {
                Stdio::piped()
            } else {
                Stdio::null()
            },
        );
        command.stderr(Stdio::piped());

        if let Some(traffic) = &mut traffic {
            traffic.begin(&wanted.addresses())?;
        }
        let start = Instant::now();
        let child = command.spawn()?;
        let ((output, time), usage) = usage::during(child.id(), self.program, || {
            (child.wait_with_output(), start.elapsed())
        });
        let lost_requests = traffic.and_then(|traffic| traffic.end(&wanted.addresses()));
        let output = output?;
        ensure!(
            output.status.success(),
            "`{}` ended with {}\n{}",
            step.arguments().join(" "),
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );

        let printed = String::from_utf8_lossy(&output.stdout);
        match step {
            Step::Query => objects
                .iter()
                .try_for_each(|objects| objects.check_listed(&printed))?,
            Step::Export => objects
                .iter()
                .take(1)
                .try_for_each(|objects| objects.check_exported(&printed))?,
            Step::PreviewAdded(count) => ensure!(
                printed.matches("\n+  acl ").count() == count,
                "the preview does not show {count} new groups"
            ),
            _ => {}
        }
        if step.only_proposes() {
            workspace.write(wanted.configuration(Hcl(self.contender), port))?;
        }
        if let Some(site) = site.as_deref().filter(|_| self.prints_timeline) {
            site.print_timeline(start);
        }
        let effect = site.map(|site| site.conclude(start, wanted)).transpose()?;
        Ok(Sample {
            time,
            usage,
            effect,
            lost_requests,
        })
    }
}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {} {}, {}",
            self.cli, self.size, self.subject, self.contender
        )
    }
}

/// Plans, and gives the file that holds the plan's JSON.
fn saved_plan(workspace: &Workspace) -> Result<fs::File> {
    let plan = workspace.run(&["plan", "-out=saved"])?;
    ensure!(plan.code == 0, "{}", plan.text);
    let path = workspace.dir().join("saved.json");
    fs::write(&path, workspace.run(&["show", "-json", "saved"])?.stdout)?;
    Ok(fs::File::open(path)?)
}

/// Another program, with the same arguments and variables.
fn with_program(model: &Command, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(model.get_args()).env_clear().envs(
        model
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command
}

/// Empties a new root module. The CLI starts every provider that is declared or locked, even an
/// unused one.
pub fn forget_provider(workspace: &Workspace) -> Result<()> {
    fs::remove_dir_all(workspace.dir())?;
    Ok(fs::create_dir(workspace.dir())?)
}
