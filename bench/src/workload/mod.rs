//! What each subject's configuration says, and how its result is recognised.

mod backends;
mod certificates;
mod file;
mod map;
mod rules;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use testbed::Bed;

use crate::hcl::Hcl;
use crate::job::{Form, Job, Step, Subject};
use crate::objects::Objects;
use crate::site::Node;

/// Another owner's frontend. The servers of the file have the first port.
pub const FRONTEND: &str = "frontend www\n  bind 127.0.0.1:{port2}\n";

/// What a series of jobs wants HAProxy to hold at present.
pub trait Workload {
    /// The sections that haproxy.cfg needs before the first job.
    fn sections(&self) -> String {
        FRONTEND.to_owned()
    }

    /// Stores what another owner has there before the first job. HAProxy knows the bed's directory
    /// as `storage`.
    fn prepare(&self, _bed: &Bed, _storage: &Path) -> Result<()> {
        Ok(())
    }

    /// Becomes what `step` is to leave behind.
    fn advance(&mut self, step: Step) -> Result<()>;

    /// The text of main.tf. Nothing listens on `port`.
    fn configuration(&self, hcl: Hcl, port: u16) -> String;

    /// The text of main.tf for a step that only proposes a change, where the subject has any.
    fn proposal(&self, _: Step, hcl: Hcl, port: u16) -> String {
        self.configuration(hcl, port)
    }

    /// The addresses of the servers that get traffic, each of which needs a machine.
    fn addresses(&self) -> BTreeSet<Ipv4Addr> {
        BTreeSet::new()
    }

    /// What each block of the configuration holds, the subject's first.
    fn objects(&self) -> Vec<Objects>;

    /// The text of main.tf for `Lookup` or `List`, where the subject has data sources.
    fn lookups(&self, _: Step) -> String {
        String::new()
    }

    /// Fails unless the running HAProxy holds it.
    fn check_running(&self, node: &Node) -> Result<()>;

    /// Fails unless the disk holds it.
    fn check_saved(&self, bed: &Bed) -> Result<()>;
}

/// The workload of the series that `first` belongs to.
pub fn new(first: Job, size: u32, has_traffic: bool) -> Result<Box<dyn Workload>> {
    Ok(match first.subject {
        Subject::StartUp | Subject::Servers => Box::new(backends::Backends::one(
            first,
            size.try_into()?,
            0,
            has_traffic,
        )),
        Subject::LongConfiguration => Box::new(backends::Backends::one(first, 10, size, false)),
        Subject::File => Box::new(file::File::new(size)),
        Subject::Backends => Box::new(backends::Backends::many(first, size)),
        Subject::Certificates => Box::new(certificates::Certificates::new(size)?),
        Subject::Map => Box::new(map::Map::new(size, first.form == Form::Entries)),
        Subject::Rules => Box::new(rules::Rules::new(size, first.form == Form::Pool)),
    })
}

/// How many items, counted from the first, get a new value in `step`.
fn changed_by(step: Step) -> usize {
    match step {
        Step::ChangeFirst(count) => count,
        Step::ChangeAll => usize::MAX,
        _ => 0,
    }
}

/// Names that sort as their numbers do.
fn names(prefix: &str, count: u32) -> impl Iterator<Item = String> {
    (1..=count).map(move |n| format!("{prefix}{n:06}"))
}
