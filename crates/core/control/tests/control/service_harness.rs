//! Services on nodes whose agents are played by the test.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use stowline_control::{Deploy, NewService};
use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::event::EventKind;
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::node::NodeHealth;
use stowline_model::observation::{Fault, Health, Stop, StopCode, TaskObservation, TaskReport, TaskStatus};
use stowline_model::record::LaunchedTask;
use stowline_model::resources::Mebibytes;
use stowline_model::service::{DeploymentState, Scheduling, Service, Settings, Template};
use stowline_model::spec::{ContainerSpec, HealthCheck, HealthCommand, TaskSpec};

use crate::world::{CLUSTER, Node, World, greeting};

/// Returns a template of one container with a health check. `revision` tells deployments apart.
pub(crate) fn template(revision: u32, memory: u32) -> Template {
    let check = HealthCheck {
        command: HealthCommand::Shell("true".into()),
        interval_seconds: 5,
        timeout_seconds: 2,
        retries: 1,
        start_period_seconds: 0,
    };
    let container = ContainerSpec {
        essential: true,
        memory: Some(Mebibytes(memory)),
        health_check: Some(check),
        ..ContainerSpec::default()
    };
    let spec =
        TaskSpec { family: "app".into(), revision, containers: vec![container], ..TaskSpec::default() };
    Template { spec: Arc::new(spec), ..Template::default() }
}

pub(crate) fn edited(mut template: Template, edit: impl FnOnce(&mut ContainerSpec)) -> Template {
    edit(&mut Arc::make_mut(&mut template.spec).containers[0]);
    template
}

pub(crate) fn settings(desired: u32, minimum_percent: u32, maximum_percent: u32) -> Settings {
    Settings { desired, minimum_percent, maximum_percent, ..Settings::default() }
}

pub(crate) struct ServiceHarness {
    world: World,
    /// Each node is kept by its name, with the link that it last had.
    pub(crate) nodes: BTreeMap<String, Node>,
}

impl Deref for ServiceHarness {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for ServiceHarness {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl ServiceHarness {
    /// A node's zone is the first letter of its name.
    pub(crate) fn new(nodes: &[&str]) -> Self {
        let mut lab = Self { world: World::new(), nodes: BTreeMap::new() };
        nodes.iter().for_each(|name| lab.join(name));
        lab
    }

    pub(crate) fn join(&mut self, name: &str) {
        let mut greeting = greeting(name);
        greeting.facts.attributes.insert(AVAILABILITY_ZONE.into(), Some(name[..1].into()));
        let node = self.world.greet(greeting).unwrap();
        self.nodes.insert(name.into(), node);
    }

    pub(crate) fn cut_off(&mut self, name: &str) {
        let node = self.nodes[name];
        self.world.control.disconnect(node.link, node.id, self.world.now);
    }

    pub(crate) fn drain(&mut self, name: &str, draining: bool) {
        self.world.control.set_draining(CLUSTER, self.nodes[name].id, draining).unwrap();
    }

    /// Ticks until nothing is due, as a server does, and commits.
    pub(crate) fn settle(&mut self) {
        for _ in 0..100 {
            if self.control.next_deadline().is_none_or(|at| at > self.now) {
                return drop(self.commit());
            }
            self.advance(0);
        }
        panic!("the scheduler never comes to rest");
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        self.advance(seconds);
        self.settle();
    }

    pub(crate) fn create(
        &mut self,
        name: &str,
        scheduling: Scheduling,
        settings: Settings,
        template: Template,
    ) {
        let (cluster, name) = (CLUSTER.into(), name.into());
        let new =
            NewService { cluster, name, scheduling, settings, template, tags: vec![], creation_digest: None };
        self.world.control.create_service(new, self.world.now).unwrap();
    }

    /// Adds the replica service `web`, running and steady at revision 1.
    pub(crate) fn with_web(mut self, settings: Settings, memory: u32) -> Self {
        self.create("web", Scheduling::Replica, settings, template(1, memory));
        self.converge();
        assert!(self.service("web").steady);
        self.events.clear();
        self
    }

    pub(crate) fn change(
        &mut self,
        name: &str,
        template: Option<Template>,
        edit: impl FnOnce(&mut Settings),
    ) {
        let mut settings = self.service(name).settings.clone();
        edit(&mut settings);
        let deploy = template.map_or(Deploy::No, Deploy::Forced);
        self.world.control.update_service(CLUSTER, name, settings, deploy, self.world.now).unwrap();
    }

    pub(crate) fn deploy(&mut self, name: &str, template: Template) {
        self.change(name, Some(template), |_| ());
        self.settle();
    }

    pub(crate) fn service(&self, name: &str) -> &Service {
        &self.control.service(CLUSTER, name).unwrap().record
    }

