//! The one place where the file is read for a commit, and where it is written.
//!
//! A node holds the file twice: on disk, and in the API's memory. They can differ, and a commit
//! must start from the one that has everyone's changes.
//!
//! | The disk holds | Because | A commit starts from |
//! |---|---|---|
//! | What the API last wrote | That is the usual case | The disk |
//! | An older file that the API wrote | A reload failed, and the API rolled the disk back | The memory |
//! | A hand-written file | The API has not written it yet, or has missed an edit | The API's rendering of the disk, if that means the same |

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{OnceCell, oneshot};
use tokio::time::Instant;

use super::error::Error;
use super::file_check::{self, Write};
use super::file_trials::FileTrials;
use super::reads::ConfigReader;
use super::retry::RetryingClient;
use super::transactions;
use crate::config::edit::{TextEdit, held_until_checked, without_hold};
use crate::config::meaning::{self, Hazard};
use crate::config::servers::{self, ServerId};
use crate::config::verbatim::{self, Doubts};
use crate::config::{Document, drift};
use crate::dataplane::{self, RawFile, Reload, Transaction};

/// How long the API's file watcher is given to notice a file that the API did not write.
const WATCHER_DELAY: Duration = Duration::from_millis(500);

/// How long the reply to a commit serves as the next one's base. A stale base only costs a
/// conflict.
const BASE_LIFETIME: Duration = Duration::from_secs(2);

/// In a long chain every change waits for its own reload. After this many, they come once a second.
const RELOAD_BURST: u32 = 10;

const SECOND: Duration = Duration::from_secs(1);

/// A section that HAProxy refuses. A file that ends with it is rendered and never stored. The API
/// may sort it under a false `.if`, where HAProxy skips every line but one that opens another.
const REFUSED_SECTION: &str = "backend terraform-dry-run\n  .if terraform-dry-run\n";

/// A file as the API renders it, and the version to commit against.
#[derive(Clone)]
pub struct Base {
    pub document: Document,
    pub version: u64,
    pub read_at: Instant,
}

/// How the node's two copies of the file stood when a base was read.
pub enum Standing {
    /// They agree with each other, and have nothing missing that we know of.
    InStep,
    /// The disk holds this older file. The base is the memory.
    DiskRolledBack(Document),
    /// The memory has missed a hand edit. The base is the disk.
    MemoryStale,
    /// The API's version has gone back, so both have lost our last commit. That happens when it
    /// reads a hand-written rollback copy, or restarts on any.
    WentBack,
}

/// What a failed reload has left.
pub struct Aftermath {
    /// The file with everyone's changes, the one at fault among them.
    pub base: Base,
    /// Whether that is the very text that HAProxy was given, so that its line numbers count.
    pub is_as_rejected: bool,
    /// The API's copy from the last good reload, if it is still on disk.
    pub last_good: Option<Document>,
}

pub struct Publisher {
    api: Arc<RetryingClient>,
    reader: Arc<ConfigReader>,
    /// The last base that is known to be current, for the next commit to start from.
    recent: Option<Base>,
    /// The file that our last commit stored, or that its failed reload left in the API's memory.
    last_posted: Option<Base>,
    /// The version that our last reload loaded.
    loaded_version: Option<u64>,
    /// We have left a reload to the API's timer, and have forced none since.
    has_queued_reload: bool,
    /// When the reloads so far would have ended, had they come at one a second.
    reloads_paid_at: Instant,
    trials: Arc<FileTrials>,
    /// A transaction may be open whose id we never learned.
    may_have_strays: bool,
    /// The first file that was read, which is taken to be what the worker has.
    first_read: OnceLock<Document>,
    /// The servers that are written as `disabled` until their first health check.
    held: BTreeSet<ServerId>,
    /// Every server that has been held. Reads give their lines as if they were not.
    ever_held: BTreeSet<ServerId>,
    /// The API has stored a file that HAProxy refuses, so nothing can be rendered on trial.
    stores_anything: AtomicBool,
    /// Whether the API's check refuses what HAProxy would. It is asked once.
    refuses_faults: Arc<OnceCell<bool>>,
    /// The texts that the next commit changes. For them, a hand-written file may be laid out anew.
    pub texts: Vec<TextEdit>,
}

