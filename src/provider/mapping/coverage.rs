//! Whether fields say all that a line of the file says.
//!
//! The API reads what it can of a line, and drops the rest with no word. Only a write could show
//! what it would make of the fields, and an import must not write. So every piece of the line has
//! to be found again in the fields, and a line with any piece left over counts as not covered.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use crate::catalog::units::Measure;
use crate::catalog::{Field, Fields, Shape};
use crate::config::{directive_of, words};

/// The pieces that the API writes between the values of a line.
const PUNCTUATION: [&str; 10] = ["(", ")", ",", ".", "-", "_", "[", "]", "!", "no"];

/// The piece that stands for a variable or an escape in a word. No text has it, since it is a line
/// end.
const INTERPRETED: &str = "\n";

/// What some fields would put into the file.
#[derive(Default)]
struct Supply {
    /// The pieces of their keywords, which any number of lines may have.
    keywords: HashSet<String>,
    /// How often their values have each piece.
    pieces: HashMap<String, usize>,
    /// Their durations and sizes, each with its unit, since a line may give them in any other.
    amounts: Vec<(Measure, i64, i64)>,
}

/// Cuts one word, as it is written, into runs of letters, runs of digits and single signs.
fn pieces_of(word: &str) -> Vec<String> {
    let characters = Vec::from_iter(words::unquote_word(word).chars());
    let is_one_run = |one: &char, next: &char| {
        (one.is_alphabetic() && next.is_alphabetic()) || (one.is_numeric() && next.is_numeric())
    };
    let runs = characters.chunk_by(is_one_run).map(String::from_iter);
    let mark = words::is_interpreted(word).then(|| INTERPRETED.to_owned());
    runs.filter(|run| run != " ").chain(mark).collect()
}

impl Supply {
    fn add_keyword(&mut self, keyword: &str) {
        self.keywords.extend(keyword.split(' ').flat_map(pieces_of));
    }

    fn add_text(&mut self, text: &str) {
        for piece in words::split(text).words.into_iter().flat_map(pieces_of) {
            *self.pieces.entry(piece).or_default() += 1;
        }
    }

    fn add_object(&mut self, fields: &[Field], object: &Fields) {
        for field in fields {
            self.add(field, object.get(&field.key).unwrap_or(&Json::Null));
        }
    }

    fn add(&mut self, field: &Field, json: &Json) {
        if json.is_null() || field.shape == Shape::Json {
            return;
        }
        // A field with no keyword of its own is often named after the word that leads up to it.
        let keywords = [&field.keyword, &field.off].into_iter().flatten();
        for keyword in keywords.chain([&field.key]) {
            self.add_keyword(keyword);
        }
        self.add_keyword(field.rows.map_or("", |rows| rows.keyword));
        match (json, field.measure()) {
            (Json::Array(list), _) => list.iter().for_each(|element| self.add(field, element)),
            (Json::Object(object), _) => self.add_object(&field.fields, object),
            (Json::Bool(true), _) => self.add_text("on"),
            (Json::String(text), _) => self.add_text(text),
            (Json::Number(number), Some((measure, unit))) => {
                let amount = number.as_i64().map(|count| (measure, unit, count));
                self.amounts.extend(amount);
            }
            (Json::Number(number), None) => self.add_text(&number.to_string()),
            (Json::Bool(false) | Json::Null, _) => {}
        }
    }

    /// Takes out what `line` needs, and gives whether all of that was there.
    fn take_line(&mut self, line: &str) -> bool {
        let mut all = words::split(line).words.into_iter();
        all.all(|word| self.take_amount(word) || self.take_word(word))
    }

    fn take_amount(&mut self, word: &str) -> bool {
        let is_it = |(measure, unit, count): &(Measure, i64, i64)| {
            measure.parse(word, *unit) == Some(*count)
        };
        let found = self.amounts.iter().position(is_it);
        found.map(|at| self.amounts.swap_remove(at)).is_some()
    }

    fn take_word(&mut self, word: &str) -> bool {
        // One colon may join two values, such as an address and its port.
        let mut has_spare_colon = true;
        let is_keyword =
            |piece: &String| self.keywords.contains(piece) || PUNCTUATION.contains(&piece.as_str());
        let mut needed = pieces_of(word);
        needed.retain(|piece| !is_keyword(piece));
        needed.iter().all(|piece| match self.pieces.get_mut(piece) {
            Some(count @ 1..) => {
                *count -= 1;
                true
            }
            _ => piece == ":" && std::mem::take(&mut has_spare_colon),
        })
    }
}

