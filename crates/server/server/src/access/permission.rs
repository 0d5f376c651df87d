//! Whether a key may make a request.

use serde_json::Value;
use stowline_control::{DEFAULT_CLUSTER, Resource};

use super::Principal;
use super::shapes::Role;
use crate::api::table::{Need, Route, Scope};
use crate::api::{Api, arns};
use crate::error::ApiError;

const CLUSTER_MEMBERS: [&str; 3] = ["cluster", "clusterName", "clusters"];
/// These are looked up in the cluster that their own ARN names.
const DEPLOYMENT_MEMBERS: [&str; 3] =
    ["serviceDeploymentArn", "serviceDeploymentArns", "serviceRevisionArns"];

fn denied(key: &Principal, route: &Route, why: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        "AccessDeniedException",
        format!("The key {} may not call {}: {why}.", key.name, route.name),
    )
}

/// A member's text, or each text of its list.
pub(super) fn texts<'a>(request: &'a Value, member: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let value = &request[member];
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// The cluster that a resource is really in, whatever its ARN says. `None` is what all clusters share.
async fn home_of(api: &Api, arn: &str) -> Result<Option<String>, ApiError> {
    // No cluster has an empty name, so what is not found is refused like what is elsewhere.
    Ok(Some(match arns::resource(arn)? {
        Resource::Definition(..) => return Ok(None),
        Resource::Cluster(name) | Resource::Service(name, _) => name,
        Resource::Task(id) => api
            .engine
            .peek(|control| control.task(id).map(|it| it.launch.cluster.clone()))?
            .unwrap_or_default(),
        Resource::Instance(id) => api
            .engine
            .peek(|control| control.any_instance(id).map(|it| it.record.cluster.clone()))?
            .unwrap_or_default(),
        Resource::CapacityProvider(_) => String::new(),
    }))
}

/// `request` holds only the members that its operation knows, so no decoy can stand in for one.
async fn clusters(api: &Api, route: &Route, request: &Value) -> Result<Vec<String>, ApiError> {
    if let Some(arn) = request["resourceArn"].as_str() {
        return Ok(home_of(api, arn).await?.into_iter().collect());
    }
    let under_services = DEPLOYMENT_MEMBERS.iter().flat_map(|member| texts(request, member));
    let mut named: Vec<_> = under_services.map(|arn| arn.split('/').nth(1).unwrap_or_default()).collect();
    let given = CLUSTER_MEMBERS.iter().flat_map(|member| texts(request, member));
    named.extend(given.map(|reference| arns::cluster_name(Some(reference))));
    if route.name == "ListServiceDeployments" {
        named.extend(texts(request, "service").filter_map(arns::service_cluster));
    }
    if named.is_empty() {
        named.push(DEFAULT_CLUSTER);
    }
    Ok(named.into_iter().map(str::to_owned).collect())
}

pub(crate) fn least_role(route: &Route) -> Role {
    match route.need {
        Need::Read => Role::ReadOnly,
        Need::Reveal | Need::Deploy => Role::Deployer,
        Need::Admin => Role::Admin,
    }
}

pub(super) async fn check(api: &Api, key: &Principal, route: &Route, body: &[u8]) -> Result<(), ApiError> {
    let needed = least_role(route);
    if key.role < needed {
        return Err(denied(
            key,
            route,
            format!("that takes the role {}, and its role is {}", needed.as_str(), key.role.as_str()),
        ));
    }
    let Some(own) = &key.clusters else { return Ok(()) };
    let limit = format!("it is limited to the clusters {}", own.join(", "));
    match route.scope {
        // DescribeCapacityProviders can be asked what one cluster uses.
        Scope::Shared => match (route.members)(body)?["cluster"].as_str().filter(|it| !it.is_empty()) {
            Some(named) if !own.iter().any(|it| it == arns::cluster_name(Some(named))) => {
                Err(denied(key, route, limit))
            }
            _ => Ok(()),
        },
        Scope::Global => Err(denied(key, route, format!("{limit}, and this reaches beyond any one cluster"))),
        Scope::Cluster => {
            match clusters(api, route, &(route.members)(body)?).await?.iter().find(|name| !own.contains(name))
            {
                None => Ok(()),
                Some(_) => Err(denied(key, route, limit)),
            }
        }
    }
}
