//! The notes that one process of the provider leaves for the next, in Terraform's data
//! directory. They hold only what names an object, which for an ACL is its line and for a map entry
//! its key. So only their owner may read them.
//!
//! - The plan's note has all that the plan showed. Terraform itself tells an apply nothing of that.
//! - The apply's note lists the objects whose creation or handover has begun. It is removed at the
//!   end of a good apply, so whatever is in it may be on the node and in no state.
//! - The check's note keeps an apply from checking its own plan a second time.
//!
//! Nothing depends on them being there, so a directory that cannot be written is no error.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use super::trace::Trace;
use crate::agenda::{Intent, ItemId, Outlook, digest};

/// The entry of the apply's note that stands for the apply itself.
const RUNNING: &str = "apply";

/// The entry that says that the apply's plan had servers.
const WITH_SERVERS: &str = "plan with servers";

/// How the entry starts that has the name of an apply's plan.
const PLAN_NAMED: &str = "plan named ";

/// How the entry starts that names the backend of a route which was handed over.
const ROUTE_TO: &str = "handover of a route to ";

/// The notes of one provider block in one workspace.
pub struct Notes {
    /// The path of each, without its extension.
    stem: PathBuf,
    inherited: OnceLock<BTreeSet<String>>,
    run: Mutex<Run>,
}

/// A change that makes new objects.
#[derive(Deserialize, Serialize)]
pub struct Creation {
    /// An item that the state had before. Aliases for one node share their notes, and so do states
    /// that take turns in one directory, so this tells whose the objects are.
    pub beside: String,
    #[serde(flatten)]
    pub trace: Trace,
}

#[derive(Default)]
struct Run {
    /// Whether this process has begun to apply anything.
    has_begun: bool,
    /// What this process has put on a node, or left there, that no state may have.
    kept: BTreeSet<String>,
    /// What it has created, and Terraform will have recorded by the end of the run.
    created: BTreeSet<String>,
    open_changes: usize,
    has_failed: bool,
}

fn handover_entry(id: impl Display) -> String {
    format!("handover of {id}")
}

fn log(result: io::Result<()>) {
    match result {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "a note for the next run was not written");
        }
        _ => {}
    }
}

impl Notes {
    /// `variable` reads the environment, and `node` is the address of the block's first node.
    pub fn new(variable: &dyn Fn(&str) -> Option<String>, node: &str) -> Notes {
        let directory = PathBuf::from(variable("TF_DATA_DIR").unwrap_or(".terraform".into()));
        let selected = || fs::read_to_string(directory.join("environment")).ok();
        let workspace = variable("TF_WORKSPACE").or_else(selected);
        let workspace = workspace.unwrap_or("default".into());
        let name = digest(&format!("{} {node}", workspace.trim()));
        Notes {
            stem: directory.join("haproxy").join(name),
            inherited: OnceLock::new(),
            run: Mutex::default(),
        }
    }

