//! The one cache for reads. Callers that want the same thing share one request.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::node::error::Error;
use crate::node::lock::lock;

/// How old an answer may be.
#[derive(Clone, Copy)]
pub enum Freshness {
    /// Any answer will do that was asked for since the cache was last cleared.
    Cached,
    /// Its request must have begun at this time or later.
    Since(Instant),
}

struct Answer<T> {
    began_at: Instant,
    ended_at: Instant,
    result: Result<T, Error>,
}

/// Callers queue for this lock, so each finds the answer that the one before it got.
type Slot<T> = Arc<tokio::sync::Mutex<Option<Answer<T>>>>;

/// The last answer for each key.
///
/// A failure goes to the callers that were waiting for it, and the next caller asks again. Only a
/// timeout is kept like an answer, so that a dead API costs one timeout and not one for each
/// caller.
pub struct SharedReads<K, T>(Mutex<HashMap<K, Slot<T>>>);

impl<K, T> Default for SharedReads<K, T> {
    fn default() -> Self {
        SharedReads(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone> SharedReads<K, T> {
    /// The answer for `key`. `fetch` runs only if there is none that is fresh enough.
    pub async fn get(
        &self,
        key: K,
        freshness: Freshness,
        fetch: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let asked_at = Instant::now();
        let slot = lock(&self.0).entry(key).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(answer) = slot
            .as_ref()
            .filter(|answer| answer.serves(freshness, asked_at))
        {
            return answer.result.clone();
        }
        let began_at = Instant::now();
        let result = fetch.await;
        slot.insert(Answer {
            began_at,
            ended_at: Instant::now(),
            result,
        })
        .result
        .clone()
    }

    /// Stores an answer that came with a request which began at `began_at`.
    pub fn put(&self, key: K, began_at: Instant, value: T) {
        let answer = Answer {
            began_at,
            ended_at: Instant::now(),
            result: Ok(value),
        };
        lock(&self.0).insert(key, Arc::new(Some(answer).into()));
    }

    /// Forgets every answer. A read that is under way fills a slot that nobody asks again.
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

impl<T> Answer<T> {
    fn serves(&self, freshness: Freshness, asked_at: Instant) -> bool {
        let is_fresh = match freshness {
            Freshness::Cached => true,
            Freshness::Since(not_before) => self.began_at >= not_before,
        };
        match &self.result {
            Ok(_) => is_fresh,
            Err(Error::Api(cause)) if cause.is_timeout() && is_fresh => true,
            Err(_) => self.ended_at > asked_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::*;
    use crate::dataplane;

    /// Asks twice at once and then once more, and gives the number of requests.
    async fn requests(result: Result<u8, dataplane::Error>, freshness: fn() -> Freshness) -> u8 {
        let (reads, count) = (SharedReads::default(), Cell::new(0));
        let fetch = async || {
            count.set(count.get() + 1);
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok(result.clone()?)
        };
        let _ = tokio::join!(
            reads.get((), freshness(), fetch()),
            reads.get((), freshness(), fetch())
        );
        assert_eq!(
            reads.get((), freshness(), fetch()).await.is_ok(),
            result.is_ok()
        );
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn only_answers_and_timeouts_are_kept() {
        let (cached, fresh) = (|| Freshness::Cached, || Freshness::Since(Instant::now()));
        assert_eq!(requests(Ok(1), cached).await, 1);
        assert_eq!(requests(Ok(1), fresh).await, 2);
        assert_eq!(requests(Err(dataplane::Error::Refused), cached).await, 2);
        assert_eq!(
            requests(Err(dataplane::Error::Timeout(Duration::ZERO)), cached).await,
            1
        );
    }
}
