//! How sections, named lines and groups of rules are told apart.

use std::fmt;

/// Stands for a keyword in the id of a group of rules.
pub(super) const RULES: &str = "rule group";

/// Which section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SectionId {
    /// Such as `backend`. Empty for the lines above the first section.
    pub keyword: String,
    /// Anonymous `defaults` go by the names that the API gives them.
    pub name: String,
}

/// Which named line of a section, or which group of its rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineId {
    /// Such as `server`.
    pub keyword: &'static str,
    /// A bind without a name goes by its address.
    pub name: String,
}

/// Where one object stands: a named line, or a section's own settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The section itself, or the line's parent.
    pub section: SectionId,
    /// `None` for the section itself.
    pub line: Option<LineId>,
}

/// The lines of one object; none if it does not exist. A section's are its header and its own settings.
pub type Image = Vec<String>;

impl SectionId {
    /// The section that starts with these two words.
    pub fn new(keyword: &str, name: &str) -> Self {
        SectionId {
            keyword: keyword.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl Place {
    /// The ACLs and rules of a section that are marked with `group`; all of them if that is empty.
    pub fn rules(section: &SectionId, group: &str) -> Place {
        Place {
            section: section.clone(),
            line: Some(LineId {
                keyword: RULES,
                name: group.to_owned(),
            }),
        }
    }

    pub(super) fn is_all_rules(&self) -> bool {
        self.keyword() == RULES && self.name().is_empty()
    }

    /// Whether a line can belong to both.
    pub fn overlaps(&self, other: &Place) -> bool {
        let within = |all: &Place, part: &Place| {
            all.is_all_rules() && part.keyword() == RULES && all.section == part.section
        };
        self == other || within(self, other) || within(other, self)
    }

    /// The name of the object that stands here.
    pub fn name(&self) -> &str {
        self.line
            .as_ref()
            .map_or(&self.section.name, |line| &line.name)
    }

    /// The keyword of the object that stands here.
    pub fn keyword(&self) -> &str {
        self.line
            .as_ref()
            .map_or(&self.section.keyword, |line| line.keyword)
    }
}

impl From<SectionId> for Place {
    fn from(section: SectionId) -> Self {
        Place {
            section,
            line: None,
        }
    }
}

impl fmt::Display for SectionId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.name.is_empty() {
            write!(out, "{}", self.keyword)
        } else {
            write!(out, "{} {:?}", self.keyword, self.name)
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.line {
            Some(_) if self.is_all_rules() => write!(out, "rules of {}", self.section),
            Some(line) => write!(out, "{} {:?} in {}", line.keyword, line.name, self.section),
            None => self.section.fmt(out),
        }
    }
}
