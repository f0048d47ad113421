//! The state that all changes of one run share.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::item::{Effect, ItemId, ItemSet, Topic};
use super::outlook::{Intent, Origin, Outlook};
use crate::config::SectionId;
use crate::config::retired::Keeper;

/// What the plan showed, and how far each change has come.
#[derive(Default)]
pub struct Agenda(Mutex<Board>);

/// How far the write of one item has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    UnderWay,
    Done,
    Failed,
}

/// What has become of an item that its resource no longer wants.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Custody {
    /// It is on its way out of the node.
    Removing,
    /// It stays, for another resource that wants it.
    HandedOver,
}

/// The writes and removals of one topic.
#[derive(Default)]
pub(super) struct Progress {
    /// Each item's stage, and whether it is new to its resource.
    pub writes: BTreeMap<String, (Stage, bool)>,
    /// When a write last began or ended, or else when somebody first waited for one.
    pub last_news: Option<Instant>,
    /// How many servers were healthy when the first went without its replacement.
    pub healthy_at_first: Option<usize>,
    /// The servers that were let go without their replacements.
    pub let_go: HashSet<String>,
    /// How many of those removals have not ended.
    pub still_going: usize,
    /// When the last of them ended.
    pub last_gone: Option<Instant>,
    /// How long the written servers may take to pass a health check.
    pub time_for_health: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Board {
    /// What earlier processes have told of the plan.
    pub planned: Outlook,
    /// Whether `planned` is the whole plan, and not only excerpts.
    pub is_whole: bool,
    /// What this process has been asked to plan.
    pub seen: Outlook,
    /// Any one item that `planned` shows the state to have.
    pub recorded: Option<ItemId>,
    /// What marks the lines that this apply keeps until its end, if the whole plan is known.
    pub keeper: Option<Keeper>,
    /// The names of the plans whose applies have begun in this directory, and not succeeded.
    pub unfinished_plans: Vec<String>,
    pub started: Option<Instant>,
    pub progress: HashMap<Topic, Progress>,
    pub custody: HashMap<ItemId, Custody>,
    /// The leaving items of the changes that have succeeded.
    pub gone: HashSet<ItemId>,
    /// How many changes with each effect are under way, and how many have succeeded.
    pub effects: HashMap<Effect, (usize, usize)>,
    /// How many changes have been made with their routes withheld.
    pub withheld_changes: usize,
    /// How far the opening of those routes has come, if it is under way or has failed.
    pub opening: Option<Stage>,
    /// What this run removes although no resource gives it up: the old names of renamed sections,
    /// and what a killed apply has left.
    pub unowned: ItemSet,
    /// A killed apply has left something, which may be a route to any backend.
    pub has_orphans: bool,
    /// The backends whose routes turn although the plan does not show it, as when an unfinished
    /// apply has destroyed a route's resource and kept the route in service.
    pub unseen_turns: HashSet<String>,
    /// An unfinished apply has left a way in, or something that may be one, which this apply removes at
    /// its end.
    pub has_unseen_closure: bool,
    pub open_tickets: usize,
    /// How many of those are of changes that are done.
    pub finished_tickets: usize,
    /// How many are waiting for others.
    pub waiting_tickets: usize,
    /// When one last ended, or began or ceased to wait.
    pub last_stir: Option<Instant>,
    /// How many have not begun a rollout yet.
    pub preparing_tickets: usize,
    /// The sections that stay closed, or unsorted, until all their rules have come.
    pub held: Vec<SectionId>,
}

/// What is still to come in one topic, and what has come.
#[derive(Debug)]
pub struct Forecast {
    /// How many writes the plan showed that have not begun.
    pub awaited: usize,
    /// How many have begun and not ended.
    pub under_way: usize,
    /// The names of those that were made.
    pub done: Vec<String>,
    /// The name of one that failed.
    pub failed: Option<String>,
    /// Since when none has begun or ended.
    pub stalled_since: Instant,
    /// One of them can begin only after the change that asks has ended.
    pub is_blocked: bool,
}

/// How many of some planned changes have not been made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    /// These have not begun, or have failed.
    pub awaited: usize,
    /// These have begun and not ended.
    pub under_way: usize,
}

impl Backlog {
    /// Whether all have been made.
    pub fn is_empty(self) -> bool {
        self == Backlog::default()
    }
}

