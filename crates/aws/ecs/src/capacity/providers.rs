//! Capacity provider operations.

use serde::{Deserialize, Serialize};
use stowline_control::{Control, Error as Refused};
use stowline_gateway::input::{
    at_most, batch, from_document, includes, present, required, required_text, to_document,
};
use stowline_gateway::page::Page;
use stowline_gateway::resource::as_arn;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::capacity::{CapacityProvider, ManagedScaling, is_built_in};
use stowline_model::record::Tag;
use stowline_wire::Arn;
use stowline_wire::ecs::{
    self, CapacityProviderField, CapacityProviderStatus as Status, CapacityProviderType as Kind,
    CapacityProviderUpdateStatus as UpdateStatus, ManagedDraining, ManagedScalingStatus,
    ManagedTerminationProtection as Protection,
};

use crate::arns::{EcsArns, provider_name};
use crate::{render, tags};

const MAX_RESULTS: usize = 10;

/// What is stored to be shown again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    group: ecs::AutoScalingGroupProvider,
    update_status: Option<UpdateStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
}

/// The node group that an Auto Scaling group's ARN ends with. As on ECS, a bare name will do.
fn group_name(arn: &str) -> Result<&str, ApiError> {
    at_most(Some(arn), "autoScalingGroupArn", 1600)?;
    let name = if Arn::is_meant(arn) { arn.rsplit_once('/').map(|(_, name)| name) } else { Some(arn) };
    name.filter(|name| !name.is_empty() && !name.contains(char::is_control)).ok_or_else(|| {
        ApiError::invalid(format!(
            "autoScalingGroupArn must be a node group's name, or an ARN that ends with \
             autoScalingGroupName/NAME, and {arn:?} is neither."
        ))
    })
}

/// Applies what a request gives to a provider's settings, and fills in ECS's defaults.
fn resolve(
    name: String,
    mut details: Details,
    given: ecs::AutoScalingGroupProviderUpdate,
    tags: Vec<Tag>,
) -> Result<CapacityProvider, ApiError> {
    let group = &mut details.group;
    let (new, old) =
        (given.managed_scaling.unwrap_or_default(), group.managed_scaling.take().unwrap_or_default());
    let number = |new: Option<i32>, old: Option<i32>, default| {
        // A negative number is made too large, and is refused with the others that are out of bounds.
        new.or(old).map_or(default, i32::cast_unsigned)
    };
    let default = ManagedScaling::default();
    let scaling = ManagedScaling {
        target_capacity: number(new.target_capacity, old.target_capacity, default.target_capacity),
        minimum_step: number(
            new.minimum_scaling_step_size,
            old.minimum_scaling_step_size,
            default.minimum_step,
        ),
        maximum_step: number(
            new.maximum_scaling_step_size,
            old.maximum_scaling_step_size,
            default.maximum_step,
        ),
        warm_up_seconds: number(
            new.instance_warmup_period,
            old.instance_warmup_period,
            default.warm_up_seconds,
        ),
    };
    scaling.check().map_err(ApiError::invalid)?;
    let status = new.status.or(old.status).unwrap_or(ManagedScalingStatus::Disabled);
    let protection = given
        .managed_termination_protection
        .or(group.managed_termination_protection)
        .unwrap_or(Protection::Disabled);
    if protection == Protection::Enabled && status == ManagedScalingStatus::Disabled {
        return Err(ApiError::invalid(
            "managedTerminationProtection can be ENABLED only with managed scaling.",
        ));
    }
    group.managed_scaling = Some(ecs::ManagedScaling {
        status: Some(status),
        target_capacity: output::int(scaling.target_capacity),
        minimum_scaling_step_size: output::int(scaling.minimum_step),
        maximum_scaling_step_size: output::int(scaling.maximum_step),
        instance_warmup_period: output::int(scaling.warm_up_seconds),
    });
    group.managed_termination_protection = Some(protection);
    group.managed_draining =
        given.managed_draining.or(group.managed_draining).or(Some(ManagedDraining::Enabled));
    Ok(CapacityProvider {
        name,
        group: group_name(group.auto_scaling_group_arn.as_deref().unwrap_or_default())?.to_owned(),
        scaling: (status == ManagedScalingStatus::Enabled).then_some(scaling),
        protects_busy_nodes: protection == Protection::Enabled,
        details: to_document(&details)?,
        tags,
    })
}

