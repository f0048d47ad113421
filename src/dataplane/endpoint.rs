//! The `url` argument.

use std::fmt;

use reqwest::Url;

/// Where an API listens.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The URL that request paths are added to. It has no `/v2` or `/v3` at its end.
    base: Url,
    socket: Option<String>,
}

impl Endpoint {
    /// Reads the `url` argument. The error never repeats it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Endpoint, &'static str> {
        const FORM: &str = "Write it with a scheme, as http://host:5555, https://host:5555 or unix:///path/to/socket.";
        let text = text.trim();
        let socket = text
            .strip_prefix("unix://")
            .filter(|path| cfg!(unix) && !path.is_empty());
        // A request over a socket still needs a host for its headers.
        let address = socket.map_or(text, |_| "http://localhost");
        let mut base = Url::parse(address).map_err(|_| FORM)?;
        if !matches!(base.scheme(), "http" | "https") {
            return Err(FORM);
        }
        if !base.username().is_empty() || base.password().is_some() {
            return Err(
                "It holds a login, which would show in messages. Move that to `username` and `password`.",
            );
        }
        if base.query().is_some() || base.fragment().is_some() {
            return Err(
                "It holds a `?` or a `#`. Give only the scheme, host, port and any path prefix.",
            );
        }
        let path = base.path().trim_end_matches('/');
        let prefix = path
            .strip_suffix("/v2")
            .or(path.strip_suffix("/v3"))
            .unwrap_or(path)
            .to_owned();
        base.set_path(&prefix);
        Ok(Endpoint {
            base,
            socket: socket.map(str::to_owned),
        })
    }

    pub(super) fn base(&self) -> &Url {
        &self.base
    }

    pub(super) fn socket(&self) -> Option<&str> {
        self.socket.as_deref()
    }

    pub(super) fn is_https(&self) -> bool {
        self.base.scheme() == "https"
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.socket {
            Some(path) => write!(out, "unix://{path}"),
            None => out.write_str(self.base.as_str().trim_end_matches('/')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_prefix_and_loses_its_version() {
        let parse = |text| {
            Endpoint::parse(text)
                .map(|endpoint| endpoint.to_string())
                .ok()
        };
        assert_eq!(
            parse("http://lb:5555/v2/").as_deref(),
            Some("http://lb:5555")
        );
        assert_eq!(
            parse("https://lb/api/v3").as_deref(),
            Some("https://lb/api")
        );
        assert_eq!(
            parse("unix:///run/api.sock").as_deref(),
            Some("unix:///run/api.sock")
        );
        assert_eq!(
            ["lb:5555", "127.0.0.1:5555", "http://u:p@lb", "ftp://lb", ""].map(parse),
            [const { None }; 5]
        );
    }
}
