//! Tells a refusal of one object from a failure that concerns them all.

use crate::dataplane;
use crate::node::error::Error;

/// What the API says about one object becomes the inner error, which fails that object alone.
/// Anything else is the outer error, which fails the whole attempt, and that may be tried again.
pub fn own<T>(result: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match result {
        Err(Error::Api(error)) if !matches!(error, dataplane::Error::Api { .. }) => {
            Err(error.into())
        }
        other => Ok(other),
    }
}
