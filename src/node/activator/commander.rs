//! Carries out what the activator has decided: a reload, the commands that follow it, and the
//! admission of held-out servers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::lookout::Look;
use super::overrides::{self, Override, Overrides};
use super::readback::Expectation;
use crate::clock;
use crate::config::Document;
use crate::config::reload_notes::ReloadNotes;
use crate::config::servers::{self, ServerId, Servers};
use crate::dataplane::{self, AdminState, Reload, RuntimeAction, RuntimeSetting, WorkerInfo};
use crate::node::error::{Error, Warning};
use crate::node::publisher::{Base, Publisher, Standing};
use crate::node::retry::RetryingClient;
use crate::node::runtime::running_check::{self, action};
use crate::node::runtime::{Monitor, Sample, health};

pub struct Commander<'a> {
    pub api: &'a RetryingClient,
    pub monitor: &'a Monitor,
    pub publisher: &'a mut Publisher,
    /// The servers that are read back.
    pub written: &'a BTreeSet<ServerId>,
    /// The servers of the file that the old worker had loaded.
    pub loaded: &'a Servers,
    pub warnings: &'a mut Vec<Warning>,
    /// This is set if something on the way to the API refuses runtime commands.
    pub is_runtime_refused: &'a mut bool,
}

/// A commit with a reload that the API has called good.
pub struct Forced {
    pub stored: Option<Document>,
    /// The worker that has been given the overrides' states already.
    restored: Option<u64>,
}

/// What a commit for runtime commands has to do with a reload.
#[derive(Clone, Copy)]
enum Occasion {
    Any,
    /// It completes the reload that has replaced this worker.
    AfterReloadOf(u64),
    /// It is not made if another apply has begun a reload, whose worker the commands would miss.
    UnlessReloading,
}

