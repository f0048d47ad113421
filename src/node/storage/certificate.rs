//! Rotating a certificate.

use super::Storage;
use super::{Bundle, Previous, StorageError, StoredFile};
use crate::node::operation::Operation;

impl Storage {
    /// Gives what to put back, if the new certificate waits for a reload.
    pub(super) async fn rotate(
        &self,
        operation: &Operation,
        file: &StoredFile,
        bundle: &Bundle,
        previous: Option<&Bundle>,
    ) -> Result<Option<Previous>, StorageError> {
        let link = self;
        let stored = link
            .api
            .retrying(|| link.api.client.stored_certificate(file))
            .await?;
        let path = stored
            .ok_or_else(|| StorageError::Missing(file.clone()))?
            .file;
        let running = || {
            link.api
                .retrying(|| link.api.client.running_certificate(&path))
        };
        let text = bundle.text();

        // Asked ahead of the turn, so that rotations overlap. A swap is checked anyway, and a "no" is asked again.
        let was_running = running().await?.is_some();
        let _turn = self.storage_turn().await?;
        if was_running || running().await?.is_some() {
            let swapped = link
                .api
                .retrying(|| link.api.client.swap_certificate(file, &text))
                .await?;
            if swapped
                && running()
                    .await?
                    .is_some_and(|running| bundle.chain().is_running_as(&running))
            {
                return Ok(None);
            }
        } else {
            link.overwrite(file, &text).await?;
            if !link.usage().await?.may_load_certificate(file, &path) {
                return Ok(None);
            }
        }
        self.reload_if_sound(
            operation,
            file,
            &text,
            previous.map(|bundle| Previous(bundle.text())),
        )
        .await
    }
}
