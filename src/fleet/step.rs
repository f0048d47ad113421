//! The steps of a rollout, and their order. Every node ends a step before any begins the next.

/// One step of a rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Commits the writes or stores the file, and waits for the health of written servers.
    Write,
    /// Waits for the requests that are still going to servers which were moved or parked.
    AwaitMoves,
    /// Runs the capacity check, which waits for the servers that replace those to be removed.
    PrepareRemoval,
    /// Takes the traffic off the servers to be removed, and waits for their requests to end.
    Drain,
    /// Removes the lines or the section.
    Remove,
    /// Takes back a drain that no removal followed.
    CallOff,
    /// Takes back what an earlier rollout wrote. It also follows a failed capacity check.
    Revert,
}

/// What the steps so far have shown, over all nodes.
#[derive(Clone, Copy)]
pub struct Findings {
    /// A step has failed on some node.
    pub has_failed: bool,
    /// A server to be removed may be serving requests on some node.
    pub is_busy: bool,
}

impl Step {
    /// The step that follows this one, or `None` at the end.
    pub fn next(self, findings: Findings) -> Option<Step> {
        match self {
            // This wait follows a failure too. The next apply finds nothing to do on a node where
            // the move was made, and so would never wait for it.
            Step::Write => Some(Step::AwaitMoves),
            Step::CallOff | Step::Revert => None,
            _ if findings.has_failed => Some(Step::CallOff),
            Step::AwaitMoves => Some(Step::PrepareRemoval),
            // All nodes drain if any must. A server that is idle on one node would not stay so
            // while it drains on another.
            Step::PrepareRemoval if findings.is_busy => Some(Step::Drain),
            Step::PrepareRemoval | Step::Drain => Some(Step::Remove),
            Step::Remove => None,
        }
    }

    /// Whether the followers take this step only after it has succeeded on the canary.
    pub fn is_canary_first(self) -> bool {
        matches!(self, Step::Write | Step::Remove)
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    fn steps(failing: Option<Step>, is_busy: bool) -> Vec<Step> {
        let mut has_failed = false;
        let next = |step: &Step| {
            has_failed |= Some(*step) == failing;
            step.next(Findings {
                has_failed,
                is_busy,
            })
        };
        std::iter::successors(Some(Write), next).collect()
    }

    #[test]
    fn only_busy_servers_are_drained() {
        assert_eq!(
            steps(None, false),
            [Write, AwaitMoves, PrepareRemoval, Remove]
        );
        assert_eq!(
            steps(None, true),
            [Write, AwaitMoves, PrepareRemoval, Drain, Remove]
        );
    }

    #[test]
    fn a_failed_write_still_waits_for_the_moves_that_were_made() {
        assert_eq!(steps(Some(Write), true), [Write, AwaitMoves, CallOff]);
    }

    #[test]
    fn any_later_failure_is_followed_only_by_calling_off() {
        for failing in [AwaitMoves, PrepareRemoval, Drain, Remove] {
            assert!(steps(Some(failing), true).ends_with(&[failing, CallOff]));
        }
    }
}
