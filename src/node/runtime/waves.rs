//! Lets at most half of a busy backend's servers move at a time.
//!
//! A server that moves is held out until its first check at the new address, and the others must
//! take its requests meanwhile.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::sample::Sample;
use crate::catalog::SERVER;
use crate::config::edit::{ADDRESS, Action, Change, Key};
use crate::config::marks::Mark;
use crate::config::{Document, Place, SectionId, grammar};
use crate::dataplane::ServerStats;
use crate::node::lock::lock;

/// Changes that are committed together, once there is room for their moves.
pub struct Wave {
    pub changes: Vec<Change>,
    room: Option<(Arc<Semaphore>, u32)>,
}

impl Wave {
    /// Changes that need no room.
    pub fn unlimited(changes: Vec<Change>) -> Wave {
        Wave {
            changes,
            room: None,
        }
    }

    /// The move of this wave that leaves its backend no other server that serves, if there is one.
    /// It also gives those that are down, which an apply that was killed may have moved to dead
    /// machines.
    pub fn last_healthy(&self, file: &Document, sample: &Sample) -> Option<(&Change, Vec<String>)> {
        let moves = self.changes.iter();
        let moves = Vec::from_iter(moves.filter(|it| moves_serving(it, file, sample)));
        let first = *moves.first()?;
        let others = || {
            let all = sample.servers(&first.key.place.section.name);
            all.filter(|(name, _)| !moves.iter().any(|it| it.key.place.name() == *name))
        };
        let down = others().filter(|(_, it)| it.status.starts_with("DOWN"));
        let down = Vec::from_iter(down.map(|(name, _)| name.clone()));
        (!others().any(|(_, it)| it.serves())).then_some((first, down))
    }

    /// Waits for room, which is given back when the result is dropped.
    pub async fn take_room(&self) -> Option<OwnedSemaphorePermit> {
        let (room, moves) = self.room.clone()?;
        room.acquire_many_owned(moves).await.ok()
    }
}

/// The room of each backend, which all resources share, and its size.
#[derive(Default)]
pub struct Waves(Mutex<HashMap<SectionId, (Arc<Semaphore>, usize)>>);

/// The changes that add a server which is checked at the new address of this move, and takes no
/// requests. It is retired from the start, so that any later apply removes it after a kill.
pub fn trial_of(change: &Change, file: &Document) -> Option<(Place, Vec<Change>)> {
    let (place, Action::Update(patch)) = (&change.key.place, &change.action) else {
        return None;
    };
    let mut fields = grammar::read(&SERVER, file.image(place).first()?);
    fields.extend(patch.clone());
    // No two servers can share these, and a cookie would lead clients to it.
    fields.retain(|key, _| !["name", "id", "guid", "cookie"].contains(&key.as_str()));
    fields.insert("weight".into(), 0.into());
    let name = format!("{}-terraform-trial", place.name());
    let key = Key::line(&SERVER, &place.section, &name);
    let retire = Action::Mark(Mark::Retired, true.into());
    let changes = [Action::Sweep, Action::Create(fields), retire].map(|it| key.change(it));
    Some((key.place, changes.into()))
}

/// Whether the change gives another address to a checked server that serves.
fn moves_serving(change: &Change, file: &Document, sample: &Sample) -> bool {
    let (place, Action::Update(patch)) = (&change.key.place, &change.action) else {
        return false;
    };
    let is_checked = |stats: &ServerStats| stats.serves() && !stats.check_status.is_empty();
    let is_elsewhere = |line: &String| {
        let old = grammar::read(&SERVER, line);
        let differs = |key: &&str| {
            patch
                .get(*key)
                .is_some_and(|new| old.get(*key) != Some(new))
        };
        ADDRESS.iter().any(differs)
    };
    change.may_move()
        && sample.has_traffic(&place.section.name)
        && sample.stats(place).is_some_and(is_checked)
        && file.image(place).iter().any(is_elsewhere)
}

impl Waves {
    /// Splits the changes into waves, each of which moves servers of one section.
    pub fn split(&self, changes: Vec<Change>, file: &Document, sample: &Sample) -> Vec<Wave> {
        let moves = changes.iter().filter(|it| moves_serving(it, file, sample));
        let mut sections = Vec::from_iter(moves.map(|it| it.key.place.section.clone()));
        sections.dedup();
        let mut groups: BTreeMap<usize, Vec<Change>> = BTreeMap::new();
        let turns: HashMap<SectionId, usize> = sections.into_iter().zip(0..).collect();
        for change in changes {
            let turn = turns.get(&change.key.place.section).copied();
            groups
                .entry(turn.unwrap_or_default())
                .or_default()
                .push(change);
        }
        let split = |group| self.split_section(group, file, sample);
        groups.into_values().flat_map(split).collect()
    }

    /// Splits changes that move the servers of one section. All that is no move goes with the first
    /// wave.
    fn split_section(&self, changes: Vec<Change>, file: &Document, sample: &Sample) -> Vec<Wave> {
        let is_move = |change: &Change| moves_serving(change, file, sample);
        let moves: Vec<_> = changes
            .iter()
            .filter(|it| is_move(it))
            .map(|it| it.key.place.clone())
            .collect();
        let Some(section) = moves.first().map(|place| &place.section) else {
            return vec![Wave::unlimited(changes)];
        };
        let measure = || {
            let serving = sample.servers(&section.name).filter(|(_, it)| it.serves());
            let size = (serving.count() / 2).max(1);
            (Arc::new(Semaphore::new(size)), size)
        };
        let (room, size) = lock(&self.0)
            .entry(section.clone())
            .or_insert_with(measure)
            .clone();
        let empty = |moves: &[_]| Wave {
            changes: Vec::new(),
            room: Some((room.clone(), moves.len().try_into().unwrap_or_default())),
        };
        let mut waves: Vec<Wave> = moves.chunks(size).map(empty).collect();
        // Servers that do not serve move first, since they may then take the others' requests.
        let is_idle = |it: &Change| !sample.stats(&it.key.place).is_some_and(ServerStats::serves);
        let idle_waves = usize::from(changes.iter().any(|it| it.may_move() && is_idle(it)));
        waves.splice(..0, (0..idle_waves).map(|_| Wave::unlimited(Vec::new())));
        let turns: HashMap<_, _> = moves.iter().zip(0_usize..).collect();
        for change in changes {
            let at = turns
                .get(&change.key.place)
                .map_or(0, |turn| idle_waves + turn / size);
            if let Some(wave) = waves.get_mut(at) {
                wave.changes.push(change);
            }
        }
        waves
    }
}
