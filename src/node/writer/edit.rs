//! Jobs, and what each does to the text.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::journal::can_swap;
use super::route::RUNTIME_FIELDS;
use crate::catalog::{DEFAULTS, Layout};
use crate::config::alerts::Secrets;
use crate::config::{
    Document, Image, MAX_LINE_BYTES, Place, Section, directive_of, same_lines, words,
};
use crate::dataplane::Fields;
use crate::node::change::{LineEdit, takes_traffic};
use crate::node::operation::OperationId;
use crate::node::{Action, Change, Error, Key, Link, Receipt, Urgency, line};

pub enum Work {
    Changes(Vec<Change>),
    /// Gives weight 0 to those of these servers that exist.
    Drain(Vec<Key>),
    /// Makes those of these edits that still apply.
    Undo(Vec<LineEdit>),
}

/// Changes that are committed together or not at all.
pub struct Job {
    pub operation: OperationId,
    pub work: Work,
    pub wanted: Urgency,
    /// The node whose order of lines is followed, if the job adds any.
    pub model: Option<Arc<Link>>,
    /// That node's file.
    pub order: Option<Arc<Document>>,
    /// What the API has rendered for each change. It holds while the object is as it was.
    pub staged: HashMap<Place, Staged>,
    /// What was sent in a commit whose reply never came.
    pub unconfirmed: Option<Vec<LineEdit>>,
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
        wanted: Urgency,
        model: Option<Arc<Link>>,
        reply: oneshot::Sender<Result<Receipt, Error>>,
    ) -> Job {
        let adds_lines =
            matches!(&work, Work::Changes(changes) if changes.iter().any(Change::adds_lines));
        Job {
            model: model.filter(|_| adds_lines),
            order: None,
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
            (Err(undo), Some(cause)) => Err(Error::NotUndone {
                cause: cause.into(),
                undo: undo.into(),
            }),
            (Err(Error::Api(cause)), None) if self.unconfirmed.is_some() => {
                Err(Error::Unsure(cause))
            }
            (other, None) => other,
        };
        // Nobody listens after a second Ctrl-C.
        let _ = self.reply.send(result);
    }

    pub fn changes(&self) -> &[Change] {
        if let Work::Changes(changes) = &self.work {
            changes
        } else {
            &[]
        }
    }

    /// Only then can it take the runtime route.
    pub fn edits_servers(&self) -> bool {
        self.changes().iter().all(|change| {
            takes_traffic(&change.key.place) && !matches!(change.action, Action::Create(_))
        })
    }

    /// Whether it changes only what the runtime socket can. The text decides whether that is exact.
    pub fn may_run_at_runtime(&self) -> bool {
        let simple = |action: &Action| match action {
            Action::Update(patch) => patch
                .keys()
                .all(|key| RUNTIME_FIELDS.contains(&key.as_str())),
            other => matches!(other, Action::Delete { .. }),
        };
        self.edits_servers() && self.changes().iter().all(|change| simple(&change.action))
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
        let there = |swap: &LineEdit| same_lines(&document.image(&swap.place), &swap.after);
        self.unconfirmed
            .as_ref()
            .is_some_and(|edits| edits.iter().all(there))
    }

    /// What the job would change in `document`. Objects that are already as wanted are left out.
    pub fn edits(&self, document: &Document) -> Result<Vec<LineEdit>, Obstacle> {
        if self.has_landed(document) {
            return Ok(self.unconfirmed.clone().unwrap_or_default());
        }
        let swap = |place: &Place, after| LineEdit {
            place: place.clone(),
            before: document.image(place),
            after,
        };
        let mut edits: Vec<LineEdit> = match &self.work {
            Work::Changes(changes) => {
                let edits: Vec<LineEdit> = changes
                    .iter()
                    .map(|change| self.swap(change, document))
                    .collect::<Result<_, _>>()?;
                edits.iter().try_for_each(require_faithful)?;
                edits
            }
            Work::Drain(keys) => {
                let no_weight = Fields::from_iter([("weight".into(), 0.into())]);
                let drained = |key: &Key| {
                    document
                        .image(&key.place)
                        .iter()
                        .map(|text| line::write(key.kind, key.place.name(), Some(text), &no_weight))
                        .collect()
                };
                keys.iter()
                    .map(|key| swap(&key.place, drained(key)))
                    .collect()
            }
            Work::Undo(edits) => edits
                .iter()
                .filter(|swap| can_swap(document, swap))
                .cloned()
                .collect(),
        };
        if self.changes().iter().any(|change| {
            change.key.kind.name == DEFAULTS.name && matches!(change.action, Action::Create(_))
        }) {
            edits.extend(pin_defaults(document));
        }
        edits.retain(|swap| !same_lines(&swap.before, &swap.after));
        match edits
            .iter()
            .find(|swap| swap.after.iter().any(|line| line.len() > MAX_LINE_BYTES))
        {
            Some(swap) => Err(Error::TooLong(swap.place.clone()).into()),
            None => Ok(edits),
        }
    }

    fn swap(&self, change: &Change, document: &Document) -> Result<LineEdit, Obstacle> {
        let Change {
            key: Key { kind, place },
            action,
        } = change;
        let before = document.image(place);
        let orphan = place.line.is_some() && document.section(&place.section).is_none();
        let staged = || {
            Ok::<_, Obstacle>(
                self.staging_of(change, document)
                    .ok_or(Obstacle::NotStaged)?
                    .after
                    .clone()?,
            )
        };
        let after = match action {
            Action::Delete { force: false } if place.line.is_none() => {
                require_empty(document, place).map(|()| Image::new())?
            }
            Action::Delete { .. } => Image::new(),
            Action::Rules(edit) if edit.lists.iter().all(|(_, rules)| rules.is_empty()) => {
                return Ok(edit.swap(place, &[], document, None)?);
            }
            Action::Acl(edit) if !orphan || edit.new.is_none() => {
                return Ok(edit.swap(place, document)?);
            }
            Action::Rules(edit) if !orphan => {
                return Ok(edit.swap(place, &staged()?, document, self.order.as_deref())?);
            }
            Action::Create(_) if !before.is_empty() => {
                return Err(Error::Exists(place.clone()).into());
            }
            Action::Create(patch) if !orphan && kind.layout == Layout::Line => {
                vec![line::write(kind, place.name(), None, patch)]
            }
            Action::Create(_) if !orphan => staged()?,
            Action::Update(patch) if kind.layout == Layout::Line && !before.is_empty() => {
                vec![line::write(
                    kind,
                    place.name(),
                    before.first().map(String::as_str),
                    patch,
                )]
            }
            Action::Update(_) if !before.is_empty() || kind.layout == Layout::Singleton => {
                staged()?
            }
            _ => return Err(Error::not_found(document, place).into()),
        };
        Ok(LineEdit {
            place: place.clone(),
            before,
            after,
        })
    }

    pub fn staging_of(
        &self,
        Change { key, action }: &Change,
        document: &Document,
    ) -> Option<&Staged> {
        // Rules are rendered apart from their section, so nothing that happens there outdates them.
        let current = |staged: &&Staged| {
            matches!(action, Action::Rules(_))
                || same_lines(&staged.before, &document.image(&key.place))
        };
        self.staged.get(&key.place).filter(current)
    }
}

