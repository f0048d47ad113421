//! The running check after a reload: what the new worker must have, and what puts it right.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::overrides::Overrides;
use crate::config::servers::{Server, ServerId, Servers};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting};
use crate::node::runtime::Sample;
use crate::node::runtime::running_check::{self, Difference, Running, RunningServers, action};

/// What a new worker is compared with, besides the file.
pub struct Expectation<'a> {
    /// The servers that this apply has written, or has found to be wrong.
    pub written: &'a BTreeSet<ServerId>,
    /// The servers of the file that the old worker had loaded.
    pub loaded: &'a Servers,
    /// The servers that are loaded in maintenance until their first check.
    pub held: &'a BTreeSet<ServerId>,
    pub overrides: &'a Overrides,
    /// The corrections of a first comparison have been made.
    pub has_corrected: bool,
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
            let running = running.get(id);
            if running.is_some_and(|running| self.keeps_old_host(id, server, running)) {
                findings.needs_reload = true;
                findings.faults.push(format!(
                    "The server {id} has the address that the state file had for it, and has not looked up its new host name. Give it `init_addr = \"libc\"`, or `resolvers`."
                ));
            }
            if !self.has_corrected
                && running.is_some_and(|it| self.is_down_by_state_file(id, server, it))
            {
                // Maintenance clears its health, so that it counts as up until its next check.
                let states = [AdminState::Maint, AdminState::Ready].map(RuntimeSetting::State);
                findings.corrections.extend(states.map(|it| action(id, it)));
            }
            // The statistics do not show a weight that is set during maintenance.
            let is_in_maintenance = running.is_some_and(|it| it.state == Some(AdminState::Maint));
            let can_be_seen = |it: &Difference| {
                !(self.has_corrected
                    && is_in_maintenance
                    && matches!(it, Difference::Weight { .. }))
            };
            let differences = running_check::compare(server, running)
                .into_iter()
                .filter(can_be_seen);
            for difference in differences.filter(|it| self.is_fault(id, server, *it)) {
                findings
                    .faults
                    .push(format!("The server {id} {difference}."));
                match difference
                    .correction()
                    .filter(|_| id.fits_command())
                    .zip(running)
                {
                    Some((setting, running)) => {
                        self.correct((id, server, running), setting, &mut findings)
                    }
                    None => findings.needs_reload = true,
                }
            }
        }
        findings
    }

    /// Whether a state file has given the server its old address in place of its new host's. Only
    /// the node could say what that name leads to, so this cannot be corrected.
    fn keeps_old_host(&self, id: &ServerId, server: &Server, running: &Running) -> bool {
        let has_new_host = self
            .loaded
            .get(id)
            .is_some_and(|old| old.host != server.host);
        let takes_last =
            server.ip().is_none() && server.prefers_last_address && !server.has_resolvers;
        let before = self
            .before_state_file
            .and_then(|sample| Running::from(sample.of(id)?).address);
        let is_same = before
            .zip(running.address)
            .is_some_and(|(old, new)| old.ip() == new.ip());
        self.written.contains(id) && has_new_host && takes_last && is_same
    }

    /// Whether an old state file has marked a server as down that was healthy until the reload.
    fn is_down_by_state_file(&self, id: &ServerId, server: &Server, running: &Running) -> bool {
        let before = self.before_state_file.and_then(|sample| sample.of(id));
        let was_healthy = before.is_some_and(|it| it.serves() && it.has_passed_check());
        let is_as_before = self.loaded.get(id) == Some(server) && !self.held.contains(id);
        running.is_down && was_healthy && is_as_before && id.fits_command()
    }

    /// The commands that keep agents from ending a maintenance of `file` by answering `ready`: one
    /// that this apply has written, or one whose agent the old worker did not ask.
    pub fn silence_agents(&self, file: &Servers, old: &Sample) -> Vec<RuntimeAction> {
        let is_parked = |(id, server): &(&ServerId, &Server)| {
            let was_silent = || old.of(id).is_some_and(|it| it.agent_status.is_empty());
            server.has_agent
                && server.is_disabled()
                && id.fits_command()
                && (self.written.contains(id) || was_silent())
        };
        let settings = [
            RuntimeSetting::Agent(false),
            RuntimeSetting::State(AdminState::Maint),
        ];
        let parked = file.iter().filter(is_parked);
        parked
            .flat_map(|(id, _)| settings.map(|it| action(id, it)))
            .collect()
    }

    fn is_fault(&self, id: &ServerId, server: &Server, difference: Difference) -> bool {
        // Where another owner's server differed from its line before too, the state file is meant
        // to keep that, as with spare slots that are filled at the socket.
        if !self.written.contains(id) {
            let Some(before) = self.before_state_file.and_then(|sample| sample.of(id)) else {
                return false;
            };
            let earlier = running_check::compare(server, Some(&before.into()));
            let is_alike = |it: &Difference| discriminant(it) == discriminant(&difference);
            let was_spare_in_use = server.is_disabled() && !before.status.starts_with("MAINT");
            if earlier.iter().any(is_alike) || was_spare_in_use || difference == Difference::Missing
            {
                return false;
            }
        }
        let kept = self.overrides.get(id).copied().unwrap_or_default();
        match difference {
            Difference::Missing | Difference::Address { .. } => true,
            Difference::State { .. } => kept.first_state().is_none() && !self.held.contains(id),
            Difference::Weight { .. } => kept.weight.is_none(),
        }
    }

    fn correct(
        &self,
        (id, server, running): (&ServerId, &Server, &Running),
        setting: RuntimeSetting,
        into: &mut Findings,
    ) {
        // A state file can also have opened a server that was to be loaded in maintenance.
        let is_open = running.state != Some(AdminState::Maint);
        let is_live_move = matches!(setting, RuntimeSetting::Address(_)) && is_open;
        into.moves_live_server |= is_live_move;
        let mut settings = vec![setting];
        // The state file has also brought back the old address's health. Maintenance clears that.
        if is_live_move && server.is_checked {
            let kept = self.overrides.get(id).and_then(|it| it.state);
            let stays_out = server.is_disabled() || self.held.contains(id);
            settings.insert(0, RuntimeSetting::State(AdminState::Maint));
            let state = kept.unwrap_or(AdminState::Ready);
            settings.extend((!stays_out).then_some(RuntimeSetting::State(state)));
        }
        into.corrections
            .extend(settings.into_iter().map(|it| action(id, it)));
    }
}
