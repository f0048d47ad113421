//! Asks HAProxy about the file that a whole plan leads to. Here a missing name is an error.

use super::report::NodePreview;
use super::saved_plan::PlannedResource;
use crate::config::alerts::{Alert, FaultyLine};
use crate::config::cause::{Cause, FILE};
use crate::fleet::{Error, Item, Judgement, Node, Rehearsal, Rehearsed};
use crate::plugin::{Diagnostics, Path, Severity, Value};
use crate::provider::rehearsal::findings::{self, Findings};
use crate::provider::rehearsal::plan_view::PlanView;
use crate::provider::wording;

/// What one resource has done to the file.
pub struct Contribution<'a> {
    pub resource: &'a PlannedResource,
    /// Its planned values without unknowns.
    pub values: &'a Value,
    pub done: Rehearsed,
}

pub struct Verdict<'a> {
    pub node: &'a Node,
    pub plan: &'a PlanView,
    /// Every resource of the provider block, changed or not.
    pub resources: &'a [&'a PlannedResource],
    pub contributions: &'a [Contribution<'a>],
}

/// Adds what `found` says of the resource at `address` to `faults`, as errors.
pub fn blame(address: &str, found: Diagnostics, faults: &mut Diagnostics) {
    for mut diagnostic in found.0 {
        diagnostic.summary = format!("{address}: {}", diagnostic.summary);
        diagnostic.severity = Severity::Error;
        let mut known = faults.0.iter();
        if !known.any(|it| it.summary == diagnostic.summary && it.detail == diagnostic.detail) {
            faults.0.push(diagnostic);
        }
    }
}

impl Verdict<'_> {
    pub async fn give(
        &self,
        rehearsal: &mut Rehearsal,
        preview: &mut NodePreview,
    ) -> Result<(), Error> {
        match rehearsal.judge().await? {
            Judgement::Alerts(alerts) => {
                for alert in &alerts {
                    self.weigh(alert, rehearsal, preview).await;
                }
            }
            Judgement::Unexplained => self.weigh_unexplained(rehearsal, preview).await?,
        }
        Ok(())
    }

    async fn weigh_unexplained(
        &self,
        rehearsal: &Rehearsal,
        preview: &mut NodePreview,
    ) -> Result<(), Error> {
        let edits = self.contributions.iter().flat_map(|it| &it.done.edits);
        let names_new_file = edits
            .flat_map(|it| &it.after)
            .any(|it| self.plan.changes_a_file_in(it));
        let excuse = if !rehearsal.accepts_original().await? {
            "It refuses the present file too, as it does if that has a `program` or needs a second file"
        } else if self.plan.incomplete > 0 || names_new_file {
            "The cause may be a value that is not known yet, or a file that the plan creates"
        } else {
            let detail = "Data Plane API 2.x does not say why. The plan's warnings name the resource at fault, and the apply will give HAProxy's reason.";
            preview
                .faults
                .error(Path::default(), "HAProxy refused the change", detail);
            return Ok(());
        };
        preview.unjudged.push(format!(
            "HAProxy refuses the new file, and Data Plane API 2.x does not say why. {excuse}"
        ));
        Ok(())
    }

    /// The resource that has written the line, or else the one that owns it.
    fn author(&self, line: &FaultyLine) -> Option<(&PlannedResource, &Value)> {
        let mut contributions = self.contributions.iter();
        let writer = contributions.rfind(|it| it.done.has_written(&line.place.section, &line.text));
        let owns_it = |resource: &&&PlannedResource| {
            let items = resource.entry.resource.items(&resource.after);
            items
                .iter()
                .any(|item| matches!(item, Item::Lines(key) if key.place.contains(&line.place)))
        };
        let owner = self
            .resources
            .iter()
            .find(owns_it)
            .map(|it| (*it, &it.after));
        owner
            .filter(|(it, _)| !it.changes())
            .or(writer.map(|it| (it.resource, it.values)))
            .or(owner)
    }

    async fn weigh(&self, alert: &Alert, rehearsal: &Rehearsal, preview: &mut NodePreview) {
        let (plan, file) = (self.plan, rehearsal.file());
        let line = alert.line.as_ref();
        let is_in_doubt = match (&alert.cause, line) {
            (Cause::Missing(name), Some(line)) => plan.may_define(name, &line.place.section, file),
            (_, Some(line)) if plan.changes_a_file_in(&line.text) => true,
            (cause, _) => *cause != Cause::Wording && plan.incomplete > 0,
        };
        let Some((resource, values)) = line.and_then(|line| self.author(line)) else {
            let text = wording::introduce(alert, None);
            return match is_in_doubt {
                true => preview.unjudged.push(format!(
                    "HAProxy cannot check this before the apply. {text}"
                )),
                false => preview
                    .faults
                    .error(Path::default(), "HAProxy refused the change", text),
            };
        };
        let findings = Findings {
            resource: &*resource.entry.resource,
            node: self.node,
            planned: values,
        };
        let mut found = Diagnostics::default();
        match (&alert.cause, line) {
            // The line that defines the name has a fault of its own, or an unknown value.
            (Cause::Missing(name), Some(line))
                if name
                    .alternatives(file, &line.place.section)
                    .contains(&&*name.text) => {}
            _ if is_in_doubt => {
                let (_, text) = findings.place(alert);
                preview.unjudged.push(format!(
                    "{} cannot be checked before the apply. {text}",
                    resource.address
                ));
            }
            (Cause::Missing(name), Some(line))
                if name
                    .alternatives(rehearsal.original(), &line.place.section)
                    .contains(&&*name.text) =>
            {
                findings.still_used(alert, name, &mut found)
            }
            (Cause::Missing(name), Some(line)) => {
                let others = match name.kind {
                    FILE => findings::stored_paths(self.node).await,
                    _ => findings::alternatives(
                        name,
                        &line.place.section,
                        file,
                        &PlanView::default(),
                    ),
                };
                findings.missing(alert, name, &others, "", &mut found);
            }
            _ => findings.refused(alert, &mut found),
        }
        blame(&resource.address, found, &mut preview.faults);
    }
}
