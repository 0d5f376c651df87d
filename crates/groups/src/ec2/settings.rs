//! What a group's file says to the EC2 driver.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowline_trust::ServerUrl;

/// EC2 takes 50 tags, and the driver adds some of its own.
const MAX_TAGS: usize = 45;
/// Each pair of an instance type and a subnet may cost a request in one launch.
const MAX_CHOICES: usize = 40;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    /// The launch template's name or id.
    pub launch_template: Option<String>,
    pub launch_template_version: Option<String>,
    pub image_id: Option<String>,
    /// The instance types are tried in order, each in every subnet, until EC2 has the capacity.
    pub instance_types: Vec<String>,
    pub subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub key_name: Option<String>,
    /// The instance profile's name or ARN.
    pub instance_profile: Option<String>,
    pub spot: bool,
    pub tags: BTreeMap<String, String>,
}

impl Settings {
    /// Returns each fault, with the member that it is in.
    pub(crate) fn faults(&self) -> Vec<(&'static str, String)> {
        let is_region =
            |text: &str| text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let reserved = |key: &String| ["aws:", "stowline:"].iter().any(|prefix| key.starts_with(prefix));
        let has_template = self.launch_template.is_some();
        let choices = self.instance_types.len().max(1).saturating_mul(self.subnets.len().max(1));
        let rules = [
            (self.region.as_deref().is_some_and(is_region), "region", "must be given, such as eu-west-1"),
            (
                has_template || (self.image_id.is_some() && !self.instance_types.is_empty()),
                "launchTemplate",
                "is needed, unless imageId and instanceTypes are both given",
            ),
            (
                has_template || self.launch_template_version.is_none(),
                "launchTemplateVersion",
                "has no effect without launchTemplate",
            ),
            (
                choices <= MAX_CHOICES,
                "instanceTypes",
                &format!("and subnets make more than {MAX_CHOICES} pairs"),
            ),
            (self.tags.len() <= MAX_TAGS, "tags", &format!("can be at most {MAX_TAGS}")),
            (!self.tags.keys().any(reserved), "tags", "cannot begin with aws: or stowline:"),
        ];
        let broken = rules.into_iter().filter(|(holds, ..)| !holds);
        let endpoint = self.endpoint.as_ref().and_then(|url| url.parse::<ServerUrl>().err());
        broken
            .map(|(_, member, problem)| (member, format!("{member} {problem}")))
            .chain(endpoint.map(|error| ("endpoint", error.to_string())))
            .collect()
    }
}
