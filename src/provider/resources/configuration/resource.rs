//! How a text of whole sections is planned, read, imported and changed on one node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;

use super::concealment::{concealed, masked_line, revealed};
use super::text::{self, MAX_TEXT_LINES, SECTIONS, TEXT};
use crate::agenda::ItemId;
use crate::config::audience::Route;
use crate::config::drift::{self, Revision};
use crate::config::edit::{self, Inputs, Needs, Stages, TextEdit, listed};
use crate::config::ownership::Owner;
use crate::config::source::{self, Line, Source, SourceSection};
use crate::config::{
    Document, Extent, Header, Place, SectionId, directive_of, is_rule, retired, verbatim, words,
};
use crate::fleet::{
    Destination, EditError, Error, Item, Key, Node, Outcome, Progress, Rollout, TextRollout,
};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory, Selector};
use crate::provider::resources::resource::{Resource, ResourcePlan};
use crate::provider::resources::steps;
use crate::provider::state::private::ResourceState;
use crate::provider::timeouts;

const ABOUT_NAME: &str =
    "A name for this text. It is not written to the node, and can be changed freely.";

/// The end of an import id that asks for `sections` in place of `text`.
const AS_SECTIONS: &str = "/sections";

/// The resource type.
pub struct ConfigurationText;

fn name_of(values: &Value) -> &str {
    values.get("name").as_str().unwrap_or_default()
}

/// The place by which the agenda knows a line of a section, if it is an item of its own.
fn place_of(section: &SourceSection, line: &Line) -> Option<Place> {
    match section.id.keyword.as_str() {
        _ if section.is_conditional() || !line.is_statement() || line.header().is_some() => None,
        "global" => Some(SectionId::new("global directive", &directive_of(&line.text)).into()),
        _ => Some(section.id.place(Extent::Line(section.line_id(line)?))),
    }
}

/// The text of `own`, with the sections and named lines of `other` that `is_taken` picks.
fn with_parts_of(own: &Value, other: &Value, is_taken: impl Fn(&Place) -> bool) -> Value {
    let (known, added) = (text::source(own), text::source(other));
    let (by_id, mut revision) = (known.by_id(), Revision::new());
    for section in &added.sections {
        let present = by_id.get(&section.id);
        let places = present
            .iter()
            .flat_map(|it| it.lines.iter().filter_map(|line| place_of(it, line)));
        let places: HashSet<Place> = places.collect();
        let is_new = |line: &&Line| match place_of(section, line) {
            Some(place) => !places.contains(&place) && is_taken(&place),
            None => present.is_none(),
        };
        let pinned = section.pinned_lines(None).into_iter().map(Line::new);
        let new = section
            .lines
            .iter()
            .zip(pinned)
            .filter(|(line, _)| is_new(line));
        let new: Vec<Line> = new.map(|(_, line)| line).collect();
        let is_global = section.id.keyword == "global";
        match present {
            Some(present) if !new.is_empty() => {
                revision.push((section.id.clone(), [present.lines.clone(), new].concat()))
            }
            None if is_global || is_taken(&section.id.clone().into()) => {
                revision.push((section.id.clone(), new))
            }
            _ => {}
        }
    }
    text::revised(own, &revision)
}

/// Whether two texts would give a node the same lines.
fn is_respelling(old: &Source, new: &Source) -> bool {
    let by_id = old.by_id();
    let inherited = |section: &SourceSection| {
        let lines = section.pinned_lines(None);
        let headers = lines.iter().filter_map(|line| Header::parse(line));
        Vec::from_iter(headers.map(|header| header.from.map(words::unquote)))
    };
    let is_same = |new: &SourceSection| {
        by_id.get(&new.id).is_some_and(|old| {
            // A proxy for which the text names no `defaults` keeps the one that it has.
            let mut defaults = inherited(new).into_iter().zip(inherited(old));
            defaults.all(|(new, old)| new.is_none() || new == old)
                && verbatim::same_meaning(&new.id, &new.texts(), &old.texts())
                && !edit::has_reworded_line(old, new)
        })
    };
    old.sections.len() == new.sections.len() && new.sections.iter().all(is_same)
}

/// The file, in the form in which a text is compared with it.
async fn file_of(node: &Node) -> Result<Arc<Document>, Error> {
    let file = node.config().document().await?;
    Ok(drift::with_hosts(&file).map_or(file, Arc::new))
}

