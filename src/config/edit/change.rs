//! Changes as data. They can be made again on a newer file, so a retry never calls back up.

use super::rules::{AclEdit, GroupEdit};
use crate::catalog::{ACL, Fields, Kind};
use crate::config::place::{Extent, LineId, Place, SectionId};

/// Which object.
#[derive(Clone, Debug)]
pub struct Key {
    /// What it is.
    pub kind: &'static Kind,
    /// Where it stands.
    pub place: Place,
}

/// One change to one object.
#[derive(Clone, Debug)]
pub struct Change {
    /// The object.
    pub key: Key,
    /// What happens to it.
    pub action: Action,
}

/// What happens to an object. Fields come as a JSON merge patch: a null unsets a field, and a field
/// that is left out stays as it is.
#[derive(Clone, Debug)]
pub enum Action {
    /// Makes the object, and fails if it exists.
    Create(Fields),
    /// Changes the object, and fails if it does not exist.
    Update(Fields),
    /// Removes the object, if it exists.
    Delete {
        /// A section goes even if it has servers, binds or rules.
        force: bool,
    },
    /// Gives a server weight 0, if it exists.
    Drain,
    /// Changes a group of rules.
    Rules(GroupEdit),
    /// Changes one ACL line.
    Acl(AclEdit),
}

impl Key {
    /// A group of rules.
    pub fn rules(parent: &SectionId, name: &str) -> Key {
        Key {
            kind: &ACL,
            place: Place::rules(parent, name),
        }
    }

    /// A section.
    pub fn section(kind: &'static Kind, name: &str) -> Key {
        Key {
            kind,
            place: SectionId::new(kind.keyword, name).into(),
        }
    }

    /// A line of a section.
    pub fn line(kind: &'static Kind, parent: &SectionId, name: &str) -> Key {
        let line = LineId {
            keyword: kind.keyword,
            name: name.to_owned(),
        };
        Key {
            kind,
            place: parent.place(Extent::Line(line)),
        }
    }

    /// The section that it stands in. A section itself has none.
    pub fn parent(&self) -> Option<&SectionId> {
        self.place.is_child().then_some(&self.place.section)
    }
}

impl Change {
    /// Whether its object is new on the node.
    pub fn is_create(&self) -> bool {
        matches!(
            self.action,
            Action::Create(_) | Action::Rules(GroupEdit { create: true, .. })
        )
    }

    /// Whether it may add lines to a section, where their order counts.
    pub fn adds_lines(&self) -> bool {
        match &self.action {
            Action::Create(_) => self.key.place.is_child(),
            Action::Rules(edit) => edit.writes_rules(),
            _ => false,
        }
    }
}