impl Base {
    fn new(document: Document, version: u64) -> Base {
        Base {
            document,
            version,
            read_at: Instant::now(),
        }
    }
}

/// `file` with `change` made to the line of each of these servers.
fn rewritten(
    mut file: Document,
    servers: &BTreeSet<ServerId>,
    change: impl Fn(&str) -> Option<String>,
) -> Document {
    for id in servers {
        servers::rewrite(&mut file, id, &change);
    }
    file
}

async fn refuses_faults(api: &RetryingClient, answer: &OnceCell<bool>) -> Result<bool, Error> {
    let ask = async || Ok(api.client.complaint_about(REFUSED_SECTION).await?.is_some());
    answer.get_or_try_init(ask).await.copied()
}

impl Publisher {
    /// An earlier apply may have lost a node of a fleet halfway, and nothing in the state need say
    /// so. So `is_one_of_several` has it look for abandoned transactions.
    pub fn new(
        api: Arc<RetryingClient>,
        reader: Arc<ConfigReader>,
        trials: Arc<FileTrials>,
        is_one_of_several: bool,
    ) -> Publisher {
        Publisher {
            api,
            reader,
            recent: None,
            last_posted: None,
            loaded_version: None,
            has_queued_reload: false,
            reloads_paid_at: Instant::now(),
            trials,
            may_have_strays: is_one_of_several,
            first_read: OnceLock::new(),
            held: BTreeSet::new(),
            ever_held: BTreeSet::new(),
            stores_anything: AtomicBool::new(false),
            refuses_faults: Arc::default(),
            texts: Vec::new(),
        }
    }

    /// Whether our last reload loaded this version, so that the API's rollback copy has all of it.
    pub fn has_loaded(&self, version: u64) -> bool {
        self.loaded_version == Some(version)
    }

    pub fn has_ever_reloaded(&self) -> bool {
        self.loaded_version.is_some()
    }

    /// Whether the API's timer may be about to reload on our account.
    pub fn has_queued_reload(&self) -> bool {
        self.has_queued_reload
    }

    /// Notes that a worker is known to have loaded this version.
    pub fn note_loaded(&mut self, version: u64) {
        self.loaded_version = Some(version);
    }

    pub fn first_read(&self) -> Option<&Document> {
        self.first_read.get()
    }

    pub fn held(&self) -> &BTreeSet<ServerId> {
        &self.held
    }

    /// Has every commit from now on write these servers as `disabled`, with a mark that says why.
    pub fn hold(&mut self, servers: impl IntoIterator<Item = ServerId>) {
        for id in servers {
            self.ever_held.insert(id.clone());
            self.held.insert(id);
        }
    }

    /// Has the next commit write these servers as they really are.
    pub fn release(&mut self, servers: &BTreeSet<ServerId>) {
        self.held.retain(|id| !servers.contains(id));
    }

    fn with_holds(&self, file: &Document) -> Document {
        rewritten(file.clone(), &self.held, |line| {
            Some(held_until_checked(line))
        })
    }

    fn without_holds(&self, file: Document) -> Document {
        rewritten(file, &self.ever_held, without_hold)
    }

    /// Keeps a base that was not used, for the next commit.
    pub fn keep(&mut self, base: Base) {
        self.recent = Some(base);
    }

    /// Gives the reply to the last commit, or a base that was kept, while that is recent.
    pub fn take_recent(&mut self) -> Option<Base> {
        self.recent
            .take()
            .filter(|base| base.read_at.elapsed() < BASE_LIFETIME)
    }

    /// Forgets what a request that ended with `error` may have outdated.
    pub fn note_failure(&mut self, error: &Error) {
        self.recent = None;
        self.may_have_strays |= error.leaves_doubt();
    }

