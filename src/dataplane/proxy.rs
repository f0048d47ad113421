//! Which forward proxy carries the requests, if any.
//!
//! The rules are Go's, so that the variables mean here what they mean to Terraform. reqwest's own differ, and it
//! does not tell whether it chose a proxy, which decides who is to blame for a silence.

use std::net::IpAddr;

use reqwest::Url;

use super::Error;

/// A forward proxy. It has no `Debug`, since its URL may hold a password.
pub struct Proxy {
    url: Url,
    /// Its address without the login, and the variable that chose it.
    pub name: String,
}

impl Proxy {
    /// The proxy for `target`. `read` gives the value of a variable.
    pub fn choose(
        target: &Url,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Proxy>, Error> {
        let first = |names: [&'static str; 2]| {
            names
                .into_iter()
                .find_map(|name| Some((name, read(name).filter(|value| !value.trim().is_empty())?)))
        };
        let names = if target.scheme() == "https" {
            ["HTTPS_PROXY", "https_proxy"]
        } else {
            ["HTTP_PROXY", "http_proxy"]
        };
        let exceptions = first(["NO_PROXY", "no_proxy"])
            .unwrap_or_default()
            .1
            .to_lowercase();
        let Some((variable, value)) = first(names).filter(|_| !is_direct(target, &exceptions))
        else {
            return Ok(None);
        };
        let url = Url::parse(&if value.contains("://") {
            value
        } else {
            format!("http://{}", value.trim())
        })
        .ok();
        // An unescaped `/`, `?` or `#` in a password makes its start pass for the port, which messages show.
        let is_whole =
            |url: &Url| url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && is_whole(url));
        let url = url.ok_or(Error::ProxyVariable(variable))?;
        Ok(Some(Proxy {
            name: format!("{} ({variable})", url.origin().ascii_serialization()),
            url,
        }))
    }

    pub fn url(&self) -> &Url {
        &self.url
    }
}

/// Loopback is always direct: a proxy would take the login to its own machine.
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
        (Ok(address), _) => is_in_network(address, entry).unwrap_or(false),
        (_, "") => false,
        (_, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        (_, domain) => host == domain || host.ends_with(&format!(".{domain}")),
    };
    matches && (only_port.is_none() || only_port == port)
}

/// `None` if `network` is neither an address nor a CIDR block of the same family.
fn is_in_network(address: IpAddr, network: &str) -> Option<bool> {
    let (start, length) = network.split_once('/').unwrap_or((network, "128"));
    let (shared, all) = match (address, start.parse().ok()?) {
        (IpAddr::V4(ours), IpAddr::V4(start)) => {
            ((ours.to_bits() ^ start.to_bits()).leading_zeros(), 32)
        }
        (IpAddr::V6(ours), IpAddr::V6(start)) => {
            ((ours.to_bits() ^ start.to_bits()).leading_zeros(), 128)
        }
        _ => return None,
    };
    Some(shared >= length.parse::<u32>().ok()?.min(all))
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
