//! One resource's entry in the agenda, for as long as its change lasts.

use std::collections::{BTreeSet, HashSet};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::board::{Agenda, Backlog, Custody, Forecast, Stage};
use super::item::{Effect, ItemId, Topic};
use super::outlook::Intent;
use crate::catalog::{BIND, FRONTEND};
use crate::config::retired::Keeper;
use crate::config::{Extent, Place, SectionId};

/// Calls that Terraform starts together arrive well within this.
const GATHERING: Duration = Duration::from_millis(50);

/// How long a create whose object exists waits for a destroy that no plan has announced.
const HANDOVER_WAIT: Duration = Duration::from_secs(1);

const POLL: Duration = Duration::from_millis(25);

/// Tells the other changes how far this one has come, and asks how far they have. If it is dropped
/// before [`Ticket::succeed`], its writes count as failed.
pub struct Ticket<'a> {
    agenda: &'a Agenda,
    intent: Intent,
    /// It is a destroy that was never planned as one, as in a forced replacement. The plan shows
    /// its items as wanted, and not as leaving.
    is_unplanned: bool,
    /// The topic in which it was let go without its replacements.
    let_go: OnceLock<Topic>,
    has_begun_rollout: AtomicBool,
    has_finished: AtomicBool,
    /// How many waits of it are under way. Each node may have its own.
    waits: AtomicUsize,
}

/// Counts a change as waiting for others, until it is dropped.
pub struct Waiting<'a>(&'a Ticket<'a>);

impl Waiting<'_> {
    /// Whether every open change has been waiting for `time`. Only one of them is told so.
    pub fn breaks_deadlock(&self, time: Duration) -> bool {
        let mut board = self.0.agenda.board();
        let is_stuck = board.waiting_tickets == board.open_tickets;
        is_stuck && board.last_stir.take_if(|at| at.elapsed() >= time).is_some()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut board = self.0.agenda.board();
        let was_last = self.0.waits.fetch_sub(1, Ordering::Relaxed) == 1;
        board.waiting_tickets = board.waiting_tickets.saturating_sub(was_last.into());
        board.last_stir = Some(Instant::now());
    }
}

impl<'a> Ticket<'a> {
    /// Enters a change that begins now.
    pub fn begin(agenda: &'a Agenda, intent: Intent, is_unplanned: bool) -> Ticket<'a> {
        let ticket = Ticket {
            agenda,
            intent,
            is_unplanned,
            let_go: OnceLock::new(),
            has_begun_rollout: AtomicBool::new(false),
            has_finished: AtomicBool::new(false),
            waits: AtomicUsize::new(0),
        };
        agenda.board().started.get_or_insert_with(Instant::now);
        agenda.board().open_tickets += 1;
        agenda.board().preparing_tickets += 1;
        for effect in &ticket.intent.effects {
            let mut board = agenda.board();
            let (under_way, _) = board.effects.entry(effect.clone()).or_default();
            *under_way += 1;
        }
        ticket.set_stage(Stage::UnderWay);
        ticket
    }

    /// What the resource has, and is to have.
    pub fn intent(&self) -> &Intent {
        &self.intent
    }

    fn set_stage(&self, stage: Stage) {
        let arriving = self.intent.arriving.iter().chain(&self.intent.returning);
        let arriving: HashSet<&ItemId> = arriving.collect();
        let mut board = self.agenda.board();
        for id in &self.intent.wanted {
            // A weight that the plan did not know may turn out to be 0 again.
            let entry = (
                stage,
                arriving.contains(id) || board.planned.returning.contains(id),
            );
            let progress = board.progress.entry(id.topic.clone()).or_default();
            progress.writes.insert(id.name.clone(), entry);
            progress.last_news = Some(Instant::now());
        }
    }

    /// Says that it can do nothing until other changes have come further.
    pub fn begin_wait(&self) -> Waiting<'_> {
        let mut board = self.agenda.board();
        board.waiting_tickets += usize::from(self.waits.fetch_add(1, Ordering::Relaxed) == 0);
        board.last_stir = Some(Instant::now());
        Waiting(self)
    }

    /// Says that its writes are made.
    pub fn succeed(&self) {
        self.set_stage(Stage::Done);
    }

