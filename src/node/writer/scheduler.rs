//! Decides when to commit, when to reload and when to answer.
//!
//! Terraform never says which change is its last, nor how many it runs at once. The plan's note
//! tells the first, if there is one. Otherwise the scheduler watches the pace at which operations
//! begin.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::committer::Committer;
use super::job::Job;
use crate::node::error::Error;
use crate::node::operation::{Message, OperationId, Urgency, Verdict};

/// Calls that Terraform starts together arrive well within this.
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// The longest that the apply's last answer is held, or that a reload is put off for operations
/// that only wait.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// The same where operations may only be waiting for a slower node, so that this one is not
/// reloaded for each group.
const LONGEST_WAIT_FOR_OTHER_NODES: Duration = Duration::from_secs(10);

/// Starts a node's writer, and gives the channel that operations reach it through.
pub fn spawn(committer: Committer, is_one_of_several: bool) -> mpsc::UnboundedSender<Message> {
    let (sender, inbox) = mpsc::unbounded_channel();
    let scheduler = Scheduler {
        committer,
        is_one_of_several,
        has_read_ahead: false,
        has_all: false,
        is_short_apply: false,
        queue: Vec::new(),
        waiting: Vec::new(),
        held: None,
        open: 0,
        most_open: 0,
        last_event: Instant::now(),
        commit_time: Duration::ZERO,
        slowest_arrival: Duration::ZERO,
        pace: Duration::ZERO,
        last_begin: None,
        slots_were_full: false,
    };
    tokio::spawn(scheduler.run(inbox));
    sender
}

struct Scheduler {
    committer: Committer,
    is_one_of_several: bool,
    has_read_ahead: bool,
    /// Every change of the plan is known to have begun.
    has_all: bool,
    is_short_apply: bool,
    queue: Vec<Job>,
    /// Operations that cannot go on until everything is live.
    waiting: Vec<(OperationId, oneshot::Sender<Result<(), Error>>)>,
    /// Terraform never says which change is its last, so the one that may be waits here for the
    /// reload.
    held: Option<(OperationId, oneshot::Sender<Verdict>)>,
    open: usize,
    /// The best guess at `-parallelism`.
    most_open: usize,
    last_event: Instant,
    commit_time: Duration,
    /// The longest that Terraform has taken to start its next change. It grows with a local state.
    slowest_arrival: Duration,
    /// The usual time between two changes while Terraform has slots free.
    pace: Duration,
    /// When the last change began, unless it took the last slot.
    last_begin: Option<Instant>,
    /// The last group was a large one, so Terraform may well have more.
    slots_were_full: bool,
}

