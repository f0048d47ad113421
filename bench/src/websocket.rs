//! One WebSocket through HAProxy. It keeps alive whichever worker accepted it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};

/// The example key of RFC 6455, and the answer that it calls for.
const KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

/// A server that accepts one WebSocket, and sends back whatever it gets.
pub struct Echo {
    pub port: u16,
}

/// The client's end.
pub struct WebSocket(TcpStream);

/// Reads up to the empty line that ends a request's or a reply's headers.
fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(head)
}

impl Echo {
    pub fn start() -> Result<Echo> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            read_head(&mut stream)?;
            let status = "HTTP/1.1 101 Switching Protocols";
            write!(
                stream,
                "{status}\r\n{UPGRADE}Sec-WebSocket-Accept: {ACCEPT}\r\n\r\n"
            )?;
            io::copy(&mut &stream, &mut &stream)
        });
        Ok(Echo { port })
    }
}

impl WebSocket {
    pub fn open(port: u16, path: &str) -> Result<WebSocket> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nHost: localhost\r\n{UPGRADE}\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {KEY}\r\n\r\n"
        )?;
        let is_accepted = read_head(&mut stream)?.starts_with(b"HTTP/1.1 101");
        ensure!(is_accepted, "the WebSocket was refused");
        Ok(WebSocket(stream))
    }

    /// Fails unless a frame still comes back.
    pub fn require_open(&mut self) -> Result<()> {
        const EMPTY_PING: [u8; 6] = [0x89, 0x80, 0, 0, 0, 0];
        let mut reply = [0; EMPTY_PING.len()];
        self.0.write_all(&EMPTY_PING)?;
        self.0.read_exact(&mut reply)?;
        ensure!(reply == EMPTY_PING, "the WebSocket has garbled a frame");
        Ok(())
    }
}