impl Commander<'_> {
    /// Commits with a reload. The overrides' states are put back the moment that a new
    /// worker appears, since the reload command may take much longer to return.
    pub async fn force(
        &mut self,
        file: &Document,
        version: u64,
        old: &WorkerInfo,
        overrides: &Overrides,
    ) -> Result<Forced, Error> {
        const POLL: Duration = Duration::from_millis(3);
        let (api, mut restored) = (self.api, None);
        let watch = async {
            while !overrides.is_empty() && restored.is_none() {
                tokio::time::sleep(POLL).await;
                if let Ok(Some(worker)) = api.client.worker().await
                    && worker.succeeds(old)
                    && put_states_back(api, overrides).await.is_ok()
                {
                    restored = Some(worker.pid);
                }
            }
            std::future::pending().await
        };
        let stored = tokio::select! {
            posted = self.publisher.post(file, version, &Reload::Force) => posted?,
            never = watch => never,
        };
        Ok(Forced { stored, restored })
    }

    /// Waits for the worker that replaces `old`, and gives it the overrides' states. Also gives
    /// whether it came only after the reload command had returned.
    pub async fn await_worker(
        &self,
        forced: &Forced,
        old: &WorkerInfo,
        overrides: &Overrides,
    ) -> Result<(WorkerInfo, bool), Error> {
        let (worker, has_lagged) = self.monitor.await_new_worker(old).await?;
        if forced.restored != Some(worker.pid) {
            put_states_back(self.api, overrides).await?;
        }
        Ok((worker, has_lagged))
    }

    /// The running check after a reload. It reloads once more if that may help, or if the worker
    /// `may_be_stale` because the timer had it read the file before our commit. Gives the worker that has
    /// passed.
    pub async fn confirm(
        &mut self,
        worker: WorkerInfo,
        (look, overrides): (&Look, &Overrides),
        may_be_stale: bool,
    ) -> Result<WorkerInfo, Error> {
        if !may_be_stale && self.correct(look, overrides, false).await? {
            return Ok(worker);
        }
        let mut retries = self.api.retries();
        let (forced, old) = loop {
            let attempt = async {
                let base = self.current_base().await?;
                let old = self.monitor.worker(Instant::now()).await?;
                let old = old.unwrap_or_else(|| worker.clone());
                let forced = self.force(&base.document, base.version, &old, overrides);
                Ok((forced.await?, old))
            };
            match attempt.await {
                Ok(done) => break done,
                Err(error) => retries.wait(error).await?,
            }
        };
        let (worker, _) = self.await_worker(&forced, &old, overrides).await?;
        self.correct(look, overrides, true).await?;
        Ok(worker)
    }

    /// Reads the worker back and corrects it. Gives false if it needs another reload, or fails for
    /// that if this `is_last_try`.
    async fn correct(
        &mut self,
        look: &Look,
        overrides: &Overrides,
        is_last_try: bool,
    ) -> Result<bool, Error> {
        self.put_weights_back(overrides, look.sample.worker.pid)
            .await?;
        for has_corrected in [false, true] {
            let base = self.current_base().await?;
            let has_state_file = servers::loads_state_file(&base.document);
            let (written, held) = (self.written, self.publisher.held());
            let backends = BTreeSet::from_iter(written.iter().map(|id| id.backend.as_str()));
            let running = running_check::read_after_reload(
                self.monitor,
                &base.document,
                backends,
                has_state_file,
            )
            .await?;
            let expectation = Expectation {
                written,
                loaded: self.loaded,
                has_corrected,
                held,
                overrides,
                before_state_file: has_state_file.then_some(&look.sample),
            };
            let next = servers::all(&base.document);
            let mut findings = expectation.compare(&next, &running);
            if !has_corrected {
                findings
                    .corrections
                    .extend(expectation.silence_agents(&next, &look.sample));
            }
            if has_state_file && !has_corrected {
                // The state file has brought back check ports too, those that we gave to slots among them.
                let ports = next
                    .iter()
                    .filter(|(id, it)| {
                        (written.contains(id) || it.slot.is_some()) && id.fits_command()
                    })
                    .filter_map(|(id, it)| Some((id, it.port_to_check()?)));
                let commands = ports.map(|(id, port)| action(id, RuntimeSetting::CheckPort(port)));
                findings.corrections.extend(commands);
            }
            self.publisher.keep(base);
            if findings.needs_reload || (has_corrected && !findings.faults.is_empty()) {
                // Another client may have changed these servers since our commit.
                if !is_last_try {
                    self.publisher.take_recent();
                    return Ok(false);
                }
                let report = format!(
                    "The reload command succeeded, but the running HAProxy is not as the file says. If it lacks a server, check that it loads the file that the API manages.\n{}",
                    findings.faults.join("\n")
                );
                return Err(dataplane::Error::ReloadFailed(report).into());
            }
            if findings.corrections.is_empty() {
                break;
            }
            self.run(findings.corrections).await?;
            if findings.moves_live_server
                && look.sample.worker.keeps_old_connections()
                && self.monitor.is_used(Instant::now()).await?
            {
                if !is_last_try {
                    return Ok(false);
                }
                self.warnings.push(Warning::StaleStateFile);
            }
        }
        Ok(true)
    }

    /// The API sets a weight only as part of a commit. That commit also takes out the notes of the
    /// reload that has replaced the worker `old`.
    async fn put_weights_back(&mut self, overrides: &Overrides, old: u64) -> Result<(), Error> {
        if !overrides.values().any(|it| it.is_by_operator()) {
            return Ok(());
        }
        let [ready, drain, maint] =
            [AdminState::Ready, AdminState::Drain, AdminState::Maint].map(RuntimeSetting::State);
        let (mut commands, mut names) = (Vec::new(), Vec::new());
        for (id, it) in overrides.iter().filter(|(id, _)| id.fits_command()) {
            let Some(weight) = it.weight.map(RuntimeSetting::Weight) else {
                continue;
            };
            let settings = match it.state {
                // The statistics do not show a weight that is set during maintenance, so the next
                // reload would forget it.
                Some(AdminState::Maint) => vec![drain, weight, maint],
                None if it.first_state().is_some() => vec![weight, ready],
                _ => vec![weight],
            };
            commands.extend(settings.into_iter().map(|setting| action(id, setting)));
            names.push(id.to_string());
        }
        match self.commit(commands, Occasion::AfterReloadOf(old)).await {
            // Those that were to get weight 0 stay draining, which comes to the same.
            Err(error) if is_refusal(&error) => {
                let cause = error.to_string();
                self.warnings
                    .push(Warning::WeightsForgotten { names, cause });
                Ok(())
            }
            other => other.map(drop),
        }
    }

    /// Has each of these held servers checked, and then gives it its traffic. One that has failed
    /// is down by then, and takes none.
    pub async fn admit(&mut self, file: &Document, held: &BTreeSet<ServerId>) -> Result<(), Error> {
        // Each reload by another client puts them back into maintenance, where they are not checked.
        const TRIES: u32 = 5;
        if held.is_empty() {
            return Ok(());
        }
        let all = servers::possible(file);
        let intervals = held
            .iter()
            .filter_map(|id| Some(all.get(id)?.check_interval));
        let interval = intervals.max().unwrap_or_default();
        for tries_left in (0..TRIES).rev() {
            let before = self.monitor.sample(Instant::now()).await?;
            // A state file may have opened one, with the health of its old address.
            let opened = with_status(held, &before, &["UP"]);
            let unchecked = with_status(held, &before, &["UP", "MAINT"]);
            let commands = [
                commands(&opened, AdminState::Maint),
                commands(&unchecked, AdminState::Drain),
            ];
            self.run(commands.concat()).await?;
            let after = health::await_first_checks(self.monitor, held, interval).await?;
            let is_same_worker = worker_of(&before) == worker_of(&after);
            if (is_same_worker || tries_left == 0)
                && self
                    .release(held, &after, is_same_worker, tries_left > 0)
                    .await?
            {
                break;
            }
        }
        Ok(())
    }

    /// Ends the hold on servers whose checks `sample` shows. If it `may_yield`, it gives false and
    /// does nothing once another apply has begun a reload.
    async fn release(
        &mut self,
        held: &BTreeSet<ServerId>,
        sample: &Option<Arc<Sample>>,
        is_same_worker: bool,
        may_yield: bool,
    ) -> Result<bool, Error> {
        let down = Override {
            is_down: true,
            ..Override::default()
        };
        // One that has no result yet starts as down, and its checks bring it up.
        let stats = |id: &ServerId| sample.as_ref()?.of(id);
        let unchecked = held
            .iter()
            .filter(|id| stats(id).is_some_and(|it| it.awaits_first_check()));
        let mut failed = Overrides::from_iter(unchecked.map(|id| (id.clone(), down)));
        put_states_back(self.api, &failed).await?;
        let names = Vec::from_iter(failed.keys().map(ServerId::to_string));

        // With no reload, it is an operator who has put one into maintenance meanwhile.
        let is_opened =
            |id: &&ServerId| stats(id).is_some_and(|it| !is_same_worker || it.status != "MAINT");
        let ready = commands(
            &Vec::from_iter(held.iter().filter(is_opened)),
            AdminState::Ready,
        );
        let occasion = if may_yield {
            Occasion::UnlessReloading
        } else {
            Occasion::Any
        };
        self.publisher.release(held);
        let is_released = self.commit(ready, occasion).await;
        if !matches!(is_released, Ok(true)) {
            self.publisher.hold(held.iter().cloned());
            return is_released;
        }
        self.warnings
            .extend((!names.is_empty()).then_some(Warning::NotCheckedYet(names)));

        // Another client's reload since the sample would have left these as up.
        failed.extend(
            with_status(held, sample, &["DOWN"])
                .into_iter()
                .map(|id| (id.clone(), down)),
        );
        if !failed.is_empty() {
            let now = self.monitor.worker(Instant::now()).await?;
            if now.map(|it| it.pid) != worker_of(sample) {
                put_states_back(self.api, &failed).await?;
            }
        }
        Ok(true)
    }

    /// Waits for the reload that `file` says another apply has begun. Gives whether one has come.
    pub async fn await_other_reload(&self, file: &Document) -> Result<bool, Error> {
        const POLL: Duration = Duration::from_millis(50);
        let notes = ReloadNotes::read(file);
        let Some(old) = notes.unloaded.as_ref().map(|it| it.worker) else {
            return Ok(false);
        };
        let Some(longest) = notes.reload_under_way(old, clock::now()) else {
            return Ok(false);
        };
        let (start, mut has_waited) = (Instant::now(), false);
        while start.elapsed() < longest {
            if self
                .monitor
                .worker(Instant::now())
                .await?
                .is_none_or(|it| it.pid != old)
            {
                return Ok(has_waited);
            }
            has_waited = true;
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }

    /// Commits the file as it is, for the sake of these commands.
    async fn run(&mut self, commands: Vec<RuntimeAction>) -> Result<(), Error> {
        if !commands.is_empty() {
            self.commit(commands, Occasion::Any).await?;
        }
        Ok(())
    }

    /// Gives false if the occasion has passed.
    async fn commit(
        &mut self,
        commands: Vec<RuntimeAction>,
        occasion: Occasion,
    ) -> Result<bool, Error> {
        let (mut retries, reload) = (self.api.retries(), Reload::Skip(commands));
        loop {
            let attempt = async {
                let mut base = self.current_base().await?;
                match occasion {
                    Occasion::AfterReloadOf(old) => {
                        overrides::remove_notes(&mut base.document, old)
                    }
                    Occasion::UnlessReloading
                        if self.await_other_reload(&base.document).await? =>
                    {
                        return Ok(false);
                    }
                    _ => {}
                }
                self.publisher
                    .post(&base.document, base.version, &reload)
                    .await?;
                Ok(true)
            };
            let error = match attempt.await {
                Ok(is_made) => return Ok(is_made),
                Err(error) => error,
            };
            self.publisher.note_failure(&error);
            if is_refusal(&error) {
                let is_by_haproxy = matches!(error, Error::Api(dataplane::Error::RuntimeAction(_)));
                *self.is_runtime_refused |= !is_by_haproxy;
                return Err(error);
            }
            retries.wait(error).await?;
        }
    }

    /// The file with everyone's changes. A node that has lost our commit is left to the writer,
    /// which knows what that held.
    async fn current_base(&mut self) -> Result<Base, Error> {
        if let Some(base) = self.publisher.take_recent() {
            return Ok(base);
        }
        match self.publisher.read().await? {
            (base, Standing::InStep) => Ok(base),
            _ => Err(Error::NotLive(Box::new(dataplane::Error::Conflict.into()))),
        }
    }
}

