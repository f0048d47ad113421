//! Sees to it that no transaction of ours stays open.
//!
//! The API's transactions never expire and outlive a restart, and twenty of them lock every client
//! out.

use std::time::Duration;

use tokio::time::Instant;

use super::error::Error;
use super::retry::RetryingClient;
use crate::config::Document;
use crate::dataplane::Transaction;

/// A client that is still at work ends its own transaction well within this.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

/// Deletes a transaction, and goes on trying for as long as the API answers.
pub async fn discard(api: &RetryingClient, transaction: &Transaction) {
    if let Err(error) = api.retrying(|| api.client.discard(transaction)).await {
        tracing::warn!(id = transaction.id, %error, "a transaction could not be deleted");
    }
}

/// Reads the file that a transaction holds, and deletes the transaction.
pub async fn read_and_discard(
    api: &RetryingClient,
    transaction: &Transaction,
) -> Result<Document, Error> {
    let file = api.client.raw(Some(transaction)).await;
    discard(api, transaction).await;
    Ok(Document::parse(&file?.text))
}

/// Deletes the transactions that a lost reply or a crash of the API left open.
///
/// A transaction does not say whose it is. So this takes only those that nobody ends, and that can
/// never be committed, since we have committed over their `version`.
pub async fn sweep(api: &RetryingClient, version: u64) -> Result<(), Error> {
    let deadline = Instant::now() + GRACE;
    loop {
        let mut open = api.retrying(|| api.client.open_transactions()).await?;
        open.retain(|(_, opened_at)| *opened_at <= version);
        if open.is_empty() || Instant::now() >= deadline {
            for (transaction, _) in &open {
                tracing::info!(id = transaction.id, "deleting an abandoned transaction");
                discard(api, transaction).await;
            }
            return Ok(());
        }
        api.policy.pause(POLL).await?;
    }
}
