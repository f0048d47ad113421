//! `data "haproxy_listen"`. The API cannot see a `listen` section, so this reads the text.

use crate::catalog::{BIND, DEFAULTS, SERVER};
use crate::config::{Document, Section, SectionId, words};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Type, Usage, Value};

pub fn attributes() -> [Attribute; 3] {
    let names = |name, description| {
        Attribute::new(
            name,
            Type::List(Type::String.into()),
            Usage::Computed,
            description,
        )
    };
    [
        Attribute::new(
            "mode",
            Type::String,
            Usage::Computed,
            "Its own mode, or else the one that it inherits.",
        ),
        names("servers", "The names of its servers, in the file's order."),
        names(
            "binds",
            "The names of its binds, in the file's order. One without a name goes by its address.",
        ),
    ]
}

pub async fn read(node: &Node, config: &Value) -> Result<Value, Error> {
    let id = SectionId::new("listen", config.get("name").as_str().unwrap_or_default());
    let mut state =
        Value::from_iter([("mode", mode(&*node.config().document().await?, &id).into())]);
    for (attribute, kind) in [("servers", &SERVER), ("binds", &BIND)] {
        state.set(
            attribute,
            Value::List(
                node.config()
                    .lines(kind, &id)
                    .await?
                    .into_iter()
                    .map(|(name, _)| name.into())
                    .collect(),
            ),
        );
    }
    Ok(state)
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
