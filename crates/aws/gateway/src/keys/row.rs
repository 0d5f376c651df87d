//! The table of access keys. A restore reads `id`, `name` and `created_at` too, in `store/src/backup`.

use serde::{Deserialize, Serialize};
use stowline_engine::vault::Vault;
use stowline_model::table::{Index, Limit, Row, Sealed};
use stowline_model::time::Timestamp;
use stowline_trust::sigv4::AccessKey;
use stowline_wire::stowline::access::{Key, Role};

use crate::output;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredKey {
    id: String,
    name: String,
    role: StoredRole,
    /// The key is limited to these clusters, or is for all of them if this is `None`.
    clusters: Option<Vec<String>>,
    created_at: Timestamp,
    sealed: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum StoredRole {
    ReadOnly,
    Deployer,
    Admin,
}

pub const BY_NAME: Index<StoredKey> = Index { name: "name", value: |key| key.name.clone() };

impl Row for StoredKey {
    const TABLE: &'static str = "access_keys";
    /// The number of keys and the limits on their members bound their size.
    const LIMIT: Limit = Limit { rows: 1000, bytes: usize::MAX };
    const INDEXES: &'static [Index<Self>] = &[BY_NAME];
    type Key = String;
    type Cold = ();

    fn key(&self) -> String {
        self.id.clone()
    }

    fn sealed(&mut self) -> Option<Sealed<'_>> {
        Some(Sealed { associated_data: self.associated_data(), ciphertext: &mut self.sealed })
    }
}

impl StoredKey {
    pub fn new(
        vault: &Vault,
        key: &AccessKey,
        name: String,
        role: Role,
        clusters: Option<Vec<String>>,
        created_at: Timestamp,
    ) -> Self {
        let role = match role {
            Role::ReadOnly => StoredRole::ReadOnly,
            Role::Deployer => StoredRole::Deployer,
            Role::Admin => StoredRole::Admin,
        };
        let row =
            Self { id: key.access_key_id.clone(), name, role, clusters, created_at, sealed: String::new() };
        Self { sealed: vault.seal(&row.associated_data(), key.secret_access_key.as_bytes()), ..row }
    }

    /// Describes the key without its secret.
    pub fn principal(&self) -> Key {
        Key {
            access_key_id: self.id.clone(),
            name: self.name.clone(),
            role: match self.role {
                StoredRole::ReadOnly => Role::ReadOnly,
                StoredRole::Deployer => Role::Deployer,
                StoredRole::Admin => Role::Admin,
            },
            clusters: self.clusters.clone(),
            created_at: Some(output::time(self.created_at)),
        }
    }

    /// Returns `None` if the row has been edited, or was sealed under a key file that is lost.
    pub(super) fn unseal(&self, vault: &Vault) -> Option<AccessKey> {
        let secret = String::from_utf8(vault.unseal(&self.associated_data(), &self.sealed).ok()?).ok()?;
        Some(AccessKey { access_key_id: self.id.clone(), secret_access_key: secret })
    }

    /// The role and the clusters are bound to the secret, so that editing the database widens no key.
    fn associated_data(&self) -> String {
        let role = match self.role {
            StoredRole::ReadOnly => "read-only",
            StoredRole::Deployer => "deployer",
            StoredRole::Admin => "admin",
        };
        let clusters = self.clusters.as_deref().map_or_else(|| "*".to_owned(), |names| names.join(","));
        format!("access-key/{}/{role}/{clusters}", self.id)
    }
}
