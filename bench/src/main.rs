//! `cargo xtask bench`: the provider on a real Data Plane API, beside a floor and a serial
//! baseline.

mod contender;
mod hcl;
mod job;
mod live_changes;
mod objects;
mod report;
mod servers;
mod site;
mod text;
mod traffic;
mod trial;
mod websocket;
mod workload;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use testbed::{Bed, Cli, Feature, Kind, Options};

use crate::contender::Contender;
use crate::job::{Job, Step, Subject};
use crate::live_changes::LiveChanges;
use crate::report::Results;
use crate::text::TextJobs;
use crate::trial::Trial;

/// Times the provider beside a floor (terraform_data) and a serial baseline (one transaction per
/// object).
///
/// Prints Markdown on stdout, and progress on stderr.
#[derive(Parser)]
#[command(override_usage = "cargo xtask bench [OPTIONS]")]
struct Args {
    /// Numbers of servers [default: 10,100,500,2000]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    sizes: Vec<u16>,
    /// Multiplies the sizes of the other jobs, which ignore --sizes
    #[arg(long, value_name = "N", default_value = "1")]
    scale: f64,
    /// 500 servers, 500 backends, 2,000 rules, 200 certificates, 100,000 entries and 50,000 lines.
    /// Leaves out the serial baseline, and backends of single servers unless --jobs names them
    #[arg(long)]
    large: bool,
    /// terraform, tofu or both
    #[arg(long, value_delimiter = ',', default_value = "terraform,tofu")]
    cli: Vec<Cli>,
    /// Only these jobs [default: all]
    #[arg(long, value_delimiter = ',')]
    jobs: Vec<Job>,
    /// Leave out the serial baseline, which takes most of the time
    #[arg(long)]
    no_serial: bool,
    /// Run everything N times, and report each job's median run
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Add this many milliseconds to each request
    #[arg(long, value_name = "MS", default_value = "0")]
    rtt: u64,
    /// Also run our jobs with `urls` over N nodes, and compare them with one node. Needs Linux
    #[arg(long, value_name = "N", default_value = "1")]
    nodes: NonZeroUsize,
    /// Also time this build of SepehrImanian/haproxy, which needs API 2.9
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// Also time this other build of our provider, such as that of an earlier commit
    #[arg(long, value_name = "PATH")]
    before: Option<PathBuf>,
    /// Send steady requests: in the jobs on servers to their backend, which is then checked every
    /// 2 s, and in all others to a backend beside them
    #[arg(long, conflicts_with = "nodes")]
    traffic: bool,
    /// Print each request to the API with its start and its duration, to see where the time goes
    #[arg(long)]
    timeline: bool,
    /// Only the changes that need no reload, under traffic: slots, a map and a block list. The last
    /// two are compared with --before. --scale changes their sizes
    #[arg(long, conflicts_with_all = ["nodes", "traffic", "jobs", "sizes", "large", "repeat", "rtt"])]
    live_changes: bool,
    /// Only the jobs on one haproxy_configuration: 500 backends beside a push of the same text, and
    /// 50,000 lines as sections. --scale changes their sizes
    #[arg(long, conflicts_with_all = ["nodes", "traffic", "jobs", "sizes", "large", "repeat", "rtt", "before", "live_changes"])]
    text: bool,
    /// The provider to time, which xtask builds
    #[arg(long, hide = true)]
    provider: PathBuf,
}