fn edit_between(prior: &Value, planned: &Value) -> TextEdit {
    TextEdit {
        owner: name_of(steps::planned_or_prior(planned, prior)).to_owned(),
        old: text::source(prior),
        new: text::source(planned),
        is_exclusive: planned.get("exclusive").is_true(),
        ..TextEdit::default()
    }
}

/// The sections that the part of an import id after the name picks, in the order of the file.
fn selected(file: &Document, selection: &str) -> Result<Vec<Vec<String>>, EditError> {
    let id_for = |part: &str| match part.split_once(':') {
        Some((keyword, name)) => SectionId::new(keyword, name),
        None if part == "defaults" => SectionId::anonymous_defaults(1),
        None => SectionId::new(part, ""),
    };
    let parts = selection.split(',').filter(|_| selection != "*");
    let ids: HashSet<SectionId> = parts.map(id_for).collect();
    if let Some(id) = ids.iter().find(|id| verbatim::find(file, id).is_none()) {
        return Err(EditError::not_found(file, &id.clone().into()));
    }
    let sections = file.sections().filter(|section| match ids.is_empty() {
        true => section.header().is_some() && !retired::is_retired(section),
        false => ids.contains(&verbatim::id_of(section)),
    });
    Ok(sections.map(|it| drift::imported(file, it)).collect())
}

#[async_trait]
impl Resource for ConfigurationText {
    fn schema(&self) -> Schema {
        let text = "Whole sections of any kind, as in `haproxy.cfg`, with at most 10,000 lines. Set this or `sections`.";
        let sections = "The same as a map with keys such as `\"backend shop\"`, so that a plan prints only the sections that change. \
                        `provider::haproxy::sections` makes it from a text. It takes up to 500,000 lines.";
        let exclusive = "Also removes every other section and line, apart from what the Data Plane API needs, and takes over \
                         sections that exist. Default `false`, which leaves them alone.";
        let mut attributes = vec![
            identity::id_attribute("The same as `name`."),
            Attribute::new("name", Type::String, Usage::Required, ABOUT_NAME),
            Attribute::new(TEXT, Type::String, Usage::Optional, text),
            Attribute::new(
                SECTIONS,
                Type::Map(Type::String.into()),
                Usage::Optional,
                sections,
            ),
            Attribute::new("exclusive", Type::Bool, Usage::Optional, exclusive),
        ];
        attributes.extend(timeouts::attributes());
        let description = "Sections of `haproxy.cfg` in HAProxy's own language, applied by difference: servers change as in \
                           a pool, and other owners' servers, binds and rules stay.";
        Schema {
            description: description.into(),
            attributes,
        }
    }

