//! Seals the settings that the core stores for a group without reading them.
//! Commands and drivers' settings may hold passwords, so they are sealed.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stowline_control::Control;
use stowline_engine::vault::Vault;
use stowline_gateway::ApiError;
use stowline_groups::{Driver, Launcher};
use stowline_model::capacity::SealedSettings;
use stowline_model::time::Timestamp;

pub(crate) trait Sealable: Serialize + DeserializeOwned + PartialEq {
    const NAME: &str;

    fn label(&self) -> &str {
        ""
    }

    /// Seals the value, or returns `old` if that holds the same, since the core takes newly sealed settings for a change.
    fn seal(
        &self,
        vault: &Vault,
        group: &str,
        old: Option<&SealedSettings>,
    ) -> Result<SealedSettings, ApiError> {
        if let Some(old) =
            old.filter(|old| Self::unseal(vault, group, old).is_ok_and(|unsealed| unsealed == *self))
        {
            return Ok(old.clone());
        }
        let sealed = vault.seal(&seal_context::<Self>(group), &serde_json::to_vec(self)?);
        Ok(SealedSettings { label: self.label().into(), sealed: sealed.into() })
    }

    fn unseal(vault: &Vault, group: &str, settings: &SealedSettings) -> Result<Self, ApiError> {
        Ok(serde_json::from_slice(&vault.unseal(&seal_context::<Self>(group), &settings.sealed)?)?)
    }

    /// Seals the settings under the current key. Returns `None` unless they were sealed under the previous key.
    fn reseal(vault: &Vault, group: &str, settings: &SealedSettings) -> Option<SealedSettings> {
        let sealed = vault.reseal(&seal_context::<Self>(group), &settings.sealed);
        sealed.map(|sealed| SealedSettings { label: settings.label.clone(), sealed: sealed.into() })
    }
}

/// Seals a group's settings again during a rotation of the key file.
/// Copies of the same settings must stay equal, so each is sealed once.
pub(crate) fn reseal(
    vault: &Vault,
    control: &mut Control,
    name: &str,
    now: Timestamp,
) -> Result<(), ApiError> {
    let Some(group) = control.stored_groups().find(|group| group.spec.name == name) else { return Ok(()) };
    let old = &group.spec.bootstrap;
    let mut pairs = Vec::from_iter(Launcher::reseal(vault, name, old).map(|new| (old.clone(), new)));
    for old in control.machines(name).map(|machine| &machine.driver).chain([&group.spec.driver]) {
        if !pairs.iter().any(|(done, _)| done == old) {
            pairs.extend(Driver::reseal(vault, name, old).map(|new| (old.clone(), new)));
        }
    }
    control.reseal_group_settings(name, &pairs, now);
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