/// Whether the fields of one rule, or of one named line, cover that line. `lead` holds the words
/// that the line has before any field's, which are its keyword and perhaps its name.
pub fn covers_line(lead: &str, fields: &[Field], object: &Fields, line: &str) -> bool {
    let mut supply = Supply::default();
    supply.add_keyword(lead);
    supply.add_object(fields, object);
    supply.take_line(line)
}

/// The words that start each line which `field` stands for. With `json`, these are only the lines
/// that it then sets or removes.
pub fn line_starts(field: &Field, json: Option<&Json>) -> Vec<String> {
    // The parts of a family, such as `stats` or `compression`, are lines of their own.
    let is_family = |keyword: &str| {
        let mut own = field.fields.iter().filter_map(|it| it.keyword.as_ref());
        field.rows.is_none() && own.any(|own| own.starts_with(&format!("{keyword} ")))
    };
    let keyword = field.rows.map(|rows| rows.keyword);
    match (keyword.or(field.keyword.as_deref()), json) {
        (Some("option"), Some(json)) => {
            Vec::from_iter(json.as_str().map(|name| format!("option {name}")))
        }
        (Some("option"), None) => {
            Vec::from_iter(field.values.iter().map(|name| format!("option {name}")))
        }
        (Some(keyword), _) if !is_family(keyword) => {
            Vec::from_iter([keyword.to_owned()].into_iter().chain(field.off.clone()))
        }
        (_, Some(Json::Array(list))) => {
            Vec::from_iter(list.iter().flat_map(|it| line_starts(field, Some(it))))
        }
        (_, Some(object)) => {
            let of_child = |child: &Field| Some(line_starts(child, Some(object.get(&child.key)?)));
            field.fields.iter().filter_map(of_child).flatten().collect()
        }
        (_, None) => Vec::from_iter(field.fields.iter().flat_map(|it| line_starts(it, None))),
    }
}

/// Whether `line` starts with these words, or turns off what does.
pub fn starts_with(line: &str, start: &str) -> bool {
    let all = words::split(line).words;
    let start = Vec::from_iter(start.split(' '));
    all.starts_with(&start)
        || (all.first() == Some(&"no") && all.get(1..=start.len()) == Some(&start))
}

/// The fields among those of a section's `object` that stand for this line.
pub fn owners<'a>(fields: &'a [Field], object: &Fields, line: &str) -> Vec<&'a Field> {
    let owns = |field: &&Field| {
        let starts = object
            .get(&field.key)
            .map(|it| line_starts(field, Some(it)));
        starts
            .iter()
            .flatten()
            .any(|start| starts_with(line, start))
    };
    fields.iter().filter(owns).collect()
}

/// Those of a section's settings that its `object` does not cover. One line that is not covered
/// takes along all others of its directive, since the API writes those together.
pub fn uncovered_settings<'a>(
    fields: &[Field],
    object: &Fields,
    lines: &[&'a str],
) -> Vec<&'a str> {
    let mut supplies: HashMap<String, Supply> = HashMap::new();
    let mut is_covered = |line: &&str| {
        let owners = owners(fields, object, line);
        let supply = supplies.entry(directive_of(line)).or_insert_with(|| {
            let mut supply = Supply::default();
            for field in &owners {
                supply.add(field, object.get(&field.key).unwrap_or(&Json::Null));
            }
            supply
        });
        !owners.is_empty() && supply.take_line(line)
    };
    let lacking = lines.iter().filter(|line| !is_covered(line));
    let lacking: HashSet<String> = lacking.map(|line| directive_of(line)).collect();
    let all = lines.iter().copied();
    all.filter(|line| lacking.contains(&directive_of(line)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::BACKEND;

    #[test]
    fn a_line_is_covered_only_if_no_piece_of_it_is_left_over() {
        let object = json!({
            "server_timeout": 60000,
            "log_tag": "'${TAG}'",
            "errorloc302": {"code": 503, "url": "/b"},
            "stats_options": {"stats_auths": [{"user": "ops", "passwd": "left"}]},
        });
        for (lines, is_covered) in [
            (
                "timeout server 1m; stats auth ops:left; log-tag '${TAG}'",
                true,
            ),
            ("errorloc302 503 /b", true),
            ("timeout server 2m", false),
            ("stats auth ops:left:right", false),
            ("stats auth ops:left:left", false),
            ("stats auth ops:left:", false),
            ("stats scope .", false),
            ("log-tag \"${TAG}\"", false),
            ("errorloc302 502 /a; errorloc302 503 /b", false),
        ] {
            let lines = Vec::from_iter(lines.split("; "));
            let left = uncovered_settings(BACKEND.fields(), object.as_object().unwrap(), &lines);
            assert_eq!(left, if is_covered { Vec::new() } else { lines });
        }
    }
}
