//! What the core keeps for a group without looking inside. Commands and drivers' settings may hold
//! passwords, so they are sealed.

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
struct Stored {
    /// What anyone may know of it.
    label: String,
    sealed: String,
}

pub(crate) trait Part: Serialize + DeserializeOwned + PartialEq {
    const NAME: &str;

    fn label(&self) -> &str {
        ""
    }

    /// Gives `old` again if it says the same, since the core takes a new document for a change.
    fn seal(&self, vault: &Vault, group: &str, old: Option<&Document>) -> Result<Document, ApiError> {
        if let Some(old) = old.filter(|old| Self::unseal(vault, group, old).is_ok_and(|it| it == *self)) {
            return Ok(old.clone());
        }
        let sealed = vault.seal(&record::<Self>(group), &serde_json::to_vec(self)?);
        to_document(&Stored { label: self.label().to_owned(), sealed })
    }

    fn unseal(vault: &Vault, group: &str, document: &Document) -> Result<Self, ApiError> {
        let stored: Stored = from_document(document)?;
        Ok(serde_json::from_slice(&vault.unseal(&record::<Self>(group), &stored.sealed)?)?)
    }

    /// `None` unless it is under the previous key.
    fn reseal(vault: &Vault, group: &str, document: &Document) -> Result<Option<Document>, ApiError> {
        let stored: Stored = from_document(document)?;
        let sealed = vault.reseal(&record::<Self>(group), &stored.sealed);
        sealed.map(|sealed| to_document(&Stored { sealed, ..stored })).transpose()
    }
}

/// For a rotation of the key file. Copies of one document must stay equal, so each is sealed once.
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

fn record<P: Part>(group: &str) -> String {
    format!("node-group/{group}/{}", P::NAME)
}

impl Part for Driver {
    const NAME: &str = "driver";

    fn label(&self) -> &str {
        &self.name
    }
}

impl Part for Launcher {
    const NAME: &str = "launcher";
}

pub(crate) fn driver_name(document: &Document) -> String {
    from_document::<Stored>(document).unwrap_or_default().label
}