impl Scheduler {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        loop {
            let gap = self.gap();
            tokio::select! {
                biased;
                message = inbox.recv() => match message {
                    Some(message) => self.receive(message).await,
                    None => return,
                },
                // The first read of the file fits into the wait for more changes.
                () = std::future::ready(()), if self.expects_commit() && !self.has_read_ahead => {
                    self.has_read_ahead = true;
                    let reloads_soon = self.has_all || self.is_short_apply;
                    let has_trial = |job: &Job| job.text().is_some() || (reloads_soon && job.edits_rules());
                    if self.queue.iter().any(has_trial) {
                        self.committer.activator.publisher.expect_rendering();
                    }
                    let may_reload = !self.queue.iter().all(Job::may_run_at_runtime);
                    self.committer.read_ahead(may_reload, reloads_soon).await;
                }
                () = tokio::time::sleep_until(self.last_event + gap.unwrap_or_default()), if gap.is_some() => {
                    self.act().await;
                    self.last_event = Instant::now();
                }
            }
        }
    }

    /// A follower's changes are still on the canary when they begin.
    fn expects_commit(&self) -> bool {
        !self.queue.is_empty() || (self.open > 0 && self.is_one_of_several)
    }

    /// How long after the last event to act, if there is anything to do.
    fn gap(&self) -> Option<Duration> {
        let everyone_waits = self.queue.len() + self.waiting.len() >= self.open;
        if !self.queue.is_empty() || !self.waiting.is_empty() {
            let all_slots_taken =
                self.most_open > 1 && self.open == self.most_open && !self.commit_time.is_zero();
            // Waiting for a fuller group pays as long as it takes less than the commit that it
            // saves.
            Some(match (everyone_waits, all_slots_taken) {
                (true, true) => Duration::ZERO,
                (true, _) if self.has_all => Duration::ZERO,
                _ if self.can_overlap() => Duration::ZERO,
                _ if self.can_hurry() => SHORTEST_GAP / 5,
                _ if self.most_open == 1 => SHORTEST_GAP,
                _ => (2 * self.slowest_arrival)
                    .min(self.commit_time)
                    .clamp(SHORTEST_GAP, LONGEST_GAP),
            })
        } else if self
            .held
            .as_ref()
            .is_some_and(|(_, reply)| reply.is_closed())
        {
            // Nobody waits for this answer, so the next change can have all the time it needs.
            Some(LONGEST_HOLD)
        } else if self.held.is_some() && self.has_all {
            Some(Duration::ZERO)
        } else if self.held.is_some() {
            let expected = if self.slots_were_full {
                2 * SHORTEST_GAP + 4 * self.slowest_arrival
            } else {
                SHORTEST_GAP + 2 * self.slowest_arrival
            };
            Some(expected.min(LONGEST_HOLD))
        } else {
            let idle = if self.is_one_of_several {
                LONGEST_WAIT_FOR_OTHER_NODES
            } else {
                LONGEST_HOLD
            };
            self.committer.ledger.needs_reload().then_some(idle)
        }
    }

    /// With a large local state Terraform is as slow as a commit, and idles while all its slots
    /// wait for one. Committing when it has one commit's worth of work left lets both run at once.
    fn can_overlap(&self) -> bool {
        let work = |slots: usize| {
            self.pace
                .saturating_mul(slots.try_into().unwrap_or(u32::MAX))
        };
        let half = self.most_open / 2;
        // Twice the commits must cost less than the waiting that they save.
        let pays =
            half > 1 && !self.commit_time.is_zero() && 3 * work(half) >= 2 * self.commit_time;
        pays && self.queue.len() >= half && work(self.most_open - self.open) <= self.commit_time
    }

    /// A lone change that should need no reload risks only one more commit if others turn out to
    /// follow.
    fn can_hurry(&self) -> bool {
        self.most_open == 1
            && self.waiting.is_empty()
            && self.queue.iter().all(Job::may_run_at_runtime)
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Begin(at) => {
                let wait = self.last_event.elapsed();
                if self.most_open > 0 && wait < LONGEST_HOLD {
                    self.slowest_arrival = self.slowest_arrival.max(wait);
                }
                self.has_all = false;
                self.open += 1;
                self.most_open = self.most_open.max(self.open);
                if let Some(gap) = self
                    .last_begin
                    .map(|last| at - last)
                    .filter(|gap| *gap < LONGEST_GAP)
                {
                    self.pace = (self.pace * 15 + gap) / 16;
                }
                self.last_begin = (self.open < self.most_open).then_some(at);
                // The newcomer can be held instead, and this frees a slot.
                self.release();
            }
            Message::Commit(submission) => self.queue.push(Job::new(*submission)),
            Message::AwaitLive(id, reply) if self.committer.ledger.needs_reload() => {
                self.waiting.push((id, reply))
            }
            Message::AwaitLive(id, reply) => drop(reply.send(self.committer.ledger.fate_of(id))),
            Message::Last => self.has_all = true,
            Message::ShortApply => self.is_short_apply = true,
            Message::Leaving(servers) => self.committer.activator.expect_removal(servers),
            Message::RequireReload => {
                self.committer.activator.may_have_queued_by_storage = true;
                self.committer.ledger.require_reload();
            }
            Message::ExpectQueuedReload(reply) => {
                if self.committer.activator.expect_queued_reload().await {
                    self.committer.ledger.require_reload();
                }
                let _ = reply.send(());
            }
            Message::Recheck(servers, was_cut_off) => {
                self.committer.activator.recheck(servers, was_cut_off);
                self.committer.ledger.require_reload();
            }
            Message::End(id, reply) => {
                self.open = self.open.saturating_sub(1);
                self.held = Some((id, reply));
                if self.open > 0 || !self.committer.ledger.needs_reload() {
                    self.release();
                }
            }
        }
        self.last_event = Instant::now();
    }

    fn release(&mut self) {
        if let Some((id, reply)) = self.held.take() {
            let _ = reply.send(self.committer.ledger.verdict(id));
        }
    }

    async fn act(&mut self) {
        if self.queue.is_empty() {
            self.committer.reload().await;
        } else {
            let alone = self.most_open == 1 && !self.can_hurry();
            let jobs = std::mem::take(&mut self.queue);
            // When nothing else can come before the reload, it rides on this commit and saves
            // another.
            let everyone_waits = jobs.len() + self.waiting.len() >= self.open;
            let urgent = !self.waiting.is_empty()
                || jobs.iter().any(|job| job.urgency != Urgency::Eventually);
            let reload_now = everyone_waits && (urgent || alone || self.has_all);
            self.slots_were_full = 2 * self.open >= self.most_open;
            let start = Instant::now();
            self.committer.commit(jobs, reload_now).await;
            self.commit_time = start.elapsed().max(Duration::from_micros(1));
        }
        for warning in std::mem::take(&mut self.committer.activator.warnings) {
            self.committer.ledger.warn(warning);
        }
        if !self.committer.ledger.needs_reload() {
            for (id, reply) in self.waiting.drain(..) {
                let _ = reply.send(self.committer.ledger.fate_of(id));
            }
            self.release();
        }
    }
}
