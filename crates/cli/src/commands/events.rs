use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use stowline_wire::ecs;

use super::services;
use crate::client::Refused;
use crate::cluster::{Cluster, Listed};
use crate::options::InCluster;
use crate::{terminal, words};

const MAX_SERVICES: usize = 200;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// This pause keeps a follower of many services from becoming a load on the server.
const PAUSE_PER_SERVICE: Duration = Duration::from_millis(20);

/// Show what services have done, and what was in their way. The newest comes last.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline events\n  stowline events web --follow")]
pub(crate) struct Args {
    /// Only these services' [default: every service's]
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Go on to new events as they come.
    #[arg(short, long)]
    follow: bool,
    /// Begin with the last N.
    #[arg(short = 'n', long, alias = "limit", value_name = "N", default_value_t = 30)]
    tail: usize,
    #[command(flatten)]
    scope: InCluster,
}

/// Remembers how far each service's events have been read.
#[derive(Default)]
pub(super) struct EventCursors(BTreeMap<String, Option<String>>);

impl EventCursors {
    /// Returns the service's new events, oldest first.
    pub(super) fn unread<'a>(&mut self, service: &'a ecs::Service) -> Vec<&'a ecs::ServiceEvent> {
        let events = service.events.as_deref().unwrap_or_default();
        let newest = events.first().and_then(|event| event.id.clone());
        let read = self.0.insert(words::text(&service.service_name).to_owned(), newest).flatten();
        let count = events.iter().take_while(|event| event.id != read).count();
        events[..count].iter().rev().collect()
    }
}

#[derive(Serialize)]
struct Event {
    service: String,
    #[serde(flatten)]
    event: ecs::ServiceEvent,
}

struct Reader {
    cluster: Cluster,
    named: Vec<String>,
    cursors: EventCursors,
    /// The length of the longest service name so far.
    width: usize,
}

impl Reader {
    /// Returns the new events, oldest first, and the services that were read.
    async fn read(&mut self) -> Result<(Vec<Event>, Listed<String>)> {
        let names = match &self.named[..] {
            [] => self.cluster.service_arns(MAX_SERVICES).await?,
            named => Listed { items: named.to_vec(), has_more: false },
        };
        let mut events = Vec::new();
        for service in self.cluster.describe_services(&names.items).await? {
            let name = words::text(&service.service_name);
            self.width = self.width.max(name.len());
            let unread = self.cursors.unread(&service).into_iter().cloned();
            events.extend(unread.map(|event| Event { service: name.to_owned(), event }));
        }
        events.sort_by_key(|entry| entry.event.created_at);
        Ok((events, names))
    }

    /// Prints the events, and returns false once standard output is closed.
    fn write(&self, events: &[Event], as_json: bool) -> Result<bool> {
        for entry in events {
            let time = terminal::time(entry.event.created_at.map_or(0, |at| at.0));
            let plain = format!("{time}  {:2$}  {}", entry.service, words::event(&entry.event), self.width);
            let line =
                if as_json { terminal::json_line(entry)? } else { terminal::text(&plain).into_owned() };
            if !terminal::print_if_read(line)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn follow(&mut self, as_json: bool) -> Result<()> {
        let (mut pause, mut is_unreachable) = (POLL_INTERVAL, false);
        loop {
            tokio::time::sleep(pause).await;
            match self.read().await {
                Ok((events, _)) if !self.write(&events, as_json)? => return Ok(()),
                Ok((_, read)) => {
                    (pause, is_unreachable) =
                        (POLL_INTERVAL.max(PAUSE_PER_SERVICE * read.items.len() as u32), false);
                }
                Err(error) if error.is::<Refused>() => return Err(error),
                Err(_) if is_unreachable => {}
                Err(error) => {
                    terminal::warning(&format!("{error}; trying again"));
                    is_unreachable = true;
                }
            }
        }
    }
}

pub(crate) async fn execute(Args { services, follow, tail, scope }: Args) -> Result<ExitCode> {
    let cluster = scope.open().await?;
    for name in &services {
        cluster.service(name).await?;
    }
    let mut reader = Reader { cluster, named: services, cursors: EventCursors::default(), width: 0 };
    let (events, read) = reader.read().await?;
    let shown = &events[events.len().saturating_sub(tail)..];
    if read.has_more {
        terminal::warning(&format!(
            "only the first {MAX_SERVICES} services are read; name those that you want"
        ));
    } else if read.items.is_empty() && !scope.json {
        terminal::note(terminal::text(&services::how_to_add(&reader.cluster)));
    }
    if !follow && shown.len() < events.len() {
        terminal::note(format_args!("There are older events. Raise --tail to see more than {tail}."));
    }
    if scope.json && !follow {
        terminal::print(terminal::json(&shown)?)?;
    } else if reader.write(shown, scope.json)? && follow {
        reader.follow(scope.json).await?;
    }
    Ok(ExitCode::SUCCESS)
}
