//! Collects what Terraform shows of its plan, and lets a check wait for more of it.
//!
//! Terraform plans unrelated resources in any order. So before a check warns of something that
//! another resource could cure, it holds its answer until Terraform has nothing more to ask.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::provider::rehearsal::plan_view::PlanView;

/// Terraform is taken to have nothing more to ask once no call has been at work for this long.
const QUIET: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Watch {
    plan: Mutex<PlanView>,
    calls: Mutex<Calls>,
    /// This is cancelled when the apply begins, or at Ctrl-C.
    pub ended: CancellationToken,
}

#[derive(Default)]
struct Calls {
    open: usize,
    held: usize,
    last_work: Option<Instant>,
    /// How often Terraform has gone quiet, which ends every wait at once.
    silences: usize,
}

/// How a wait for more of the plan has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// What was waited for has come, or the check has ended.
    Needless,
    /// Terraform has shown all that does not depend on a held call.
    InVain,
    /// The call could not be held, since Terraform would have no slot left for any other.
    Impossible,
}

/// A call of Terraform's counts as open for as long as this lives.
pub struct OpenCall<'a>(&'a Watch);

/// The same for a call that is held.
struct HeldCall<'a>(&'a Watch);

impl Watch {
    pub fn plan(&self) -> MutexGuard<'_, PlanView> {
        self.plan.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open_call(&self) -> OpenCall<'_> {
        self.calls().open += 1;
        OpenCall(self)
    }

    /// Holds an open call until `is_cured`. Terraform makes `parallelism` calls at once.
    pub async fn wait(&self, parallelism: usize, is_cured: impl Fn(&PlanView) -> bool) -> Wait {
        let is_needless = || self.ended.is_cancelled() || is_cured(&self.plan());
        if is_needless() {
            return Wait::Needless;
        }
        let Some(_held) = self.hold(parallelism) else {
            return Wait::Impossible;
        };
        let silences = self.calls().silences;
        while !is_needless() {
            if self.count_silences() > silences {
                return Wait::InVain;
            }
            tokio::time::sleep(POLL).await;
        }
        Wait::Needless
    }

    fn hold(&self, parallelism: usize) -> Option<HeldCall<'_>> {
        let mut calls = self.calls();
        if calls.held + 1 >= parallelism {
            return None;
        }
        calls.held += 1;
        calls.last_work = Some(Instant::now());
        Some(HeldCall(self))
    }

    fn count_silences(&self) -> usize {
        let mut calls = self.calls();
        let is_quiet = calls.last_work.is_some_and(|at| at.elapsed() >= QUIET);
        if is_quiet && calls.open <= calls.held {
            calls.silences += 1;
            calls.last_work = None;
        }
        calls.silences
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.calls();
        calls.open = calls.open.saturating_sub(1);
        calls.last_work = Some(Instant::now());
    }
}

impl Drop for HeldCall<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.calls();
        calls.held = calls.held.saturating_sub(1);
    }
}
