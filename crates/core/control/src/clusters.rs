//! Clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::TaskStatus;
use stowline_model::options::ClusterOptions;
use stowline_model::record::{Cluster, RecordKey, Tag};
use stowline_model::service::{ServiceKey, ServiceStatus};
use stowline_model::time::Timestamp;
use stowline_placement::Fleet;

use crate::capacity::Queue;
use crate::error::{Limited, within};
use crate::failed_starts::FailedStart;
use crate::task_index::TaskIndex;
use crate::timers::Timer;
use crate::{Control, DELETED_RETENTION, Error, tags};

pub struct ClusterState {
    pub record: Cluster,
    /// These instances are active or draining.
    pub instances: BTreeSet<InstanceId>,
    pub fleet: Fleet,
    pub(crate) task_index: TaskIndex,
    /// The counts are the numbers of tasks in each status other than STOPPED.
    counts: [usize; 3],
    /// This many instances have a link.
    pub(crate) connected: usize,
    /// This many instances have a link and, if they have an engine, one that answers.
    pub(crate) supervised: usize,
    /// Each zone has this many instances. The instances without a zone count as one zone.
    pub(crate) zones: BTreeMap<Option<String>, usize>,
    /// These lost instances keep their service tasks, because too many were lost at once.
    pub(crate) spared_instances: BTreeSet<InstanceId>,
    /// These instances have stranded tasks, or have yet to say whether they do.
    pub(crate) with_stranded: BTreeSet<InstanceId>,
    /// The services include recently deleted ones.
    pub(crate) services: BTreeMap<String, ServiceKey>,
    /// `daemons` holds the services to look at again when an instance changes.
    pub(crate) daemons: BTreeSet<ServiceKey>,
    /// `waiting` holds the services to look at again when there may be more room.
    pub(crate) waiting: BTreeSet<ServiceKey>,
    /// These tasks appear in an endpoint feed.
    pub(crate) advertised: BTreeSet<TaskId>,
    /// The queues hold the PROVISIONING tasks, in the order in which they are placed.
    pub(crate) queues: Vec<Queue>,
    /// More PROVISIONING tasks may fit than the last step could place.
    pub(crate) placing: bool,
    /// `unattributed_failures` holds recent failed starts for which neither the node nor the task has been shown to be
    /// at fault.
    pub(crate) unattributed_failures: Vec<FailedStart>,
    /// Refused placements are counted for the cluster's [metrics](crate::ClusterMetrics).
    pub(crate) refusals: BTreeMap<&'static str, u64>,
}

impl ClusterState {
    pub(crate) fn new(record: Cluster) -> Self {
        Self {
            record,
            instances: BTreeSet::new(),
            fleet: Fleet::default(),
            task_index: TaskIndex::default(),
            counts: [0; 3],
            connected: 0,
            supervised: 0,
            zones: BTreeMap::new(),
            spared_instances: BTreeSet::new(),
            with_stranded: BTreeSet::new(),
            services: BTreeMap::new(),
            daemons: BTreeSet::new(),
            waiting: BTreeSet::new(),
            advertised: BTreeSet::new(),
            queues: Vec::new(),
            placing: false,
            unattributed_failures: Vec::new(),
            refusals: BTreeMap::new(),
        }
    }

    pub fn is_active(&self) -> bool {
        self.record.deleted_at.is_none()
    }

    pub fn count(&self, status: TaskStatus) -> usize {
        self.counts.get(status as usize).copied().unwrap_or(0)
    }

    /// A new task comes from `Stopped`, which is not counted.
    pub(crate) fn recount(&mut self, from: TaskStatus, to: TaskStatus) {
        if let Some(count) = self.counts.get_mut(from as usize) {
            *count -= 1;
        }
        if let Some(count) = self.counts.get_mut(to as usize) {
            *count += 1;
        }
    }
}

/// Checks the rule for the names of clusters and services.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

impl Control {
    pub fn cluster(&self, name: &str) -> Result<&ClusterState, Error> {
        self.any_cluster(name).filter(|cluster| cluster.is_active()).ok_or(Error::ClusterNotFound)
    }

    /// Finds a recently deleted cluster too.
    pub fn any_cluster(&self, name: &str) -> Option<&ClusterState> {
        self.clusters.get(name)
    }

    pub(crate) fn cluster_mut(&mut self, name: &str) -> Result<&mut ClusterState, Error> {
        self.clusters.get_mut(name).filter(|cluster| cluster.is_active()).ok_or(Error::ClusterNotFound)
    }

    /// Returns the names of the active clusters, in order.
    pub fn cluster_names(&self, after: Option<&str>) -> impl Iterator<Item = &str> {
        let clusters = self
            .clusters
            .range::<str, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        clusters.filter(|(_, cluster)| cluster.is_active()).map(|(name, _)| name.as_str())
    }

    /// Creates the cluster if it is missing, then adds the tags and replaces the options, if given.
    pub fn ensure_cluster(
        &mut self,
        name: &str,
        options: Option<ClusterOptions>,
        new_tags: Vec<Tag>,
    ) -> Result<(), Error> {
        if !is_name(name) {
            return Err(Error::ClusterName(name.to_owned()));
        }
        let existing = self.cluster(name).ok().map(|cluster| cluster.record.tags.as_slice());
        let tags = tags::merged(existing.unwrap_or_default(), new_tags)?;
        if existing.is_none() {
            within(Limited::Clusters, self.cluster_names(None).count() + 1, self.limits.max_clusters)?;
            self.add_cluster(name);
        }
        let record = &mut self.cluster_mut(name)?.record;
        record.tags = tags;
        if let Some(options) = options {
            record.options = options;
        }
        self.touch(RecordKey::Cluster(name.to_owned()));
        Ok(())
    }

    pub(crate) fn add_cluster(&mut self, name: &str) {
        let record = Cluster {
            name: name.to_owned(),
            options: ClusterOptions::default(),
            tags: Vec::new(),
            feed_tokens: Vec::new(),
            providers: Vec::new(),
            default_strategy: Vec::new(),
            deleted_at: None,
        };
        self.clusters.insert(name.to_owned(), ClusterState::new(record));
        self.refresh_potential_nodes(name);
        self.timers.cancel(&Timer::ForgetCluster(name.to_owned()));
        self.touch(RecordKey::Cluster(name.to_owned()));
    }

    /// Deletes a cluster with its join tokens, so that they cannot open a later cluster of the same name.
    pub fn delete_cluster(&mut self, name: &str, now: Timestamp) -> Result<(), Error> {
        if self.services(name, None).any(|service| !matches!(service.status, ServiceStatus::Inactive { .. }))
        {
            return Err(Error::ClusterHasServices);
        }
        let cluster = self.cluster_mut(name)?;
        if cluster.counts.iter().any(|&count| count > 0) {
            return Err(Error::ClusterHasTasks);
        }
        if !cluster.instances.is_empty() {
            return Err(Error::ClusterHasInstances);
        }
        self.check_groups_at_rest(name)?;
        let cluster = self.cluster_mut(name)?;
        cluster.record.deleted_at = Some(now);
        cluster.record.tags.clear();
        self.touch(RecordKey::Cluster(name.to_owned()));
        self.timers.set(Timer::ForgetCluster(name.to_owned()), now + DELETED_RETENTION);
        self.revoke_tokens_of(name);
        Ok(())
    }
}
