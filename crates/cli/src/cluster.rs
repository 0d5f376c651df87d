//! Reads one cluster, in the pages and batches that the API allows.

use anyhow::{Context, Result};
use stowline_wire::ecs;
use stowline_wire::stowline::diagnosis::{
    DescribeOverview, DescribeStatefulServices, Diagnose, Diagnosis, Overview, StatefulService,
    UnsteadyService,
};
use stowline_wire::stowline::instances::ListInstancesByHealth;
use stowline_wire::stowline::tasks::ListStoppedTasks;

use crate::client::{Client, Refused};
use crate::resolve::{self, Kind};
use crate::words;

const PAGE: usize = 100;
const SERVICES_AT_ONCE: usize = 10;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) name: String,
}

pub(crate) struct Listed<T> {
    pub(crate) items: Vec<T>,
    /// Whether the limit left some items out.
    pub(crate) has_more: bool,
}

/// Collects up to `limit` ARNs. `page` is given a size and a token, and returns ARNs and the next token.
async fn pages(
    limit: usize,
    page: impl AsyncFn(Option<i32>, Option<String>) -> Result<(Option<Vec<String>>, Option<String>)>,
) -> Result<Listed<String>> {
    let (mut items, mut token) = (Vec::new(), None);
    loop {
        let (arns, next) = page((limit - items.len()).min(PAGE).try_into().ok(), token).await?;
        items.extend(arns.unwrap_or_default());
        if next.is_none() || items.len() >= limit {
            return Ok(Listed { items, has_more: next.is_some() });
        }
        token = next;
    }
}

impl Cluster {
    /// Returns the `cluster` member of a request.
    pub(crate) fn member(&self) -> Option<String> {
        Some(self.name.clone())
    }

    pub(crate) fn command(&self, arguments: &str) -> String {
        words::command(&self.name, arguments)
    }

    pub(crate) async fn resolve(&self, kind: Kind, name: &str) -> Result<String> {
        Ok(resolve::one(&self.client, &self.name, name, &[kind]).await?.1)
    }

    /// Resolves all the names, so that a bad one fails before any is acted on. Duplicates are dropped.
    pub(crate) async fn resolve_all(&self, kind: Kind, names: &[String]) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for name in names {
            let id = self.resolve(kind, name).await?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    pub(crate) async fn overview(&self) -> Result<Overview> {
        self.client.call(&DescribeOverview { cluster: self.member(), services: None }).await
    }

    /// Returns those of the services that are not steady.
    pub(crate) async fn unsteady(&self, services: &[String]) -> Result<Vec<UnsteadyService>> {
        let mut found = Vec::new();
        for batch in services.chunks(PAGE) {
            let request = DescribeOverview { cluster: self.member(), services: Some(batch.to_vec()) };
            found.extend(self.client.call(&request).await?.unsteady);
        }
        Ok(found)
    }

    /// Returns the stateful ones among some services, or the services that have data on some nodes.
    pub(crate) async fn stateful(&self, kind: Kind, names: &[String]) -> Result<Vec<StatefulService>> {
        let mut found = Vec::new();
        for batch in names.chunks(PAGE) {
            let of = |wanted| (kind == wanted).then(|| batch.to_vec());
            let (services, container_instances) = (of(Kind::Service), of(Kind::Node));
            let request = DescribeStatefulServices { cluster: self.member(), services, container_instances };
            match self.client.call(&request).await {
                // An older server has no stateful services.
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|Refused(body)| body.kind == "UnknownOperationException") => {}
                reply => found.extend(reply?.services),
            }
        }
        Ok(found)
    }

    pub(crate) async fn diagnose_service(&self, name: &str) -> Result<Diagnosis> {
        self.client
            .call(&Diagnose { cluster: self.member(), service: Some(name.to_owned()), ..Default::default() })
            .await
    }

