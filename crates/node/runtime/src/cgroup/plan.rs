//! The steps that make and remove a task's cgroup, for each way of managing them. This module does no I/O.

use serde::{Deserialize, Serialize};
use stowline_model::resources::CpuUnits;
use stowline_model::spec::TaskSpec;

const ROOT: &str = "/sys/fs/cgroup";
/// This cgroup holds every task's cgroup, so that together they weigh as much as Docker's own group.
const GROUP: &str = "stowline";
/// The kernel's default, which Docker uses too.
const PERIOD_MICROSECONDS: i64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Driver {
    V1,
    V2,
    Systemd,
}

/// A task's cgroup, as it is stored so that a later agent can remove it without asking the engine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cgroup {
    pub(super) driver: Driver,
    /// The name has no hyphen, which would nest a slice.
    pub(super) name: String,
}

pub(super) struct Caps {
    pub(super) nano_cpus: Option<i64>,
    pub(super) shares: i64,
    pub(super) memory_bytes: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Make(String),
    Write(String, String),
    /// This step removes this directory from the root, and from each hierarchy that is mounted in the root.
    Remove {
        root: &'static str,
        path: String,
    },
    Systemctl(Vec<String>),
}

/// Returns the task's cap in billionths of a processor. Docker takes from a hundredth of one up to all that
/// it has.
pub(crate) fn cpu_cap(task: &TaskSpec, processors: u32) -> Option<i64> {
    const PROCESSOR: i64 = 1_000_000_000;
    let units = i64::from(task.cpu.filter(|&cpu| cpu > CpuUnits(0))?.0);
    Some((units * PROCESSOR / 1024).clamp(PROCESSOR / 100, i64::from(processors.max(1)) * PROCESSOR))
}

pub(crate) fn cpu_shares(cpu: CpuUnits) -> i64 {
    i64::from(cpu.0).clamp(2, 262_144)
}

impl Cgroup {
    /// Returns the parent of the containers' cgroups, which Docker calls `CgroupParent`.
    pub(super) fn parent(&self) -> String {
        match self.driver {
            Driver::V1 | Driver::V2 => format!("/{GROUP}/{}", self.name),
            Driver::Systemd => format!("{GROUP}-{}.slice", self.name),
        }
    }

    /// Returns the file of version 1 that counts a container's kills for memory.
    pub(super) fn oom_control(&self, container_id: &str) -> Option<String> {
        (self.driver == Driver::V1)
            .then(|| format!("{ROOT}/memory{}/{container_id}/memory.oom_control", self.parent()))
    }

    /// Returns the steps that make the cgroup, which are safe to repeat while containers run in it.
    pub(super) fn creation(&self, caps: &Caps) -> Vec<Step> {
        // Rounded as Docker rounds a container's, which version 1 refuses if it is above the parent's.
        let quota = caps.nano_cpus.map(|nanos| nanos * PERIOD_MICROSECONDS / 1_000_000_000);
        let weight = (caps.shares * 100 / 1024).clamp(1, 10_000);
        let (parent, mut steps) = (self.parent(), Vec::new());
        let write = |path: String, value: &dyn ToString| Step::Write(path, value.to_string());
        match self.driver {
            Driver::V1 => {
                let (cpu, memory) = (format!("{ROOT}/cpu"), format!("{ROOT}/memory"));
                steps.extend([format!("{cpu}/{GROUP}"), format!("{cpu}{parent}")].map(Step::Make));
                steps.push(write(format!("{cpu}{parent}/cpu.shares"), &caps.shares));
                steps.extend(quota.map(|quota| write(format!("{cpu}{parent}/cpu.cfs_quota_us"), &quota)));
                if let Some(bytes) = caps.memory_bytes {
                    steps.extend([format!("{memory}/{GROUP}"), format!("{memory}{parent}")].map(Step::Make));
                    steps.push(write(format!("{memory}{parent}/memory.use_hierarchy"), &1));
                    steps.push(write(format!("{memory}{parent}/memory.limit_in_bytes"), &bytes));
                }
            }
            Driver::V2 => {
                let (group, own) = (format!("{ROOT}/{GROUP}"), format!("{ROOT}{parent}"));
                for (above, below) in [(ROOT, &group), (&group, &own)] {
                    steps.push(write(format!("{above}/cgroup.subtree_control"), &"+cpu +memory"));
                    steps.push(Step::Make(below.clone()));
                }
                steps.push(write(format!("{own}/cpu.weight"), &weight));
                let limit = quota.map(|quota| format!("{quota} {PERIOD_MICROSECONDS}"));
                steps.extend(limit.map(|limit| write(format!("{own}/cpu.max"), &limit)));
                steps.extend(caps.memory_bytes.map(|bytes| write(format!("{own}/memory.max"), &bytes)));
            }
            Driver::Systemd => {
                let mut words =
                    words(&["set-property", "--runtime", &parent, &format!("CPUWeight={weight}")]);
                let percent = |quota: i64| (quota * 100 + PERIOD_MICROSECONDS - 1) / PERIOD_MICROSECONDS;
                words.extend(quota.map(|quota| format!("CPUQuota={}%", percent(quota))));
                words.extend(caps.memory_bytes.map(|bytes| format!("MemoryMax={bytes}")));
                steps.push(Step::Systemctl(words));
            }
        }
        steps
    }

