//! The rules that one container can break by itself. Overrides obey them too.

use stowline_model::spec::{HOST_IMAGE, TOOLBOX_IMAGE};
use stowline_wire::ecs::{ContainerDefinition, HealthCheck, LinuxParameters, ResourceType};

use super::{logging, value_from};
use crate::invalid::Report;
use crate::members::{entries, given, gpu_count, health_command, list, text};

const MIN_TIMEOUT_SECONDS: i32 = 2;
const MAX_IGNORED_EXIT_CODES: usize = 50;

pub(super) fn check(report: &mut Report, container: &ContainerDefinition) {
    image(report, container);
    overridable(report, container);
    words(report, "entryPoint", &container.entry_point);
    report.without_nul("workingDirectory", text(&container.working_directory));
    value_from::check(report, "secrets", &container.secrets);
    for (index, secret) in entries(&container.secrets) {
        if let Some(name) = given(&secret.name)
            && list(&container.environment).iter().any(|variable| variable.name == secret.name)
        {
            let rule = "The secret name must be unique and not shared with any new or existing environment \
                        variables set on the container";
            report.add_with_owner(format!("secrets[{index}].name"), format!("{rule}, such as '{name}'."));
        }
    }
    for (phase, seconds) in [("start", container.start_timeout), ("stop", container.stop_timeout)] {
        if seconds.is_some_and(|seconds| seconds < MIN_TIMEOUT_SECONDS) {
            let subject = format!("Granular {phase} timeout on {}", report.owner);
            let message = format!("{subject} must be at least {MIN_TIMEOUT_SECONDS} seconds.");
            report.add(format!("{phase}Timeout"), message);
        }
    }
    if let Some(check) = &container.health_check {
        health_check(report, check);
    }
    if let Some(policy) = &container.restart_policy {
        report.require("restartPolicy.enabled", policy.enabled);
        report.within("restartPolicy.restartAttemptPeriod", policy.restart_attempt_period, 60..=1800);
        if list(&policy.ignored_exit_codes).len() > MAX_IGNORED_EXIT_CODES {
            let rule = format!("can hold at most {MAX_IGNORED_EXIT_CODES} codes");
            report.refuse("restartPolicy.ignoredExitCodes", rule);
        }
    }
    if let Some(log) = &container.log_configuration {
        logging::check(report, log);
    }
    if let Some(firelens) = &container.firelens_configuration {
        report.require("firelensConfiguration.type", firelens.r#type);
    }
    if let Some(credentials) = &container.repository_credentials {
        report.require(
            "repositoryCredentials.credentialsParameter",
            credentials.credentials_parameter.as_ref(),
        );
    }
    if let Some(parameters) = &container.linux_parameters {
        linux_parameters(report, parameters);
    }
    system_settings(report, container);
}

/// Checks the members that a container override can replace.
pub(crate) fn overridable(report: &mut Report, container: &ContainerDefinition) {
    report.within("cpu", container.cpu, 0..=i32::MAX);
    report.within("memory", container.memory, 0..=i32::MAX);
    report.within("memoryReservation", container.memory_reservation, 0..=i32::MAX);
    words(report, "command", &container.command);
    for (index, variable) in entries(&container.environment) {
        report.require(format!("environment[{index}].name"), given(&variable.name));
        report.without_nul(format!("environment[{index}].name"), text(&variable.name));
        report.without_nul(format!("environment[{index}].value"), text(&variable.value));
    }
    for (index, file) in entries(&container.environment_files) {
        report.require(format!("environmentFiles[{index}].value"), given(&file.value));
        report.require(format!("environmentFiles[{index}].type"), file.r#type);
    }
    for (index, requirement) in entries(&container.resource_requirements) {
        let member = format!("resourceRequirements[{index}]");
        let kind = report.require(format!("{member}.type"), requirement.r#type);
        if requirement.sharing_strategy.is_some() {
            if kind != Some(ResourceType::Gpu) || given(&requirement.value).is_some() {
                report.refuse(format!("{member}.sharingStrategy"), "needs the type GPU, and no 'value'");
            }
        } else if let Some(value) = report.require(format!("{member}.value"), given(&requirement.value))
            && kind == Some(ResourceType::Gpu)
            && gpu_count(value).is_none()
        {
            report.refuse(
                format!("{member}.value"),
                format!("must be a whole number of GPUs or ALL, but is '{value}'"),
            );
        }
    }
}

fn image(report: &mut Report, container: &ContainerDefinition) {
    let image = text(&container.image);
    if image.trim().is_empty() {
        report.add_with_owner("image", "Container.image should not be null or empty.");
    } else if image == HOST_IMAGE {
        if list(&container.entry_point)
            .iter()
            .chain(list(&container.command))
            .next()
            .is_none_or(String::is_empty)
        {
            report.refuse("command", format!("must name the program that {HOST_IMAGE} runs"));
        }
    } else if image != TOOLBOX_IMAGE && image.trim().to_ascii_lowercase().starts_with("stowline://") {
        let rule = format!("is '{image}', but the built-in images are {TOOLBOX_IMAGE} and {HOST_IMAGE}");
        report.refuse("image", rule);
    }
    report.without_nul("image", image);
}

fn words(report: &mut Report, member: &str, words: &Option<Vec<String>>) {
    for (index, word) in entries(words) {
        report.without_nul(format_args!("{member}[{index}]"), word);
    }
}

fn health_check(report: &mut Report, check: &HealthCheck) {
    let turned_off = list(&check.command).first().is_some_and(|form| form == "NONE");
    if !turned_off && health_command(check).is_none() {
        report.refuse("healthCheck.command", r#"must hold a command, such as ["CMD-SHELL", "exit 0"]"#);
    }
    words(report, "healthCheck.command", &check.command);
    report.within("healthCheck.interval", check.interval, 5..=300);
    report.within("healthCheck.timeout", check.timeout, 2..=60);
    report.within("healthCheck.retries", check.retries, 1..=10);
    report.within("healthCheck.startPeriod", check.start_period, 0..=300);
}

fn linux_parameters(report: &mut Report, parameters: &LinuxParameters) {
    report.within("linuxParameters.sharedMemorySize", parameters.shared_memory_size, 0..=i32::MAX);
    report.within("linuxParameters.maxSwap", parameters.max_swap, 0..=i32::MAX);
    report.within("linuxParameters.swappiness", parameters.swappiness, 0..=100);
    for (index, device) in entries(&parameters.devices) {
        report.require(format!("linuxParameters.devices[{index}].hostPath"), given(&device.host_path));
    }
    for (index, tmpfs) in entries(&parameters.tmpfs) {
        let member = format!("linuxParameters.tmpfs[{index}]");
        report.require(format!("{member}.containerPath"), given(&tmpfs.container_path));
        report.require(format!("{member}.size"), tmpfs.size);
        report.within(format!("{member}.size"), tmpfs.size, 0..=i32::MAX);
    }
}

fn system_settings(report: &mut Report, container: &ContainerDefinition) {
    for (index, host) in entries(&container.extra_hosts) {
        report.require(format!("extraHosts[{index}].hostname"), given(&host.hostname));
        report.require(format!("extraHosts[{index}].ipAddress"), given(&host.ip_address));
    }
    for (index, control) in entries(&container.system_controls) {
        report.require(format!("systemControls[{index}].namespace"), given(&control.namespace));
        report.require(format!("systemControls[{index}].value"), control.value.as_ref());
    }
    for (index, ulimit) in entries(&container.ulimits) {
        report.require(format!("ulimits[{index}].name"), ulimit.name);
        for (member, limit) in [("softLimit", ulimit.soft_limit), ("hardLimit", ulimit.hard_limit)] {
            report.require(format!("ulimits[{index}].{member}"), limit);
            // -1 means unlimited.
            report.within(format!("ulimits[{index}].{member}"), limit, -1..=i32::MAX);
        }
        if ulimit.soft_limit.zip(ulimit.hard_limit).is_some_and(|(soft, hard)| 0 <= hard && hard < soft) {
            report.refuse(format!("ulimits[{index}].softLimit"), "must not be greater than 'hardLimit'");
        }
    }
}
