//! Task definitions and machines made up from the seed. Each is kept twice: as the product takes it,
//! and in plain terms that the judge can use without the product's help.

use std::rc::Rc;
use std::sync::Arc;

use stowline_model::attribute::capability::HANDOVER;
use stowline_model::attribute::{AVAILABILITY_ZONE, OS_FAMILY, OS_TYPE};
use stowline_model::node::NodeFacts;
use stowline_model::platform::{LINUX_FAMILY, OsType};
use stowline_model::resources::{Capacity, CpuUnits, Mebibytes, PortRange, Protocol};
use stowline_model::rules::{Rules, Strategy};
use stowline_model::spec::{
    Condition, ContainerSpec, Dependency, HealthCheck, HealthCommand, Mount, Namespace, NetworkMode,
    PortMapping, RestartPolicy, TaskSpec, Volume, VolumeDriver, VolumeSource,
};
use stowline_model::stateful::Storage;

use crate::scene::{SECOND, Scene};

pub(crate) const RACK: &str = "rack";
pub(crate) const RACKS: [&str; 2] = ["r1", "r2"];
const WINDOWS_FAMILY: &str = "WINDOWS_SERVER_2022_CORE";

const fn family(os: OsType) -> &'static str {
    match os {
        OsType::Linux => LINUX_FAMILY,
        OsType::Windows => WINDOWS_FAMILY,
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) os: OsType,
    pub(crate) cpu: u32,
    pub(crate) memory: u32,
    pub(crate) zone: &'static str,
    /// The rack that the agent advertises. The API can change what the server goes by.
    pub(crate) rack: &'static str,
    /// The node's agent is new enough to hold a task back until those that it replaces have stopped.
    pub(crate) hands_over: bool,
}

impl Shape {
    pub(crate) fn new(scene: &mut Scene) -> Self {
        Self {
            os: if scene.one_in(4) { OsType::Windows } else { OsType::Linux },
            cpu: scene.pick(&[1024, 2048, 4096]),
            memory: scene.pick(&[1024, 2048, 4096]),
            zone: scene.pick(&["a", "b", "c"]),
            rack: scene.pick(&RACKS),
            hands_over: !scene.one_in(4),
        }
    }

    pub(crate) fn facts(&self, host_name: String) -> NodeFacts {
        let Self { os, cpu, memory, zone, rack, hands_over } = *self;
        let attributes =
            [(OS_TYPE, os.as_str()), (OS_FAMILY, family(os)), (AVAILABILITY_ZONE, zone), (RACK, rack)];
        let attributes = attributes.map(|(name, value)| (name.to_owned(), Some(value.to_owned())));
        let (cpu, memory) = (CpuUnits(cpu), Mebibytes(memory));
        NodeFacts {
            host_name,
            capacity: Capacity { cpu, memory, dynamic_ports: 1000, ..Capacity::default() },
            attributes: attributes
                .into_iter()
                .chain(hands_over.then(|| (HANDOVER.to_owned(), None)))
                .collect(),
            ..NodeFacts::default()
        }
    }
}

/// The behaviour of a container when nothing goes wrong.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Program {
    /// The run time and the exit code of a container that ends by itself.
    pub(crate) job: Option<(u64, i32)>,
    pub(crate) healthy_after: u64,
    /// The time that the container takes to obey the stop signal, if it does.
    pub(crate) stops_in: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Blueprint {
    pub(crate) spec: Arc<TaskSpec>,
    pub(crate) rules: Rules,
    pub(crate) programs: Vec<Program>,
    /// Each edge has the waiter, the dependency and the condition.
    pub(crate) edges: Vec<(usize, usize, Condition)>,
    pub(crate) cpu: u32,
    pub(crate) memory: u32,
    /// The host port that the last container publishes.
    pub(crate) port: Option<u16>,
    pub(crate) os: Option<OsType>,
    pub(crate) rack: Option<&'static str>,
    /// The providers in the task's capacity provider strategy.
    pub(crate) providers: Vec<String>,
    /// Until the faults end, the containers are likely to fail.
    pub(crate) is_bad: bool,
    /// The place of the volume that the containers write to.
    pub(crate) storage: Option<Storage>,
}