/// A value with a variable or an escape reads as plain text. Written back with the rest of its list, it would be that.
fn require_faithful(swap: &LineEdit) -> Result<(), Error> {
    let interpreted = swap
        .before
        .iter()
        .flat_map(|line| {
            words::split(line)
                .words
                .into_iter()
                .map(move |word| (line, word))
        })
        .filter(|(_, word)| words::is_interpreted(word));
    for (line, word) in interpreted {
        let count = |image: &Image| {
            let all = image.iter().flat_map(|line| words::split(line).words);
            all.filter(|other| {
                !words::is_interpreted(other)
                    && words::unquote_word(other) == words::unquote_word(word)
            })
            .count()
        };
        if count(&swap.after) > count(&swap.before) {
            return Err(Error::Lossy {
                place: swap.place.clone(),
                directive: directive_of(line),
            });
        }
    }
    Ok(())
}

/// Gives `from` to each proxy that has none. It follows the last `defaults`, which a new one might become.
fn pin_defaults(document: &Document) -> Vec<LineEdit> {
    let Some(last) = document.names(DEFAULTS.keyword).last() else {
        return Vec::new();
    };
    let pin = |section: &Section| {
        let place = Place::from(section.id.clone());
        let before = document.image(&place);
        let header =
            Some(words::split(before.first()?)).filter(|header| header.words.len() == 2)?;
        let comment = header
            .comment
            .map(|comment| format!(" # {comment}"))
            .unwrap_or_default();
        let after = [format!("{} from {last}{comment}", header.words.join(" "))]
            .into_iter()
            .chain(before.iter().skip(1).cloned())
            .collect();
        Some(LineEdit {
            place,
            before,
            after,
        })
    };
    document
        .sections()
        .filter(|section| {
            matches!(
                section.id.keyword.as_str(),
                "frontend" | "backend" | "listen"
            )
        })
        .filter_map(pin)
        .collect()
}

fn require_empty(document: &Document, place: &Place) -> Result<(), Error> {
    let Some(section) = document
        .section(&place.section)
        .filter(|section| section.children().next().is_some())
    else {
        return Ok(());
    };
    let secrets = Secrets::of(document);
    // Enough of each line to find it by. The rest of a rule may hold a token.
    let name = |line| {
        let words = words::split(line).words;
        let shown = if words.first() == Some(&"bind") { 4 } else { 2 };
        secrets.mask(&words.into_iter().take(shown).collect::<Vec<_>>().join(" "))
    };
    Err(Error::NotEmpty {
        section: place.section.clone(),
        children: section.children().map(name).collect(),
    })
}