impl std::iter::Sum for Backlog {
    fn sum<I: Iterator<Item = Backlog>>(all: I) -> Backlog {
        all.fold(Backlog::default(), |sum, it| Backlog {
            awaited: sum.awaited + it.awaited,
            under_way: sum.under_way + it.under_way,
        })
    }
}

impl Forecast {
    /// Whether no write was planned, and none has begun.
    pub fn is_empty(&self) -> bool {
        self.is_complete() && self.done.is_empty()
    }

    /// Whether every write has been made.
    pub fn is_complete(&self) -> bool {
        self.awaited + self.under_way == 0 && self.failed.is_none()
    }
}

impl Board {
    fn outlooks(&self) -> [&Outlook; 2] {
        [&self.planned, &self.seen]
    }

    /// Every item that the plan is known to have, before or after.
    pub fn items(&self) -> impl Iterator<Item = ItemId> {
        let sets = self.outlooks().into_iter();
        let sets = sets.flat_map(|it| [&it.wanted, &it.leaving, &it.replaced]);
        sets.flat_map(ItemSet::iter)
            .map(|(topic, name)| topic.item(name))
    }

    pub fn any(&self, set: fn(&Outlook) -> &ItemSet, id: &ItemId) -> bool {
        self.outlooks().iter().any(|it| set(it).contains(id))
    }

    /// With `only_new`, it is about the items that are added or return to service. One that
    /// merely passes from one resource to another, or is made again after its own destroy, replaces
    /// nothing.
    pub fn forecast(&mut self, topic: &Topic, only_new: bool) -> Forecast {
        self.forecast_since_rename(topic, topic, only_new)
    }

    /// The same, where the items stood in the topic `former` before their section was renamed.
    pub fn forecast_since_rename(
        &mut self,
        former: &Topic,
        topic: &Topic,
        only_new: bool,
    ) -> Forecast {
        let progress = self.progress.entry(topic.clone()).or_default();
        let stalled_since = *progress.last_news.get_or_insert_with(Instant::now);
        let counts = |name: &&String| {
            let id = former.item(name);
            !only_new || !(self.custody.contains_key(&id) || self.any(|it| &it.leaving, &id))
        };
        let expected = self.outlooks().map(|outlook| {
            let named = match only_new {
                true => &outlook.arriving,
                false => &outlook.changing,
            };
            let unnamed = outlook.unnamed.get(topic).copied().unwrap_or_default();
            let returning = outlook.returning.names(topic).filter(|_| only_new);
            named.names(topic).chain(returning).filter(counts).count() + unnamed
        });
        let writes = self
            .progress
            .get(topic)
            .into_iter()
            .flat_map(|it| &it.writes);
        let begun: Vec<(&String, Stage)> = writes
            .filter(|(name, (_, is_new))| (*is_new || !only_new) && counts(name))
            .map(|(name, (stage, _))| (name, *stage))
            .collect();
        let at = |wanted: Stage| {
            let matching = begun.iter().filter(move |(_, stage)| *stage == wanted);
            matching.map(|(name, _)| (*name).clone())
        };
        let most_expected = expected.into_iter().max().unwrap_or_default();
        Forecast {
            awaited: most_expected.saturating_sub(begun.len()),
            under_way: at(Stage::UnderWay).count(),
            done: at(Stage::Done).collect(),
            failed: at(Stage::Failed).next(),
            stalled_since,
            is_blocked: false,
        }
    }

    pub fn has_stage(&self, id: &ItemId, stage: Stage) -> bool {
        let write = self
            .progress
            .get(&id.topic)
            .and_then(|it| it.writes.get(&id.name));
        write.is_some_and(|(reached, _)| *reached == stage)
    }

    /// Whether the whole plan is known, and no rollout will begin beside those that have.
    pub fn expects_no_rollout(&mut self) -> bool {
        let plan = &self.planned;
        // A move and a handover take a second rollout, which can share the reload of another change.
        let takes_one_each =
            plan.changing.is_empty() || (plan.leaving.is_empty() && plan.replaced.is_empty());
        if !self.is_whole
            || self.preparing_tickets > 0
            || !self.held.is_empty()
            || !(takes_one_each || self.open_tickets == 1)
        {
            return false;
        }
        let is_written = |(topic, name): (&Topic, &String)| {
            let progress = self.progress.get(topic);
            progress.is_some_and(|it| it.writes.contains_key(name))
        };
        let is_given_up = |(topic, name): (&Topic, &String)| {
            let id = topic.item(name);
            self.custody.contains_key(&id) || self.gone.contains(&id)
        };
        let has_begun = |it: &Outlook| {
            it.changing.iter().all(is_written) && it.destroyed.iter().all(is_given_up)
        };
        let unnamed = Vec::from_iter(plan.unnamed.keys().cloned());
        self.outlooks().into_iter().all(has_begun)
            && unnamed
                .iter()
                .all(|topic| self.forecast(topic, false).awaited == 0)
    }

