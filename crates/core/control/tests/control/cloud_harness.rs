//! Node groups whose driver and machines are played by the test.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use stowline_control::{AgentHello, DriverJob, LaunchRequest, Launched, ListedMachine};
use stowline_model::attribute::{OS_FAMILY, OS_TYPE};
use stowline_model::capacity::{
    CapacityProvider, GroupSpec, MachineState, ManagedScaling, NodeShape, ProviderShare, SealedSettings,
};
use stowline_model::id::TaskId;
use stowline_model::record::Task;
use stowline_model::service::{Scheduling, Settings, Template};
use stowline_placement::Request;

use crate::service_harness::{ServiceHarness, settings, template};
use crate::world::{CLUSTER, greeting};

pub(crate) const WINDOWS: &str = "WINDOWS_SERVER_2022_CORE";
pub(crate) const IDLE: u64 = 300;
pub(crate) const JOIN: u64 = 900;

/// Returns a group of up to ten nodes of 4,096 MiB.
pub(crate) fn group(name: &str) -> GroupSpec {
    let facts = greeting(name).facts;
    let shape = NodeShape { capacity: facts.capacity, attributes: facts.attributes };
    GroupSpec { name: name.into(), cluster: CLUSTER.into(), shape, maximum: 10, ..GroupSpec::default() }
}

pub(crate) fn windows_group(name: &str) -> GroupSpec {
    let mut spec = group(name);
    let platform = [(OS_TYPE, "windows"), (OS_FAMILY, WINDOWS)];
    spec.shape.attributes.extend(platform.map(|(name, value)| (name.into(), Some(value.into()))));
    spec
}

pub(crate) fn share(provider: &str, base: u32, weight: u32) -> ProviderShare {
    ProviderShare { provider: provider.into(), base: Some(base), weight: Some(weight) }
}

/// Returns a task for the provider `rack`.
pub(crate) fn task(memory: u32) -> Template {
    Template { strategy: vec![share("rack", 0, 1)], ..template(1, memory) }
}

pub(crate) struct Host {
    pub(crate) group: String,
    pub(crate) client_token: String,
    pub(crate) greeting: AgentHello,
    pub(crate) stopped: Option<String>,
}

pub(crate) struct CloudHarness {
    lab: ServiceHarness,
    /// `hosts` holds the machines that exist, by id.
    pub(crate) hosts: BTreeMap<String, Host>,
    pub(crate) made: usize,
    pub(crate) tries: usize,
    /// `fault` is what every call of the driver fails with.
    pub(crate) fault: Option<&'static str>,
    /// `wrong_settings` is the driver's settings with which every call fails.
    pub(crate) wrong_settings: Option<SealedSettings>,
}

impl Deref for CloudHarness {
    type Target = ServiceHarness;

    fn deref(&self) -> &ServiceHarness {
        &self.lab
    }
}

impl DerefMut for CloudHarness {
    fn deref_mut(&mut self) -> &mut ServiceHarness {
        &mut self.lab
    }
}

impl CloudHarness {
    pub(crate) fn empty() -> Self {
        Self {
            lab: ServiceHarness::new(&[]),
            hosts: BTreeMap::new(),
            made: 0,
            tries: 0,
            fault: None,
            wrong_settings: None,
        }
    }

    /// Each group has a provider of the same name.
    pub(crate) fn managed(groups: impl IntoIterator<Item = GroupSpec>, scaling: ManagedScaling) -> Self {
        let mut cloud = Self::empty();
        for spec in groups {
            cloud.provide(&spec.name, Some(scaling));
            cloud.put(spec, None);
        }
        cloud
    }

    pub(crate) fn rack() -> Self {
        Self::managed([group("rack")], ManagedScaling::default())
    }

    pub(crate) fn put(&mut self, spec: GroupSpec, desired: Option<u32>) {
        let now = self.now;
        self.control.put_group(spec, desired, now).unwrap();
    }

    pub(crate) fn scale(&mut self, desired: u32) {
        let now = self.now;
        self.control.scale_group("rack", desired, now).unwrap();
    }

    pub(crate) fn provide(&mut self, name: &str, scaling: Option<ManagedScaling>) {
        let provider = CapacityProvider {
            name: name.into(),
            group: name.into(),
            scaling_enabled: scaling.is_some(),
            scaling: scaling.unwrap_or_default(),
            ..CapacityProvider::default()
        };
        self.control.create_provider(provider).unwrap();
        let mut providers = self.control.cluster(CLUSTER).unwrap().record.providers.clone();
        providers.push(name.into());
        self.control.put_cluster_providers(CLUSTER, providers, vec![]).unwrap();
    }

    pub(crate) fn request(&mut self, template: &Template, count: u32) -> Launched {
        let request = LaunchRequest {
            cluster: CLUSTER.into(),
            placement: Request::new(template.spec.demand(), "group", &template.rules).unwrap(),
            spec: template.spec.clone(),
            group: "group".into(),
            started_by: None,
            launch_type: "EC2".into(),
            strategy: template.strategy.clone(),
            tags: vec![],
            options: Default::default(),
        };
        let now = self.now;
        self.control.run_tasks(request, count, now).unwrap()
    }

    pub(crate) fn start(&mut self, template: &Template, count: u32) -> Vec<TaskId> {
        let Launched { tasks, failures } = self.request(template, count);
        assert_eq!((tasks.len(), failures), (count as usize, vec![]));
        tasks.iter().map(|launched| launched.task.id).collect()
    }

