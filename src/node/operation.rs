//! One resource's create, update or destroy, and the messages that it exchanges with the writer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::error::{Error, Warning};
use super::reads::ConfigReader;
use crate::config::edit::{Change, LineEdit};
use crate::config::servers::ServerId;
use crate::config::withheld::opened;
use crate::config::{Header, rules};

pub type OperationId = u64;

/// How soon committed changes must be in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// By the end of the apply.
    Eventually,
    /// Before the operation can take its next step.
    Live,
    /// The same, and with health results that are about a server's new address. Only a reload
    /// clears the old ones.
    Rechecked,
}

/// What the writer is asked to commit, together or not at all.
pub enum Work {
    Changes(Vec<Change>),
    /// These edits undo earlier ones. Each is made only if nobody has changed its lines since.
    Undo(Vec<LineEdit>),
}

/// A request for a commit.
pub struct Submission {
    pub operation: OperationId,
    pub work: Work,
    pub urgency: Urgency,
    /// The node whose order of lines is followed.
    pub model: Option<Arc<ConfigReader>>,
    pub reply: oneshot::Sender<Result<Receipt, Error>>,
}

/// What an operation tells the writer.
pub enum Message {
    /// It has begun at this time. The writer may read the message only after a commit.
    Begin(Instant),
    Commit(Box<Submission>),
    AwaitLive(OperationId, oneshot::Sender<Result<(), Error>>),
    /// No other operation will begin, so none is waited for.
    Last,
    /// The apply has so few changes that its reload will come soon.
    ShortApply,
    RequireReload,
    /// These servers are going to be removed.
    Leaving(Vec<ServerId>),
    /// These servers are to be read back after the next reload. The flag says that a write to them
    /// was cut off.
    Recheck(Vec<ServerId>, bool),
    ExpectQueuedReload(oneshot::Sender<()>),
    End(OperationId, oneshot::Sender<Verdict>),
}

/// What the health of a server says once it has a new address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// Its next result can be told from those for the old address.
    CheckedAfresh,
    /// It goes on showing the old address's result until its next check, which comes within this
    /// time.
    ShowsOldResult(Duration),
}

/// What a commit changed.
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    pub(super) edits: Vec<LineEdit>,
    /// It took effect through the runtime socket. A removed server then still runs, with weight 0.
    pub(super) at_runtime: bool,
    /// The file has `on-marked-down shutdown-sessions`, under which maintenance cuts requests off.
    pub(super) maintenance_kills: bool,
    /// The healthy servers of backends with traffic that the commit has given a new address.
    pub(super) moves: Arc<BTreeMap<ServerId, Move>>,
}

/// How an operation ended.
#[derive(Debug, Default)]
pub struct Verdict {
    /// A failed reload took this operation's own changes out again.
    pub undone: Option<Error>,
    /// The apply must fail for another reason, and this operation is the last that can say so.
    pub failure: Option<Error>,
    /// What went ahead without a guarantee.
    pub warnings: Vec<Warning>,
}

/// While one is open, the writer knows that the apply is not over. Each ends with
/// [`Operation::finish`].
pub struct Operation {
    id: OperationId,
    writer: mpsc::UnboundedSender<Message>,
    model: Option<Arc<ConfigReader>>,
    warnings: Vec<Warning>,
    is_finished: bool,
}

impl Receipt {
    /// Adds what a later commit of the same operation has changed.
    pub fn absorb(&mut self, later: Receipt) {
        self.at_runtime = later.at_runtime && (self.at_runtime || self.edits.is_empty());
        self.maintenance_kills |= later.maintenance_kills;
        self.edits.extend(later.edits);
    }

    /// The lines that a group of rules has now, or once its withheld routes are open.
    /// `None` if no rule changed.
    pub fn rules_of(&self, group: &str) -> Option<Vec<String>> {
        let section = &self.edits.first()?.place.section;
        let edits = self.edits.iter().filter(|it| it.place.section == *section);
        let lines = edits.flat_map(|it| &it.after).map(|line| opened(line));
        Some(rules::marked(&Vec::from_iter(lines), group))
    }

    /// What was done to each server that takes traffic.
    pub(super) fn server_edits(&self) -> Vec<LineEdit> {
        self.edits.iter().flat_map(LineEdit::server_edits).collect()
    }

    /// Whether a server's line was removed.
    pub(super) fn removes_server(&self) -> bool {
        let removes = |edit: &LineEdit| edit.place.takes_traffic() && edit.after.is_empty();
        self.edits.iter().any(removes)
    }

    /// The `defaults` section that a newly written section inherits from.
    pub fn inherits(&self) -> Option<String> {
        let section = self.edits.iter().find(|edit| !edit.place.is_child())?;
        Header::parse(section.after.first()?)?
            .from
            .map(str::to_owned)
    }
}