    /// These errors are not given an attribute. Terraform would print its whole expression, and a
    /// heredoc may hold a password.
    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        if let Some(name) = config.get("name").as_str() {
            identity::check_name(name, "", Path::to("name"), report);
        }
        timeouts::waits(config, report);
        let mut invalid =
            |detail: String| report.error(Path::default(), "Invalid HAProxy text", detail);
        let (text, sections) = (config.get(TEXT), config.get(SECTIONS));
        let may_be_null = |value: &Value| matches!(value, Value::Null | Value::Unknown);
        if (text.is_null() && sections.is_null()) || !(may_be_null(text) || may_be_null(sections)) {
            return invalid("Set either `text` or `sections`, and not both.".into());
        }
        if let Some((key, _)) = sections.entries().find(|(_, value)| value.is_null()) {
            return invalid(format!(
                "`sections[{key:?}]` is null. Give it its lines, or leave it out."
            ));
        }
        let count = text.as_str().map_or(0, |text| text.lines().count());
        if count > MAX_TEXT_LINES {
            return invalid(format!(
                "`text` has {count} lines, and past {MAX_TEXT_LINES} the CLI runs out of memory when it shows a change. Write `sections = provider::haproxy::sections(...)` around the same text in its place."
            ));
        }
        let is_exclusive =
            config.get("exclusive").is_true() && text::attribute(config).1.is_known();
        match text::checked(config) {
            Ok(source) if is_exclusive && source.sections.is_empty() => invalid(
                "The text has no section, so with `exclusive` it would empty the file. Check where the text comes from. To remove its sections, destroy the resource.".into(),
            ),
            Ok(_) => {}
            Err(error) => {
                let entry = error.key.as_ref().map(|key| format!("{SECTIONS}[{key:?}]"));
                invalid(format!("In `{}`: {error}", entry.as_deref().unwrap_or(TEXT)));
            }
        }
    }

    fn plan(
        &self,
        prior: &ResourceState,
        _: &Value,
        mut values: Value,
        _: &mut Diagnostics,
    ) -> ResourcePlan {
        values.set("id", values.get("name").clone());
        let ((old_name, old), (name, new)) =
            (text::attribute(&prior.values), text::attribute(&values));
        let is_comparable = old_name == name && !old.is_null() && new.is_known() && old != new;
        if is_comparable && is_respelling(&text::source(&revealed(prior)), &text::source(&values)) {
            let mut respelled = values.clone();
            respelled.set(name, old.clone());
            // An update may write the planned text to a node, so that must not have masks.
            if prior.private.concealed_lines.is_empty() || respelled == prior.values {
                values = respelled;
            }
        }
        ResourcePlan {
            values,
            limited: Vec::new(),
        }
    }

    async fn warn_of_plan(
        &self,
        node: &Node,
        prior: &Value,
        planned: &Value,
        report: &mut Diagnostics,
    ) {
        // Once it is exclusive, a refresh brings all other lines into its state, and so its plan.
        let becomes_exclusive =
            planned.get("exclusive").is_true() && !prior.get("exclusive").is_true();
        if !becomes_exclusive || !text::attribute(planned).1.is_known() {
            return;
        }
        let Ok(file) = file_of(node).await else {
            return;
        };
        let lost = edit_between(prior, planned).losses(&file, node.login());
        if !lost.is_empty() {
            let detail = format!(
                "Node {}: With `exclusive`, the apply removes or replaces these, which the text does not have:{}",
                node.name(),
                listed(&lost)
            );
            report.warning(Path::to("exclusive"), "Other lines will be removed", detail);
        }
    }

    fn identity(&self) -> Option<Identity> {
        None
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        let (source, mut seen) = (text::source(values), HashSet::new());
        let sections = source
            .sections
            .iter()
            .filter(|it| it.id.keyword != "global");
        let lines = source.sections.iter().flat_map(|section| {
            let lines = section.lines.iter();
            lines.filter_map(move |line| place_of(section, line))
        });
        let places = sections.map(|it| Place::from(it.id.clone())).chain(lines);
        places
            .filter(|place| seen.insert(place.clone()))
            .map(|place| Item::Lines(Key::of_any_kind(&place)))
            .collect()
    }

    fn addresses(&self, values: &Value) -> Vec<String> {
        let source = text::source(values);
        let all = source.sections.iter().flat_map(SourceSection::addresses);
        all.map(str::to_owned).collect()
    }

    /// The first two words of a line are enough for `read` to find it, and hold no secret.
    fn naming_values(&self, values: &Value) -> Value {
        let stub = |section: &SourceSection| {
            let start_of =
                |line: &Line| match (place_of(section, line), words::split(&line.text).words) {
                    (Some(place), _) if !place.is_child() => Some(place.section.name),
                    (Some(place), _) if place.keyword() == "load" => {
                        Some(format!("load crt {}", place.name()))
                    }
                    (Some(place), _) => Some(format!(
                        "{} {}",
                        place.keyword(),
                        words::quote(place.name())
                    )),
                    (None, words) if words.first().is_some_and(|it| is_rule(it)) => {
                        Some(words.get(..2)?.join(" "))
                    }
                    (None, _) => None,
                };
            let lines = Vec::from_iter(section.lines.iter().filter_map(start_of));
            (source::key_of(&section.id), lines.join("\n").into())
        };
        let sections: Value = text::source(values).sections.iter().map(stub).collect();
        Value::from_iter([("name", values.get("name").clone()), (SECTIONS, sections)])
    }

    /// Only the routes that leave the text are for other resources to know of.
    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        let source = text::source(values);
        let proxies = source
            .sections
            .iter()
            .filter(|it| it.id.is_proxy() && it.id.keyword != "frontend");
        let own: HashSet<&str> = proxies.map(|it| it.id.name.as_str()).collect();
        let mut routes = source::routes_in(text::written_lines(values));
        routes.retain(|name| !own.contains(name));
        routes
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        let mut routes = Route::all_in(text::written_lines(values));
        routes.extend((!text::attribute(values).1.is_known()).then(|| Route::open(None)));
        routes
    }

    fn text_rules_only_in(&self, values: &Value, others: &Value) -> Vec<(SectionId, String)> {
        let (old, new) = (text::source(others), text::source(values));
        let (old, mut gained) = (old.by_id(), Vec::new());
        for section in &new.sections {
            let known = old
                .get(&section.id)
                .map(|it| it.texts())
                .unwrap_or_default();
            let known: HashSet<&str> = known.into_iter().collect();
            let rules = section
                .texts()
                .into_iter()
                .filter(|it| is_rule(words::keyword_of(it)));
            let own = rules.filter(|it| !known.contains(it));
            gained.extend(own.map(|it| (section.id.clone(), it.to_owned())));
        }
        gained
    }

    fn without(&self, values: &Value, items: &HashSet<ItemId>) -> Value {
        let is_gone = |place: &Place| items.contains(&place.into());
        let remains = |section: &SourceSection| {
            let mut lines = section.lines.clone();
            let goes_whole = section.id.keyword != "global" && is_gone(&section.id.clone().into());
            lines.retain(|line| {
                !goes_whole && !place_of(section, line).is_some_and(|it| is_gone(&it))
            });
            (lines.len() < section.lines.len()).then(|| (section.id.clone(), lines))
        };
        let revision = text::source(values)
            .sections
            .iter()
            .filter_map(remains)
            .collect();
        text::revised(values, &revision)
    }

    async fn take_over(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        items: &[Item],
    ) -> Result<ResourceState, Error> {
        let ids: HashSet<ItemId> = items.iter().map(Item::id).collect();
        let mut own = steps::planned_or_prior(&prior.values, planned).clone();
        if prior.values.is_null() {
            own.set(TEXT, "");
            own.set(SECTIONS, Value::Null);
        }
        let sought = with_parts_of(&own, planned, |place| ids.contains(&place.into()));
        self.read(node, &prior.with_values(sought)).await
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        let values = revealed(prior);
        let (file, known) = (file_of(node).await?, text::source(&values));
        let lifelines = node.needed_by_api(&file).into_iter();
        let owner = Owner {
            name: name_of(&prior.values),
            is_exclusive: prior.values.get("exclusive").is_true(),
            lifelines: &Vec::from_iter(lifelines.map(|(place, _)| place)),
        };
        let revision = drift::revision(&file, &known, owner);
        let changed: HashMap<&SectionId, usize> = revision
            .iter()
            .map(|(id, lines)| (id, lines.len()))
            .collect();
        let is_gone = |section: &SourceSection| match changed.get(&section.id) {
            Some(count) => *count <= usize::from(section.id.keyword == "global"),
            None => false,
        };
        let has_nothing =
            revision.len() == known.sections.len() && known.sections.iter().all(is_gone);
        if has_nothing && !revision.is_empty() {
            return Ok(ResourceState::default());
        }
        let values = text::revised(&values, &revision);
        Ok(match prior.private.concealed_lines.is_empty() {
            true => ResourceState::new(values),
            false => concealed(&values),
        })
    }

    fn to_look_for(&self, own: &Value, other: &Value) -> Value {
        match own.is_null() {
            true => other.clone(),
            false if text::attribute(own) == text::attribute(other) => own.clone(),
            false => with_parts_of(own, other, |_| true),
        }
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let mut waits = timeouts::waits(steps::planned_or_prior(planned, &prior.values), report);
        let text = edit_between(&revealed(prior), planned);
        if let Some(line) = masked_line(&text.new) {
            let detail = format!(
                "At {line}: The text has `(sensitive)` in place of a secret, as an import or a plan shows it. Nothing was changed. Write the true value there, from a sensitive variable."
            );
            report.error(Path::default(), "Invalid HAProxy text", detail);
            return Rollout::Nothing;
        }
        let Some(file) = or_fail(node, file_of(node).await, report) else {
            return Rollout::Nothing;
        };
        let inputs = Inputs {
            login: node.login(),
            ..Inputs::default()
        };
        let Some(all) = or_fail(
            node,
            node.diversions(&[text.clone().into()], &[], |_| true).await,
            report,
        ) else {
            return Rollout::Nothing;
        };
        let changing = all
            .into_iter()
            .filter(|it| it.destination == Destination::Changing);
        let needs = Needs {
            awaits_health: !waits.health.is_zero(),
            diversions: Vec::from_iter(changing.map(|it| (it.origins.into_names(), it.to))),
        };
        let mut stages = Stages::of(&text, &file, inputs, &needs);
        for file in std::mem::take(&mut stages.files).iter().rev() {
            if node.refuses(file).await {
                stages = stages.at_once(&text);
                break;
            }
        }
        if stages.needs_health_wait && waits.health.is_zero() {
            waits.health = waits.drain;
        }
        Rollout::Text(TextRollout::new(stages, waits))
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        let kept = text::source(planned);
        let kept = kept.by_id();
        let is_left = |place: &Place| place.takes_traffic() && kept.contains_key(&place.section);
        ResourceState::new(match outcome.progress {
            Progress::Done => planned.clone(),
            _ => with_parts_of(planned, &prior.values, is_left),
        })
    }

    async fn adoption(&self, _: &Node, planned: &Value) -> String {
        format!(
            " Another resource or a person owns it, so nothing was changed. Choose another name, or take its section over with an `import` block whose id is like \"{}/backend:shop,listen:stats\". With `exclusive = true`, the text takes the place of the whole file.",
            name_of(planned)
        )
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        let rest = id
            .strip_suffix(AS_SECTIONS)
            .filter(|rest| rest.contains('/'));
        let parts = rest.unwrap_or(id).split_once('/');
        let names_section = |part: &str| {
            let (keyword, name) = part.split_once(':').unwrap_or((part, "any"));
            let has_name =
                part.contains(':') || matches!(keyword, "global" | "defaults" | "traces");
            has_name && !keyword.is_empty() && !name.is_empty() && !part.contains([' ', '/'])
        };
        let is_selection = |it: &str| it == "*" || it.split(',').all(names_section);
        let Some((name, selection)) =
            parts.filter(|(name, selection)| !name.is_empty() && is_selection(selection))
        else {
            let detail = format!(
                "The id is {id:?}. Write `<name>/*` for the whole file, or `<name>/backend:shop,listen:stats` for some sections. End it with `{AS_SECTIONS}` to get `sections` in place of `text`."
            );
            report.error(Path::default(), "Invalid import id", detail);
            return None;
        };
        let file = or_fail(node, file_of(node).await, report)?;
        let sections = or_fail(
            node,
            selected(&file, selection).map_err(Error::from),
            report,
        )?;
        let texts = sections
            .iter()
            .map(|lines| source::indented(lines.iter().map(String::as_str)));
        let text = Vec::from_iter(texts).join("\n");
        let source = Source::read_lax(&text).map_err(|error| {
            let detail = format!("Node {}: These sections of its file cannot be held as a text. Counting only their lines: {error}", node.name());
            report.error(Path::default(), "Invalid HAProxy text", detail);
        });
        let source = source.ok()?;
        let mut values = Value::from_iter([("id", name.into()), ("name", name.into())]);
        if rest.is_some() || text.lines().count() > MAX_TEXT_LINES {
            let entries = source.to_map().into_iter();
            values.set(
                SECTIONS,
                entries
                    .map(|(key, text)| (key, text.into()))
                    .collect::<Value>(),
            );
        } else {
            values.set(TEXT, text);
        }
        Some(concealed(&values))
    }
}

#[async_trait]
impl Inventory for ConfigurationText {
    fn export_role(&self) -> ExportRole {
        ExportRole::Skipped
    }

    fn selector(&self) -> Option<Selector> {
        Some(Selector {
            name: "selection",
            description: "Which sections to import: `*` for all, or some such as `backend:shop,listen:stats`. An import must give it.",
        })
    }

    fn identity_attributes(&self) -> Vec<Attribute> {
        vec![Attribute::new(
            "name",
            Type::String,
            Usage::Required,
            ABOUT_NAME,
        )]
    }

    fn import_id(&self, identity: &Value) -> String {
        name_of(identity).to_owned()
    }

    /// A node has one file, which can be imported whole.
    async fn in_storage(&self, _: &Node) -> Result<Vec<Importable>, Error> {
        let identity = Value::from_iter([("name", "haproxy".into()), ("selection", "*".into())]);
        Ok(vec![Importable {
            identity,
            lines: Vec::new(),
        }])
    }
}
