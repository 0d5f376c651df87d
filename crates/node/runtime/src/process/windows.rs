//! The environment and command line of a host process on Windows. This module does no I/O.

use std::collections::BTreeMap;

/// These variables describe the machine, hold no secret, and are taken for granted by Windows programs.
const MACHINE_VARIABLES: [&str; 18] = [
    "ALLUSERSPROFILE",
    "CommonProgramFiles",
    "CommonProgramFiles(x86)",
    "COMPUTERNAME",
    "ComSpec",
    "NUMBER_OF_PROCESSORS",
    "OS",
    "Path",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "ProgramW6432",
    "PSModulePath",
    "SystemDrive",
    "SystemRoot",
    "windir",
];

/// Returns what every host process gets of the agent's variables, which `agents` looks up.
pub(super) fn machine_variables(agents: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let root = agents("SystemRoot").unwrap_or_else(|| r"C:\Windows".to_owned());
    let essential = [
        ("Path", format!(r"{root}\System32;{root};{root}\System32\WindowsPowerShell\v1.0")),
        ("PATHEXT", ".COM;.EXE;.BAT;.CMD".to_owned()),
        ("ComSpec", format!(r"{root}\System32\cmd.exe")),
        ("SystemRoot", root),
    ];
    let found = MACHINE_VARIABLES.into_iter().filter_map(|name| Some((name, agents(name)?)));
    essential.into_iter().chain(found).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Names ignore case, so a task's `PATH` replaces the machine's `Path`.
pub(super) fn override_variables(all: &mut BTreeMap<String, String>, own: BTreeMap<String, String>) {
    all.retain(|name, _| !own.keys().any(|other| other.eq_ignore_ascii_case(name)));
    all.extend(own);
}

/// Takes the line off `cmd ... /C LINE`, and returns it as cmd must see it. The usual quoting puts a
/// backslash before each quote, which cmd would keep.
pub(super) fn take_shell_line(program: &str, arguments: &mut Vec<String>) -> Option<String> {
    let name = program.rsplit(['\\', '/']).next()?.to_ascii_lowercase();
    let switch = arguments.iter().position(|word| word.eq_ignore_ascii_case("/C"))?;
    let is_one_line = matches!(name.as_str(), "cmd" | "cmd.exe") && switch + 2 == arguments.len();
    arguments.pop_if(|_| is_one_line).map(|line| format!("\"{line}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_variables_are_passed_on() {
        let agents = BTreeMap::from([("SystemRoot", r"D:\Win"), ("OS", "NT"), ("STOWLINE_TOKEN", "secret")]);
        let all = machine_variables(|name| agents.get(name).map(|&value| value.to_owned()));
        assert_eq!(Vec::from_iter(all.keys()), ["ComSpec", "OS", "PATHEXT", "Path", "SystemRoot"]);
        assert_eq!(all["ComSpec"], r"D:\Win\System32\cmd.exe");
    }

    #[test]
    fn a_tasks_variable_wins_whatever_its_case() {
        let mut all = machine_variables(|_| None);
        override_variables(&mut all, [("PATH".to_owned(), "mine".to_owned())].into());
        assert_eq!((all.get("Path"), all["PATH"].as_str()), (None, "mine"));
    }

    #[test]
    fn only_a_whole_line_for_cmd_escapes_the_usual_quoting() {
        for (program, words, line) in [
            ("cmd", &["/S", "/C", r#"echo "a b""#][..], Some(r#""echo "a b"""#)),
            (r"C:\Windows\System32\CMD.EXE", &["/c", "dir"], Some(r#""dir""#)),
            ("cmd", &["/C", "echo", "a b"], None),
            ("cmd", &["/C", "tool", "/C", "a"], None),
            ("cmd", &["/C"], None),
            ("mycmd", &["/C", "a"], None),
        ] {
            let mut arguments: Vec<_> = words.iter().map(|&word| word.to_owned()).collect();
            assert_eq!(take_shell_line(program, &mut arguments).as_deref(), line, "{words:?}");
            assert_eq!(arguments.len(), words.len() - usize::from(line.is_some()));
        }
    }
}
