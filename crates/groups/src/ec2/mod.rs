//! The driver whose machines are EC2 instances. Tags say which group an instance belongs to.
//!
//! EC2's lists lag behind its changes, so nothing here takes "not listed" for "does not exist" at once.

mod client;
mod credentials;
mod interfaces;
mod settings;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use stowline_bootstrap::Platform;

use self::client::{ApiError, Client, Form, back_off, child, items, text};
use self::interfaces::Interfaces;
pub use self::settings::Settings;
use crate::protocol::{Launch, Launched, List, Listed, Machine, Request, Terminate, Terminated};

pub const NAME: &str = "ec2";

const STORE_TAG: &str = "stowline:store";
const GROUP_TAG: &str = "stowline:group";
const TOKEN_TAG: &str = "stowline:client-token";
const PAGE_SIZE: &str = "1000";
const MAX_PAGES: usize = 1000;
/// How many times to look for an instance that should be there. The lookups take about five seconds in all.
const MAX_LOOKUPS: u32 = 6;
const EXISTING: [&str; 4] = ["pending", "running", "stopping", "stopped"];
const TERMINATING: [&str; 2] = ["shutting-down", "terminated"];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn has_error_code(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref().is_some_and(|api_error: &ApiError| api_error.code == code)
}

struct Instance {
    machine: Machine,
    is_terminating: bool,
}

pub struct Ec2<'a, Details> {
    client: Client,
    request: &'a Request<Details, Settings>,
}

impl<'a, Details> Ec2<'a, Details> {
    pub fn new(request: &'a Request<Details, Settings>) -> Result<Self> {
        if let Some((_, fault)) = request.settings.faults().into_iter().next() {
            bail!("in the settings, {fault}");
        }
        Ok(Self { client: Client::new(&request.settings)?, request })
    }

    fn owner(&self) -> [(&str, &str); 2] {
        [(STORE_TAG, &self.request.store), (GROUP_TAG, &self.request.group)]
    }

    /// Reads an instance, or returns `None` if it is not this group's, whatever the filters let through.
    fn read(&self, node: roxmltree::Node) -> Option<Instance> {
        let tag = |key| text(items(node, "tagSet").find(|tag| text(*tag, "key") == Some(key))?, "value");
        self.owner().into_iter().all(|(key, value)| tag(key) == Some(value)).then_some(())?;
        let state = text(child(node, "instanceState")?, "name")?;
        let stopped = state.starts_with("stop").then(|| {
            child(node, "stateReason").and_then(|reason| text(reason, "message")).unwrap_or(state).to_owned()
        });
        let (id, client_token) = (text(node, "instanceId")?.to_owned(), tag(TOKEN_TAG)?.to_owned());
        Some(Instance {
            machine: Machine { id, client_token, stopped },
            is_terminating: TERMINATING.contains(&state),
        })
    }

    /// Returns the group's instances for which the filter `name` has one of the values, from every page.
    async fn describe(&self, name: &str, values: &[&str]) -> Result<Vec<Instance>> {
        let mut first = vec![("MaxResults".to_owned(), PAGE_SIZE.to_owned())];
        let owner = self.owner().map(|(key, value)| (format!("tag:{key}"), vec![value]));
        for (number, (name, values)) in
            (1..).zip(owner.into_iter().chain([(name.to_owned(), values.to_vec())]))
        {
            first.push((format!("Filter.{number}.Name"), name));
            first.extend(numbered(&format!("Filter.{number}.Value"), values));
        }
        let (mut instances, mut seen, mut form) = (Vec::new(), BTreeSet::new(), first.clone());
        loop {
            let page = self.client.call("DescribeInstances", &form, |root| {
                let nodes =
                    items(root, "reservationSet").flat_map(|reservation| items(reservation, "instancesSet"));
                instances.extend(nodes.filter_map(|node| self.read(node)));
                Some(text(root, "nextToken").map(str::to_owned))
            });
            let Some(next) = page.await? else { return Ok(instances) };
            ensure!(
                seen.insert(next.clone()) && seen.len() < MAX_PAGES,
                "DescribeInstances: the pages never end"
            );
            form = first.iter().cloned().chain([("NextToken".to_owned(), next)]).collect();
        }
    }

