//! Writes every field and every action of the catalog through the real API.
//!
//! The configuration is generated, so a new field is covered without a change here. Many fields
//! exclude each other or need a build option, so the bed's `haproxy -c` accepts any file.

mod bed;
mod samples;
mod unread;

use std::process::Command;

use serde_json::Map;
use terraform_provider_haproxy::catalog::{Field, Kind, Layout, OBJECTS, RULE_LISTS};
use terraform_provider_haproxy::plugin::{Provider, Usage};
use terraform_provider_haproxy::provider::HaproxyProvider;

use self::bed::{parent_of_type, start};
use self::samples::{Evidence, Generator, Sample};
use crate::support::*;

/// One resource, and where its evidence must stand.
struct Resource {
    kind: String,
    label: String,
    attributes: Map<String, Value>,
    /// The first words of its section.
    section: String,
    evidence: Vec<Evidence>,
    /// For rules, their keyword. Its lines must hold the evidence one by one, in order.
    list: Option<&'static str>,
}

impl Resource {
    fn missing_from(&self, file: &str) -> Vec<&Evidence> {
        let holds = |line: &str, words: &Evidence| words.iter().all(|word| line.contains(word));
        let lines = section(file, &self.section);
        let evidence = self.evidence.iter();
        let Some(keyword) = self.list else {
            let is_missing = |words: &&Evidence| !lines.iter().any(|line| holds(line, words));
            return evidence.filter(is_missing).collect();
        };
        // The API moves a line that it cannot parse to the end of the section.
        let is_rule = |line: &&str| line.split_whitespace().next() == Some(keyword);
        let mut rules = lines.into_iter().filter(is_rule).peekable();
        let is_misplaced = |words: &&Evidence| rules.next_if(|line| holds(line, words)).is_none();
        evidence.filter(is_misplaced).collect()
    }
}

/// The resources that set every field of a kind.
fn objects(kind: &'static Kind, generator: &mut Generator) -> Vec<Resource> {
    if kind.layout != Layout::Line && kind.endpoint(generator.api).is_none() {
        return Vec::new();
    }
    let type_name = format!("haproxy_{}", kind.name);
    let provider = HaproxyProvider::default();
    let schema = &provider.schemas().resources[&type_name].attributes;
    // The attributes that only SepehrImanian/haproxy used are never sent.
    let is_unsent = |field: &Field| {
        let mut attributes = schema.iter();
        attributes.any(|own| own.name == field.name && own.description.starts_with("Has no effect"))
    };
    let fields = kind.fields().iter();
    let fields: Vec<&Field> = fields
        .filter(|field| field.key != kind.key && !is_unsent(field))
        .collect();
    // Each sample of a singleton costs an apply of its own.
    generator.every_value = kind.layout != Layout::Singleton;
    let mut samples = generator.objects(kind.name, &fields);
    if samples.is_empty() {
        samples.push(Sample::default());
    }
    let mut resources = Vec::new();
    for (at, sample) in samples.iter().enumerate() {
        let label = format!("{}_{at}", kind.name);
        let (mut attributes, mut evidence) = (sample.attributes(), sample.evidence());
        if kind.has_options_map {
            attributes =
                with_options_map(attributes, |name| schema.iter().any(|own| own.name == name));
        }
        let required = schema.iter().filter(|own| own.usage == Usage::Required);
        for address in required.filter(|own| own.name == "address") {
            attributes
                .entry(&address.name)
                .or_insert(json!("127.0.0.1"));
        }
        let mut section = kind.keyword.to_owned();
        if kind.layout != Layout::Singleton {
            attributes.insert(kind.key.into(), json!(label));
            section = format!("{section} {label}");
        }
        if kind.inherits {
            attributes.entry("from").or_insert(json!("base"));
        }
        if let Some(parent) = kind.parents.first() {
            let (name, reference) = parent_of_type(parent);
            attributes.insert(kind.parent_attribute.into(), json!(reference));
            section = format!("{} {name}", parent.replace('_', "-"));
            evidence = vec![[evidence.concat(), vec![label.clone()]].concat()];
        }
        resources.push(Resource {
            kind: type_name.clone(),
            label,
            attributes,
            section,
            evidence,
            list: None,
        });
    }
    resources
}

