//! One task for each node, which rehearses the changes of all resources in groups.
//!
//! So a plan holds one transaction at a time, and a call that Terraform drops leaves none open.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::config::Document;
use crate::config::alerts::Alert;
use crate::fleet::{Error, Judgement, Proposal, Rehearsal, Rehearsed};

/// Calls that Terraform starts together follow each other within this.
const GAP: Duration = Duration::from_millis(8);

/// The same once Terraform is seen to have several changes. A group that is cut in two costs a
/// second check, which takes far longer.
const GAP_AMONG_MANY: Duration = Duration::from_millis(25);

/// What a rehearsal has found wrong with one resource's change.
#[derive(Clone, Debug)]
pub enum Fault {
    /// HAProxy complains of a line that the change has written.
    Alert(Alert),
    /// The change cannot be made to the file, or the API does not take it.
    NotMade(Error),
    /// HAProxy accepts the file only without the change, and the API does not say why.
    Unexplained,
}

/// The faults of one change, or else why the node cannot be asked.
pub type Answer = Result<Vec<Fault>, Error>;

struct Request {
    proposal: Proposal,
    /// Nobody waits for a change that needs no check. It only joins the file, for others to use.
    reply: Option<oneshot::Sender<Answer>>,
}

enum Message {
    Rehearse(Request),
    /// The task ends, which drops the sender.
    Close(#[expect(dead_code, reason = "only its drop counts")] oneshot::Sender<()>),
}

pub struct Queue {
    sender: mpsc::UnboundedSender<Message>,
    file: Arc<Mutex<Option<Document>>>,
}

impl Queue {
    /// Starts the task. It awaits `opening` only once a change needs a check.
    pub fn start(
        opening: impl Future<Output = Result<Rehearsal, Error>> + Send + 'static,
        parallelism: usize,
    ) -> Queue {
        let (sender, receiver) = mpsc::unbounded_channel();
        let file = Arc::default();
        let inbox = Inbox {
            receiver,
            parallelism,
            requests: 0,
        };
        tokio::spawn(run(opening, inbox, Arc::clone(&file)));
        Queue { sender, file }
    }

    /// The file with the changes so far, once any has been checked.
    pub fn file(&self) -> Option<Document> {
        self.file
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Adds a change that needs no check.
    pub fn add(&self, proposal: Proposal) {
        let _ = self.sender.send(Message::Rehearse(Request {
            proposal,
            reply: None,
        }));
    }

    /// Adds a change, and gives its faults.
    pub async fn check(&self, proposal: Proposal) -> Answer {
        let (reply, answer) = oneshot::channel();
        let reply = Some(reply);
        let _ = self
            .sender
            .send(Message::Rehearse(Request { proposal, reply }));
        answer.await.unwrap_or(Err(Error::Interrupted))
    }

    /// Ends the task, and returns once it has no request under way.
    pub async fn close(&self) {
        let (reply, answer) = oneshot::channel();
        let _ = self.sender.send(Message::Close(reply));
        let _ = answer.await;
    }
}

struct Inbox {
    receiver: mpsc::UnboundedReceiver<Message>,
    parallelism: usize,
    /// How many have asked for an answer so far.
    requests: usize,
}

impl Inbox {
    /// The next requests, of which at least one waits for an answer. It is `None` at the end.
    async fn next_group(&mut self) -> Option<Vec<Request>> {
        let (mut group, mut waiting) = (Vec::new(), 0);
        while waiting < self.parallelism.max(1) {
            let gap = if self.requests > 1 {
                GAP_AMONG_MANY
            } else {
                GAP
            };
            let message = match waiting {
                0 => self.receiver.recv().await?,
                _ => match tokio::time::timeout(gap, self.receiver.recv()).await {
                    Ok(message) => message?,
                    Err(_) => break,
                },
            };
            let Message::Rehearse(request) = message else {
                return None;
            };
            waiting += usize::from(request.reply.is_some());
            self.requests += usize::from(request.reply.is_some());
            group.push(request);
        }
        Some(group)
    }
}

async fn run(
    opening: impl Future<Output = Result<Rehearsal, Error>>,
    mut inbox: Inbox,
    file: Arc<Mutex<Option<Document>>>,
) {
    let mut next = inbox.next_group().await;
    if next.is_none() {
        return;
    }
    // After one failure the node is asked no more, so that a dead API costs one timeout.
    let mut rehearsal = opening.await;
    while let Some(group) = next {
        let proposals: Vec<Proposal> = group.iter().map(|it| it.proposal.clone()).collect();
        let faults = match &mut rehearsal {
            Ok(rehearsal) => faults_of(rehearsal, &proposals).await,
            Err(error) => Err(error.clone()),
        };
        match (&faults, &rehearsal) {
            (Err(error), _) => rehearsal = Err(error.clone()),
            (_, Ok(it)) => {
                *file.lock().unwrap_or_else(PoisonError::into_inner) = Some(it.file().clone())
            }
            _ => {}
        }
        for (index, request) in group.into_iter().enumerate() {
            let own = faults
                .as_ref()
                .map(|all| all.get(index).cloned().unwrap_or_default());
            request
                .reply
                .map(|reply| reply.send(own.map_err(Error::clone)));
        }
        next = inbox.next_group().await;
    }
}

/// The faults of each proposal. Where the API gives no reason, a refused group is halved until the
/// proposals at fault stand alone, and those are left out of the file.
async fn faults_of(
    rehearsal: &mut Rehearsal,
    proposals: &[Proposal],
) -> Result<Vec<Vec<Fault>>, Error> {
    let (mut faults, mut groups) = (Vec::new(), vec![proposals]);
    let mut is_original_accepted = None;
    while let Some(group) = groups.pop() {
        let mut attempt = rehearsal.clone();
        let results = attempt.make(group.to_vec()).await?;
        let has_edits = results.iter().flatten().any(|it| !it.edits.is_empty());
        let judgement = match has_edits {
            true => attempt.judge().await?,
            false => Judgement::Alerts(Vec::new()),
        };
        if matches!(judgement, Judgement::Unexplained) && is_original_accepted.is_none() {
            is_original_accepted = Some(rehearsal.accepts_original().await?);
        }
        let alerts = match judgement {
            Judgement::Alerts(alerts) => alerts,
            // API 2.x leaves `-W` and any second file out of the check, which then fails anyway.
            Judgement::Unexplained if is_original_accepted == Some(false) => Vec::new(),
            Judgement::Unexplained if group.len() == 1 => {
                faults.push(vec![Fault::Unexplained]);
                continue;
            }
            Judgement::Unexplained => {
                let (first, second) = group.split_at(group.len() / 2);
                groups.extend([second, first]);
                continue;
            }
        };
        faults.extend(
            results
                .into_iter()
                .map(|result| own_faults(result, &alerts)),
        );
        *rehearsal = attempt;
    }
    Ok(faults)
}

/// An alert about any other line is left out, since a resource that comes later may change that.
fn own_faults(result: Result<Rehearsed, Error>, alerts: &[Alert]) -> Vec<Fault> {
    let rehearsed = match result {
        Ok(rehearsed) => rehearsed,
        Err(error) => return vec![Fault::NotMade(error)],
    };
    let is_own = |alert: &&Alert| {
        let line = alert.line.as_ref();
        line.is_some_and(|line| rehearsed.has_written(&line.place.section, &line.text))
    };
    alerts
        .iter()
        .filter(is_own)
        .cloned()
        .map(Fault::Alert)
        .collect()
}
