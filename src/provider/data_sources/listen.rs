//! `data "haproxy_listen"`. The API cannot see a `listen` section, so this reads the text.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, lookup_schema};
use crate::catalog::{BACKEND, BIND, SERVER};
use crate::config::{Document, SectionId, words};
use crate::fleet::Error;
use crate::plugin::{Diagnostics, Schema, Type, Value};
use crate::provider::mapping::identity::Identity;

pub struct ListenLookup;

/// A listen section is named as a backend is.
fn identity() -> Identity {
    Identity::of(&BACKEND)
}

#[async_trait]
impl DataSource for ListenLookup {
    fn schema(&self) -> Schema {
        let names =
            |name, description| computed(name, Type::List(Type::String.into()), description);
        let attributes = [
            computed(
                "mode",
                Type::String,
                "Its own mode, or else the one that it inherits.",
            ),
            names("servers", "The names of its servers, in the file's order."),
            names(
                "binds",
                "The names of its binds, in the file's order. One without a name goes by its address.",
            ),
        ];
        let description = "Looks up a `listen` section, to put servers or binds into it.";
        lookup_schema(description, identity(), attributes)
    }

    fn naming(&self) -> Option<Identity> {
        Some(identity())
    }

    async fn ask(&self, question: Question<'_>, _: &mut Diagnostics) -> Result<Value, Error> {
        let Question { node, config, .. } = question;
        let id = SectionId::new("listen", identity().name_of(config));
        let file = node.config().document().await?;
        let mut values = Value::from_iter([("mode", mode(&file, &id).into())]);
        for (attribute, kind) in [("servers", &SERVER), ("binds", &BIND)] {
            let lines = node.config().lines(kind, &id).await?;
            let names = lines.into_iter().map(|(name, _)| name.into());
            values.set(attribute, Value::List(names.collect()));
        }
        identity().copy(config, &mut values);
        Ok(values)
    }
}

/// The section's own mode, or else the nearest that it inherits.
fn mode(file: &Document, id: &SectionId) -> String {
    let ancestors = std::iter::successors(file.section(id), |section| file.defaults_of(section));
    let mode_in = |line: &str| match words::split(line).words.as_slice() {
        ["mode", mode, ..] => Some(words::unquote(mode)),
        _ => None,
    };
    // The chain is bounded, since a file that HAProxy has not loaded can hold a cycle.
    let mut chain = ancestors.take(file.sections().count());
    chain
        .find_map(|section| section.lines().filter_map(mode_in).last())
        .unwrap_or_else(|| "tcp".into())
}
