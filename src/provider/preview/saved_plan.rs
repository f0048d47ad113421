//! Reads what `terraform show -json PLAN` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value as Json;

use super::dependencies::Dependencies;
use crate::plugin::{Usage, Value};
use crate::provider::registry::ResourceType;
use crate::provider::resources::resource::WRITE_ONLY;

/// Why the input is not a plan that can be previewed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PlanError {
    #[error("The input is empty.")]
    Empty,
    #[error("The input is a plan file, which only the CLI can read.")]
    Archive,
    #[error("The input is the log of `plan -json`, which does not hold the planned values.")]
    Log,
    #[error("The input is a state, as `show -json` prints it when it is given no plan file.")]
    State,
    // The parser's own message may quote a value, and a plan holds secrets in clear text.
    #[error("The input is not the JSON of a plan: it goes wrong at line {line}, column {column}.")]
    Malformed { line: usize, column: usize },
    #[error("The input is JSON, but it has no `format_version`, so it is no plan.")]
    NoPlan,
    #[error("The plan has format {0}, and this release reads format 1.")]
    Format(u32),
    #[error("The plan has failed, so it lacks some changes. Correct its errors first.")]
    Errored,
}

/// The resources of this provider in one plan.
pub struct SavedPlan {
    pub(super) resources: Vec<PlannedResource>,
    /// The resources as the state has them. Under `-target`, only this has the untargeted ones,
    /// whose secrets may stand next to a change.
    pub(super) in_state: Vec<PlannedResource>,
    /// The addresses of the resources whose type this release does not have.
    pub(super) unknown_types: Vec<String>,
    /// The names of the provider blocks. The one without an alias has the empty name.
    pub(super) blocks: BTreeSet<String>,
    pub(super) dependencies: Dependencies,
}

/// One resource, changed or not. A replacement is two: a destroy and a create.
pub(super) struct PlannedResource {
    pub address: String,
    pub entry: &'static ResourceType,
    /// The name of its provider block. The plan has none for a resource whose block was removed.
    pub block: Option<String>,
    /// The address of its resource block, which has no keys of instances.
    pub block_address: String,
    pub before: Value,
    pub after: Value,
    /// The values that Terraform marks as sensitive.
    pub sensitive: Vec<String>,
}

