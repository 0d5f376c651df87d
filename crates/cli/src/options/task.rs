//! The flags that give a task its own members, which a list of containers cannot hold.

use stowline_definition::file::TaskSettings;
use stowline_wire::ecs::{
    DockerVolumeConfiguration, EfsVolumeConfiguration, HostVolumeProperties, NetworkMode, Scope, Volume,
};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Task")]
pub(crate) struct TaskOptions {
    /// The definition's family [default: the file's own, or for a list of containers the file's name]
    #[arg(long, value_name = "NAME")]
    family: Option<String>,
    /// The task's cpu, such as 256 or '1 vCPU'.
    #[arg(long, value_name = "UNITS")]
    task_cpu: Option<String>,
    /// The task's memory, such as 512 or '2 GB'.
    #[arg(long, value_name = "MIB")]
    task_memory: Option<String>,
    /// bridge, host, awsvpc or none.
    #[arg(long, value_name = "MODE", value_parser = network_mode)]
    network_mode: Option<NetworkMode>,
    /// A volume that a container mounts. SOURCE is a host path, `shared` for a Docker volume that lasts, or
    /// an EFS id with an optional :/DIRECTORY. With none, it ends with the task. Repeat it for more.
    #[arg(long, value_name = "NAME[=SOURCE]", value_parser = volume)]
    volume: Vec<Volume>,
    /// The task's taskRoleArn.
    #[arg(long, value_name = "ARN")]
    task_role: Option<String>,
    /// The task's executionRoleArn, which ECS requires for secrets.
    #[arg(long, value_name = "ARN")]
    execution_role: Option<String>,
}

impl TaskOptions {
    pub(crate) fn settings(&self) -> TaskSettings {
        TaskSettings {
            family: self.family.clone(),
            cpu: self.task_cpu.clone(),
            memory: self.task_memory.clone(),
            network_mode: self.network_mode,
            task_role: self.task_role.clone(),
            execution_role: self.execution_role.clone(),
            volumes: self.volume.clone(),
        }
    }
}

fn network_mode(text: &str) -> Result<NetworkMode, &'static str> {
    NetworkMode::parse(&text.to_lowercase()).ok_or("a network mode is bridge, host, awsvpc or none")
}

fn volume(text: &str) -> Result<Volume, &'static str> {
    let (name, source) = text.split_once('=').map_or((text, None), |(name, source)| (name, Some(source)));
    let mut volume = Volume { name: Some(name.to_owned()), ..Volume::default() };
    match source {
        None => {}
        Some("shared") => {
            volume.docker_volume_configuration = Some(DockerVolumeConfiguration {
                scope: Some(Scope::Shared),
                autoprovision: Some(true),
                ..Default::default()
            });
        }
        Some(efs) if efs.starts_with("fs-") => {
            let (id, directory) = efs.split_once(':').unwrap_or((efs, "/"));
            volume.efs_volume_configuration = Some(EfsVolumeConfiguration {
                file_system_id: Some(id.to_owned()),
                root_directory: Some(directory.to_owned()),
                ..Default::default()
            });
        }
        // The path is the node's, which may be a Windows machine.
        Some(path) if path.starts_with(['/', '\\']) || path.get(1..2) == Some(":") => {
            volume.host = Some(HostVolumeProperties { source_path: Some(path.to_owned()) });
        }
        Some(_) => {
            return Err(
                "the source is an absolute path on the node, `shared`, or an EFS id such as fs-0123abcd",
            );
        }
    }
    Ok(volume)
}
