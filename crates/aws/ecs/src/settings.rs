//! Account settings. Only `defaultLogDriverMode` changes how tasks run, and ARNs are always long.

use stowline_control::Control;
use stowline_gateway::input::{at_most, present, required, required_text};
use stowline_gateway::page::Page;
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_wire::Arn;
use stowline_wire::ecs::{self, SettingName, SettingType};

/// Returns the values that a setting takes, its default first.
fn values(name: SettingName) -> &'static [&'static str] {
    match name {
        SettingName::ServiceLongArnFormat
        | SettingName::TaskLongArnFormat
        | SettingName::ContainerInstanceLongArnFormat => &["enabled", "disabled"],
        SettingName::AwsvpcTrunking | SettingName::FargateFipsMode | SettingName::FargateEventWindows => {
            &["disabled", "enabled"]
        }
        SettingName::ContainerInsights => &["disabled", "enabled", "enhanced"],
        SettingName::TagResourceAuthorization => &["on", "off"],
        SettingName::GuardDutyActivate => &["off", "on"],
        SettingName::FargateTaskRetirementWaitPeriod => &["7", "0", "14"],
        SettingName::DefaultLogDriverMode => &["non-blocking", "blocking"],
    }
}

pub(crate) fn check(name: SettingName, value: &str) -> Result<(), ApiError> {
    if values(name).contains(&value) {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "{} must be one of {}, not {value:?}.",
        name.as_str(),
        values(name).join(", ")
    )))
}

/// Returns the principal's own value, else the account's default, else the built-in one.
pub(crate) fn effective(control: &Control, principal: &str, name: SettingName) -> Option<String> {
    let stored =
        control.setting(Some(principal), name.as_str()).or_else(|| control.setting(None, name.as_str()));
    stored.or(values(name).first().copied()).map(str::to_owned)
}

fn view(name: SettingName, value: Option<String>, principal: &str) -> ecs::Setting {
    ecs::Setting {
        name: Some(name),
        value,
        principal_arn: Some(principal.to_owned()),
        r#type: Some(SettingType::User),
    }
}

fn principal(leader: &Leader, given: Option<String>) -> Result<String, ApiError> {
    at_most(given.as_deref(), "principalArn", 2048)?;
    match present(given) {
        Some(arn) if !Arn::is_meant(&arn) => {
            Err(ApiError::invalid(format!("principalArn {arn:?} is not an ARN.")))
        }
        given => Ok(given.unwrap_or_else(|| leader.arns.root())),
    }
}

async fn set(
    leader: &Leader,
    principal: Option<&str>,
    name: Option<SettingName>,
    value: Option<String>,
) -> Result<Option<ecs::Setting>, ApiError> {
    let (name, value) = (required(name, "name")?, required_text(value, "value")?);
    check(name, &value)?;
    leader
        .engine
        .decide(|control, _| control.set_setting(principal, name.as_str(), Some(value.clone())))
        .await?;
    Ok(Some(view(name, Some(value), principal.unwrap_or(&leader.arns.root()))))
}

pub(crate) async fn put(
    leader: &Leader,
    _: &Caller,
    request: ecs::PutAccountSettingRequest,
) -> Reply<ecs::PutAccountSettingRequest> {
    let principal = principal(leader, request.principal_arn)?;
    Ok(ecs::PutAccountSettingResponse {
        setting: set(leader, Some(&principal), request.name, request.value).await?,
    })
}

pub(crate) async fn put_default(
    leader: &Leader,
    _: &Caller,
    request: ecs::PutAccountSettingDefaultRequest,
) -> Reply<ecs::PutAccountSettingDefaultRequest> {
    Ok(ecs::PutAccountSettingDefaultResponse {
        setting: set(leader, None, request.name, request.value).await?,
    })
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: ecs::DeleteAccountSettingRequest,
) -> Reply<ecs::DeleteAccountSettingRequest> {
    let (name, principal) = (required(request.name, "name")?, principal(leader, request.principal_arn)?);
    leader
        .decide(caller, |control, _| {
            let value = effective(control, &principal, name);
            control.set_setting(Some(&principal), name.as_str(), None);
            Ok(ecs::DeleteAccountSettingResponse { setting: Some(view(name, value, &principal)) })
        })
        .await
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ecs::ListAccountSettingsRequest,
) -> Reply<ecs::ListAccountSettingsRequest> {
    // SDKs that cannot leave this number out send zero.
    let size = request.max_results.filter(|&size| size != 0);
    let page =
        Page::<SettingName>::new::<ecs::ListAccountSettingsRequest>(size, request.next_token.as_deref(), 10)?;
    let principal = principal(leader, request.principal_arn)?;
    let wanted_value = present(request.value);
    // The account's defaults belong to its root.
    let own_only = request.effective_settings != Some(true);
    let is_root = principal == leader.arns.root();
    leader
        .view(|control, _| {
            let value = |name: SettingName| {
                let stored = control.setting(Some(&principal), name.as_str()).is_some()
                    || (is_root && control.setting(None, name.as_str()).is_some());
                let value = effective(control, &principal, name).filter(|_| stored || !own_only)?;
                wanted_value.as_ref().is_none_or(|wanted| *wanted == value).then_some((name, value))
            };
            let names = SettingName::ALL
                .iter()
                .copied()
                .filter(|&name| request.name.is_none_or(|wanted| wanted == name));
            let (found, next_token) =
                page.cut(names.filter(|&name| Some(name) > page.after).filter_map(value), |found| found.0);
            let settings =
                found.into_iter().map(|(name, value)| view(name, Some(value), &principal)).collect();
            Ok(ecs::ListAccountSettingsResponse { settings: Some(settings), next_token })
        })
        .await
}
