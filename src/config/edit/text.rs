//! Takes a file from one text of whole sections to the next, and leaves other owners' lines alone.
//!
//! A section that already means what the new text says is not touched.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::error::EditError;
use super::inheritance;
use super::line_edit::LineEdit;
use super::succession;
use super::weave::weave;
use crate::config::directive::{directive_of, plain_words, sense};
use crate::config::document::Document;
use crate::config::header::Header;
use crate::config::lifelines::{self, Login};
use crate::config::marks::Mark;
use crate::config::meaning::{Hazard, Problem};
use crate::config::ownership::{self, Owner, Run};
use crate::config::place::{Extent, Image, Place, SectionId};
use crate::config::retired::Keeper;
use crate::config::section::{Section, line_id};
use crate::config::source::{Source, SourceSection};
use crate::config::verbatim::{self, Doubts, Unmovable};
use crate::config::words::{self, has_keyword, keyword_of};
use crate::config::{drift, guards, retired, rules, secrets, server_lines, uses};

/// A change from one text to the next.
#[derive(Clone, Default)]
pub struct TextEdit {
    /// The name of the text's resource.
    pub owner: String,
    /// The text as the file was last seen to have it. It is empty for a create.
    pub old: Arc<Source>,
    /// The text that is wanted. It is empty for a destroy.
    pub new: Arc<Source>,
    /// Every other section and line goes, apart from what the API needs.
    pub is_exclusive: bool,
    /// How much of the change is made.
    pub part: Part,
    /// Dropped sections that other owners still use. They stay as retired ones.
    pub retiring: HashSet<SectionId>,
    /// The apply that keeps the guards which the text gives up, since another resource is about to
    /// get new ones, or to remove what they protect.
    pub keeper: Option<Keeper>,
}

/// How much of a change to a text one edit makes.
#[derive(Clone, Default)]
pub enum Part {
    /// All of it.
    #[default]
    Whole,
    /// It adds these servers, and their backends if those are new. They bear the pending mark.
    Additions(HashSet<Place>),
    /// It adds those of these servers that stand under an `.if`, each beside an old server of the
    /// same branch. A server that has none is left to the rest of the change.
    ConditionalAdditions(HashSet<Place>),
    /// All but the removal of these servers, which have yet to be drained.
    AllButRemovals(HashSet<Place>),
}

/// A text may hold passwords, so it is left out.
impl std::fmt::Debug for TextEdit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "TextEdit({:?})", self.owner)
    }
}

/// One edit of a text, at work on one file.
struct Editor<'a> {
    edit: &'a TextEdit,
    file: &'a Document,
    owner: Owner<'a>,
    doubts: &'a Doubts,
    old: HashMap<&'a SectionId, &'a SourceSection>,
    new: HashMap<&'a SectionId, &'a SourceSection>,
    /// The names of the `defaults` sections that the file has afterwards.
    defaults: Vec<&'a str>,
}

fn global() -> SectionId {
    SectionId::new("global", "")
}

fn whole(id: &SectionId) -> Place {
    id.place(Extent::WholeSection)
}

fn inherited_by(header: &str) -> Option<String> {
    Header::parse(header)?.from.map(words::unquote)
}

/// Whether a line of `new` differs from one of `old` only in a way that the API may cause too: in
/// the order of its words, their quotes or their units. A comparison with the file overlooks that,
/// and it may still matter.
pub fn has_reworded_line(old: &SourceSection, new: &SourceSection) -> bool {
    let known: HashSet<&str> = old.texts().into_iter().collect();
    let mut changed = new.texts();
    changed.retain(|line| !known.contains(line) && Header::parse(line).is_none());
    if changed.is_empty() {
        return false;
    }
    let wordings: HashSet<Vec<String>> = known.iter().map(|line| wording(line)).collect();
    let senses: HashSet<Vec<String>> = known.iter().map(|line| sense(line)).collect();
    let is_reworded =
        |line: &&str| senses.contains(&sense(line)) && !wordings.contains(&wording(line));
    changed.iter().any(is_reworded)
}

