//! Trying placements out on the real fleet, and putting it back as it was.

use stowline_model::id::InstanceId;
use stowline_model::spec::TaskSpec;
use stowline_placement::{Placement, Request};

use super::pass::{MAX_LAUNCHES, Pass};
use crate::capacity::Pool;

impl Pass<'_> {
    /// Reserves what it places.
    pub(super) fn place(&mut self, request: &Request, count: usize) -> Placement {
        let mut rng = self.control.rng.fork();
        self.fleet().place(request, count as u32, &mut rng)
    }

    /// As [`Pass::place`], but instances where its tasks have just failed come last.
    pub(super) fn place_warily(&mut self, spec: &TaskSpec, request: &Request, count: usize) -> Placement {
        let mut suspects = self.control.suspects(&self.service.cluster, spec, self.now);
        suspects
            .extend(self.control.services.get(&self.service.key).into_iter().flat_map(|it| &it.failed_on));
        self.control.place_avoiding(&self.service.cluster, request, count, &suspects)
    }

    pub(super) fn unplace(&mut self, request: &Request, instances: &[InstanceId]) {
        instances
            .iter()
            .for_each(|&instance| self.fleet().release(instance, request.demand(), request.group()));
    }

    /// Where tasks would go. Nothing stays reserved.
    pub(super) fn suppose(&mut self, request: &Request, count: usize) -> Placement {
        let placement = self.place(request, count);
        self.unplace(request, &placement.instances);
        placement
    }

    /// Takes a member out of the fleet's accounts, or puts it back.
    pub(super) fn set_counted(&mut self, index: usize, counted: bool) {
        let (instance, launch) = (self.members[index].instance, self.members[index].launch.clone());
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
        let housed = if self.would_grow(pool) {
            considered
        } else {
            self.vacate(&pool.request, considered, &mut candidates)
        };
        // Those that have an instance also need a place under the ceiling.
        let staying = self.count(|member| !member.stopping);
        let over = (staying + housed).saturating_sub(self.service.settings.ceiling()).min(housed);
        candidates.retain(|&index| !self.members[index].stopping);
        self.stop_some(candidates, over);
        if housed < considered { missing - housed } else { 0 }
    }

    /// The part of [`Pass::make_room`] that frees instances. Returns for how many tasks it has.
    pub(super) fn vacate(&mut self, request: &Request, considered: usize, candidates: &mut [usize]) -> usize {
        // Room that is already on its way comes first.
        let mut lifted = self.select(|member| member.stopping);
        lifted.iter().for_each(|&index| self.set_counted(index, false));
        let mut placed = self.place(request, considered).instances;

        let mut victims = Vec::new();
        let mut spare = self.spare_healthy();
        candidates.sort_by_key(|&index| (self.members[index].instance, self.members[index].fitness));
        let mut neighbours: Vec<_> =
            candidates.chunk_by(|&a, &b| self.members[a].instance == self.members[b].instance).collect();
        neighbours.sort_by_key(|neighbours| self.members[neighbours[0]].fitness);
        for neighbours in neighbours {
            // It may take the room of several old tasks to fit one new one.
            let mut tentative = Vec::new();
            let mut cost = 0;
            for &index in neighbours {
                cost += usize::from(self.members[index].is_healthy());
                if placed.len() == considered || cost > spare {
                    break;
                }
                self.set_counted(index, false);
                tentative.push(index);
                let instance = self.members[index].instance;
                while placed.len() < considered && self.fleet().place_on(instance, request).is_ok() {
                    placed.push(instance);
                    spare -= std::mem::take(&mut cost);
                    victims.append(&mut tentative);
                }
            }
            tentative.into_iter().for_each(|index| self.set_counted(index, true));
        }
        self.unplace(request, &placed);
        lifted.extend(&victims);
        lifted.into_iter().for_each(|index| self.set_counted(index, true));
        victims.into_iter().for_each(|index| self.stop(index));
        placed.len()
    }
}
