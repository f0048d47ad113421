//! The configurations and states of SepehrImanian/haproxy 0.0.4 to 0.0.7, "the old provider".
//!
//! The registry wraps the types that the old provider had in the ones of this module, which
//! translate on the way in and restore the user's own spelling on the way out. So `resources` and
//! `data_sources` see only what a value means today, and never call this module.

mod bind;
mod blocks;
mod data_sources;
mod global;
mod old_kinds;
mod resource;
mod zeros;

pub use self::data_sources::Health;
use self::data_sources::WithLabel;
use self::old_kinds::{OldKind, Quirk};
use self::resource::LegacyResource;
use crate::catalog::Kind;

/// The resource that translates for `kind`, if the old provider had that kind.
pub fn resource(kind: &Kind) -> Option<LegacyResource> {
    OldKind::of(kind).map(LegacyResource::new)
}

/// The data source for `kind`, if the old provider's took an attribute that ours would not.
pub fn data_source(kind: &'static Kind) -> Option<WithLabel> {
    let old = OldKind::of(kind)?;
    old.has(Quirk::InertAttributes)
        .then(|| WithLabel::new(kind))
}
