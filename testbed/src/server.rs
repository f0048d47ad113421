//! A TCP server with a thread for each connection. Unlike the usual HTTP servers, it can die in
//! mid-reply.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use socket2::SockRef;

use crate::mutex::lock;
use crate::port::Port;

pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    port: Option<Port>,
}

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    open: Mutex<HashMap<usize, Arc<TcpStream>>>,
}

impl Server {
    /// The connection closes when `serve` returns. Its error only means that the peer has gone.
    pub fn start(
        address: impl Into<SocketAddr>,
        serve: impl Fn(&TcpStream) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let address = address.into();
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let shared = Arc::new(Shared::default());
        let serve = Arc::new(serve);
        let acceptor = thread::spawn({
            let shared = Arc::clone(&shared);
            move || {
                for (id, stream) in listener.incoming().enumerate() {
                    if shared.stopping.load(Ordering::SeqCst) {
                        // Closing is not enough while a child that is being started holds a copy of
                        // the socket.
                        let _ = SockRef::from(&listener).shutdown(Shutdown::Both);
                        return;
                    }
                    let Ok(stream) = stream.map(Arc::new) else {
                        continue;
                    };
                    let _ = stream.set_nodelay(true);
                    lock(&shared.open).insert(id, Arc::clone(&stream));
                    let (shared, serve) = (Arc::clone(&shared), Arc::clone(&serve));
                    thread::spawn(move || {
                        let _ = serve(&stream);
                        lock(&shared.open).remove(&id);
                    });
                }
            }
        });
        Ok(Self {
            address,
            shared,
            acceptor: Mutex::new(Some(acceptor)),
            port: None,
        })
    }

    /// Starts on a free port of 127.0.0.1, which nothing else takes even after `stop`.
    pub fn on_free_port(
        serve: impl Fn(&TcpStream) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let port = Port::reserve();
        let mut server = Self::start(([127, 0, 0, 1], port.number), serve)?;
        server.port = Some(port);
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Closes the listener and every open connection.
    pub fn stop(&self) {
        let Some(acceptor) = lock(&self.acceptor).take() else {
            return;
        };
        self.shared.stopping.store(true, Ordering::SeqCst);
        // The listener is blocked in `accept`, and only a new connection wakes it.
        if TcpStream::connect(self.address).is_ok() {
            let _ = acceptor.join();
        }
        for stream in lock(&self.shared.open).values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
