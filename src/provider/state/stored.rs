//! The bytes of the private state, and the upgrade of those that earlier releases wrote.
//!
//! The private state is one JSON object, whose key `haproxy` holds its version. Fields that have
//! their default are left out, so most resources store just `{"haproxy":1}`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::private::{Origin, Private};
use crate::agenda::Outlook;

/// The version that this release writes, and the newest that it reads.
const VERSION: u64 = 1;

/// All of a resource's private state.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct StoredPrivate {
    /// This holds for each node that has no private state of its own in `nodes`.
    #[serde(flatten)]
    pub shared: Private,
    /// The nodes that are not as the shared state says, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, Deviation>,
    /// Every node of a fleet that the resource has been put on. One that is no longer among `urls`
    /// has the time since when, in seconds since 1970.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placed_on: BTreeMap<String, Option<u64>>,
    /// What the plan of a destroy passes on to that destroy. No refresh keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_excerpt: Option<Outlook>,
}

/// How one node differs from the shared state.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Deviation<P = Private> {
    /// The attributes that have another value there, or `None` if the node lacks the object.
    pub attributes: Option<BTreeMap<String, Json>>,
    /// The node's own private state, if it differs. Each API renders a rule in its own way.
    pub private: Option<P>,
    /// A write to the node was cut off, so its HAProxy may lack what is on its disk.
    pub in_doubt: bool,
}

/// Why a private state cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum PrivateStateError {
    #[error(
        "A newer release of the provider wrote this resource's private state, in version {0} of \
         its format. This release reads up to version {VERSION}. Go back to the newer release: \
         allow it in `required_providers`, and run `init -upgrade`."
    )]
    Newer(u64),
    #[error(
        "This resource's private state is damaged: {0}. Restore the state from a backup, or \
         remove the resource with `state rm` and import it again."
    )]
    Damaged(#[from] serde_json::Error),
}

#[derive(Serialize)]
struct Versioned<'a> {
    haproxy: u64,
    #[serde(flatten)]
    content: &'a StoredPrivate,
}