/// Moves the settings that have no attribute into `options`, as text.
fn with_options_map(
    all: Map<String, Value>,
    is_attribute: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    fn text(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join(","),
            Value::Object(parts) => parts.values().map(text).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }
    let (mut attributes, options): (Map<_, _>, Map<_, _>) =
        all.into_iter().partition(|(name, _)| is_attribute(name));
    let options = options.iter().map(|(name, value)| (name, text(value)));
    attributes.insert("options".into(), options.collect());
    attributes
}

/// The groups that hold every rule of every list.
fn rule_groups(generator: &mut Generator) -> Vec<Resource> {
    generator.every_value = true;
    let mut groups = Vec::new();
    for (name, kind) in RULE_LISTS {
        let mut list = kind.as_list(name);
        // The comment of a rule holds its group's mark.
        list.fields.retain(|field| field.key != "metadata");
        if !list.works_on(generator.api) {
            continue;
        }
        // No API can parse this rule. It keeps its place only at the end of its list, and the list
        // cannot be exported then, so it goes into another section.
        let is_unparsed =
            |line: &Sample| line.has("type", "content") && line.has("action", "set-src");
        let (unparsed, lines): (Vec<_>, Vec<_>) = generator
            .lines(name, &list)
            .into_iter()
            .partition(is_unparsed);
        // A new `tcp-request` capture would renumber another group's `http-request` captures.
        let usual = match *name {
            "tcp_request" => "backend",
            _ => "frontend",
        };
        groups.push(rule_group(
            name,
            kind,
            kind.parents.first().unwrap_or(&usual),
            &lines,
        ));
        if !unparsed.is_empty() {
            groups.push(rule_group(name, kind, "frontend", &unparsed));
        }
    }
    groups
}

fn rule_group(list: &str, kind: &Kind, parent_type: &str, lines: &[Sample]) -> Resource {
    let (parent, _) = parent_of_type(parent_type);
    let attributes = json!({
        "name": list,
        "parent_type": parent_type,
        "parent_name": parent,
        list: lines.iter().map(Sample::attributes).collect::<Vec<_>>(),
    });
    Resource {
        kind: "haproxy_rules".into(),
        label: format!("{parent_type}_{list}"),
        attributes: attributes.as_object().unwrap().clone(),
        section: format!("{parent_type} {parent}"),
        evidence: lines.iter().map(|line| line.evidence().concat()).collect(),
        list: Some(kind.keyword),
    }
}

/// The lines of the section whose first line starts with these words.
fn section<'a>(file: &'a str, header: &str) -> Vec<&'a str> {
    let is_header = |line: &&str| format!("{line} ").starts_with(&format!("{header} "));
    let mut lines = file.lines().skip_while(|line| !is_header(line));
    let first = lines.next();
    let body = lines.take_while(|line| line.starts_with(' '));
    first.into_iter().chain(body).collect()
}

