//! A TLS client for loopback ports, which trusts a single certificate.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::Result;

/// Returns once the handshake is over.
pub fn connect(
    port: u16,
    host: &str,
    trusted: &CertificateDer,
) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone())?;
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
    let mut client = ClientConnection::new(Arc::new(config), host.to_owned().try_into()?)?;
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    client.complete_io(&mut stream)?;
    Ok(StreamOwned::new(client, stream))
}

/// The whole reply to a GET of `https://localhost/`.
pub fn get(port: u16, trusted: &CertificateDer) -> Result<String> {
    let mut stream = connect(port, "localhost", trusted)?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}
