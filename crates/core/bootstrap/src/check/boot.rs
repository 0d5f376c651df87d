//! Follows what user data does to its machine: the files that it writes, and what it waits for.
//!
//! systemd starts a unit that is ordered after cloud-init only once the user data has ended, so user data
//! that waits for such a unit never ends. Amazon's `ecs.service` is one.

use std::collections::{BTreeMap, BTreeSet};

use super::cursor::{Command, Lines, Scan};
use super::report::{Reporter, quote};
use super::settings::{self, SettingValidator};
use super::words::{self, Call};
use super::{output, shell};

const AGENT_UNIT: &str = "ecs.service";
const AGENT_PORT: &str = ":51678";
/// Scripts that are given to `sh -c` are followed this deep, counting the documents around them.
const MAX_DEPTH: usize = 10;

/// The stage of the boot in which a script runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The script is a boothook or `bootcmd`, which runs before the machine's ordinary services.
    Early,
    /// The script is an ordinary one, or `runcmd`.
    Final,
    /// The boot does not wait for the script.
    Detached,
}

/// The state of the machine after the parts of the user data that have been read so far.
pub(super) struct Machine {
    pub(super) validate_setting: SettingValidator,
    /// The units that start only after the user data.
    late_units: BTreeSet<String>,
}

impl Machine {
    pub(super) fn new(validate_setting: SettingValidator) -> Self {
        let late_units = [AGENT_UNIT, "cloud-final.service", "cloud-init.target"].map(str::to_owned).into();
        Self { validate_setting, late_units }
    }
}

fn unit_of(path: &str) -> Option<&str> {
    path.rsplit_once('/').filter(|(folder, _)| folder.ends_with("/systemd/system")).map(|(_, name)| name)
}

pub(super) fn is_tracked(path: &str) -> bool {
    settings::is_ecs_config(path) || unit_of(path).is_some()
}

pub(super) fn write_file(path: &str, lines: &Lines, appends: bool, reporter: &mut Reporter) {
    let Some(unit) = unit_of(path) else { return settings::ecs_config(lines, reporter) };
    let late = &mut reporter.machine.late_units;
    let orderings = lines.iter().filter_map(|(_, text)| text.trim().strip_prefix("After="));
    if orderings.flat_map(str::split_whitespace).any(|earlier| late.contains(earlier)) {
        late.insert(unit.to_owned());
    } else if !appends {
        late.remove(unit);
    }
}

pub(super) fn in_shell(scan: &Scan, stage: Stage, reporter: &mut Reporter) {
    let detaches_a_function = scan
        .commands
        .iter()
        .any(|command| command.is_in_background && scan.functions.contains(&command.words[0]));
    // Under Upstart the agent starts at once.
    let uses_upstart =
        scan.commands.iter().map(Call::of).any(|call| call.program == "start" && call.has("ecs"));
    let (mut variables, mut has_settings) = (BTreeMap::new(), false);
    for command in &scan.commands {
        let call = Call::of(command);
        if let Some((name, value)) = command.words.last().and_then(|word| word.split_once('='))
            && ["", "export", "readonly", "local"].contains(&call.program.as_str())
        {
            variables.insert(name, words::value(value));
        }
        if let Some(file) =
            output::targets(command, &call, &variables).iter().find(|target| is_tracked(&target.path))
        {
            let lines = output::printed(scan, command);
            write_file(&file.path, &lines, file.appends, reporter);
            if settings::is_ecs_config(&file.path) && !command.is_nested && !lines.is_empty() {
                if has_settings && !file.appends {
                    let message =
                        "this replaces ecs.config, so the settings written above are lost; append to it";
                    reporter.warning(command.line, message);
                }
                has_settings = true;
            }
        }
        // Removing the ordering from the unit is a known way around the wait.
        if call.program == "sed" && call.arguments.iter().any(|argument| argument.contains("cloud-final")) {
            reporter.machine.late_units.remove(AGENT_UNIT);
        }
        let is_detached = command.is_in_background || (command.is_nested && detaches_a_function);
        let stage = if is_detached { Stage::Detached } else { stage };
        check_inner_script(scan, command, &call, stage, reporter);
        if stage != Stage::Detached {
            check_waits(command.line, &call, stage, uses_upstart, reporter);
        }
    }
}

