//! Locking without a way to fail.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose data stays usable after a panic elsewhere.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
