//! One running HAProxy: snapshot reads, the single writer, reloads and draining. Knows nothing of Terraform.

mod change;
mod drain;
mod error;
mod health;
mod line;
mod monitor;
mod operation;
mod order;
mod patience;
mod rules;
mod snapshot;
pub mod storage;
mod writer;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use change::{Action, Change, Key, Receipt, Wanted};
pub use drain::Leaving;
pub use error::{Error, Warning};
pub use health::ServerStatus;
pub use operation::{Operation, Verdict};
pub use patience::Timeouts;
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
    patience: patience::Patience,
    latest: order::Latest,
    /// It is one of several, so its operations also wait for the others.
    has_peers: bool,
}

impl Node {
    /// Starts the node's writer. Sends no request.
    pub fn start(
        name: String,
        transport: Arc<dyn Transport>,
        timeouts: Timeouts,
        has_peers: bool,
        stop: CancellationToken,
    ) -> Node {
        let link = Arc::new(Link {
            client: Client::new(transport),
            snapshots: snapshot::Snapshots::default(),
            monitor: monitor::Monitor::default(),
            patience: patience::Patience::new(timeouts, stop),
            latest: order::Latest::default(),
            has_peers,
        });
        Node {
            name,
            writer: writer::spawn(link.clone()),
            link,
            under_way: drain::UnderWay::default(),
            storage: storage::Shared::default(),
        }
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
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
