//! What is timed.

use std::fmt;

use crate::servers::Servers;

/// One command, and one row of the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Job {
    Apply,
    #[value(name = "apply-64")]
    Apply64,
    Plan,
    ChangeOne,
    ChangeAll,
    Destroy,
    PoolApply,
    PoolPlan,
    PoolChangeOne,
    PoolChangeAll,
    PoolDestroy,
    Import,
}

/// The jobs of one series share a bed and a state, and run in this order.
pub const SERIES: [&[Job]; 4] = [
    &[Job::Apply, Job::Plan, Job::ChangeOne, Job::ChangeAll, Job::Destroy],
    &[Job::Apply64],
    &[Job::PoolApply, Job::PoolPlan, Job::PoolChangeOne, Job::PoolChangeAll, Job::PoolDestroy],
    &[Job::Import],
];

impl Job {
    /// The same work with one resource for each server.
    pub fn unpooled(self) -> Self {
        match self {
            Self::PoolApply => Self::Apply,
            Self::PoolPlan => Self::Plan,
            Self::PoolChangeOne => Self::ChangeOne,
            Self::PoolChangeAll => Self::ChangeAll,
            Self::PoolDestroy => Self::Destroy,
            other => other,
        }
    }

    pub fn is_pooled(self) -> bool {
        self != self.unpooled()
    }

    /// The job that makes the state which this one needs, if it needs any.
    pub fn prerequisite(self) -> Option<Self> {
        match self {
            Self::Apply | Self::Apply64 | Self::PoolApply | Self::Import => None,
            _ => Some(if self.is_pooled() { Self::PoolApply } else { Self::Apply }),
        }
    }

    pub fn arguments(self) -> &'static [&'static str] {
        match self.unpooled() {
            Self::Apply64 => &["apply", "-auto-approve", "-parallelism=64"],
            // A plan that is not empty then exits with 2.
            Self::Plan => &["plan", "-detailed-exitcode"],
            Self::Destroy => &["destroy", "-auto-approve"],
            _ => &["apply", "-auto-approve"],
        }
    }

    /// The servers that the configuration holds for this job, if it held `before` for the last.
    pub fn configured(self, before: &Servers) -> Servers {
        match self.unpooled() {
            Self::ChangeOne => before.moved(1),
            Self::ChangeAll => before.moved(usize::MAX),
            _ => before.clone(),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Apply => "Apply",
            Self::Apply64 => "Apply, `-parallelism=64`",
            Self::Plan => "Empty plan",
            Self::ChangeOne => "Change one address",
            Self::ChangeAll => "Change all addresses",
            Self::Destroy => "Destroy",
            Self::PoolApply => "Pool: apply",
            Self::PoolPlan => "Pool: empty plan",
            Self::PoolChangeOne => "Pool: change one address",
            Self::PoolChangeAll => "Pool: change all addresses",
            Self::PoolDestroy => "Pool: destroy",
            Self::Import => "Import",
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_job_is_in_one_series() {
        let mut jobs = SERIES.concat();
        jobs.sort();
        assert_eq!(jobs, Job::value_variants());
    }
}