impl Operation {
    pub(super) fn begin(writer: mpsc::UnboundedSender<Message>) -> Operation {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // If the writer is gone, the first request says so.
        let _ = writer.send(Message::Begin(Instant::now()));
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Operation {
            id,
            writer,
            model: None,
            warnings: Vec::new(),
            is_finished: false,
        }
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.writer
            .send(message(reply))
            .map_err(|_| Error::WriterGone)?;
        answer.await.map_err(|_| Error::WriterGone)
    }

    async fn submit(&self, work: Work, urgency: Urgency) -> Result<Receipt, Error> {
        let (operation, model) = (self.id, self.model.clone());
        self.ask(|reply| {
            Message::Commit(Box::new(Submission {
                operation,
                work,
                urgency,
                model,
                reply,
            }))
        })
        .await?
    }

    /// Has new lines go where another node has them.
    pub fn follow(&mut self, model: &Arc<ConfigReader>) {
        self.model = Some(model.clone());
    }

    /// Commits all of these changes or none, in a group with the changes of other operations.
    /// `urgency` only lets the writer plan its reloads: [`Operation::await_live`] is what waits.
    pub async fn commit(&self, changes: Vec<Change>, urgency: Urgency) -> Result<Receipt, Error> {
        if changes.is_empty() {
            return Ok(Receipt::default());
        }
        self.submit(Work::Changes(changes), urgency).await
    }

    /// Puts back the lines that `receipt` changed, where nobody has changed them since. It runs
    /// after Ctrl-C too.
    pub(super) async fn commit_undo(&self, receipt: &Receipt) -> Result<Receipt, Error> {
        if receipt.edits.is_empty() {
            return Ok(Receipt::default());
        }
        // A server that goes back to its old address must not stay down for the new one's failed
        // checks.
        self.submit(
            Work::Undo(LineEdit::undoing(receipt.edits.iter())),
            Urgency::Rechecked,
        )
        .await
    }

    /// Returns once everything committed so far is in effect, after a reload if it takes one.
    pub async fn await_live(&self) -> Result<(), Error> {
        self.ask(|reply| Message::AwaitLive(self.id, reply)).await?
    }

    /// Says that every change of the plan has begun, so that the writer waits for no more.
    pub fn note_last(&self) {
        let _ = self.writer.send(Message::Last);
    }

    /// Says that the apply has few changes, so that the writer prepares its reload at once.
    pub fn note_short_apply(&self) {
        let _ = self.writer.send(Message::ShortApply);
    }

    /// Says that these servers are going to be removed, once their replacements serve.
    pub fn note_leaving(&self, servers: Vec<ServerId>) {
        let _ = self.writer.send(Message::Leaving(servers));
    }

    /// Has the next reload happen even if no commit needs one.
    pub fn require_reload(&self) {
        let _ = self.writer.send(Message::RequireReload);
    }

    /// Has the next reload happen in any case, and these servers read back after it. With
    /// `was_cut_off`, their running weight and maintenance are not taken for an operator's.
    pub fn reload_and_recheck(&self, servers: Vec<ServerId>, was_cut_off: bool) {
        let _ = self.writer.send(Message::Recheck(servers, was_cut_off));
    }

    /// Comes before a request after which the API queues a reload by itself. The writer notes what
    /// that reload would forget, and puts it back by the end of the apply.
    pub async fn expect_queued_reload(&self) -> Result<(), Error> {
        self.ask(Message::ExpectQueuedReload).await
    }

    /// Notes something that went ahead without a guarantee, for the verdict.
    pub(super) fn warn(&mut self, warning: impl Into<Option<Warning>>) {
        self.warnings.extend(warning.into());
    }

    /// Ends the operation at once. If it may be the apply's last, the verdict waits until
    /// everything is live.
    pub fn finish(mut self) -> impl Future<Output = Verdict> + use<> {
        self.is_finished = true;
        let (reply, answer) = oneshot::channel();
        let _ = self.writer.send(Message::End(self.id, reply));
        let mut warnings = std::mem::take(&mut self.warnings);
        async move {
            let gone = |_| Verdict {
                failure: Some(Error::WriterGone),
                ..Verdict::default()
            };
            let mut verdict = answer.await.unwrap_or_else(gone);
            verdict.warnings.append(&mut warnings);
            verdict
        }
    }
}

impl Drop for Operation {
    /// Ends an operation after a panic or a cancelled call, so that the writer does not wait for
    /// it.
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = self
                .writer
                .send(Message::End(self.id, oneshot::channel().0));
        }
    }
}