fn main() -> ExitCode {
    run(&Args::parse())
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &Args) -> Result<()> {
    let rounds = rounds(args)?;
    let kind = Kind::choose()?;
    ensure!(
        kind != Kind::StandIn,
        "the stand-in's timings say nothing of the real API. Start Docker, or set DATAPLANEAPI_BIN to a dataplaneapi"
    );
    let setting = {
        let bed = Bed::start(Options::default())?;
        ensure!(
            args.peer.is_none() || bed.api_version().0 == 2,
            "--peer speaks only v2, so it needs API 2.9"
        );
        report::setting(
            kind,
            &bed,
            args.rtt,
            args.repeat,
            !args.live_changes && !args.text,
        )?
    };
    let contenders = contenders(args)?;
    let columns: Vec<Contender> = contenders.iter().map(|(contender, _)| *contender).collect();
    let rtt = Duration::from_millis(args.rtt);
    // Asked now, so that a missing CLI does not fail the run an hour in.
    let versions: Vec<String> = args
        .cli
        .iter()
        .copied()
        .map(report::cli_version)
        .collect::<Result<_>>()?;

    for (&cli, version) in args.cli.iter().zip(versions) {
        println!("## {version}\n\n{setting}\n");
        if args.text {
            let jobs = TextJobs {
                cli,
                provider: &args.provider.canonicalize()?,
                scale: args.scale,
            };
            println!("{}", jobs.run()?);
            continue;
        }
        if args.live_changes {
            let before = args
                .before
                .as_ref()
                .map(|it| it.canonicalize())
                .transpose()?;
            let jobs = LiveChanges {
                cli,
                provider: &args.provider.canonicalize()?,
                before: before.as_deref(),
                scale: args.scale,
            };
            println!("{}", report::live_changes(&jobs.run()?));
            continue;
        }
        let release = cli.version()?;
        let has_query = Feature::Query
            .since(cli)
            .is_some_and(|since| release >= since);
        for &Round {
            subject,
            size,
            ref jobs,
        } in &rounds
        {
            let can_run = |job: &Job| match (job.subject, job.step) {
                (_, Step::Query) => has_query,
                // To show the diff, OpenTofu takes memory in proportion to the square of the lines.
                (Subject::File, Step::ChangeFirst(_)) => cli == Cli::Terraform || size <= 10_000,
                _ => true,
            };
            let jobs: &BTreeSet<Job> = &jobs.iter().copied().filter(can_run).collect();
            let mut results = Results::default();
            // The contenders take turns, so that a slow spell of the machine does not fall on one
            // alone.
            for (contender, program) in (0..args.repeat.get()).flat_map(|_| &contenders) {
                let trial = Trial {
                    cli,
                    subject,
                    size,
                    contender: *contender,
                    program,
                    rtt,
                    has_traffic: args.traffic,
                    prints_timeline: args.timeline,
                };
                for series in Job::series(jobs.iter().filter_map(|job| contender.job_for(*job))) {
                    for (job, sample) in trial.run(&series).with_context(|| trial.to_string())? {
                        results.add(*contender, job, sample);
                    }
                }
            }
            let mut columns = columns.clone();
            columns.retain(|it| {
                *it != Contender::Unchecked || jobs.iter().any(|job| it.job_for(*job).is_some())
            });
            println!(
                "### {size} {subject}\n\n{}\n{}",
                results.comparison(jobs, &columns),
                results.details()
            );
        }
    }
    Ok(())
}

/// The jobs of one pair of tables.
struct Round {
    subject: Subject,
    size: u32,
    jobs: BTreeSet<Job>,
}

fn rounds(args: &Args) -> Result<Vec<Round>> {
    let all = Job::value_variants()
        .iter()
        .copied()
        .filter(|job| !(args.large && job.outgrows_the_cli()));
    let chosen: Vec<Job> = if args.jobs.is_empty() {
        all.collect()
    } else {
        args.jobs.clone()
    };
    let mut rounds = Vec::new();
    for subject in chosen
        .iter()
        .map(|job| job.subject)
        .collect::<BTreeSet<_>>()
    {
        let sizes = match subject.standard_sizes() {
            None if subject == Subject::StartUp => vec![1],
            None if !args.sizes.is_empty() => args.sizes.iter().copied().map(u32::from).collect(),
            None if args.large => vec![500],
            None => vec![10, 100, 500, 2000],
            Some((usual, large)) => {
                let size = (f64::from(if args.large { large } else { usual }) * args.scale).round();
                ensure!(
                    (1.0..1e6).contains(&size),
                    "--scale gives {size} {subject}, and not 1 to 999999"
                );
                vec![size as u32]
            }
        };
        let jobs: BTreeSet<Job> = chosen
            .iter()
            .copied()
            .filter(|job| job.subject == subject)
            .collect();
        rounds.extend(sizes.into_iter().map(|size| Round {
            subject,
            size,
            jobs: jobs.clone(),
        }));
    }
    Ok(rounds)
}

/// Who runs, and with which provider program.
fn contenders(args: &Args) -> Result<Vec<(Contender, PathBuf)>> {
    let serial = std::env::current_exe()?.with_file_name("serial");
    let programs = [
        (Contender::Ours, Some(&args.provider)),
        (
            Contender::Fleet(args.nodes.get()),
            (args.nodes.get() > 1).then_some(&args.provider),
        ),
        (Contender::Unchecked, Some(&args.provider)),
        (Contender::Before, args.before.as_ref()),
        // A workspace needs a provider, though the floor never starts it.
        (Contender::Floor, Some(&args.provider)),
        (
            Contender::Serial,
            (!args.no_serial && !args.large).then_some(&serial),
        ),
        (Contender::Peer, args.peer.as_ref()),
    ];
    let found = programs.into_iter().filter_map(|(contender, program)| {
        let program = program?;
        let real = program
            .canonicalize()
            .with_context(|| format!("no provider at {}", program.display()));
        Some(real.map(|program| (contender, program)))
    });
    found.collect()
}
