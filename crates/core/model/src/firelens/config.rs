//! Writes the router's configuration. Its sections, and their order, are those that ECS gives a router.

use super::{
    EXCLUDE_PATTERN, INCLUDE_PATTERN, Kind, PORT, Route, Router, SOCKET_DIRECTORY, SOCKET_NAME, Setting,
};
use crate::spec::{NetworkMode, TaskSpec};

const HEALTH_TAG: &str = "firelens-healthcheck";
const HEALTH_PORT: u16 = 8877;
/// A router that has no memory setting of its own gets a buffer of this size.
const DEFAULT_BUFFER_MEGABYTES: u32 = 25;

/// `RouterContext` says what the configuration says beyond the task's specification.
#[derive(Debug, Clone, Copy)]
pub struct RouterContext<'a> {
    pub cluster: &'a str,
    pub task_arn: &'a str,
    /// An agent that is not root can reach only a socket that is open to all.
    pub agent_is_root: bool,
}

impl Router {
    /// Returns the router's configuration file. The error names an option that cannot be written.
    pub fn configuration(&self, task: &TaskSpec, context: RouterContext) -> Result<String, String> {
        if let Some(rule) = self.config_file_flaw() {
            return Err(format!("the FireLens option config-file-value {rule}"));
        }
        for route in &self.routes {
            if let Some(flaw) = route.flaws(self.kind).first() {
                return Err(format!("the log {flaw} (container {})", route.container));
            }
        }
        let mut file = File { kind: self.kind, text: String::new() };
        file.inputs(task, context);
        for option in [INCLUDE_PATTERN, EXCLUDE_PATTERN] {
            self.routes.iter().for_each(|route| file.filter(route, option));
        }
        if self.adds_metadata {
            file.metadata(task, context);
        }
        // It comes before the outputs, since Fluentd applies no filter that follows a match.
        self.config_file.iter().for_each(|path| file.include(path));
        if self.kind == Kind::Fluentbit && task.router_has_port() {
            file.section("[OUTPUT]", ["Name null".to_owned(), format!("Match {HEALTH_TAG}")]);
        }
        self.routes.iter().for_each(|route| file.output(route));
        Ok(file.text)
    }
}

struct File {
    kind: Kind,
    text: String,
}

impl File {
    fn section(&mut self, head: &str, lines: impl IntoIterator<Item = String>) {
        self.text.extend([head, "\n"]);
        for line in lines {
            self.text.extend(["    ", &line, "\n"]);
        }
        if let Some(name) = head.strip_prefix('<').and_then(|rest| rest.split([' ', '>']).next()) {
            self.text.extend(["</", name, ">\n"]);
        }
        self.text.push('\n');
    }

    fn value(&self, setting: &Setting) -> String {
        match (self.kind, setting) {
            (Kind::Fluentbit, Setting::Text(text)) => text.clone(),
            (Kind::Fluentbit, Setting::Variable(name)) => format!("${{{name}}}"),
            (Kind::Fluentd, Setting::Text(text)) => fluentd_string(text),
            (Kind::Fluentd, Setting::Variable(name)) => format!("\"#{{ENV['{name}']}}\""),
        }
    }

    /// Matches the tag of the container's output, and any that the application makes up with its beginning.
    fn tags(&self, route: &Route) -> String {
        match self.kind {
            Kind::Fluentbit => format!("{}-firelens*", route.container),
            Kind::Fluentd => format!("{}-firelens**", route.container),
        }
    }

    fn inputs(&mut self, task: &TaskSpec, context: RouterContext) {
        let socket = format!("{SOCKET_DIRECTORY}/{SOCKET_NAME}");
        let address = if task.network_mode == NetworkMode::Bridge { "0.0.0.0" } else { "127.0.0.1" };
        if self.kind == Kind::Fluentd {
            // This input has no option for the socket's mode, but Fluentd runs the Ruby in a quoted value.
            let path =
                if context.agent_is_root { socket } else { format!("\"#{{File.umask(0); '{socket}'}}\"") };
            self.section("<source>", ["@type unix".to_owned(), format!("path {path}")]);
            if task.router_has_port() {
                let lines = ["@type forward".to_owned(), format!("bind {address}"), format!("port {PORT}")];
                self.section("<source>", lines);
            }
            return;
        }
        let own = task.router().and_then(|(index, _)| task.containers.get(index));
        let memory = own.and_then(|container| container.memory_reservation.or(container.memory));
        let buffer =
            memory.map(|memory| memory.0 / 2).filter(|&half| half > 0).unwrap_or(DEFAULT_BUFFER_MEGABYTES);
        let forward = || "Name forward".to_owned();
        let lines = [forward(), format!("Mem_Buf_Limit {buffer}MB"), format!("unix_path {socket}")];
        // Old releases refuse this option, so it is there only where it is needed.
        let permission = (!context.agent_is_root).then(|| "unix_perm 0666".to_owned());
        self.section("[INPUT]", lines.into_iter().chain(permission));
        if task.router_has_port() {
            self.section("[INPUT]", [forward(), format!("Listen {address}"), format!("Port {PORT}")]);
            let (tag, port) = (format!("Tag {HEALTH_TAG}"), format!("Port {HEALTH_PORT}"));
            self.section("[INPUT]", ["Name tcp".to_owned(), tag, "Listen 127.0.0.1".to_owned(), port]);
        }
    }