pub(crate) fn strategies(scene: &mut Scene) -> Vec<Strategy> {
    let choices =
        [Strategy::Random, Strategy::SpreadInstances, Strategy::BinpackCpu, Strategy::BinpackMemory];
    if scene.rng.bool() { Vec::new() } else { vec![scene.pick(&choices)] }
}

fn container(scene: &mut Scene, index: usize, is_job: bool, essential: bool) -> (ContainerSpec, Program) {
    let code = if essential && scene.one_in(4) { 3 } else { 0 };
    let program = Program {
        job: is_job.then(|| (scene.span(10, 30 * SECOND), code)),
        healthy_after: scene.span(10, 15 * SECOND),
        stops_in: (!scene.one_in(4)).then(|| scene.span(5, 8 * SECOND)),
    };
    let health_check = (!is_job && scene.rng.bool()).then(|| HealthCheck {
        command: HealthCommand::Shell("check".to_owned()),
        interval_seconds: 20,
        timeout_seconds: 5,
        retries: scene.rng.u32(1..=3),
        start_period_seconds: 20,
    });
    // The code with which it ends when all is well is not restarted, or it would never end.
    let restart_policy = scene.one_in(4).then(|| RestartPolicy {
        ignored_exit_codes: vec![0, 3],
        attempt_period_seconds: scene.rng.u32(1..=10),
    });
    let spec = ContainerSpec {
        name: format!("c{index}"),
        image: "image".to_owned(),
        follows_tag: scene.one_in(10),
        essential,
        cpu: CpuUnits(scene.pick(&[0, 64, 128, 256, 512])),
        memory: Some(Mebibytes(scene.pick(&[64, 128, 256, 512]))),
        start_timeout_seconds: scene.one_in(3).then_some(90),
        stop_timeout_seconds: scene.one_in(2).then(|| scene.rng.u32(2..=20)),
        health_check,
        restart_policy,
        secrets: scene.one_in(8).then(|| ("KEY".to_owned(), "key".to_owned())).into_iter().collect(),
        ..ContainerSpec::default()
    };
    (spec, program)
}

/// Each container may wait for those before it, on a condition that can hold.
fn edges(
    scene: &mut Scene,
    containers: &[ContainerSpec],
    programs: &[Program],
) -> Vec<(usize, usize, Condition)> {
    let mut edges = Vec::new();
    for waiter in 0..containers.len() {
        for dependency in 0..waiter {
            let conditions: &[Condition] = if programs[dependency].job.is_some() {
                &[Condition::Start, Condition::Complete, Condition::Success]
            } else if containers[dependency].health_check.is_some() {
                &[Condition::Start, Condition::Healthy, Condition::Healthy]
            } else {
                &[Condition::Start]
            };
            if !scene.one_in(3) {
                edges.push((waiter, dependency, scene.pick(conditions)));
            }
        }
    }
    edges
}

fn volume(scene: &mut Scene, storage: Storage) -> Volume {
    let mut driver = VolumeDriver::default();
    driver.options.extend((storage == Storage::Network).then(|| ("type".to_owned(), "nfs".to_owned())));
    let source = if storage == Storage::Node && scene.rng.bool() {
        VolumeSource::HostPath("/srv/data".to_owned())
    } else {
        VolumeSource::Shared { driver, autoprovision: true }
    };
    Volume { name: "data".to_owned(), source }
}

