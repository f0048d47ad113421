//! Shares out the sections of a file between typed resources and `haproxy_configuration`.

use std::collections::BTreeSet;

use super::adopted::Adopted;
use super::needs::{Form, Needs, Part};
use super::typed::{self, Typed};
use crate::config::{Document, Section, SectionId, rules};
use crate::fleet::Error;
use crate::provider::session::Session;

const LATE_GROUP: &str = "Lines of a text stand below this group, or use its ACLs. On an empty node the text comes first, so give the group a lower `priority`, or move its rules into the text.";

/// What one resource of an export stands for.
pub enum Share<'a> {
    /// A typed resource.
    Typed(Typed),
    /// Whole sections as text, with the reason why if there is a choice.
    Text(Vec<&'a Section>, Option<String>),
    /// A group of rules in one of those sections.
    GroupInText(Typed),
}

/// The shares, each with the positions of those that must be made before it.
pub type Layout<'a> = Vec<(Share<'a>, Vec<usize>)>;

impl<'a> Share<'a> {
    fn part(&self) -> Part<'_> {
        let (Share::Typed((Adopted { section, .. }, lines))
        | Share::GroupInText((Adopted { section, .. }, lines))) = self
        else {
            let of_section = |it: &&'a Section| it.lines().map(|line| (&it.id, line));
            let lines = self.texts().iter().flat_map(of_section);
            let lines = lines.filter(|(_, line)| rules::group_of(line).is_none());
            return Part {
                lines: lines.collect(),
                form: Form::Text,
            };
        };
        Part {
            lines: lines.iter().map(|line| (section, line.as_str())).collect(),
            form: match self {
                Share::GroupInText(_) => Form::GroupInText,
                _ => Form::Typed,
            },
        }
    }

    fn texts(&self) -> &[&'a Section] {
        match self {
            Share::Text(sections, _) => sections,
            Share::Typed(_) | Share::GroupInText(_) => &[],
        }
    }

    /// The sections that it has lines of.
    fn sections(&self) -> Vec<&SectionId> {
        match self {
            Share::Typed((adopted, _)) | Share::GroupInText((adopted, _)) => vec![&adopted.section],
            Share::Text(sections, _) => sections.iter().map(|section| &section.id).collect(),
        }
    }
}

/// Makes all of `sections` one text.
pub async fn as_one_text<'a>(
    session: &Session,
    file: &'a Document,
    sections: Vec<&'a Section>,
) -> Result<Layout<'a>, Error> {
    let shares = (!sections.is_empty()).then_some(Share::Text(sections, None));
    with_groups(session, file, Vec::from_iter(shares)).await
}

/// Gives typed resources to each of `sections` that they can stand for, and makes the others text.
pub async fn as_typed<'a>(
    session: &Session,
    file: &'a Document,
    sections: Vec<&'a Section>,
) -> Result<Layout<'a>, Error> {
    let (mut shares, mut seen) = (Vec::new(), BTreeSet::new());
    for section in sections {
        if !seen.insert(&section.id) {
            let ids = BTreeSet::from([section.id.clone()]);
            join(
                file,
                &mut shares,
                ids,
                "the file has the section more than once",
            );
            continue;
        }
        match typed::resources(session, file, section).await? {
            Ok(resources) => shares.extend(resources.into_iter().map(Share::Typed)),
            Err(reason) => shares.push(Share::Text(vec![section], Some(reason))),
        }
    }
    loop {
        let sections_of = |circle: &Vec<usize>| -> BTreeSet<SectionId> {
            let members = circle.iter().filter_map(|at| shares.get(*at));
            members.flat_map(Share::sections).cloned().collect()
        };
        let circles = Vec::from_iter(needs_of(file, &shares).circles().iter().map(sections_of));
        if circles.is_empty() {
            return with_groups(session, file, shares).await;
        }
        for ids in circles {
            join(
                file,
                &mut shares,
                ids,
                "separate resources would need each other",
            );
        }
    }
}

fn needs_of(file: &Document, shares: &[Share]) -> Needs {
    Needs::of(file, &Vec::from_iter(shares.iter().map(Share::part)))
}

/// Puts one text in the place of all shares that have lines of these sections.
fn join<'a>(
    file: &'a Document,
    shares: &mut Vec<Share<'a>>,
    mut ids: BTreeSet<SectionId>,
    reason: &str,
) {
    let is_joined = |share: &Share| share.sections().iter().any(|id| ids.contains(id));
    let position = shares.iter().position(is_joined).unwrap_or(shares.len());
    let joined = Vec::from_iter(shares.extract_if(.., |share| is_joined(share)));
    ids.extend(joined.iter().flat_map(Share::sections).cloned());
    let sections = file.sections().filter(|section| ids.contains(&section.id));
    shares.insert(
        position,
        Share::Text(sections.collect(), Some(reason.to_owned())),
    );
}

/// Adds the groups of rules in the sections that are text, and finds the order of all.
async fn with_groups<'a>(
    session: &Session,
    file: &'a Document,
    mut shares: Vec<Share<'a>>,
) -> Result<Layout<'a>, Error> {
    for section in Vec::from_iter(shares.iter().flat_map(Share::texts).copied()) {
        let groups = typed::marked_groups(session, file, section).await?;
        shares.extend(groups.into_iter().map(Share::GroupInText));
    }
    let needs = needs_of(file, &shares);
    for at in &needs.late_groups {
        if let Some(Share::GroupInText((group, _))) = shares.get_mut(*at) {
            group.notes.push(LATE_GROUP.to_owned());
            group.is_out_of_order = true;
        }
    }
    let needed = needs
        .direct()
        .into_iter()
        .chain(std::iter::repeat(Vec::new()));
    Ok(shares.into_iter().zip(needed).collect())
}
