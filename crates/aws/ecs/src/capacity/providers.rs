//! Capacity provider operations.

use stowline_control::{Control, Error as Refused};
use stowline_gateway::input::{at_most, batch, includes, present, required, required_text};
use stowline_gateway::page::Page;
use stowline_gateway::resource::as_arn;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::capacity::{CapacityProvider, ManagedScaling, is_built_in};
use stowline_wire::Arn;
use stowline_wire::ecs::{
    self, CapacityProviderField, CapacityProviderStatus as Status, CapacityProviderType as Kind,
    CapacityProviderUpdateStatus as UpdateStatus, ManagedDraining, ManagedScalingStatus,
    ManagedTerminationProtection as Protection,
};

use crate::arns::{EcsArns, provider_name};
use crate::{render, tags};

const MAX_RESULTS: usize = 10;

/// Returns the node group that an Auto Scaling group's ARN ends with. As on ECS, a bare name will do.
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

/// Applies what a request gives to a provider's settings.
fn apply(
    provider: &mut CapacityProvider,
    given: ecs::AutoScalingGroupProviderUpdate,
) -> Result<(), ApiError> {
    let (new, old) = (given.managed_scaling.unwrap_or_default(), provider.scaling);
    // A negative number is made too large, and is refused with the others that are out of bounds.
    let number = |new: Option<i32>, old| new.map_or(old, i32::cast_unsigned);
    provider.scaling = ManagedScaling {
        target_capacity: number(new.target_capacity, old.target_capacity),
        minimum_step: number(new.minimum_scaling_step_size, old.minimum_step),
        maximum_step: number(new.maximum_scaling_step_size, old.maximum_step),
        warm_up_seconds: number(new.instance_warmup_period, old.warm_up_seconds),
    };
    provider.scaling.check().map_err(ApiError::invalid)?;
    if let Some(status) = new.status {
        provider.scaling_enabled = status == ManagedScalingStatus::Enabled;
    }
    if let Some(protection) = given.managed_termination_protection {
        provider.protects_busy_nodes = protection == Protection::Enabled;
    }
    if let Some(draining) = given.managed_draining {
        provider.draining_disabled = draining == ManagedDraining::Disabled;
    }
    if provider.protects_busy_nodes && !provider.scaling_enabled {
        return Err(ApiError::invalid(
            "managedTerminationProtection can be ENABLED only with managed scaling.",
        ));
    }
    Ok(())
}

fn group_view(provider: &CapacityProvider) -> ecs::AutoScalingGroupProvider {
    let status =
        if provider.scaling_enabled { ManagedScalingStatus::Enabled } else { ManagedScalingStatus::Disabled };
    let protection = if provider.protects_busy_nodes { Protection::Enabled } else { Protection::Disabled };
    let draining =
        if provider.draining_disabled { ManagedDraining::Disabled } else { ManagedDraining::Enabled };
    ecs::AutoScalingGroupProvider {
        auto_scaling_group_arn: Some(provider.group_arn.clone()),
        managed_scaling: Some(ecs::ManagedScaling {
            status: Some(status),
            target_capacity: output::int(provider.scaling.target_capacity),
            minimum_scaling_step_size: output::int(provider.scaling.minimum_step),
            maximum_scaling_step_size: output::int(provider.scaling.maximum_step),
            instance_warmup_period: output::int(provider.scaling.warm_up_seconds),
        }),
        managed_termination_protection: Some(protection),
        managed_draining: Some(draining),
    }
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
    Ok(ecs::CapacityProvider {
        r#type: Some(Kind::Ec2Autoscaling),
        auto_scaling_group_provider: Some(group_view(provider)),
        update_status: provider.was_updated.then_some(UpdateStatus::UpdateComplete),
        cluster: provider.cluster.clone(),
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
    let group_arn = required_text(given.auto_scaling_group_arn, "autoScalingGroupArn")?;
    let mut provider = CapacityProvider {
        name: name.clone(),
        group: group_name(&group_arn)?.to_owned(),
        group_arn,
        cluster: present(request.cluster),
        tags: tags::accept(request.tags)?,
        ..CapacityProvider::default()
    };
    let given = ecs::AutoScalingGroupProviderUpdate {
        managed_scaling: given.managed_scaling,
        managed_termination_protection: given.managed_termination_protection,
        managed_draining: given.managed_draining,
    };
    apply(&mut provider, given)?;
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
            let mut provider = CapacityProvider { was_updated: true, ..control.provider(name)?.clone() };
            apply(&mut provider, given)?;
            control.update_provider(provider)?;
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
            let cluster = cluster
                .as_deref()
                .map(|reference| control.cluster(cluster_name(Some(reference))))
                .transpose()?;
            let shown = |name: &&str| {
                !matches!(control.provider(name), Err(Refused::ProviderNotFound(_)))
                    && cluster
                        .is_none_or(|cluster| cluster.record.providers.iter().any(|other| other == name))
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
