//! The stand-in's endpoints.

use serde_json::{Value, json};

use super::refusal::Refusal;
use super::sections::Section;
use super::store::{Reload, Store, version_of};
use crate::api::authorization;
use crate::http::{self, Request, Response, query};

pub fn answer(store: &mut Store, request: &Request) -> Response {
    let mut response = route(store, request).unwrap_or_else(|Refusal(code, message)| {
        reply(code, &json!({ "code": code, "message": message }))
    });
    let version = store
        .text(query(request, "transaction_id").as_deref())
        .map_or(0, version_of);
    response
        .headers_mut()
        .insert("configuration-version", version.into());
    response
}

fn route(store: &mut Store, request: &Request) -> Result<Response, Refusal> {
    let path = request.uri().path();
    let not_found = || Refusal(404, format!("path {path} was not found"));
    let rest = path.strip_prefix("/v3/").ok_or_else(not_found)?;
    if request
        .headers()
        .get("authorization")
        .is_none_or(|value| value != &authorization())
    {
        return Err(Refusal(401, "invalid credentials".to_owned()));
    }
    if rest == "info" {
        return Ok(reply(
            200,
            &json!({ "api": { "version": "v3.2.0 standin" }, "system": {} }),
        ));
    }
    let segments: Vec<&str> = rest
        .strip_prefix("services/haproxy/")
        .ok_or_else(not_found)?
        .split('/')
        .collect();
    let transaction = query(request, "transaction_id");
    match (request.method().as_str(), segments.as_slice()) {
        ("GET", ["configuration", "version"]) => Ok(reply(
            200,
            &version_of(store.text(transaction.as_deref())?).into(),
        )),
        ("GET", ["configuration", "raw"]) => match transaction {
            Some(id) => Ok(http::response(200, "text/plain", store.text(Some(&id))?)),
            None => Ok(http::response(200, "text/plain", store.file()?)),
        },
        ("POST", ["configuration", "raw"]) => publish(store, request),
        (_, ["configuration", "backends", name @ ..]) if name.len() < 2 => {
            section(store, request, Section::Backend, name.first())
        }
        (_, ["configuration", "frontends", name @ ..]) if name.len() < 2 => {
            section(store, request, Section::Frontend, name.first())
        }
        ("GET", ["transactions"]) => Ok(reply(
            200,
            &store
                .transactions
                .iter()
                .map(|(id, text)| describe(id, version_of(text)))
                .collect(),
        )),
        ("POST", ["transactions"]) => {
            let version = version(request)?;
            Ok(reply(201, &describe(&store.begin(version)?, version)))
        }
        ("DELETE", ["transactions", id]) => match store.transactions.remove(*id) {
            Some(_) => Ok(http::response(204, "application/json", "")),
            None => Err(Refusal(404, format!("transaction does not exist: {id}"))),
        },
        ("GET", ["reloads"]) => Ok(reply(200, &json!([]))),
        (_, ["runtime" | "stats", ..]) => {
            Err(Refusal(500, "runtime: option is not available".to_owned()))
        }
        // The status is not 404, which a client would take for a missing object.
        (method, _) => Err(Refusal(
            501,
            format!("the stand-in does not implement {method} {path}"),
        )),
    }
}

fn publish(store: &mut Store, request: &Request) -> Result<Response, Refusal> {
    let flag = |name| query(request, name).is_some_and(|value| value == "true");
    let (reload, status) = match (flag("skip_reload"), flag("force_reload")) {
        (true, _) => (Reload::Skipped, 201),
        (false, true) => (Reload::Forced, 201),
        (false, false) => (Reload::Queued, 202),
    };
    let stored = store.publish(str::from_utf8(request.body())?, version(request)?, &reload)?;
    Ok(http::response(status, "text/plain", stored))
}

fn section(
    store: &mut Store,
    request: &Request,
    section: Section,
    name: Option<&&str>,
) -> Result<Response, Refusal> {
    // The colon is the only character of a section's name that a client may encode.
    let name = name.map(|name| name.replace("%3A", ":"));
    let transaction = query(request, "transaction_id");
    let text = store.text(transaction.as_deref())?;
    let body = || {
        serde_json::from_slice::<Value>(request.body())
            .map_err(|error| Refusal(400, error.to_string()))
    };
    let (id, edited) = match (request.method().as_str(), name, transaction) {
        ("GET", None, _) => return Ok(reply(200, &section.list(text).into())),
        ("GET", Some(name), _) => return Ok(reply(200, &section.get(text, &name)?)),
        ("POST", None, Some(id)) => (id, section.create(text, &body()?)?),
        ("PUT", Some(name), Some(id)) => (id, section.replace(text, &name, &body()?)?),
        _ => {
            return Err(Refusal(
                501,
                "the stand-in only creates and replaces sections, in a transaction".to_owned(),
            ));
        }
    };
    store.transactions.insert(id, edited);
    Ok(reply(202, &body()?))
}

fn version(request: &Request) -> Result<u64, Refusal> {
    let version = query(request, "version").and_then(|version| version.parse().ok());
    version.ok_or_else(|| Refusal(400, "version or transaction not specified".to_owned()))
}

fn describe(id: &str, version: u64) -> Value {
    json!({ "id": id, "_version": version, "status": "in_progress" })
}

fn reply(status: u16, body: &Value) -> Response {
    http::response(status, "application/json", body.to_string())
}
