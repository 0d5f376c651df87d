//! The operations that read parameters by name.

use std::collections::BTreeSet;

use stowline_control::Control;
use stowline_gateway::input::{batch, required_text};
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_wire::{Arn, ssm};

use super::{Found, Parameter, arn, split};
use crate::manager::reference::Reference;
use crate::source::Source;
use crate::{manager, page, shaped};

pub(super) const MAX_NAMES: usize = 10;
pub(super) const MAX_RESULTS: usize = 50;
pub(super) const BAD_TOKEN: &str = "InvalidNextToken";

pub(super) fn render(
    leader: &Leader,
    found: &Found,
    selector: Option<&str>,
    decrypt: Option<bool>,
) -> Result<ssm::Parameter, ApiError> {
    let details = &found.version.details;
    Ok(ssm::Parameter {
        name: Some(found.name.clone()),
        r#type: Some(details.kind),
        value: Some(found.shown(leader, decrypt)?),
        version: Some(details.number),
        selector: selector.map(|selector| format!(":{selector}")),
        source_result: None,
        last_modified_date: Some(stowline_wire::Timestamp(details.at.0)),
        arn: Some(arn(leader, &found.name)),
        data_type: Some(details.data_type.clone()),
    })
}

enum Named<'a> {
    Parameter(Found),
    Secret(Reference<'a>, manager::Found),
}

impl<'a> Named<'a> {
    fn look_up(control: &Control, asked: &'a str, decrypt: Option<bool>) -> Result<Self, ApiError> {
        let Ok(Source::Reference(text)) = Source::parse(asked) else {
            return Found::look_up(control, asked).map(Self::Parameter);
        };
        let reference = Reference::new(text);
        reference.look_up(control, decrypt).map(|found| Self::Secret(reference, found))
    }

    /// A client that asks by name finds the parameter under that name, with or without its slash.
    fn render(
        &self,
        leader: &Leader,
        asked: &str,
        decrypt: Option<bool>,
    ) -> Result<ssm::Parameter, ApiError> {
        let found = match self {
            Self::Parameter(found) => found,
            Self::Secret(reference, found) => return reference.render(leader, found),
        };
        let (name, selector) = split(asked);
        let name = if Arn::is_meant(asked.trim_start()) { &found.name } else { name };
        Ok(ssm::Parameter { name: Some(name.to_owned()), ..render(leader, found, selector, decrypt)? })
    }
}

pub(crate) async fn get(
    leader: &Leader,
    _: &Caller,
    request: ssm::GetParameterRequest,
) -> Reply<ssm::GetParameterRequest> {
    let (name, decrypt) = (shaped(required_text(request.name, "Name"))?, request.with_decryption);
    let named = leader.view(|control, _| Named::look_up(control, &name, decrypt)).await?;
    Ok(ssm::GetParameterResult { parameter: Some(named.render(leader, &name, decrypt)?) })
}

pub(crate) async fn get_many(
    leader: &Leader,
    _: &Caller,
    request: ssm::GetParametersRequest,
) -> Reply<ssm::GetParametersRequest> {
    let names = BTreeSet::from_iter(shaped(batch(request.names, "Names", MAX_NAMES))?);
    let decrypt = request.with_decryption;
    let results: Vec<_> = leader
        .view(|control, _| Ok(names.iter().map(|name| Named::look_up(control, name, decrypt)).collect()))
        .await?;
    let (mut parameters, mut invalid) = (Vec::new(), Vec::new());
    for (name, result) in names.iter().zip(results) {
        match result {
            Ok(named) => parameters.push(named.render(leader, name, decrypt)?),
            Err(error) if error.body.kind.ends_with("NotFound") => invalid.push(name.clone()),
            Err(error) => return Err(error),
        }
    }
    Ok(ssm::GetParametersResult { parameters: Some(parameters), invalid_parameters: Some(invalid) })
}

pub(crate) async fn history(
    leader: &Leader,
    _: &Caller,
    request: ssm::GetParameterHistoryRequest,
) -> Reply<ssm::GetParameterHistoryRequest> {
    let name = shaped(required_text(request.name, "Name"))?;
    let (size, token) = (request.max_results, request.next_token.as_deref());
    let page = page::<ssm::GetParameterHistoryRequest, i64>(size, token, MAX_RESULTS, BAD_TOKEN)?;
    let (versions, next_token): (Vec<Found>, _) = leader
        .view(|control, _| {
            let parameter = Parameter::whole(control, &name)?;
            let (numbers, token) =
                page.cut(parameter.numbers().filter(|it| Some(*it) > page.after), |it| *it);
            let versions = numbers.into_iter().filter_map(|it| parameter.version(control, it).transpose());
            Ok((versions.collect::<Result<_, _>>()?, token))
        })
        .await?;
    let entry = |found: Found| {
        let (value, details) = (found.shown(leader, request.with_decryption)?, found.version.details);
        Ok::<_, ApiError>(ssm::ParameterHistory {
            name: Some(found.name),
            r#type: Some(details.kind),
            key_id: details.key_id,
            last_modified_date: Some(stowline_wire::Timestamp(details.at.0)),
            last_modified_user: Some(leader.arns.root()),
            description: details.description,
            value: Some(value),
            allowed_pattern: details.pattern,
            version: Some(details.number),
            labels: Some(Vec::new()),
            tier: Some(details.tier),
            policies: Some(Vec::new()),
            data_type: Some(details.data_type),
        })
    };
    let parameters = Some(versions.into_iter().map(entry).collect::<Result<_, _>>()?);
    Ok(ssm::GetParameterHistoryResult { parameters, next_token })
}

pub(crate) async fn tags(
    leader: &Leader,
    _: &Caller,
    request: ssm::ListTagsForResourceRequest,
) -> Reply<ssm::ListTagsForResourceRequest> {
    let (kind, id) = (request.resource_type, request.resource_id);
    let parameter = leader.view(|control, _| Parameter::tagged(control, kind, id)).await?;
    let tags = parameter.tags.into_iter().map(|(key, value)| ssm::Tag { key: Some(key), value: Some(value) });
    Ok(ssm::ListTagsForResourceResult { tag_list: Some(tags.collect()) })
}
