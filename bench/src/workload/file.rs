//! One long list of paths in a stored file, and the rule that denies them.

use std::fs;

use anyhow::{Result, ensure};
use testbed::{Bed, http_get};

use super::{Workload, changed_by, names};
use crate::hcl::Hcl;
use crate::job::Step;
use crate::objects::Objects;
use crate::site::Node;

const NAME: &str = "denied.txt";

pub struct File {
    paths: Vec<String>,
    exists: bool,
}

impl File {
    pub fn new(count: u32) -> Self {
        Self {
            paths: names("/page", count).collect(),
            exists: true,
        }
    }
}

impl Workload for File {
    fn advance(&mut self, step: Step) -> Result<()> {
        self.exists = step != Step::Destroy;
        self.paths
            .iter_mut()
            .take(changed_by(step))
            .for_each(|path| path.push_str("-new"));
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, _: u16) -> String {
        let rules = format!(
            "name = \"denied\"\nparent_name = \"www\"\n\
             http_request = [{{ type = \"deny\", cond = \"if\", cond_test = \"{{ path -f ${{{}}} }}\" }}]",
            hcl.reference("file", "", "path")
        );
        let file = format!("name = \"{NAME}\"\ncontent = {:?}", self.paths.join("\n"));
        hcl.resource("file", "", &file) + &hcl.resource("rules", "", &rules)
    }

    fn objects(&self) -> Vec<Objects> {
        vec![
            Objects::one("file", NAME),
            Objects::one("rules", "frontend/www/denied"),
        ]
    }

    fn check_running(&self, Node { bed, .. }: &Node) -> Result<()> {
        for path in self.paths.first().into_iter().chain(self.paths.last()) {
            let (status, _) = http_get(bed.port(2), path)?;
            ensure!((status == 403) == self.exists, "{path} gave {status}");
        }
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        let saved = fs::read_to_string(bed.dir().join("general").join(NAME)).ok();
        ensure!(
            saved == self.exists.then(|| self.paths.join("\n")),
            "{NAME} does not hold the wanted lines"
        );
        Ok(())
    }
}
