//! The endpoints for certificates, maps and other files, which have no versions or transactions.

mod disk;
mod file;
mod running;

pub use self::disk::CertificateInfo;
pub use self::file::{StorageKind, StoredFile};
pub use self::running::{
    FileListing, MapEdit, PatternEdit, PatternList, RunningCertificate, RunningPattern,
    fits_command,
};
