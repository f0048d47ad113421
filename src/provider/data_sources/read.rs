//! Reads a data source from every node, and says where they disagree.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::data_source::{DataSource, Question};
use crate::fleet::{EditError, Error, Fleet, Node};
use crate::plugin::{Attribute, Diagnostics, Path, Value};
use crate::provider::mapping::decode::Reading;
use crate::provider::problems::fail;
use crate::provider::state::per_node::{OUT_OF_SYNC, differing};

/// One read of a data source.
pub struct Read<'a> {
    pub source: &'a dyn DataSource,
    pub attributes: &'a [Attribute],
    pub config: &'a Value,
}

impl Read<'_> {
    /// Gives the answer of the first node that has the object. It is no error if other nodes lack
    /// it, because an apply may be about to fill them.
    pub async fn run(&self, fleet: &Fleet, report: &mut Diagnostics) -> Option<Value> {
        let asks: Vec<_> = fleet.nodes().map(|node| self.ask(node)).collect();
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        let mut first_warnings = None;
        for (node, (result, problems)) in fleet.nodes().zip(join_all(asks).await) {
            match result {
                _ if problems.has_errors() => report.0.extend(problems.0),
                Ok(answer) => {
                    found.push((node, answer));
                    first_warnings.get_or_insert(problems.0);
                }
                Err(error @ Error::Edit(EditError::NotFound { .. })) => missing.push((node, error)),
                Err(error) => fail(node, &error, |_| Path::default(), "", report),
            }
        }
        if let Some((node, error)) = missing.first().filter(|_| found.is_empty()) {
            let naming = self.source.naming();
            let locate = |place: &_| {
                naming
                    .map(|naming| naming.path_of(place))
                    .unwrap_or_default()
            };
            fail(node, error, locate, "", report);
        }
        report.0.extend(first_warnings.into_iter().flatten());
        let mut found = found.into_iter();
        let (first, first_answer) = found.next().filter(|_| !report.has_errors())?;

        let mut total = first_answer.clone();
        let mut deviations: Vec<_> = missing
            .iter()
            .map(|(node, _)| (node.name(), "does not have it".to_owned()))
            .collect();
        for (node, answer) in found {
            let names = self
                .disagreement([(first, &first_answer), (node, &answer)])
                .await;
            if !names.is_empty() {
                let names = Vec::from_iter(names).join(", ");
                deviations.push((node.name(), format!("differs in {names}")));
            }
            self.source.merge(&mut total, &answer);
        }
        if !deviations.is_empty() {
            let lines: String = deviations
                .iter()
                .map(|(node, how)| format!("\n  {node} {how}"))
                .collect();
            let detail = format!(
                "Compared with node {}:{lines}\n\nApply the configuration that owns this, or bring the nodes in line by hand.",
                first.name()
            );
            report.warning(Path::default(), "The nodes disagree", detail);
        }
        let out_of_sync = deviations.into_iter().map(|(node, _)| node.into());
        total.set(OUT_OF_SYNC, Value::List(out_of_sync.collect()));
        Some(total)
    }

    async fn ask(&self, node: &Node) -> (Result<Value, Error>, Diagnostics) {
        let mut problems = Diagnostics::default();
        let question = Question {
            node,
            config: self.config,
            reading: None,
        };
        let result = match node.require_answer().await {
            Ok(_) => self.source.ask(question, &mut problems).await,
            Err(error) => Err(error),
        };
        (result, problems)
    }

    /// The attributes on which two nodes' answers differ.
    async fn disagreement(
        &self,
        [(one, left), (other, right)]: [(&Node, &Value); 2],
    ) -> BTreeSet<&str> {
        if let Some((left, right)) = self
            .source
            .comparable(left)
            .zip(self.source.comparable(right))
        {
            return differing(&left, &right, self.attributes);
        }
        let names = differing(left, right, self.attributes);
        if names.is_empty() {
            return names;
        }
        self.disagreement_on_shared_fields(one, other)
            .await
            .unwrap_or(names)
    }

    /// A field that only one of the two APIs reads is no disagreement, so both nodes are asked
    /// again for the fields that they share. Their cached reads answer that without a request.
    async fn disagreement_on_shared_fields(
        &self,
        one: &Node,
        other: &Node,
    ) -> Option<BTreeSet<&str>> {
        let apis = [one.api_line().await.ok()?, other.api_line().await.ok()?];
        let question = |node| Question {
            node,
            config: self.config,
            reading: Some(Reading::SharedBy(apis)),
        };
        let mut reported_before = Diagnostics::default();
        let left = self.source.ask(question(one), &mut reported_before).await;
        let right = self.source.ask(question(other), &mut reported_before).await;
        Some(differing(&left.ok()?, &right.ok()?, self.attributes))
    }
}