    /// Reads the file ahead of the first commit. That commit meets any error again, and reports it.
    /// `on_disk` gets the text at once, since checking a hand-written one takes a while.
    pub async fn read_ahead(&mut self, on_disk: oneshot::Sender<Document>) {
        let has_strays = async {
            self.may_have_strays
                && !self
                    .api
                    .client
                    .open_transactions()
                    .await
                    .is_ok_and(|open| open.is_empty())
        };
        let (read, has_strays) = tokio::join!(self.read_telling(Some(on_disk)), has_strays);
        self.may_have_strays = has_strays;
        match read {
            Ok((base, Standing::InStep)) => self.keep(base),
            Ok(_) => {}
            Err(error) => self.note_failure(&error),
        }
    }

    /// Reads the file that has everyone's changes. It fails if a write would alter what that means.
    pub async fn read(&self) -> Result<(Base, Standing), Error> {
        self.read_telling(None).await
    }

    async fn read_telling(
        &self,
        on_disk: Option<oneshot::Sender<Document>>,
    ) -> Result<(Base, Standing), Error> {
        let file = self.api.client.raw(None).await?;
        let disk = self.without_holds(Document::parse(&file.text));
        on_disk.map(|it| it.send(disk.clone()));
        let (base, standing) = self.choose_copy(file, disk).await?;
        self.first_read.get_or_init(|| base.document.clone());
        Ok((base, standing))
    }

    async fn choose_copy(&self, file: RawFile, disk: Document) -> Result<(Base, Standing), Error> {
        if !file.is_rendered() {
            return self.read_hand_written(&file, disk).await;
        }
        if file.stated_version() != Some(file.api_version) {
            self.require_unchanged(&file).await?;
            return Ok((
                self.in_memory(file.api_version).await?,
                Standing::DiskRolledBack(disk),
            ));
        }
        let hazards = meaning::hazards(&disk, &disk);
        if !hazards.is_empty() {
            return Err(Error::Hazards(hazards));
        }
        let standing = if self.has_gone_back(&file, &disk) {
            Standing::WentBack
        } else {
            Standing::InStep
        };
        Ok((Base::new(disk, file.api_version), standing))
    }

    fn has_gone_back(&self, file: &RawFile, disk: &Document) -> bool {
        self.last_posted.as_ref().is_some_and(|ours| {
            let is_other_text = || !meaning::hazards(&ours.document, disk).is_empty();
            file.api_version < ours.version || (file.api_version == ours.version && is_other_text())
        })
    }

    async fn read_hand_written(
        &self,
        file: &RawFile,
        disk: Document,
    ) -> Result<(Base, Standing), Error> {
        let not_utf8 = meaning::undecodable_lines(&disk);
        if !not_utf8.is_empty() {
            return Err(Error::Hazards(not_utf8));
        }
        let memory = self.in_memory(file.api_version).await?;
        let differences = self.hazards_of_rendering(&disk, &memory.document).await?;
        if differences.is_empty() {
            let standing = if self.has_gone_back(file, &disk) {
                Standing::WentBack
            } else {
                Standing::InStep
            };
            return Ok((memory, standing));
        }
        // The API's watcher may be about to read the file, and would then overwrite a commit made
        // now.
        tokio::time::sleep(WATCHER_DELAY).await;
        self.require_unchanged(file).await?;

        // The API has committed since it read a file of this version, so its memory has changes
        // too.
        if file.stated_version().unwrap_or(1) != file.api_version {
            return Err(Error::Diverged(differences));
        }
        let Some(rendered) = self.render(&disk, &disk, file.api_version).await? else {
            return Err(Error::Hazards(differences));
        };
        let hazards = self.hazards_of_rendering(&disk, &rendered).await?;
        let rendered = match hazards.is_empty() {
            true => rendered,
            false => {
                let saved = self.render_verbatim(&disk, file.api_version).await?;
                saved.ok_or(Error::Hazards(hazards))?
            }
        };
        Ok((Base::new(rendered, file.api_version), Standing::MemoryStale))
    }

