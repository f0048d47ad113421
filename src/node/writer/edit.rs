//! Jobs, and what each does to the text.

use std::collections::HashMap;

use tokio::sync::oneshot;

use super::journal::can_swap;
use crate::catalog::Layout;
use crate::config_text::alerts::Secrets;
use crate::config_text::{Document, Image, MAX_LINE_BYTES, Place, same_lines, words};
use crate::dataplane::Object;
use crate::node::change::Swap;
use crate::node::operation::OperationId;
use crate::node::{Action, Change, Error, Key, Receipt, Wanted, line};

pub enum Work {
    Changes(Vec<Change>),
    /// Gives weight 0 to those of these servers that exist.
    Drain(Vec<Key>),
    /// Makes those of these swaps that still apply.
    Undo(Vec<Swap>),
}

/// Changes that are committed together or not at all.
pub struct Job {
    pub operation: OperationId,
    pub work: Work,
    pub wanted: Wanted,
    /// The API's rendering of each section that is created or updated. It holds while the section is as it was.
    pub staged: HashMap<Place, Staged>,
    /// What was sent in a commit whose reply never came.
    pub unconfirmed: Option<Vec<Swap>>,
    /// HAProxy has been reloaded once for it. With other clients committing, the version never stays the loaded one.
    pub reloaded_first: bool,
    /// It has turned into its own undo, and ends with this error.
    pub failing: Option<Error>,
    reply: oneshot::Sender<Result<Receipt, Error>>,
}

pub struct Staged {
    pub before: Image,
    pub after: Result<Image, Error>,
}

/// Why a job was not applied to the text.
pub enum Obstacle {
    Failed(Error),
    /// An earlier job of the group changed its section, which has to be staged again.
    NotStaged,
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Obstacle::Failed(error)
    }
}

impl Job {
    pub fn new(
        operation: OperationId,
        work: Work,
        wanted: Wanted,
        reply: oneshot::Sender<Result<Receipt, Error>>,
    ) -> Job {
        Job {
            operation,
            work,
            wanted,
            staged: HashMap::new(),
            unconfirmed: None,
            reloaded_first: false,
            failing: None,
            reply,
        }
    }

    pub fn answer(self, result: Result<Receipt, Error>) {
        let result = match (result, self.failing) {
            (Ok(_), Some(cause)) => Err(cause),
            (Err(undo), Some(cause)) => Err(Error::NotUndone { cause: cause.into(), undo: undo.into() }),
            (Err(Error::Api(cause)), None) if self.unconfirmed.is_some() => Err(Error::Unsure(cause)),
            (other, None) => other,
        };
        // Nobody listens after a second Ctrl-C.
        let _ = self.reply.send(result);
    }

    pub fn changes(&self) -> &[Change] {
        if let Work::Changes(changes) = &self.work { changes } else { &[] }
    }

    /// Only then can it take the runtime route.
    pub fn changes_existing_lines(&self) -> bool {
        self.changes()
            .iter()
            .all(|change| change.key.place.line.is_some() && !matches!(change.action, Action::Create(_)))
    }

    /// Sections are made before their lines, and removed after them.
    pub fn rank(&self) -> u8 {
        match self.changes().first() {
            Some(Change { key, action }) if key.place.line.is_none() => {
                if matches!(action, Action::Delete { .. }) {
                    2
                } else {
                    0
                }
            }
            _ => 1,
        }
    }

    /// Whether the commit whose reply was lost did go through.
    pub fn has_landed(&self, document: &Document) -> bool {
        let there = |swap: &Swap| same_lines(&document.image(&swap.place), &swap.after);
        self.unconfirmed.as_ref().is_some_and(|swaps| swaps.iter().all(there))
    }

    /// What the job would change in `document`. Objects that are already as wanted are left out.
    pub fn swaps(&self, document: &Document) -> Result<Vec<Swap>, Obstacle> {
        if self.has_landed(document) {
            return Ok(self.unconfirmed.clone().unwrap_or_default());
        }
        let swap = |place: &Place, after| Swap { place: place.clone(), before: document.image(place), after };
        let mut swaps: Vec<Swap> = match &self.work {
            Work::Changes(changes) => changes
                .iter()
                .map(|change| Ok(swap(&change.key.place, self.image_after(change, document)?)))
                .collect::<Result<_, Obstacle>>()?,
            Work::Drain(keys) => {
                let no_weight = Object::from_iter([("weight".into(), 0.into())]);
                let drained = |key: &Key| {
                    document
                        .image(&key.place)
                        .iter()
                        .map(|text| line::write(key.kind, key.place.name(), Some(text), &no_weight))
                        .collect()
                };
                keys.iter().map(|key| swap(&key.place, drained(key))).collect()
            }
            Work::Undo(swaps) => swaps.iter().filter(|swap| can_swap(document, swap)).cloned().collect(),
        };
        swaps.retain(|swap| !same_lines(&swap.before, &swap.after));
        match swaps.iter().find(|swap| swap.after.iter().any(|line| line.len() > MAX_LINE_BYTES)) {
            Some(swap) => Err(Error::TooLong(swap.place.clone()).into()),
            None => Ok(swaps),
        }
    }

    fn image_after(&self, Change { key, action }: &Change, document: &Document) -> Result<Image, Obstacle> {
        let place = &key.place;
        let before = document.image(place);
        let orphan = place.line.is_some() && document.section(&place.section).is_none();
        let patch = match action {
            Action::Create(_) if !before.is_empty() => return Err(Error::Exists(place.clone()).into()),
            Action::Create(_) if orphan => return Err(Error::not_found(document, place).into()),
            Action::Update(_) if before.is_empty() => return Err(Error::not_found(document, place).into()),
            Action::Create(patch) | Action::Update(patch) => patch,
            Action::Delete { force: false } if place.line.is_none() => {
                return Ok(require_empty(document, place).map(|()| Image::new())?);
            }
            Action::Delete { .. } => return Ok(Image::new()),
        };
        match key.kind.layout {
            Layout::Line { .. } => {
                Ok(vec![line::write(key.kind, place.name(), before.first().map(String::as_str), patch)])
            }
            Layout::Section { .. } => Ok(self.staging_of(place, document).ok_or(Obstacle::NotStaged)?.after.clone()?),
        }
    }

    pub fn staging_of(&self, place: &Place, document: &Document) -> Option<&Staged> {
        self.staged.get(place).filter(|staged| same_lines(&staged.before, &document.image(place)))
    }
}

fn require_empty(document: &Document, place: &Place) -> Result<(), Error> {
    let Some(section) = document.section(&place.section).filter(|section| section.children().next().is_some()) else {
        return Ok(());
    };
    let secrets = Secrets::of(document);
    // Enough of each line to find it by. The rest of a rule may hold a token.
    let name = |line| {
        let words = words::split(line).words;
        let shown = if words.first() == Some(&"bind") { 4 } else { 2 };
        secrets.mask(&words.into_iter().take(shown).collect::<Vec<_>>().join(" "))
    };
    Err(Error::NotEmpty { section: place.section.clone(), children: section.children().map(name).collect() })
}
