//! This module reads one API's replies within a bound on memory, however many arrive at once.

use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Response;
use tokio::sync::Mutex;

use super::Error;

/// The limit is far above any real reply: the statistics of 10,000 servers are about 8 MiB.
const MAX_REPLY_MIB: usize = 128;

/// Only one reply at a time may grow past this many bytes.
const SMALL_REPLY_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct ReplyLimit {
    large_reply: Mutex<()>,
    was_exceeded: AtomicBool,
}

impl ReplyLimit {
    /// Fails once any reply has been too large, so that not every resource fetches it again.
    pub fn check(&self) -> Result<(), Error> {
        if self.was_exceeded.load(Ordering::Relaxed) {
            Err(Error::TooLarge(MAX_REPLY_MIB))
        } else {
            Ok(())
        }
    }

    fn admit(&self, size: u64) -> Result<(), Error> {
        if size <= (MAX_REPLY_MIB as u64) << 20 {
            return Ok(());
        }
        self.was_exceeded.store(true, Ordering::Relaxed);
        Err(Error::TooLarge(MAX_REPLY_MIB))
    }

    /// Reads the whole body. `explain` turns a failure of the connection into our error.
    pub async fn read(
        &self,
        mut reply: Response,
        explain: impl Fn(reqwest::Error) -> Error,
    ) -> Result<Vec<u8>, Error> {
        self.admit(reply.content_length().unwrap_or(0))?;
        let mut body = Vec::new();
        let mut large_reply_guard = None;
        while let Some(chunk) = reply.chunk().await.map_err(&explain)? {
            let size = body.len() + chunk.len();
            if size > SMALL_REPLY_BYTES && large_reply_guard.is_none() {
                large_reply_guard = Some(self.large_reply.lock().await);
                self.check()?;
            }
            self.admit(size as u64)?;
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
