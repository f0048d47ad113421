//! One transaction for each operation on a server or a backend.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::sync::Mutex;

/// Where an object is in the configuration.
pub enum Place<'a> {
    Backend {
        name: &'a str,
    },
    Server {
        parent_type: &'a str,
        parent_name: &'a str,
        name: &'a str,
    },
}

/// What to do to an object. A write holds all of its fields.
pub enum Operation {
    Create(Value),
    Read,
    Update(Value),
    Delete,
}

pub struct Api {
    client: Client,
    endpoint: String,
    major: u32,
    user: String,
    password: String,
    turn: Mutex<()>,
}

impl Api {
    /// The API's major version is given too, since asking for it would add requests.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
        let client = Client::builder()
            .no_proxy()
            // Loading the system's certificates would slow each start, and the bed speaks plain
            // HTTP.
            .tls_certs_only([])
            // The API closes a connection after 10 idle seconds.
            .pool_idle_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(120));
        Ok(Self {
            client: client.build()?,
            endpoint: variable("HAPROXY_ENDPOINT")?,
            major: variable("SERIAL_API_MAJOR")?.parse()?,
            user: variable("HAPROXY_USER")?,
            password: variable("HAPROXY_PASSWORD")?,
            turn: Mutex::default(),
        })
    }

    /// Gets the version, opens a transaction, acts and commits. The reload that this queues is not
    /// awaited.
    pub async fn transact(&self, place: &Place<'_>, operation: Operation) -> Result<()> {
        let _turn = self.turn.lock().await;
        let version = send(self.request(Method::GET, "configuration/version")).await?;
        let opened = send(
            self.request(Method::POST, "transactions")
                .query(&[("version", version.trim())]),
        )
        .await?;
        let opened: Value = serde_json::from_str(&opened)?;
        let id = opened["id"].as_str().context("the transaction has no id")?;
        send(
            self.object_request(place, operation)
                .query(&[("transaction_id", id)]),
        )
        .await?;
        send(self.request(Method::PUT, &format!("transactions/{id}")))
            .await
            .map(drop)
    }

    fn object_request(&self, place: &Place<'_>, operation: Operation) -> RequestBuilder {
        let (list, name, query) = match *place {
            Place::Backend { name } => ("backends".to_owned(), name, String::new()),
            Place::Server {
                parent_type,
                parent_name,
                name,
            } if self.major == 2 => (
                "servers".to_owned(),
                name,
                format!("?parent_type={parent_type}&parent_name={parent_name}"),
            ),
            Place::Server {
                parent_type,
                parent_name,
                name,
            } => (
                format!("{parent_type}s/{parent_name}/servers"),
                name,
                String::new(),
            ),
        };
        let item = format!("{list}/{name}");
        let (method, path, body) = match operation {
            Operation::Create(fields) => (Method::POST, list, Some(fields)),
            Operation::Read => (Method::GET, item, None),
            Operation::Update(fields) => (Method::PUT, item, Some(fields)),
            Operation::Delete => (Method::DELETE, item, None),
        };
        let request = self.request(method, &format!("configuration/{path}{query}"));
        match body {
            Some(fields) => request
                .header(CONTENT_TYPE, "application/json")
                .body(fields.to_string()),
            None => request,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/v{}/services/haproxy/{path}", self.endpoint, self.major);
        self.client
            .request(method, url)
            .basic_auth(&self.user, Some(&self.password))
    }
}

async fn send(request: RequestBuilder) -> Result<String> {
    let reply = request.send().await?;
    let (status, path) = (reply.status(), reply.url().path().to_owned());
    let body = reply.text().await?;
    ensure!(status.is_success(), "{path} answered {status}: {body}");
    Ok(body)
}
