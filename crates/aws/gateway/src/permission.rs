//! Decides whether a key may make a request.

use crate::resource::{self, Member, Resource};
use crate::route::Scope;
use crate::{ApiError, Leader, Principal, Route};

/// A request can name a resource that is as long as the request itself.
const MAX_SHOWN_CHARACTERS: usize = 512;

/// Checks a key's role and clusters. The members are read only for a limited key or a denial, so that other
/// requests do not pay for it.
pub(crate) fn check(
    leader: &Leader,
    key: &Principal,
    route: &Route,
    members: &dyn Fn() -> Result<Vec<Member>, ApiError>,
) -> Result<(), ApiError> {
    let resources = || resource::resources(leader, &members()?);
    let deny = |reason: String, resource: Option<&Resource>| {
        let on = resource
            .map(|resource| format!(" on {:.MAX_SHOWN_CHARACTERS$}", resource.arn))
            .unwrap_or_default();
        let message = format!("The key {} may not call {}{on}: {reason}.", key.name, route.name);
        Err(ApiError::new("AccessDeniedException", message))
    };
    // The last resource is the most specific, as a service is after its cluster.
    let deny_action = |reason| deny(reason, resources().unwrap_or_default().last());
    let needed = route.access.least_role();
    if key.role < needed {
        return deny_action(format!(
            "that takes the role {}, and its role is {}",
            needed.as_str(),
            key.role.as_str()
        ));
    }
    let Some(own) = &key.clusters else { return Ok(()) };
    let limit = || format!("it is limited to the clusters {}", own.join(", "));
    if route.scope == Scope::Global {
        return deny_action(format!("{}, and this reaches beyond any one cluster", limit()));
    }
    let resources = resources()?;
    match resources.iter().find(|resource| resource.cluster.as_ref().is_some_and(|name| !own.contains(name)))
    {
        None if route.scope == Scope::Shared || !resources.is_empty() => Ok(()),
        foreign => deny(limit(), foreign),
    }
}
