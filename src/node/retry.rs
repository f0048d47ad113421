//! How long to go on trying, and when to stop.

use std::sync::OnceLock;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Error, Link, Node};
use crate::dataplane;

/// How long a node is waited for.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long one change may wait and retry.
    pub apply: Duration,
    /// How long the API may take to answer for the first time.
    pub start: Duration,
}

pub struct RetryPolicy {
    pub timeouts: Timeouts,
    /// How the wait for the API's first answer ended, so that there is only one.
    started: OnceCell<Result<(), Error>>,
    stop: CancellationToken,
    /// Set once the API has been away for a whole `apply_timeout`, so that later changes do not each wait again.
    gone: OnceLock<dataplane::Error>,
}

/// The retries of one piece of work.
pub struct Tries<'a> {
    link: &'a Link,
    deadline: Instant,
    after_conflict: ExponentialBackoff,
    after_outage: ExponentialBackoff,
    internal_errors: u32,
}

impl RetryPolicy {
    pub fn new(timeouts: Timeouts, stop: CancellationToken) -> RetryPolicy {
        RetryPolicy {
            timeouts,
            started: OnceCell::new(),
            stop,
            gone: OnceLock::new(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Fails if the API has been given up.
    pub fn check(&self) -> Result<(), Error> {
        self.gone
            .get()
            .map_or(Ok(()), |error| Err(error.clone().into()))
    }

    /// Sleeps, unless the user interrupts.
    pub async fn pause(&self, duration: Duration) -> Result<(), Error> {
        self.stop
            .run_until_cancelled(tokio::time::sleep(duration))
            .await
            .ok_or(Error::Interrupted)
    }
}

impl Node {
    /// Fails unless the API has answered, and has not been given up since. Waits for one that is still starting.
    pub async fn require_answer(&self) -> Result<(), Error> {
        const POLL: Duration = Duration::from_millis(250);
        let Link {
            client, patience, ..
        } = &*self.link;
        let waited = patience.timeouts.start;
        patience.check()?;
        if waited.is_zero() {
            return self.api_line().await.map(drop);
        }
        let wait = async {
            let deadline = Instant::now() + waited;
            loop {
                match client.ask_again().await {
                    Err(cause) if cause.is_transient() && Instant::now() < deadline => {
                        patience.pause(POLL).await?
                    }
                    Err(cause) if cause.is_transient() => {
                        return Err(Error::NeverUp { waited, cause });
                    }
                    answer => return Ok(answer.map(drop)?),
                }
            }
        };
        patience.started.get_or_init(|| wait).await.clone()
    }
}

impl Link {
    pub(super) fn tries(&self) -> Tries<'_> {
        let backoff = |least, most| {
            let (least, most) = (Duration::from_millis(least), Duration::from_millis(most));
            ExponentialBuilder::new()
                .with_min_delay(least)
                .with_max_delay(most)
                .with_jitter()
                .without_max_times()
                .build()
        };
        let deadline = Instant::now() + self.patience.timeouts.apply;
        Tries {
            link: self,
            deadline,
            after_conflict: backoff(4, 100),
            after_outage: backoff(25, 1000),
            internal_errors: 0,
        }
    }

    /// Runs a request that is safe to repeat, and outlasts a restart of the API.
    pub(super) async fn patiently<T, F>(&self, request: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, dataplane::Error>>,
    {
        self.patience.check()?;
        let mut tries = self.tries();
        loop {
            match request().await {
                Ok(result) => return Ok(result),
                Err(error) => tries.wait(error.into()).await?,
            }
        }
    }
}

impl Tries<'_> {
    /// Waits before the next try, or gives `error` back if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<(), Error> {
        // After Ctrl-C there is time to settle a conflict or a lost reply, not to sit out an outage.
        const AFTER_STOP: Duration = Duration::from_secs(3);
        let Error::Api(cause) = &error else {
            return Err(error);
        };
        let delay = match cause {
            dataplane::Error::Conflict => self.after_conflict.next(),
            // An API that has never answered is more likely a wrong `url` than a restart.
            _ if cause.is_transient() && self.link.client.has_answered() => {
                self.after_outage.next()
            }
            // Overlapping commits can trip over each other's files.
            dataplane::Error::Api { status: 500, .. } if self.internal_errors < 3 => {
                self.internal_errors += 1;
                self.after_outage.next()
            }
            _ => None,
        };
        let Some(delay) = delay else {
            return Err(error);
        };
        if self.link.patience.is_stopped() {
            self.deadline = self.deadline.min(Instant::now() + AFTER_STOP);
        }
        if Instant::now() + delay > self.deadline {
            if cause.is_transient() {
                self.link.patience.gone.get_or_init(|| cause.clone());
            }
            return Err(error);
        }
        tracing::debug!(%cause, ?delay, "trying again");
        tokio::time::sleep(delay).await;
        Ok(())
    }
}
