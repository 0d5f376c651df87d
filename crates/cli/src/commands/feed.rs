use anyhow::Result;
use serde_json::Value;
use stowline_wire::stowline::feeds::{CreateFeedToken, DescribeFeeds, FeedRefusal, Feeds, RevokeFeedTokens};

use crate::options::InCluster;
use crate::{terminal, words};

/// Manage the feeds from which Traefik and Prometheus learn where containers are.
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  stowline feed show --cluster lab")]
pub(crate) enum Command {
    /// Print a new token that can read one cluster's feeds, and do nothing else.
    #[command(after_help = "Example:\n  stowline feed token --cluster lab")]
    Token(InCluster),
    /// Revoke one feed token of a cluster, or all of them.
    #[command(after_help = "Example:\n  stowline feed revoke --all --cluster lab")]
    Revoke {
        /// What `stowline feed token` printed.
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        token: Option<String>,
        /// Revoke every feed token of the cluster.
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        scope: InCluster,
    },
    /// Show what the feeds hold, and which labels keep a container out of them.
    ///
    /// With --json it prints both feeds whole, and the refusals.
    #[command(after_help = "Example:\n  stowline feed show --cluster lab")]
    Show(InCluster),
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn summary(feeds: &Feeds) -> Vec<String> {
    let mut lines = Vec::new();
    for (protocol, sections) in members(&feeds.traefik) {
        for (name, router) in members(&sections["routers"]) {
            let rule = router["rule"].as_str().unwrap_or("everything");
            lines.push(format!("{protocol} router {name}: {rule} -> {}", text(&router["service"])));
        }
        for (name, service) in members(&sections["services"]) {
            let member = if protocol == "http" { "url" } else { "address" };
            let servers: Vec<_> =
                items(&service["loadBalancer"]["servers"]).map(|server| text(&server[member])).collect();
            lines.push(format!("{protocol} service {name}: {}", servers.join(" ")));
        }
    }
    for group in items(&feeds.prometheus) {
        let (container, owner) =
            (text(&group["labels"]["container_name"]), text(&group["labels"]["TaskGroup"]));
        lines.push(format!("prometheus target {}: {container} of {owner}", text(&group["targets"][0])));
    }
    for FeedRefusal { feed, task_definition, container, label, reason, tasks } in &feeds.refusals {
        let tasks = words::count(tasks, "task");
        lines.push(format!("refused for {feed:?}: container {container} of {task_definition}, in {tasks}"));
        lines.push(format!("  {label}: {reason}"));
    }
    if lines.is_empty() {
        lines.push("no healthy container has the label traefik.enable=true or a Prometheus port".to_owned());
    }
    lines
}

pub(crate) async fn execute(command: Command) -> Result<()> {
    let (Command::Token(scope) | Command::Revoke { scope, .. } | Command::Show(scope)) = &command;
    let opened = scope.open().await?;
    let (cluster, client) = (opened.member(), opened.client);
    match &command {
        Command::Token(_) => {
            let made = client.call(&CreateFeedToken { cluster }).await?;
            scope.print(&made, &made.token)
        }
        Command::Revoke { token, all, .. } => {
            let reply = client.call(&RevokeFeedTokens { cluster, token: token.clone(), all: *all }).await?;
            scope.print(&reply, &format!("revoked {}", words::count(reply.revoked, "feed token")))
        }
        Command::Show(_) => {
            let feeds = client.call(&DescribeFeeds { cluster }).await?;
            let lines = summary(&feeds).into_iter().map(|line| terminal::text(&line).into_owned());
            scope.print(&feeds, &words::joined(lines, "\n"))
        }
    }
}
