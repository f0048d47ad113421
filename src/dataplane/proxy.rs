//! Which forward proxy carries the requests, if any.
//!
//! The rules are Go's, so that the variables mean here what they mean to Terraform. reqwest's own
//! rules differ. It also does not tell whether it chose a proxy, and an error must say whether the
//! proxy or the API failed to answer.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

use super::Error;

/// A forward proxy. It has no `Debug`, since its URL may hold a password.
pub struct Proxy {
    url: Url,
    /// Messages call the proxy by this: its address without the login, and the variable that
    /// chose it.
    pub name: String,
}

impl Proxy {
    /// Returns the proxy for `target`, if any. `read` gives the value of a variable.
    pub fn choose(
        target: &Url,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Proxy>, Error> {
        let first_set = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| {
                let value = read(name).filter(|value| !value.trim().is_empty())?;
                Some((name, value))
            })
        };
        let names = if target.scheme() == "https" {
            ["HTTPS_PROXY", "https_proxy"]
        } else {
            ["HTTP_PROXY", "http_proxy"]
        };
        let Some((variable, value)) = first_set(names) else {
            return Ok(None);
        };
        let (_, exceptions) = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        if is_direct(target, &exceptions.to_lowercase()) {
            return Ok(None);
        }
        let url = parse_url(&value).ok_or(Error::ProxyVariable(variable))?;
        Ok(Some(Proxy {
            name: format!("{} ({variable})", url.origin().ascii_serialization()),
            url,
        }))
    }

    pub fn url(&self) -> &Url {
        &self.url
    }
}

/// Reads a proxy variable's value, in which the scheme may be left out.
fn parse_url(value: &str) -> Option<Url> {
    let url = if value.contains("://") {
        Url::parse(value).ok()?
    } else {
        Url::parse(&format!("http://{}", value.trim())).ok()?
    };
    // An unescaped `/`, `?` or `#` in a password makes the password's start pass for the port.
    // Messages show the port, so such a URL is refused.
    let ends_at_port = url.path() == "/" && url.query().is_none() && url.fragment().is_none();
    (matches!(url.scheme(), "http" | "https") && ends_at_port).then_some(url)
}

/// Whether `target` is reached without a proxy. Loopback always is, since a proxy would send the
/// login to its own machine.
fn is_direct(target: &Url, exceptions: &str) -> bool {
    let host = target
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
        || exceptions
            .split(',')
            .any(|entry| covers(entry.trim(), host, target.port_or_known_default()))
}

/// Whether one entry of NO_PROXY covers a host and port.
fn covers(entry: &str, host: &str, port: Option<u16>) -> bool {
    let (entry, only_port) = match entry.rsplit_once(':') {
        Some((name, port)) if name.ends_with(']') || !name.contains(':') => {
            (name, port.parse().ok())
        }
        _ => (entry, None),
    };
    let entry = entry.trim_matches(['[', ']']);
    let matches = match (host.parse::<IpAddr>(), entry.trim_start_matches('*')) {
        _ if entry == "*" => true,
        (Ok(address), _) => is_in_network(address, entry),
        (_, "") => false,
        (_, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        (_, domain) => host == domain || host.ends_with(&format!(".{domain}")),
    };
    matches && (only_port.is_none() || only_port == port)
}

/// Whether `network` is `address` itself, or a CIDR block that holds it.
fn is_in_network(address: IpAddr, network: &str) -> bool {
    match network.parse::<IpNet>() {
        Ok(block) => block.contains(&address),
        Err(_) => network.parse() == Ok(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>, Error> {
        let read = |name: &str| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).to_owned())
        };
        Ok(Proxy::choose(&target.parse().unwrap(), read)?.map(|proxy| proxy.name))
    }

    #[test]
    fn the_scheme_chooses_the_variable() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "me:p@ss@one:3128"),
            ("HTTP_PROXY", "https://two/"),
        ];
        assert_eq!(
            choose("https://lb", &variables).unwrap().unwrap(),
            "http://one:3128 (https_proxy)"
        );
        assert_eq!(
            choose("http://lb", &variables).unwrap().unwrap(),
            "https://two (HTTP_PROXY)"
        );
        assert_eq!(
            choose("http://lb", &[("HTTPS_PROXY", "one"), ("ALL_PROXY", "one")]).unwrap(),
            None
        );
    }

    #[test]
    fn a_value_that_cannot_be_used_is_refused() {
        for value in [
            "socks5://one:1080",
            "http://me:12/34@one",
            "http://me:12#34@one",
            "me:a?b@one",
            "http://",
        ] {
            assert!(
                matches!(
                    choose("http://lb", &[("HTTP_PROXY", value)]),
                    Err(Error::ProxyVariable(_))
                ),
                "{value}"
            );
        }
    }

    #[test]
    fn loopback_and_exceptions_are_direct() {
        let cases = [
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
            ("lb.example.com", "", false),
            ("lb.example.com.", ",", false),
            ("lb.example.com", "other, Example.COM", true),
            ("badexample.com", "example.com", false),
            ("lb.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("lb:5555", "lb:5555", true),
            ("lb:5555", "lb:80", false),
            ("10.1.2.3", "*", true),
            ("10.1.2.3", "10.1.2.3:80", true),
            ("10.1.2.3", "10.0.0.0/15", true),
            ("10.1.2.3", "10.0.0.0/16,10.1.2.2,2.3,::/0", false),
            ("10.1.2.3", "10.1.9.9/16", true),
            ("10.1.2.3", "0.0.0.0/0", true),
            ("10.1.2.3", "10.1.2.3/33", false),
            ("[fd00::5]", "fd00::/8", true),
            ("[fd00::5]", "fd00::5", true),
            ("[fd00::5]:5555", "[fd00::5]:5555", true),
            ("[fd00::5]", "fd00::4", false),
        ];
        for (host, exceptions, direct) in cases {
            let proxy = choose(
                &format!("http://{host}"),
                &[("HTTP_PROXY", "one"), ("no_proxy", exceptions)],
            );
            assert_eq!(
                proxy.unwrap().is_none(),
                direct,
                "{host} with {exceptions:?}"
            );
        }
    }
}
