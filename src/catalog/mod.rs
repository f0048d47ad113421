//! The kinds of object and their fields. Data, with no I/O.
//!
//! `catalog/facts` holds what the API's specification says, and `catalog/words` what we add.

mod field;
mod load;

use std::sync::LazyLock;

pub use field::{ApiLine, Field, Form, Shape, Text, Unit};

/// A kind of object, such as a backend.
#[derive(Debug)]
pub struct Kind {
    /// HAProxy's keyword for it. The Terraform type is `haproxy_<keyword>`.
    pub keyword: &'static str,
    /// What its resource does.
    pub description: &'static str,
    /// How it stands in the file.
    pub layout: Layout,
    /// A change to it can pass `haproxy -c` and still keep HAProxy from starting.
    pub can_fail_to_start: bool,
    /// Every field that is offered, `name` included.
    pub fields: Vec<Field>,
}

/// How a kind stands in the file.
#[derive(Debug)]
pub enum Layout {
    /// A section, read and rendered by the API under `configuration/<collection>`.
    Section {
        /// The API's name for all of them.
        collection: &'static str,
    },
    /// One line, read and written as text.
    Line {
        /// The values of `parent_type`, the default first.
        parents: &'static [&'static str],
    },
}

impl Kind {
    /// The top-level field with this JSON key.
    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key == key)
    }
}

macro_rules! data {
    (facts $name:literal) => {
        include_str!(concat!("../../catalog/facts/", $name, ".json"))
    };
    (words $name:literal) => {
        include_str!(concat!("../../catalog/words/", $name, ".toml"))
    };
}

static SERVER_WORDS: LazyLock<load::Glossary> = LazyLock::new(|| load::line_words(data!(words "server")));
static BIND_WORDS: LazyLock<load::Glossary> = LazyLock::new(|| load::line_words(data!(words "bind")));
static PROXY_WORDS: LazyLock<load::Glossary> = LazyLock::new(|| load::words(data!(words "proxy")));

/// `server` lines.
pub static SERVER: LazyLock<Kind> = LazyLock::new(|| Kind {
    keyword: "server",
    description: "One server. Its parent may belong to someone else: no other line of the section is touched.",
    layout: Layout::Line { parents: &["backend", "listen", "peers", "ring"] },
    can_fail_to_start: false,
    fields: load::fields(data!(facts "server"), &[("", &SERVER_WORDS)]),
});

/// `bind` lines.
pub static BIND: LazyLock<Kind> = LazyLock::new(|| Kind {
    keyword: "bind",
    description: "One address that HAProxy listens on.",
    layout: Layout::Line { parents: &["frontend", "listen", "log_forward", "peers"] },
    can_fail_to_start: true,
    fields: load::fields(data!(facts "bind"), &[("", &BIND_WORDS)]),
});

/// `backend` sections.
pub static BACKEND: LazyLock<Kind> = LazyLock::new(|| Kind {
    keyword: "backend",
    description: "A backend's own settings. Its servers and rules are not part of it.",
    layout: Layout::Section { collection: "backends" },
    can_fail_to_start: false,
    fields: load::fields(data!(facts "backend"), &[("", &PROXY_WORDS), ("default_server.", &SERVER_WORDS)]),
});

/// `frontend` sections.
pub static FRONTEND: LazyLock<Kind> = LazyLock::new(|| Kind {
    keyword: "frontend",
    description: "A frontend's own settings. Its binds and rules are not part of it.",
    layout: Layout::Section { collection: "frontends" },
    can_fail_to_start: false,
    fields: load::fields(data!(facts "frontend"), &[("", &PROXY_WORDS)]),
});

/// Every kind.
pub fn kinds() -> [&'static Kind; 4] {
    [&BACKEND, &BIND, &FRONTEND, &SERVER]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(fields: &[Field]) {
        let names: std::collections::HashSet<_> = fields.iter().map(|field| &field.name).collect();
        assert_eq!(names.len(), fields.len(), "two fields share a name");
        for field in fields {
            assert!(!field.doc.is_empty() && !field.api.is_empty(), "{}", field.key);
            assert_eq!(field.shape == Shape::Object, !field.fields.is_empty(), "{}", field.key);
            assert!(field.pattern.is_none() || field.matcher().is_some(), "{}", field.key);
            check(&field.fields);
        }
    }

    #[test]
    fn every_field_is_described_and_usable() {
        kinds().iter().for_each(|kind| check(&kind.fields));
    }
}
