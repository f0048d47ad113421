//! What is timed.

use std::fmt;
use std::sync::LazyLock;

use clap::builder::PossibleValue;

use self::Form::{DependsOn, Entries, Pool, PoolDependsOn, Single};
use self::Step::{
    Apply, Apply64, ChangeAll, ChangeFirst, Destroy, Export, Import, List, Lookup, Plan, PlanAdded,
    PlanChanged, PreviewAdded, Query, Validate,
};
use self::Subject::{
    Backends, Certificates, File, LongConfiguration, Map, Rules, Servers, StartUp,
};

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
    /// One server, so that the time is that of starting the provider and fetching its schema.
    StartUp,
    Servers,
    Backends,
    Certificates,
    Map,
    Rules,
    File,
    /// A few servers, beside many lines of another owner.
    LongConfiguration,
}

/// How the subject is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// One resource for each.
    Single,
    /// The same, after their backends by `depends_on`. For a reference the CLI decodes every
    /// backend, for each server.
    DependsOn,
    /// One `haproxy_servers` for each backend, or one group for all rules.
    Pool,
    /// Pools, after their backends by `depends_on`.
    PoolDependsOn,
    /// A few `haproxy_map_entry` in another owner's map.
    Entries,
}

/// What is done to the subject. The steps of a series run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Apply,
    Apply64,
    Validate,
    Plan,
    /// A plan that changes one, and is not applied.
    PlanChanged,
    /// A plan that adds this many, and is not applied.
    PlanAdded(usize),
    /// The `preview` command, on such a plan.
    PreviewAdded(usize),
    /// One data source for each.
    Lookup,
    /// The data sources that read them all at once.
    List,
    Query,
    Export,
    Import,
    ChangeFirst(usize),
    ChangeAll,
    Destroy,
}

/// Each subject in each form: the start of its jobs' names and titles, and its steps.
#[rustfmt::skip]
const TABLE: &[(Subject, Form, &str, &str, &[Step])] = &[
    (StartUp, Single, "start-", "", &[Apply, Validate, Plan]),
    (Servers, Single, "", "", &[Apply, Apply64, Validate, Plan, Lookup, List, Query, Export, Import, ChangeFirst(1), ChangeAll, Destroy]),
    (Servers, Pool, "pool-", "Pool: ", &[Apply, Validate, Plan, Query, Import, ChangeFirst(1), ChangeAll, Destroy]),
    (Backends, Single, "backends-", "", &[Apply, Validate, Plan, Destroy]),
    (Backends, DependsOn, "backends-depends-on-", "With `depends_on`: ", &[Apply, Plan, Destroy]),
    (Backends, Pool, "backends-pool-", "Pools: ", &[Apply, Validate, Plan, Lookup, List, Query, Export, Import, Destroy]),
    (Backends, PoolDependsOn, "backends-pool-depends-on-", "Pools with `depends_on`: ", &[Apply, Plan, Import, Destroy]),
    (Certificates, Single, "certificates-", "", &[Apply, Validate, Plan, Query, Import, ChangeAll, Destroy]),
    (Map, Single, "map-", "", &[Apply, Validate, Plan, Query, Import, ChangeFirst(10), Destroy]),
    (Map, Entries, "entries-", "20 single entries: ", &[Apply, Validate, Plan, Query, Import, ChangeAll, Destroy]),
    (Rules, Single, "rules-", "", &[Apply, Validate, Plan, PlanChanged, PlanAdded(50), PlanAdded(500), PreviewAdded(500), Lookup, List, Query, Export, Import, ChangeFirst(1), Destroy]),
    (Rules, Pool, "one-group-", "As one group: ", &[Apply, Validate, Plan, Import, ChangeFirst(1), Destroy]),
    (File, Single, "file-", "", &[Apply, Validate, Plan, Query, Import, ChangeFirst(1), Destroy]),
    (LongConfiguration, Single, "long-", "", &[Apply, Plan, Lookup, List, Export, Import, ChangeFirst(1), Destroy]),
];

/// Every job, with its name for `--jobs` and its title.
static JOBS: LazyLock<Vec<(Job, String, String)>> = LazyLock::new(|| {
    let mut jobs = Vec::new();
    for &(subject, form, prefix, heading, steps) in TABLE {
        for &step in steps {
            let (name, title) = match (subject, step) {
                (Certificates, ChangeAll) => ("rotate", "rotate all"),
                (Map, Apply) if form == Single => ("load", "load"),
                _ => step.words(),
            };
            let mut title = format!("{heading}{title}");
            title[..1].make_ascii_uppercase();
            jobs.push((
                Job {
                    subject,
                    form,
                    step,
                },
                format!("{prefix}{name}"),
                title,
            ));
        }
    }
    jobs
});

impl Job {
    /// The job that makes what this one needs, if it needs anything.
    pub fn prerequisite(self) -> Option<Self> {
        (!matches!(self.step, Apply | Apply64)).then_some(Self {
            step: Apply,
            ..self
        })
    }

