//! Finds a cluster's live tasks by what they were launched with.
//!
//! The tasks of one launch have neighbouring ids and the same labels, so the index has an entry for
//! each launch and none for each task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowline_model::id::TaskId;
use stowline_model::record::{Launch, LaunchedTask, TaskFilter};

const LABELS: usize = 4;

fn labels_of(launch: &Launch) -> [Option<&String>; LABELS] {
    [Some(&launch.spec.family), Some(&launch.group), launch.started_by.as_ref(), Some(&launch.launch_type)]
}

fn labels_asked(filter: &TaskFilter) -> [Option<&String>; LABELS] {
    [&filter.family, &filter.group, &filter.started_by, &filter.launch_type].map(Option::as_ref)
}

pub(crate) fn selects(filter: &TaskFilter, launch: &Launch) -> bool {
    let mut pairs = labels_asked(filter).into_iter().zip(labels_of(launch));
    launch.cluster == filter.cluster && pairs.all(|(asked, has)| asked.is_none() || asked == has)
}

struct Entry {
    launch: Arc<Launch>,
    live: usize,
}

/// A launch is known by the first of its tasks that was added, which may have ended since.
#[derive(Default)]
pub(crate) struct TaskIndex {
    launches: BTreeMap<TaskId, Entry>,
    labelled: [BTreeMap<String, BTreeSet<TaskId>>; LABELS],
}

impl TaskIndex {
    /// Tasks must come in the order of their ids.
    pub(crate) fn add(&mut self, LaunchedTask { task, launch }: &LaunchedTask) {
        if let Some(mut last) =
            self.launches.last_entry().filter(|entry| entry.get().launch.key == launch.key)
        {
            last.get_mut().live += 1;
            return;
        }
        self.launches.insert(task.id, Entry { launch: Arc::clone(launch), live: 1 });
        for (index, label) in self.labelled.iter_mut().zip(labels_of(launch)) {
            label.inspect(|&label| _ = index.entry(label.clone()).or_default().insert(task.id));
        }
    }

    pub(crate) fn remove(&mut self, id: TaskId) {
        let Some((&first, entry)) = self.launches.range_mut(..=id).next_back() else { return };
        entry.live -= 1;
        if entry.live > 0 {
            return;
        }
        for (index, label) in self.labelled.iter_mut().zip(labels_of(&entry.launch)) {
            let Some((label, launches)) = label.and_then(|name| Some((name, index.get_mut(name)?))) else {
                continue;
            };
            launches.remove(&first);
            if launches.is_empty() {
                index.remove(label);
            }
        }
        self.launches.remove(&first);
    }

    /// Returns the launches that the filter selects and that may have a task past `after`, oldest first: the key of
    /// each, and an id that none of its live tasks comes before.
    pub(crate) fn find<'a>(
        &'a self,
        filter: &'a TaskFilter,
        after: Option<TaskId>,
    ) -> impl Iterator<Item = (u64, TaskId)> + 'a {
        static NONE: BTreeSet<TaskId> = BTreeSet::new();
        let straddling = after.and_then(|after| self.launches.range(..=after).next_back());
        let from = straddling.map_or(TaskId::new(0, 0), |(&first, _)| first);
        let asked = self.labelled.iter().zip(labels_asked(filter));
        let lists = asked.filter_map(|(index, label)| Some(index.get(label?).unwrap_or(&NONE)));
        let candidates: Box<dyn Iterator<Item = (&TaskId, &Entry)>> =
            match lists.min_by_key(|list| list.len()) {
                Some(shortest) => {
                    Box::new(shortest.range(from..).filter_map(|id| self.launches.get_key_value(id)))
                }
                None => Box::new(self.launches.range(from..)),
            };
        candidates
            .filter(|(_, entry)| selects(filter, &entry.launch))
            .map(|(&first, entry)| (entry.launch.key, first))
    }
}
