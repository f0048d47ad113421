//! One running HAProxy: snapshot reads, the single writer, reloads and draining. Knows nothing of Terraform.

mod change;
mod drain;
mod error;
mod health;
use crate::config::grammar as line;
mod monitor;
mod operation;
mod order;
mod retry;
mod rules;
mod snapshot;
pub mod storage;
mod writer;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use change::{Action, Change, Key, Receipt, Urgency};
pub use drain::Leaving;
pub use error::{Error, Warning};
pub use health::ServerStatus;
pub use operation::{Operation, Verdict};
pub use retry::Timeouts;
pub use rules::{AclEdit, Claim, GroupEdit, Owned};

use crate::catalog::ApiLine;
use crate::dataplane::{Client, Transport};

/// One HAProxy behind its Data Plane API.
pub struct Node {
    name: String,
    link: Arc<Link>,
    writer: mpsc::UnboundedSender<writer::Message>,
    under_way: drain::UnderWay,
    storage: storage::Shared,
}

/// What the writer shares with the calls that wait for it.
struct Link {
    client: Client,
    snapshots: snapshot::Snapshots,
    monitor: monitor::Monitor,
    patience: retry::RetryPolicy,
    latest: order::Latest,
    /// It is one of several, so its operations also wait for the others.
    is_one_of_several: bool,
}

impl Node {
    /// Starts the node's writer. Sends no request.
    pub fn start(
        name: String,
        transport: Arc<dyn Transport>,
        timeouts: Timeouts,
        is_one_of_several: bool,
        stop: CancellationToken,
    ) -> Node {
        let link = Arc::new(Link {
            client: Client::new(transport),
            snapshots: snapshot::Snapshots::default(),
            monitor: monitor::Monitor::default(),
            patience: retry::RetryPolicy::new(timeouts, stop),
            latest: order::Latest::default(),
            is_one_of_several,
        });
        Node {
            name,
            writer: writer::spawn(link.clone()),
            link,
            under_way: drain::UnderWay::default(),
            storage: storage::Shared::default(),
        }
    }

    /// Reads of the configuration.
    pub fn config(&self) -> &Self {
        self
    }

    /// The certificates, maps and other files.
    pub fn storage(&self) -> &Self {
        self
    }

    /// Its address, for messages. It holds no secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The release line of its API.
    pub async fn api_line(&self) -> Result<ApiLine, Error> {
        Ok(self.link.client.line().await?)
    }
}

/// Locks a mutex whose data stays usable after a panic elsewhere.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
