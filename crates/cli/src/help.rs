//! The front page of `--help`, where the commands stand in groups.

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Start", &["example", "run", "up", "env"]),
    ("Deploy", &["check", "deploy", "scale", "stop", "exec"]),
    ("Look", &["status", "services", "tasks", "nodes", "events", "logs", "console"]),
    ("Diagnose", &["why", "explain", "doctor"]),
    ("Add machines", &["server", "agent", "token", "bootstrap", "group", "driver", "simulate"]),
    ("Administer", &[]),
];

const FIRST_STEPS: &str = "Examples:
  stowline example ordered-start | stowline run -    # run a task; it needs no server
  stowline up &                                      # start a cluster of this machine
  stowline example web | stowline deploy -           # keep a service running there
  stowline status

`stowline COMMAND --help` has each command's flags and examples.";

/// Groups the commands in the help. A command that no group names goes in the last.
pub(crate) fn grouped(cli: Command) -> Command {
    let styles = cli.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let shown = || cli.get_subcommands().filter(|command| !command.is_hide_set());
    let width = shown().map(|command| command.get_name().len()).max().unwrap_or(0);
    let is_named = |command: &&Command| GROUPS.iter().any(|(_, names)| names.contains(&command.get_name()));
    let mut page = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        page += &format!("\n{header}{title}:{header:#}\n");
        let named = names.iter().filter_map(|name| cli.find_subcommand(name));
        for command in named.chain(shown().filter(|command| names.is_empty() && !is_named(command))) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            let sentence = about.split(". ").next().unwrap_or_default();
            page += &format!("  {literal}{:width$}{literal:#}  {sentence}\n", command.get_name());
        }
    }
    page += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(page).after_help(FIRST_STEPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the words of each `stowline` command in a text's indented lines.
    fn calls(help: &str) -> Vec<Vec<String>> {
        let joined = help.replace("\\\n", " ").replace("|\n", "| ");
        let lines = joined.lines().filter(|line| line.starts_with("  "));
        let words = lines.flat_map(|line| shlex::split(line).unwrap().into_iter().chain([";".to_owned()]));
        let words: Vec<_> = words.collect();
        let commands = words.split(|word| ["|", ">", ">>", "&", "&&", ";"].contains(&word.as_str()));
        commands
            .filter(|words| words.first().is_some_and(|word| word == "stowline"))
            .map(<[_]>::to_vec)
            .collect()
    }

    fn check(root: &Command, command: &Command, path: &[&str]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let calls = calls(&help);
        let is_own = |words: &Vec<String>| words.len() >= path.len() && words[..path.len()] == *path;
        assert!(calls.iter().any(is_own), "{path:?} has no example");
        assert!(!help.contains("examples/"), "{path:?} names a file that only a checkout has");
        for words in calls {
            if let Err(error) = root.clone().try_get_matches_from(&words) {
                panic!("{words:?}: {error}");
            }
            if let [_, command, name] = &words[..] {
                assert!(command != "example" || crate::commands::example::find(name).is_ok(), "{words:?}");
            }
        }
        for inner in command.get_subcommands() {
            check(root, inner, &[path, &[inner.get_name()]].concat());
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let root = crate::cli();
        check(&root, &root, &["stowline"]);
    }

    #[test]
    fn the_front_page_has_one_short_line_for_every_command() {
        let mut root = crate::cli();
        let page = root.render_help().to_string();
        for command in crate::cli().get_subcommands().filter(|command| !command.is_hide_set()) {
            let start = format!("  {} ", command.get_name());
            let [line] = page.lines().filter(|line| line.starts_with(&start)).collect::<Vec<_>>()[..] else {
                panic!("{start} is not on one line of\n{page}")
            };
            assert!(line.len() <= 100, "{line}");
        }
    }
}
