//! Adopting what exists.
