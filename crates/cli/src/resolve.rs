//! Turns the short name that a person typed into one task, service or node.

use anyhow::{Result, bail, ensure};
use stowline_wire::stowline::diagnosis::{FindResources, Resources};

use crate::client::Client;
use crate::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Task,
    Service,
    Node,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Service => "service",
            Self::Node => "node",
        }
    }

    fn among(self, found: &Resources) -> &[String] {
        match self {
            Self::Task => &found.tasks,
            Self::Service => &found.services,
            Self::Node => &found.instances,
        }
    }
}

/// Returns the kind and the whole id, or a service's name, of the one thing among `kinds` that `name` means.
pub(crate) async fn one(
    client: &Client,
    cluster: &str,
    name: &str,
    kinds: &[Kind],
) -> Result<(Kind, String)> {
    choose(&find(client, cluster, name, kinds).await?, cluster, name.trim(), kinds)
}

/// Resolves as [`one`] does, but a name that means nothing among `kinds` may mean a node.
pub(crate) async fn one_or_node(
    client: &Client,
    cluster: &str,
    name: &str,
    kinds: &[Kind],
) -> Result<(Kind, String)> {
    let found = find(client, cluster, name, kinds).await?;
    let is_node = !found.instances.is_empty() && kinds.iter().all(|kind| kind.among(&found).is_empty());
    choose(&found, cluster, name.trim(), if is_node { &[Kind::Node] } else { kinds })
}

async fn find(client: &Client, cluster: &str, name: &str, kinds: &[Kind]) -> Result<Resources> {
    let name = name.trim();
    ensure!(!name.is_empty(), "the name of the {} is empty", nouns(kinds));
    client.call(&FindResources { cluster: Some(cluster.to_owned()), name: name.to_owned() }).await
}

fn nouns(kinds: &[Kind]) -> String {
    kinds.iter().map(|kind| kind.noun()).collect::<Vec<_>>().join(" or ")
}

fn choose(found: &Resources, cluster: &str, name: &str, kinds: &[Kind]) -> Result<(Kind, String)> {
    let matches: Vec<_> =
        kinds.iter().flat_map(|&kind| kind.among(found).iter().map(move |id| (kind, id.clone()))).collect();
    // A service called `db` is meant, although some task's id starts with those letters.
    if let Some(exact) = matches.iter().find(|(_, id)| id == name) {
        return Ok(exact.clone());
    }
    match &matches[..] {
        [only] => Ok(only.clone()),
        [] => {
            let other = [Kind::Service, Kind::Node, Kind::Task]
                .into_iter()
                .find(|kind| !kind.among(found).is_empty());
            let lists: Vec<_> =
                kinds.iter().map(|kind| words::command(cluster, &format!("{}s", kind.noun()))).collect();
            let hint = match other {
                None if kinds.contains(&Kind::Task) && !found.stranded_tasks.is_empty() => {
                    let stop = words::command(cluster, &format!("tasks stranded {name} --stop"));
                    format!("a loss of commits or a restore has stranded that task, and {stop} ends it")
                }
                Some(kind) => format!("that names a {}", kind.noun()),
                None => format!("see {}", lists.join(" and ")),
            };
            bail!("cluster {cluster} has no {} {name}; {hint}", nouns(kinds))
        }
        several => {
            let lines: Vec<_> = several.iter().map(|(kind, id)| format!("  {} {id}", kind.noun())).collect();
            bail!("{name} could mean any of these; give more of the id:\n{}", lines.join("\n"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_wins_and_any_other_doubt_is_an_error() {
        let found = Resources {
            tasks: vec!["db01".to_owned(), "db02".to_owned()],
            services: vec!["db".to_owned()],
            ..Resources::default()
        };
        let chosen = |kinds| choose(&found, "lab", "db", kinds).map_err(|error| error.to_string());
        assert_eq!(chosen(&[Kind::Task, Kind::Service]), Ok((Kind::Service, "db".to_owned())));
        assert!(chosen(&[Kind::Task]).unwrap_err().ends_with("  task db01\n  task db02"));
        assert_eq!(chosen(&[Kind::Node]).unwrap_err(), "cluster lab has no node db; that names a service");
    }
}
