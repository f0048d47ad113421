//! One resource's create, update or destroy, as the writer sees it.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::oneshot;

use super::change::Swap;
use super::writer::{Job, Message, Work};
use super::{Change, Error, Node, Receipt, Wanted, Warning};

pub(super) type OperationId = u64;

/// While one is open, the writer knows that the apply is not over. Every one ends with [`Operation::finish`].
pub struct Operation<'a> {
    pub(super) node: &'a Node,
    pub(super) warnings: Vec<Warning>,
    id: OperationId,
    finished: bool,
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

impl Node {
    /// Opens an operation.
    pub fn begin(&self) -> Operation<'_> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // If the writer is gone, the first request says so.
        let _ = self.writer.send(Message::Begin(tokio::time::Instant::now()));
        Operation { node: self, warnings: Vec::new(), id: NEXT.fetch_add(1, Ordering::Relaxed), finished: false }
    }
}

impl Operation<'_> {
    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.node.writer.send(message(reply)).map_err(|_| Error::WriterGone)?;
        answer.await.map_err(|_| Error::WriterGone)
    }

    pub(super) async fn submit(&self, work: Work, wanted: Wanted) -> Result<Receipt, Error> {
        self.ask(|reply| Message::Commit(Job::new(self.id, work, wanted, reply).into())).await?
    }

    /// Commits all of these changes or none, in a group with other operations' changes.
    /// `wanted` only lets the writer plan its reloads: [`Operation::live`] is what waits.
    pub async fn commit(&self, changes: Vec<Change>, wanted: Wanted) -> Result<Receipt, Error> {
        if changes.is_empty() { Ok(Receipt::default()) } else { self.submit(Work::Changes(changes), wanted).await }
    }

    /// Returns once everything committed so far is in effect, reloading if that takes a reload.
    pub async fn live(&self) -> Result<(), Error> {
        self.ask(|reply| Message::Live(self.id, reply)).await?
    }

    /// Puts back what `receipt` changed, where nobody has changed it since. Runs after Ctrl-C too.
    /// Gives `cause` back, inside `NotUndone` if the change is still there.
    pub async fn undo(&mut self, receipt: &Receipt, cause: Error) -> Error {
        if receipt.swaps.is_empty() {
            return cause;
        }
        let swaps = receipt.swaps.iter().rev().map(Swap::reversed).collect();
        // A server that goes back to its old address must not stay down for the new one's failed checks.
        match self.submit(Work::Undo(swaps), Wanted::Rechecked).await {
            Ok(undone) => self.purge(&undone, std::time::Duration::ZERO).await,
            Err(undo) => return Error::NotUndone { cause: cause.into(), undo: undo.into() },
        }
        cause
    }

    /// Has the next reload happen even if no commit needs one.
    pub(super) fn require_reload(&self) {
        let _ = self.node.writer.send(Message::RequireReload);
    }

    /// Ends the operation. If it may be the apply's last, this waits until everything is live.
    pub async fn finish(mut self) -> Verdict {
        self.finished = true;
        let ended = self.ask(|reply| Message::End(self.id, reply)).await;
        let mut verdict = ended.unwrap_or_else(|error| Verdict { failure: Some(error), ..Verdict::default() });
        verdict.warnings.append(&mut self.warnings);
        verdict
    }
}

impl Drop for Operation<'_> {
    /// After a panic or a cancelled call, so that the writer does not wait for it.
    fn drop(&mut self) {
        if !self.finished {
            let _ = self.node.writer.send(Message::End(self.id, oneshot::channel().0));
        }
    }
}