    /// Returns the primary deployment's revision and state.
    pub(crate) fn primary(&self, name: &str) -> (u32, DeploymentState) {
        let primary = &self.service(name).primary;
        (primary.template.spec.revision, primary.state)
    }

    /// Returns the service's tasks that have not ended, oldest first.
    pub(crate) fn tasks(&self, name: &str) -> Vec<&LaunchedTask> {
        self.control
            .service(CLUSTER, name)
            .unwrap()
            .tasks
            .iter()
            .map(|&id| self.control.task(id).unwrap())
            .collect()
    }

    pub(crate) fn wanted(&self, name: &str, revision: u32) -> Vec<TaskId> {
        let wanted = self.tasks(name).into_iter().filter(|live| live.task.stop.is_none());
        wanted.filter(|live| live.launch.spec.revision == revision).map(|live| live.task.id).collect()
    }

    /// Returns the nodes of the tasks that are meant to run, in order.
    pub(crate) fn layout(&self, name: &str) -> String {
        let name_of = |id: InstanceId| self.nodes.iter().find(|(_, node)| node.id == id).unwrap().0.as_str();
        let wanted = self.tasks(name).into_iter().filter(|live| live.task.stop.is_none());
        let mut names: Vec<_> = wanted.map(|live| name_of(live.task.instance)).collect();
        names.sort_unstable();
        names.join(" ")
    }

    pub(crate) fn count_events(&self, selects: impl Fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|(_, event)| selects(event)).count()
    }

    /// Returns whether the task's agent is connected, and so could say it.
    pub(crate) fn observe(&mut self, task: TaskId, status: TaskStatus, health: Health) -> bool {
        let exited = Stop { code: StopCode::EssentialContainerExited, reason: "exited".into() };
        let stop = (status > TaskStatus::Running).then_some(exited);
        self.tell_of(task, TaskObservation { status, health, stop, ..TaskObservation::default() })
    }

    pub(crate) fn tell_of(&mut self, task: TaskId, observation: TaskObservation) -> bool {
        let live = &self.control.task(task).unwrap().task;
        let (instance, sequence) = (live.instance, live.reported + 1);
        let Some(link) = self.control.any_instance(instance).and_then(|node| node.link()) else {
            return false;
        };
        self.world.control.report(
            link,
            instance,
            vec![TaskReport { task, sequence, observation }],
            self.world.now,
        );
        true
    }

    pub(crate) fn see(&mut self, task: TaskId, status: TaskStatus, health: Health) {
        assert!(self.observe(task, status, health));
        self.settle();
    }

    pub(crate) fn fail_to_start(&mut self, task: TaskId, fault: Option<Fault>) {
        let stop = Some(Stop { code: StopCode::TaskFailedToStart, reason: "no bridge".into() });
        assert!(self.tell_of(
            task,
            TaskObservation { status: TaskStatus::Stopped, stop, fault, ..Default::default() }
        ));
        self.settle();
    }

    pub(crate) fn report_health(&mut self, name: &str, health: NodeHealth) {
        let node = self.nodes[name];
        self.world.control.report_health(node.link, node.id, health, self.world.now);
        self.settle();
    }

    pub(crate) fn on(&self, name: &str, node: &str) -> Vec<TaskId> {
        let tasks = self.tasks(name).into_iter().filter(|live| live.task.instance == self.nodes[node].id);
        tasks.map(|live| live.task.id).collect()
    }

    /// Returns what a well-behaved task does next, if anything.
    pub(crate) fn proceed(&mut self, task: TaskId) -> bool {
        let live = &self.control.task(task).unwrap().task;
        match (live.stop.is_some() && live.signal_at.is_none(), live.observation.health) {
            (true, _) => self.observe(task, TaskStatus::Stopped, Health::Unknown),
            (false, Health::Unknown) => self.observe(task, TaskStatus::Running, Health::Healthy),
            (false, _) => false,
        }
    }

    pub(crate) fn live_tasks(&self) -> Vec<TaskId> {
        self.disk.tasks.keys().copied().filter(|&id| self.control.task(id).is_some()).collect()
    }

    /// Lets every task behave well until nothing more happens. No time passes.
    pub(crate) fn converge(&mut self) {
        self.converge_but_crash(|_| false);
    }

    /// Converges too, but tasks of the `bad` revisions stop before they have started.
    pub(crate) fn converge_but_crash(&mut self, bad: impl Fn(u32) -> bool) {
        let act = |lab: &mut Self, task| match lab.control.task(task).unwrap() {
            live if bad(live.launch.spec.revision) && live.task.running_at.is_none() => {
                lab.observe(task, TaskStatus::Stopped, Health::Unknown)
            }
            _ => lab.proceed(task),
        };
        for _ in 0..200 {
            self.settle();
            if self.live_tasks().into_iter().filter(|&task| act(self, task)).count() == 0 {
                return;
            }
        }
        panic!("the services never converge: {:#?}", &self.events[self.events.len() - 8..]);
    }
}