    fn filter(&mut self, route: &Route, option: &str) {
        let Some(pattern) = route.options.get(option).map(|setting| self.value(setting)) else { return };
        let (tags, keeps) = (self.tags(route), option == INCLUDE_PATTERN);
        match self.kind {
            Kind::Fluentbit => {
                let rule = format!("{} log {pattern}", if keeps { "Regex" } else { "Exclude" });
                self.section("[FILTER]", ["Name grep".to_owned(), format!("Match {tags}"), rule]);
            }
            Kind::Fluentd => {
                let rule = ["key log".to_owned(), format!("pattern {pattern}")];
                let lines = fluentd_plugin("grep", if keeps { "regexp" } else { "exclude" }, &rule);
                self.section(&format!("<filter {tags}>"), lines);
            }
        }
    }

    fn metadata(&mut self, task: &TaskSpec, context: RouterContext) {
        let fields = [
            format!("ecs_cluster {}", context.cluster),
            format!("ecs_task_arn {}", context.task_arn),
            format!("ecs_task_definition {}:{}", task.family, task.revision),
        ];
        match self.kind {
            Kind::Fluentbit => {
                let head = ["Name record_modifier", "Match *"].map(str::to_owned);
                self.section(
                    "[FILTER]",
                    head.into_iter().chain(fields.map(|field| format!("Record {field}"))),
                );
            }
            Kind::Fluentd => {
                self.section("<filter **>", fluentd_plugin("record_transformer", "record", &fields));
            }
        }
    }

    fn include(&mut self, path: &str) {
        let line = match self.kind {
            Kind::Fluentbit => format!("@INCLUDE {path}"),
            Kind::Fluentd => format!("@include {}", fluentd_string(path)),
        };
        self.section(&line, []);
    }

    /// A container that names no plugin leaves its output to the included file.
    fn output(&mut self, route: &Route) {
        let (key, tags) = (self.kind.plugin_option(), self.tags(route));
        let Some(plugin) = route.options.get(key) else { return };
        let line = |(name, setting)| format!("{name} {}", self.value(setting));
        let mut lines = vec![line((key, plugin))];
        lines.extend((self.kind == Kind::Fluentbit).then(|| format!("Match {tags}")));
        lines.extend(route.output_options().filter(|(name, _)| *name != key).map(line));
        match self.kind {
            Kind::Fluentbit => self.section("[OUTPUT]", lines),
            Kind::Fluentd => self.section(&format!("<match {tags}>"), lines),
        }
    }
}

/// Returns the lines of a plugin whose settings are in one inner section.
fn fluentd_plugin(plugin: &str, section: &str, settings: &[String]) -> Vec<String> {
    let mut lines = vec![format!("@type {plugin}"), format!("<{section}>")];
    lines.extend(settings.iter().map(|line| format!("    {line}")));
    lines.push(format!("</{section}>"));
    lines
}

/// Fluentd would read `#` as a comment, and `[` or `{` as the start of JSON that may run over later lines.
/// ECS quotes nothing, so a value that its author has quoted already is left as it is.
fn fluentd_string(text: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-./:".contains(character);
    if (!text.is_empty() && text.chars().all(is_plain)) || is_one_quoted_string(text) {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\0' => quoted.push_str("\\0"),
            '"' | '\\' | '#' => quoted.extend(['\\', character]),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

fn is_one_quoted_string(text: &str) -> bool {
    let mut characters = text.chars();
    let Some(quote @ ('"' | '\'')) = characters.next() else { return false };
    while let Some(character) = characters.next() {
        if character == quote {
            return characters.next().is_none() && !text.contains(['\n', '\r', '\0']);
        } else if character == '\\' {
            characters.next();
        }
    }
    false
}
