//! The Markdown that the benchmark prints.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use testbed::{Bed, Cli, Kind};

use crate::contender::Contender;
use crate::job::Job;
use crate::live_changes::Row;
use crate::servers::{OTHER_BACKENDS, OTHER_SERVERS_EACH};
use crate::site::RELOAD_DELAY;
use crate::trial::Sample;

/// The CLI's name and version, in its own words.
pub fn cli_version(cli: Cli) -> Result<String> {
    let output = Command::new(cli.program()?)
        .arg("version")
        .env("CHECKPOINT_DISABLE", "1")
        .output()?;
    let text = String::from_utf8(output.stdout)?;
    Ok(text
        .lines()
        .next()
        .with_context(|| format!("`{cli} version` printed nothing"))?
        .to_owned())
}

/// What the figures were measured on.
pub fn setting(
    kind: Kind,
    bed: &Bed,
    rtt_ms: u64,
    repeat: NonZeroUsize,
    has_others: bool,
) -> Result<String> {
    let dotted = |(major, minor)| format!("{major}.{minor}");
    let (api, haproxy) = (dotted(bed.api_version()), dotted(bed.haproxy_version()));
    let cores = std::thread::available_parallelism()?;
    let runs = if repeat.get() == 1 {
        "One run of each job".to_owned()
    } else {
        format!("The median of {repeat} runs")
    };
    let others = match has_others {
        true => format!(
            "The file already holds {OTHER_BACKENDS} backends of {OTHER_SERVERS_EACH} servers. "
        ),
        false => String::new(),
    };
    Ok(format!(
        "Bed: {kind}, Data Plane API {api} (`reload_delay` {RELOAD_DELAY}), HAProxy {haproxy}, {cores} cores, \
         {rtt_ms} ms added to each request.\n\
         {others}Local state. {runs}."
    ))
}

/// The samples of one CLI at one size, each list from fastest to slowest.
#[derive(Default)]
pub struct Results(BTreeMap<(Job, Contender), Vec<Sample>>);

impl Results {
    pub fn add(&mut self, contender: Contender, job: Job, sample: Sample) {
        let samples = self.0.entry((job, contender)).or_default();
        samples.push(sample);
        samples.sort_by_key(|sample| sample.time);
    }

    /// Each job's seconds for every contender, and the ratios.
    pub fn comparison(&self, jobs: &BTreeSet<Job>, contenders: &[Contender]) -> String {
        let mut titles = vec!["Job".to_owned()];
        titles.extend(
            contenders
                .iter()
                .map(|contender| format!("Seconds, {contender}")),
        );
        titles.extend(["Times faster than serial", "Times the floor"].map(String::from));
        let fleet = contenders
            .iter()
            .copied()
            .find(|contender| contender.nodes() > 1);
        titles.extend(fleet.map(|fleet| format!("{fleet}, times one")));
        let before = Some(Contender::Before).filter(|it| contenders.contains(it));
        titles.extend(before.map(|_| "Times before".to_owned()));
        let unchecked = Some(Contender::Unchecked).filter(|it| contenders.contains(it));
        titles.extend(unchecked.map(|_| "Times unchecked".to_owned()));
        let rows = jobs.iter().map(|&job| {
            let time = |contender: Contender| {
                Some(median(self.0.get(&(contender.job_for(job)?, contender))?).time)
            };
            let ratio = |above, below| {
                Some(format!(
                    "{:.2}",
                    time(above)?.div_duration_f64(time(below)?)
                ))
            };
            let mut cells = vec![Some(job.to_string())];
            cells.extend(
                contenders
                    .iter()
                    .map(|contender| time(*contender).map(seconds)),
            );
            cells.extend([
                ratio(Contender::Serial, Contender::Ours),
                ratio(Contender::Ours, Contender::Floor),
            ]);
            cells.extend(fleet.map(|fleet| ratio(fleet, Contender::Ours)));
            cells.extend(before.map(|before| ratio(Contender::Ours, before)));
            cells.extend(unchecked.map(|unchecked| ratio(Contender::Ours, unchecked)));
            cells
        });
        table(
            &titles.iter().map(String::as_str).collect::<Vec<_>>(),
            1,
            rows,
        )
    }

    /// What each provider's jobs cost.
    pub fn details(&self) -> String {
        let titles = [
            "Job",
            "Provider",
            "Seconds",
            "Until live",
            "Requests",
            "Round trips",
            "Commits",
            "Forced reloads",
            "All reloads",
            "Lost requests",
            "Peak MB",
            "CPU seconds",
        ];
        let rows = self.0.iter().filter_map(|((job, contender), samples)| {
            let sample = median(samples);
            let effect = sample.effect?;
            Some(vec![
                Some(job.to_string()),
                Some(contender.to_string()),
                Some(seconds(sample.time)),
                job.step.writes().then(|| seconds(effect.live)),
                Some(effect.requests.to_string()),
                Some(effect.round_trips.to_string()),
                Some(effect.commits.to_string()),
                Some(effect.forced_reloads.to_string()),
                Some(effect.reloads.to_string()),
                sample.lost_requests.map(|lost| lost.to_string()),
                sample
                    .usage
                    .map(|usage| format!("{:.1}", usage.memory as f64 / 1e6)),
                sample.usage.map(|usage| seconds(usage.processor)),
            ])
        });
        table(&titles, 2, rows)
    }
}

/// The changes that need no reload, beside the same ones with a reload.
pub fn live_changes(rows: &[Row]) -> String {
    let titles = [
        "Job",
        "Seconds",
        "Reloads",
        "Lost requests",
        "Workers at the end",
        "Seconds with a reload",
        "Reloads there",
        "Times faster",
    ];
    let rows = rows.iter().map(|row| {
        let (cost, other) = (&row.cost, row.with_reload.as_ref());
        vec![
            Some(row.title.clone()),
            Some(seconds(cost.time)),
            Some(cost.reloads.to_string()),
            Some(cost.lost_requests.to_string()),
            Some(cost.workers.to_string()),
            other.map(|it| seconds(it.time)),
            other.map(|it| it.reloads.to_string()),
            other.map(|it| format!("{:.2}", it.time.div_duration_f64(cost.time))),
        ]
    });
    table(&titles, 1, rows)
}

/// A whole run, so that the figures of a row belong together. Of two middle ones it is the slower.
fn median(sorted: &[Sample]) -> &Sample {
    &sorted[sorted.len() / 2]
}

fn seconds(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64())
}

/// The first `labels` columns hold words, and the rest numbers.
fn table(
    titles: &[&str],
    labels: usize,
    rows: impl Iterator<Item = Vec<Option<String>>>,
) -> String {
    let line = |cells: Vec<&str>| format!("| {} |\n", cells.join(" | "));
    let rule = (0..titles.len())
        .map(|column| if column < labels { "---" } else { "--:" })
        .collect();
    let body: String = rows
        .map(|row| {
            line(
                row.iter()
                    .map(|cell| cell.as_deref().unwrap_or("-"))
                    .collect(),
            )
        })
        .collect();
    line(titles.to_vec()) + &line(rule) + &body
}