    /// The API's rendering of a hand-written file in which the lines that it would alter are kept
    /// verbatim. It is `None` unless a text has adopted a part of the file. Other texts may have
    /// the rest, as after a typed export, and a commit cannot know of those that do not change.
    async fn render_verbatim(
        &self,
        disk: &Document,
        version: u64,
    ) -> Result<Option<Document>, Error> {
        if !self.texts.iter().any(TextEdit::has_adopted_sections) {
            return Ok(None);
        }
        let hosted = drift::with_hosts(disk).unwrap_or_else(|| disk.clone());
        let hosted = drift::with_explicit_defaults(&hosted);
        let (mut doubts, mut sections) = (Doubts::default(), Vec::new());
        loop {
            let intended = verbatim::rearranged(&hosted, &sections, &doubts);
            let Some(rendered) = self.render(&intended, disk, version).await? else {
                return Ok(None);
            };
            let hazards = self.hazards_of_rendering(&intended, &rendered).await?;
            let altered = Vec::from_iter(hazards.into_iter().map(|hazard| hazard.section));
            if altered.is_empty() {
                return Ok(Some(rendered));
            }
            if !doubts.learn(&altered, &intended, &rendered) {
                return Ok(None);
            }
            sections.extend(altered);
        }
    }

    async fn hazards_of_rendering(
        &self,
        disk: &Document,
        rendered: &Document,
    ) -> Result<Vec<Hazard>, Error> {
        let write = Write {
            before: disk,
            intended: disk,
            stored: rendered,
        };
        file_check::hazards(&self.api, write, &HashSet::new()).await
    }

    /// Anything odd may be another client's commit under way, so it counts only if a second read
    /// agrees.
    async fn require_unchanged(&self, file: &RawFile) -> Result<(), Error> {
        let is_same = self.api.client.raw(None).await? == *file;
        if is_same {
            Ok(())
        } else {
            Err(dataplane::Error::Conflict.into())
        }
    }

    /// The configuration in the API's memory. Only a transaction shows it as text.
    async fn in_memory(&self, version: u64) -> Result<Base, Error> {
        let transaction = self.api.client.begin(version).await?;
        let file = transactions::read_and_discard(&self.api, &transaction).await?;
        Ok(Base::new(self.without_holds(file), version))
    }

    /// Starts the request that comes before the first [`Publisher::render`], which meets any error
    /// again.
    pub fn expect_rendering(&self) {
        let (api, answer) = (self.api.clone(), self.refuses_faults.clone());
        tokio::spawn(async move { refuses_faults(&api, &answer).await });
    }

    /// What the API would make of a text, without storing it. The API keeps a file that HAProxy has
    /// refused, so this posts one that HAProxy is sure to refuse. `None` if the API checks nothing.
    /// If it stores the text all the same, the `current` file is put back.
    pub async fn render(
        &self,
        file: &Document,
        current: &Document,
        version: u64,
    ) -> Result<Option<Document>, Error> {
        let text = file.to_stored_text() + REFUSED_SECTION;
        let is_checked = !self.stores_anything.load(Ordering::Relaxed)
            && refuses_faults(&self.api, &self.refuses_faults).await?;
        if !is_checked {
            return Ok(None);
        }
        match self
            .api
            .client
            .commit(text, version, &Reload::Skip(Vec::new()))
            .await
        {
            Err(dataplane::Error::Invalid {
                transaction: Some(id),
                ..
            }) => {
                let rendered =
                    transactions::read_and_discard(&self.api, &Transaction { id }).await?;
                let is_added = |line: &&str| {
                    line.split_whitespace()
                        .take(2)
                        .any(|word| word == "terraform-dry-run")
                };
                let text: String = rendered
                    .to_string()
                    .lines()
                    .filter(|line| !is_added(line))
                    .flat_map(|line| [line, "\n"])
                    .collect();
                Ok(Some(Document::parse(&text)))
            }
            Err(error) => Err(error.into()),
            // API 2.x runs `validate_cmd` for a commit only, so that may accept what its check
            // refused.
            Ok(_) => {
                self.stores_anything.store(true, Ordering::Relaxed);
                self.api
                    .client
                    .commit(
                        self.with_holds(current).to_stored_text(),
                        version + 1,
                        &Reload::Skip(Vec::new()),
                    )
                    .await?;
                Err(dataplane::Error::Conflict.into())
            }
        }
    }