    pub(super) fn removal(&self) -> Vec<Step> {
        let parent = self.parent();
        match self.driver {
            // The engine makes it in every hierarchy, and removes it from none.
            Driver::V1 | Driver::V2 => {
                vec![Step::Remove { root: ROOT, path: format!("{GROUP}/{}", self.name) }]
            }
            Driver::Systemd => [words(&["stop", &parent]), words(&["revert", "--no-reload", &parent])]
                .map(Step::Systemctl)
                .into(),
        }
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: Caps = Caps { nano_cpus: Some(125_976_562), shares: 129, memory_bytes: Some(1 << 26) };
    const MEMORY: Caps = Caps { nano_cpus: None, shares: 2, memory_bytes: Some(1 << 26) };

    /// Returns the parent, and then the steps that make and remove it.
    fn plan(driver: Driver, caps: &Caps) -> Vec<String> {
        let cgroup = Cgroup { driver, name: "t_a".to_owned() };
        let lines = cgroup.creation(caps).into_iter().chain(cgroup.removal()).map(|step| match step {
            Step::Make(path) => format!("mkdir {path}"),
            Step::Write(path, value) => format!("{path} = {value}"),
            Step::Remove { path, .. } => format!("rmdir {path}"),
            Step::Systemctl(words) => words.join(" "),
        });
        [cgroup.parent()].into_iter().chain(lines).map(|line| line.replace(ROOT, "")).collect()
    }

    #[test]
    fn version_1_has_a_hierarchy_for_each_controller() {
        let expected = [
            "/stowline/t_a",
            "mkdir /cpu/stowline",
            "mkdir /cpu/stowline/t_a",
            "/cpu/stowline/t_a/cpu.shares = 129",
            "/cpu/stowline/t_a/cpu.cfs_quota_us = 12597",
            "mkdir /memory/stowline",
            "mkdir /memory/stowline/t_a",
            "/memory/stowline/t_a/memory.use_hierarchy = 1",
            "/memory/stowline/t_a/memory.limit_in_bytes = 67108864",
            "rmdir stowline/t_a",
        ];
        assert_eq!(plan(Driver::V1, &BOTH), expected);
    }

    #[test]
    fn version_2_hands_the_controllers_down_first() {
        let expected = [
            "/stowline/t_a",
            "/cgroup.subtree_control = +cpu +memory",
            "mkdir /stowline",
            "/stowline/cgroup.subtree_control = +cpu +memory",
            "mkdir /stowline/t_a",
            "/stowline/t_a/cpu.weight = 12",
            "/stowline/t_a/cpu.max = 12597 100000",
            "/stowline/t_a/memory.max = 67108864",
            "rmdir stowline/t_a",
        ];
        assert_eq!(plan(Driver::V2, &BOTH), expected);
    }

    #[test]
    fn systemd_gets_a_quota_that_is_no_less_than_a_containers() {
        let expected = [
            "stowline-t_a.slice",
            "set-property --runtime stowline-t_a.slice CPUWeight=12 CPUQuota=13% MemoryMax=67108864",
            "stop stowline-t_a.slice",
            "revert --no-reload stowline-t_a.slice",
        ];
        assert_eq!(plan(Driver::Systemd, &BOTH), expected);
    }

    #[test]
    fn a_task_without_cpu_has_no_quota() {
        for (driver, quota) in [(Driver::V1, "quota"), (Driver::V2, "cpu.max"), (Driver::Systemd, "Quota")] {
            let plan = plan(driver, &MEMORY).join("\n");
            assert!(plan.contains("67108864") && !plan.contains(quota), "{plan}");
        }
    }
}
