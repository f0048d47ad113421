//! Errors and warnings, each pointing at its attribute.

use super::proto::{self, attribute_path::step::Selector};

/// The way from a block to one of its values. It is empty for the block itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Path(Vec<Selector>);

impl Path {
    /// The name of the top-level attribute that it leads into, if it has any step.
    pub fn attribute_name(&self) -> Option<&str> {
        match self.0.first()? {
            Selector::Attribute(name) => Some(name),
            Selector::Key(_) | Selector::Index(_) => None,
        }
    }

    /// A top-level attribute.
    pub fn to(name: &str) -> Path {
        Path::default().attribute(name)
    }

    /// An attribute of the object at this path.
    pub fn attribute(&self, name: &str) -> Path {
        self.with(Selector::Attribute(name.to_owned()))
    }

    /// An entry of the map at this path.
    pub fn key(&self, key: &str) -> Path {
        self.with(Selector::Key(key.to_owned()))
    }

    /// An element of the list at this path.
    pub fn index(&self, index: usize) -> Path {
        self.with(Selector::Index(index as i64))
    }

    /// The top-level attribute, with the index or the key that follows it. The CLIs find no source
    /// for a longer path, and would quote only the block's first line.
    pub fn quotable(&self) -> Path {
        let is_element = |step: &&Selector| !matches!(step, Selector::Attribute(_));
        let element = self.0.get(1).filter(is_element);
        Path(self.0.first().into_iter().chain(element).cloned().collect())
    }

    fn with(&self, step: Selector) -> Path {
        Path(self.0.iter().cloned().chain([step]).collect())
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(position, step)| match step {
                Selector::Attribute(name) if position == 0 => write!(out, "{name}"),
                Selector::Attribute(name) => write!(out, ".{name}"),
                Selector::Key(key) => write!(out, "[{key:?}]"),
                Selector::Index(index) => write!(out, "[{index}]"),
            })
    }
}

/// Whether a diagnostic fails the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    /// The run fails.
    Error,
    /// The run goes on.
    Warning,
}

/// One message for the user.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// Whether it fails the run.
    pub severity: Severity,
    /// A short title. Terraform folds warnings that share one.
    pub summary: String,
    /// The cause and the next step. Terraform does not wrap lines that start with a space.
    pub detail: String,
    /// The value at fault.
    pub path: Path,
}

/// All the messages of one call.
#[derive(Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Adds an error.
    pub fn error(&mut self, path: Path, summary: impl Into<String>, detail: impl Into<String>) {
        self.0.push(Diagnostic {
            severity: Severity::Error,
            summary: summary.into(),
            detail: detail.into(),
            path,
        });
    }

    /// Adds a warning.
    pub fn warning(&mut self, path: Path, summary: impl Into<String>, detail: impl Into<String>) {
        self.0.push(Diagnostic {
            severity: Severity::Warning,
            summary: summary.into(),
            detail: detail.into(),
            path,
        });
    }

    /// The errors alone.
    pub fn into_errors(self) -> impl Iterator<Item = Diagnostic> {
        self.0
            .into_iter()
            .filter(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// Whether any message is an error.
    pub fn has_errors(&self) -> bool {
        self.0
            .iter()
            .any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

impl From<Path> for proto::AttributePath {
    fn from(path: Path) -> Self {
        let step = |selector| proto::attribute_path::Step {
            selector: Some(selector),
        };
        proto::AttributePath {
            steps: path.0.into_iter().map(step).collect(),
        }
    }
}

impl From<Diagnostics> for Vec<proto::Diagnostic> {
    fn from(report: Diagnostics) -> Self {
        let convert = |diagnostic: Diagnostic| proto::Diagnostic {
            severity: match diagnostic.severity {
                Severity::Error => proto::diagnostic::Severity::Error,
                Severity::Warning => proto::diagnostic::Severity::Warning,
            }
            .into(),
            summary: diagnostic.summary,
            detail: diagnostic.detail,
            attribute: (!diagnostic.path.0.is_empty()).then(|| diagnostic.path.into()),
        };
        report.0.into_iter().map(convert).collect()
    }
}
