//! The network interfaces of a launch template.
//!
//! EC2 refuses a launch that has both interfaces and a subnet or security groups of its own. Such a launch
//! must name them inside its interfaces, and repeat the template's other interface settings so that none is
//! lost.

use anyhow::Result;
use roxmltree::Node;

use super::client::{Client, Form, child, items};
use super::{Settings, is_template_id, numbered};

const SUBNET: &str = "SubnetId";
const GROUPS: &str = "SecurityGroupId";

/// The members of each interface, named as RunInstances names them.
pub(super) struct Interfaces(Vec<Form>);

/// Turns a reply's XML into request parameters: the items of `ipv4PrefixSet` become `Ipv4Prefix.1` and so on.
fn flatten(node: Node, prefix: &str, form: &mut Form) {
    let is_list = node.tag_name().name().ends_with("Set");
    for (number, inner) in (1..).zip(node.children().filter(Node::is_element)) {
        let name = match inner.tag_name().name() {
            _ if is_list => format!("{prefix}{number}"),
            "groupSet" => format!("{prefix}{GROUPS}"),
            name => {
                let mut letters = name.trim_end_matches("Set").chars();
                prefix
                    .chars()
                    .chain(letters.next().map(|first| first.to_ascii_uppercase()))
                    .chain(letters)
                    .collect()
            }
        };
        match inner.text().map(str::trim).filter(|text| !text.is_empty()) {
            Some(text) => form.push((name, text.to_owned())),
            None => flatten(inner, &format!("{name}."), form),
        }
    }
}

impl Interfaces {
    /// Reads the template's interfaces. Returns `None` if there is no template, or if it has no interface.
    pub(super) async fn read(client: &Client, settings: &Settings) -> Result<Option<Self>> {
        let Some(template) = &settings.launch_template else { return Ok(None) };
        let key = if is_template_id(template) { "LaunchTemplateId" } else { "LaunchTemplateName" };
        let version = settings.launch_template_version.as_deref().unwrap_or("$Default");
        let form = numbered("LaunchTemplateVersion", [version]).chain([(key.to_owned(), template.clone())]);
        let read = |root: Node| {
            let data = child(items(root, "launchTemplateVersionSet").next()?, "launchTemplateData")?;
            Some(Self::of(data))
        };
        let interfaces = client.call("DescribeLaunchTemplateVersions", &form.collect(), read).await?;
        Ok(Some(interfaces).filter(|interfaces| !interfaces.0.is_empty()))
    }

    fn of(template_data: Node) -> Self {
        let members = |interface| {
            let mut form = Form::new();
            flatten(interface, "", &mut form);
            form
        };
        Self(items(template_data, "networkInterfaceSet").map(members).collect())
    }

    /// Returns the interfaces as request parameters. The primary one gets the subnet and the groups, and any
    /// other gets the subnet only if it names none.
    pub(super) fn form(&self, subnet: Option<&str>, groups: &[String]) -> Form {
        let mut form = Form::new();
        for (number, members) in (1..).zip(&self.0) {
            let mut members = members.clone();
            let is_index = |name: &str| ["DeviceIndex", "NetworkCardIndex"].contains(&name);
            let is_primary = members.iter().all(|(name, value)| !is_index(name) || value == "0");
            if is_primary && subnet.is_some() {
                members.retain(|(name, _)| name != SUBNET);
            }
            if is_primary && !groups.is_empty() {
                members.retain(|(name, _)| !name.starts_with(GROUPS));
                members.extend(numbered(GROUPS, groups));
            }
            if !members.iter().any(|(name, _)| name == SUBNET || name == "NetworkInterfaceId") {
                members.extend(subnet.map(|subnet| (SUBNET.to_owned(), subnet.to_owned())));
            }
            form.extend(
                members.into_iter().map(|(name, value)| (format!("NetworkInterface.{number}.{name}"), value)),
            );
        }
        form
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_of_every_interface_is_repeated() {
        let data = "<launchTemplateData><networkInterfaceSet>
            <item><deviceIndex>1</deviceIndex><groupSet><groupId>sg-side</groupId></groupSet></item>
            <item>
              <deviceIndex>0</deviceIndex><subnetId>subnet-old</subnetId><description/>
              <groupSet><groupId>sg-a</groupId><groupId>sg-b</groupId></groupSet>
              <ipv4PrefixSet><item><ipv4Prefix>203.0.113.0/28</ipv4Prefix></item></ipv4PrefixSet>
              <enaSrdSpecification><enaSrdEnabled>true</enaSrdEnabled></enaSrdSpecification>
            </item>
        </networkInterfaceSet></launchTemplateData>";
        let interfaces = Interfaces::of(roxmltree::Document::parse(data).unwrap().root_element());
        let form = interfaces.form(Some("subnet-new"), &["sg-new".to_owned()]);
        let lines: Vec<_> = form.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let expected = [
            "1.DeviceIndex=1",
            "1.SecurityGroupId.1=sg-side",
            "1.SubnetId=subnet-new",
            "2.DeviceIndex=0",
            "2.Ipv4Prefix.1.Ipv4Prefix=203.0.113.0/28",
            "2.EnaSrdSpecification.EnaSrdEnabled=true",
            "2.SecurityGroupId.1=sg-new",
            "2.SubnetId=subnet-new",
        ];
        assert_eq!(lines, expected.map(|line| format!("NetworkInterface.{line}")));
    }
}
