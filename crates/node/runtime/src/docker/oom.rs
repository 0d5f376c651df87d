//! News of processes that the kernel has killed for memory, in containers that may live on.
//!
//! Only the engine's `oom` event tells of those. One stream of events serves every container: whichever
//! waiter holds the lock reads it for all, and the next takes over when that one is dropped.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use stowline_model::time::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::Docker;
use super::mapping::{AGENT_LABEL, TASK_LABEL};
use crate::common::now;
use crate::{Context, sys};

/// The engine replays its latest events up to this age, which covers a restart of the agent.
const REPLAY_SECONDS: i64 = 3600;
/// A kill can come before its container's waiter, so the latest are kept.
const REMEMBERED_KILLS: usize = 256;
/// The event is sent before the kernel has picked its victim.
const VICTIM_DELAY: Duration = Duration::from_secs(1);
/// The engine notes a start up to this long after the first process has begun.
const START_DELAY_MILLISECONDS: i64 = 2000;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct OomKills {
    /// The names of containers, each with the time of its first kill.
    latest: watch::Sender<VecDeque<(String, Timestamp)>>,
    reader: Mutex<()>,
}

/// The engine begins to watch for kills only after a container has started, so it misses one that comes at once. The
/// kernel's log names the victim's cgroup. `since` is the start of the run, for a container that may have had others.
pub(super) async fn is_in_kernel_log(container_id: String, since: Option<Timestamp>) -> bool {
    let earliest = since.map(|since| Timestamp(since.0 - START_DELAY_MILLISECONDS));
    let search = move || {
        sys::kernel_log()
            .into_iter()
            .any(|(at, text)| Some(at) >= earliest && names_victim(&text, &container_id))
    };
    tokio::task::spawn_blocking(search).await.unwrap_or(false)
}

fn names_victim(message: &str, container_id: &str) -> bool {
    let mut fields = message.strip_prefix("oom-kill:").into_iter().flat_map(|fields| fields.split(','));
    !container_id.is_empty()
        && fields.any(|field| field.starts_with("task_memcg=") && field.contains(container_id))
}

impl Docker {
    pub(super) async fn await_oom_kill(&self, context: &Context) -> Timestamp {
        let Ok(name) = self.name(context) else { return pending().await };
        let heard = async {
            let mut latest = self.oom_kills.latest.subscribe();
            loop {
                if let Some((_, at)) = latest.borrow_and_update().iter().find(|(killed, _)| *killed == name) {
                    return *at;
                }
                let _ = latest.changed().await;
            }
        };
        tokio::select! {
            at = heard => at,
            never = self.read_oom_events() => match never {},
        }
    }

    async fn read_oom_events(&self) -> Infallible {
        let _only_reader = self.oom_kills.reader.lock().await;
        let label = format!("{AGENT_LABEL}={}", self.agent_id);
        let filters = [("type", "container"), ("event", "oom"), ("label", &label)];
        let filters = HashMap::from(filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()])));
        loop {
            if let Ok(connection) = self.client.connection().await {
                let since = Some((now().0 / 1000 - REPLAY_SECONDS).to_string());
                let options = EventsOptions { since, filters: Some(filters.clone()), ..Default::default() };
                let events = connection.api.events(Some(options)).scan((), |(), event| ready(event.ok()));
                events
                    .for_each_concurrent(REMEMBERED_KILLS, async |event| _ = self.note_oom_event(event).await)
                    .await;
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn note_oom_event(&self, event: EventMessage) -> Option<()> {
        let (actor, at) = (event.actor?, Timestamp(event.time_nano? / 1_000_000));
        let (id, mut attributes) = (actor.id?, actor.attributes?);
        let (task, name) = (attributes.get(TASK_LABEL)?.parse().ok()?, attributes.remove("name")?);
        if self.cgroups.has_no_oom_kill(task, &id).await {
            sleep(VICTIM_DELAY).await;
            if self.cgroups.has_no_oom_kill(task, &id).await {
                return None;
            }
        }
        self.oom_kills.latest.send_if_modified(|latest| {
            let is_new = latest.iter().all(|(known, _)| *known != name);
            if is_new {
                latest.push_front((name, at));
                latest.truncate(REMEMBERED_KILLS);
            }
            is_new
        });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::names_victim;

    #[test]
    fn only_the_victims_cgroup_counts() {
        let message = "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=aaaa,mems_allowed=0,\
                       oom_memcg=/stowline/t,task_memcg=/stowline/t/bbbb,task=dd,pid=7,uid=0";
        assert_eq!(["aaaa", "bbbb", ""].map(|id| names_victim(message, id)), [false, true, false]);
        assert!(!names_victim("audit: task_memcg=/bbbb", "bbbb"));
    }
}
