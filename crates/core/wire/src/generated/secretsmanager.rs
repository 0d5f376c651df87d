// Written by `cargo xtask codegen`. Do not edit.

use std::collections::BTreeMap;

use crate::Timestamp;

api! { "secretsmanager" "secretsmanager" "secretsmanager" [Json1_1] }

operations! {
    "CreateSecret" CreateSecretRequest => CreateSecretResponse,
    "DeleteSecret" DeleteSecretRequest => DeleteSecretResponse,
    "DescribeSecret" DescribeSecretRequest => DescribeSecretResponse,
    "GetResourcePolicy" GetResourcePolicyRequest => GetResourcePolicyResponse,
    "GetSecretValue" GetSecretValueRequest => GetSecretValueResponse,
    "ListSecretVersionIds" ListSecretVersionIdsRequest => ListSecretVersionIdsResponse,
    "ListSecrets" ListSecretsRequest => ListSecretsResponse,
    "PutSecretValue" PutSecretValueRequest => PutSecretValueResponse,
    "RestoreSecret" RestoreSecretRequest => RestoreSecretResponse,
    "TagResource" TagResourceRequest => crate::Empty,
    "UntagResource" UntagResourceRequest => crate::Empty,
    "UpdateSecret" UpdateSecretRequest => UpdateSecretResponse,
    "UpdateSecretVersionStage" UpdateSecretVersionStageRequest => UpdateSecretVersionStageResponse,
}

limits! {
    CreateSecretRequest "Name" .text(512),
    CreateSecretRequest "ClientRequestToken" .text(64),
    CreateSecretRequest "Description" .text(2048),
    CreateSecretRequest "KmsKeyId" .text(2048),
    CreateSecretRequest "SecretBinary" .text(87384),
    CreateSecretRequest "SecretString" .text(65536),
    CreateSecretRequest "Type" .text(256),
    CreateSecretRequest "CrossAccountPrimaryARN" .text(2048),
    DeleteSecretRequest "SecretId" .text(2048),
    DescribeSecretRequest "SecretId" .text(2048),
    Filter "Values" .items(10).text(512),
    GetResourcePolicyRequest "SecretId" .text(2048),
    GetResourcePolicyRequest "PolicyName" .text(64),
    GetSecretValueRequest "SecretId" .text(2048),
    GetSecretValueRequest "VersionId" .text(64),
    GetSecretValueRequest "VersionStage" .text(256),
    ListSecretVersionIdsRequest "SecretId" .text(2048),
    ListSecretVersionIdsRequest "MaxResults" .min(1).max(100),
    ListSecretVersionIdsRequest "NextToken" .text(4096),
    ListSecretsRequest "MaxResults" .min(1).max(100),
    ListSecretsRequest "NextToken" .text(4096),
    ListSecretsRequest "Filters" .items(10),
    PutSecretValueRequest "SecretId" .text(2048),
    PutSecretValueRequest "ClientRequestToken" .text(64),
    PutSecretValueRequest "SecretBinary" .text(87384),
    PutSecretValueRequest "SecretString" .text(65536),
    PutSecretValueRequest "VersionStages" .items(20).text(256),
    PutSecretValueRequest "RotationToken" .text(256),
    ReplicaRegionType "Region" .text(128),
    ReplicaRegionType "KmsKeyId" .text(2048),
    RestoreSecretRequest "SecretId" .text(2048),
    Tag "Key" .text(128),
    Tag "Value" .text(256),
    TagResourceRequest "SecretId" .text(2048),
    UntagResourceRequest "SecretId" .text(2048),
    UntagResourceRequest "TagKeys" .text(128),
    UpdateSecretRequest "SecretId" .text(2048),
    UpdateSecretRequest "ClientRequestToken" .text(64),
    UpdateSecretRequest "Description" .text(2048),
    UpdateSecretRequest "KmsKeyId" .text(2048),
    UpdateSecretRequest "SecretBinary" .text(87384),
    UpdateSecretRequest "SecretString" .text(65536),
    UpdateSecretRequest "Type" .text(256),
    UpdateSecretVersionStageRequest "SecretId" .text(2048),
    UpdateSecretVersionStageRequest "VersionStage" .text(256),
    UpdateSecretVersionStageRequest "RemoveFromVersionId" .text(64),
    UpdateSecretVersionStageRequest "MoveToVersionId" .text(64),
}

structure! { CreateSecretRequest
    "Name" name: String,
    "ClientRequestToken" client_request_token: String,
    "Description" description: String,
    "KmsKeyId" kms_key_id: String,
    "SecretBinary" secret_binary: String,
    "SecretString" secret_string: String,
    "Tags" tags: Vec<Tag>,
    "AddReplicaRegions" add_replica_regions: Vec<ReplicaRegionType>,
    "ForceOverwriteReplicaSecret" force_overwrite_replica_secret: bool,
    "Type" r#type: String,
    "CrossAccountPrimaryARN" cross_account_primary_arn: String,
}

