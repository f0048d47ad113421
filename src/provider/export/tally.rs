//! Counts the lines that an export has, to find those of the file that it lacks.

use std::collections::HashMap;

use crate::config::secrets::Secrets;
use crate::config::{Document, Header, Section, SectionId, rules, verbatim, words};
use crate::plugin::Value;

/// How often the resources of an export have each line.
#[derive(Default)]
pub struct Tally(HashMap<Vec<String>, usize>);

impl Tally {
    pub fn add<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        for line in lines {
            *self.0.entry(rules::essence(line)).or_default() += 1;
        }
    }

    /// Adds the lines that the imported `state` of a `haproxy_configuration` really has.
    pub fn add_text(&mut self, state: &Value) {
        let by_section = state.get("sections").entries().map(|(_, text)| text);
        let texts = by_section.chain([state.get("text")]);
        self.add(texts.filter_map(Value::as_str).flat_map(str::lines));
    }

    fn take(&mut self, line: &str) -> bool {
        let count = self.0.get_mut(&rules::essence(line));
        count
            .filter(|count| **count > 0)
            .map(|count| *count -= 1)
            .is_some()
    }

    /// Describes each line of the wanted sections that the export lacks, without its secrets.
    /// `reasons` has the sections that were not exported at all.
    pub fn lacking(
        mut self,
        file: &Document,
        is_wanted: impl Fn(&Section) -> bool,
        reasons: &HashMap<SectionId, String>,
    ) -> Vec<String> {
        let (secrets, mut all) = (Secrets::of(file), Vec::new());
        for (number, (section, line)) in (1..).zip(file.lines()) {
            // An import may add a name or a `from` to a header. A host is only a wrapping.
            let is_implied = || {
                let is_host = line.trim() == "disabled" && verbatim::id_of(section) != section.id;
                is_host || Header::parse(line).is_some()
            };
            let why = match reasons.get(&section.id) {
                _ if words::keyword_of(line).is_empty() || !is_wanted(section) => continue,
                Some(why) => secrets.mask(why),
                None if is_implied() || self.take(line) => continue,
                None => "no import takes it".to_owned(),
            };
            // The comment is dropped, because people keep old passwords there.
            let text = secrets.mask(&words::split(line).words.join(" "));
            all.push(format!("line {number}, {}: {text} ({why})", section.id));
        }
        all
    }
}
