//! A configured provider, and what it does about nodes that do not answer.

use super::problems::fail;
use crate::fleet::{Error, Fleet, Node};
use crate::plugin::{Diagnostics, Path};

pub struct Session {
    pub fleet: Fleet,
    pub forget_if_unreachable: bool,
}

/// Why a call does not go on.
pub enum Halt {
    Failed,
    /// No node answers, which `forget_if_unreachable` has turned into a warning.
    Forgotten,
}

impl Session {
    /// Gives every node's answer, or else reports the errors. `consequence` tells the user what
    /// `forget_if_unreachable` leads to, and is `None` for a call to which that does not apply.
    pub fn require_all<T>(
        &self,
        results: Vec<Result<T, Error>>,
        consequence: Option<&str>,
        report: &mut Diagnostics,
    ) -> Result<Vec<T>, Halt> {
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        for (node, result) in self.fleet.nodes().zip(results) {
            result.map_or_else(
                |error| errors.push((node, error)),
                |answer| answers.push(answer),
            );
        }
        if errors.is_empty() {
            return Ok(answers);
        }
        if consequence.is_some_and(|consequence| self.forgets(&errors, consequence, report)) {
            return Err(Halt::Forgotten);
        }
        for (node, error) in &errors {
            let matters = consequence.is_some() || self.fleet.has_followers();
            fail(
                node,
                error,
                |_| Path::default(),
                if matters {
                    self.unreachable_advice(error)
                } else {
                    ""
                },
                report,
            );
        }
        Err(Halt::Failed)
    }

    /// Whether `forget_if_unreachable` is set and no node answers. If so, the errors are reported
    /// as warnings.
    pub fn forgets(
        &self,
        errors: &[(&Node, Error)],
        consequence: &str,
        report: &mut Diagnostics,
    ) -> bool {
        let silent = errors
            .iter()
            .filter(|(_, error)| error.is_unreachable())
            .count();
        let forgets = self.forget_if_unreachable && silent == self.fleet.nodes().count();
        for (node, error) in errors.iter().filter(|_| forgets) {
            let detail = format!(
                "Node {}: {error}\n\n`forget_if_unreachable` is set. {consequence}",
                node.name()
            );
            report.warning(
                Path::default(),
                "The Data Plane API does not answer",
                detail,
            );
        }
        forgets
    }

    /// What to add to the error of a node that may be gone for good.
    pub fn unreachable_advice(&self, error: &Error) -> &'static str {
        match (error.is_unreachable(), self.fleet.has_followers()) {
            (false, _) => "",
            (true, false) => {
                "\n\nIf this balancer is gone for good, set `forget_if_unreachable` and destroy."
            }
            (true, true) => {
                "\n\nTo go on without this node, take it off `urls`. Once it is put back it gets what the state has then, and keeps what was destroyed meanwhile."
            }
        }
    }
}
