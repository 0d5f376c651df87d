//! What to run on the host for a container or its health check. This module does no I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stowline_model::platform::OsType;
use stowline_model::spec::{ContainerSpec, HealthCommand, ImageKind, Namespace, NetworkMode, TaskSpec};

use super::keeper::Launch;
use super::windows;
use crate::common::{environment, shell, supported};
use crate::{Context, Error, toolbox};

pub(super) struct Plan<'a> {
    pub(super) container: &'a ContainerSpec,
    /// The variables that the task gives the container.
    pub(super) variables: BTreeMap<String, String>,
    os: OsType,
    machine: &'a BTreeMap<String, String>,
    /// The program to run, which is set only for the toolbox.
    executable: Option<&'a Path>,
    /// The default working directory and home.
    pub(super) scratch: PathBuf,
    pub(super) private_ports: Option<PathBuf>,
}

impl<'a> Plan<'a> {
    /// `machine` is from [`machine_variables`], and `directory` is the container's own.
    pub(super) fn new(
        context: &'a Context,
        os: OsType,
        machine: &'a BTreeMap<String, String>,
        executable: &'a Path,
        directory: &Path,
    ) -> Result<Self, Error> {
        let container = supported(context)?;
        refuse_sharing(&context.spec, container)?;
        let executable = match container.image_kind() {
            ImageKind::Toolbox => Some(executable),
            ImageKind::Host => refuse_isolation(context, container).map(|()| None)?,
            ImageKind::Ordinary => {
                return Err(Error::Unsupported(format!("the image {} needs Docker", container.image)));
            }
        };
        let private = executable.is_some() && context.spec.network_mode != NetworkMode::Host;
        let private_ports = private.then(|| directory.join("ports"));
        Ok(Self {
            container,
            variables: environment(context, container, false),
            os,
            machine,
            executable,
            scratch: directory.join("work"),
            private_ports,
        })
    }

    pub(super) fn main(&self) -> Result<Launch, Error> {
        match self.executable {
            Some(executable) => Ok(self.launch(executable, toolbox::container_arguments(self.container))),
            None => self.words([&self.container.entry_point[..], &self.container.command].concat()),
        }
    }

    pub(super) fn probe(&self, command: &HealthCommand) -> Result<Launch, Error> {
        match (self.executable, command) {
            (Some(executable), _) => Ok(self.launch(executable, toolbox::probe_arguments(command))),
            (None, HealthCommand::Exec(words)) => self.words(words.clone()),
            (None, HealthCommand::Shell(line)) => self.words([shell(self.os), vec![line.clone()]].concat()),
        }
    }

    fn words(&self, words: Vec<String>) -> Result<Launch, Error> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| Error::Refused("a host process needs a command".to_owned()))?;
        let mut arguments = arguments.to_vec();
        let verbatim = match self.os {
            OsType::Linux => None,
            OsType::Windows => windows::take_shell_line(program, &mut arguments),
        };
        Ok(Launch { verbatim, ..self.launch(Path::new(program), arguments) })
    }

    fn launch(&self, program: &Path, arguments: Vec<String>) -> Launch {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let homes: &[&str] = match self.os {
            OsType::Linux => &["HOME"],
            OsType::Windows => &["USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"],
        };
        let mut all = self.machine.clone();
        all.extend(homes.iter().map(|&name| (name.to_owned(), text(&self.scratch))));
        let mut directory = self.scratch.clone();
        // The toolbox needs no isolation only while it runs its own code, so it gets nothing that the
        // task chose: `LD_PRELOAD` would be enough to change that.
        if self.executable.is_none() {
            let own = self.variables.clone();
            match self.os {
                OsType::Linux => all.extend(own),
                OsType::Windows => windows::override_variables(&mut all, own),
            }
            directory.extend(&self.container.working_directory);
        }
        all.extend(
            self.private_ports.as_ref().map(|path| (toolbox::PRIVATE_PORTS_VARIABLE.into(), text(path))),
        );
        Launch { program: program.to_owned(), arguments, verbatim: None, environment: all, directory }
    }
}

/// Returns the variables that every host process starts from. `agents` looks up one of the agent's own.
pub(super) fn machine_variables(
    os: OsType,
    agents: impl Fn(&str) -> Option<String>,
) -> BTreeMap<String, String> {
    const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    match os {
        OsType::Linux => [("PATH".to_owned(), PATH.to_owned())].into(),
        OsType::Windows => windows::machine_variables(agents),
    }
}

/// Refuses the fields that a host process cannot honour, since ignoring one would lose data or isolation.
fn refuse_isolation(context: &Context, container: &ContainerSpec) -> Result<(), Error> {
    let asked = [
        ("mountPoints", !container.mounts.is_empty()),
        ("volumesFrom", !container.volumes_from.is_empty()),
        ("user", container.docker.user.is_some()),
        ("readonlyRootFilesystem", container.docker.read_only_root),
        ("disableNetworking", container.docker.disable_networking),
        ("networkMode none", context.spec.network_mode == NetworkMode::None),
    ];
    refuse(asked)
}

/// Refuses the fields that only an engine can honour, even for the toolbox.
fn refuse_sharing(task: &TaskSpec, container: &ContainerSpec) -> Result<(), Error> {
    refuse([
        ("networkMode awsvpc", task.network_mode == NetworkMode::Awsvpc),
        ("pidMode task", task.pid_mode == Namespace::Task),
        ("ipcMode task", task.ipc_mode == Namespace::Task),
        ("a request for GPUs", container.gpus > 0),
    ])
}

fn refuse(asked: impl IntoIterator<Item = (&'static str, bool)>) -> Result<(), Error> {
    match asked.into_iter().find(|(_, asked)| *asked) {
        Some((field, _)) => Err(Error::Unsupported(format!("a host process cannot honour {field}"))),
        None => Ok(()),
    }
}
