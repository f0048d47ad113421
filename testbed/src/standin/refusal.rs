//! The stand-in's error replies.

/// An error reply: its status and its message.
pub struct Refusal(pub u16, pub String);

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(500, error.to_string())
    }
}
