//! Reads a data source from every node, and says where they disagree.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::Lookup;
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Path, Value};
use crate::provider::data_sources::live::Live;
use crate::provider::mapping::decode::Reading;
use crate::provider::problems::{check_versions, fail};
use crate::provider::resources::object::kind_limit;
use crate::provider::session::Session;
use crate::provider::state::per_node::{OUT_OF_SYNC, differing};

impl Lookup {
    /// The answer of the first node that has the object. That others lack it is no error: an apply may be about to
    /// fill them.
    pub async fn read(
        self,
        session: &Session,
        attributes: &[Attribute],
        config: &Value,
        report: &mut Diagnostics,
    ) -> Option<Value> {
        let asks: Vec<_> = session
            .fleet
            .nodes()
            .map(|node| self.ask_if_able(node, config))
            .collect();
        let (mut found, mut missing, mut notes) = (Vec::new(), Vec::new(), None);
        for (node, (result, own_notes)) in session.fleet.nodes().zip(join_all(asks).await) {
            match result {
                _ if own_notes.has_errors() => report.0.extend(own_notes.0),
                Ok(state) => {
                    found.push((node, state));
                    notes.get_or_insert(own_notes.0);
                }
                Err(error @ Error::NotFound { .. }) => missing.push((node, error)),
                Err(error) => fail(node, &error, |_| Path::default(), "", report),
            }
        }
        if let Some((node, error)) = missing.first().filter(|_| found.is_empty()) {
            fail(
                node,
                error,
                |place| self.identity().path_of(place),
                "",
                report,
            );
        }
        report.0.extend(notes.into_iter().flatten());
        let mut found = found.into_iter();
        let (first, answer) = found.next().filter(|_| !report.has_errors())?;

        let mut state = answer.clone();
        let mut odd: Vec<_> = missing
            .iter()
            .map(|(node, _)| (node.name(), "does not have it".to_owned()))
            .collect();
        for (node, other) in found {
            let names = self
                .disagreement([(first, &answer), (node, &other)], attributes, config)
                .await;
            odd.extend((!names.is_empty()).then(|| {
                (
                    node.name(),
                    format!("differs in {}", Vec::from_iter(names).join(", ")),
                )
            }));
            match self {
                Lookup::Live(Live::BackendStatus) => Live::add_status(&mut state, &other),
                Lookup::Health if !other.get("health").is_true() => state = other,
                _ => {}
            }
        }
        if !odd.is_empty() {
            let lines: String = odd
                .iter()
                .map(|(node, what)| format!("\n  {node} {what}"))
                .collect();
            let detail = format!(
                "Compared with node {}:{lines}\n\nApply the configuration that owns this, or bring the nodes in line by hand.",
                first.name()
            );
            report.warning(Path::default(), "The nodes disagree", detail);
        }
        state.set(
            OUT_OF_SYNC,
            Value::List(odd.into_iter().map(|(node, _)| node.into()).collect()),
        );
        Some(state)
    }

    async fn ask_if_able(self, node: &Node, config: &Value) -> (Result<Value, Error>, Diagnostics) {
        let mut report = Diagnostics::default();
        let ask = async {
            node.require_answer().await?;
            if let Lookup::One(kind) = self {
                report
                    .0
                    .extend(check_versions(node, &kind_limit(kind)).await);
            }
            self.ask(node, config, None, &mut report).await
        };
        (ask.await, report)
    }

    /// The attributes on which two nodes' answers differ.
    async fn disagreement<'a>(
        self,
        [(one, left), (other, right)]: [(&Node, &Value); 2],
        attributes: &'a [Attribute],
        config: &Value,
    ) -> BTreeSet<&'a str> {
        if let Lookup::Live(live) = self {
            return differing(&live.comparable(left), &live.comparable(right), attributes);
        }
        let names = differing(left, right, attributes);
        // A field that only one of the APIs reads is no disagreement. The snapshots answer this.
        let on_common_ground = async {
            let apis = [one.api_line().await.ok()?, other.api_line().await.ok()?];
            let reading = Some(Reading::SharedBy(apis));
            let left = self
                .ask(one, config, reading, &mut Diagnostics::default())
                .await
                .ok()?;
            let right = self
                .ask(other, config, reading, &mut Diagnostics::default())
                .await
                .ok()?;
            Some(differing(&left, &right, attributes))
        };
        if names.is_empty() {
            names
        } else {
            on_common_ground.await.unwrap_or(names)
        }
    }
}
