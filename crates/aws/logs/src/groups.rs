//! The operations on log groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowline_engine::now;
use stowline_gateway::input::{present, required, required_text};
use stowline_gateway::output::int;
use stowline_gateway::page::Page;
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_store::logs::groups::{self, Group};
use stowline_store::sql::Sql;
use stowline_wire::Empty;
use stowline_wire::logs::{self, LogGroupClass};

use crate::{DatabaseError, Logs, names, reset_notice};

pub(crate) const PAGE_SIZE: usize = 50;
const MAX_GROUPS: i64 = 100_000;
const MAX_TAGS: usize = 50;
const RETENTION_DAYS: [i32; 22] =
    [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    tags: BTreeMap<String, String>,
    kms_key_id: Option<String>,
    class: Option<LogGroupClass>,
    protected: bool,
}

impl Details {
    fn of(group: &Group) -> Result<Self, ApiError> {
        if group.details.is_empty() { Ok(Self::default()) } else { Ok(serde_json::from_str(&group.details)?) }
    }

    fn checked(&self) -> Result<String, ApiError> {
        if self.tags.len() > MAX_TAGS {
            return Err(ApiError::new(
                "TooManyTagsException",
                format!("A log group can have at most {MAX_TAGS} tags."),
            ));
        }
        if self.tags.contains_key("") {
            return Err(ApiError::invalid("A tag's key is required."));
        }
        Ok(serde_json::to_string(self)?)
    }

    fn class(&self) -> LogGroupClass {
        self.class.unwrap_or(LogGroupClass::Standard)
    }
}

/// Returns the error for a missing group or stream. It mentions a reset of the log store, which may be the
/// cause.
pub(crate) fn not_found(sql: &mut dyn Sql, kind: &str) -> DatabaseError {
    let cause = match stowline_store::logs::totals(sql) {
        Ok(totals) => {
            totals.reset_at.map(|at| format!(" Note that {}.", reset_notice(at))).unwrap_or_default()
        }
        Err(error) => return error.into(),
    };
    ApiError::new("ResourceNotFoundException", format!("The specified log {kind} does not exist.{cause}"))
        .into()
}

pub(crate) fn already_exists(kind: &str) -> ApiError {
    ApiError::new("ResourceAlreadyExistsException", format!("The specified log {kind} already exists"))
}

pub(crate) fn existing(sql: &mut dyn Sql, name: &str) -> Result<Group, DatabaseError> {
    groups::find(sql, name)?.ok_or_else(|| not_found(sql, "group"))
}

/// Returns the page size. The request's limit has already been checked against the API model's range.
pub(crate) fn limit(limit: Option<i32>, default: usize) -> usize {
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(default)
}

pub(crate) async fn create(
    leader: &Leader,
    _: &Caller,
    request: logs::CreateLogGroupRequest,
) -> Result<Empty, ApiError> {
    let name = names::group(request.log_group_name)?;
    let details = Details {
        tags: request.tags.unwrap_or_default(),
        kms_key_id: present(request.kms_key_id),
        class: request.log_group_class,
        protected: request.deletion_protection_enabled.unwrap_or(false),
    };
    let details = details.checked()?;
    let created = leader.state::<Logs>().write(move |sql: &mut dyn Sql| {
        match groups::find(sql, &name)? {
            // On AWS a task that starts first waits for its group. Here the task creates the group, so a
            // later request to create it is not a conflict.
            Some(group) if group.details.is_empty() => groups::set_details(sql, group.id, &details)?,
            Some(_) => return Err(already_exists("group").into()),
            None if groups::count(sql)? >= MAX_GROUPS => {
                let message = format!("A server can have at most {MAX_GROUPS} log groups.");
                return Err(ApiError::new("LimitExceededException", message).into());
            }
            None => drop(groups::create(sql, &name, &details, now().0)?),
        }
        Ok(Empty {})
    });
    created.await
}