    async fn find(&self, filter: &str, value: &str, lookups: u32) -> Result<Option<Instance>> {
        for lookup in 0..lookups {
            if lookup > 0 {
                back_off(lookup - 1).await;
            }
            let found = self.describe(filter, &[value]).await?;
            if let Some(instance) = found.into_iter().min_by_key(|instance| instance.is_terminating) {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }
}

fn numbered<T: ToString>(
    name: &str,
    values: impl IntoIterator<Item = T>,
) -> impl Iterator<Item = (String, String)> {
    (1..).zip(values).map(move |(number, value)| (format!("{name}.{number}"), value.to_string()))
}

fn is_template_id(name: &str) -> bool {
    name.strip_prefix("lt-")
        .is_some_and(|id| id.len() >= 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns each value as a choice. With no values, the one choice is `None`, which means the launch
/// template's.
fn choices(values: &[String]) -> Vec<Option<&str>> {
    if values.is_empty() { vec![None] } else { values.iter().map(|value| Some(&**value)).collect() }
}

impl Ec2<'_, Launch> {
    /// Builds a RunInstances request. `interfaces` are the launch template's, if EC2 has refused the launch
    /// without them.
    fn form(
        &self,
        instance_type: Option<&str>,
        subnet: Option<&str>,
        interfaces: Option<&Interfaces>,
    ) -> Form {
        let Request { store, group, settings, details, .. } = self.request;
        // EC2 refuses a token that comes again with other parameters, so each choice has its own.
        let parts = [store, group, &details.client_token, instance_type.unwrap_or(""), subnet.unwrap_or("")];
        let token = hex::encode(Sha256::digest(parts.join("\n") + interfaces.map_or("", |_| "\ninterfaces")));
        let user_data = STANDARD.encode(&details.user_data);
        let (template, profile) = (settings.launch_template.as_deref(), settings.instance_profile.as_deref());
        let members = [
            ("MinCount", Some("1")),
            ("MaxCount", Some("1")),
            ("ClientToken", Some(&*token)),
            ("UserData", Some(&*user_data)),
            ("LaunchTemplate.LaunchTemplateId", template.filter(|template| is_template_id(template))),
            ("LaunchTemplate.LaunchTemplateName", template.filter(|template| !is_template_id(template))),
            ("LaunchTemplate.Version", settings.launch_template_version.as_deref()),
            ("ImageId", settings.image_id.as_deref()),
            ("InstanceType", instance_type),
            ("SubnetId", subnet.filter(|_| interfaces.is_none())),
            ("KeyName", settings.key_name.as_deref()),
            ("IamInstanceProfile.Arn", profile.filter(|profile| profile.starts_with("arn:"))),
            ("IamInstanceProfile.Name", profile.filter(|profile| !profile.starts_with("arn:"))),
            ("InstanceMarketOptions.MarketType", settings.spot.then_some("spot")),
            ("TagSpecification.1.ResourceType", Some("instance")),
        ];
        let mut form: Form = members
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        match interfaces {
            Some(interfaces) => form.extend(interfaces.form(subnet, &settings.security_groups)),
            None => form.extend(numbered("SecurityGroupId", &settings.security_groups)),
        }
        // The tags are part of the launch, so there is never an instance without them.
        let own_tags = self.owner().into_iter().chain([(TOKEN_TAG, &*details.client_token)]);
        let name = (!settings.tags.contains_key("Name")).then_some(("Name", &**group));
        let user_tags = settings.tags.iter().map(|(key, value)| (&**key, &**value));
        for (number, (key, value)) in (1..).zip(own_tags.chain(name).chain(user_tags)) {
            form.push((format!("TagSpecification.1.Tag.{number}.Key"), key.to_owned()));
            form.push((format!("TagSpecification.1.Tag.{number}.Value"), value.to_owned()));
        }
        form
    }

    async fn find_earlier_launch(&self, lookups: u32) -> Result<Option<Launched>> {
        let found =
            self.find(&format!("tag:{TOKEN_TAG}"), &self.request.details.client_token, lookups).await?;
        Ok(found.map(|instance| Launched { id: instance.machine.id }))
    }

    async fn run(&self, form: Form) -> Result<Launched> {
        let launched =
            |root: roxmltree::Node| Some(text(items(root, "instancesSet").next()?, "instanceId")?.to_owned());
        Ok(Launched { id: self.client.call("RunInstances", &form, launched).await? })
    }

    pub async fn launch(&self) -> Result<Launched> {
        let Request { settings, details, .. } = self.request;
        let (bytes, platform) = (details.user_data.len(), Platform::Ec2);
        ensure!(
            bytes <= platform.limit(),
            "the user data is {bytes} bytes, and EC2 takes {}",
            platform.limit()
        );
        if let Some(launched) = self.find_earlier_launch(1).await? {
            return Ok(launched);
        }
        // Launches spread over the subnets, but one launch always tries them in the same order.
        let mut subnets = choices(&settings.subnets);
        let first = usize::from(Sha256::digest(&details.client_token)[0]) % subnets.len();
        subnets.rotate_left(first);
        let (mut capacity_errors, mut interfaces) = (BTreeSet::new(), None);
        for instance_type in choices(&settings.instance_types) {
            for &subnet in &subnets {
                let mut outcome = self.run(self.form(instance_type, subnet, interfaces.as_ref())).await;
                // The template is read only now, so that other groups need no permission to read it.
                if interfaces.is_none()
                    && outcome
                        .as_ref()
                        .is_err_and(|error| has_error_code(error, "InvalidParameterCombination"))
                {
                    interfaces = Interfaces::read(&self.client, settings).await.with_context(|| {
                        let api_error = outcome.as_ref().err().map(|error| format!("{error:#}"));
                        format!("{}; the launch template could not be read", api_error.unwrap_or_default())
                    })?;
                    if interfaces.is_some() {
                        outcome = self.run(self.form(instance_type, subnet, interfaces.as_ref())).await;
                    }
                }
                match outcome {
                    Err(error) if has_error_code(&error, "IdempotentParameterMismatch") => {
                        return self.find_earlier_launch(MAX_LOOKUPS).await?.ok_or(error);
                    }
                    Err(error) => match error.downcast_ref::<ApiError>() {
                        Some(api_error) if api_error.lacks_capacity() => {
                            capacity_errors.insert(api_error.code.clone())
                        }
                        _ => return Err(error),
                    },
                    launched => return launched,
                };
            }
        }
        bail!(
            "EC2 has no capacity for any of the instance types and subnets ({}); name more of either",
            Vec::from_iter(capacity_errors).join(", ")
        )
    }
}

impl Ec2<'_, List> {
    pub async fn list(&self) -> Result<Listed> {
        let instances = self.describe("instance-state-name", &EXISTING).await?.into_iter();
        Ok(Listed {
            machines: instances
                .filter(|instance| !instance.is_terminating)
                .map(|instance| instance.machine)
                .collect(),
        })
    }
}

impl Ec2<'_, Terminate> {
    pub async fn terminate(&self) -> Result<Terminated> {
        let id = &self.request.details.id;
        // An instance that is never listed is gone, or is not the group's. One that appears late is found by
        // a later `list`.
        let found = self.find("instance-id", id, MAX_LOOKUPS).await?;
        if found.is_none_or(|instance| instance.is_terminating || instance.machine.id != *id) {
            return Ok(Terminated {});
        }
        let (form, mut tries) = (numbered("InstanceId", [id]).collect(), 0);
        loop {
            match self.client.call("TerminateInstances", &form, |_| Some(Terminated {})).await {
                Err(error) if has_error_code(&error, "InvalidInstanceID.NotFound") && tries < MAX_LOOKUPS => {
                    back_off(tries).await;
                    tries += 1;
                }
                outcome => return outcome,
            }
        }
    }
}
