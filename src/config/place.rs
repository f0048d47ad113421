//! Names for the parts of a file that can be read and replaced as one.

use std::fmt;

/// Which section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SectionId {
    /// The first word of its header, such as `backend`. The lines above the first section have
    /// none.
    pub keyword: String,
    /// Its name. Anonymous `defaults` go by the names that the API gives them.
    pub name: String,
}

/// Which named line of a section.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineId {
    /// The first word of the line, such as `server`.
    pub keyword: &'static str,
    /// Its name. A bind without one goes by its address.
    pub name: String,
}

/// Which lines a [`Place`] takes in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// The header and the section's own settings, without its named lines and rules.
    Settings,
    /// One named line, such as a server.
    Line(LineId),
    /// The ACLs and rules that bear the mark of the group with this name.
    RuleGroup(String),
    /// Every ACL and rule of the section.
    AllRules,
    /// The section with its children, and with the comments above it.
    WholeSection,
    /// Every line of the file. The place's section is then the empty one.
    WholeFile,
}

/// Where one object stands in the file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The section itself, or the parent of the lines.
    pub section: SectionId,
    /// How much of that section is meant.
    pub extent: Extent,
}

/// The lines at one place. There are none if the object does not exist.
pub type Image = Vec<String>;

impl SectionId {
    /// The section that starts with these two words.
    pub fn new(keyword: &str, name: &str) -> Self {
        SectionId {
            keyword: keyword.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The `defaults` section without a name that has this number in its file, from 1 on.
    pub fn anonymous_defaults(number: usize) -> Self {
        SectionId::new("defaults", &format!("unnamed_defaults_{number}"))
    }

    /// Whether it is a `defaults` section that is named after its position.
    pub fn is_anonymous_defaults(&self) -> bool {
        self.keyword == "defaults" && self.name.starts_with("unnamed_defaults_")
    }

    /// Whether it is a `frontend`, a `backend` or a `listen` section.
    pub fn is_proxy(&self) -> bool {
        matches!(self.keyword.as_str(), "frontend" | "backend" | "listen")
    }

    /// A place in this section.
    pub fn place(&self, extent: Extent) -> Place {
        Place {
            section: self.clone(),
            extent,
        }
    }
}

impl Place {
    /// The ACLs and rules of a section that are marked with `group`, or all if that is empty.
    pub fn rules(section: &SectionId, group: &str) -> Place {
        section.place(match group {
            "" => Extent::AllRules,
            _ => Extent::RuleGroup(group.to_owned()),
        })
    }

    /// The place that takes in every line.
    pub fn whole_file() -> Place {
        SectionId::default().place(Extent::WholeFile)
    }

    /// Whether it is something that a section holds, and not a section itself.
    pub fn is_child(&self) -> bool {
        matches!(
            self.extent,
            Extent::Line(_) | Extent::RuleGroup(_) | Extent::AllRules
        )
    }

    /// Whether it is one line that has a name, such as a server.
    pub fn is_named_line(&self) -> bool {
        matches!(self.extent, Extent::Line(_))
    }

    /// Whether all its lines have one owner.
    pub fn is_one_object(&self) -> bool {
        matches!(
            self.extent,
            Extent::Settings | Extent::Line(_) | Extent::RuleGroup(_)
        )
    }

    /// Whether it is a server that traffic is balanced to. Those of peers and rings are not.
    pub fn takes_traffic(&self) -> bool {
        self.keyword() == "server" && matches!(self.section.keyword.as_str(), "backend" | "listen")
    }

    /// Whether every line of `other` belongs to this place too.
    pub fn contains(&self, other: &Place) -> bool {
        match (&self.extent, &other.extent) {
            (Extent::WholeFile, _) => true,
            _ if self.section != other.section => false,
            (Extent::WholeSection, _) | (Extent::AllRules, Extent::RuleGroup(_)) => true,
            (own, theirs) => own == theirs,
        }
    }

    /// Whether a line can belong to both.
    pub fn overlaps(&self, other: &Place) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// The name of the object that stands here.
    pub fn name(&self) -> &str {
        match &self.extent {
            Extent::Line(LineId { name, .. }) | Extent::RuleGroup(name) => name,
            Extent::AllRules => "",
            Extent::Settings | Extent::WholeSection | Extent::WholeFile => &self.section.name,
        }
    }

    /// The keyword of the object that stands here.
    pub fn keyword(&self) -> &str {
        match &self.extent {
            Extent::Line(line) => line.keyword,
            Extent::RuleGroup(_) | Extent::AllRules => "rule group",
            Extent::Settings | Extent::WholeSection | Extent::WholeFile => &self.section.keyword,
        }
    }
}

impl From<SectionId> for Place {
    fn from(section: SectionId) -> Self {
        Place {
            section,
            extent: Extent::Settings,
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
        match self.extent {
            Extent::Settings | Extent::WholeSection => self.section.fmt(out),
            Extent::AllRules => write!(out, "rules of {}", self.section),
            Extent::WholeFile => write!(out, "whole file"),
            Extent::Line(_) | Extent::RuleGroup(_) => {
                write!(
                    out,
                    "{} {:?} in {}",
                    self.keyword(),
                    self.name(),
                    self.section
                )
            }
        }
    }
}