/// What is wrong after these resources have been applied.
fn faults_of(site: &Site, resources: &[&Resource]) -> Result<Vec<String>> {
    let mut configuration = json!({});
    for resource in resources {
        configuration["resource"][&resource.kind][&resource.label] = json!(resource.attributes);
    }
    let text = serde_json::to_string_pretty(&configuration)?;
    std::fs::write(site.tf.dir().join("main.tf.json"), text)?;
    let apply = site
        .tf
        .run(&["apply", "-auto-approve", "-parallelism=100", "-json"])?;
    let errors = apply.stdout.lines().filter_map(|line| {
        let error = serde_json::from_str::<Value>(line).ok()?["diagnostic"].take();
        (error["severity"] == "error").then(|| {
            format!(
                "{}: {} {}",
                error["address"], error["summary"], error["detail"]
            )
        })
    });
    let mut faults: Vec<String> = errors.collect();
    assert_eq!(apply.code == 0, faults.is_empty(), "{}", apply.text);

    let file = site.bed.file()?;
    for resource in resources {
        let address = format!("{}.{}", resource.kind, resource.label);
        if faults
            .iter()
            .any(|fault| fault.starts_with(&format!("{address:?}")))
        {
            continue;
        }
        let missing = resource.missing_from(&file).into_iter();
        faults
            .extend(missing.map(|words| format!("{address}: no line in its place has {words:?}")));
    }

    // The API parses what it wrote only at the next commit, and can then write something else.
    for _ in 0..3 {
        site.bed.api().edit_raw(|text| text)?;
    }
    let later = site.bed.file()?;
    let settings = |file: &str| -> Vec<String> {
        let lines = file.lines().filter(|line| !line.starts_with("# _"));
        lines.map(str::to_owned).collect()
    };
    let (before, after) = (settings(&file), settings(&later));
    if before != after {
        let gone: Vec<_> = before.iter().filter(|line| !after.contains(line)).collect();
        let new: Vec<_> = after.iter().filter(|line| !before.contains(line)).collect();
        faults.push(format!(
            "three commits changed the file: {gone:#?} became {new:#?}"
        ));
    }

    if apply.code == 0 {
        let plan = site
            .tf
            .run(&["plan", "-detailed-exitcode", "-parallelism=100"])?;
        if plan.code != 0 {
            let start = plan.stdout.find("will perform").unwrap_or_default();
            faults.push(format!(
                "the plan is not empty: {}",
                &plan.stdout[start..].chars().take(1500).collect::<String>()
            ));
        }
    }
    Ok(faults)
}

/// Whatever the API reads back from these lines must give a valid configuration.
fn faults_of_export(site: &Site) -> Result<Option<String>> {
    let tf = workspace(&site.proxy.url())?;
    let export = Command::new(provider_binary())
        .env_clear()
        .env("HAPROXY_USER", testbed::USER)
        .env("HAPROXY_PASSWORD", testbed::PASSWORD)
        .args(["export", "--url", &site.proxy.url(), "--secrets-file"])
        .arg(tf.dir().join("secrets.auto.tfvars"))
        .output()?;
    let notes = String::from_utf8(export.stderr)?;
    assert!(export.status.success(), "{notes}");
    let hcl = String::from_utf8(export.stdout)?;
    // Older CLIs have no `import` blocks.
    let blocks = hcl
        .split("\n\n")
        .filter(|block| !block.starts_with("import {"));
    tf.write(blocks.collect::<Vec<_>>().join("\n\n"))?;
    let validation = tf.run(&["validate"])?;
    Ok((validation.code != 0).then(|| format!("the export is invalid: {}", validation.text)))
}

#[test]
fn every_field_and_action_reaches_the_file_and_stays() -> Result<()> {
    real_api_only!();
    let (site, mut generator) = start()?;
    let (mut singletons, mut others) = (Vec::new(), rule_groups(&mut generator));
    for kind in OBJECTS {
        let mut resources = objects(kind, &mut generator);
        if kind.layout == Layout::Singleton {
            resources
                .iter_mut()
                .for_each(|own| own.label = "only".into());
            singletons.push(resources);
        } else {
            others.extend(resources);
        }
    }
    // A singleton has one sample at a time. The rest comes with the last, so it is applied once.
    let rounds = singletons.iter().map(Vec::len).max().unwrap_or(1);
    let mut faults = Vec::new();
    for round in (0..rounds).rev() {
        let mut resources: Vec<_> = singletons.iter().filter_map(|all| all.get(round)).collect();
        resources.extend(others.iter().filter(|_| round == 0));
        faults.extend(faults_of(&site, &resources)?);
    }
    faults.extend(faults_of_export(&site)?);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
