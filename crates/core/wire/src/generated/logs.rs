// Written by `cargo xtask codegen`. Do not edit.

use std::collections::BTreeMap;

api! { "logs" "logs" "Logs_20140328" [Json1_1] }

operations! {
    "CreateLogGroup" CreateLogGroupRequest => crate::Empty,
    "CreateLogStream" CreateLogStreamRequest => crate::Empty,
    "DeleteLogGroup" DeleteLogGroupRequest => crate::Empty,
    "DeleteLogStream" DeleteLogStreamRequest => crate::Empty,
    "DeleteRetentionPolicy" DeleteRetentionPolicyRequest => crate::Empty,
    "DescribeLogGroups" DescribeLogGroupsRequest => DescribeLogGroupsResponse,
    "DescribeLogStreams" DescribeLogStreamsRequest => DescribeLogStreamsResponse,
    "FilterLogEvents" FilterLogEventsRequest => FilterLogEventsResponse,
    "GetLogEvents" GetLogEventsRequest => GetLogEventsResponse,
    "ListTagsForResource" ListTagsForResourceRequest => ListTagsForResourceResponse,
    "ListTagsLogGroup" ListTagsLogGroupRequest => ListTagsLogGroupResponse,
    "PutLogEvents" PutLogEventsRequest => PutLogEventsResponse,
    "PutLogGroupDeletionProtection" PutLogGroupDeletionProtectionRequest => crate::Empty,
    "PutRetentionPolicy" PutRetentionPolicyRequest => crate::Empty,
    "TagLogGroup" TagLogGroupRequest => crate::Empty,
    "TagResource" TagResourceRequest => crate::Empty,
    "UntagLogGroup" UntagLogGroupRequest => crate::Empty,
    "UntagResource" UntagResourceRequest => crate::Empty,
}

limits! {
    CreateLogGroupRequest "logGroupName" .text(512),
    CreateLogGroupRequest "kmsKeyId" .text(256),
    CreateLogGroupRequest "tags" .items(50).key(128).text(256),
    CreateLogStreamRequest "logGroupName" .text(512),
    CreateLogStreamRequest "logStreamName" .text(512),
    DeleteLogGroupRequest "logGroupName" .text(512),
    DeleteLogStreamRequest "logGroupName" .text(512),
    DeleteLogStreamRequest "logStreamName" .text(512),
    DeleteRetentionPolicyRequest "logGroupName" .text(512),
    DescribeLogGroupsRequest "accountIdentifiers" .items(20).text(12),
    DescribeLogGroupsRequest "logGroupNamePrefix" .text(512),
    DescribeLogGroupsRequest "logGroupNamePattern" .text(512),
    DescribeLogGroupsRequest "limit" .min(1).max(50),
    DescribeLogGroupsRequest "logGroupIdentifiers" .items(50).text(2048),
    DescribeLogStreamsRequest "logGroupName" .text(512),
    DescribeLogStreamsRequest "logGroupIdentifier" .text(2048),
    DescribeLogStreamsRequest "logStreamNamePrefix" .text(512),
    DescribeLogStreamsRequest "limit" .min(1).max(50),
    Entity "keyAttributes" .items(4).key(32).text(512),
    Entity "attributes" .items(10).key(256).text(512),
    FilterLogEventsRequest "logGroupName" .text(512),
    FilterLogEventsRequest "logGroupIdentifier" .text(2048),
    FilterLogEventsRequest "logStreamNames" .items(100).text(512),
    FilterLogEventsRequest "logStreamNamePrefix" .text(512),
    FilterLogEventsRequest "startTime" .min(0),
    FilterLogEventsRequest "endTime" .min(0),
    FilterLogEventsRequest "filterPattern" .text(1024),
    FilterLogEventsRequest "limit" .min(1).max(10000),
    GetLogEventsRequest "logGroupName" .text(512),
    GetLogEventsRequest "logGroupIdentifier" .text(2048),
    GetLogEventsRequest "logStreamName" .text(512),
    GetLogEventsRequest "startTime" .min(0),
    GetLogEventsRequest "endTime" .min(0),
    GetLogEventsRequest "limit" .min(1).max(10000),
    InputLogEvent "timestamp" .min(0),
    ListTagsForResourceRequest "resourceArn" .text(1011),
    ListTagsLogGroupRequest "logGroupName" .text(512),
    PutLogEventsRequest "logGroupName" .text(512),
    PutLogEventsRequest "logStreamName" .text(512),
    PutLogEventsRequest "logEvents" .items(10000),
    PutLogGroupDeletionProtectionRequest "logGroupIdentifier" .text(2048),
    PutRetentionPolicyRequest "logGroupName" .text(512),
    TagLogGroupRequest "logGroupName" .text(512),
    TagLogGroupRequest "tags" .items(50).key(128).text(256),
    TagResourceRequest "resourceArn" .text(1011),
    TagResourceRequest "tags" .items(50).key(128).text(256),
    UntagLogGroupRequest "logGroupName" .text(512),
    UntagLogGroupRequest "tags" .text(128),
    UntagResourceRequest "resourceArn" .text(1011),
    UntagResourceRequest "tagKeys" .items(50).text(128),
}

