//! One running HAProxy: shared reads, the single writer, reloads and draining.
//!
//! Nothing here knows of Terraform. Each part owns its state, and [`Node`] only holds them
//! together.

mod activator;
pub mod diversions;
mod error;
mod file_check;
mod file_trials;
mod lock;
mod operation;
mod publisher;
mod reads;
mod recovery;
mod retirement;
mod retry;
mod runtime;
pub mod storage;
mod tally;
mod transactions;
mod writer;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::error::{Error, Warning};
pub use self::operation::{Operation, Receipt, Urgency, Verdict};
pub use self::reads::ConfigReader;
pub use self::retirement::{Item, Retirer};
use self::retry::RetryingClient;
pub use self::retry::Timeouts;
use self::runtime::Survey;
pub use self::runtime::relieved_servers;
pub use self::runtime::running_check::Difference;
pub use self::runtime::{Drainer, Leaving, Monitor, Outstanding, ServerStatus, Switch, health};
use self::storage::Storage;
pub use self::writer::{Judgement, Proposal, Rehearsal, Rehearsed, STAND_IN};
use crate::catalog::ApiLine;
use crate::config::edit::EditError;
use crate::config::lifelines::{self, Login};
use crate::config::retired::Retired;
use crate::config::{Document, Place, SectionId, servers};
use crate::dataplane::{Client, Transport};

/// One HAProxy behind its Data Plane API.
pub struct Node {
    name: String,
    login: Option<Login>,
    checks_routes: bool,
    api: Arc<RetryingClient>,
    config: Arc<ConfigReader>,
    monitor: Arc<Monitor>,
    survey: Survey,
    drainer: Drainer,
    storage: Storage,
    swept: Mutex<HashSet<Retired>>,
    writer: mpsc::UnboundedSender<operation::Message>,
}

/// What a node needs to know besides the way to its API.
pub struct NodeSettings {
    /// Its address, for messages. It holds no secret.
    pub name: String,
    /// How long it is waited for.
    pub timeouts: Timeouts,
    /// The user with this login is never removed from the file.
    pub login: Option<Login>,
    /// It belongs to a fleet, so its operations also wait for the other nodes.
    pub is_one_of_several: bool,
    /// A route waits for the health of the backend that it takes requests to.
    pub checks_routes: bool,
    /// Cuts waits short, and keeps new changes from starting.
    pub stop: CancellationToken,
}

impl Node {
    /// Starts the node's writer. It sends no request yet.
    pub fn start(transport: Arc<dyn Transport>, settings: NodeSettings) -> Node {
        let NodeSettings {
            name,
            timeouts,
            login,
            is_one_of_several,
            checks_routes,
            stop,
        } = settings;
        let api = Arc::new(RetryingClient::new(Client::new(transport), timeouts, stop));
        let config = Arc::new(ConfigReader::new(api.clone()));
        let monitor = Arc::new(Monitor::new(api.clone(), config.clone()));
        let trials = Arc::new(file_trials::FileTrials::default());
        let publisher = publisher::Publisher::new(
            api.clone(),
            config.clone(),
            trials.clone(),
            is_one_of_several,
        );
        let activator = activator::Activator::new(api.clone(), monitor.clone(), publisher);
        let committer = writer::Committer::new(
            api.clone(),
            config.clone(),
            monitor.clone(),
            activator,
            login.clone(),
        );
        Node {
            name,
            login,
            checks_routes,
            writer: writer::spawn(committer, is_one_of_several),
            drainer: Drainer::new(api.clone(), config.clone(), monitor.clone()),
            storage: Storage::new(api.clone(), monitor.clone(), trials),
            survey: Survey::new(monitor.clone()),
            swept: Mutex::default(),
            api,
            config,
            monitor,
        }
    }

    /// Its address, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The reads of its configuration.
    pub fn config(&self) -> &Arc<ConfigReader> {
        &self.config
    }

    /// What its running servers are doing.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Adds, moves and removes its servers without losing a request.
    pub fn drainer(&self) -> &Drainer {
        &self.drainer
    }