    /// Whether every change that is known of has been made, or has turned out to be none once its
    /// unknown values were known.
    pub fn has_made_all(&self) -> bool {
        let is_done = |(topic, name): (&Topic, &String)| {
            let id = topic.item(name);
            self.has_stage(&id, Stage::Done)
                || (self.seen.wanted.contains(&id) && !self.seen.changing.contains(&id))
        };
        let is_gone = |(topic, name): (&Topic, &String)| self.gone.contains(&topic.item(name));
        let mut outlooks = self.outlooks().into_iter();
        outlooks.all(|it| it.changing.iter().all(is_done) && it.destroyed.iter().all(is_gone))
    }

    /// The planned changes with this effect that have not been made.
    pub fn backlog(&self, effect: &Effect) -> Backlog {
        let planned = self.planned.effects.get(effect).copied();
        let (under_way, done) = self.effects.get(effect).copied().unwrap_or_default();
        let is_withheld = self.withheld_changes > 0 && Effect::of_open_routes().contains(effect);
        let is_opening = self.opening == Some(Stage::UnderWay);
        let not_begun = planned.unwrap_or_default().saturating_sub(under_way + done);
        Backlog {
            awaited: not_begun + usize::from(is_withheld && !is_opening),
            under_way: under_way + usize::from(is_withheld && is_opening),
        }
    }

    /// Whether the plan destroys a container, and renames another with other contents onto it.
    pub fn is_displaced(&self, id: &ItemId) -> bool {
        let plan = &self.planned;
        plan.destroyed.contains(id) && plan.renamed_from(id).is_some() && plan.rewrites(id)
    }

    /// What a line is called after (`is_forward`) or before this run renames its section.
    pub fn across_rename(&self, id: &ItemId, is_forward: bool) -> Option<ItemId> {
        let kinds = self.outlooks().into_iter().flat_map(|it| &it.renamed);
        let mut renames =
            kinds.flat_map(|(kind, names)| names.iter().map(move |pair| (kind, pair)));
        renames.find_map(|(kind, (old, new))| {
            let (from, to) = if is_forward { (old, new) } else { (new, old) };
            Some(
                id.topic
                    .moved(&kind.item(from), &kind.item(to))?
                    .item(&id.name),
            )
        })
    }

    /// The names in `topic` that the plan keeps or adds.
    pub fn wanted(&self, topic: &Topic) -> BTreeSet<String> {
        let outlooks = self.outlooks().into_iter();
        let names = outlooks.flat_map(|outlook| outlook.wanted.names(topic));
        names.cloned().collect()
    }
}