structure! { CreateLogGroupRequest
    "logGroupName" log_group_name: String,
    "kmsKeyId" kms_key_id: String,
    "tags" tags: BTreeMap<String, String>,
    "logGroupClass" log_group_class: LogGroupClass,
    "deletionProtectionEnabled" deletion_protection_enabled: bool,
}

structure! { CreateLogStreamRequest
    "logGroupName" log_group_name: String,
    "logStreamName" log_stream_name: String,
}

enumeration! { DataProtectionStatus
    "ACTIVATED" Activated,
    "DELETED" Deleted,
    "ARCHIVED" Archived,
    "DISABLED" Disabled,
}

structure! { DeleteLogGroupRequest
    "logGroupName" log_group_name: String,
}

structure! { DeleteLogStreamRequest
    "logGroupName" log_group_name: String,
    "logStreamName" log_stream_name: String,
}

structure! { DeleteRetentionPolicyRequest
    "logGroupName" log_group_name: String,
}

structure! { DescribeLogGroupsRequest
    "accountIdentifiers" account_identifiers: Vec<String>,
    "logGroupNamePrefix" log_group_name_prefix: String,
    "logGroupNamePattern" log_group_name_pattern: String,
    "nextToken" next_token: String,
    "limit" limit: i32,
    "includeLinkedAccounts" include_linked_accounts: bool,
    "logGroupClass" log_group_class: LogGroupClass,
    "logGroupIdentifiers" log_group_identifiers: Vec<String>,
}

structure! { DescribeLogGroupsResponse
    "logGroups" log_groups: Vec<LogGroup>,
    "nextToken" next_token: String,
}

structure! { DescribeLogStreamsRequest
    "logGroupName" log_group_name: String,
    "logGroupIdentifier" log_group_identifier: String,
    "logStreamNamePrefix" log_stream_name_prefix: String,
    "orderBy" order_by: OrderBy,
    "descending" descending: bool,
    "nextToken" next_token: String,
    "limit" limit: i32,
}

structure! { DescribeLogStreamsResponse
    "logStreams" log_streams: Vec<LogStream>,
    "nextToken" next_token: String,
}

structure! { Entity
    "keyAttributes" key_attributes: BTreeMap<String, String>,
    "attributes" attributes: BTreeMap<String, String>,
}

enumeration! { EntityRejectionErrorType
    "InvalidEntity" InvalidEntity,
    "InvalidTypeValue" InvalidTypeValue,
    "InvalidKeyAttributes" InvalidKeyAttributes,
    "InvalidAttributes" InvalidAttributes,
    "EntitySizeTooLarge" EntitySizeTooLarge,
    "UnsupportedLogGroupType" UnsupportedLogGroupType,
    "MissingRequiredFields" MissingRequiredFields,
}

structure! { FilterLogEventsRequest
    "logGroupName" log_group_name: String,
    "logGroupIdentifier" log_group_identifier: String,
    "logStreamNames" log_stream_names: Vec<String>,
    "logStreamNamePrefix" log_stream_name_prefix: String,
    "startTime" start_time: i64,
    "endTime" end_time: i64,
    "filterPattern" filter_pattern: String,
    "nextToken" next_token: String,
    "limit" limit: i32,
    "startFromHead" start_from_head: bool,
    "interleaved" interleaved: bool,
    "unmask" unmask: bool,
}

structure! { FilterLogEventsResponse
    "events" events: Vec<FilteredLogEvent>,
    "searchedLogStreams" searched_log_streams: Vec<SearchedLogStream>,
    "nextToken" next_token: String,
}

structure! { FilteredLogEvent
    "logStreamName" log_stream_name: String,
    "timestamp" timestamp: i64,
    "message" message: String,
    "ingestionTime" ingestion_time: i64,
    "eventId" event_id: String,
}

structure! { GetLogEventsRequest
    "logGroupName" log_group_name: String,
    "logGroupIdentifier" log_group_identifier: String,
    "logStreamName" log_stream_name: String,
    "startTime" start_time: i64,
    "endTime" end_time: i64,
    "nextToken" next_token: String,
    "limit" limit: i32,
    "startFromHead" start_from_head: bool,
    "unmask" unmask: bool,
}

