//! What is timed.

use std::fmt;

use clap::builder::PossibleValue;

use self::Form::{DependsOn, Pool, Single};
use self::Step::{Apply, Apply64, ChangeAll, ChangeFirst, Destroy, Import, Plan};
use self::Subject::{Backends, Certificates, Map, Rules, Servers};

/// One command, and one row of the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub subject: Subject,
    pub form: Form,
    pub step: Step,
}

/// What a configuration holds many of. Each has its own tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Servers,
    Backends,
    Certificates,
    Map,
    Rules,
}

/// How servers are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// One resource for each.
    Single,
    /// The same, after their backends by `depends_on`. For a reference the CLI decodes every backend, for each server.
    DependsOn,
    /// One `haproxy_servers` for each backend.
    Pool,
}

/// What is done to the subject. The steps of a series run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Apply,
    Apply64,
    Plan,
    ChangeFirst(usize),
    ChangeAll,
    Destroy,
    Import,
}

/// Every job, with its name for `--jobs` and its title.
const TABLE: &[(Job, &str, &str)] = &[
    (job(Servers, Single, Apply), "apply", "Apply"),
    (job(Servers, Single, Apply64), "apply-64", "Apply, `-parallelism=64`"),
    (job(Servers, Single, Plan), "plan", "Empty plan"),
    (job(Servers, Single, ChangeFirst(1)), "change-one", "Change one address"),
    (job(Servers, Single, ChangeAll), "change-all", "Change all addresses"),
    (job(Servers, Single, Destroy), "destroy", "Destroy"),
    (job(Servers, Single, Import), "import", "Import"),
    (job(Servers, Pool, Apply), "pool-apply", "Pool: apply"),
    (job(Servers, Pool, Plan), "pool-plan", "Pool: empty plan"),
    (job(Servers, Pool, ChangeFirst(1)), "pool-change-one", "Pool: change one address"),
    (job(Servers, Pool, ChangeAll), "pool-change-all", "Pool: change all addresses"),
    (job(Servers, Pool, Destroy), "pool-destroy", "Pool: destroy"),
    (job(Backends, Single, Apply), "backends-apply", "Apply"),
    (job(Backends, Single, Plan), "backends-plan", "Empty plan"),
    (job(Backends, Single, Destroy), "backends-destroy", "Destroy"),
    (job(Backends, DependsOn, Apply), "backends-depends-on-apply", "Apply, with `depends_on`"),
    (job(Backends, Pool, Apply), "backends-pool-apply", "Pools: apply"),
    (job(Backends, Pool, Plan), "backends-pool-plan", "Pools: empty plan"),
    (job(Backends, Pool, Destroy), "backends-pool-destroy", "Pools: destroy"),
    (job(Certificates, Single, Apply), "certificates-apply", "Apply"),
    (job(Certificates, Single, ChangeAll), "certificates-rotate", "Rotate all"),
    (job(Map, Single, Apply), "map-load", "Load"),
    (job(Map, Single, Plan), "map-plan", "Empty plan"),
    (job(Map, Single, ChangeFirst(10)), "map-change-ten", "Change 10 entries"),
    (job(Rules, Single, Apply), "rules-apply", "Apply"),
    (job(Rules, Single, Plan), "rules-plan", "Empty plan"),
    (job(Rules, Single, ChangeFirst(1)), "rules-change-one", "Change one group"),
];

const fn job(subject: Subject, form: Form, step: Step) -> Job {
    Job { subject, form, step }
}

impl Job {
    /// The job that makes the state which this one needs, if it needs any.
    pub fn prerequisite(self) -> Option<Self> {
        (!matches!(self.step, Apply | Apply64 | Import)).then_some(Self { step: Apply, ..self })
    }

    /// Splits jobs into series, each of which shares a bed and a state.
    pub fn series(jobs: impl IntoIterator<Item = Self>) -> Vec<Vec<Self>> {
        let opener = |job: &Self| job.prerequisite().unwrap_or(*job);
        let mut jobs: Vec<Self> = jobs.into_iter().collect();
        jobs.sort_by_key(|job| (opener(job), *job));
        jobs.dedup();
        jobs.chunk_by(|a, b| opener(a) == opener(b)).map(<[Self]>::to_vec).collect()
    }

    /// Its name and its title.
    fn words(self) -> (&'static str, &'static str) {
        let row = TABLE.iter().find(|(job, ..)| *job == self);
        row.map(|&(_, name, title)| (name, title)).expect("every job is in the table")
    }
}

impl Subject {
    /// How many there are at `--scale 1`. Servers follow `--sizes`.
    pub fn standard_size(self) -> Option<u16> {
        match self {
            Servers => None,
            Backends => Some(100),
            Certificates => Some(20),
            Map => Some(10_000),
            Rules => Some(50),
        }
    }
}

impl Step {
    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Apply64 => &["apply", "-auto-approve", "-parallelism=64"],
            // A plan that is not empty then exits with 2.
            Plan => &["plan", "-detailed-exitcode"],
            Destroy => &["destroy", "-auto-approve"],
            _ => &["apply", "-auto-approve"],
        }
    }
}

impl clap::ValueEnum for Job {
    fn value_variants<'a>() -> &'a [Self] {
        static JOBS: std::sync::LazyLock<Vec<Job>> =
            std::sync::LazyLock::new(|| TABLE.iter().map(|(job, ..)| *job).collect());
        &JOBS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.words().0))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.words().1)
    }
}

/// The words that follow the size.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Servers => f.write_str("servers"),
            Backends => write!(f, "backends of {} servers", crate::servers::SERVERS_EACH),
            Certificates => f.write_str("certificates and their bind"),
            Map => f.write_str("entries of one map"),
            Rules => f.write_str("rule groups on one frontend"),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::contender::Contender;

    #[test]
    fn every_job_that_another_leads_to_is_in_the_table() {
        let all = Job::value_variants();
        for job in all {
            let others = [job.prerequisite(), Contender::Floor.job_for(*job), Contender::Serial.job_for(*job)];
            assert!(others.iter().flatten().all(|other| all.contains(other)), "{job:?}");
        }
    }

    #[test]
    fn a_series_holds_the_jobs_that_share_a_state_in_order() {
        let named = |name| Job::from_str(name, false).unwrap();
        let series = Job::series(["destroy", "map-plan", "apply-64", "plan", "apply", "plan"].map(named));
        let expected = [&["apply", "plan", "destroy"][..], &["apply-64"], &["map-plan"]];
        assert_eq!(series, expected.map(|names| names.iter().copied().map(named).collect::<Vec<_>>()));
    }
}