    /// Says that all of it is done, removals too, and gives whether that ends the apply. Of changes
    /// that end together, only one is told so.
    pub fn finish(&self) -> bool {
        self.succeed();
        let mut board = self.agenda.board();
        board.gone.extend(self.intent.leaving.iter().cloned());
        if !self.has_finished.swap(true, Ordering::Relaxed) {
            board.finished_tickets += 1;
            for effect in &self.intent.effects {
                let (under_way, done) = board.effects.entry(effect.clone()).or_default();
                (*under_way, *done) = (under_way.saturating_sub(1), *done + 1);
            }
        }
        board.finished_tickets == board.open_tickets && board.has_made_all()
    }

    /// Says that its writes have failed, or were taken back.
    pub fn fail(&self) {
        self.set_stage(Stage::Failed);
    }

    /// Without the whole plan, the first changes of a run wait a moment for those that Terraform
    /// starts with them.
    pub async fn await_company(&self) {
        let started = {
            let board = self.agenda.board();
            board.started.filter(|_| !board.is_whole)
        };
        if let Some(started) = started {
            tokio::time::sleep_until(started + GATHERING).await;
        }
    }

    /// Gives the leaving items that another resource wants. They must stay on the node, and the
    /// others must be removed.
    pub async fn hand_over(&self) -> HashSet<ItemId> {
        if !self.intent.leaving.is_empty() {
            self.await_company().await;
        }
        let (mut board, mut handed_over) = (self.agenda.board(), HashSet::new());
        // The rename onto a destroyed section is refused while a route still leads there.
        let is_in_doubt = |section: &ItemId| {
            board.is_displaced(section)
                && (board.has_stage(section, Stage::Failed)
                    || !board.backlog(&Effect::reroute(&section.name)).is_empty())
        };
        let may_find_no_owner = self.intent.wanted.is_empty()
            && self.intent.containers.iter().any(|(id, _)| is_in_doubt(id));
        for id in &self.intent.leaving {
            let is_wanted = match self.is_unplanned {
                // A server whose machine is replaced with it must not send requests there
                // meanwhile.
                true if id.topic.is_of_kind("server") && board.planned.rebuilt.contains(id) => {
                    board.seen.arriving.contains(id)
                }
                true => board.any(|it| &it.arriving, id),
                false if board.planned.effects.contains_key(&Effect::enlist(id)) => true,
                false if may_find_no_owner && !board.has_stage(id, Stage::Done) => false,
                false if self.intent.wanted.is_empty() => {
                    let mut names = board
                        .across_rename(id, true)
                        .into_iter()
                        .chain([id.clone()]);
                    names.any(|id| board.any(|it| &it.wanted, &id))
                }
                false => board.any(|it| &it.wanted, id),
            };
            let custody = if is_wanted {
                handed_over.insert(id.clone());
                Custody::HandedOver
            } else {
                Custody::Removing
            };
            board.custody.insert(id.clone(), custody);
        }
        handed_over
    }