    /// Its certificates, maps and other files.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Retires what is still in use, and removes what is retired and no longer is.
    pub fn retirer(&self) -> Retirer<'_> {
        Retirer {
            config: &self.config,
            storage: &self.storage,
            swept: &self.swept,
        }
    }

    /// The places in `file` that its API cannot do without, each with the reason.
    pub fn needed_by_api(&self, file: &Document) -> Vec<(Place, &'static str)> {
        lifelines::needed(file, self.login.as_ref())
    }

    /// The name and the password that the provider logs in with.
    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    /// Whether HAProxy is known to refuse `file`. It is only checked, and not stored.
    pub async fn refuses(&self, file: &Document) -> bool {
        let complaint = self
            .api
            .client
            .complaint_about(&file.to_stored_text())
            .await;
        complaint.is_ok_and(|it| it.is_some())
    }

    /// Returns once a route may turn requests to another backend, and fails if it must not.
    pub async fn await_switch(
        &self,
        switch: &Switch,
        outstanding: &Outstanding,
        operation: &Operation,
    ) -> Result<(), Error> {
        let listed = servers::of_backend(&*self.config.document().await?, &switch.to);
        switch
            .await_clearance(&self.monitor, operation, &listed, outstanding)
            .await
    }

    /// Whether a route waits for the health of the backend that it takes requests to.
    pub fn checks_routes(&self) -> bool {
        self.checks_routes
    }

    /// What cuts its waits short.
    pub fn stop(&self) -> &CancellationToken {
        &self.api.policy.stop
    }

    /// Opens an operation, through which changes reach the writer.
    pub fn begin(&self) -> Operation {
        Operation::begin(self.writer.clone())
    }

    /// Copies its file, so that changes can be tried without being made. Nothing is sent before the
    /// result is awaited.
    pub fn rehearse(
        &self,
        has_runtime_socket: bool,
    ) -> impl Future<Output = Result<Rehearsal, Error>> + use<> {
        Rehearsal::open(self.api.clone(), self.login.clone(), has_runtime_socket)
    }

    /// Makes the next read of any kind ask the node.
    pub fn forget_reads(&self) {
        self.config.forget();
        self.storage.forget_reads();
    }

    /// Fails unless the API has answered, and has not been given up since. It waits for an API that
    /// is still starting.
    pub async fn require_answer(&self) -> Result<(), Error> {
        self.api.require_answer().await
    }

    /// The release line of its API.
    pub async fn api_line(&self) -> Result<ApiLine, Error> {
        Ok(self.api.client.line().await?)
    }

    /// The versions of the API and, if that has a runtime socket, of HAProxy.
    pub async fn versions(&self) -> Result<(String, Option<String>), Error> {
        let api = self.api.client.version().await?;
        let worker = self.monitor.worker(tokio::time::Instant::now()).await?;
        Ok((api, worker.map(|worker| worker.version)))
    }

    /// How the running HAProxy differs from the file for these items.
    pub async fn running_differences(
        &self,
        items: &[Item],
    ) -> Result<Vec<(Place, Difference)>, Error> {
        let servers: Vec<Place> = items.iter().filter_map(Item::server).cloned().collect();
        if servers.is_empty() {
            return Ok(Vec::new());
        }
        self.survey
            .differences(&self.config.document().await?, servers)
            .await
    }

    /// Whether an apply has saved changes for which no reload has come, and none is queued.
    pub async fn lacks_reload(&self) -> Result<bool, Error> {
        self.survey
            .lacks_reload(&*self.config.document().await?)
            .await
    }

    /// Whether a backend has had a request in the last few minutes.
    pub async fn has_traffic(&self, backend: &str) -> Result<bool, Error> {
        self.monitor.learn_traffic(&*self.config.document().await?);
        let sample = self.monitor.sample_if_used(runtime::recently()).await?;
        Ok(sample.is_some_and(|it| it.has_traffic(backend)))
    }

    /// The servers that HAProxy runs in a backend or a `listen` section, by name.
    pub async fn status(&self, backend: &str) -> Result<Vec<(String, ServerStatus)>, Error> {
        let file = self.config.document().await?;
        let sections = ["backend", "listen"].map(|keyword| SectionId::new(keyword, backend));
        if sections.iter().all(|id| file.section(id).is_none()) {
            return Err(
                EditError::not_found(&file, &SectionId::new("backend", backend).into()).into(),
            );
        }
        health::statuses(&self.monitor, backend).await
    }
}
