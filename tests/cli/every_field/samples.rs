//! Makes configurations from the catalog that together set every field and use every action.

use std::collections::BTreeMap;

use serde_json::Map;
use terraform_provider_haproxy::catalog::{ActionTable, ApiLine, Field, Shape, Syntax};

use crate::support::{Value, json};

/// Texts for the fields whose syntax the API parses, by name. `#` stands for a unique number.
const TEXTS: &[(&str, &str)] = &[
    ("address", "127.0.0.1"),
    ("address_second", "127.0.0.2"),
    ("from", "base"),
    ("bind_process", "all"),
    ("cond_test", "acl#"),
    ("tos_value", "0x2e"),
    ("trace", "h1 sink buf#"),
];

/// Other texts are the first of these that the field's pattern allows.
const TEXT_FORMS: &[&str] = &[
    "w#",
    "w#w",
    "#",
    "w#@example.com",
    "https://example.com/#",
    "640",
    "allow-dup-ip",
];

/// Words that must all stand on one line of the file.
pub type Evidence = Vec<String>;

/// A value for one attribute, and what shows that it reached the file.
#[derive(Clone)]
struct Setting<'a> {
    field: &'a Field,
    value: Value,
    evidence: Vec<Evidence>,
}

/// The attributes of one object.
#[derive(Clone, Default)]
pub struct Sample<'a> {
    settings: BTreeMap<&'a str, Setting<'a>>,
}

impl<'a> Sample<'a> {
    pub fn attributes(&self) -> Map<String, Value> {
        let settings = self.settings.iter();
        settings
            .map(|(name, setting)| (name.to_string(), setting.value.clone()))
            .collect()
    }

    pub fn evidence(&self) -> Vec<Evidence> {
        let settings = self.settings.values();
        settings.flat_map(|own| own.evidence.clone()).collect()
    }

    /// Whether the attribute has this value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.settings
            .get(name)
            .is_some_and(|own| own.value == value)
    }

    /// Adds all the settings of `other`, unless one of them would be refused or overridden.
    fn absorb(&mut self, other: &Sample<'a>) -> bool {
        let clashes = |new: &Setting, old: &Setting| {
            if new.field.key == old.field.key {
                return new.value != old.value;
            }
            are_rivals(new.field, old.field) || are_rivals(old.field, new.field)
        };
        let mut new = other.settings.values();
        let fits = new.all(|new| !self.settings.values().any(|old| clashes(new, old)));
        if fits {
            self.settings.extend(other.settings.clone());
        }
        fits
    }
}

fn are_rivals(one: &Field, other: &Field) -> bool {
    let has_pages = |field: &Field| field.fields.iter().any(|child| child.selects_error_page);
    one.twins.contains(&other.key)
        || one.yields_to.contains(&other.key)
        || one.leaves_codes_to.as_ref() == Some(&other.key)
        || one.sets.iter().any(|thing| other.sets.contains(thing))
        || (has_pages(one) && has_pages(other))
}

/// Makes the samples for one API line.
pub struct Generator {
    pub api: ApiLine,
    /// Whether each allowed value of a field gets a sample, and not only the first.
    pub every_value: bool,
    /// What gets no sample, as the end of a path such as `backend.source.usesrc=client`.
    pub left_out: Vec<&'static str>,
    pub last_number: i64,
}

impl Generator {
    /// A number that no other value holds, and that no unit of time or size can shorten. The
    /// numbers fall, so that a field such as `maxdelay` is above the `mindelay` that follows it.
    pub fn unique_number(&mut self) -> i64 {
        self.last_number -= 2;
        if self.last_number % 5 == 0 {
            self.last_number -= 2;
        }
        self.last_number
    }

    fn leaves_out(&self, path: &str) -> bool {
        self.left_out.iter().any(|end| path.ends_with(end))
    }