    pub(crate) fn serve(&mut self, name: &str, desired: u32, template: Template) {
        self.serve_with(name, settings(desired, 100, 200), template);
    }

    pub(crate) fn serve_with(&mut self, name: &str, settings: Settings, template: Template) {
        self.create(name, Scheduling::Replica, settings, template);
    }

    /// Returns the jobs that are due, once they are durable.
    pub(crate) fn jobs(&mut self) -> Vec<DriverJob> {
        self.settle();
        let now = self.now;
        let jobs = self.control.take_driver_jobs(now);
        self.commit();
        jobs
    }

    /// Does a job, and returns the id of the machine that it launched. The server is not told.
    pub(crate) fn perform(&mut self, job: &DriverJob) -> Result<String, String> {
        let settings = match job {
            DriverJob::Launch { machine, .. } | DriverJob::Terminate { machine, .. } => &machine.driver,
            DriverJob::List(listing) => &listing.driver,
        };
        let refusal = (self.wrong_settings.as_ref() == Some(settings)).then_some("wrong settings");
        let fault = self.fault.or(refusal).map_or(Ok(()), |fault| Err(fault.to_owned()));
        match job {
            DriverJob::Launch { machine, group } => {
                self.tries += 1;
                let token = format!("token{}", self.tries);
                self.control.add_launch_token(machine, token.clone()).unwrap();
                self.commit();
                fault?;
                if let Some((id, _)) =
                    self.hosts.iter().find(|(_, host)| host.client_token == machine.client_token)
                {
                    return Ok(id.clone());
                }
                self.made += 1;
                let id = format!("m{:02}", self.made);
                let mut greeting = AgentHello { token_digest: Some(token), ..greeting(&id) };
                greeting.facts.capacity = group.shape.capacity.clone();
                greeting.facts.attributes = group.shape.attributes.clone();
                let (group, client_token) = (group.name.clone(), machine.client_token.clone());
                self.hosts.insert(id.clone(), Host { group, client_token, greeting, stopped: None });
                Ok(id)
            }
            DriverJob::Terminate { provider_id, .. } => {
                fault?;
                self.hosts.remove(provider_id);
                self.nodes.remove(provider_id);
                Ok(String::new())
            }
            DriverJob::List(_) => fault.map(|()| String::new()),
        }
    }

    /// Does and answers jobs until there are none. No machine boots.
    pub(crate) fn drive(&mut self) {
        for _ in 0..100 {
            let mut jobs = self.jobs();
            jobs.sort_by_key(|job| matches!(job, DriverJob::List(_)));
            if jobs.is_empty() {
                return;
            }
            for job in jobs {
                let (outcome, now) = (self.perform(&job), self.now);
                match job {
                    DriverJob::Launch { machine, .. } => {
                        self.control.machine_launched(&machine, outcome, now)
                    }
                    DriverJob::Terminate { machine, .. } => {
                        self.control.machine_terminated(&machine, outcome.map(drop), now);
                    }
                    DriverJob::List(listing) => {
                        let hosts = self.hosts.iter().filter(|(_, host)| host.group == listing.group);
                        let listed = Vec::from_iter(hosts.map(|(id, host)| ListedMachine {
                            provider_id: id.clone(),
                            client_token: host.client_token.clone(),
                            stopped: host.stopped.clone(),
                        }));
                        self.control.machines_listed(&listing, outcome.map(|_| listed), now);
                    }
                }
            }
        }
        panic!("the jobs never end");
    }

    pub(crate) fn boot(&mut self, id: &str) {
        let greeting = self.hosts[id].greeting.clone();
        let node = self.greet(greeting).unwrap();
        self.nodes.insert(id.into(), node);
    }

    /// Lets drivers, machines and tasks all behave well until nothing more happens. No time passes.
    pub(crate) fn run_on(&mut self) {
        for _ in 0..100 {
            self.converge();
            self.drive();
            let Some(id) = self.hosts.keys().find(|id| !self.nodes.contains_key(*id)).cloned() else {
                return;
            };
            self.boot(&id);
        }
        panic!("the machines never end");
    }

    /// Lets time pass, during which only the driver works.
    pub(crate) fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.advance(1);
            self.drive();
        }
    }

    /// Restarts the server. Its nodes come straight back.
    pub(crate) fn reload(&mut self) {
        self.restart();
        Vec::from_iter(self.nodes.keys().cloned()).iter().for_each(|id| self.boot(id));
    }

    pub(crate) fn size(&self, group: &str) -> usize {
        self.hosts.values().filter(|host| host.group == group).count()
    }

    pub(crate) fn states(&self) -> Vec<MachineState> {
        self.control.machines("rack").map(|machine| machine.state).collect()
    }

    pub(crate) fn stored(&self, id: TaskId) -> &Task {
        &self.disk.tasks[&id]
    }

    /// Returns how many tasks have this `lastStatus`.
    pub(crate) fn count(&self, status: &str) -> usize {
        self.disk.tasks.values().filter(|task| task.last_status() == status).count()
    }

    pub(crate) fn reported(&self, words: &str) -> usize {
        self.control
            .group("rack")
            .unwrap()
            .events
            .iter()
            .filter(|event| event.message.contains(words))
            .count()
    }
}
