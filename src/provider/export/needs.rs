//! Finds what each part of an export needs before HAProxy takes it, so that one apply builds an
//! empty node.

use std::collections::{BTreeSet, HashMap};

use petgraph::algo::{has_path_connecting, tarjan_scc, toposort, tred};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::IntoNeighbors;

use crate::catalog::{ACL, BACKEND, DEFAULTS, GLOBAL};
use crate::config::{Document, Extent, LineId, Place, SectionId, is_rule, rules, uses, words};

/// The lines that one resource writes, each with its section.
pub struct Part<'a> {
    pub lines: Vec<(&'a SectionId, &'a str)>,
    pub form: Form,
}

/// How a resource has its lines.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Typed,
    /// Whole sections as text, which may have keywords that nothing here knows.
    Text,
    /// A group of rules in a section that is text. It can only come after that text.
    GroupInText,
}

/// Which parts need which, each by its position.
pub struct Needs {
    graph: DiGraph<(), ()>,
    forms: Vec<Form>,
    /// The groups that something needs which has to be made before them.
    pub late_groups: BTreeSet<usize>,
}

/// The parts that write each section and each named line or ACL.
#[derive(Default)]
struct Writers<'a> {
    /// The first one writes the header.
    of_section: HashMap<&'a SectionId, Vec<usize>>,
    sections_named: HashMap<&'a str, Vec<&'a SectionId>>,
    lines_named: HashMap<(&'a SectionId, String), Vec<(Place, usize)>>,
}

/// The pieces of a line that could be the name of something.
fn possible_names(line: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    let words = words::split(line).words.into_iter().skip(1);
    words.flat_map(move |word| word.split(move |c| !is_in_name(c)))
}