/// A line's words without what is sure to make no difference: needless quotes, and the unit of a
/// timeout.
fn wording(line: &str) -> Vec<String> {
    if has_keyword(line, "timeout") {
        return plain_words(line);
    }
    let plain = |word| match words::is_interpreted(word) {
        true => format!("interpreted {word}"),
        false => words::unquote(word),
    };
    words::split(line).words.into_iter().map(plain).collect()
}

impl TextEdit {
    fn with_editor<T>(
        &self,
        file: &Document,
        (login, doubts): (Option<&Login>, Option<&Doubts>),
        work: impl FnOnce(&Editor) -> T,
    ) -> T {
        let lifelines = lifelines::needed(file, login).into_iter();
        let lifelines: Vec<Place> = lifelines.map(|(place, _)| place).collect();
        let (old, new, no_doubts) = (self.old.by_id(), self.new.by_id(), Doubts::default());
        let is_others = |name: &&str| {
            let id = SectionId::new("defaults", name);
            !self.is_exclusive && !old.contains_key(&id) && !new.contains_key(&id)
        };
        let others = file.names("defaults").filter(is_others);
        let defaults = self.new.defaults().chain(others).collect();
        work(&Editor {
            edit: self,
            file,
            owner: Owner {
                name: &self.owner,
                is_exclusive: self.is_exclusive,
                lifelines: &lifelines,
            },
            doubts: doubts.unwrap_or(&no_doubts),
            old,
            new,
            defaults,
        })
    }

    /// Whether it has taken over any section of the file, and does not only add new ones.
    pub fn has_adopted_sections(&self) -> bool {
        self.is_exclusive || !self.old.sections.is_empty()
    }

    /// Whether a section that is new in the text has the address of a server that this one had.
    pub fn renames(&self, id: &SectionId) -> bool {
        let old = self.old.by_id();
        let own: HashSet<&str> = old
            .get(id)
            .into_iter()
            .flat_map(|it| it.addresses())
            .collect();
        let new = self
            .new
            .sections
            .iter()
            .filter(|it| !old.contains_key(&it.id));
        new.flat_map(SourceSection::addresses)
            .any(|it| own.contains(it))
    }

    /// The new lines of each section that changes.
    pub(super) fn replacements(
        &self,
        file: &Document,
        login: Option<&Login>,
        doubts: Option<&Doubts>,
    ) -> Result<Vec<(Place, Image)>, EditError> {
        // An `.if` around sections is cut in two by any edit of them, unless they have a host.
        let hosted = drift::with_hosts(file);
        let hosting = hosted.iter().flat_map(|it| LineEdit::between(file, it));
        let hosting = Vec::from_iter(hosting.map(|edit| (edit.place, edit.after)));
        let file = hosted.as_ref().unwrap_or(file);
        let own = self.with_editor(file, (login, doubts), |editor| match &self.part {
            Part::Additions(servers) => editor.additions(servers),
            Part::ConditionalAdditions(servers) => Ok(editor.conditional_additions(servers)),
            Part::Whole | Part::AllButRemovals(_) => editor.all(),
        });
        Ok([hosting, own?].concat())
    }

    /// The sections that it drops, and a file of nothing but the lines that other owners have.
    pub fn dropped_and_others(&self, file: &Document) -> (Vec<SectionId>, Document) {
        self.with_editor(file, (None, None), |editor| {
            let dropped = Vec::from_iter(editor.dropped().map(|section| section.id.clone()));
            let mut others = String::new();
            for section in file.sections().filter(|_| !dropped.is_empty()) {
                let runs = editor.divide(section);
                let is_ours = editor.owns(section) || section.id == global();
                let kept = runs.iter().enumerate();
                let kept = kept.filter(|(at, run)| *at == 0 || !is_ours || !run.is_own);
                others.extend(
                    kept.flat_map(|(_, run)| &run.lines)
                        .flat_map(|it| [*it, "\n"]),
                );
            }
            (dropped, Document::parse(&others))
        })
    }

