//! What a FireLens router, and the containers that log to it, are created with.

use bollard::models::{ContainerCreateBody, Mount, MountType};
use stowline_model::firelens::{self, Kind, Router};
use stowline_model::spec::NetworkMode;

use super::Docker;
use crate::{Context, Error, Injected, Runtime};

impl Docker {
    pub(super) async fn add_firelens(
        &self,
        context: &Context,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Error> {
        let Some((index, router)) = context.spec.router() else { return Ok(()) };
        if context.index == index {
            let mounts = self.router_mounts(context, router).await?;
            body.host_config.get_or_insert_default().mounts.get_or_insert_default().extend(mounts);
            // Some of Fluentd's images change to the user that this names.
            if router.kind == Kind::Fluentd {
                set_variable(body, "FLUENT_UID", "0");
            }
        }
        if context.spec.is_routed(context.index) {
            let router = Context { index, injected: Injected::default(), ..context.clone() };
            let address = match context.spec.network_mode {
                NetworkMode::Awsvpc => Some(std::net::Ipv4Addr::LOCALHOST),
                NetworkMode::Bridge => self.details(&router).await?.address,
                NetworkMode::Host | NetworkMode::None => None,
            };
            if let Some(address) = address {
                set_variable(body, "FLUENT_HOST", &address.to_string());
                set_variable(body, "FLUENT_PORT", &firelens::PORT.to_string());
            }
        }
        Ok(())
    }

    async fn router_mounts(&self, context: &Context, router: &Router) -> Result<[Mount; 2], Error> {
        if !cfg!(target_os = "linux") || !self.machine().await?.is_here {
            return Err(Error::Refused(
                "a FireLens router needs a Linux engine on the agent's own machine, not on another or in a \
                 virtual one; to do without the router, use the awslogs driver"
                    .to_owned(),
            ));
        }
        Ok(self.router_files.write(context, router).await?.map(|(source, target)| Mount {
            typ: Some(MountType::BIND),
            source: Some(source.display().to_string()),
            target: Some(target.to_owned()),
            ..Default::default()
        }))
    }
}

fn set_variable(body: &mut ContainerCreateBody, name: &str, value: &str) {
    let (variables, prefix) = (body.env.get_or_insert_default(), format!("{name}="));
    variables.retain(|variable| !variable.starts_with(&prefix));
    variables.push(prefix + value);
}
