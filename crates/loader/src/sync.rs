//! The one way to take a lock.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic is reported where it happens, and leaves nothing half-changed under these locks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