impl StoredPrivate {
    /// Reads what any release up to this one has written, or what SepehrImanian/haproxy has.
    pub fn decode(bytes: &[u8]) -> Result<StoredPrivate, PrivateStateError> {
        let json: Json = match bytes {
            [] => Json::Null,
            _ => serde_json::from_slice(bytes)?,
        };
        match json.get("haproxy").map(u64::deserialize).transpose()? {
            None => upgrade_unversioned(json),
            Some(version) if version > VERSION => Err(PrivateStateError::Newer(version)),
            Some(_) => Ok(serde_json::from_value(json)?),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let versioned = Versioned {
            haproxy: VERSION,
            content: self,
        };
        // Serializing fails only on a map whose keys are not strings, and there is none.
        serde_json::to_vec(&versioned).unwrap_or_default()
    }
}

/// What release 0.1.0 wrote while any node deviated. It held each private state as JSON text.
#[derive(Deserialize)]
struct Envelope {
    nodes: BTreeMap<String, Deviation<String>>,
    private: String,
}

/// Release 0.1.0 wrote `nodes`, `lines` and `unset` each as an object of its own, with no version.
/// Anything else comes from SepehrImanian/haproxy, which stores `null` or nothing.
fn upgrade_unversioned(json: Json) -> Result<StoredPrivate, PrivateStateError> {
    let has = |key| json.get(key).is_some();
    if has("nodes") {
        return upgrade_envelope(serde_json::from_value(json)?);
    }
    let shared = if has("lines") || has("unset") {
        serde_json::from_value(json)?
    } else {
        Private {
            origin: Origin::OldProvider,
            ..Private::default()
        }
    };
    Ok(StoredPrivate {
        shared,
        ..StoredPrivate::default()
    })
}

fn upgrade_envelope(envelope: Envelope) -> Result<StoredPrivate, PrivateStateError> {
    let decode = |text: String| StoredPrivate::decode(text.as_bytes()).map(|inner| inner.shared);
    let mut nodes = BTreeMap::new();
    for (name, old) in envelope.nodes {
        let deviation = Deviation {
            attributes: old.attributes,
            private: old.private.map(decode).transpose()?,
            in_doubt: old.in_doubt,
        };
        nodes.insert(name, deviation);
    }
    Ok(StoredPrivate {
        shared: decode(envelope.private)?,
        nodes,
        ..StoredPrivate::default()
    })
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    /// What is stored for `old` after it has been read, which must read back as the same.
    fn upgraded(old: &str) -> String {
        let stored = match StoredPrivate::decode(old.as_bytes()) {
            Ok(stored) => stored,
            Err(error) => return format!("{error}\n"),
        };
        let bytes = stored.encode();
        assert_eq!(StoredPrivate::decode(&bytes).unwrap(), stored);
        String::from_utf8(bytes).unwrap() + "\n"
    }

    #[test]
    fn the_old_provider_left_nothing_of_ours() {
        expect![[r#"
            {"haproxy":1,"unset":"all"}
            {"haproxy":1,"unset":"all"}
            {"haproxy":1,"unset":"all"}
        "#]]
        .assert_eq(
            &["", "null", r#"{"schema_version":"0"}"#]
                .map(upgraded)
                .concat(),
        );
    }

    #[test]
    fn every_format_of_0_1_0_is_upgraded() {
        let formats = [
            r#"{"haproxy":1}"#,
            r#"{"lines":[]}"#,
            r#"{"lines":["  acl a path /a"]}"#,
            r#"{"unset":[]}"#,
            r#"{"unset":["port","check"]}"#,
            r#"{"nodes":{"b":{"attributes":null,"private":null,"in_doubt":true}},"private":"{\"haproxy\":1}"}"#,
            r#"{"nodes":{"b":{"attributes":{"port":1},"private":"{\"unset\":[]}","in_doubt":false}},"private":"null"}"#,
            r#"{"nodes":{"b":{"attributes":{},"private":"{\"lines\":[\"b\"]}","in_doubt":false}},"private":"{\"lines\":[\"a\"]}"}"#,
        ];
        expect![[r#"
            {"haproxy":1}
            {"haproxy":1}
            {"haproxy":1,"lines":["  acl a path /a"]}
            {"haproxy":1,"unset":[]}
            {"haproxy":1,"unset":["port","check"]}
            {"haproxy":1,"nodes":{"b":{"attributes":null,"private":null,"in_doubt":true}}}
            {"haproxy":1,"unset":"all","nodes":{"b":{"attributes":{"port":1},"private":{"unset":[]},"in_doubt":false}}}
            {"haproxy":1,"lines":["a"],"nodes":{"b":{"attributes":{},"private":{"lines":["b"]},"in_doubt":false}}}
        "#]].assert_eq(&formats.map(upgraded).concat());
    }

    #[test]
    fn a_field_from_a_later_release_is_ignored() {
        assert_eq!(
            upgraded(r#"{"haproxy":1,"later":[1]}"#),
            "{\"haproxy\":1}\n"
        );
    }

    #[test]
    fn a_newer_version_is_refused_whatever_its_shape() {
        let result = StoredPrivate::decode(br#"{"haproxy":2,"lines":{"a":1}}"#);
        assert!(matches!(result, Err(PrivateStateError::Newer(2))));
    }

    #[test]
    fn damage_is_not_taken_for_the_old_provider() {
        for text in [
            "{",
            r#"{"haproxy":"1"}"#,
            r#"{"lines":1}"#,
            r#"{"nodes":{}}"#,
        ] {
            let result = StoredPrivate::decode(text.as_bytes());
            assert!(
                matches!(result, Err(PrivateStateError::Damaged(_))),
                "{text}"
            );
        }
    }
}
