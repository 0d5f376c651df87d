//! What the endpoint feeds may show, and to whom.

use std::collections::BTreeSet;
use std::time::Duration;

use stowline_model::record::{Instance, LaunchedTask, RecordKey};
use stowline_model::time::Timestamp;

use crate::error::{Limited, within};
use crate::services::RECONNECTION_TIME;
use crate::{Control, Error, InstanceState};

const MAX_FEED_TOKENS: usize = 100;
const AGENT_RESTART_TIME: Duration = Duration::from_secs(2);

impl Control {
    /// Returns the healthy tasks whose labels put them in a feed, oldest first.
    ///
    /// Those on a disconnected node may be dead, so they are left out, unless their group has no others.
    pub fn endpoints(&self, cluster: &str, now: Timestamp) -> Result<Vec<(&LaunchedTask, &Instance)>, Error> {
        let tasks = self.cluster(cluster)?.advertised.iter().filter_map(|&id| self.task(id));
        let serving = tasks.filter(|live| live.task.stop.is_none() && self.is_healthy(live, now));
        let mut serving: Vec<_> = serving
            .filter_map(|live| Some((live, self.instances.get(&live.task.instance)?)))
            .filter(|(live, node)| !node.health.unreachable.contains(&live.task.id))
            .collect();
        if serving.iter().any(|(_, node)| self.is_overdue(node, now)) {
            let reached = serving.iter().filter(|(_, node)| !self.is_overdue(node, now));
            let reached: BTreeSet<_> = reached.map(|&(live, _)| &live.launch.group).collect();
            serving
                .retain(|(live, node)| !(self.is_overdue(node, now) && reached.contains(&live.launch.group)));
        }
        Ok(serving.into_iter().map(|(live, node)| (live, &node.record)).collect())
    }

    /// Returns whether the node is disconnected, and has had the time that an agent takes to reconnect.
    fn is_overdue(&self, node: &InstanceState, now: Timestamp) -> bool {
        let due = node.last_heard.map_or(self.loaded_at + RECONNECTION_TIME, |at| at + AGENT_RESTART_TIME);
        node.link.is_none() && due <= now
    }

    pub fn add_feed_token(&mut self, cluster: &str, digest: String) -> Result<(), Error> {
        let tokens = &mut self.cluster_mut(cluster)?.record.feed_tokens;
        within(Limited::FeedTokens, tokens.len() + 1, MAX_FEED_TOKENS)?;
        tokens.push(digest);
        self.touch(RecordKey::Cluster(cluster.to_owned()));
        Ok(())
    }

    /// Revokes one token, or all of them if there is no digest. Returns how many were revoked.
    pub fn revoke_feed_tokens(&mut self, cluster: &str, digest: Option<&str>) -> Result<usize, Error> {
        let tokens = &mut self.cluster_mut(cluster)?.record.feed_tokens;
        let revoked = tokens.extract_if(.., |token| digest.is_none_or(|digest| digest == token)).count();
        self.touch(RecordKey::Cluster(cluster.to_owned()));
        Ok(revoked)
    }
}