    /// This is for a create that has found its object there already. It gives the arriving items
    /// that another resource gives up, once none of them is being removed any more.
    pub async fn claim(&self) -> HashSet<ItemId> {
        let (start, mut claimed) = (Instant::now(), HashSet::new());
        loop {
            let (mut must_wait, is_whole) = (false, self.agenda.board().is_whole);
            for id in &self.intent.arriving {
                let board = self.agenda.board();
                let custody = board.custody.get(id).copied();
                must_wait |= custody == Some(Custody::Removing);
                let former = board.across_rename(id, false);
                let was_destroyed = former.is_some_and(|it| board.any(|all| &all.destroyed, &it));
                let is_given_up = board.any(|it| &it.leaving, id)
                    || board.planned.replaced.contains(id)
                    || board.planned.effects.contains_key(&Effect::release(id));
                if custody.is_some() || was_destroyed || is_given_up {
                    claimed.insert(id.clone());
                }
            }
            let may_yet_come = claimed.is_empty() && !is_whole && start.elapsed() < HANDOVER_WAIT;
            // A removal may be waiting for this very create, so it is told not to.
            self.set_stage(if must_wait {
                Stage::Failed
            } else {
                Stage::UnderWay
            });
            if !must_wait && !may_yet_come {
                return claimed;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The items that this run adds to a topic.
    pub fn additions(&self, topic: &Topic) -> Forecast {
        self.agenda.board().forecast(topic, true)
    }

    /// The name that this run gives to an item, if it renames it.
    pub fn new_name(&self, id: &ItemId) -> Option<String> {
        let board = self.agenda.board();
        let outlooks = [&board.planned, &board.seen].into_iter();
        let mut names = outlooks.filter_map(|it| it.renamed.get(&id.topic)?.get(&id.name));
        names.rfind(|name| !name.is_empty()).cloned()
    }

    /// The item that this run renames to this one.
    pub fn former(&self, id: &ItemId) -> Option<ItemId> {
        self.agenda.board().planned.renamed_from(id)
    }

    /// Whether this run renames a container, and gives its old name to one with other contents.
    /// Without the whole plan, the contents are taken to differ.
    pub fn is_contested(&self, id: &ItemId) -> bool {
        let is_renamed = self.new_name(id).is_some();
        let board = self.agenda.board();
        is_renamed
            && board.any(|it| &it.wanted, id)
            && (!board.is_whole || board.planned.rewrites(id))
    }

    /// Whether all servers of a backend move to another one, those of a third move in, and its
    /// routes change with them, as when two services swap their backends.
    pub fn is_repurposed(&self, backend: &ItemId) -> bool {
        let moves = [
            Effect::servers_move_out(backend),
            Effect::servers_move_in(backend),
        ];
        let topic = Topic::within("server", backend);
        // Two pools may also stay where they are, and exchange their entries.
        let exchanges = || self.agenda.board().planned.exchanges(&topic);
        self.has_effect(&Effect::reroute(&backend.name))
            && (moves.iter().all(|effect| self.has_effect(effect)) || exchanges())
            && self.rewrites(backend)
            && self
                .planned(&topic)
                .iter()
                .all(|name| self.is_added(&topic.item(name)))
    }

    /// Whether this run destroys a container, and renames another with other contents onto it.
    pub fn is_displaced(&self, id: &ItemId) -> bool {
        self.agenda.board().is_displaced(id)
    }

    /// Whether this run hands a destroyed container over, and changes what stands in it.
    pub fn gets_new_contents(&self, id: &ItemId) -> bool {
        let plan = &self.agenda.board().planned;
        plan.destroyed.contains(id) && plan.wanted.contains(id) && plan.rewrites(id)
    }

    /// Whether other things stand under this name after the run than before.
    pub fn rewrites(&self, id: &ItemId) -> bool {
        self.agenda.board().planned.rewrites(id)
    }

    /// Whether the plan has a change with this effect.
    pub fn has_effect(&self, effect: &Effect) -> bool {
        self.agenda.has_effect(effect)
    }

    /// Whether the plan has another change with this effect.
    pub fn others_have(&self, effect: &Effect) -> bool {
        let all = self.agenda.board().planned.effects.get(effect).copied();
        all.unwrap_or_default() > usize::from(self.intent.effects.contains(effect))
    }

    /// The other changes with this effect that the plan showed, and that have not been made.
    pub fn backlog(&self, effect: &Effect) -> Backlog {
        let mut backlog = self.agenda.board().backlog(effect);
        let is_open = !self.has_finished.load(Ordering::Relaxed);
        let own = usize::from(is_open && self.intent.effects.contains(effect));
        backlog.under_way = backlog.under_way.saturating_sub(own);
        backlog
    }

    /// The same for several effects together.
    pub fn backlog_of(&self, effects: &[Effect]) -> Backlog {
        effects.iter().map(|it| self.backlog(it)).sum()
    }

    /// The writes and the removals in these topics that have not been made.
    pub fn unsettled(&self, topics: &[Topic]) -> Backlog {
        let (mut board, mut backlog) = (self.agenda.board(), Backlog::default());
        for topic in topics {
            let writes = board.forecast(topic, false);
            backlog.awaited += writes.awaited + usize::from(writes.failed.is_some());
            backlog.under_way += writes.under_way;
            let leaving = board.planned.leaving.names(topic).map(|it| topic.item(it));
            for id in
                leaving.filter(|id| !board.gone.contains(id) && !board.planned.wanted.contains(id))
            {
                match board.custody.get(&id) {
                    Some(Custody::Removing) => backlog.under_way += 1,
                    _ => backlog.awaited += 1,
                }
            }
        }
        backlog
    }

    /// Whether Terraform has sent the change that writes this item.
    pub fn has_begun(&self, id: &ItemId) -> bool {
        let board = self.agenda.board();
        let progress = board.progress.get(&id.topic);
        progress.is_some_and(|it| it.writes.contains_key(&id.name))
    }

    /// The servers that this run adds to a section, and the name that this has by then. `current`
    /// is its name in the file, which an earlier apply may have given it.
    pub fn new_servers(&self, section: &SectionId, current: &str) -> (SectionId, Forecast) {
        let name = self.new_name(&ItemId::from(&SectionId::new(&section.keyword, current)));
        let name = name.or_else(|| self.new_name(&section.into()));
        let renamed = SectionId::new(&section.keyword, name.as_deref().unwrap_or(current));
        let (former, topic) = (Topic::servers(section), Topic::servers(&renamed));
        let mut board = self.agenda.board();
        let mut forecast = board.forecast_since_rename(&former, &topic, true);
        if self.is_unplanned && !board.is_whole {
            forecast.awaited = 0;
        } else if self.is_unplanned {
            let comes_back = |id: &&ItemId| {
                board.planned.arriving.contains(id)
                    && board.custody.get(*id) == Some(&Custody::Removing)
            };
            let own = self.intent.leaving.iter().filter(comes_back).count();
            forecast.awaited += own;
            forecast.is_blocked = own > 0;
        }
        (renamed, forecast)
    }

    /// Notes how long the servers that it writes to a section may take to pass a health check.
    pub fn allow_for_health(&self, section: &SectionId, time: Duration) {
        let mut board = self.agenda.board();
        let progress = board.progress.entry(Topic::servers(section)).or_default();
        progress.time_for_health = progress.time_for_health.max(Some(time));
    }

    /// The longest such time. It is `None` if this run has written no server to the section.
    pub fn time_for_health(&self, section: &SectionId) -> Option<Duration> {
        let board = self.agenda.board();
        board
            .progress
            .get(&Topic::servers(section))?
            .time_for_health
    }

    /// Whether the plan takes a route from this section and makes or widens another, or finishes an
    /// apply that has taken one.
    pub fn turns_away_from(&self, section: &SectionId) -> bool {
        self.has_turn(section, Ticket::has_effect)
    }

    /// The same, unless all the routes that turn are this resource's own.
    pub fn others_turn_away_from(&self, section: &SectionId) -> bool {
        self.has_turn(section, Ticket::others_have)
    }

    fn has_turn(&self, section: &SectionId, has: fn(&Self, &Effect) -> bool) -> bool {
        let is_unseen = self.agenda.board().unseen_turns.contains(&section.name);
        is_unseen
            || (has(self, &Effect::lost_route(&section.name))
                && (has(self, &Effect::gained_route()) || self.may_pass_requests_on(section)))
    }

    /// Whether the requests of a route that this section loses may go to another backend instead.
    /// If not, its service is being removed.
    pub fn may_pass_requests_on(&self, section: &SectionId) -> bool {
        let is_unseen = self.agenda.board().unseen_turns.contains(&section.name);
        is_unseen || self.has_effect(&Effect::turned_from(&section.name))
    }

    /// Whether a new route to this backend may take requests that another backend gets now. That is
    /// not so if its own routes only pass to another resource.
    pub fn takes_requests_over(&self, backend: &str) -> bool {
        self.has_effect(&Effect::turned_to(backend))
            && !self.others_have(&Effect::lost_route(backend))
    }

    /// The topics in which the plan removes a server, or may vacate a slot.
    pub fn topics_losing_servers(&self) -> HashSet<Topic> {
        let plan = &self.agenda.board().planned;
        let changes = |topic: &&Topic| plan.changing.names(topic).next().is_some();
        let topics = plan
            .leaving
            .topics()
            .chain(plan.spare.topics().filter(changes));
        topics
            .filter(|it| it.is_of_kind("server"))
            .cloned()
            .collect()
    }

    /// Whether this run takes a route from this section, while it leaves the
    /// section no server. The new route may then be what replaces those servers.
    pub fn is_deserted(&self, section: &SectionId) -> bool {
        let has_orphans = self.agenda.board().has_orphans;
        (has_orphans || self.turns_away_from(section)) && self.is_emptied(section)
    }

    /// Whether this run keeps no server in this section, and adds none.
    pub fn is_emptied(&self, section: &SectionId) -> bool {
        let (id, topic) = (ItemId::from(section), Topic::servers(section));
        self.new_name(&id).is_none()
            && !self.is_displaced(&id)
            && !self.is_unplanned
            && !self.adds_to(&topic)
            && self.staying(&topic).is_empty()
    }

    /// Whether this run adds the item, and has not yet made it or failed to.
    pub fn is_still_to_come(&self, id: &ItemId) -> bool {
        let board = self.agenda.board();
        let write = board
            .progress
            .get(&id.topic)
            .and_then(|it| it.writes.get(&id.name));
        board.any(|it| &it.arriving, id) && write.is_none_or(|(stage, _)| *stage == Stage::UnderWay)
    }

    /// The names in a topic whose resources are destroyed, and that no other resource wants.
    pub fn destroyed(&self, topic: &Topic) -> Vec<String> {
        let board = self.agenda.board();
        let names = board.planned.destroyed.names(topic);
        let unwanted = names.filter(|name| !board.any(|it| &it.wanted, &topic.item(name)));
        unwanted.cloned().collect()
    }

    /// The groups in a topic that lose or change rules in this run.
    pub fn shrinking(&self, topic: &Topic) -> Vec<String> {
        let plan = &self.agenda.board().planned;
        let shrinks = |name: &&String| {
            plan.effects
                .contains_key(&Effect::shrink(&topic.item(name)))
        };
        let names = plan.changing.names(topic).chain(plan.leaving.names(topic));
        names.filter(shrinks).cloned().collect()
    }

    /// Whether this is a planned change, in a run that adds any rule or map entry.
    pub fn is_beside_new_decisions(&self) -> bool {
        !self.is_unplanned && self.has_effect(&Effect::new_decision())
    }

    /// Whether the plan has something new that may take the place of the line or group at `place`.
    /// That is one of its kind in the same section, or a new section in the stead of its own, as
    /// when a `for_each` key changes. A server counts only if the new section gets one of its name.
    pub fn has_successor(&self, place: &Place) -> bool {
        let (id, section) = (
            ItemId::from(place),
            ItemId::from(&Place::from(place.section.clone())),
        );
        let mut board = self.agenda.board();
        let planned = &board.planned;
        if !board.is_whole || self.is_unplanned || board.is_displaced(&section) {
            return false;
        }
        let is_dropped = planned.destroyed.contains(&section) && !planned.wanted.contains(&section);
        let is_section_replaced =
            is_dropped && planned.arriving.names(&section.topic).next().is_some();
        // A port may pass to another frontend, and is served by its old one until then.
        let serves_port = place.keyword() == BIND.keyword
            || (is_dropped && place.section.keyword == FRONTEND.keyword);
        if serves_port && planned.effects.contains_key(&Effect::new_bind()) {
            return true;
        }
        if !place.takes_traffic() {
            let topic = board.across_rename(&id, true).unwrap_or(id.clone()).topic;
            let successors = board.forecast_since_rename(&id.topic, &topic, true);
            return is_section_replaced || !successors.is_complete();
        }
        let has_namesake = |name: &String| {
            let new = SectionId::new(&place.section.keyword, name);
            planned
                .arriving
                .contains(&Topic::servers(&new).item(&id.name))
        };
        is_section_replaced && planned.arriving.names(&section.topic).any(has_namesake)
    }

    /// The items of a topic that this run adds or changes.
    pub fn writes(&self, topic: &Topic) -> Forecast {
        self.agenda.board().forecast(topic, false)
    }

    /// Whether this run adds the item.
    pub fn is_added(&self, id: &ItemId) -> bool {
        self.agenda.board().any(|it| &it.arriving, id)
    }

    /// Whether this run makes the item from nothing, and not by renaming another.
    pub fn is_brand_new(&self, id: &ItemId) -> bool {
        self.is_added(id) && self.former(id).is_none()
    }

    /// Whether this run adds anything to a topic.
    pub fn adds_to(&self, topic: &Topic) -> bool {
        let board = self.agenda.board();
        let mut outlooks = [&board.planned, &board.seen].into_iter();
        outlooks
            .any(|it| it.arriving.names(topic).next().is_some() || it.unnamed.contains_key(topic))
    }

    /// The names in a topic that this run keeps or adds, without the spare slots.
    pub fn staying(&self, topic: &Topic) -> BTreeSet<String> {
        if self.is_unplanned {
            return BTreeSet::new();
        }
        let (mut names, board) = (self.planned(topic), self.agenda.board());
        names.retain(|name| !board.any(|it| &it.spare, &topic.item(name)));
        names
    }

    /// The same as the plan shows it: with the spare slots, and where a resource that is replaced
    /// keeps its names.
    pub fn planned(&self, topic: &Topic) -> BTreeSet<String> {
        self.agenda.board().wanted(topic)
    }

    /// The servers of a topic that the plan removes, or whose slots it leaves spare.
    pub fn departing(&self, topic: &Topic) -> BTreeSet<String> {
        let plan = &self.agenda.board().planned;
        let is_dropped = |name: &&String| !plan.wanted.contains(&topic.item(name));
        let dropped = plan.leaving.names(topic).filter(is_dropped);
        dropped.chain(plan.spare.names(topic)).cloned().collect()
    }

    /// Whether any server is being written just now.
    pub fn is_any_server_under_way(&self) -> bool {
        let board = self.agenda.board();
        let servers = board
            .progress
            .iter()
            .filter(|(topic, _)| topic.is_of_kind("server"));
        let mut writes = servers.flat_map(|(_, it)| it.writes.values());
        writes.any(|(stage, _)| *stage == Stage::UnderWay)
    }

    /// An item by which a later plan shows that it is of the same state and provider block. It is
    /// `None` if the plan is not known, or the state is empty.
    pub fn witness(&self) -> Option<ItemId> {
        let board = self.agenda.board();
        let own = self.intent.leaving.first().or(board.recorded.as_ref());
        own.filter(|_| board.is_whole).cloned()
    }

    /// What marks the lines that this run keeps in service until its end.
    pub fn keeper(&self) -> Option<Keeper> {
        self.agenda.board().keeper.clone()
    }

    /// Whether this run's success is what all of these have waited for. That takes their own apply,
    /// or a later one of the same state that leaves no resource out.
    pub fn may_sweep(&self, keepers: &[Keeper]) -> bool {
        let board = self.agenda.board();
        let is_of_this_state = |keeper: &Keeper| {
            board.unfinished_plans.contains(&keeper.plan)
                || board
                    .items()
                    .any(|id| keeper.items.contains(&id.short_digest()))
        };
        keepers.iter().all(|keeper| {
            board.keeper.as_ref() == Some(keeper)
                || (board.planned.is_complete != Some(false) && is_of_this_state(keeper))
        })
    }

    /// Notes that a rollout of it has begun, and gives whether that is known to be the apply's last.
    pub fn begin_rollout(&self) -> bool {
        self.end_preparation();
        self.agenda.board().expects_no_rollout()
    }

    /// Whether the plan has no more changes than Terraform makes at once, unless told otherwise.
    pub fn is_in_short_apply(&self) -> bool {
        const USUAL_PARALLELISM: usize = 10;
        let board = self.agenda.board();
        board.is_whole && board.planned.changes <= USUAL_PARALLELISM
    }

    fn end_preparation(&self) {
        if !self.has_begun_rollout.swap(true, Ordering::Relaxed) {
            let mut board = self.agenda.board();
            board.preparing_tickets = board.preparing_tickets.saturating_sub(1);
        }
    }

    /// Whether the plan is known to have other changes that have not been made.
    pub fn is_followed_by_more(&self) -> bool {
        self.agenda.knows_whole_plan() && !self.agenda.is_finished()
    }

    /// Whether this run removes an item, and no resource takes it over.
    pub fn drops(&self, id: &ItemId) -> bool {
        let board = self.agenda.board();
        board.any(|it| &it.leaving, id) && !board.any(|it| &it.wanted, id)
    }

    /// Whether this run removes the object at `place`.
    pub fn removes(&self, place: &Place) -> bool {
        let (board, id) = (self.agenda.board(), ItemId::from(place));
        board.any(|it| &it.leaving, &id) || board.unowned.contains(&id)
    }

    /// Notes that a section has been renamed, whether or not the plan shows that. What is left
    /// under its old name counts as removed by this run.
    pub fn note_former_name(&self, section: &SectionId) {
        self.agenda.board().unowned.insert(section.into());
    }

    /// Whether this run changes or removes the lines at `place`. It is `None` if the plan is not
    /// known well enough to tell.
    pub fn touches(&self, place: &Place) -> Option<bool> {
        let touches_lines = match place.extent {
            Extent::AllRules => self.changes_rules_of(&place.section),
            _ => {
                self.removes(place) || self.agenda.board().planned.changing.contains(&place.into())
            }
        };
        let is_known = self.agenda.knows_whole_plan() && !self.is_unplanned;
        is_known.then(|| touches_lines || self.removes(&place.section.clone().into()))
    }

    /// Whether the plan changes any rule of a section. An imported group bears no mark until its
    /// first change, so any group may own the rules that have none.
    pub fn changes_rules_of(&self, section: &SectionId) -> bool {
        let board = self.agenda.board();
        let (changing, leaving) = (&board.planned.changing, &board.planned.leaving);
        let has_any = |topic: &Topic| {
            changing
                .names(topic)
                .chain(leaving.names(topic))
                .chain(board.unowned.names(topic))
                .next()
                .is_some()
        };
        let of_text = Effect::shrink(&section.into());
        Topic::rules(section).iter().any(has_any) || board.planned.effects.contains_key(&of_text)
    }

    /// Asks to remove the servers `own` although their replacements have not begun. That is allowed
    /// while half of those stay that were `healthy` when the first removal asked, and half of
    /// `full_size`.
    pub fn ask_to_go(
        &self,
        topic: &Topic,
        own: &[&str],
        healthy: &[&str],
        full_size: usize,
    ) -> bool {
        if self.let_go.get().is_some() {
            // Another node has agreed already.
            return true;
        }
        let mut board = self.agenda.board();
        let progress = board.progress.entry(topic.clone()).or_default();
        let at_first = *progress.healthy_at_first.get_or_insert(healthy.len());
        let own: HashSet<&str> = own.iter().copied().collect();
        let stays = |name: &&&str| !own.contains(**name) && !progress.let_go.contains(**name);
        if 2 * healthy.iter().filter(stays).count() < at_first.max(full_size) {
            return false;
        }
        progress.let_go.extend(own.into_iter().map(str::to_owned));
        progress.still_going += 1;
        self.let_go.set(topic.clone()).is_ok()
    }

    /// Whether a removal that was let go is under way, or has ended less than `time` ago. Terraform
    /// may then be about to start a create in its stead.
    pub fn is_making_room(&self, topic: &Topic, time: Duration) -> bool {
        let board = self.agenda.board();
        board.progress.get(topic).is_some_and(|progress| {
            progress.still_going > 0 || progress.last_gone.is_some_and(|at| at.elapsed() < time)
        })
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.end_preparation();
        let mut board = self.agenda.board();
        board.open_tickets = board.open_tickets.saturating_sub(1);
        board.last_stir = Some(Instant::now());
        let own = usize::from(*self.has_finished.get_mut());
        board.finished_tickets = board.finished_tickets.saturating_sub(own);
        for effect in self.intent.effects.iter().filter(|_| own == 0) {
            let (under_way, _) = board.effects.entry(effect.clone()).or_default();
            *under_way = under_way.saturating_sub(1);
        }
        for id in &self.intent.wanted {
            let writes = board.progress.get_mut(&id.topic).map(|it| &mut it.writes);
            if let Some((stage @ Stage::UnderWay, _)) = writes.and_then(|it| it.get_mut(&id.name)) {
                *stage = Stage::Failed;
            }
        }
        for id in &self.intent.leaving {
            if board.custody.get(id) == Some(&Custody::Removing) {
                board.custody.remove(id);
            }
        }
        if let Some(progress) = self.let_go.get().and_then(|it| board.progress.get_mut(it)) {
            progress.still_going = progress.still_going.saturating_sub(1);
            progress.last_gone = Some(Instant::now());
        }
    }
}