fn view(
    leader: &Leader,
    control: &Control,
    name: &str,
    with_tags: bool,
) -> Result<ecs::CapacityProvider, ApiError> {
    let common = ecs::CapacityProvider {
        capacity_provider_arn: Some(leader.arns.provider(name)),
        name: Some(name.to_owned()),
        status: Some(Status::Active),
        tags: Some(Vec::new()),
        ..Default::default()
    };
    if is_built_in(name) {
        return Ok(ecs::CapacityProvider { r#type: Kind::parse(name), ..common });
    }
    let provider = control.provider(name)?;
    let Details { group, update_status, cluster } = from_document(&provider.details)?;
    Ok(ecs::CapacityProvider {
        r#type: Some(Kind::Ec2Autoscaling),
        auto_scaling_group_provider: Some(group),
        update_status,
        cluster,
        tags: Some(if with_tags { tags::render(&provider.tags) } else { Vec::new() }),
        ..common
    })
}

pub(crate) async fn create(
    leader: &Leader,
    caller: &Caller,
    request: ecs::CreateCapacityProviderRequest,
) -> Reply<ecs::CreateCapacityProviderRequest> {
    let name = required_text(request.name, "name")?;
    let given = required(request.auto_scaling_group_provider, "autoScalingGroupProvider")?;
    at_most(request.cluster.as_deref(), "cluster", 2048)?;
    let mut details = Details { cluster: present(request.cluster), ..Details::default() };
    details.group.auto_scaling_group_arn =
        Some(required_text(given.auto_scaling_group_arn, "autoScalingGroupArn")?);
    let given = ecs::AutoScalingGroupProviderUpdate {
        managed_scaling: given.managed_scaling,
        managed_termination_protection: given.managed_termination_protection,
        managed_draining: given.managed_draining,
    };
    let provider = resolve(name.clone(), details, given, tags::accept(request.tags)?)?;
    leader
        .decide(caller, |control, _| {
            control.create_provider(provider)?;
            Ok(ecs::CreateCapacityProviderResponse {
                capacity_provider: Some(view(leader, control, &name, true)?),
            })
        })
        .await
}

pub(crate) async fn update(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UpdateCapacityProviderRequest,
) -> Reply<ecs::UpdateCapacityProviderRequest> {
    let reference = required_text(request.name, "name")?;
    let name = provider_name(&reference);
    let given = required(request.auto_scaling_group_provider, "autoScalingGroupProvider")?;
    leader
        .decide(caller, |control, _| {
            let old = control.provider(name)?;
            let details =
                Details { update_status: Some(UpdateStatus::UpdateComplete), ..from_document(&old.details)? };
            control.update_provider(resolve(name.to_owned(), details, given, old.tags.clone())?)?;
            Ok(ecs::UpdateCapacityProviderResponse {
                capacity_provider: Some(view(leader, control, name, true)?),
            })
        })
        .await
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: ecs::DeleteCapacityProviderRequest,
) -> Reply<ecs::DeleteCapacityProviderRequest> {
    let reference = required_text(request.capacity_provider, "capacityProvider")?;
    let name = provider_name(&reference);
    leader
        .decide(caller, |control, _| {
            let mut gone = view(leader, control, name, false)?;
            control.delete_provider(name)?;
            (gone.status, gone.update_status) = (Some(Status::Inactive), Some(UpdateStatus::DeleteComplete));
            Ok(ecs::DeleteCapacityProviderResponse { capacity_provider: Some(gone) })
        })
        .await
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeCapacityProvidersRequest,
) -> Reply<ecs::DescribeCapacityProvidersRequest> {
    let page = Page::<String>::new::<ecs::DescribeCapacityProvidersRequest>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    let named = request.capacity_providers.filter(|names| !names.is_empty());
    let named = named.map(|names| batch(Some(names), "capacityProviders", 100)).transpose()?;
    let with_tags = includes(&request.include, CapacityProviderField::Tags);
    let cluster = present(request.cluster);
    leader
        .view(|control, _| {
            let cluster = cluster.as_deref().map(|it| control.cluster(cluster_name(Some(it)))).transpose()?;
            let shown = |name: &&str| {
                !matches!(control.provider(name), Err(Refused::ProviderNotFound(_)))
                    && cluster.is_none_or(|it| it.record.providers.iter().any(|other| other == name))
            };
            let (references, next_token) = match &named {
                Some(references) => (references.iter().map(String::as_str).collect(), None),
                None => {
                    let names = control.provider_names(page.after.as_deref());
                    page.cut(names.into_iter().filter(shown), |name| (*name).to_owned())
                }
            };
            let (mut providers, mut failures) = (Vec::new(), Vec::new());
            for reference in references {
                let name = provider_name(reference);
                if shown(&name) {
                    providers.push(view(leader, control, name, with_tags)?);
                } else {
                    failures.push(render::missing(as_arn(reference, || leader.arns.provider(name))));
                }
            }
            let (capacity_providers, failures) = (Some(providers), Some(failures));
            Ok(ecs::DescribeCapacityProvidersResponse { capacity_providers, failures, next_token })
        })
        .await
}