async fn change(
    leader: &Leader,
    name: String,
    change: impl FnOnce(&mut dyn Sql, Group) -> Result<(), DatabaseError> + Send + 'static,
) -> Result<Empty, ApiError> {
    leader
        .state::<Logs>()
        .write(move |sql: &mut dyn Sql| existing(sql, &name).and_then(|group| change(sql, group)))
        .await?;
    Ok(Empty {})
}

pub(crate) async fn delete(
    leader: &Leader,
    _: &Caller,
    request: logs::DeleteLogGroupRequest,
) -> Result<Empty, ApiError> {
    let name = names::group(request.log_group_name)?;
    let deleted = leader.state::<Logs>().discard(move |sql| {
        let group = existing(sql, &name)?;
        if Details::of(&group)?.protected {
            let message =
                "The log group has deletion protection; turn it off with PutLogGroupDeletionProtection.";
            return Err(ApiError::new("ValidationException", message).into());
        }
        Ok(groups::delete(sql, group.id)?)
    });
    deleted.await
}

pub(crate) async fn put_retention(
    leader: &Leader,
    _: &Caller,
    request: logs::PutRetentionPolicyRequest,
) -> Result<Empty, ApiError> {
    let days = required(request.retention_in_days, "retentionInDays")?;
    if !RETENTION_DAYS.contains(&days) {
        return Err(ApiError::invalid(format!("retentionInDays must be one of {RETENTION_DAYS:?}.")));
    }
    let name = names::group(request.log_group_name)?;
    let changed = leader.state::<Logs>().discard(move |sql| {
        let group = existing(sql, &name)?;
        Ok(groups::set_retention(sql, group.id, Some(days.into()))?)
    });
    changed.await
}

pub(crate) async fn delete_retention(
    leader: &Leader,
    _: &Caller,
    request: logs::DeleteRetentionPolicyRequest,
) -> Result<Empty, ApiError> {
    let name = names::group(request.log_group_name)?;
    change(leader, name, |sql, group| Ok(groups::set_retention(sql, group.id, None)?)).await
}

async fn edit(
    leader: &Leader,
    name: String,
    edit: impl FnOnce(&mut Details) + Send + 'static,
) -> Result<Empty, ApiError> {
    change(leader, name, |sql, group| {
        let mut details = Details::of(&group)?;
        edit(&mut details);
        Ok(groups::set_details(sql, group.id, &details.checked()?)?)
    })
    .await
}

pub(crate) async fn protect(
    leader: &Leader,
    _: &Caller,
    request: logs::PutLogGroupDeletionProtectionRequest,
) -> Result<Empty, ApiError> {
    let protected = required(request.deletion_protection_enabled, "deletionProtectionEnabled")?;
    let name = names::either(None, Some(required_text(request.log_group_identifier, "logGroupIdentifier")?))?;
    edit(leader, name, move |details| details.protected = protected).await
}

fn resource(arn: Option<String>) -> Result<String, ApiError> {
    let arn = required_text(arn, "resourceArn")?;
    let name =
        names::in_arn(&arn).ok_or_else(|| ApiError::invalid("resourceArn is not a log group's ARN."))?;
    Ok(name.to_owned())
}

async fn add_tags(
    leader: &Leader,
    name: String,
    tags: Option<BTreeMap<String, String>>,
) -> Result<Empty, ApiError> {
    let tags = required(tags, "tags")?;
    edit(leader, name, |details| details.tags.extend(tags)).await
}

async fn remove_tags(leader: &Leader, name: String, keys: Vec<String>) -> Result<Empty, ApiError> {
    edit(leader, name, move |details| details.tags.retain(|key, _| !keys.contains(key))).await
}

async fn tags(leader: &Leader, name: String) -> Result<Option<BTreeMap<String, String>>, ApiError> {
    let group = leader.state::<Logs>().read(move |sql: &mut dyn Sql| existing(sql, &name)).await?;
    Ok(Some(Details::of(&group)?.tags))
}

pub(crate) async fn tag(
    leader: &Leader,
    _: &Caller,
    request: logs::TagResourceRequest,
) -> Result<Empty, ApiError> {
    add_tags(leader, resource(request.resource_arn)?, request.tags).await
}

