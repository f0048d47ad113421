//! Groups of rules on one frontend. Each answers its own path.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use testbed::{Bed, http_get};

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::Step;
use crate::objects::Objects;
use crate::site::Node;

const ACL: &str = r#"{ name = KEY, criterion = "path", value = "/${KEY}" }"#;
const RULE: &str = r#"{
  type = "return", return_status_code = 200, return_content_type = "text/plain",
  return_content_format = "string", return_content = VALUE, cond = "if", cond_test = KEY
}"#;
const PARENT: &str = "parent_type = \"frontend\"\nparent_name = \"www\"";

#[derive(Clone)]
pub struct Rules {
    answers: BTreeMap<String, String>,
    as_one_group: bool,
    exist: bool,
}

impl Rules {
    pub fn new(count: u32, as_one_group: bool) -> Self {
        Self {
            answers: names("team", count).zip(names("answer", count)).collect(),
            as_one_group,
            exist: true,
        }
    }
}

impl Workload for Rules {
    fn advance(&mut self, step: Step) -> Result<()> {
        self.exist = step != Step::Destroy;
        self.answers
            .values_mut()
            .take(changed_by(step))
            .for_each(|answer| answer.push_str("-new"));
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, _: u16) -> String {
        let (meta, name, each, [key, value]) = match self.as_one_group {
            true => (
                "",
                "\"all\"",
                "for key, value in local.answers : ",
                ["key", "value"],
            ),
            false => (
                "for_each = local.answers",
                "each.key",
                "",
                ["each.key", "each.value"],
            ),
        };
        let group =
            format!("name = {name}\n{PARENT}\nacls = [{each}{ACL}]\nhttp_request = [{each}{RULE}]");
        let answers = self
            .answers
            .iter()
            .map(|(name, answer)| (name, format!("\"{answer}\"")));
        hcl::local("answers", answers)
            + &hcl.resource(
                "rules",
                meta,
                &group.replace("KEY", key).replace("VALUE", value),
            )
    }

    fn proposal(&self, step: Step, hcl: Hcl, port: u16) -> String {
        let mut proposed = self.clone();
        if let Step::PlanAdded(count) | Step::PreviewAdded(count) = step {
            let added = (0..count).map(|n| (format!("added{n}"), format!("new{n}")));
            proposed.answers.extend(added);
        } else if let Some(answer) = proposed.answers.values_mut().next() {
            answer.push_str("-proposed");
        }
        proposed.configuration(hcl, port)
    }

    fn objects(&self) -> Vec<Objects> {
        vec![match self.as_one_group {
            true => Objects::one("rules", "frontend/www/all"),
            false => Objects::each("rules", self.answers.keys(), |name| {
                format!("frontend/www/{name}")
            }),
        }]
    }

    fn lookups(&self, step: Step) -> String {
        if step == Step::List {
            return hcl::data(
                "rules",
                PARENT,
                &format!("length(self.http_request) == {}", self.answers.len()),
            );
        }
        let acl = format!("for_each = local.names\nname = each.key\n{PARENT}");
        hcl::local("names", self.answers.keys().map(|name| (name, true)))
            + &hcl::data("acl", &acl, "self.value == \"/${each.key}\"")
    }

    fn check_running(&self, Node { bed, .. }: &Node) -> Result<()> {
        for (name, answer) in &self.answers {
            let (status, body) = http_get(bed.port(2), &format!("/{name}"))?;
            ensure!(
                (status == 200 && body == *answer) == self.exist,
                "/{name} gave {status}: {body}"
            );
        }
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        let file = bed.file()?;
        let once =
            |answer: &String| file.matches(answer.as_str()).count() == usize::from(self.exist);
        ensure!(
            self.answers.values().all(once),
            "haproxy.cfg does not hold each wanted rule once"
        );
        Ok(())
    }
}
