//! Who is timed.

use std::fmt;

use crate::job::{Form, Job, Step, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    /// This repository's provider.
    Ours,
    /// The same, with `urls` over this many nodes.
    Fleet(usize),
    /// The same, with `check_at_plan = false`.
    Unchecked,
    /// Another build of it.
    Before,
    /// One `terraform_data` for each resource, which is the CLI's own cost.
    Floor,
    /// The `serial` program of this package.
    Serial,
    /// The provider that `Serial` imitates.
    Peer,
}

impl Contender {
    pub fn nodes(self) -> usize {
        if let Self::Fleet(nodes) = self {
            nodes
        } else {
            1
        }
    }

    /// What this contender runs to be compared with our `job`. One run may serve several rows.
    pub fn job_for(self, job: Job) -> Option<Job> {
        let form = match job.form {
            Form::Pool => Form::Single,
            Form::PoolDependsOn => Form::DependsOn,
            other => other,
        };
        let single = Job { form, ..job };
        match (self, job.subject, job.step) {
            (Self::Unchecked, _, Step::PlanChanged | Step::PlanAdded(_)) => Some(job),
            (
                Self::Unchecked,
                Subject::Backends | Subject::Rules,
                Step::Apply | Step::ChangeFirst(_),
            ) => Some(job),
            (Self::Unchecked, ..) => None,
            (Self::Ours, ..) => Some(job),
            (.., Step::PreviewAdded(_)) => None,
            // `export` reads one node.
            (Self::Fleet(_), _, Step::Export) => None,
            (Self::Fleet(_) | Self::Before, ..) => Some(job),
            _ if job.step.is_newcomer() => None,
            (Self::Floor, Subject::Backends | Subject::Rules, _) => Some(job),
            (Self::Floor, ..) => Some(single),
            (_, Subject::Certificates | Subject::Map | Subject::Rules | Subject::File, _) => None,
            // Behind one lock, parallelism changes nothing.
            (.., Step::Apply64) => Some(Job {
                step: Step::Apply,
                ..single
            }),
            _ => Some(single),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ours => "ours",
            Self::Fleet(nodes) => return write!(f, "{nodes} nodes"),
            Self::Unchecked => "unchecked",
            Self::Before => "before",
            Self::Floor => "floor",
            Self::Serial => "serial",
            Self::Peer => "peer",
        })
    }
}
