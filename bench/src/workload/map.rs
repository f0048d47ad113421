//! One large map, and the rule that makes HAProxy load it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use testbed::Bed;

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::Step;
use crate::site::Node;

const NAME: &str = "paths.map";

pub struct Map(BTreeMap<String, String>);

impl Map {
    pub fn new(count: u16) -> Self {
        Self(names("/page", count).zip(names("value", count)).collect())
    }

    /// Whether the lines are the entries, each once. The first `skip` words of a line are no part of its entry.
    fn is_listed_in(&self, text: &str, skip: usize) -> bool {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut listed: Vec<Vec<&str>> = lines.map(|line| line.split_whitespace().skip(skip).collect()).collect();
        listed.sort();
        listed.into_iter().eq(self.0.iter().map(|(key, value)| [key, value]))
    }
}

fn path(storage: &Path) -> PathBuf {
    storage.join("maps").join(NAME)
}

impl Workload for Map {
    fn advance(&mut self, step: Step) -> Result<()> {
        self.0.values_mut().take(changed_by(step)).for_each(|value| value.push_str("-new"));
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, _: u16) -> String {
        let entries = hcl::map(self.0.iter().map(|(key, value)| (key, format!("\"{value}\""))));
        let rules = format!(
            "name = \"paths\"\nparent_name = \"www\"\nhttp_request = [{{ type = \"set-header\", hdr_name = \"X-Page\", \
             hdr_format = \"%[path,map(${{{}}})]\" }}]",
            hcl.reference("map", "", "path")
        );
        hcl.resource("map", "", &format!("name = \"{NAME}\"\nentries = {entries}")) + &hcl.resource("rules", "", &rules)
    }

    fn check_running(&self, Node { bed, storage, .. }: &Node) -> Result<()> {
        // Each line starts with the entry's address in memory.
        let listing = bed.command(&format!("show map {}", path(storage).display()))?;
        ensure!(self.is_listed_in(&listing, 1), "the running map does not hold the wanted entries");
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        ensure!(self.is_listed_in(&fs::read_to_string(path(bed.dir()))?, 0), "{NAME} does not hold the wanted entries");
        Ok(())
    }
}
