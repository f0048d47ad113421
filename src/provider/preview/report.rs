//! The result of a preview. Nothing in it is secret.

use super::diff::Hunk;
use crate::plugin::{Diagnostics, Severity};

/// What a plan does to the nodes of one provider block.
#[derive(Debug, Default)]
pub struct Preview {
    /// The canary comes first.
    pub nodes: Vec<NodePreview>,
    /// What the reader should know of the plan as a whole.
    pub notes: Vec<String>,
}

/// What a plan does to one node.
#[derive(Debug, Default)]
pub struct NodePreview {
    /// The node's address.
    pub name: String,
    /// The sections of `haproxy.cfg` that change.
    pub hunks: Vec<Hunk>,
    /// The changes to certificates, maps and other files, which never show their content.
    pub stored: Vec<String>,
    /// Why HAProxy reloads, or may.
    pub reloads: Vec<Reload>,
    /// The servers whose requests the apply waits for.
    pub drains: Vec<String>,
    /// What could not be judged, and why.
    pub unjudged: Vec<String>,
    /// Why the apply would fail. Each summary starts with the address of the resource at fault.
    pub faults: Diagnostics,
}

/// One reason for a reload.
#[derive(Debug)]
pub struct Reload {
    /// A sentence that starts with a resource's address.
    pub reason: String,
    /// It does not depend on traffic, or on a value that is not known yet.
    pub is_certain: bool,
}

impl Preview {
    /// Whether the apply would fail on any node.
    pub fn has_errors(&self) -> bool {
        let mut faults = self.nodes.iter().flat_map(|node| &node.faults.0);
        faults.any(|fault| fault.severity == Severity::Error)
    }
}
