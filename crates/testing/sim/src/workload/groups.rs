//! What clients ask of node groups. Each has a capacity provider of the same name.

use stowline_control::{DEFAULT_CLUSTER, Error, GroupRemoval};
use stowline_model::capacity::SealedSettings;
use stowline_model::capacity::{self, CapacityProvider, GroupSpec, ManagedScaling, ProviderShare};
use stowline_model::platform::OsType;

use super::{Client, Outcome};
use crate::blueprint::{Blueprint, Shape};
use crate::cloud::Group;
use crate::judge::{self, Claim};
use crate::scene::trace;

impl Client<'_> {
    /// Creates a Linux group and perhaps a second one, which is mostly Windows.
    pub(super) fn create_groups(&mut self) -> Result<(), Error> {
        self.scene.cloud.forgets_tokens = self.scene.rng.bool();
        for index in 0..self.scene.rng.u32(1..=2) {
            let (scene, name) = (&mut *self.scene, format!("g{index}"));
            let os = if index == 0 || scene.one_in(4) { OsType::Linux } else { OsType::Windows };
            let group = Group {
                name: name.clone(),
                shape: Shape { os, ..Shape::new(scene) },
                join_seconds: scene.pick(&[90, 180]),
                idle_seconds: scene.pick(&[0, 20, 60]),
                wait_seconds: scene.pick(&[100, 400]),
                protects_busy_nodes: scene.one_in(4),
            };
            let scaling = ManagedScaling {
                target_capacity: scene.pick(&[100, 100, 70]),
                minimum_step: scene.pick(&[1, 1, 2]),
                maximum_step: scene.pick(&[2, 10_000]),
                warm_up_seconds: scene.pick(&[0, 60]),
            };
            trace!(scene, "client creates {group:?} with {scaling:?}");
            self.control.create_provider(CapacityProvider {
                name: name.clone(),
                group: name.clone(),
                scaling_enabled: true,
                scaling,
                protects_busy_nodes: group.protects_busy_nodes,
                ..CapacityProvider::default()
            })?;
            scene.cloud.groups.push(group);
            self.put_group(&name)?;
        }
        self.control.put_cluster_providers(DEFAULT_CLUSTER, self.group_names(), Vec::new())
    }

    pub(super) fn group_names(&self) -> Vec<String> {
        self.scene.cloud.groups.iter().map(|group| group.name.clone()).collect()
    }

    fn put_group(&mut self, name: &str) -> Result<Vec<Claim>, Error> {
        let (minimum, maximum) = (self.scene.pick(&[0, 0, 1]), self.scene.rng.u32(1..=5));
        let bootstrap =
            SealedSettings { sealed: self.scene.pick(&["one", "another"]).into(), ..Default::default() };
        trace!(self.scene, "client gives {name} {minimum} to {maximum} machines, and {bootstrap:?}");
        let &Group { shape, join_seconds, idle_seconds, wait_seconds, .. } = self.scene.cloud.group(name);
        let facts = shape.facts(String::new());
        let spec = GroupSpec {
            name: name.to_owned(),
            cluster: DEFAULT_CLUSTER.to_owned(),
            shape: capacity::NodeShape { capacity: facts.capacity, attributes: facts.attributes },
            minimum,
            maximum,
            join_seconds,
            idle_seconds,
            wait_seconds,
            bootstrap,
            ..GroupSpec::default()
        };
        if minimum > 0 {
            judge::needs_group(self.scene, name);
        }
        self.control
            .put_group(spec, None, self.now)
            .map(|()| vec![Claim::Bounded(name.to_owned(), Some(maximum))])
    }

    pub(super) fn change_group(&mut self) -> Outcome {
        let name = self.scene.pick_any(self.group_names())?;
        Some(match self.scene.rng.u32(..6) {
            0..3 => {
                let desired = self.scene.rng.u32(0..=3);
                trace!(self.scene, "client scales {name} to {desired}");
                judge::needs_group(self.scene, &name);
                self.control.scale_group(&name, desired, self.now).map(|()| Vec::new())
            }
            3..5 => self.put_group(&name),
            _ => {
                let how = self.scene.pick(&[GroupRemoval::IfIdle, GroupRemoval::StopTasks]);
                self.delete_group(name, how)?
            }
        })
    }

    pub(super) fn delete_group(&mut self, name: String, how: GroupRemoval) -> Outcome {
        trace!(self.scene, "client deletes {name}: {how:?}");
        let nodes =
            self.control.machines(&name).filter_map(|machine| self.control.any_instance(machine.instance?));
        let tasks = Vec::from_iter(nodes.flat_map(|node| &node.tasks).copied());
        Some(self.control.delete_group(&name, how, self.now).map(|()| {
            self.scene.judge.unwanted.extend(tasks);
            vec![Claim::Bounded(name, None)]
        }))
    }

    /// Picks the providers for a new task's strategy: none, one or both.
    pub(super) fn any_providers(&mut self) -> Vec<String> {
        let mut names = self.group_names();
        names.retain(|_| !self.scene.one_in(3));
        names
    }

    pub(super) fn strategy(&mut self, blueprint: &Blueprint) -> Vec<ProviderShare> {
        let share = |(index, name): (usize, &String)| ProviderShare {
            provider: name.clone(),
            base: (index == 0).then(|| self.scene.pick(&[0, 0, 2])),
            weight: Some(self.scene.rng.u32(1..=3)),
        };
        blueprint.providers.iter().enumerate().map(share).collect()
    }
}