impl Agenda {
    /// The agenda of a process that has planned and changed nothing yet.
    pub fn new() -> Agenda {
        let agenda = Agenda::default();
        agenda.board().seen.plan = fastrand::u64(..);
        agenda
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes what Terraform has asked this process to plan.
    pub fn note_plan(&self, intent: &Intent, origin: Origin) {
        self.board().seen.note(intent, origin);
    }

    /// Notes the items that a refresh has found for one resource.
    pub fn note_read(&self, items: Vec<ItemId>) {
        self.board().seen.note_read(items);
    }

    /// Notes that a refresh has found nothing to destroy. Some releases of Terraform plan a destroy
    /// before its refresh, and then never send it. The apply would wait for it to the end.
    pub fn retract_destroy(&self, intent: &Intent) {
        self.board().seen.retract_destroy(intent);
    }

    /// Gives `read` all that this process has been asked to plan.
    pub fn with_seen<T>(&self, read: impl FnOnce(&Outlook) -> T) -> T {
        read(&self.board().seen)
    }

    /// Notes whether Terraform has asked this process to plan every resource, if that is known.
    pub fn note_scope(&self, is_complete: Option<bool>) {
        self.board().seen.is_complete = is_complete;
    }

    /// Every item that the state has or the plan adds. It is `None` if the plan may lack some.
    pub fn all_items(&self) -> Option<HashSet<ItemId>> {
        let board = self.board();
        (board.planned.is_complete == Some(true)).then(|| board.items().collect())
    }

    /// Notes items that no resource has, and that this run removes at its end.
    pub fn note_orphans(&self, ids: impl IntoIterator<Item = ItemId>) {
        let mut board = self.board();
        for id in ids {
            (board.has_orphans, board.has_unseen_closure) = (true, true);
            board.unowned.insert(id);
        }
    }

    /// Notes a backend whose routes turn although the plan does not show it.
    pub fn note_unseen_turn(&self, backend: &str) {
        self.board().unseen_turns.insert(backend.to_owned());
    }

    /// Notes that the apply closes a way in although its plan does not show it.
    pub fn note_unseen_closure(&self) {
        self.board().has_unseen_closure = true;
    }

    /// Whether that has been noted.
    pub fn has_unseen_closure(&self) -> bool {
        self.board().has_unseen_closure
    }

    /// Takes the whole plan, as the process that made it saw it, and the names of the earlier ones
    /// whose applies have not succeeded.
    pub fn learn_whole_plan(&self, outlook: Outlook, unfinished_plans: Vec<String>) {
        let mut board = self.board();
        board.unfinished_plans = unfinished_plans;
        board.keeper = Some(outlook.keeper());
        board.recorded = outlook.first_recorded();
        (board.planned, board.is_whole) = (outlook, true);
    }

    /// Takes the excerpt that a destroy has brought along. If it is from another plan than the
    /// whole one, that one is not the plan that is being applied.
    pub fn learn_excerpt(&self, excerpt: &Outlook) {
        let mut board = self.board();
        if excerpt.plan == board.seen.plan {
            // With `create_before_destroy`, the old object's destroy is planned in mid-apply.
            return;
        }
        if board.is_whole && board.planned.plan != excerpt.plan {
            (board.planned, board.is_whole) = (Outlook::default(), false);
        }
        if !board.is_whole {
            board.planned.merge(excerpt);
        }
    }

    /// Whether the whole plan is known.
    pub fn knows_whole_plan(&self) -> bool {
        self.board().is_whole
    }

    /// Whether every change that is known of has been made, and no other than the caller's is open.
    pub fn is_finished(&self) -> bool {
        let board = self.board();
        board.open_tickets <= 1 && board.has_made_all()
    }

    /// Whether the plan has a change with this effect.
    pub fn has_effect(&self, effect: &Effect) -> bool {
        self.board().planned.effects.contains_key(effect)
    }

    /// Notes a change whose routes are withheld. Whatever waits for new routes goes on waiting.
    pub fn note_withheld_change(&self) {
        self.board().withheld_changes += 1;
    }

    /// How many such changes there are whose routes have not been opened.
    pub fn withheld_changes(&self) -> usize {
        self.board().withheld_changes
    }

    /// Notes that those routes are being opened, and gives that number. It is `None` if that has
    /// failed before, after which they stay closed.
    pub fn begin_opening(&self) -> Option<usize> {
        let mut board = self.board();
        let stage = *board.opening.get_or_insert(Stage::UnderWay);
        (stage == Stage::UnderWay).then_some(board.withheld_changes)
    }

    /// Notes that the routes of so many changes have been opened, or else that this has failed.
    pub fn end_opening(&self, opened: Option<usize>) {
        let mut board = self.board();
        board.withheld_changes = board
            .withheld_changes
            .saturating_sub(opened.unwrap_or_default());
        board.opening = opened.is_none().then_some(Stage::Failed);
    }

    /// Notes that a section stays closed, or unsorted, until all its rules have come.
    pub fn hold(&self, section: SectionId) {
        self.board().held.push(section);
    }

    /// Gives the held sections whose rules have all come, each only once.
    pub fn take_ready_sections(&self) -> Vec<SectionId> {
        let mut board = self.board();
        let mut held = std::mem::take(&mut board.held);
        let is_ready = |section: &mut SectionId| {
            let mut topics = Topic::rules(section).into_iter();
            topics.all(|topic| board.forecast(&topic, false).is_complete())
        };
        let ready = held.extract_if(.., is_ready).collect();
        board.held = held;
        ready
    }
}