    /// As few samples as it takes to set each of `fields`. `path` names their object.
    pub fn objects<'a>(&mut self, path: &str, fields: &[&'a Field]) -> Vec<Sample<'a>> {
        let required = fields.iter().filter(|field| field.required);
        let required: Vec<String> = required.map(|field| field.name.clone()).collect();
        self.pack(path, fields, &required, &BTreeMap::new())
    }

    /// The lines of a list: for each syntax of each action, one with only what it requires, and
    /// then as many as it takes to set all that it reads.
    pub fn lines<'a>(&mut self, path: &str, list: &'a Field) -> Vec<Sample<'a>> {
        let fields: Vec<&Field> = list.fields.iter().collect();
        let Some(table) = list.rows.and_then(|kind| kind.actions()) else {
            return self.objects(path, &fields);
        };
        let mut lines = Vec::new();
        for (action, syntaxes) in &table.actions {
            let path = format!("{path}[{action}]");
            if self.leaves_out(&path) {
                continue;
            }
            for syntax in syntaxes {
                lines.extend(self.lines_of(&path, &fields, table, action, syntax));
            }
        }
        lines
    }

    pub fn lines_of<'a>(
        &mut self,
        path: &str,
        fields: &[&'a Field],
        table: &ActionTable,
        action: &str,
        syntax: &Syntax,
    ) -> Vec<Sample<'a>> {
        let (mut required, mut only) = (syntax.requires.clone(), syntax.only.clone());
        let mut read = fields.to_vec();
        read.retain(|field| syntax.reads(&field.name));
        match &table.selector {
            Some(selector) if action.is_empty() => read.retain(|field| field.name != *selector),
            Some(selector) => {
                required.push(selector.clone());
                only.insert(selector.clone(), vec![action.to_owned()]);
            }
            None => {}
        }
        let always = read.iter().filter(|field| field.required);
        required.extend(always.map(|field| field.name.clone()));
        required.extend(syntax.requires_any.first().cloned());
        let mut least = read.clone();
        least.retain(|field| required.contains(&field.name));
        let works = |field: &&Field| field.works_on(self.api);
        if !works(&&syntax.availability) || !least.iter().all(works) {
            return Vec::new();
        }
        let mut lines = self.pack(path, &least, &required, &only);
        // The API keeps one `http-error` line for each status, like HAProxy.
        if least.iter().any(|field| field.selects_error_page) {
            lines.clear();
        }
        lines.truncate(1);
        lines.extend(self.pack(path, &read, &required, &only));
        lines
    }

    /// Puts each value of each field, with all that it needs, into the first sample that takes it.
    fn pack<'a>(
        &mut self,
        path: &str,
        fields: &[&'a Field],
        required: &[String],
        only: &BTreeMap<String, Vec<String>>,
    ) -> Vec<Sample<'a>> {
        let mut choices = BTreeMap::new();
        for field in fields {
            let path = format!("{path}.{}", field.name);
            if field.works_on(self.api) && !self.leaves_out(&path) {
                let settings = self.settings(&path, field, only.get(&field.name));
                choices.insert(field.name.as_str(), settings);
            }
        }
        let mut samples: Vec<Sample> = Vec::new();
        for setting in choices.values().flatten() {
            let mut group = Sample::default();
            add_with_needs(&mut group, setting, &choices);
            if !samples.iter_mut().any(|sample| sample.absorb(&group)) {
                samples.push(group);
            }
        }
        for sample in &mut samples {
            let essential = fields.iter().filter(|field| field.is_essential);
            for name in required.iter().chain(essential.map(|field| &field.name)) {
                if let Some(setting) = choices.get(name.as_str()).and_then(|all| all.first()) {
                    add_with_needs(sample, setting, &choices);
                }
            }
        }
        samples
    }

    /// The values to try for one field.
    fn settings<'a>(
        &mut self,
        path: &str,
        field: &'a Field,
        only: Option<&Vec<String>>,
    ) -> Vec<Setting<'a>> {
        let setting = |value: Value, evidence| Setting {
            field,
            value: if field.list || field.block {
                json!([value])
            } else {
                value
            },
            evidence,
        };
        if field.shape != Shape::Object {
            let mut allowed = only.unwrap_or(&field.values).clone();
            allowed
                .retain(|value| !value.is_empty() && !self.leaves_out(&format!("{path}={value}")));
            let scalars = self.scalars(field, &allowed).into_iter();
            return scalars
                .map(|(value, words)| setting(value, vec![words]))
                .collect();
        }
        let samples = if field.list {
            self.lines(path, field)
        } else {
            self.objects(path, &field.fields.iter().collect::<Vec<_>>())
        };
        // Lines for the same status would be refused in one list.
        if !field.list || field.fields.iter().any(|child| child.selects_error_page) {
            let one = |sample: &Sample| setting(sample.attributes().into(), sample.evidence());
            return samples.iter().map(one).collect();
        }
        vec![Setting {
            field,
            value: samples.iter().map(Sample::attributes).collect(),
            evidence: samples
                .iter()
                .map(|line| line.evidence().concat())
                .collect(),
        }]
    }

    /// The values to try for a field that is no object, each with the words that show it.
    pub fn scalars(&mut self, field: &Field, allowed: &[String]) -> Vec<(Value, Evidence)> {
        let keyword = field.keyword.iter().flat_map(|words| words.split(' '));
        let mut words: Evidence = keyword.map(str::to_owned).collect();
        if matches!(field.shape, Shape::Boolean | Shape::Switch | Shape::On) {
            return vec![(json!(true), words)];
        }
        if !allowed.is_empty() {
            // A status code stands for the others, as each would need a section of its own.
            let is_varied = self.every_value && !field.selects_error_page;
            let count = if is_varied { allowed.len() } else { 1 };
            let one =
                |text: &String| (json!(text), [words.clone(), spelling(field, text)].concat());
            return allowed.iter().take(count).map(one).collect();
        }
        let unique = self.unique_number();
        let (value, word) = match field.shape {
            Shape::Json => (
                json!({"note": unique.to_string()}).to_string(),
                unique.to_string(),
            ),
            Shape::String => {
                let text = text(field, unique);
                (text.clone(), text)
            }
            _ => {
                // The end of a range has to lie above its start.
                let is_end = field.name == "port_range_end";
                let unique = unique + if is_end { 1000 } else { 0 };
                let number = unique.min(field.max.unwrap_or(i64::MAX));
                let number = number.max(field.min.unwrap_or(i64::MIN)).to_string();
                (number.clone(), number)
            }
        };
        words.push(word);
        vec![(json!(value), words)]
    }
}

