//! Who is timed.

use std::fmt;

use crate::job::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    /// This repository's provider.
    Ours,
    /// One `terraform_data` for each server, which is the CLI's own cost.
    Floor,
    /// The `serial` program of this package.
    Serial,
    /// The provider that `Serial` imitates.
    Peer,
}

impl Contender {
    /// What this contender runs to be compared with our `job`. One run may serve several rows.
    pub fn job_for(self, job: Job) -> Option<Job> {
        match (self, job) {
            (Self::Ours, _) => Some(job),
            (_, Job::Import) => None,
            // Behind one lock, parallelism changes nothing.
            (Self::Serial | Self::Peer, Job::Apply64) => Some(Job::Apply),
            _ => Some(job.unpooled()),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ours => "ours",
            Self::Floor => "floor",
            Self::Serial => "serial",
            Self::Peer => "peer",
        })
    }
}
