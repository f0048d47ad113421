//! Joins the facts and the words of a kind into its fields.

#![allow(
    clippy::expect_used,
    clippy::panic,
    reason = "the files are built in, and a test loads them all"
)]

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::api_line::ApiLine;
use super::field::{Field, Form, Moved, Shape, Text, Unit};
use super::kind::Kind;

/// One line of `catalog/facts/<kind>.json`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fact {
    path: String,
    #[serde(rename = "type")]
    shape: Shape,
    list: bool,
    required: bool,
    nullable: bool,
    values: Vec<String>,
    min: Option<i64>,
    max: Option<i64>,
    pattern: Option<String>,
    api: Vec<ApiLine>,
}

/// One line of `catalog/words/*.toml`. [`Field`] explains the keys that have no comment here.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Words {
    doc: String,
    name: Option<String>,
    keyword: Option<String>,
    off: Option<String>,
    form: Option<Form>,
    unit: Option<Unit>,
    text: Text,
    is_read_in_pairs: bool,
    alias: bool,
    twins: Vec<String>,
    sensitive: bool,
    block: bool,
    default: Option<String>,
    needs: BTreeMap<String, String>,
    needs_if_set: BTreeMap<String, String>,
    is_essential: bool,
    requires: Vec<String>,
    requires_any: Vec<String>,
    is_implied_by_siblings: bool,
    sets: Vec<String>,
    selects_error_page: bool,
    yields_to: Vec<String>,
    written_above: Vec<String>,
    leaves_codes_to: Option<String>,
    /// The true type, where the specification has it wrong.
    #[serde(rename = "type")]
    shape: Option<Shape>,
    /// Limits that HAProxy has and the specification lacks.
    min: Option<i64>,
    max: Option<i64>,
    values: Option<Vec<String>>,
    pattern: Option<String>,
    /// The API keeps a 0 that HAProxy refuses.
    zero_is_unset: bool,
    /// It is a switch whose "disabled" the API drops or HAProxy refuses.
    on_only: bool,
    /// The API lines that list the field in their specification, but cannot store it.
    broken: Vec<ApiLine>,
    /// Its path in the other dialect of the API.
    moved: Option<String>,
    /// Why the field is not offered.
    skip: Option<String>,
}

/// Words by the dotted path of their field.
type Glossary = BTreeMap<String, Words>;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/catalog");

/// The text of a file under `catalog/`.
pub(super) fn file(path: &str) -> Option<&'static str> {
    FILES.get_file(path)?.contents_utf8()
}

/// Each words file by its name, parsed when it is first needed.
static GLOSSARIES: LazyLock<BTreeMap<&str, OnceLock<Glossary>>> = LazyLock::new(|| {
    let files = FILES.get_dir("words").expect("a words folder").files();
    files
        .filter_map(|file| Some((file.path().file_stem()?.to_str()?, OnceLock::new())))
        .collect()
});

fn glossary(name: &str) -> Glossary {
    let mut glossary: Glossary =
        toml::from_str(file(&format!("words/{name}.toml")).unwrap_or_default())
            .expect("valid words");
    // On a `server` or `bind` line, a switch can be turned off only by a keyword of its own.
    if matches!(name, "server" | "bind") {
        glossary
            .values_mut()
            .for_each(|words| words.on_only = words.off.is_none());
    }
    glossary
}

fn words(file: &str, path: &str) -> Option<&'static Words> {
    GLOSSARIES
        .get(file)?
        .get_or_init(|| glossary(file))
        .get(path)
}

/// The fields of each kind that has a facts file, by its name.
static FIELDS: LazyLock<BTreeMap<&str, OnceLock<Vec<Field>>>> = LazyLock::new(|| {
    let files = FILES.get_dir("facts").into_iter().flat_map(Dir::files);
    let names = files.filter_map(|file| file.path().file_stem()?.to_str());
    names.map(|name| (name, OnceLock::new())).collect()
});

/// Every field of a kind that is offered, followed by its lists of lines.
fn load_fields(kind: &Kind) -> Vec<Field> {
    let facts: Vec<Fact> =
        serde_json::from_str(file(&format!("facts/{}.json", kind.name)).expect("a facts file"))
            .expect("valid facts");
    let by_path: BTreeMap<&str, &Fact> = facts
        .iter()
        .map(|fact| (fact.path.as_str(), fact))
        .collect();
    let mut fields = Vec::new();
    for fact in &facts {
        // The children of a skipped object find no parent.
        let Some((siblings, key)) = siblings_of(&mut fields, &fact.path) else {
            continue;
        };
        let sources = [
            ("", kind.name),
            ("", kind.shared_words),
            ("default_server.", "server"),
            ("default_bind.", "bind"),
        ];
        let words = sources.into_iter().find_map(|(prefix, name)| {
            let path = fact.path.strip_prefix(prefix)?;
            words(name, path).cloned()
        });
        let words = words.unwrap_or_else(|| {
            panic!(
                "catalog/words has no entry for {} of {}",
                fact.path, kind.name
            )
        });
        if words.skip.is_none() {
            siblings.push(make_field(key, fact, words, &by_path));
        }
    }
    fields.iter_mut().for_each(widen_api_lines);
    fields.retain(is_usable);
    link_conditions(&mut fields);
    for (name, rows) in kind.lists {
        let mut list = rows.as_list(name);
        if let Some(words) = words(kind.name, name).or(words(kind.shared_words, name)) {
            list.api.retain(|api| !words.broken.contains(api));
            list.needs_if_set.clone_from(&words.needs_if_set);
        }
        fields.push(list);
    }
    fields
}

