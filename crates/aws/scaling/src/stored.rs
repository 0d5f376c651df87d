//! The documents that the core stores for a group without reading them. Commands and drivers' settings may
//! hold passwords, so they are sealed.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_engine::vault::Vault;
use stowline_gateway::ApiError;
use stowline_gateway::input::{from_document, to_document};
use stowline_groups::{Driver, Launcher};
use stowline_model::record::Document;
use stowline_model::time::Timestamp;

#[derive(Default, Serialize, Deserialize)]
struct SealedDocument {
    /// The label is not sealed, so anyone may read it.
    label: String,
    sealed: String,
}

pub(crate) trait Sealable: Serialize + DeserializeOwned + PartialEq {
    const NAME: &str;

    fn label(&self) -> &str {
        ""
    }

    /// Seals the value. Returns `old` if that holds the same value, since the core treats a new document as a
    /// change.
    fn seal(&self, vault: &Vault, group: &str, old: Option<&Document>) -> Result<Document, ApiError> {
        if let Some(old) =
            old.filter(|old| Self::unseal(vault, group, old).is_ok_and(|unsealed| unsealed == *self))
        {
            return Ok(old.clone());
        }
        let sealed = vault.seal(&seal_context::<Self>(group), &serde_json::to_vec(self)?);
        to_document(&SealedDocument { label: self.label().to_owned(), sealed })
    }

    fn unseal(vault: &Vault, group: &str, document: &Document) -> Result<Self, ApiError> {
        let stored: SealedDocument = from_document(document)?;
        Ok(serde_json::from_slice(&vault.unseal(&seal_context::<Self>(group), &stored.sealed)?)?)
    }

    /// Seals the document under the current key. Returns `None` unless it was sealed under the previous key.
    fn reseal(vault: &Vault, group: &str, document: &Document) -> Result<Option<Document>, ApiError> {
        let stored: SealedDocument = from_document(document)?;
        let sealed = vault.reseal(&seal_context::<Self>(group), &stored.sealed);
        sealed.map(|sealed| to_document(&SealedDocument { sealed, ..stored })).transpose()
    }
}

/// Seals a group's documents again during a rotation of the key file. Copies of one document must stay equal,
/// so each is sealed once.
pub(crate) fn reseal(
    vault: &Vault,
    control: &mut Control,
    name: &str,
    now: Timestamp,
) -> Result<(), ApiError> {
    let Some(group) = control.stored_groups().find(|group| group.spec.name == name) else { return Ok(()) };
    let old = &group.spec.bootstrap;
    let mut pairs = Vec::from_iter(Launcher::reseal(vault, name, old)?.map(|new| (old.clone(), new)));
    for old in control.machines(name).map(|machine| &machine.driver).chain([&group.spec.driver]) {
        if !pairs.iter().any(|(done, _)| done == old) {
            pairs.extend(Driver::reseal(vault, name, old)?.map(|new| (old.clone(), new)));
        }
    }
    control.rewrite_group_documents(name, &pairs, now);
    Ok(())
}

fn seal_context<P: Sealable>(group: &str) -> String {
    format!("node-group/{group}/{}", P::NAME)
}

impl Sealable for Driver {
    const NAME: &str = "driver";

    fn label(&self) -> &str {
        &self.name
    }
}

impl Sealable for Launcher {
    const NAME: &str = "launcher";
}

pub(crate) fn driver_name(document: &Document) -> String {
    from_document::<SealedDocument>(document).unwrap_or_default().label
}
