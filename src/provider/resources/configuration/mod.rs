//! `haproxy_configuration`: whole sections in HAProxy's own language, applied by difference.

mod resource;
mod text;

pub use self::resource::ConfigurationText;