/// Pairs each `cond` with its `cond_test`. The specification describes these pairs in several ways,
/// so they are all made alike here: `cond` is optional, and is one of HAProxy's two keywords.
fn link_conditions(fields: &mut [Field]) {
    let names: Vec<String> = fields.iter().map(|field| field.name.clone()).collect();
    for field in fields {
        let test = format!("{}_test", field.name);
        if field.name.ends_with("cond") && names.contains(&test) {
            field.condition_test = Some(test);
            field.required = false;
            field.values = vec!["if".into(), "unless".into()];
        }
        link_conditions(&mut field.fields);
    }
}

/// An object that only groups moved fields works wherever one of them does.
fn widen_api_lines(field: &mut Field) {
    field.fields.iter_mut().for_each(widen_api_lines);
    field.fields.retain(is_usable);
    field.api.extend(
        field
            .fields
            .iter()
            .filter(|child| child.moved.is_some())
            .flat_map(|child| &child.api),
    );
    // What is inside a moved list goes with it.
    if field.moved.is_some() {
        field
            .fields
            .iter_mut()
            .for_each(|child| child.api.clone_from(&field.api));
    }
    field.api.sort_unstable();
    field.api.dedup();
}

fn is_usable(field: &Field) -> bool {
    field.shape != Shape::Object || !field.fields.is_empty()
}

impl Kind {
    /// Every field that is offered. They are loaded on first use, since most runs use few kinds.
    pub fn fields(&self) -> &'static [Field] {
        let loaded = FIELDS.get(self.name).expect("a facts file");
        loaded.get_or_init(|| load_fields(self))
    }

    /// The top-level field with this JSON key.
    pub fn field(&self, key: &str) -> Option<&'static Field> {
        self.fields().iter().find(|field| field.key == key)
    }

    /// A list of this ordered kind as one field.
    pub fn as_list(&'static self, name: &str) -> Field {
        let api = ApiLine::ALL
            .iter()
            .copied()
            .filter(|api| self.endpoint(*api).is_some())
            .collect();
        let fact = Fact {
            path: name.into(),
            shape: Shape::Object,
            list: true,
            api,
            ..Fact::default()
        };
        let words = Words {
            doc: self.description.into(),
            keyword: Some(self.keyword.into()),
            ..Words::default()
        };
        Field {
            rows: Some(self),
            fields: self.fields().to_vec(),
            ..make_field(name, &fact, words, &BTreeMap::new())
        }
    }
}

/// Follows a dotted path to the fields of the object that holds its last key, and gives both.
fn siblings_of<'a, 'p>(
    fields: &'a mut Vec<Field>,
    path: &'p str,
) -> Option<(&'a mut Vec<Field>, &'p str)> {
    match path.split_once('.') {
        Some((parent, rest)) => siblings_of(
            &mut fields.iter_mut().find(|field| field.key == parent)?.fields,
            rest,
        ),
        None => Some((fields, path)),
    }
}

/// Makes a field of its fact and its words. `facts` holds all those of the kind, by path.
fn make_field(key: &str, fact: &Fact, words: Words, facts: &BTreeMap<&str, &Fact>) -> Field {
    let other = words.moved.as_deref().map(|path| {
        *facts
            .get(path)
            .unwrap_or_else(|| panic!("{path} is no field"))
    });
    let moved = other.map(|other| match other.path == fact.path {
        // One path with two types: the facts have v3's boolean, and v2 has a switch.
        true => Moved {
            path: other.path.clone(),
            on_v2: true,
            shape: Shape::Switch,
        },
        false => Moved {
            path: other.path.clone(),
            on_v2: other.api.iter().all(|api| api.0 == 2),
            shape: other.shape,
        },
    });
    let mut api: Vec<ApiLine> = fact
        .api
        .iter()
        .chain(other.iter().flat_map(|other| &other.api))
        .copied()
        .collect();
    api.retain(|line| !words.broken.contains(line));
    Field {
        key: key.to_owned(),
        name: words.name.unwrap_or_else(|| key.replace('-', "_")),
        doc: words.doc,
        shape: match words.shape.unwrap_or(fact.shape) {
            Shape::Switch if words.on_only => Shape::On,
            shape => shape,
        },
        list: fact.list,
        required: fact.required,
        has_zero: fact.nullable && !words.zero_is_unset && fact.min.is_none_or(|min| min <= 0),
        values: words.values.unwrap_or_else(|| fact.values.clone()),
        min: words.min.or(fact.min),
        max: words.max.or(fact.max),
        pattern: words.pattern.or(fact.pattern.clone()),
        api,
        moved,
        rows: None,
        is_host: key == "address"
            && facts.contains_key(fact.path.replace("address", "port").as_str()),
        keyword: words.keyword,
        off: words.off,
        form: words.form,
        unit: words.unit,
        text: words.text,
        is_read_in_pairs: words.is_read_in_pairs,
        alias: words.alias,
        twins: words.twins,
        sensitive: words.sensitive,
        block: words.block,
        default: words.default,
        needs: words.needs,
        needs_if_set: words.needs_if_set,
        is_essential: words.is_essential,
        requires: words.requires,
        requires_any: words.requires_any,
        is_implied_by_siblings: words.is_implied_by_siblings,
        condition_test: None,
        sets: words.sets,
        selects_error_page: words.selects_error_page,
        yields_to: words.yields_to,
        written_above: words.written_above,
        leaves_codes_to: words.leaves_codes_to,
        fields: Vec::new(),
        matcher: OnceLock::new(),
    }
}
