//! Changes as data. The writer can make one again on a newer file, so a retry never calls back up.

use super::{AclEdit, GroupEdit};
use crate::catalog::{ACL, Kind};
use crate::config::{Image, LineId, Place, SectionId, rules, words};
use crate::dataplane::{Collection, Fields};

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

/// What happens to an object. Fields come as a JSON merge patch: null unsets, and what is left out stays.
#[derive(Clone, Debug)]
pub enum Action {
    /// Fails if it exists.
    Create(Fields),
    /// Fails if it does not exist.
    Update(Fields),
    /// Succeeds if it does not exist.
    Delete {
        /// A section goes even if it has servers, binds or rules.
        force: bool,
    },
    /// Changes a group of rules.
    Rules(GroupEdit),
    /// Changes one ACL line.
    Acl(AclEdit),
}

/// How soon committed changes must be in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// By the end of the apply.
    Eventually,
    /// Before the commit returns.
    Live,
    /// Live, and with health results that are about the new address. Only a reload clears the old ones.
    Rechecked,
}

/// One object's lines before and after a change.
#[derive(Clone, Debug)]
pub(super) struct LineEdit {
    pub place: Place,
    pub before: Image,
    pub after: Image,
}

/// What a commit changed.
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    pub(super) edits: Vec<LineEdit>,
    /// It took effect through the runtime socket. A removed server then still runs, with weight 0.
    pub(super) at_runtime: bool,
    /// The file has `on-marked-down shutdown-sessions`, under which maintenance cuts requests off.
    pub(super) maintenance_kills: bool,
}

impl Key {
    /// A group of rules.
    pub fn rules(parent: &SectionId, name: &str) -> Key {
        Key {
            kind: &ACL,
            place: Place::rules(parent, name),
        }
    }

    pub(super) fn collection(&self) -> Collection<'_> {
        Collection {
            kind: self.kind,
            parent: self.place.line.as_ref().map(|_| &self.place.section),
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
            place: Place {
                section: parent.clone(),
                line: Some(line),
            },
        }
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
            Action::Create(_) => self.key.place.line.is_some(),
            Action::Rules(edit) => edit.lists.iter().any(|(_, rules)| !rules.is_empty()),
            _ => false,
        }
    }
}

impl Receipt {
    /// The lines that a group of rules has now. `None` if no rule changed.
    pub fn rules_of(&self, group: &str) -> Option<Vec<String>> {
        self.edits
            .first()
            .map(|swap| rules::marked(&swap.after, group))
    }

    /// The `defaults` section that a newly written section inherits from.
    pub fn inherits(&self) -> Option<String> {
        let header = self
            .edits
            .iter()
            .find(|swap| swap.place.line.is_none())?
            .after
            .first()?;
        words::split(header)
            .words
            .into_iter()
            .skip(2)
            .skip_while(|word| *word != "from")
            .nth(1)
            .map(str::to_owned)
    }
}

impl LineEdit {
    pub fn reversed(&self) -> LineEdit {
        LineEdit {
            place: self.place.clone(),
            before: self.after.clone(),
            after: self.before.clone(),
        }
    }
}

/// Whether traffic is balanced to the server at `place`. Those of peers and rings have no runtime state.
pub(super) fn takes_traffic(place: &Place) -> bool {
    place.keyword() == "server" && matches!(place.section.keyword.as_str(), "backend" | "listen")
}