    /// Returns the matching tasks, oldest first. With a `desiredStatus` of STOPPED, the newest come first.
    pub(crate) async fn tasks(
        &self,
        filter: ecs::ListTasksRequest,
        limit: usize,
    ) -> Result<Listed<ecs::Task>> {
        let listed = pages(limit, async |max_results, next_token| {
            let request =
                ecs::ListTasksRequest { cluster: self.member(), max_results, next_token, ..filter.clone() };
            let page = match filter.desired_status {
                Some(ecs::DesiredStatus::Stopped) => self.client.call(&ListStoppedTasks(request)).await?,
                _ => self.client.call(&request).await?,
            };
            Ok((page.task_arns, page.next_token))
        });
        let Listed { items, has_more } = listed.await?;
        Ok(Listed { items: self.describe_tasks(&items).await?, has_more })
    }

    pub(crate) async fn describe_tasks(&self, ids: &[String]) -> Result<Vec<ecs::Task>> {
        let mut tasks = Vec::new();
        for batch in ids.chunks(PAGE) {
            let request = ecs::DescribeTasksRequest {
                cluster: self.member(),
                tasks: Some(batch.to_vec()),
                include: Some(vec![ecs::TaskField::Tags]),
            };
            tasks.extend(self.client.call(&request).await?.tasks.unwrap_or_default());
        }
        Ok(tasks)
    }

    pub(crate) async fn node_arns(
        &self,
        filter: ecs::ListContainerInstancesRequest,
        impaired: Option<bool>,
        limit: usize,
    ) -> Result<Listed<String>> {
        let listed = pages(limit, async |max_results, next_token| {
            let cluster = self.member();
            let request =
                ecs::ListContainerInstancesRequest { cluster, max_results, next_token, ..filter.clone() };
            let page = match impaired {
                None => self.client.call(&request).await?,
                Some(_) => self.client.call(&ListInstancesByHealth { listing: request, impaired }).await?,
            };
            Ok((page.container_instance_arns, page.next_token))
        });
        listed.await
    }

    pub(crate) async fn describe_nodes(&self, ids: &[String]) -> Result<Vec<ecs::ContainerInstance>> {
        let mut nodes = Vec::new();
        for batch in ids.chunks(PAGE) {
            let request = ecs::DescribeContainerInstancesRequest {
                cluster: self.member(),
                container_instances: Some(batch.to_vec()),
                include: Some(vec![
                    ecs::ContainerInstanceField::Tags,
                    ecs::ContainerInstanceField::ContainerInstanceHealth,
                ]),
            };
            nodes.extend(self.client.call(&request).await?.container_instances.unwrap_or_default());
        }
        Ok(nodes)
    }

    /// Returns the node that a short name means.
    pub(crate) async fn node(&self, name: &str) -> Result<ecs::ContainerInstance> {
        let id = self.resolve(Kind::Node, name).await?;
        self.describe_nodes(&[id]).await?.pop().with_context(|| format!("node {name} is gone"))
    }

    pub(crate) async fn service_arns(&self, limit: usize) -> Result<Listed<String>> {
        let listed = pages(limit, async |max_results, next_token| {
            let request = ecs::ListServicesRequest {
                cluster: self.member(),
                max_results,
                next_token,
                ..Default::default()
            };
            let page = self.client.call(&request).await?;
            Ok((page.service_arns, page.next_token))
        });
        listed.await
    }

    pub(crate) async fn describe_services(&self, names: &[String]) -> Result<Vec<ecs::Service>> {
        let mut services = Vec::new();
        for batch in names.chunks(SERVICES_AT_ONCE) {
            let request = ecs::DescribeServicesRequest {
                cluster: self.member(),
                services: Some(batch.to_vec()),
                include: Some(vec![ecs::ServiceField::Tags]),
            };
            services.extend(self.client.call(&request).await?.services.unwrap_or_default());
        }
        Ok(services)
    }

    /// Returns the service, even if it was recently deleted.
    pub(crate) async fn find_service(&self, name: &str) -> Result<Option<ecs::Service>> {
        Ok(self.describe_services(&[name.to_owned()]).await?.pop())
    }

    pub(crate) async fn service(&self, name: &str) -> Result<ecs::Service> {
        let found = self.find_service(name).await?;
        found.with_context(|| {
            format!("cluster {} has no service {name}; see {}", self.name, self.command("services"))
        })
    }
}
