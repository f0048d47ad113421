//! One large map, and the rule that makes HAProxy load it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use testbed::Bed;

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::Step;
use crate::objects::Objects;
use crate::site::Node;

const NAME: &str = "paths.map";

/// How many `haproxy_map_entry` there are.
const SINGLES: u32 = 20;

pub struct Map {
    ours: BTreeMap<String, String>,
    /// The rest, if the map and its rule are another owner's.
    theirs: BTreeMap<String, String>,
}

impl Map {
    pub fn new(count: u32, shared: bool) -> Self {
        let entries = |prefix, count| names(prefix, count).zip(names("value", count)).collect();
        match shared {
            true => Self {
                ours: entries("/own", SINGLES),
                theirs: entries("/page", count),
            },
            false => Self {
                ours: entries("/page", count),
                theirs: BTreeMap::new(),
            },
        }
    }

    fn is_gone(&self) -> bool {
        self.ours.is_empty() && self.theirs.is_empty()
    }

    /// Whether the lines are the entries, each once. The first `skip` words of a line are no part
    /// of its entry.
    fn is_listed_in(&self, text: &str, skip: usize) -> bool {
        let lines = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut listed: Vec<Vec<&str>> = lines
            .map(|line| line.split_whitespace().skip(skip).collect())
            .collect();
        listed.sort();
        listed.into_iter().eq(self
            .ours
            .iter()
            .chain(&self.theirs)
            .map(|(key, value)| [key, value]))
    }
}

fn path(storage: &Path) -> PathBuf {
    storage.join("maps").join(NAME)
}

impl Workload for Map {
    fn prepare(&self, bed: &Bed, storage: &Path) -> Result<()> {
        if self.theirs.is_empty() {
            return Ok(());
        }
        fs::write(
            path(bed.dir()),
            self.theirs
                .iter()
                .map(|(key, value)| format!("{key} {value}\n"))
                .collect::<String>(),
        )?;
        let rule = format!(
            "http-request set-header X-Page %[path,map({})]",
            path(storage).display()
        );
        bed.api()
            .edit_raw(|text| format!("{text}\nbackend pages\n  {rule}\n"))
    }

    fn advance(&mut self, step: Step) -> Result<()> {
        self.ours.retain(|_, _| step != Step::Destroy);
        self.ours
            .values_mut()
            .take(changed_by(step))
            .for_each(|value| value.push_str("-new"));
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, _: u16) -> String {
        let entries = hcl::map(
            self.ours
                .iter()
                .map(|(key, value)| (key, format!("\"{value}\""))),
        );
        if !self.theirs.is_empty() {
            let entry = format!("map = \"{NAME}\"\nkey = each.key\nvalue = each.value");
            return hcl.resource("map_entry", &format!("for_each = {entries}"), &entry);
        }
        let rules = format!(
            "name = \"paths\"\nparent_name = \"www\"\nhttp_request = [{{ type = \"set-header\", hdr_name = \"X-Page\", \
             hdr_format = \"%[path,map(${{{}}})]\" }}]",
            hcl.reference("map", "", "path")
        );
        hcl.resource(
            "map",
            "",
            &format!("name = \"{NAME}\"\nentries = {entries}"),
        ) + &hcl.resource("rules", "", &rules)
    }

    fn objects(&self) -> Vec<Objects> {
        match self.theirs.is_empty() {
            true => vec![
                Objects::one("map", NAME),
                Objects::one("rules", "frontend/www/paths"),
            ],
            false => vec![Objects::each("map_entry", self.ours.keys(), |key| {
                format!("{NAME}/{key}")
            })],
        }
    }

    fn check_running(&self, Node { bed, storage, .. }: &Node) -> Result<()> {
        // Each line starts with the entry's address in memory.
        let listing = bed.command(&format!("show map {}", path(storage).display()))?;
        let is_right = if self.is_gone() {
            listing.starts_with("Unknown map")
        } else {
            self.is_listed_in(&listing, 1)
        };
        ensure!(is_right, "the running map does not hold the wanted entries");
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        let saved = fs::read_to_string(path(bed.dir())).ok();
        ensure!(
            saved.map_or(self.is_gone(), |saved| !self.is_gone()
                && self.is_listed_in(&saved, 0)),
            "{NAME} does not hold the wanted entries"
        );
        Ok(())
    }
}
