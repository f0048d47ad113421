//! The running check after a reload: what the new worker must have, and what puts it right.

use std::collections::BTreeSet;

use super::overrides::Overrides;
use crate::config::servers::{Server, ServerId, Servers};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting};
use crate::node::runtime::Sample;
use crate::node::runtime::running_check::{self, Difference, RunningServers, action};

/// What a new worker is compared with, besides the file.
pub struct Expectation<'a> {
    /// The servers that this apply has written, or has found to be wrong.
    pub written: &'a BTreeSet<ServerId>,
    /// The servers that are loaded in maintenance until their first check.
    pub held: &'a BTreeSet<ServerId>,
    pub overrides: &'a Overrides,
    /// The old worker, if a state file may have brought back anything for any server.
    pub before_state_file: Option<&'a Sample>,
}

/// What the comparison has found.
#[derive(Default)]
pub struct Findings {
    /// Each thing that is wrong, in words.
    pub faults: Vec<String>,
    pub corrections: Vec<RuntimeAction>,
    /// One of the faults cannot be corrected without a reload.
    pub needs_reload: bool,
    /// One of the corrections gives a new address to a server that has been taking requests.
    pub moves_live_server: bool,
}

impl Expectation<'_> {
    pub fn compare(&self, file: &Servers, running: &RunningServers) -> Findings {
        let mut findings = Findings::default();
        let is_in_scope =
            |id: &ServerId| self.before_state_file.is_some() || self.written.contains(id);
        for (id, server) in file
            .iter()
            .filter(|(id, it)| is_in_scope(id) && !it.is_held)
        {
            let differences = running_check::compare(server, running.get(id)).into_iter();
            for difference in differences.filter(|it| self.is_fault(id, server, *it)) {
                findings
                    .faults
                    .push(format!("The server {id} {difference}."));
                match difference.correction().filter(|_| id.fits_command()) {
                    Some(setting) => self.correct(id, server, setting, &mut findings),
                    None => findings.needs_reload = true,
                }
            }
        }
        findings
    }

    fn is_fault(&self, id: &ServerId, server: &Server, difference: Difference) -> bool {
        let kept = self.overrides.get(id).copied().unwrap_or_default();
        match difference {
            Difference::Missing => self.written.contains(id),
            // Another owner's server that ran at another address before is that owner's business.
            Difference::Address { .. } => {
                let before = self.before_state_file.and_then(|sample| sample.of(id));
                let was_right = |stats| !super::admission::is_moved(None, server, stats);
                self.written.contains(id) || before.is_some_and(was_right)
            }
            Difference::State { .. } => kept.state.is_none() && !self.held.contains(id),
            Difference::Weight { .. } => kept.weight.is_none(),
        }
    }

    fn correct(
        &self,
        id: &ServerId,
        server: &Server,
        setting: RuntimeSetting,
        into: &mut Findings,
    ) {
        let kept = self.overrides.get(id).and_then(|it| it.state);
        let is_out =
            server.is_disabled() || self.held.contains(id) || kept == Some(AdminState::Maint);
        let is_live_move = matches!(setting, RuntimeSetting::Address(_)) && !is_out;
        into.moves_live_server |= is_live_move;
        let mut settings = vec![setting];
        // The state file has also brought back the old address's health. Maintenance clears that.
        if is_live_move && server.is_checked {
            settings.insert(0, RuntimeSetting::State(AdminState::Maint));
            settings.push(RuntimeSetting::State(kept.unwrap_or(AdminState::Ready)));
        }
        into.corrections
            .extend(settings.into_iter().map(|it| action(id, it)));
    }
}