    /// At the large size, the CLI alone would take many minutes.
    pub fn outgrows_the_cli(self) -> bool {
        self.subject == Backends && !self.form.is_pool()
    }

    /// Splits jobs into series, each of which shares a bed and a state.
    pub fn series(jobs: impl IntoIterator<Item = Self>) -> Vec<Vec<Self>> {
        let opener = |job: &Self| job.prerequisite().unwrap_or(*job);
        let mut jobs: Vec<Self> = jobs.into_iter().collect();
        jobs.sort_by_key(|job| (opener(job), *job));
        jobs.dedup();
        jobs.chunk_by(|a, b| opener(a) == opener(b))
            .map(<[Self]>::to_vec)
            .collect()
    }

    /// Its name and its title.
    fn words(self) -> (&'static str, &'static str) {
        let row = JOBS.iter().find(|(job, ..)| *job == self);
        row.map(|(_, name, title)| (name.as_str(), title.as_str()))
            .expect("every job is in the table")
    }
}

impl Form {
    pub fn is_pool(self) -> bool {
        matches!(self, Pool | PoolDependsOn)
    }
}

impl Subject {
    /// How many there are at `--scale 1`, and with `--large`. Servers follow `--sizes`.
    pub fn standard_sizes(self) -> Option<(u32, u32)> {
        match self {
            StartUp | Servers => None,
            Backends => Some((100, 500)),
            Certificates => Some((20, 200)),
            Map => Some((10_000, 100_000)),
            Rules => Some((50, 1_000)),
            File | LongConfiguration => Some((5_000, 50_000)),
        }
    }
}

impl Step {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Apply => ("apply", "apply"),
            Apply64 => ("apply-64", "apply, `-parallelism=64`"),
            Validate => ("validate", "validate"),
            Plan => ("plan", "empty plan"),
            PlanChanged => ("plan-change", "plan that changes one"),
            PlanAdded(50) => ("plan-add-50", "plan that adds 50"),
            PlanAdded(_) => ("plan-add-500", "plan that adds 500"),
            PreviewAdded(_) => ("preview-500", "`preview` of that plan"),
            Lookup => ("lookup", "a data source for each"),
            List => ("list", "data sources for all"),
            Query => ("query", "`query`"),
            Export => ("export", "`export`"),
            Import => ("import", "import"),
            ChangeFirst(1) => ("change-one", "change one"),
            ChangeFirst(_) => ("change-ten", "change ten"),
            ChangeAll => ("change-all", "change all"),
            Destroy => ("destroy", "destroy"),
        }
    }

    /// Whether it starts from an empty state, on what the series has made.
    pub fn is_newcomer(self) -> bool {
        matches!(self, Lookup | List | Query | Export | Import)
    }

    /// Whether it is about a change that is never applied.
    pub fn only_proposes(self) -> bool {
        matches!(self, PlanChanged | PlanAdded(_) | PreviewAdded(_))
    }

    /// Whether it has anything to make live.
    pub fn writes(self) -> bool {
        !self.is_newcomer() && !self.only_proposes() && !matches!(self, Validate | Plan)
    }

    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Apply64 => &["apply", "-auto-approve", "-parallelism=64"],
            Validate => &["validate"],
            // A plan that is not empty then exits with 2.
            Plan => &["plan", "-detailed-exitcode"],
            PlanChanged | PlanAdded(_) => &["plan"],
            PreviewAdded(_) => &["preview"],
            Query => &["query"],
            Export => &["export"],
            Destroy => &["destroy", "-auto-approve"],
            _ => &["apply", "-auto-approve"],
        }
    }
}

impl clap::ValueEnum for Job {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Job>> =
            LazyLock::new(|| JOBS.iter().map(|(job, ..)| *job).collect());
        &ALL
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
            StartUp => f.write_str("server, for the start-up"),
            Servers => f.write_str("servers"),
            Backends => write!(f, "backends of {} servers", crate::servers::SERVERS_EACH),
            Certificates => f.write_str("certificates and their bind"),
            Map => f.write_str("entries of one map"),
            Rules => f.write_str("groups of an ACL and a rule, on one frontend"),
            File => f.write_str("lines of one stored file"),
            LongConfiguration => f.write_str("more lines in haproxy.cfg, and 10 servers"),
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
            let others = [
                job.prerequisite(),
                Contender::Floor.job_for(*job),
                Contender::Serial.job_for(*job),
            ];
            assert!(
                others.iter().flatten().all(|other| all.contains(other)),
                "{job:?}"
            );
        }
    }

    #[test]
    fn a_series_holds_the_jobs_that_share_a_state_in_order() {
        let named = |name| Job::from_str(name, false).unwrap();
        let series =
            Job::series(["destroy", "map-plan", "apply-64", "plan", "apply", "plan"].map(named));
        let expected = [
            &["apply", "plan", "destroy"][..],
            &["apply-64"],
            &["map-plan"],
        ];
        assert_eq!(
            series,
            expected.map(|names| names.iter().copied().map(named).collect::<Vec<_>>())
        );
    }
}