    fn run(&self) -> MutexGuard<'_, Run> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn plan_path(&self) -> PathBuf {
        self.stem.with_extension("plan")
    }

    fn apply_path(&self) -> PathBuf {
        self.stem.with_extension("apply")
    }

    fn open(&self, path: PathBuf, options: &mut OpenOptions) -> io::Result<fs::File> {
        self.stem.parent().map_or(Ok(()), fs::create_dir_all)?;
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(options, 0o600);
        options.create(true).open(path)
    }

    /// Adds a line for each id to the apply's note: `+` enters it, and `-` takes it out again.
    fn append(&self, sign: char, ids: impl IntoIterator<Item = impl ToString>) {
        let lines = ids
            .into_iter()
            .map(|id| format!("{sign}{}\n", id.to_string()));
        let text: String = lines.collect();
        if !text.is_empty() {
            let file = self.open(self.apply_path(), OpenOptions::new().append(true));
            log(file.and_then(|mut file| file.write_all(text.as_bytes())));
        }
    }

    /// What earlier applies have left unfinished.
    fn inherited(&self) -> &BTreeSet<String> {
        self.inherited.get_or_init(|| {
            let mut unfinished = BTreeSet::new();
            let text = fs::read_to_string(self.apply_path()).unwrap_or_default();
            for line in text.lines() {
                match line.split_at_checked(1) {
                    Some(("+", id)) => unfinished.insert(id.to_owned()),
                    other => other.is_some_and(|(_, id)| unfinished.remove(id)),
                };
            }
            unfinished
        })
    }

    /// Whether the last apply was killed, so that HAProxy may lack what it saved.
    pub fn was_killed(&self) -> bool {
        self.inherited().contains(RUNNING)
    }

    /// Whether the last apply did not succeed, and its configuration had servers.
    pub fn had_servers(&self) -> bool {
        self.inherited().contains(WITH_SERVERS)
    }

    /// The names of the plans whose applies have begun since the last one that succeeded.
    pub fn unfinished_plans(&self) -> Vec<String> {
        let names = self
            .inherited()
            .iter()
            .filter_map(|it| it.strip_prefix(PLAN_NAMED));
        names.map(str::to_owned).collect()
    }

    /// Enters a change that begins. For the first one, it gives the plan's note if there is one.
    pub fn begin(&self, intent: &Intent) -> Option<Outlook> {
        let (mut run, mut plan) = (self.run(), None);
        if !std::mem::replace(&mut run.has_begun, true) {
            // This must be read before anything is added to it.
            self.inherited();
            self.append('+', [RUNNING]);
            let bytes = fs::read(self.plan_path()).unwrap_or_default();
            plan = serde_json::from_slice(&bytes).ok();
            let name = |plan: &Outlook| format!("{PLAN_NAMED}{}", plan.name());
            self.append('+', plan.as_ref().map(name));
            let has_servers = plan.as_ref().is_some_and(Outlook::has_servers);
            self.append(if has_servers { '+' } else { '-' }, [WITH_SERVERS]);
        }
        run.open_changes += 1;
        self.append('+', &intent.arriving);
        plan
    }

    /// Notes that a change is about to make its new objects.
    pub fn note_creation(&self, creation: &Creation) {
        self.append('+', serde_json::to_string(creation));
    }

    /// Takes that back, since the objects were there already and may be somebody else's.
    pub fn retract_creation(&self, creation: &Creation) {
        let entry = serde_json::to_string(creation).into_iter();
        self.append('-', entry.filter(|it| !self.inherited().contains(it)));
    }

    /// What earlier applies were about to make. [`Notes::has_unfinished`] tells which of their
    /// objects may be in no state.
    pub fn unfinished_creations(&self) -> Vec<Creation> {
        let entries = self.inherited().iter();
        Vec::from_iter(entries.filter_map(|entry| serde_json::from_str(entry).ok()))
    }

    /// Notes objects that may stay on a node with no resource that has them.
    pub fn keep<'a>(&self, ids: impl IntoIterator<Item = &'a ItemId> + Copy) {
        self.append('+', ids);
        self.run()
            .kept
            .extend(ids.into_iter().map(ItemId::to_string));
    }

    /// Notes objects that a resource has given up and left on the nodes, for another to take over.
    pub fn hand_over(&self, ids: &HashSet<ItemId>) {
        self.keep(ids);
        self.append('+', ids.iter().map(handover_entry));
    }

    /// Whether an earlier apply has handed this object over, and has not finished.
    pub fn was_handed_over(&self, id: &ItemId) -> bool {
        self.inherited().contains(&handover_entry(id))
    }

    /// Notes the backends of routes that were left on the nodes, for another resource to take over.
    pub fn hand_over_routes(&self, backends: Vec<&str>) {
        self.append('+', backends.iter().map(|it| format!("{ROUTE_TO}{it:?}")));
    }

    /// Whether an earlier apply has handed a route to this backend over, and has not finished.
    pub fn has_handed_over_route(&self, backend: &str) -> bool {
        self.inherited().contains(&format!("{ROUTE_TO}{backend:?}"))
    }

    /// Notes how a change has ended.
    pub fn end(&self, intent: &Intent, has_succeeded: bool) {
        let mut run = self.run();
        run.open_changes = run.open_changes.saturating_sub(1);
        run.has_failed |= !has_succeeded;
        let ids = intent.arriving.iter().map(ItemId::to_string);
        if has_succeeded {
            return run.created.extend(ids);
        }
        // What a failed create has found in its place is somebody else's.
        let is_ours = |id: &String| run.kept.contains(id) || self.inherited().contains(id);
        self.append('-', ids.filter(|id| !is_ours(id)));
    }

    /// Whether an earlier apply has begun to create one of these, and has not finished.
    pub fn has_unfinished(&self, ids: &[ItemId]) -> bool {
        ids.iter()
            .any(|id| self.inherited().contains(&id.to_string()))
    }

    /// Notes which run of the CLI has had its plan checked, or that none has.
    pub fn note_check(&self, run: Option<&str>) {
        let path = self.stem.with_extension("checked");
        log(match run {
            Some(run) => self
                .open(path, OpenOptions::new().write(true).truncate(true))
                .and_then(|mut file| file.write_all(run.as_bytes())),
            None => fs::remove_file(path),
        });
    }

    /// Whether an earlier process has checked the plan of this run of the CLI.
    pub fn was_checked_in(&self, run: &str) -> bool {
        fs::read_to_string(self.stem.with_extension("checked")).is_ok_and(|text| text == run)
    }

    /// Ends the process. One that has applied nothing leaves what it has `planned`. With
    /// `is_plan_fulfilled`, whatever was handed over is known to have found its new owner.
    pub fn close(&self, planned: &Outlook, is_plan_fulfilled: bool) {
        let run = self.run();
        if !run.has_begun && planned.has_changes() {
            let file = self.open(
                self.plan_path(),
                OpenOptions::new().write(true).truncate(true),
            );
            let json = serde_json::to_vec(planned).unwrap_or_default();
            return log(file.and_then(|mut file| file.write_all(&json)));
        }
        log(fs::remove_file(self.plan_path()));
        if !run.has_begun || run.open_changes > 0 {
            return;
        }
        if !run.has_failed && (is_plan_fulfilled || run.kept.is_subset(&run.created)) {
            return log(fs::remove_file(self.apply_path()));
        }
        self.append('-', run.created.iter().map(handover_entry));
        self.append('-', run.created.iter().map(String::as_str).chain([RUNNING]));
    }
}
