//! Groups of rules on one frontend. Each answers its own path.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use testbed::{Bed, http_get};

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::Step;
use crate::site::Node;

const GROUP: &str = r#"name = each.key
parent_name = "www"
acls = [{ name = each.key, criterion = "path", value = "/${each.key}" }]
http_request = [{
  type = "return", return_status_code = 200, return_content_type = "text/plain",
  return_content_format = "string", return_content = each.value, cond = "if", cond_test = each.key
}]"#;

/// Each group's answer.
pub struct Rules(BTreeMap<String, String>);

impl Rules {
    pub fn new(count: u16) -> Self {
        Self(names("team", count).zip(names("answer", count)).collect())
    }
}

impl Workload for Rules {
    fn advance(&mut self, step: Step) -> Result<()> {
        self.0.values_mut().take(changed_by(step)).for_each(|answer| answer.push_str("-new"));
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, _: u16) -> String {
        let answers = self.0.iter().map(|(name, answer)| (name, format!("\"{answer}\"")));
        hcl::local("answers", answers) + &hcl.resource("rules", "for_each = local.answers", GROUP)
    }

    fn check_running(&self, Node { bed, .. }: &Node) -> Result<()> {
        for (name, answer) in &self.0 {
            let (status, body) = http_get(bed.port(2), &format!("/{name}"))?;
            ensure!(status == 200 && body == *answer, "/{name} gave {status}: {body}");
        }
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        let file = bed.file()?;
        let once = |answer: &String| file.matches(answer.as_str()).count() == 1;
        ensure!(self.0.values().all(once), "haproxy.cfg does not hold each wanted rule once");
        Ok(())
    }
}
