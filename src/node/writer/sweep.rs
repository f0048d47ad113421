//! Deletes the transactions that a lost reply or a crash of the API left open. They never expire and outlive a
//! restart, and twenty of them lock every client out.

use std::time::Duration;

use tokio::time::Instant;

use crate::dataplane::Transaction;
use crate::node::{Error, Link};

/// A client that is still at work ends its own transaction well within this.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

impl Link {
    /// A transaction does not say whose it is. So this takes only those that can never be committed, since we have
    /// committed over their `version`, and that nobody ends.
    pub(super) async fn sweep(&self, version: u64) -> Result<(), Error> {
        let deadline = Instant::now() + GRACE;
        loop {
            let open = self.patiently(|| self.client.open_transactions()).await?;
            let dead: Vec<Transaction> = open
                .into_iter()
                .filter(|(_, at)| *at <= version)
                .map(|(it, _)| it)
                .collect();
            if dead.is_empty() || Instant::now() >= deadline {
                for transaction in &dead {
                    tracing::info!(id = transaction.id, "deleting an abandoned transaction");
                    self.discard(transaction).await;
                }
                return Ok(());
            }
            self.patience.pause(POLL).await?;
        }
    }
}