    /// Reads what the failed reload of our last commit has left.
    pub async fn read_aftermath(&self) -> Result<Aftermath, Error> {
        let mut file = self.api.client.raw(None).await?;
        if !file.is_rendered() {
            // The API's watcher is about to read the hand-written copy, and would overwrite a
            // repair.
            tokio::time::sleep(WATCHER_DELAY).await;
            file = self.api.client.raw(None).await?;
        }
        let disk = self.without_holds(Document::parse(&file.text));
        let version = file.api_version;
        let is_rolled_back = file.stated_version().unwrap_or(1) != version;
        match &self.last_posted {
            // The API has read its rollback copy into its memory too, so only we have the newer
            // file.
            Some(ours) if !is_rolled_back && version <= ours.version => {
                let base = Base::new(ours.document.clone(), version);
                Ok(Aftermath {
                    base,
                    is_as_rejected: false,
                    last_good: Some(disk),
                })
            }
            _ if !is_rolled_back => Ok(Aftermath {
                base: Base::new(disk, version),
                is_as_rejected: false,
                last_good: None,
            }),
            ours => {
                let ours = ours.as_ref().filter(|ours| ours.version == version);
                let (base, is_as_rejected) = match (self.in_memory(version).await, ours) {
                    (Err(Error::Api(dataplane::Error::TooManyTransactions)), Some(ours)) => {
                        (ours.clone(), false)
                    }
                    (memory, _) => (memory?, ours.is_some()),
                };
                Ok(Aftermath {
                    base,
                    is_as_rejected,
                    last_good: Some(disk),
                })
            }
        }
    }

    /// Waits for as long as it takes to keep a long chain of reloads at one a second.
    pub async fn await_turn_to_reload(&self) {
        let debt = self
            .reloads_paid_at
            .saturating_duration_since(Instant::now());
        let wait = debt.saturating_sub(SECOND * (RELOAD_BURST - 1));
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Replaces the file, if the API is still at `version`. Gives the file as the API stored it,
    /// unless somebody else's commit came before the reply.
    pub async fn post(
        &mut self,
        document: &Document,
        version: u64,
        reload: &Reload,
    ) -> Result<Option<Document>, Error> {
        let is_forced = *reload == Reload::Force;
        let (sent_at, result) = loop {
            let (sent_at, refused_files) = (Instant::now(), self.trials.refused());
            let text = self.with_holds(document).to_stored_text();
            let result = self.api.client.commit(text, version, reload).await;
            if !matches!(result, Err(dataplane::Error::Invalid { .. }))
                || !self.trials.has_refused_more_than(refused_files).await
            {
                break (sent_at, result);
            }
            self.may_have_strays = true;
        };
        self.reader.forget();
        self.recent = None;
        if matches!(
            result,
            Ok(_) | Err(dataplane::Error::ReloadFailed(_) | dataplane::Error::RuntimeAction(_))
        ) {
            self.last_posted = Some(Base::new(document.clone(), version + 1));
            self.has_queued_reload =
                *reload == Reload::Queue || (self.has_queued_reload && !is_forced);
            if is_forced {
                self.reloads_paid_at = self.reloads_paid_at.max(Instant::now()) + SECOND;
            }
        }
        let reply = result?;
        let stored = self.without_holds(Document::parse(&reply.text));
        let is_current = reply.is_rendered()
            && reply
                .stated_version()
                .is_some_and(|stated| stated > version);
        if is_current {
            self.reader.remember(sent_at, stored.clone());
            self.keep(Base::new(
                stored.clone(),
                reply.stated_version().unwrap_or(reply.api_version),
            ));
        }
        // This comes before any answer, since the provider may end right after that.
        if self.may_have_strays {
            self.may_have_strays = transactions::sweep(&self.api, version).await.is_err();
        }
        Ok((reply.stated_version() == Some(version + 1)).then_some(stored))
    }
}