impl<'a> Writers<'a> {
    fn of(file: &Document, parts: &[Part<'a>]) -> Writers<'a> {
        let mut writers = Writers::default();
        for (at, part) in parts.iter().enumerate() {
            for &(id, line) in &part.lines {
                let of_section = writers.of_section.entry(id).or_default();
                if of_section.is_empty() {
                    writers.sections_named.entry(&id.name).or_default().push(id);
                }
                of_section.extend((of_section.last() != Some(&at)).then_some(at));
                let named = match words::split(line).words.as_slice() {
                    ["acl", name, ..] => Some(LineId {
                        keyword: ACL.keyword,
                        name: (*name).to_owned(),
                    }),
                    _ => file.section(id).and_then(|section| section.line_id(line)),
                };
                if let Some(named) = named {
                    let entry = writers.lines_named.entry((id, named.name.clone()));
                    entry.or_default().push((id.place(Extent::Line(named)), at));
                }
            }
        }
        writers
    }

    fn all_of(&self, id: &SectionId) -> &[usize] {
        self.of_section.get(id).map_or(&[], Vec::as_slice)
    }

    /// The parts that write what this line of the section `own` names.
    fn named_by(&self, own: &SectionId, line: &str, is_text: bool) -> Vec<usize> {
        let (words, mut found) = (words::split(line).words, Vec::new());
        for name in possible_names(line).filter(|name| !name.is_empty()) {
            let lines = self.lines_named.get(&(own, name.to_owned()));
            let lines = lines.into_iter().flatten();
            let named = lines.filter(|(place, _)| uses::names_line(&words, own, place));
            found.extend(named.map(|(_, at)| *at));
            for id in self.sections_named.get(name).into_iter().flatten() {
                // The names of proxies are often ordinary words, so a guess would find circles.
                let is_guess = is_text && !id.is_proxy() && id.keyword != DEFAULTS.keyword;
                if *id == own || !(is_guess || uses::names_section(&words, id)) {
                    continue;
                }
                let needs_children = !id.is_proxy() || line.contains(&format!("{name}/"));
                let count = if needs_children { usize::MAX } else { 1 };
                found.extend(self.all_of(id).iter().take(count));
            }
        }
        // A certificate from the store that has no name is named by its own name alone.
        if words.contains(&"crt") && own.keyword != "crt-store" {
            found.extend(self.all_of(&SectionId::new("crt-store", "")));
        }
        found
    }
}

impl Needs {
    /// `parts` has each section's header before its other lines.
    pub fn of(file: &Document, parts: &[Part]) -> Needs {
        let writers = Writers::of(file, parts);
        let mut needs = Needs {
            graph: DiGraph::default(),
            forms: parts.iter().map(|part| part.form).collect(),
            late_groups: BTreeSet::new(),
        };
        parts.iter().for_each(|_| _ = needs.graph.add_node(()));
        for (at, part) in parts.iter().enumerate() {
            let sections: BTreeSet<&SectionId> = part.lines.iter().map(|(id, _)| *id).collect();
            for id in sections {
                needs.add(at, writers.all_of(id).first().copied());
                let defaults = file.section(id).and_then(|it| file.defaults_of(it));
                let defaults = defaults.map_or(&[][..], |it| writers.all_of(&it.id));
                needs.add(at, defaults.iter().copied());
            }
            for (id, line) in &part.lines {
                needs.add(at, writers.named_by(id, line, part.form == Form::Text));
            }
        }
        needs.add_order_of_rules(file, parts);
        needs.add_unnamed(parts, &writers);
        needs
    }

    /// Whether `part` needs `other`, by itself or through any others.
    fn reaches(&self, part: usize, other: usize) -> bool {
        has_path_connecting(
            &self.graph,
            NodeIndex::new(part),
            NodeIndex::new(other),
            None,
        )
    }

    fn add(&mut self, part: usize, needed: impl IntoIterator<Item = usize>) {
        for other in needed.into_iter().filter(|other| *other != part) {
            // No text can take such a group in, so a circle through it could never be resolved.
            if self.forms.get(other) == Some(&Form::GroupInText)
                && (self.forms.get(part) != Some(&Form::GroupInText) || self.reaches(other, part))
            {
                self.late_groups.insert(other);
                continue;
            }
            self.graph
                .update_edge(NodeIndex::new(part), NodeIndex::new(other), ());
        }
    }

    /// A new group goes last, so each needs the one whose rules stand above its own.
    fn add_order_of_rules(&mut self, file: &Document, parts: &[Part]) {
        let key = |id: &SectionId, line| (id.clone(), rules::group_of(line), rules::essence(line));
        let mut writer_of = HashMap::new();
        for (at, part) in parts.iter().enumerate() {
            writer_of.extend(part.lines.iter().map(|(id, line)| (key(id, line), at)));
        }
        let mut last_in_list = HashMap::new();
        for (section, line) in file.lines() {
            let keyword = words::keyword_of(line);
            let is_ordered = is_rule(keyword) && keyword != ACL.keyword;
            if let Some(at) = is_ordered
                .then(|| writer_of.get(&key(&section.id, line)))
                .flatten()
            {
                // A priority gives a group its place, whenever it comes.
                let list = (
                    &section.id,
                    keyword,
                    rules::priority_of(line).unwrap_or_default(),
                );
                self.add(*at, last_in_list.insert(list, *at));
            }
        }
    }

    /// Any line may need `global`, and the file of an SPOE filter names backends that no line does.
    /// Such a need is only a guess, so it is left out where it would close a circle.
    fn add_unnamed(&mut self, parts: &[Part], writers: &Writers) {
        let global = writers.all_of(&SectionId::new(GLOBAL.keyword, "")).first();
        let backends = writers
            .of_section
            .iter()
            .filter(|(id, _)| id.keyword == BACKEND.keyword);
        let backends: BTreeSet<usize> = backends
            .filter_map(|(_, all)| all.first().copied())
            .collect();
        let has_agents =
            |(_, line): &(_, &str)| words::split(line).words.starts_with(&["filter", "spoe"]);
        for (at, part) in parts.iter().enumerate() {
            let agents = part.lines.iter().any(has_agents).then_some(&backends);
            for other in agents.into_iter().flatten().chain(global) {
                if !self.reaches(*other, at) {
                    self.add(at, [*other]);
                }
            }
        }
    }

    /// The groups of parts that need each other, which no order of resources can build.
    pub fn circles(&self) -> Vec<Vec<usize>> {
        let all = tarjan_scc(&self.graph)
            .into_iter()
            .filter(|it| it.len() > 1);
        all.map(|circle| circle.iter().map(|it| it.index()).collect())
            .collect()
    }

    /// For each part, those that it needs and that none of those needs already. There are none
    /// while there is a circle.
    pub fn direct(&self) -> Vec<Vec<usize>> {
        let Ok(sorted) = toposort(&self.graph, None) else {
            return Vec::new();
        };
        let (graph, ranks) = tred::dag_to_toposorted_adjacency_list::<_, u32>(&self.graph, &sorted);
        let (reduced, _) = tred::dag_transitive_reduction_closure(&graph);
        let part_at = |rank: u32| Some(sorted.get(rank as usize)?.index());
        let needed = |rank: &u32| {
            let all: BTreeSet<usize> = reduced.neighbors(*rank).filter_map(part_at).collect();
            Vec::from_iter(all)
        };
        ranks.iter().map(needed).collect()
    }
}
