//! `data "haproxy_listen"`. The API cannot see a `listen` section, so this reads the text.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, lookup_schema};
use crate::catalog::{BACKEND, BIND, DEFAULTS, SERVER};
use crate::config::{Document, Section, SectionId, words};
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

/// The word after `keyword`, where that is word number `at` of the line.
fn argument(line: &str, at: usize, keyword: &str) -> Option<String> {
    let words = words::split(line).words;
    words
        .get(at + 1)
        .filter(|_| words.get(at) == Some(&keyword))
        .map(|word| words::unquote(word))
}

fn mode(file: &Document, id: &SectionId) -> String {
    let from = |section: &Section| {
        section
            .lines()
            .next()
            .and_then(|header| argument(header, 2, "from"))
    };
    let above = file.sections().take_while(|section| section.id != *id);
    let nearest = above
        .filter(|section| section.id.keyword == DEFAULTS.keyword)
        .last();
    let inherited = |section: &&Section| match from(section) {
        Some(name) => file.section(&SectionId::new(DEFAULTS.keyword, &name)),
        None => nearest.filter(|_| section.id == *id),
    };
    // Bounded, since a file that HAProxy has not loaded can hold a cycle.
    let mut chain =
        std::iter::successors(file.section(id), inherited).take(file.sections().count());
    let own = |section: &Section| {
        section
            .lines()
            .filter_map(|line| argument(line, 0, "mode"))
            .last()
    };
    chain.find_map(own).unwrap_or_else(|| "tcp".into())
}
