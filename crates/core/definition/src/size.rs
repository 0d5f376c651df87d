//! Task-level sizes, which are strings, and how containers must fit within them.

use std::ops::RangeInclusive;

use stowline_model::resources::{CpuUnits, Mebibytes};
use stowline_model::spec::ALL_GPUS;
use stowline_wire::ecs::TaskDefinition;

use crate::invalid::Report;
use crate::members::{entries, given, list, positive, text};

const CPU_UNITS: RangeInclusive<u32> = 128..=196_608;
const MEMORY_MEBIBYTES: RangeInclusive<u32> = 1..=i32::MAX as u32;

pub(crate) fn cpu(member: &Option<String>) -> Option<CpuUnits> {
    parse(given(member)?, "vcpu").map(CpuUnits)
}

pub(crate) fn memory(member: &Option<String>) -> Option<Mebibytes> {
    parse(given(member)?, "gb").map(Mebibytes)
}

/// Parses a whole number, or a decimal number of the large unit, which is 1,024 small ones.
fn parse(size: &str, large_unit: &str) -> Option<u32> {
    let size = size.trim().to_ascii_lowercase();
    let Some(number) = size.strip_suffix(large_unit).map(str::trim_end) else {
        return size.parse().ok();
    };
    if !number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    let small_units = number.parse::<f64>().ok()? * 1024.0;
    (small_units <= f64::from(u32::MAX)).then_some(small_units as u32)
}

pub(crate) fn check_syntax(report: &mut Report, task_cpu: &Option<String>, task_memory: &Option<String>) {
    if let Some(size) = given(task_cpu)
        && !cpu(task_cpu).is_some_and(|units| CPU_UNITS.contains(&units.0))
    {
        let (least, most) = CPU_UNITS.into_inner();
        let rule = format!("'{size}' is not {least} to {most} CPU units, written like '1024' or '1 vCPU'");
        report.add("cpu", format!("Invalid 'cpu' setting for task. {rule}."));
    }
    if let Some(size) = given(task_memory)
        && !memory(task_memory).is_some_and(|size| MEMORY_MEBIBYTES.contains(&size.0))
    {
        let rule = format!("'{size}' is not a positive size, written in MiB like '2048' or like '2 GB'");
        report.add("memory", format!("Invalid 'memory' setting for task. {rule}."));
    }
}

pub(crate) fn check_fit(report: &mut Report, definition: &TaskDefinition) {
    for (index, container) in entries(&definition.container_definitions) {
        let mut report = report.container(index, text(&container.name));
        let owner = report.owner.clone();
        let (limit, reservation) = (positive(container.memory), positive(container.memory_reservation));
        let unsized_container = [container.memory, container.memory_reservation].map(|m| m.unwrap_or(0));
        if unsized_container == [0, 0] && given(&definition.memory).is_none() {
            let rule = "At least one of 'memory' or 'memoryReservation' must be specified.";
            report.add("memory", format!("Invalid setting for {owner}. {rule}"));
        }
        if limit.zip(reservation).is_some_and(|(limit, reservation)| limit < reservation) {
            report.refuse("memory", "must be greater than or equal to 'memoryReservation'");
        }
        let (member, size) =
            if limit.is_some() { ("memory", limit) } else { ("memoryReservation", reservation) };
        if let Some((size, Mebibytes(task))) = size.zip(memory(&definition.memory))
            && size > task
        {
            let rule = format!("The '{member}' setting for {owner} is greater than for the task");
            report.add(member, format!("{rule} ({size} MiB against {task})."));
        }
    }
    let containers = list(&definition.container_definitions);
    let gpus = || containers.iter().map(crate::members::gpus);
    if let Some(index) = gpus().position(|count| count == ALL_GPUS)
        && gpus().filter(|&count| count > 0).count() > 1
    {
        let mut report = report.container(index, text(&containers[index].name));
        report.refuse("resourceRequirements", "asks for ALL GPUs, so no other container can have one");
    }
    let sum: u64 = containers.iter().filter_map(|container| positive(container.cpu)).map(u64::from).sum();
    if let Some(CpuUnits(task)) = cpu(&definition.cpu)
        && sum > u64::from(task)
    {
        let rule = "The sum of all container 'cpu' values cannot be greater than the task-level 'cpu' value";
        report.add("cpu", format!("{rule} ({sum} against {task})."));
    }
}