fn worker_of(sample: &Option<Arc<Sample>>) -> Option<u64> {
    sample.as_ref().map(|sample| sample.worker.pid)
}

/// Those of `servers` whose status starts with one of these words.
fn with_status<'a>(
    servers: &'a BTreeSet<ServerId>,
    sample: &Option<Arc<Sample>>,
    words: &[&str],
) -> Vec<&'a ServerId> {
    let has_it = |id: &&ServerId| {
        let stats = sample.as_ref().and_then(|sample| sample.of(id));
        stats.is_some_and(|stats| words.iter().any(|word| stats.status.starts_with(word)))
    };
    servers.iter().filter(has_it).collect()
}

/// The commands that give these servers a state.
fn commands(servers: &[&ServerId], state: AdminState) -> Vec<RuntimeAction> {
    let command = |id: &&ServerId| action(id, RuntimeSetting::State(state));
    servers.iter().map(command).collect()
}

/// Gives servers their state and their failed health again, with no commit.
async fn put_states_back(api: &RetryingClient, overrides: &Overrides) -> Result<(), Error> {
    const AT_ONCE: usize = 8;
    let mut requests = Vec::new();
    for (id, it) in overrides
        .iter()
        .filter(|(_, it)| it.first_state().is_some() || it.is_down)
    {
        requests.push(api.retrying(move || async move {
            let mut is_down = it.is_down;
            if let Some(address) = it.looked_up.filter(|_| is_down) {
                let list = api
                    .client
                    .running_servers(&id.backend)
                    .await?
                    .unwrap_or_default();
                is_down = list.get(&id.name).and_then(|it| it.address()) == Some(address);
            }
            let server = (&*id.backend, &*id.name);
            api.client
                .set_server_state(server, it.first_state(), is_down)
                .await
        }));
    }
    stream::iter(requests)
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}

/// Whether HAProxy, or a proxy in front of the API, will not take runtime commands.
fn is_refusal(error: &Error) -> bool {
    use dataplane::Error::{Api, NotTheApi, RuntimeAction};
    matches!(
        error,
        Error::Api(
            RuntimeAction(_)
                | NotTheApi(_)
                | Api {
                    status: 400..500,
                    ..
                }
        )
    )
}
