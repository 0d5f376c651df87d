//! The operations that read one secret.

use stowline_gateway::input::present;
use stowline_gateway::page::MAX_RESULTS;
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_wire::{Timestamp, secretsmanager as sm};

use super::{BAD_TOKEN, NOT_FOUND, Secret};
use crate::page;

pub(crate) async fn value(
    leader: &Leader,
    _: &Caller,
    request: sm::GetSecretValueRequest,
) -> Reply<sm::GetSecretValueRequest> {
    let (stage, id) = (present(request.version_stage), present(request.version_id));
    let (found, cold_rows) = leader
        .view_with_cold_rows(|control, cold_rows| {
            Secret::get_for_reading(control, &request.secret_id)?.version(
                stage.as_deref(),
                id.as_deref(),
                cold_rows,
            )
        })
        .await?;
    let value = Some(found.value(leader, &cold_rows)?);
    let (secret_binary, secret_string) = if found.is_binary() { (value, None) } else { (None, value) };
    Ok(sm::GetSecretValueResponse {
        arn: Some(leader.arns.of_row(&*found.secret)),
        name: Some(found.secret.name.clone()),
        version_stages: found.version.shown_stages(),
        version_id: Some(found.version.id),
        secret_binary,
        secret_string,
        created_date: Some(Timestamp(found.version.at.0)),
    })
}

pub(super) fn render(leader: &Leader, secret: &Secret) -> sm::DescribeSecretResponse {
    let arn = Some(leader.arns.of_row(secret));
    let tags =
        secret.tags.clone().into_iter().map(|(key, value)| sm::Tag { key: Some(key), value: Some(value) });
    sm::DescribeSecretResponse {
        arn,
        name: Some(secret.name.clone()),
        description: secret.description.clone(),
        kms_key_id: secret.key_id.clone(),
        last_changed_date: Some(Timestamp(secret.changed_at.0)),
        deleted_date: secret.deletion.map(|deletion| Timestamp(deletion.asked_at.0)),
        tags: Some(tags.collect()),
        version_ids_to_stages: secret.versions.staged(),
        created_date: Some(Timestamp(secret.created_at.0)),
        ..Default::default()
    }
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: sm::DescribeSecretRequest,
) -> Reply<sm::DescribeSecretRequest> {
    let secret = leader.view(|control, _| Secret::get(control, &request.secret_id)).await?;
    Ok(render(leader, &secret))
}

/// No secret has a policy, since none can be put. Terraform asks at every read.
pub(crate) async fn policy(
    leader: &Leader,
    _: &Caller,
    request: sm::GetResourcePolicyRequest,
) -> Reply<sm::GetResourcePolicyRequest> {
    let secret = leader.view(|control, _| Secret::get(control, &request.secret_id)?.unless_deleted()).await?;
    if let Some(name) = present(request.policy_name).filter(|name| name != "default") {
        return Err(ApiError::new(NOT_FOUND, format!("The secret has no resource policy named {name}.")));
    }
    Ok(sm::GetResourcePolicyResponse {
        policy_name: None,
        arn: Some(leader.arns.of_row(&*secret)),
        name: Some(secret.name.clone()),
        resource_policy: None,
    })
}

pub(crate) async fn versions(
    leader: &Leader,
    _: &Caller,
    request: sm::ListSecretVersionIdsRequest,
) -> Reply<sm::ListSecretVersionIdsRequest> {
    let (size, token) = (request.max_results, request.next_token.as_deref());
    let page = page::<sm::ListSecretVersionIdsRequest, (i64, String)>(size, token, MAX_RESULTS, BAD_TOKEN)?;
    let secret = leader.view(|control, _| Secret::get(control, &request.secret_id)).await?;
    let key = |version: &&super::Version| (version.at.0, version.id.clone());
    let mut versions: Vec<_> =
        secret.versions.iter().filter(|version| Some(key(version)) > page.after).collect();
    versions.retain(|version| request.include_deprecated == Some(true) || !version.stages.is_empty());
    versions.sort_by_key(key);
    let (versions, next_token) = page.cut(versions, key);
    let entries = versions.into_iter().map(|version| sm::SecretVersionsListEntry {
        version_id: Some(version.id.clone()),
        version_stages: version.shown_stages(),
        created_date: Some(Timestamp(version.at.0)),
        ..Default::default()
    });
    let versions = Some(entries.collect());
    Ok(sm::ListSecretVersionIdsResponse {
        versions,
        next_token,
        arn: Some(leader.arns.of_row(&*secret)),
        name: Some(secret.name.clone()),
    })
}
