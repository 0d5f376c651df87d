//! Recognises the commands of one system inside the scripts of the other, and YAML inside either.

use std::collections::BTreeSet;

use super::Language;
use super::cursor::{Command, Scan};
use super::report::{Reporter, quote};

/// The commands that no Windows machine has.
const LINUX_COMMANDS: &str = "sudo yum dnf apt apt-get dpkg rpm zypper apk snap amazon-linux-extras systemctl \
    journalctl chkconfig iptables ip6tables iptables-save iptables-restore nft firewall-cmd ufw sysctl modprobe \
    chmod chown chgrp useradd usermod groupadd crontab umount mkfs mkswap swapon hostnamectl timedatectl cloud-init-per \
    export source unset fi then esac done";
/// The commands that a Windows machine has only if someone has installed them.
const PORTED_COMMANDS: &str = "grep sed awk touch ln which";
/// Git and WSL bring these shells to Windows, so only a Linux path or a piped script is a sure sign of Linux.
const SHELLS: &str = "bash sh dash zsh";
/// These commands take paths of the machine itself, whereas `docker` or `ssh` may name those of another.
const FILE_COMMANDS: &str = "cat tee cp mv rm mkdir cd ls sed grep touch ln add-content set-content \
    get-content out-file new-item mount";
const LINUX_FOLDERS: [&str; 8] = ["/etc/", "/usr/", "/var/", "/opt/", "/bin/", "/sbin/", "/home/", "/dev/"];

const CMDLET_VERBS: &str = "Add Clear ConvertFrom ConvertTo Copy Disable Enable Expand Export ForEach Format Get \
    Import Initialize Install Invoke Join Move New Out Register Remove Rename Restart Select Set Start Stop Test \
    Uninstall Update Wait Where Write";
const WINDOWS_COMMANDS: &str = "netsh setx msiexec msiexec.exe sc.exe reg.exe schtasks icacls choco import-module \
    initialize-ecsagent invoke-webrequest write-host";

/// In PowerShell a word with a colon may be a drive, so only these keys of cloud-config and EC2Launch count.
const YAML_KEYS: &str = "runcmd bootcmd write_files packages users tasks version";

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn report_syntax(scan: &Scan, reporter: &mut Reporter) {
    for (line, message) in scan.faults.iter().chain(&scan.imbalance) {
        reporter.error(*line, message);
    }
    for (line, message) in &scan.warnings {
        reporter.warning(*line, *message);
    }
}

pub(super) fn in_powershell(scan: &Scan, reporter: &mut Reporter) {
    report_syntax(scan, reporter);
    let defined: BTreeSet<_> = (scan.commands.iter())
        .filter(|command| {
            among("function filter set-alias new-alias", &command.words[0].to_ascii_lowercase())
        })
        .flat_map(|command| command.words.iter().skip(1).take(2))
        .collect();
    for command in scan.commands.iter().filter(|command| !defined.contains(&command.words[0])) {
        if let Some(problem) = linux_evidence(command) {
            reporter.error(command.line, format!("{problem}, inside PowerShell"));
        } else if [PORTED_COMMANDS, SHELLS].iter().any(|list| among(list, &command.words[0]))
            && !is_label(command)
        {
            let name = quote(&command.words[0]);
            reporter.warning(
                command.line,
                format!("{name} is a Linux command, which Windows has only as an extra"),
            );
        }
    }
}

pub(super) fn in_shell(scan: &Scan, reporter: &mut Reporter) {
    report_syntax(scan, reporter);
    for command in scan.commands.iter().filter(|command| !scan.functions.contains(&command.words[0])) {
        if let Some(problem) = windows_evidence(command) {
            reporter.error(command.line, format!("{problem}, inside a shell script"));
        }
    }
}

/// Reports YAML inside a script. Only the first key is reported, since the rest of the YAML follows from it.
pub(super) fn yaml(scan: &Scan, language: Language, reporter: &mut Reporter) {
    let is_key = |key: &str| match language {
        Language::Shell => {
            key.starts_with(char::is_lowercase)
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        }
        Language::PowerShell => among(YAML_KEYS, key),
    };
    let mut commands = scan.commands.iter().filter(|command| !scan.functions.contains(&command.words[0]));
    if let Some(command) = commands.find(|command| command.words[0].strip_suffix(':').is_some_and(is_key)) {
        let (key, language) = (quote(&command.words[0]), language.name());
        reporter.error(
            command.line,
            format!("{key} is YAML, but this text runs as a {language} script; cloud-config needs a file or a MIME part of its own"),
        );
    }
}

/// Whether the command is really a key of a table, or a label of a `switch`.
fn is_label(command: &Command) -> bool {
    command.words.get(1).is_some_and(|second| second.starts_with(['=', '{']))
}

pub(super) fn linux_evidence(command: &Command) -> Option<String> {
    let (name, arguments) = command.words.split_first().filter(|_| !is_label(command))?;
    let first = arguments.first().map_or("", String::as_str);
    let is_path = |word: &&String| {
        LINUX_FOLDERS.iter().any(|folder| word.trim_start_matches(['"', '\'']).starts_with(folder))
    };
    let is_shell = among(SHELLS, name);
    let names_files = is_shell || among(FILE_COMMANDS, &name.to_ascii_lowercase());
    let path = command.outputs.iter().chain(arguments.iter().filter(|_| names_files)).find(is_path);
    let assigns = name.split_once('=').is_some_and(|(variable, value)| {
        let plain = variable.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        plain && variable.starts_with(char::is_alphabetic) && value.parse::<i64>().is_err()
    });
    if among(LINUX_COMMANDS, name)
        || name.starts_with("mkfs.")
        || (is_shell && command.piped)
        || (name.starts_with('/') && is_path(&name))
    {
        Some(format!("{} is a Linux command", quote(name)))
    } else if let Some(path) = path {
        Some(format!("{} is a Linux path", quote(path)))
    } else if matches!((name.as_str(), first), ("rm", "-rf" | "-fr") | ("if" | "while", "[" | "[["))
        || (name == "set" && among("-e -x -ex -xe -eu -eux -euo -euxo -o", first))
        || (name == "service" && arguments.get(1).is_some_and(|verb| among("start stop restart save", verb)))
    {
        Some(format!("{} is a Linux command", quote(&format!("{name} {first}"))))
    } else {
        assigns.then(|| {
            format!("{} is a Linux shell assignment", quote(name.split_inclusive('=').next().unwrap_or(name)))
        })
    }
}

pub(super) fn windows_evidence(command: &Command) -> Option<String> {
    let name = command.words.first()?;
    let cmdlet = name.split_once('-').is_some_and(|(verb, noun)| {
        among(CMDLET_VERBS, verb)
            && noun.starts_with(char::is_uppercase)
            && noun.chars().all(char::is_alphanumeric)
    });
    let variable = name.starts_with('$') && !name.starts_with("$(") && !name.starts_with("${");
    if cmdlet || among(WINDOWS_COMMANDS, &name.to_ascii_lowercase()) {
        Some(format!("{} is a PowerShell or Windows command", quote(name)))
    } else if (name.starts_with('[') && name.contains("]::"))
        || name.to_ascii_lowercase().starts_with("$env:")
        || (variable && command.words.get(1).is_some_and(|second| second == "="))
    {
        Some(format!("{} is PowerShell syntax", quote(name.split('=').next().unwrap_or(name))))
    } else {
        None
    }
}
