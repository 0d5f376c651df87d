//! `stowline nodes attributes`.

use anyhow::{Result, bail};
use stowline_wire::ecs;

use super::{OneNode, view};
use crate::words::{self, text};
use crate::{options, terminal};

/// List, set and unset a node's attributes, which placement constraints test.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stowline nodes attributes list rack4-07
  stowline nodes attributes set rack4-07 disk=ssd")]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List a node's attributes.
    #[command(visible_alias = "ls", after_help = "Example:\n  stowline nodes attributes list rack4-07 --all")]
    List {
        /// List its capabilities too, as --json does.
        #[arg(long, short)]
        all: bool,
        #[command(flatten)]
        one: OneNode,
    },
    /// Give a node attributes. They outlast its agent's restarts.
    #[command(after_help = "Example:\n  stowline nodes attributes set rack4-07 rack=r4 ssd")]
    Set {
        #[command(flatten)]
        one: OneNode,
        /// A bare NAME has no value.
        #[arg(value_name = "NAME=VALUE", required = true, value_delimiter = ',', value_parser = options::attribute)]
        attributes: Vec<(String, Option<String>)>,
    },
    /// Take attributes from a node.
    #[command(after_help = "Example:\n  stowline nodes attributes unset rack4-07 ssd")]
    Unset {
        #[command(flatten)]
        one: OneNode,
        /// The attributes' names.
        #[arg(value_name = "NAME", required = true, value_delimiter = ',')]
        names: Vec<String>,
    },
}

fn on(node: &ecs::ContainerInstance, (name, value): (String, Option<String>)) -> ecs::Attribute {
    ecs::Attribute {
        name: Some(name),
        value,
        target_id: node.container_instance_arn.clone(),
        target_type: None,
    }
}

fn listed(attributes: &[ecs::Attribute]) -> String {
    terminal::text(&words::joined(
        attributes.iter().map(|attribute| words::pair(&attribute.name, &attribute.value)),
        ", ",
    ))
    .into_owned()
}

pub(super) async fn execute(Args { command }: Args) -> Result<()> {
    let (Command::List { one, .. } | Command::Set { one, .. } | Command::Unset { one, .. }) = &command;
    let (scope, cluster) = (&one.scope, one.scope.open().await?);
    let node = cluster.node(&one.node).await?;
    let present = node.attributes.as_deref().unwrap_or_default();
    match &command {
        Command::List { all, .. } => {
            let shown =
                present.iter().filter(|attribute| *all || !text(&attribute.name).contains(".capability."));
            let rows = shown
                .map(|attribute| [&attribute.name, &attribute.value].map(|member| text(member).to_owned()));
            scope.print(&present, &terminal::table(["NAME", "VALUE"], rows))
        }
        Command::Set { attributes, .. } => {
            let attributes = Some(attributes.iter().map(|attribute| on(&node, attribute.clone())).collect());
            let request = ecs::PutAttributesRequest { cluster: cluster.member(), attributes };
            let put = cluster.client.call(&request).await?.attributes.unwrap_or_default();
            scope.print(&put, &format!("{} has {}", view::title(&node), listed(&put)))
        }
        Command::Unset { names, .. } => {
            if let Some(name) =
                names.iter().find(|name| present.iter().all(|attribute| text(&attribute.name) != *name))
            {
                bail!("{} has no attribute called {name}", view::title(&node));
            }
            let attributes = Some(names.iter().map(|name| on(&node, (name.clone(), None))).collect());
            let request = ecs::DeleteAttributesRequest { cluster: cluster.member(), attributes };
            let deleted = cluster.client.call(&request).await?.attributes.unwrap_or_default();
            scope.print(&deleted, &format!("{} no longer has {}", view::title(&node), listed(&deleted)))
        }
    }
}
