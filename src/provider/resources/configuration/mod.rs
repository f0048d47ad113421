//! `haproxy_configuration`: whole sections in HAProxy's own language, applied by difference.

mod concealment;
mod resource;
mod text;

pub use self::resource::ConfigurationText;
pub use concealment::revealed;
