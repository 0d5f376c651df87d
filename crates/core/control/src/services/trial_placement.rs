//! Trying placements out on the real fleet, and putting it back as it was.

use stowline_model::id::InstanceId;
use stowline_model::spec::TaskSpec;
use stowline_placement::{Placement, Request};

use super::reconciler::{MAX_LAUNCHES, ServiceReconciler};
use crate::capacity::Pool;

impl ServiceReconciler<'_> {
    /// Places tasks, and reserves their room.
    pub(super) fn place(&mut self, request: &Request, count: usize) -> Placement {
        let mut rng = self.control.rng.fork();
        self.fleet().place(request, count as u32, &mut rng)
    }

    /// Places tasks as [`ServiceReconciler::place`] does, but instances where the service's tasks have just failed come
    /// last.
    pub(super) fn place_avoiding_failures(
        &mut self,
        spec: &TaskSpec,
        request: &Request,
        count: usize,
    ) -> Placement {
        let mut suspect_nodes = self.control.suspect_nodes(&self.service.cluster, spec, self.now);
        suspect_nodes.extend(
            self.control.services.get(&self.service.key).into_iter().flat_map(|state| &state.failed_on),
        );
        self.control.place_avoiding(&self.service.cluster, request, count, &suspect_nodes)
    }

    pub(super) fn release_placement(&mut self, request: &Request, instances: &[InstanceId]) {
        instances
            .iter()
            .for_each(|&instance| self.fleet().release(instance, request.demand(), request.group()));
    }

    /// Returns where tasks would go. Nothing stays reserved.
    pub(super) fn simulate_placement(&mut self, request: &Request, count: usize) -> Placement {
        let placement = self.place(request, count);
        self.release_placement(request, &placement.instances);
        placement
    }

    /// Takes a task out of the fleet's accounts, or puts it back.
    pub(super) fn set_counted(&mut self, index: usize, counted: bool) {
        let (instance, launch) = (self.tasks[index].instance, self.tasks[index].launch.clone());
        if counted {
            self.fleet().reserve(instance, &launch.demand, &launch.group);
        } else {
            self.fleet().release(instance, &launch.demand, &launch.group);
        }
    }

    /// Stops as few of the candidates as will let `missing` tasks start, within the floor. A task whose
    /// end would not help is left running. Returns how many tasks will still find no instance.
    pub(super) fn make_room(&mut self, pool: &Pool, missing: usize, mut candidates: Vec<usize>) -> usize {
        let considered = missing.min(MAX_LAUNCHES);
        let with_room = if self.would_grow(pool) {
            considered
        } else {
            self.free_instances(&pool.request, considered, &mut candidates)
        };
        // Those that have an instance also need a place under the ceiling.
        let staying = self.count(|task| !task.stopping);
        let over = (staying + with_room).saturating_sub(self.service.settings.ceiling()).min(with_room);
        candidates.retain(|&index| !self.tasks[index].stopping);
        self.stop_some(candidates, over);
        if with_room < considered { missing - with_room } else { 0 }
    }

    /// Stops candidates until `considered` new tasks have an instance, and returns how many have one.
    pub(super) fn free_instances(
        &mut self,
        request: &Request,
        considered: usize,
        candidates: &mut [usize],
    ) -> usize {
        // Room that is already on its way comes first.
        let mut uncounted = self.select(|task| task.stopping);
        uncounted.iter().for_each(|&index| self.set_counted(index, false));
        let mut placed = self.place(request, considered).instances;

        let mut to_stop = Vec::new();
        let mut spare = self.spare_healthy();
        candidates.sort_by_key(|&index| (self.tasks[index].instance, self.tasks[index].condition));
        let mut neighbours: Vec<_> =
            candidates.chunk_by(|&a, &b| self.tasks[a].instance == self.tasks[b].instance).collect();
        neighbours.sort_by_key(|neighbours| self.tasks[neighbours[0]].condition);
        for neighbours in neighbours {
            // It may take the room of several old tasks to fit one new one.
            let mut tentative = Vec::new();
            let mut cost = 0;
            for &index in neighbours {
                cost += usize::from(self.tasks[index].is_healthy());
                if placed.len() == considered || cost > spare {
                    break;
                }
                self.set_counted(index, false);
                tentative.push(index);
                let instance = self.tasks[index].instance;
                while placed.len() < considered && self.fleet().place_on(instance, request).is_ok() {
                    placed.push(instance);
                    spare -= std::mem::take(&mut cost);
                    to_stop.append(&mut tentative);
                }
            }
            tentative.into_iter().for_each(|index| self.set_counted(index, true));
        }
        self.release_placement(request, &placed);
        uncounted.extend(&to_stop);
        uncounted.into_iter().for_each(|index| self.set_counted(index, true));
        to_stop.into_iter().for_each(|index| self.stop(index));
        placed.len()
    }
}