structure! { CreateSecretResponse
    "ARN" arn: String,
    "Name" name: String,
    "VersionId" version_id: String,
    "ReplicationStatus" replication_status: Vec<ReplicationStatusType>,
}

structure! { CrossAccountPrimaryType
    "PrimarySecretARN" primary_secret_arn: String,
    "ReplicationStatus" replication_status: StatusType,
    "StatusMessage" status_message: String,
}

structure! { CrossAccountReplicaEntry
    "ReplicaSecretARN" replica_secret_arn: String,
    "ReplicationRoleARN" replication_role_arn: String,
    "ReplicationStatus" replication_status: StatusType,
    "StatusMessage" status_message: String,
}

structure! { DeleteSecretRequest
    "SecretId" secret_id: String,
    "RecoveryWindowInDays" recovery_window_in_days: i64,
    "ForceDeleteWithoutRecovery" force_delete_without_recovery: bool,
}

structure! { DeleteSecretResponse
    "ARN" arn: String,
    "Name" name: String,
    "DeletionDate" deletion_date: Timestamp,
}

structure! { DescribeSecretRequest
    "SecretId" secret_id: String,
}

structure! { DescribeSecretResponse
    "ARN" arn: String,
    "Name" name: String,
    "Type" r#type: String,
    "Description" description: String,
    "KmsKeyId" kms_key_id: String,
    "RotationEnabled" rotation_enabled: bool,
    "RotationLambdaARN" rotation_lambda_arn: String,
    "RotationRules" rotation_rules: RotationRulesType,
    "ExternalSecretRotationMetadata" external_secret_rotation_metadata: Vec<ExternalSecretRotationMetadataItem>,
    "ExternalSecretRotationRoleArn" external_secret_rotation_role_arn: String,
    "LastRotatedDate" last_rotated_date: Timestamp,
    "LastChangedDate" last_changed_date: Timestamp,
    "LastAccessedDate" last_accessed_date: Timestamp,
    "DeletedDate" deleted_date: Timestamp,
    "NextRotationDate" next_rotation_date: Timestamp,
    "Tags" tags: Vec<Tag>,
    "VersionIdsToStages" version_ids_to_stages: BTreeMap<String, Vec<String>>,
    "OwningService" owning_service: String,
    "CreatedDate" created_date: Timestamp,
    "PrimaryRegion" primary_region: String,
    "ReplicationStatus" replication_status: Vec<ReplicationStatusType>,
    "CrossAccountPrimary" cross_account_primary: CrossAccountPrimaryType,
    "CrossAccountReplicas" cross_account_replicas: Vec<CrossAccountReplicaEntry>,
}

structure! { ExternalSecretRotationMetadataItem
    "Key" key: String,
    "Value" value: String,
}

structure! { Filter
    "Key" key: FilterNameStringType,
    "Values" values: Vec<String>,
}

enumeration! { FilterNameStringType
    "description" Description,
    "name" Name,
    "tag-key" TagKey,
    "tag-value" TagValue,
    "primary-region" PrimaryRegion,
    "owning-service" OwningService,
    "all" All,
}

structure! { GetResourcePolicyRequest
    "SecretId" secret_id: String,
    "PolicyName" policy_name: String,
}

structure! { GetResourcePolicyResponse
    "ARN" arn: String,
    "Name" name: String,
    "ResourcePolicy" resource_policy: String,
    "PolicyName" policy_name: String,
}

structure! { GetSecretValueRequest
    "SecretId" secret_id: String,
    "VersionId" version_id: String,
    "VersionStage" version_stage: String,
}

structure! { GetSecretValueResponse
    "ARN" arn: String,
    "Name" name: String,
    "VersionId" version_id: String,
    "SecretBinary" secret_binary: String,
    "SecretString" secret_string: String,
    "VersionStages" version_stages: Vec<String>,
    "CreatedDate" created_date: Timestamp,
}

structure! { ListSecretVersionIdsRequest
    "SecretId" secret_id: String,
    "MaxResults" max_results: i32,
    "NextToken" next_token: String,
    "IncludeDeprecated" include_deprecated: bool,
}

structure! { ListSecretVersionIdsResponse
    "Versions" versions: Vec<SecretVersionsListEntry>,
    "NextToken" next_token: String,
    "ARN" arn: String,
    "Name" name: String,
}

