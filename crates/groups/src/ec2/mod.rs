//! The driver whose machines are EC2 instances. Tags say whose an instance is.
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

use self::client::{Client, Form, Refusal, child, items, pause, text};
use self::interfaces::Interfaces;
pub use self::settings::Settings;
use crate::protocol::{Launch, Launched, List, Listed, Machine, Request, Terminate, Terminated};

pub const NAME: &str = "ec2";

const STORE_TAG: &str = "stowline:store";
const GROUP_TAG: &str = "stowline:group";
const TOKEN_TAG: &str = "stowline:client-token";
const PAGE_SIZE: &str = "1000";
const MAX_PAGES: usize = 1000;
/// How often to look for an instance that should be there: for about five seconds in all.
const LOOKS: u32 = 6;
const EXISTING: [&str; 4] = ["pending", "running", "stopping", "stopped"];
const ENDING: [&str; 2] = ["shutting-down", "terminated"];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_refusal(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.code == code)
}

struct Instance {
    machine: Machine,
    is_ending: bool,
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

    /// `None` for an instance that is not this group's, whatever the filters let through.
    fn read(&self, node: roxmltree::Node) -> Option<Instance> {
        let tag = |key| text(items(node, "tagSet").find(|tag| text(*tag, "key") == Some(key))?, "value");
        self.owner().into_iter().all(|(key, value)| tag(key) == Some(value)).then_some(())?;
        let state = text(child(node, "instanceState")?, "name")?;
        let stopped = state.starts_with("stop").then(|| {
            child(node, "stateReason").and_then(|reason| text(reason, "message")).unwrap_or(state).to_owned()
        });
        let (id, client_token) = (text(node, "instanceId")?.to_owned(), tag(TOKEN_TAG)?.to_owned());
        Some(Instance { machine: Machine { id, client_token, stopped }, is_ending: ENDING.contains(&state) })
    }

    /// The group's instances for which the filter `name` has one of the values, from every page.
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
                let nodes = items(root, "reservationSet").flat_map(|it| items(it, "instancesSet"));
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

    async fn find(&self, filter: &str, value: &str, looks: u32) -> Result<Option<Instance>> {
        for look in 0..looks {
            if look > 0 {
                pause(look - 1).await;
            }
            let found = self.describe(filter, &[value]).await?;
            if let Some(instance) = found.into_iter().min_by_key(|instance| instance.is_ending) {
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
    name.strip_prefix("lt-").is_some_and(|id| id.len() >= 8 && id.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// Each value, or with none given, the launch template's.
fn choices(values: &[String]) -> Vec<Option<&str>> {
    if values.is_empty() { vec![None] } else { values.iter().map(|value| Some(&**value)).collect() }
}

impl Ec2<'_, Launch> {
    /// `interfaces` are the launch template's, if EC2 has refused the launch without them.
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
            ("LaunchTemplate.LaunchTemplateId", template.filter(|it| is_template_id(it))),
            ("LaunchTemplate.LaunchTemplateName", template.filter(|it| !is_template_id(it))),
            ("LaunchTemplate.Version", settings.launch_template_version.as_deref()),
            ("ImageId", settings.image_id.as_deref()),
            ("InstanceType", instance_type),
            ("SubnetId", subnet.filter(|_| interfaces.is_none())),
            ("KeyName", settings.key_name.as_deref()),
            ("IamInstanceProfile.Arn", profile.filter(|it| it.starts_with("arn:"))),
            ("IamInstanceProfile.Name", profile.filter(|it| !it.starts_with("arn:"))),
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
        // They are part of the launch, so there is never an instance without them.
        let ours = self.owner().into_iter().chain([(TOKEN_TAG, &*details.client_token)]);
        let name = (!settings.tags.contains_key("Name")).then_some(("Name", &**group));
        let theirs = settings.tags.iter().map(|(key, value)| (&**key, &**value));
        for (number, (key, value)) in (1..).zip(ours.chain(name).chain(theirs)) {
            form.push((format!("TagSpecification.1.Tag.{number}.Key"), key.to_owned()));
            form.push((format!("TagSpecification.1.Tag.{number}.Value"), value.to_owned()));
        }
        form
    }

    async fn earlier(&self, looks: u32) -> Result<Option<Launched>> {
        let found = self.find(&format!("tag:{TOKEN_TAG}"), &self.request.details.client_token, looks).await?;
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
        if let Some(launched) = self.earlier(1).await? {
            return Ok(launched);
        }
        // Launches spread over the subnets, but one launch always tries them in the same order.
        let mut subnets = choices(&settings.subnets);
        let first = usize::from(Sha256::digest(&details.client_token)[0]) % subnets.len();
        subnets.rotate_left(first);
        let (mut refusals, mut interfaces) = (BTreeSet::new(), None);
        for instance_type in choices(&settings.instance_types) {
            for &subnet in &subnets {
                let mut outcome = self.run(self.form(instance_type, subnet, interfaces.as_ref())).await;
                // The template is read only now, so that other groups need no permission to read it.
                if interfaces.is_none()
                    && outcome.as_ref().is_err_and(|error| is_refusal(error, "InvalidParameterCombination"))
                {
                    interfaces = Interfaces::read(&self.client, settings).await.with_context(|| {
                        let refusal = outcome.as_ref().err().map(|error| format!("{error:#}"));
                        format!("{}; the launch template could not be read", refusal.unwrap_or_default())
                    })?;
                    if interfaces.is_some() {
                        outcome = self.run(self.form(instance_type, subnet, interfaces.as_ref())).await;
                    }
                }
                match outcome {
                    Err(error) if is_refusal(&error, "IdempotentParameterMismatch") => {
                        return self.earlier(LOOKS).await?.ok_or(error);
                    }
                    Err(error) => match error.downcast_ref::<Refusal>() {
                        Some(refusal) if refusal.lacks_capacity() => refusals.insert(refusal.code.clone()),
                        _ => return Err(error),
                    },
                    launched => return launched,
                };
            }
        }
        bail!(
            "EC2 has no capacity for any of the instance types and subnets ({}); name more of either",
            Vec::from_iter(refusals).join(", ")
        )
    }
}

impl Ec2<'_, List> {
    pub async fn list(&self) -> Result<Listed> {
        let instances = self.describe("instance-state-name", &EXISTING).await?.into_iter();
        Ok(Listed { machines: instances.filter(|it| !it.is_ending).map(|it| it.machine).collect() })
    }
}

impl Ec2<'_, Terminate> {
    pub async fn terminate(&self) -> Result<Terminated> {
        let id = &self.request.details.id;
        // An instance that never shows is gone, or is not the group's. One that shows late is listed then.
        let found = self.find("instance-id", id, LOOKS).await?;
        if found.is_none_or(|instance| instance.is_ending || instance.machine.id != *id) {
            return Ok(Terminated {});
        }
        let (form, mut tries) = (numbered("InstanceId", [id]).collect(), 0);
        loop {
            match self.client.call("TerminateInstances", &form, |_| Some(Terminated {})).await {
                Err(error) if is_refusal(&error, "InvalidInstanceID.NotFound") && tries < LOOKS => {
                    pause(tries).await;
                    tries += 1;
                }
                outcome => return outcome,
            }
        }
    }
}
