//! `haproxy_certificate`: a chain and its key, as one file.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::schema::{file_schema, invalid, one_of};
use crate::fleet::storage::{
    Bundle, Chain, Content, PemError, PrivateKey, StorageChange, StoredFile,
};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};

const KEYS: [&str; 2] = ["private_key", "private_key_wo"];
const VERSION: &str = "private_key_wo_version";

pub fn schema() -> Schema {
    let text = |name, usage, description| Attribute::new(name, Type::String, usage, description);
    let names = Type::List(Type::String.into());
    file_schema(
        "A TLS certificate with its key. Give its `path` to a bind's `ssl_certificate`. \
         From Data Plane API 3.2, a new certificate goes live with no reload.",
        [
            // People often keep the key in the same file.
            text(
                "certificate",
                Usage::Required,
                "The certificate and its chain, as PEM.",
            )
            .sensitive(),
            text(
                "private_key",
                Usage::Optional,
                "Its RSA or ECDSA key, as PEM that is not encrypted.",
            )
            .sensitive(),
            text(
                "private_key_wo",
                Usage::WriteOnly,
                "In place of `private_key`, and never saved in a plan or a state.",
            )
            .sensitive(),
            Attribute::new(
                VERSION,
                Type::Number,
                Usage::Optional,
                "Change this to send `private_key_wo` again.",
            ),
            text(
                "expiry",
                Usage::Computed,
                "When the certificate ends, in RFC 3339.",
            ),
            Attribute::new(
                "domains",
                names,
                Usage::Computed,
                "Its DNS names, or else its common name, sorted.",
            ),
            text(
                "fingerprint",
                Usage::Computed,
                "Its SHA-256 fingerprint, in upper case with colons.",
            ),
        ],
    )
}

fn chain(value: &Value) -> Option<Result<Chain, PemError>> {
    value.get("certificate").as_str().map(Chain::parse)
}

/// The attribute that holds the key, and the key.
fn key(value: &Value) -> Option<(&'static str, Result<PrivateKey, PemError>)> {
    KEYS.into_iter()
        .find_map(|name| Some((name, PrivateKey::parse(value.get(name).as_str()?))))
}

fn bundle(value: &Value) -> Option<Bundle> {
    Bundle::new(chain(value)?.ok()?, key(value)?.1.ok()?).ok()
}

pub fn validate(config: &Value, report: &mut Diagnostics) {
    one_of(config, KEYS, true, report);
    let write_only = config.get("private_key_wo");
    if write_only.is_null() && config.get(VERSION).is_known() && !config.get(VERSION).is_null() {
        invalid(
            Path::to(VERSION),
            "has no meaning without `private_key_wo`. Remove it.",
            report,
        );
    }
    if write_only.as_str().is_some()
        && config
            .get("certificate")
            .as_str()
            .is_some_and(PrivateKey::is_in)
    {
        let problem = "holds a private key, which would be saved in the state. Give it only the certificates.";
        invalid(Path::to("certificate"), problem, report);
    }
    let chain = chain(config).and_then(|chain| {
        chain
            .map_err(|error| invalid(Path::to("certificate"), error, report))
            .ok()
    });
    let Some((name, key)) = key(config) else {
        return;
    };
    if let Err(error) = key.and_then(|key| chain.map(|chain| Bundle::new(chain, key)).transpose()) {
        invalid(Path::to(name), error, report);
    }
}

fn set_facts(
    state: &mut Value,
    expiry: Option<SystemTime>,
    domains: BTreeSet<&str>,
    fingerprint: Value,
) {
    state.set(
        "expiry",
        expiry.map_or(Value::Null, |time| {
            humantime::format_rfc3339_seconds(time).to_string().into()
        }),
    );
    state.set(
        "domains",
        Value::List(domains.into_iter().map(Value::from).collect()),
    );
    state.set("fingerprint", fingerprint);
}

/// Fills in what follows from `certificate`, so that a plan shows it.
pub fn describe(state: &mut Value) {
    match chain(state) {
        Some(Ok(chain)) => set_facts(
            state,
            Some(chain.expiry()),
            chain.domains(),
            chain.fingerprint().into(),
        ),
        _ => ["expiry", "domains", "fingerprint"]
            .into_iter()
            .for_each(|name| state.set(name, Value::Unknown)),
    }
}

pub async fn read(
    node: &Node,
    file: &StoredFile,
    mut state: Value,
) -> Result<Option<Value>, Error> {
    let Some(live) = node.storage().certificate(file).await? else {
        return Ok(None);
    };
    state.set("path", live.path());
    if !chain(&state)
        .and_then(Result::ok)
        .is_some_and(|chain| live.holds(&chain, bundle(&state).as_ref()))
    {
        // The API never gives the PEM, so all that can be said is that it is not ours.
        state.set("certificate", Value::Null);
        set_facts(&mut state, live.expiry(), live.domains(), Value::Null);
    }
    Ok(Some(state))
}

/// `planned` must be valid.
pub fn change(prior: &Value, planned: &Value) -> Option<StorageChange> {
    let (new, previous) = (bundle(planned)?, bundle(prior));
    if prior.is_null() {
        return Some(StorageChange::Create(Content::Certificate(new)));
    }
    (previous.as_ref() != Some(&new)).then_some(StorageChange::Replace {
        content: Content::Certificate(new),
        previous,
    })
}

pub fn removal(prior: &Value) -> StorageChange {
    StorageChange::Delete {
        previous: bundle(prior),
    }
}