structure! { GetLogEventsResponse
    "events" events: Vec<OutputLogEvent>,
    "nextForwardToken" next_forward_token: String,
    "nextBackwardToken" next_backward_token: String,
}

enumeration! { InheritedProperty
    "ACCOUNT_DATA_PROTECTION" AccountDataProtection,
}

structure! { InputLogEvent
    "timestamp" timestamp: i64,
    "message" message: String,
}

structure! { ListTagsForResourceRequest
    "resourceArn" resource_arn: String,
}

structure! { ListTagsForResourceResponse
    "tags" tags: BTreeMap<String, String>,
}

structure! { ListTagsLogGroupRequest
    "logGroupName" log_group_name: String,
}

structure! { ListTagsLogGroupResponse
    "tags" tags: BTreeMap<String, String>,
}

structure! { LogGroup
    "logGroupName" log_group_name: String,
    "creationTime" creation_time: i64,
    "retentionInDays" retention_in_days: i32,
    "metricFilterCount" metric_filter_count: i32,
    "arn" arn: String,
    "storedBytes" stored_bytes: i64,
    "kmsKeyId" kms_key_id: String,
    "dataProtectionStatus" data_protection_status: DataProtectionStatus,
    "inheritedProperties" inherited_properties: Vec<InheritedProperty>,
    "logGroupClass" log_group_class: LogGroupClass,
    "logGroupArn" log_group_arn: String,
    "deletionProtectionEnabled" deletion_protection_enabled: bool,
    "bearerTokenAuthenticationEnabled" bearer_token_authentication_enabled: bool,
    "retentionPolicyName" retention_policy_name: String,
}

enumeration! { LogGroupClass
    "STANDARD" Standard,
    "INFREQUENT_ACCESS" InfrequentAccess,
    "DELIVERY" Delivery,
    "ESSENTIALS" Essentials,
}

structure! { LogStream
    "logStreamName" log_stream_name: String,
    "creationTime" creation_time: i64,
    "firstEventTimestamp" first_event_timestamp: i64,
    "lastEventTimestamp" last_event_timestamp: i64,
    "lastIngestionTime" last_ingestion_time: i64,
    "uploadSequenceToken" upload_sequence_token: String,
    "arn" arn: String,
    "storedBytes" stored_bytes: i64,
}

enumeration! { OrderBy
    "LogStreamName" LogStreamName,
    "LastEventTime" LastEventTime,
}

structure! { OutputLogEvent
    "timestamp" timestamp: i64,
    "message" message: String,
    "ingestionTime" ingestion_time: i64,
}

structure! { PutLogEventsRequest
    "logGroupName" log_group_name: String,
    "logStreamName" log_stream_name: String,
    "logEvents" log_events: Vec<InputLogEvent>,
    "sequenceToken" sequence_token: String,
    "entity" entity: Entity,
}

structure! { PutLogEventsResponse
    "nextSequenceToken" next_sequence_token: String,
    "rejectedLogEventsInfo" rejected_log_events_info: RejectedLogEventsInfo,
    "rejectedEntityInfo" rejected_entity_info: RejectedEntityInfo,
}

structure! { PutLogGroupDeletionProtectionRequest
    "logGroupIdentifier" log_group_identifier: String,
    "deletionProtectionEnabled" deletion_protection_enabled: bool,
}

structure! { PutRetentionPolicyRequest
    "logGroupName" log_group_name: String,
    "retentionInDays" retention_in_days: i32,
}

structure! { RejectedEntityInfo
    "errorType" error_type: EntityRejectionErrorType,
}

structure! { RejectedLogEventsInfo
    "tooNewLogEventStartIndex" too_new_log_event_start_index: i32,
    "tooOldLogEventEndIndex" too_old_log_event_end_index: i32,
    "expiredLogEventEndIndex" expired_log_event_end_index: i32,
}

structure! { SearchedLogStream
    "logStreamName" log_stream_name: String,
    "searchedCompletely" searched_completely: bool,
}

structure! { TagLogGroupRequest
    "logGroupName" log_group_name: String,
    "tags" tags: BTreeMap<String, String>,
}

structure! { TagResourceRequest
    "resourceArn" resource_arn: String,
    "tags" tags: BTreeMap<String, String>,
}

structure! { UntagLogGroupRequest
    "logGroupName" log_group_name: String,
    "tags" tags: Vec<String>,
}

structure! { UntagResourceRequest
    "resourceArn" resource_arn: String,
    "tagKeys" tag_keys: Vec<String>,
}