structure! { ListSecretsRequest
    "IncludePlannedDeletion" include_planned_deletion: bool,
    "MaxResults" max_results: i32,
    "NextToken" next_token: String,
    "Filters" filters: Vec<Filter>,
    "SortOrder" sort_order: SortOrderType,
    "SortBy" sort_by: SortByType,
}

structure! { ListSecretsResponse
    "SecretList" secret_list: Vec<SecretListEntry>,
    "NextToken" next_token: String,
}

structure! { PutSecretValueRequest
    "SecretId" secret_id: String,
    "ClientRequestToken" client_request_token: String,
    "SecretBinary" secret_binary: String,
    "SecretString" secret_string: String,
    "VersionStages" version_stages: Vec<String>,
    "RotationToken" rotation_token: String,
}

structure! { PutSecretValueResponse
    "ARN" arn: String,
    "Name" name: String,
    "VersionId" version_id: String,
    "VersionStages" version_stages: Vec<String>,
}

structure! { ReplicaRegionType
    "Region" region: String,
    "KmsKeyId" kms_key_id: String,
}

structure! { ReplicationStatusType
    "Region" region: String,
    "KmsKeyId" kms_key_id: String,
    "Status" status: StatusType,
    "StatusMessage" status_message: String,
    "LastAccessedDate" last_accessed_date: Timestamp,
}

structure! { RestoreSecretRequest
    "SecretId" secret_id: String,
}

structure! { RestoreSecretResponse
    "ARN" arn: String,
    "Name" name: String,
}

structure! { RotationRulesType
    "AutomaticallyAfterDays" automatically_after_days: i64,
    "Duration" duration: String,
    "ScheduleExpression" schedule_expression: String,
}

structure! { SecretListEntry
    "ARN" arn: String,
    "Name" name: String,
    "Type" r#type: String,
    "Description" description: String,
    "KmsKeyId" kms_key_id: String,
    "RotationEnabled" rotation_enabled: bool,
    "RotationLambdaARN" rotation_lambda_arn: String,
    "RotationRules" rotation_rules: RotationRulesType,
    "ExternalSecretRotationMetadata" external_secret_rotation_metadata: Vec<ExternalSecretRotationMetadataItem>,
    "ExternalSecretRotationRoleArn" external_secret_rotation_role_arn: String,
    "LastRotatedDate" last_rotated_date: Timestamp,
    "LastChangedDate" last_changed_date: Timestamp,
    "LastAccessedDate" last_accessed_date: Timestamp,
    "DeletedDate" deleted_date: Timestamp,
    "NextRotationDate" next_rotation_date: Timestamp,
    "Tags" tags: Vec<Tag>,
    "SecretVersionsToStages" secret_versions_to_stages: BTreeMap<String, Vec<String>>,
    "OwningService" owning_service: String,
    "CreatedDate" created_date: Timestamp,
    "PrimaryRegion" primary_region: String,
}

structure! { SecretVersionsListEntry
    "VersionId" version_id: String,
    "VersionStages" version_stages: Vec<String>,
    "LastAccessedDate" last_accessed_date: Timestamp,
    "CreatedDate" created_date: Timestamp,
    "KmsKeyIds" kms_key_ids: Vec<String>,
}

enumeration! { SortByType
    "created-date" CreatedDate,
    "last-accessed-date" LastAccessedDate,
    "last-changed-date" LastChangedDate,
    "name" Name,
}

enumeration! { SortOrderType
    "asc" Asc,
    "desc" Desc,
}

enumeration! { StatusType
    "InSync" InSync,
    "Failed" Failed,
    "InProgress" InProgress,
    "Pending" Pending,
    "Detached" Detached,
}

structure! { Tag
    "Key" key: String,
    "Value" value: String,
}

structure! { TagResourceRequest
    "SecretId" secret_id: String,
    "Tags" tags: Vec<Tag>,
}

structure! { UntagResourceRequest
    "SecretId" secret_id: String,
    "TagKeys" tag_keys: Vec<String>,
}

structure! { UpdateSecretRequest
    "SecretId" secret_id: String,
    "ClientRequestToken" client_request_token: String,
    "Description" description: String,
    "KmsKeyId" kms_key_id: String,
    "SecretBinary" secret_binary: String,
    "SecretString" secret_string: String,
    "Type" r#type: String,
}

structure! { UpdateSecretResponse
    "ARN" arn: String,
    "Name" name: String,
    "VersionId" version_id: String,
}

structure! { UpdateSecretVersionStageRequest
    "SecretId" secret_id: String,
    "VersionStage" version_stage: String,
    "RemoveFromVersionId" remove_from_version_id: String,
    "MoveToVersionId" move_to_version_id: String,
}

structure! { UpdateSecretVersionStageResponse
    "ARN" arn: String,
    "Name" name: String,
}