    /// What it takes from the file that neither text has, in words and without secrets.
    pub fn losses(&self, file: &Document, login: Option<&Login>) -> Vec<String> {
        self.with_editor(file, (login, None), |editor| {
            let dropped = editor.dropped().map(verbatim::id_of);
            let strange = dropped.filter(|id| !editor.old.contains_key(id));
            let mut losses = Vec::from_iter(strange.map(|id| id.to_string()));
            for section in file.sections() {
                let id = verbatim::id_of(section);
                let texts = [&editor.old, &editor.new]
                    .into_iter()
                    .filter_map(|all| all.get(&id));
                let known: HashSet<_> = texts.flat_map(|it| it.texts()).map(sense).collect();
                if known.is_empty() && id != global() {
                    continue;
                }
                let runs = editor.divide(section);
                let own = runs.iter().skip(1).filter(|run| run.is_own);
                let lost = own
                    .filter_map(Run::statement)
                    .filter(|it| !known.contains(&sense(it)));
                losses.extend(lost.map(|line| format!("{id}: {}", secrets::concealed(line))));
            }
            losses
        })
    }
}

impl<'a> Editor<'a> {
    /// Whether the section is this text's, before the edit.
    fn owns(&self, section: &Section) -> bool {
        let id = verbatim::id_of(section);
        let is_taken_over = self.new.contains_key(&id) && retired::is_retired(section);
        self.old.contains_key(&id) || self.owner.takes(section) || is_taken_over
    }

