//! Refuses a change to a text that would swap or take away a section's `defaults` unasked.
//!
//! HAProxy only warns of an HTTP rule in a proxy that has lost `mode http`, and then ignores it.

use std::collections::HashSet;

use super::error::EditError;
use crate::config::document::Document;
use crate::config::header::Header;
use crate::config::place::SectionId;
use crate::config::section::Section;
use crate::config::source::{Source, SourceSection};
use crate::config::verbatim;
use crate::config::words::{self, has_keyword, keyword_of};

/// The `defaults` sections whose settings reach a section, or the sections in a host.
fn ancestors<'a>(file: &'a Document, section: &'a Section) -> Vec<&'a Section> {
    let headers = verbatim::read(section).into_iter();
    let named = headers.filter_map(|line| Header::parse(line)?.from);
    let named =
        named.filter_map(|it| file.section(&SectionId::new("defaults", &words::unquote(it))));
    let is_hosted = verbatim::id_of(section) != section.id;
    let own = file.defaults_of(section).filter(|_| !is_hosted);
    let parents = named.filter(|_| is_hosted).chain(own);
    parents.flat_map(|it| file.lineage(it)).collect()
}

/// Whether the name of `present`, which goes by a position, may stand for another section in `new`
/// than in `old`. Otherwise its lines are the same, or have been edited in place.
fn is_displaced(present: &Section, (old, new): (&Source, &Source)) -> bool {
    let (id, old_by_id, new_by_id) = (&present.id, old.by_id(), new.by_id());
    let former = old_by_id.get(id);
    let former = former.map_or_else(|| verbatim::read(present), |it| it.texts());
    let is_former = |it: &SourceSection| verbatim::same_meaning(id, &it.texts(), &former);
    if new_by_id.get(id).is_none_or(|it| is_former(it)) {
        return false;
    }
    let numbered = |text: &Source| {
        let sections = text.sections.iter();
        sections.filter(|it| it.id.is_anonymous_defaults()).count()
    };
    let has_moved_here = |it: &SourceSection| {
        let was_there = |old: &&SourceSection| verbatim::same_meaning(id, &old.texts(), &former);
        it.id.keyword == "defaults"
            && is_former(it)
            && !old_by_id.get(&it.id).is_some_and(was_there)
    };
    let inherits = |it: &SourceSection| {
        let lines = it.pinned_lines(None);
        let from = lines.iter().find_map(|line| Header::parse(line)?.from);
        from.is_some_and(|name| words::unquote(name) == id.name)
    };
    let heirs = old.sections.iter().filter(|it| inherits(it));
    let heirs = Vec::from_iter(heirs.filter_map(|it| new_by_id.get(&it.id)));
    let has_lost_its_heirs = !heirs.is_empty() && !heirs.iter().any(|it| inherits(it));
    numbered(old) != numbered(new) || has_lost_its_heirs || new.sections.iter().any(has_moved_here)
}

/// Sees that each of `others`, which the text does not own, keeps the `defaults` that it has.
/// `removed` holds the sections that leave the file.
pub fn require_kept_for_others<'a>(
    file: &'a Document,
    texts: (&Source, &Source),
    others: impl Iterator<Item = &'a Section>,
    removed: &HashSet<&SectionId>,
) -> Result<(), EditError> {
    let numbered = file.sections().filter(|it| it.id.is_anonymous_defaults());
    let displaced = numbered.filter(|it| is_displaced(it, texts));
    let displaced: HashSet<&SectionId> = displaced.map(|it| &it.id).collect();
    if displaced.is_empty() && !removed.iter().any(|id| id.keyword == "defaults") {
        return Ok(());
    }
    for section in others {
        let affects = |problem| EditError::AffectsOthers {
            section: verbatim::id_of(section),
            problem,
        };
        let ancestors = ancestors(file, section);
        if let Some(defaults) = ancestors.iter().find(|it| displaced.contains(&it.id)) {
            return Err(affects(format!(
                "It has another owner and inherits from the {}. Anonymous `defaults` sections are numbered by their order in the text, so that name would pass to other settings. Give each new `defaults` a name, and write `defaults {}` above the settings that have this name now. Change those settings in an apply of their own.",
                defaults.id, defaults.id.name
            )));
        }
        // HAProxy itself refuses a `from` that names a missing section.
        if section.header().is_some_and(|it| it.from.is_none())
            && let Some(defaults) = ancestors.first().filter(|it| removed.contains(&it.id))
        {
            return Err(affects(format!(
                "It has another owner and inherits from the {}, which the text drops. Keep that section, or have the owner name another with `from`.",
                defaults.id
            )));
        }
    }
    Ok(())
}

/// Sees that `wanted`, a proxy that is to have no `defaults`, can do without `defaults`, from which
/// it has inherited or would have. With `is_unasked`, it runs with that section now, and no text
/// has had that.
pub fn require_dispensable(
    file: &Document,
    wanted: &SourceSection,
    defaults: &Section,
    is_unasked: bool,
) -> Result<(), EditError> {
    let lineage = file.lineage(defaults);
    let inherited = lineage.flat_map(|it| it.lines().skip(1));
    let inherited = Vec::from_iter(inherited.filter(|it| !keyword_of(it).is_empty()));
    let own = wanted.texts();
    let loses_http_rules = inherited
        .iter()
        .any(|it| words::split(it).words == ["mode", "http"])
        && !own.iter().any(|it| has_keyword(it, "mode"))
        && own.iter().any(|it| keyword_of(it).starts_with("http-re"));
    match loses_http_rules || (is_unasked && !inherited.is_empty()) {
        true => Err(EditError::LosesDefaults {
            section: wanted.id.clone(),
            defaults: defaults.id.clone(),
        }),
        false => Ok(()),
    }
}
