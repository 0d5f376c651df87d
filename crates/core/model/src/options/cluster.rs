//! The members of a cluster that are only described back.

use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterOptions {
    /// With no settings of its own, a cluster shows the account's.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Vec<ClusterSetting>,
    #[serde(skip_serializing_if = "is_default")]
    pub configuration: Option<ClusterConfiguration>,
    #[serde(skip_serializing_if = "is_default")]
    pub service_connect_namespace: Option<String>,
}

optional_members! {
    ClusterSetting { name: String, value: String }
    ClusterConfiguration {
        execute_command_configuration: ExecuteCommandConfiguration,
        managed_storage_configuration: ManagedStorageConfiguration,
    }
    ExecuteCommandConfiguration {
        kms_key_id: String,
        logging: String,
        log_configuration: ExecuteCommandLogConfiguration,
    }
    ExecuteCommandLogConfiguration {
        cloud_watch_log_group_name: String,
        cloud_watch_encryption_enabled: bool,
        s3_bucket_name: String,
        s3_encryption_enabled: bool,
        s3_key_prefix: String,
    }
    ManagedStorageConfiguration { kms_key_id: String, fargate_ephemeral_storage_kms_key_id: String }
}