pub(crate) async fn untag(
    leader: &Leader,
    _: &Caller,
    request: logs::UntagResourceRequest,
) -> Result<Empty, ApiError> {
    remove_tags(leader, resource(request.resource_arn)?, required(request.tag_keys, "tagKeys")?).await
}

pub(crate) async fn list_tags(
    leader: &Leader,
    _: &Caller,
    request: logs::ListTagsForResourceRequest,
) -> Reply<logs::ListTagsForResourceRequest> {
    Ok(logs::ListTagsForResourceResponse { tags: tags(leader, resource(request.resource_arn)?).await? })
}

pub(crate) async fn tag_by_name(
    leader: &Leader,
    _: &Caller,
    request: logs::TagLogGroupRequest,
) -> Result<Empty, ApiError> {
    add_tags(leader, names::group(request.log_group_name)?, request.tags).await
}

pub(crate) async fn untag_by_name(
    leader: &Leader,
    _: &Caller,
    request: logs::UntagLogGroupRequest,
) -> Result<Empty, ApiError> {
    remove_tags(leader, names::group(request.log_group_name)?, required(request.tags, "tags")?).await
}

pub(crate) async fn list_tags_by_name(
    leader: &Leader,
    _: &Caller,
    request: logs::ListTagsLogGroupRequest,
) -> Reply<logs::ListTagsLogGroupRequest> {
    Ok(logs::ListTagsLogGroupResponse { tags: tags(leader, names::group(request.log_group_name)?).await? })
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: logs::DescribeLogGroupsRequest,
) -> Reply<logs::DescribeLogGroupsRequest> {
    let size = limit(request.limit, PAGE_SIZE);
    let page =
        Page::<String>::new::<logs::DescribeLogGroupsRequest>(None, request.next_token.as_deref(), size)?;
    let prefix = request.log_group_name_prefix.unwrap_or_default();
    let pattern = request.log_group_name_pattern.unwrap_or_default();
    let identifiers = request.log_group_identifiers.unwrap_or_default();
    if !prefix.is_empty() && !pattern.is_empty() {
        return Err(ApiError::invalid("Give logGroupNamePrefix or logGroupNamePattern, and not both."));
    }
    let named: Vec<_> = identifiers
        .iter()
        .map(|identifier| names::in_arn(identifier).unwrap_or(identifier).to_owned())
        .collect();
    let (mut found, mut after) = (Vec::new(), page.after.clone().unwrap_or_default());
    // No account is linked to this one, so naming only others finds nothing.
    let accounts = request.account_identifiers.filter(|_| request.include_linked_accounts == Some(true));
    let is_ours =
        accounts.is_none_or(|accounts| accounts.is_empty() || accounts.contains(&leader.arns.account));
    while is_ours && found.len() < page.wanted() {
        let (prefix, named) = (prefix.clone(), named.clone());
        let next = leader
            .state::<Logs>()
            .read(move |sql: &mut dyn Sql| Ok(groups::list(sql, &prefix, &named, &after, 200)?));
        let next = next.await?;
        let Some(last) = next.last() else { break };
        after = last.name.clone();
        for group in next.into_iter().filter(|group| group.name.contains(&pattern)) {
            let details = Details::of(&group)?;
            if request.log_group_class.is_none_or(|class| class == details.class()) {
                found.push((group, details));
            }
        }
    }
    let (found, next_token) = page.cut(found, |(group, _)| group.name.clone());
    let render = |(group, details): (Group, Details)| logs::LogGroup {
        arn: Some(names::arn(&leader.arns, &group.name) + ":*"),
        log_group_arn: Some(names::arn(&leader.arns, &group.name)),
        log_group_name: Some(group.name),
        creation_time: Some(group.created_at),
        retention_in_days: group.retention_days.and_then(int),
        metric_filter_count: Some(0),
        stored_bytes: Some(group.bytes),
        log_group_class: Some(details.class()),
        kms_key_id: details.kms_key_id,
        deletion_protection_enabled: Some(details.protected),
        ..Default::default()
    };
    Ok(logs::DescribeLogGroupsResponse {
        log_groups: Some(found.into_iter().map(render).collect()),
        next_token,
    })
}