fn check_inner_script(scan: &Scan, command: &Command, call: &Call, stage: Stage, reporter: &mut Reporter) {
    if !["sh", "bash", "dash"].contains(&call.program.as_str()) || reporter.depth >= MAX_DEPTH {
        return;
    }
    let is_inline =
        call.arguments.first().is_some_and(|option| option.starts_with('-') && option.ends_with('c'));
    let lines = match call.operands().next() {
        Some(script) if is_inline => script.lines().map(|text| (command.line, text.to_owned())).collect(),
        Some(_) => return,
        None => output::input(scan, command),
    };
    let script = Vec::from_iter(lines.iter().map(|(_, text)| text.as_str())).join("\n");
    let place = |line: usize| lines.get(line - 1).map_or(command.line, |(outer, _)| *outer);
    reporter.within(place, |reporter| in_shell(&shell::scan(&script), stage, reporter));
}

/// Returns the units that a command starts and waits for.
fn awaited_units(call: &Call) -> Vec<String> {
    let operands = Vec::from_iter(call.operands());
    let units = match (call.program.as_str(), &operands[..]) {
        _ if call.has("--no-block") => &[],
        ("systemctl", ["start" | "restart" | "reload-or-restart", units @ ..]) => units,
        ("systemctl", ["enable" | "reenable", units @ ..]) if call.has("--now") => units,
        ("service", [_, "start" | "restart"]) => &operands[..1],
        _ => &[],
    };
    units
        .iter()
        .map(|unit| if unit.contains('.') { (*unit).to_owned() } else { format!("{unit}.service") })
        .collect()
}

fn check_waits(line: usize, call: &Call, stage: Stage, uses_upstart: bool, reporter: &mut Reporter) {
    for unit in awaited_units(call) {
        let remedy = format!("write {}", quote(&format!("systemctl start --no-block {unit}")));
        if reporter.machine.late_units.contains(&unit) {
            let cause = format!("{} starts only after the user data has ended", quote(&unit));
            reporter.error(line, format!("this waits for ever, since {cause}; {remedy}"));
        } else if stage == Stage::Early && unit == "docker.service" {
            reporter.warning(
                line,
                format!("this may wait for ever, since Docker starts after a boothook or bootcmd; {remedy}"),
            );
        }
    }
    let awaits_boot =
        (call.program == "cloud-init" && call.has("status") && (call.has("--wait") || call.has("-w")))
            || (call.program == "systemctl" && call.has("is-system-running") && call.has("--wait"));
    if awaits_boot {
        reporter.error(line, "this waits for ever, since the boot ends only after the user data");
    }
    let queries_agent = ["curl", "wget"].contains(&call.program.as_str())
        && call.arguments.iter().any(|argument| argument.contains(AGENT_PORT));
    if queries_agent && !uses_upstart && reporter.machine.late_units.contains(AGENT_UNIT) {
        reporter.warning(
            line,
            "the ECS agent starts only after the user data has ended, so it cannot answer; ask it from the background",
        );
    }
}

pub(super) fn in_powershell(scan: &Scan, stage: Stage, reporter: &mut Reporter) {
    settings::in_powershell(scan, reporter);
    let prompts = |name: &str| {
        ["read-host", "get-credential", "pause"].iter().any(|prompt| name.eq_ignore_ascii_case(prompt))
    };
    for command in
        scan.commands.iter().filter(|command| stage != Stage::Detached && prompts(&command.words[0]))
    {
        let message = format!("{} waits for input, which nobody can type at boot", quote(&command.words[0]));
        if command.words.get(1).is_none_or(|next| !next.starts_with(['=', '{'])) {
            reporter.warning(command.line, message);
        }
    }
}
