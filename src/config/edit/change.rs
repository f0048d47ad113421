//! Changes as data. They can be made again on a newer file, so a retry never calls back up.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::rules::{AclEdit, GroupEdit};
use super::settings::SettingsEdit;
use super::text::TextEdit;
use super::withholding::Withholding;
use crate::catalog::{ACL, BACKEND, Fields, GLOBAL, Kind, OBJECTS};
use crate::config::marks::Mark;
use crate::config::place::{Extent, LineId, Place, SectionId};
use crate::config::retired::Keeper;
use crate::config::{audience, routing, servers, uses};

/// The fields that say where a server is.
pub const ADDRESS: [&str; 2] = ["address", "port"];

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
    /// Changes the settings of a section that are given as lines, and fails if it does not exist.
    Settings(SettingsEdit),
    /// Gives a server or a bind just these fields, and fails if it does not exist.
    Rewrite(Fields),
    /// Makes a server's line a spare slot, if it exists.
    Vacate,
    /// Removes the object, if it exists.
    Delete {
        /// A section goes even if it has servers, binds or rules.
        force: bool,
    },
    /// Removes a line in favour of the new one at this place, which takes its position.
    GiveWayTo(Place),
    /// Makes the section from another one, with all that this holds.
    Rename {
        /// The section under its old name.
        from: SectionId,
        /// The old one stays as a retired section, since something still uses it.
        keeps_old: bool,
    },
    /// Gives a server weight 0 and the mark that holds its real weight, if it exists.
    Drain,
    /// Keeps a section that listens nowhere yet from opening the binds that it gets.
    Hold {
        /// Its binds are in the file already, since the same commit has put them there.
        has_new_binds: bool,
    },
    /// Puts a mark that holds this value on the object, if it exists.
    Mark(Mark, Json),
    /// Takes a mark off the object, and ends what it stood for. With a value, only the mark that
    /// holds it goes.
    Unmark(Mark, Option<Json>),
    /// Removes the object if it is retired.
    Sweep,
    /// Changes a group of rules.
    Rules(GroupEdit),
    /// Takes routes of a section out of service, ahead of their owners' changes.
    Unroute {
        /// The lines that texts have.
        of_texts: Vec<String>,
        /// The lines that groups have.
        of_groups: Vec<String>,
    },
    /// Puts a rule just above another one of a section, if that is there and the rule is not.
    PutAbove {
        /// The new rule.
        line: String,
        /// The other one.
        above: String,
    },
    /// Sorts each list of a section's rules by priority.
    SortRules,
    /// Keeps the changes before it from any request, if they open a route.
    Withhold(Withholding),
    /// Makes the changes that this apply has withheld, in the whole file.
    OpenWithheld(Keeper),
    /// Removes what an unfinished apply has withheld for the owner of this name.
    DropWithheld(String),
    /// Changes one ACL line.
    Acl(AclEdit),
    /// Changes the sections that one text has. Its place is the whole file.
    Text(TextEdit),
}

impl From<TextEdit> for Change {
    fn from(edit: TextEdit) -> Change {
        Change::to_whole_file(Action::Text(edit))
    }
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

    /// The object at `place`, if the catalog has its kind.
    pub fn at(place: &Place) -> Option<Key> {
        let mut kinds = OBJECTS.iter().copied().chain([&ACL]);
        let kind = match place.extent {
            Extent::RuleGroup(_) => &ACL,
            _ => kinds.find(|kind| kind.keyword == place.keyword())?,
        };
        let place = place.clone();
        Some(Key { kind, place })
    }

    /// The same for a text's objects too. One whose kind the catalog lacks, such as a `listen`
    /// section, is handled as a backend is.
    pub fn of_any_kind(place: &Place) -> Key {
        Key::at(place).unwrap_or_else(|| Key {
            kind: &BACKEND,
            place: place.clone(),
        })
    }

    /// The change that does `action` to it.
    pub fn change(&self, action: Action) -> Change {
        Change {
            key: self.clone(),
            action,
        }
    }

    /// The section that it stands in. A section itself has none.
    pub fn parent(&self) -> Option<&SectionId> {
        self.place.is_child().then_some(&self.place.section)
    }
}

impl Change {
    /// A change that finds its places by itself.
    pub fn to_whole_file(action: Action) -> Change {
        let (kind, place) = (&GLOBAL, Place::whole_file());
        Key { kind, place }.change(action)
    }

    /// The change to a text that it is, if it is one.
    pub fn text(&self) -> Option<&TextEdit> {
        match &self.action {
            Action::Text(edit) => Some(edit),
            _ => None,
        }
    }

    /// Whether its object is new on the node.
    pub fn is_create(&self) -> bool {
        matches!(
            self.action,
            Action::Create(_) | Action::Rules(GroupEdit { create: true, .. })
        )
    }

    /// Whether all that it does is take its object out of service or out of the file.
    pub fn is_removal(&self) -> bool {
        match &self.action {
            Action::Delete { .. } | Action::GiveWayTo(_) | Action::Drain | Action::Sweep => true,
            Action::Vacate => true,
            Action::Rules(edit) => edit.changed_lists().next().is_some() && !edit.writes_rules(),
            Action::Acl(edit) => edit.new.is_none(),
            _ => false,
        }
    }

    /// Whether it gives rules or settings as the user has worded them, which the API may alter.
    pub fn has_own_wording(&self) -> bool {
        match &self.action {
            Action::Rules(edit) => edit.written.iter().any(|(_, lines)| !lines.is_empty()),
            Action::Settings(edit) => !edit.new.is_empty(),
            _ => false,
        }
    }

    /// The same change with a sketch in place of each rule that the API would have to render. That
    /// is enough to tell where requests go afterwards.
    pub fn sketched(&self) -> Change {
        let mut change = self.clone();
        if let Action::Rules(edit) = &mut change.action {
            for (kind, rules) in std::mem::take(&mut edit.lists) {
                let sketch =
                    |it: &Fields| routing::sketch(kind.keyword, |key| it.get(key)?.as_str());
                edit.written
                    .push((kind.keyword, rules.iter().filter_map(sketch).collect()));
            }
        }
        change
    }

    /// The file names of the maps that may decide where the rules that it writes send requests.
    pub fn maps_for_routes(&self) -> BTreeSet<String> {
        let in_lines = |lines: &mut dyn Iterator<Item = &String>| {
            let lines = lines.filter(|line| audience::may_decide(line));
            let paths = lines.flat_map(|line| uses::map_arguments(line));
            paths
                .map(|(path, _)| uses::file_name(path).to_owned())
                .collect()
        };
        match &self.action {
            Action::Rules(edit) if !edit.lists.is_empty() => self.sketched().maps_for_routes(),
            Action::Rules(edit) => in_lines(&mut edit.written.iter().flat_map(|(_, it)| it)),
            Action::Text(edit) => {
                let lines = edit.new.sections.iter().flat_map(|it| &it.lines);
                in_lines(&mut lines.map(|line| &line.text))
            }
            _ => BTreeSet::new(),
        }
    }

    /// Whether it may give a server another address.
    pub fn may_move(&self) -> bool {
        let has_address = |patch: &Fields| ADDRESS.iter().any(|it| patch.contains_key(*it));
        self.key.place.takes_traffic()
            && matches!(&self.action, Action::Update(patch) if has_address(patch))
    }

    /// Whether it takes a server out of service and leaves its line, by weight 0 or by maintenance.
    pub fn parks(&self) -> bool {
        self.key.place.takes_traffic()
            && matches!(&self.action, Action::Update(patch) if servers::is_parked(patch))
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
