//! A lock that survives a failed test.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a failed assertion poisoned it, so that cleaning up never panics a second
/// time.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
