//! The API's client together with the rules for how long to go on trying, and when to stop.

use std::sync::OnceLock;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use crate::dataplane::{self, Client};

/// How long a node is waited for.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long one change may wait and retry.
    pub apply: Duration,
    /// How long the API may take to answer for the first time.
    pub start: Duration,
}

/// When waiting ends: at a timeout, at Ctrl-C, or because the API has been given up.
pub struct RetryPolicy {
    pub timeouts: Timeouts,
    pub stop: CancellationToken,
    /// This is set once the API has been away for a whole `apply_timeout`, so that later changes do
    /// not each wait again.
    given_up: OnceLock<dataplane::Error>,
}

/// One API, as every part of a node reaches it.
pub struct RetryingClient {
    /// A request that is sent through this directly is tried once.
    pub client: Client,
    pub policy: RetryPolicy,
    /// How the wait for the API's first answer ended. All callers share that one wait.
    first_answer: OnceCell<Result<(), Error>>,
}

/// The retries of one piece of work.
pub struct Retries<'a> {
    api: &'a RetryingClient,
    deadline: Instant,
    after_conflict: ExponentialBackoff,
    after_outage: ExponentialBackoff,
    internal_errors: u32,
}

impl RetryPolicy {
    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Fails if the API has been given up.
    pub fn check(&self) -> Result<(), Error> {
        self.given_up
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

impl RetryingClient {
    pub fn new(client: Client, timeouts: Timeouts, stop: CancellationToken) -> RetryingClient {
        let policy = RetryPolicy {
            timeouts,
            stop,
            given_up: OnceLock::new(),
        };
        RetryingClient {
            client,
            policy,
            first_answer: OnceCell::new(),
        }
    }

    /// Fails unless the API has answered, and has not been given up since.
    pub async fn require_answer(&self) -> Result<(), Error> {
        const POLL: Duration = Duration::from_millis(250);
        let waited = self.policy.timeouts.start;
        self.policy.check()?;
        if waited.is_zero() {
            return Ok(self.client.line().await.map(drop)?);
        }
        let wait = async {
            let deadline = Instant::now() + waited;
            loop {
                match self.client.ask_again().await {
                    Err(cause) if cause.is_transient() && Instant::now() < deadline => {
                        self.policy.pause(POLL).await?
                    }
                    Err(cause) if cause.is_transient() => {
                        return Err(Error::NeverUp { waited, cause });
                    }
                    answer => return Ok(answer.map(drop)?),
                }
            }
        };
        self.first_answer.get_or_init(|| wait).await.clone()
    }

    /// Starts the clock for a piece of work that its caller repeats.
    pub fn retries(&self) -> Retries<'_> {
        let backoff = |least, most| {
            let delays = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(least))
                .with_max_delay(Duration::from_millis(most));
            delays.with_jitter().without_max_times().build()
        };
        Retries {
            api: self,
            deadline: Instant::now() + self.policy.timeouts.apply,
            after_conflict: backoff(4, 100),
            after_outage: backoff(25, 1000),
            internal_errors: 0,
        }
    }

    /// Runs a request that is safe to repeat, and outlasts a restart of the API.
    pub async fn retrying<T, E, F>(&self, request: impl Fn() -> F) -> Result<T, Error>
    where
        E: Into<Error>,
        F: Future<Output = Result<T, E>>,
    {
        self.policy.check()?;
        let mut retries = self.retries();
        loop {
            let error = match request().await {
                Ok(result) => return Ok(result),
                Err(error) => error.into(),
            };
            retries.wait(error).await?;
        }
    }
}

impl Retries<'_> {
    /// Waits before the next try, or gives `error` back if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<(), Error> {
        // After Ctrl-C there is time to settle a conflict or a lost reply, not to sit out an
        // outage.
        const AFTER_STOP: Duration = Duration::from_secs(3);
        let Error::Api(cause) = &error else {
            return Err(error);
        };
        let delay = match cause {
            dataplane::Error::Conflict => self.after_conflict.next(),
            // An API that has never answered is more likely a wrong `url` than a restart.
            _ if cause.is_transient() && self.api.client.has_answered() => self.after_outage.next(),
            // Commits that overlap can trip over each other's files inside the API.
            dataplane::Error::Api { status: 500, .. } if self.internal_errors < 3 => {
                self.internal_errors += 1;
                self.after_outage.next()
            }
            _ => None,
        };
        let Some(delay) = delay else {
            return Err(error);
        };
        if self.api.policy.is_stopped() {
            self.deadline = self.deadline.min(Instant::now() + AFTER_STOP);
        }
        if Instant::now() + delay > self.deadline {
            if cause.is_transient() {
                self.api.policy.given_up.get_or_init(|| cause.clone());
            }
            return Err(error);
        }
        tracing::debug!(%cause, ?delay, "trying again");
        tokio::time::sleep(delay).await;
        Ok(())
    }
}
