//! What the endpoint feeds may show, and to whom.

use stowline_model::record::{Instance, LaunchedTask, RecordKey};
use stowline_model::time::Timestamp;

use crate::error::{Limited, within};
use crate::{Control, Error};

const MAX_FEED_TOKENS: usize = 100;

impl Control {
    /// The healthy tasks whose labels put them in a feed, oldest first.
    ///
    /// Those on a silent node stay until it is given up. Every node is silent just after a server
    /// starts, and that must not empty the feeds.
    pub fn endpoints(&self, cluster: &str, now: Timestamp) -> Result<Vec<(&LaunchedTask, &Instance)>, Error> {
        let tasks = self.cluster(cluster)?.advertised.iter().filter_map(|&id| self.task(id));
        let serving = tasks.filter(|live| live.task.stop.is_none() && self.is_healthy(live, now));
        Ok(serving
            .filter_map(|live| Some((live, &self.instances.get(&live.task.instance)?.record)))
            .collect())
    }

    pub fn add_feed_token(&mut self, cluster: &str, digest: String) -> Result<(), Error> {
        let tokens = &mut self.cluster_mut(cluster)?.record.feed_tokens;
        within(Limited::FeedTokens, tokens.len() + 1, MAX_FEED_TOKENS)?;
        tokens.push(digest);
        self.touch(RecordKey::Cluster(cluster.to_owned()));
        Ok(())
    }

    /// With no digest, revokes all. Returns how many there were.
    pub fn revoke_feed_tokens(&mut self, cluster: &str, digest: Option<&str>) -> Result<usize, Error> {
        let tokens = &mut self.cluster_mut(cluster)?.record.feed_tokens;
        let revoked = tokens.extract_if(.., |token| digest.is_none_or(|digest| digest == token)).count();
        self.touch(RecordKey::Cluster(cluster.to_owned()));
        Ok(revoked)
    }
}
