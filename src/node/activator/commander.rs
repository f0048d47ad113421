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
use crate::config::Document;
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
        self.put_weights_back(overrides).await?;
        for has_corrected in [false, true] {
            let base = self.current_base().await?;
            let has_state_file = servers::loads_state_file(&base.document);
            let (written, held) = (self.written, self.publisher.held());
            let backends = BTreeSet::from_iter(written.iter().map(|id| id.backend.as_str()));
            let running = running_check::read(self.monitor, backends, has_state_file).await?;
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
            if has_state_file && !has_corrected {
                // The API does not show which port a server is checked on.
                let port = |id| Some((id, next.get(id)?.check_port?));
                let ports = written
                    .iter()
                    .filter(|id| id.fits_command())
                    .filter_map(port);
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
            let is_in_use = async || {
                Ok::<_, Error>(self.monitor.sample_if_used(Instant::now()).await?.is_some())
            };
            if findings.moves_live_server
                && look.sample.worker.keeps_old_connections()
                && is_in_use().await?
            {
                if !is_last_try {
                    return Ok(false);
                }
                self.warnings.push(Warning::StaleStateFile);
            }
        }
        Ok(true)
    }

    /// The API sets a weight only as part of a commit. That commit also takes out the note of what
    /// was to be put back.
    async fn put_weights_back(&mut self, overrides: &Overrides) -> Result<(), Error> {
        if overrides
            .values()
            .all(|it| it.state.is_none() && it.weight.is_none())
        {
            return Ok(());
        }
        let (mut commands, mut names, mut stand_ins) = (Vec::new(), Vec::new(), Overrides::new());
        for (id, it) in overrides.iter().filter(|(id, _)| id.fits_command()) {
            if let Some(weight) = it.weight.map(RuntimeSetting::Weight) {
                // The statistics do not show a weight that is set during maintenance, so the next
                // reload would forget it.
                let [drain, maint] =
                    [AdminState::Drain, AdminState::Maint].map(RuntimeSetting::State);
                let settings = match it.state {
                    Some(AdminState::Maint) => vec![drain, weight, maint],
                    _ => vec![weight],
                };
                commands.extend(settings.into_iter().map(|setting| action(id, setting)));
            }
            names.extend(it.weight.map(|_| id.to_string()));
            if it.first_state() != it.state {
                let ready = Override {
                    state: Some(AdminState::Ready),
                    ..Override::default()
                };
                stand_ins.insert(id.clone(), ready);
            }
        }
        let without_note = |file: &mut Document| overrides::write_note(file, &Overrides::new(), 0);
        match self.commit(commands, without_note).await {
            Ok(()) => put_states_back(self.api, &stand_ins).await,
            // Those that were to get weight 0 stay draining, which comes to the same.
            Err(error) if is_refusal(&error) => {
                let cause = error.to_string();
                self.warnings
                    .push(Warning::WeightsForgotten { names, cause });
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Has each of these held servers checked, and then gives it its traffic. One that has failed
    /// is down by then, and takes none.
    pub async fn admit(&mut self, file: &Document, held: &BTreeSet<ServerId>) -> Result<(), Error> {
        if held.is_empty() {
            return Ok(());
        }
        let all = servers::all(file);
        let intervals = held
            .iter()
            .filter_map(|id| Some(all.get(id)?.check_interval));
        let interval = intervals.max().unwrap_or_default();
        let mut sample = self.monitor.sample(Instant::now()).await?;
        let in_state = |sample: &Option<Arc<Sample>>, status: &str| -> Vec<&ServerId> {
            let is_so = |id: &&ServerId| {
                let stats = sample.as_ref().and_then(|sample| sample.of(id));
                stats.is_some_and(|stats| stats.status.starts_with(status))
            };
            held.iter().filter(is_so).collect()
        };
        let to = |state, ids: Vec<&ServerId>| {
            Vec::from_iter(
                ids.iter()
                    .map(|id| action(id, RuntimeSetting::State(state))),
            )
        };
        // Each reload by another client puts them back into maintenance, where they are not checked.
        let worker = |sample: &Option<Arc<Sample>>| sample.as_ref().map(|it| it.worker.pid);
        let mut is_reloaded = false;
        for _ in 0..3 {
            let drained_in = worker(&sample);
            self.run(to(AdminState::Drain, in_state(&sample, "MAINT")))
                .await?;
            sample = health::await_first_checks(self.monitor, held, interval).await?;
            is_reloaded = worker(&sample) != drained_in;
            if !is_reloaded {
                break;
            }
        }
        // With no reload, it is an operator who has put one into maintenance meanwhile.
        let by_operator = BTreeSet::from_iter(in_state(&sample, "MAINT"));
        let mut opened = in_state(&sample, "");
        opened.retain(|id| is_reloaded || !by_operator.contains(id));
        // One that has no result yet starts as down, and its checks bring it up.
        let is_unchecked = |id: &&ServerId| {
            let stats = sample.as_ref().and_then(|sample| sample.of(id));
            stats.is_some_and(|stats| stats.awaits_first_check())
        };
        let down = Override {
            is_down: true,
            ..Override::default()
        };
        let unchecked = Overrides::from_iter(
            held.iter()
                .filter(is_unchecked)
                .map(|id| (id.clone(), down)),
        );
        put_states_back(self.api, &unchecked).await?;
        if !unchecked.is_empty() {
            let names = unchecked.keys().map(ServerId::to_string).collect();
            self.warnings.push(Warning::NotCheckedYet(names));
        }
        self.publisher.release(held);
        let released = self.commit(to(AdminState::Ready, opened), |_| ()).await;
        if released.is_err() {
            self.publisher.hold(held.iter().cloned());
        }
        released
    }

    /// Commits the file as it is, for the sake of these commands.
    async fn run(&mut self, commands: Vec<RuntimeAction>) -> Result<(), Error> {
        if commands.is_empty() {
            return Ok(());
        }
        self.commit(commands, |_| ()).await
    }

    async fn commit(
        &mut self,
        commands: Vec<RuntimeAction>,
        edit: impl Fn(&mut Document),
    ) -> Result<(), Error> {
        let (api, reload) = (self.api, Reload::Skip(commands));
        let mut retries = api.retries();
        loop {
            let attempt = async {
                let mut base = self.current_base().await?;
                edit(&mut base.document);
                self.publisher
                    .post(&base.document, base.version, &reload)
                    .await
            };
            let Err(error) = attempt.await else {
                return Ok(());
            };
            self.publisher.note_failure(&error);
            if is_refusal(&error) {
                *self.is_runtime_refused |=
                    !matches!(error, Error::Api(dataplane::Error::RuntimeAction(_)));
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