#[derive(Deserialize)]
struct PlanJson {
    format_version: Option<String>,
    planned_values: Option<serde::de::IgnoredAny>,
    resource_changes: Option<Vec<ResourceChange>>,
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    configuration: Configuration,
    #[serde(default)]
    prior_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    values: StateValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateValues {
    root_module: StateModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateModule {
    resources: Vec<StateResource>,
    child_modules: Vec<StateModule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateResource {
    address: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    values: Json,
    sensitive_values: Json,
}

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    #[serde(default)]
    module_address: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    name: String,
    change: ChangeJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChangeJson {
    actions: Vec<String>,
    before: Json,
    after: Json,
    after_unknown: Json,
    before_sensitive: Json,
    after_sensitive: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    provider_config: BTreeMap<String, ProviderBlock>,
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderBlock {
    name: String,
    full_name: String,
    alias: String,
    module_address: String,
    expressions: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<ResourceBlock>,
    module_calls: BTreeMap<String, ModuleCall>,
    outputs: BTreeMap<String, Json>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModuleCall {
    module: Module,
    expressions: BTreeMap<String, Json>,
    #[serde(flatten)]
    meta: MetaArguments,
}

/// The arguments that order any block, whatever its type.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MetaArguments {
    depends_on: Vec<String>,
    count_expression: Json,
    for_each_expression: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceBlock {
    address: String,
    provider_config_key: String,
    expressions: BTreeMap<String, Json>,
    #[serde(flatten)]
    meta: MetaArguments,
}

impl SavedPlan {
    /// Reads the JSON of a plan, in the format that both CLIs print.
    pub fn parse(input: &[u8]) -> Result<SavedPlan, PlanError> {
        let plan = read_json(input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input))?;
        let configuration = &plan.configuration;
        let mut dependencies = Dependencies::default();
        configuration.root_module.describe("", &mut dependencies);
        let providers = configuration.provider_config.values();
        let mut saved = SavedPlan {
            resources: Vec::new(),
            in_state: plan.prior_state.values.root_module.into_resources(),
            unknown_types: Vec::new(),
            dependencies,
            blocks: providers
                .filter(|it| it.is_ours())
                .map(ProviderBlock::block_name)
                .collect(),
        };
        let is_ours =
            |it: &ResourceChange| it.mode == "managed" && it.type_name.starts_with("haproxy_");
        for change in plan.resource_changes.into_iter().flatten().filter(is_ours) {
            match ResourceType::named(&change.type_name) {
                Some(entry) => saved.add(entry, change, configuration),
                None => saved.unknown_types.push(change.address),
            }
        }
        Ok(saved)
    }

    fn add(
        &mut self,
        entry: &'static ResourceType,
        resource: ResourceChange,
        configuration: &Configuration,
    ) {
        let written = configuration.block_of(&resource);
        let block = written.map(|written| {
            let provider = configuration
                .provider_config
                .get(&written.provider_config_key);
            // Older CLIs give a key of its own to a block that a module inherits.
            let alias = || {
                written
                    .provider_config_key
                    .rsplit(':')
                    .next()?
                    .split_once('.')
            };
            provider.map_or_else(
                || alias().map_or("", |it| it.1).to_owned(),
                ProviderBlock::block_name,
            )
        });
        self.blocks.extend(block.clone());
        let change = resource.change;
        let mut sensitive = Vec::new();
        collect_sensitive(&change.before, &change.before_sensitive, &mut sensitive);
        // An import has not marked the old secret that stands where the new one goes.
        for values in [&change.before, &change.after] {
            collect_sensitive(values, &change.after_sensitive, &mut sensitive);
        }
        let has = |action: &str| change.actions.iter().any(|it| it == action);
        let (creates, deletes, is_changed) = (has("create"), has("delete"), has("update"));
        let before = object(change.before.into());
        let mut after = object(with_unknowns(change.after, &change.after_unknown));
        for attribute in &entry.schema().attributes {
            let is_given = written.is_some_and(|it| it.expressions.contains_key(&attribute.name));
            if attribute.usage == Usage::WriteOnly && is_given && (creates || is_changed) {
                after.set(&attribute.name, WRITE_ONLY);
            }
        }
        let steps = match (deletes, creates) {
            (true, true) => vec![(before, Value::Null), (Value::Null, after)],
            (true, false) => vec![(before, Value::Null)],
            (false, true) => vec![(Value::Null, after)],
            (false, false) if is_changed => vec![(before, after)],
            // A resource that is only forgotten leaves its lines as they are.
            (false, false) => vec![(before.clone(), before)],
        };
        self.resources
            .extend(steps.into_iter().map(|(before, after)| PlannedResource {
                address: resource.address.clone(),
                entry,
                block: block.clone(),
                block_address: without_keys(&resource.address),
                before,
                after,
                sensitive: sensitive.clone(),
            }));
    }
}

impl PlannedResource {
    pub fn changes(&self) -> bool {
        self.before != self.after
    }
}

impl StateModule {
    /// This provider's resources in the module and below it, each as one that does not change.
    fn into_resources(self) -> Vec<PlannedResource> {
        let unchanged = |resource: StateResource| {
            let entry = ResourceType::named(&resource.type_name)?;
            let mut sensitive = Vec::new();
            collect_sensitive(&resource.values, &resource.sensitive_values, &mut sensitive);
            let values = object(resource.values.into());
            Some(PlannedResource {
                address: resource.address,
                entry,
                block: None,
                block_address: String::new(),
                before: values.clone(),
                after: values,
                sensitive,
            })
        };
        let managed = self.resources.into_iter().filter(|it| it.mode == "managed");
        let below = self.child_modules.into_iter();
        let below = below.flat_map(StateModule::into_resources);
        managed.filter_map(unchanged).chain(below).collect()
    }
}

impl ProviderBlock {
    fn is_ours(&self) -> bool {
        self.name == "haproxy" || self.full_name.ends_with("/haproxy")
    }

    /// The alias. A block that a module configures itself has the module's address before that.
    fn block_name(&self) -> String {
        let module = self.expressions.map_or("", |_| &self.module_address);
        let parts = [module, &self.alias].into_iter();
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join(".")
    }
}

impl Module {
    /// Adds what the module's blocks depend on. `scope` is its address and a dot, or else empty.
    fn describe(&self, scope: &str, graph: &mut Dependencies) {
        for block in &self.resources {
            let mut used = block.meta.references();
            used.extend(block.expressions.values().flat_map(references));
            graph.add_block(scope, &block.address, &used);
        }
        for (name, output) in &self.outputs {
            graph.add_output(scope, name, &references(output));
        }
        for (name, call) in &self.module_calls {
            let inner = format!("{scope}module.{name}.");
            graph.add_call(scope, &inner, &call.meta.references());
            for (variable, expression) in &call.expressions {
                graph.add_variable(scope, &inner, variable, &references(expression));
            }
            call.module.describe(&inner, graph);
        }
    }
}

impl MetaArguments {
    fn references(&self) -> Vec<String> {
        let repetitions = [&self.count_expression, &self.for_each_expression];
        let explicit = self.depends_on.iter().map(|it| without_keys(it));
        explicit
            .chain(repetitions.into_iter().flat_map(references))
            .collect()
    }
}

/// All that an expression or a nested block refers to, without the keys of instances.
fn references(expression: &Json) -> Vec<String> {
    let of_entry = |(name, inner): (&String, &Json)| match (name.as_str(), inner) {
        ("constant_value", _) => Vec::new(),
        ("references" | "depends_on", Json::Array(list)) => list
            .iter()
            .filter_map(Json::as_str)
            .map(without_keys)
            .collect(),
        _ => references(inner),
    };
    match expression {
        Json::Array(list) => list.iter().flat_map(references).collect(),
        Json::Object(object) => object.iter().flat_map(of_entry).collect(),
        _ => Vec::new(),
    }
}

impl Configuration {
    fn block_of(&self, resource: &ResourceChange) -> Option<&ResourceBlock> {
        let mut module = &self.root_module;
        let path = without_keys(&resource.module_address);
        for name in path.split('.').skip(1).step_by(2) {
            module = &module.module_calls.get(name)?.module;
        }
        let address = format!("{}.{}", resource.type_name, resource.name);
        module.resources.iter().find(|it| it.address == address)
    }
}

fn read_json(input: &[u8]) -> Result<PlanJson, PlanError> {
    let input = input.trim_ascii();
    if input.is_empty() {
        return Err(PlanError::Empty);
    } else if input.starts_with(b"PK") {
        return Err(PlanError::Archive);
    } else if input.starts_with(b"{\"@level\"") {
        return Err(PlanError::Log);
    }
    let plan: PlanJson = serde_json::from_slice(input).map_err(|error| PlanError::Malformed {
        line: error.line(),
        column: error.column(),
    })?;
    let major = |version: &String| version.split('.').next()?.parse().ok();
    match plan.format_version.as_ref().and_then(major) {
        None => Err(PlanError::NoPlan),
        Some(major @ 2..) => Err(PlanError::Format(major)),
        _ if plan.errored => Err(PlanError::Errored),
        _ if plan.planned_values.is_none() && plan.resource_changes.is_none() => {
            Err(PlanError::State)
        }
        _ => Ok(plan),
    }
}

/// An address without the keys of its instances, which may hold any character.
fn without_keys(address: &str) -> String {
    let (mut plain, mut in_key, mut in_quotes, mut is_escaped) =
        (String::new(), false, false, false);
    for character in address.chars() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => in_quotes = !in_quotes,
            '[' | ']' if !in_quotes => in_key = character == '[',
            _ if !in_key => plain.push(character),
            _ => {}
        }
    }
    plain
}

/// A resource's values are an object or null.
fn object(value: Value) -> Value {
    Some(value)
        .filter(|it| matches!(it, Value::Object(_)))
        .unwrap_or_default()
}

/// `marks` has the shape of the value, with `true` where that is unknown.
fn with_unknowns(known: Json, marks: &Json) -> Value {
    match (known, marks) {
        (_, Json::Bool(true)) => Value::Unknown,
        (Json::Array(list), Json::Array(marks)) => {
            let marks = marks.iter().chain(std::iter::repeat(&Json::Null));
            Value::List(
                list.into_iter()
                    .zip(marks)
                    .map(|(it, mark)| with_unknowns(it, mark))
                    .collect(),
            )
        }
        (Json::Object(mut object), Json::Object(marks)) => {
            for name in marks.keys() {
                object.entry(name).or_insert(Json::Null);
            }
            let entry = |(name, value): (String, Json)| {
                let value = with_unknowns(value, marks.get(&name).unwrap_or(&Json::Null));
                (name, value)
            };
            object.into_iter().map(entry).collect()
        }
        (known, _) => known.into(),
    }
}

/// `marks` has the shape of the value, with `true` where all below is sensitive.
fn collect_sensitive(value: &Json, marks: &Json, texts: &mut Vec<String>) {
    let is_marked = *marks == Json::Bool(true);
    let below = |inner: Option<_>| if is_marked { Some(marks) } else { inner };
    match value {
        Json::Array(list) => {
            for (index, inner) in list.iter().enumerate() {
                below(marks.get(index)).inspect(|marks| collect_sensitive(inner, marks, texts));
            }
        }
        Json::Object(object) => {
            for (name, inner) in object {
                below(marks.get(name)).inspect(|marks| collect_sensitive(inner, marks, texts));
            }
        }
        Json::String(text) if is_marked => texts.push(text.clone()),
        Json::Number(number) if is_marked => texts.push(number.to_string()),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_in_a_module_has_its_block_its_unknowns_and_its_secrets() {
        let plan = json!({
            "format_version": "1.2",
            "resource_changes": [{
                "address": "a", "module_address": "module.m[\"x].\\\"y\"]", "mode": "managed",
                "type": "haproxy_rules", "name": "r",
                "change": {
                    "actions": ["delete", "create"], "before": {"name": "old"},
                    "after": {"acls": [{"value": "hunter2"}]},
                    "after_unknown": {"name": true, "acls": [{"criterion": true}]},
                    "after_sensitive": {"acls": [{"value": true}]},
                },
            }],
            "configuration": {
                "provider_config": {"haproxy.b": {"name": "haproxy", "alias": "b"}},
                "root_module": {"module_calls": {"m": {"module": {"resources": [
                    {"address": "haproxy_rules.r", "provider_config_key": "haproxy.b"},
                ]}}}},
            },
        });
        let plan = SavedPlan::parse(plan.to_string().as_bytes()).unwrap();
        let [destroy, create] = plan.resources.as_slice() else {
            panic!("a replacement is two steps");
        };
        assert!(destroy.after.is_null() && create.before.is_null());
        assert_eq!(create.block.as_deref(), Some("b"));
        assert_eq!(create.sensitive, ["hunter2"]);
        assert_eq!(*create.after.get("name"), Value::Unknown);
        let acl = &create.after.get("acls").elements()[0];
        assert_eq!(*acl.get("criterion"), Value::Unknown);
    }
}