/// The words that show one of a field's allowed values.
fn spelling(field: &Field, value: &str) -> Evidence {
    match (field.name.as_str(), value) {
        // The address itself stands in place of this word.
        ("usesrc", "address") => Vec::new(),
        _ => vec![value.to_owned()],
    }
}

fn text(field: &Field, unique: i64) -> String {
    let special = TEXTS.iter().filter(|(name, _)| *name == field.name);
    let forms = special.map(|(_, form)| form).chain(TEXT_FORMS);
    let mut texts = forms.map(|form| form.replace('#', &unique.to_string()));
    texts
        .find(|text| field.matcher().is_none_or(|pattern| pattern.is_match(text)))
        .unwrap_or_else(|| panic!("TEXT_FORMS has no text that {} allows", field.name))
}

/// Adds a setting that the sample lacks, and then the siblings without which it has no effect.
fn add_with_needs<'a>(
    sample: &mut Sample<'a>,
    setting: &Setting<'a>,
    choices: &BTreeMap<&str, Vec<Setting<'a>>>,
) {
    let field = setting.field;
    if sample.settings.contains_key(field.name.as_str()) {
        return;
    }
    sample.settings.insert(&field.name, setting.clone());
    for name in field.requires.iter().chain(&field.condition_test) {
        add_with_needs(sample, &choices[name.as_str()][0], choices);
    }
    let has = |name: &String| sample.settings.contains_key(name.as_str());
    if let Some(name) = field.requires_any.first()
        && !field.requires_any.iter().any(has)
    {
        add_with_needs(sample, &choices[name.as_str()][0], choices);
    }
    for (name, value) in field.needs.iter().chain(&field.needs_if_set) {
        let needed = Setting {
            field: choices[name.as_str()][0].field,
            value: json!(value),
            evidence: vec![spelling(choices[name.as_str()][0].field, value)],
        };
        add_with_needs(sample, &needed, choices);
    }
}