impl Blueprint {
    /// Makes a blueprint and adds it to the scene. Its tasks end by themselves if it `finishes`.
    pub(crate) fn add(
        scene: &mut Scene,
        finishes: bool,
        providers: Vec<String>,
        storage: Option<Storage>,
    ) -> Rc<Self> {
        let last = scene.pick(&[0, 0, 1, 1, 2, 3]);
        let (mut containers, programs): (Vec<_>, Vec<_>) = (0..=last)
            .map(|index| {
                let is_job = if index == last { finishes } else { scene.rng.bool() };
                let essential = index == last || (!is_job && scene.rng.bool());
                container(scene, index, is_job, essential)
            })
            .unzip();
        let edges = edges(scene, &containers, &programs);
        for &(waiter, dependency, condition) in &edges {
            containers[waiter].depends_on.push(Dependency { container: format!("c{dependency}"), condition });
        }
        let port = scene.one_in(3).then(|| scene.pick(&[80, 443]));
        let mapping = PortMapping { container: PortRange::single(80), host: port, protocol: Protocol::Tcp };
        containers[last].ports.push(mapping);
        if scene.one_in(4) {
            containers[last].advertised = true;
        }

        let volumes = Vec::from_iter(storage.map(|storage| volume(scene, storage)));
        for container in &mut containers {
            let mount = |volume: &Volume| Mount {
                volume: volume.name.clone(),
                path: "/data".to_owned(),
                read_only: false,
            };
            container.mounts.extend(volumes.iter().map(mount));
        }

        let os = scene.pick(&[None, None, None, Some(OsType::Linux), Some(OsType::Windows)]);
        let rack = scene.one_in(4).then(|| scene.pick(&RACKS));
        let mut rules = Rules::default();
        rules.member_of.extend(rack.map(|rack| format!("attribute:{RACK} == {rack}")));
        match os {
            Some(os) if scene.rng.bool() => rules.os_family = Some(family(os).to_owned()),
            Some(os) => rules.member_of.push(format!("attribute:{OS_TYPE} == {}", os.as_str())),
            None => {}
        }
        let cpu = containers.iter().map(|container| container.cpu.0).sum();
        let memory = containers.iter().filter_map(|container| container.memory).map(|memory| memory.0).sum();
        let family = format!("f{}", scene.blueprints.len());
        let mut spec = TaskSpec { family, revision: 1, containers, volumes, ..TaskSpec::default() };
        // Both of these need a pause container. An `awsvpc` task cannot name a host port.
        match (scene.one_in(4), port) {
            (true, None) => spec.network_mode = NetworkMode::Awsvpc,
            (true, Some(_)) => spec.pid_mode = Namespace::Task,
            (false, _) => {}
        }
        let spec = Arc::new(spec);
        let is_bad = scene.one_in(5);
        let blueprint = Rc::new(Self {
            spec,
            rules,
            programs,
            edges,
            cpu,
            memory,
            port,
            os,
            rack,
            providers,
            is_bad,
            storage,
        });
        scene.blueprints.push(Rc::clone(&blueprint));
        blueprint
    }

    /// Returns whether a new machine of this shape meets the task's constraints.
    pub(crate) fn suits(&self, shape: Shape) -> bool {
        self.os.is_none_or(|os| os == shape.os) && self.rack.is_none_or(|rack| rack == shape.rack)
    }

    pub(crate) fn describe(&self) -> String {
        let Self { spec, cpu, memory, port, os, rack, edges, providers, is_bad, storage, .. } = self;
        let containers = spec.containers.iter().zip(&self.programs).map(|(container, program)| {
            let traits = [
                (container.essential, " essential"),
                (program.job.is_some(), " job"),
                (container.health_check.is_some(), " checked"),
                (container.restart_policy.is_some(), " restarts"),
            ];
            traits
                .iter()
                .filter(|feature| feature.0)
                .fold(container.name.clone(), |text, feature| text + feature.1)
        });
        format!(
            "{} (cpu {cpu}, memory {memory}, port {port:?}, os {os:?}, rack {rack:?}, on {providers:?}, bad {is_bad}, data {storage:?}; {}; {edges:?})",
            spec.family,
            containers.collect::<Vec<_>>().join(", ")
        )
    }
}
