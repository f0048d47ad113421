//! One resource's create, update or destroy, as the writer sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::oneshot;

use super::change::LineEdit;
use super::writer::{Job, Message, Work};
use super::{Change, Error, Link, Node, Receipt, Urgency, Warning};

pub(super) type OperationId = u64;

/// While one is open, the writer knows that the apply is not over. Every one ends with [`Operation::finish`].
pub struct Operation<'a> {
    pub(super) node: &'a Node,
    pub(super) warnings: Vec<Warning>,
    /// The node whose order of lines is followed.
    model: Option<Arc<Link>>,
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
        let _ = self
            .writer
            .send(Message::Begin(tokio::time::Instant::now()));
        Operation {
            node: self,
            warnings: Vec::new(),
            model: None,
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            finished: false,
        }
    }
}

impl Operation<'_> {
    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.node
            .writer
            .send(message(reply))
            .map_err(|_| Error::WriterGone)?;
        answer.await.map_err(|_| Error::WriterGone)
    }

    pub(super) async fn submit(&self, work: Work, wanted: Urgency) -> Result<Receipt, Error> {
        self.ask(|reply| {
            Message::Commit(Job::new(self.id, work, wanted, self.model.clone(), reply).into())
        })
        .await?
    }

    /// Has new lines go where `model` has them.
    pub fn follow(&mut self, model: &Node) {
        self.model = Some(model.link.clone());
    }

    /// Commits all of these changes or none, in a group with other operations' changes.
    /// `wanted` only lets the writer plan its reloads: [`Operation::live`] is what waits.
    pub async fn commit(&self, changes: Vec<Change>, wanted: Urgency) -> Result<Receipt, Error> {
        if changes.is_empty() {
            Ok(Receipt::default())
        } else {
            self.submit(Work::Changes(changes), wanted).await
        }
    }

    /// Returns once everything committed so far is in effect, reloading if that takes a reload.
    pub async fn live(&self) -> Result<(), Error> {
        self.ask(|reply| Message::Live(self.id, reply)).await?
    }

    /// Puts back what `receipt` changed, where nobody has changed it since. Runs after Ctrl-C too.
    pub async fn revert(&mut self, receipt: &Receipt) -> Result<(), Error> {
        if receipt.edits.is_empty() {
            return Ok(());
        }
        let edits = receipt.edits.iter().rev().map(LineEdit::reversed).collect();
        // A server that goes back to its old address must not stay down for the new one's failed checks.
        let undone = self.submit(Work::Undo(edits), Urgency::Rechecked).await?;
        self.purge(&undone, std::time::Duration::ZERO).await
    }

    /// Reverts, and gives `cause` back, inside `NotUndone` if the change is still there.
    pub async fn undo(&mut self, receipt: &Receipt, cause: Error) -> Error {
        match self.revert(receipt).await {
            Ok(()) => cause,
            Err(undo) => Error::NotUndone {
                cause: cause.into(),
                undo: undo.into(),
            },
        }
    }

    /// Has the next reload happen even if no commit needs one.
    pub fn require_reload(&self) {
        let _ = self.node.writer.send(Message::RequireReload);
    }

    /// Ends the operation at once. If it may be the apply's last, the verdict waits until everything is live.
    pub fn finish(mut self) -> impl Future<Output = Verdict> + use<> {
        self.finished = true;
        let (reply, answer) = oneshot::channel();
        let _ = self.node.writer.send(Message::End(self.id, reply));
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

impl Drop for Operation<'_> {
    /// After a panic or a cancelled call, so that the writer does not wait for it.
    fn drop(&mut self) {
        if !self.finished {
            let _ = self
                .node
                .writer
                .send(Message::End(self.id, oneshot::channel().0));
        }
    }
}