    /// The sections that go.
    fn dropped(&self) -> impl Iterator<Item = &'a Section> {
        self.file.sections().filter(|section| {
            let stays = matches!(section.id.keyword.as_str(), "" | "global")
                || self.new.contains_key(&verbatim::id_of(section))
                || self.owner.is_lifeline(&section.id);
            !stays && self.owns(section)
        })
    }

    fn divide(&self, section: &'a Section) -> Vec<Run<'a>> {
        let id = verbatim::id_of(section);
        let [known, wanted] = [&self.old, &self.new].map(|all| all.get(&id).map(|it| it.texts()));
        let is_left_over = known.is_none() && retired::is_retired(section);
        let owner = Owner {
            is_exclusive: self.owner.is_exclusive || is_left_over,
            ..self.owner
        };
        let (known, wanted) = (known.unwrap_or_default(), wanted.unwrap_or_default());
        owner.divide(&id, &verbatim::read(section), (&known, &wanted))
    }

    fn all(&self) -> Result<Vec<(Place, Image)>, EditError> {
        let mut all = Vec::new();
        for section in &self.edit.new.sections {
            let at_header = |error: EditError| error.in_text(section.cite(section.number()));
            all.extend(self.rewrite(section).map_err(at_header)?);
        }
        if !self.new.contains_key(&global())
            && let Some(section) = self.file.section(&global())
        {
            let runs = self.divide(section);
            if runs.iter().skip(1).any(|run| run.is_own) {
                let lines = weave(&section.id, &["global".to_owned()], &runs);
                all.push((whole(&section.id), self.laid_out(section, &lines, &runs)?));
            }
        }
        for section in self.dropped() {
            all.push((whole(&section.id), self.removal(section)?));
        }
        self.require_no_new_heirs()?;
        let dropped = self.dropped().map(|section| &section.id);
        let removed = dropped.filter(|id| !self.edit.retiring.contains(id));
        let others = self.file.sections().filter(|it| !self.owns(it));
        let texts = (&*self.edit.old, &*self.edit.new);
        inheritance::require_kept_for_others(self.file, texts, others, &removed.collect())?;
        Ok(all)
    }

    /// Whether a guard that stays as a retired line may name this section, such as its `userlist`.
    fn serves_kept_guards(&self, id: &SectionId) -> bool {
        let may_be_kept = |line: &str| {
            has_keyword(line, "acl")
                || guards::is_stop(line)
                || guards::are_served_by(rules::action_of(line))
        };
        let staying = self
            .edit
            .old
            .sections
            .iter()
            .filter(|it| self.new.contains_key(&it.id));
        let mut lines = staying
            .flat_map(SourceSection::texts)
            .filter(|it| it.contains(&id.name));
        self.edit.keeper.is_some()
            && !self.owner.is_exclusive
            && lines.any(|it| may_be_kept(it) && uses::names_section(&words::split(it).words, id))
    }

    /// What is left of a section that is dropped.
    fn removal(&self, section: &'a Section) -> Result<Image, EditError> {
        if self.edit.retiring.contains(&section.id) || self.serves_kept_guards(&section.id) {
            let mut lines = Vec::from_iter(section.lines().map(str::to_owned));
            lines.insert(1, Mark::Retired.comment_line(true));
            return Ok(lines);
        }
        let runs = self.divide(section);
        let others = runs.iter().filter(|run| !run.is_own);
        let others = others.filter_map(Run::statement);
        let named = |line: &str| match (rules::group_of(line), line_id(&section.id.keyword, line)) {
            (Some(group), _) => format!("rule group {group:?}"),
            (None, Some(id)) => format!("{} {:?}", id.keyword, id.name),
            (None, None) => format!("a `{}` line", keyword_of(line)),
        };
        let mut children = Vec::from_iter(others.filter(|it| !Mark::Retired.is_on(it)).map(named));
        children.sort();
        children.dedup();
        match children.is_empty() {
            true => Ok(Image::new()),
            false => Err(EditError::HoldsOthers {
                section: section.id.clone(),
                children,
            }),
        }
    }

    /// The API writes `defaults` above all proxies, so the first one reaches other owners' too.
    fn require_no_new_heirs(&self) -> Result<(), EditError> {
        let has_settings = |it: &SourceSection| it.id.keyword == "defaults" && it.lines.len() > 1;
        if self.file.names("defaults").next().is_some()
            || !self.edit.new.sections.iter().any(has_settings)
        {
            return Ok(());
        }
        let heirs = self.file.sections();
        let heirs = heirs.filter(|section| section.id.is_proxy() && !self.owns(section));
        let hazard = |section: &Section| Hazard {
            section: section.id.clone(),
            problem: Problem::FirstDefaults,
            lines: Vec::new(),
        };
        match Vec::from_iter(heirs.map(hazard)) {
            hazards if hazards.is_empty() => Ok(()),
            hazards => Err(EditError::ChangesMeaning(hazards)),
        }
    }

    /// The section's lines, with the `defaults` named that its proxies inherit from.
    fn wanted_lines(&self, wanted: &SourceSection) -> Result<Image, EditError> {
        let present = verbatim::find(self.file, &wanted.id);
        let current = present.and_then(|section| self.file.defaults_of(section));
        if self.defaults.is_empty() && wanted.unpinned_proxy().is_some() {
            let is_unasked = current.is_some_and(|it| !self.old.contains_key(&it.id));
            let offered = self.file.first_defaults().filter(|_| present.is_none());
            if let Some(lost) = current.or(offered) {
                inheritance::require_dispensable(self.file, wanted, lost, is_unasked)?;
            }
        }
        let current = current.map(|it| it.id.name.as_str());
        let fallback = match (current, self.defaults.as_slice()) {
            (Some(name), staying) if staying.contains(&name) => Some(name),
            (_, [] | [_]) => self.defaults.first().copied(),
            _ if wanted.defaults.is_some() || wanted.unpinned_proxy().is_none() => None,
            (_, several) => {
                let names = several.iter().map(|name| (*name).to_owned());
                return Err(EditError::SeveralDefaults(names.collect()));
            }
        };
        Ok(wanted.pinned_lines(fallback))
    }

    fn rewrite(&self, wanted: &SourceSection) -> Result<Vec<(Place, Image)>, EditError> {
        let (id, lines) = (&wanted.id, self.wanted_lines(wanted)?);
        let Some(section) = verbatim::find(self.file, id) else {
            return self.stored(wanted, None, &weave(id, &lines, &[]), &[]);
        };
        if *id != global() && !self.owns(section) {
            return Err(EditError::Exists(id.clone().into()));
        }
        let mut runs = self.divide(section);
        self.require_room(wanted, &runs)?;
        if let Part::AllButRemovals(leaving) = &self.edit.part {
            let is_leaving = |line| {
                line_id(&id.keyword, line)
                    .is_some_and(|it| leaving.contains(&id.place(Extent::Line(it))))
            };
            for run in &mut runs {
                run.is_own &= !matches!(run.lines.as_slice(), [line] if is_leaving(line));
            }
        }
        let kept = match &self.edit.keeper {
            Some(keeper) if section.id == *id && !self.owner.is_exclusive => {
                succession::keep_guards(&mut runs, &lines, keeper)
            }
            _ => HashMap::new(),
        };
        let own = runs.iter().filter(|run| run.is_own);
        let own: Vec<&str> = own.flat_map(|run| run.lines.clone()).collect();
        let meant = Vec::from_iter(lines.iter().map(String::as_str));
        let current = self.file.defaults_of(section).map(|it| it.id.name.clone());
        let is_as_wanted = (wanted.is_conditional()
            || meant.first().and_then(|it| inherited_by(it)) == current)
            && !retired::is_retired(section)
            && kept.is_empty()
            && verbatim::same_meaning(id, &meant, &own)
            && !self
                .old
                .get(id)
                .is_some_and(|old| has_reworded_line(old, wanted));
        if is_as_wanted {
            return Ok(Vec::new());
        }
        require_same_inheritance(id, &meant, &own, &runs)?;
        let mark = |line: String| kept.get(line.as_str()).cloned().unwrap_or(line);
        let woven = Vec::from_iter(weave(id, &lines, &runs).into_iter().map(mark));
        self.stored(wanted, Some(section), &woven, &runs)
    }

    /// Refuses a line of the text that would take the place of another owner's, or of the API's.
    fn require_room(&self, wanted: &SourceSection, runs: &[Run]) -> Result<(), EditError> {
        let id = &wanted.id;
        let others = runs.iter().filter(|run| !run.is_own);
        let others: Vec<&str> = others.filter_map(Run::statement).collect();
        let taken: HashSet<_> = others
            .iter()
            .filter_map(|it| line_id(&id.keyword, it))
            .collect();
        fn acl_name(line: &str) -> Option<&str> {
            has_keyword(line, "acl").then(|| words::split(line).words.get(1).copied())?
        }
        let mut acls: HashMap<&str, Vec<&str>> = HashMap::new();
        for line in others.iter().filter(|line| !Mark::Retired.is_on(line)) {
            acls.entry(acl_name(line).unwrap_or_default())
                .or_default()
                .push(line);
        }
        let own = runs.iter().filter(|run| run.is_own);
        let own_acls: HashSet<&str> = own
            .filter_map(Run::statement)
            .filter_map(acl_name)
            .collect();
        for line in wanted.lines.iter().filter(|_| !others.is_empty()) {
            let at_line = |error: EditError| error.in_text(wanted.cite(line.number));
            if let Some(name) = line_id(&id.keyword, &line.text).filter(|it| taken.contains(it)) {
                return Err(at_line(EditError::Exists(id.place(Extent::Line(name)))));
            }
            if let Some(name) = acl_name(&line.text).filter(|it| !own_acls.contains(it))
                && let Some(theirs) = acls.get(name)
                && theirs.iter().all(|other| sense(other) != sense(&line.text))
            {
                let group = theirs.iter().find_map(|it| rules::group_of(it));
                return Err(at_line(EditError::AclTaken {
                    place: id.clone().into(),
                    name: name.to_owned(),
                    owner: group.map_or("a line of no group".into(), |it| {
                        format!("the group {it:?}")
                    }),
                }));
            }
        }
        let is_admin = |line: &str| words::split(line).words.contains(&"admin");
        let stored = Vec::from_iter(runs.iter().filter_map(Run::statement));
        if let Some(socket) = ownership::api_socket(&stored).filter(|it| is_admin(it))
            && ownership::same_socket(socket, &wanted.texts()).is_some_and(|it| !is_admin(it))
        {
            return Err(EditError::WeakensSocket);
        }
        Ok(())
    }

    /// The replacements that store `lines`, plainly or in a host, in place of `present`.
    fn stored(
        &self,
        wanted: &SourceSection,
        present: Option<&Section>,
        lines: &[String],
        runs: &[Run],
    ) -> Result<Vec<(Place, Image)>, EditError> {
        let id = &wanted.id;
        let (home, body) = if verbatim::needs_host(id, lines, self.doubts) {
            if let Some(line) = runs
                .iter()
                .filter(|run| !run.is_own)
                .find_map(Run::statement)
            {
                return Err(EditError::unmovable(id, Unmovable(directive_of(line))));
            }
            let defaults = self.defaults.first().copied();
            (
                verbatim::host_of(id),
                verbatim::in_host(id, lines, defaults),
            )
        } else {
            let body = match present {
                Some(section) => self.laid_out(section, lines, runs)?,
                None => {
                    let is_doubted = |line: &str| self.doubts.has(id, line);
                    let image = verbatim::lay_out(id, lines, is_doubted, |_| false);
                    image.map_err(|line| EditError::unmovable(id, line))?
                }
            };
            (id.clone(), body)
        };
        let above = wanted.above.iter().filter(|_| *id != global());
        let above = [String::new()]
            .into_iter()
            .chain(above.map(|it| it.text.clone()));
        let former = present.filter(|section| section.id != home);
        let removal = former.map(|section| (whole(&section.id), Image::new()));
        let image = above.chain(body).collect();
        Ok(removal.into_iter().chain([(whole(&home), image)]).collect())
    }

    /// `lines` as they are stored in `section`. Other owners' lines enter or leave its block only
    /// if they bear a group's mark.
    fn laid_out(
        &self,
        section: &Section,
        lines: &[String],
        runs: &[Run],
    ) -> Result<Image, EditError> {
        let id = verbatim::id_of(section);
        let others = runs.iter().filter(|run| !run.is_own);
        let others = others.flat_map(|run| run.lines.iter().copied());
        let unmarked: HashSet<&str> = others.filter(|it| rules::group_of(it).is_none()).collect();
        let in_block: HashSet<&str> = verbatim::block_lines(section).collect();
        let is_doubted = |line: &str| match unmarked.contains(line) {
            true => in_block.contains(line),
            false => self.doubts.has(&id, line),
        };
        let is_leaving = |line: &str| {
            let place = line_id(&id.keyword, line).map(|it| id.place(Extent::Line(it)));
            matches!((&self.edit.part, place), (Part::AllButRemovals(all), Some(it)) if all.contains(&it))
        };
        let is_fixed =
            |line: &str| unmarked.contains(line) && !in_block.contains(line) && !is_leaving(line);
        verbatim::lay_out(&id, lines, is_doubted, is_fixed)
            .map_err(|it| EditError::unmovable(&id, it))
    }

    /// Adds servers to the branches of an `.if` that the file has, and changes no other line.
    fn conditional_additions(&self, servers: &HashSet<Place>) -> Vec<(Place, Image)> {
        let grown = |wanted: &SourceSection| {
            let home = &verbatim::find(self.file, &wanted.id)?.id;
            let stored = self.file.image(&whole(home));
            let old = server_lines::among(home, stored.iter().map(String::as_str));
            let mut new = server_lines::among(&wanted.id, wanted.texts());
            new.retain(|it| it.is_conditional() && servers.contains(&it.place));
            let mut image = stored.clone();
            let position = |new| Some(old.iter().rfind(|it| it.is_beside(new))?.at + 1);
            let placed = new.iter().filter_map(|it| Some((position(it)?, it.text)));
            let mut placed = Vec::from_iter(placed);
            placed.sort_by_key(|(at, _)| *at);
            for (at, line) in placed.iter().rev() {
                image.insert(*at, format!("  {line}"));
            }
            (!placed.is_empty()).then(|| (whole(home), image))
        };
        self.edit.new.sections.iter().filter_map(grown).collect()
    }

    /// Adds servers where the new text has them, and changes no other line.
    fn additions(&self, servers: &HashSet<Place>) -> Result<Vec<(Place, Image)>, EditError> {
        let (mut all, mark) = (Vec::new(), ownership::pending_mark(self.owner.name));
        let sections: HashSet<&SectionId> = servers.iter().map(|place| &place.section).collect();
        for wanted in self
            .edit
            .new
            .sections
            .iter()
            .filter(|it| sections.contains(&it.id))
        {
            let id = &wanted.id;
            let place_of = |line: &str| Some(id.place(Extent::Line(line_id(&id.keyword, line)?)));
            let is_added = |line: &str| place_of(line).is_some_and(|it| servers.contains(&it));
            let marked = |line: String| match is_added(&line) {
                true => Mark::Pending
                    .put(&line, mark.as_str())
                    .trim_start()
                    .to_owned(),
                false => line,
            };
            let mut lines = Vec::from_iter(self.wanted_lines(wanted)?.into_iter().map(marked));
            let Some(section) = self.file.section(id) else {
                // A new `listen` section opens only once its servers have been seen to be healthy.
                lines.retain(|line| !has_keyword(line, "bind"));
                all.extend(self.stored(wanted, None, &weave(id, &lines, &[]), &[])?);
                continue;
            };
            let mut file = self.file.clone();
            let mut successor = Vec::new();
            for line in lines
                .iter()
                .rev()
                .filter(|line| has_keyword(line, "server"))
            {
                let Some(place) = place_of(line) else {
                    continue;
                };
                if servers.contains(&place) {
                    file.put_above(&place, &[format!("  {line}")], &successor);
                }
                successor = file.image(&place);
            }
            all.push((whole(&section.id), file.image(&whole(id))));
        }
        Ok(all)
    }
}

/// Other owners' servers stand below all of the text's. So a `default-server` line that is meant
/// for the text's later servers would reach theirs too.
fn require_same_inheritance(
    id: &SectionId,
    meant: &[&str],
    own: &[&str],
    runs: &[Run],
) -> Result<(), EditError> {
    let has_late_defaults = |lines: &[&str]| {
        let mut below = lines.iter().skip_while(|line| !has_keyword(line, "server"));
        below.any(|line| has_keyword(line, "default-server"))
    };
    let others = runs
        .iter()
        .filter(|run| !run.is_own)
        .filter_map(Run::statement);
    let mut servers =
        others.filter_map(|line| line_id(&id.keyword, line).filter(|it| it.keyword == "server"));
    match servers.next() {
        Some(server) if has_late_defaults(meant) && !has_late_defaults(own) => {
            Err(EditError::AffectsOthers {
                section: id.clone(),
                problem: format!(
                    "The server {:?} has another owner, and would inherit from the `default-server` line that stands below the text's first server. Write those settings on the servers themselves.",
                    server.name
                ),
            })
        }
        _ => Ok(()),
    }
}
