//! Volumes, and the mount points that name them.

use std::collections::BTreeSet;

use stowline_wire::ecs::{TaskDefinition, Volume};

use crate::invalid::Report;
use crate::members::{entries, given, in_use, text};

const SOURCES: [&str; 5] = [
    "host",
    "dockerVolumeConfiguration",
    "efsVolumeConfiguration",
    "s3filesVolumeConfiguration",
    "fsxWindowsFileServerVolumeConfiguration",
];

pub(super) fn check(report: &mut Report, definition: &TaskDefinition) {
    let mut names = BTreeSet::new();
    for (index, volume) in entries(&definition.volumes) {
        let report = &mut report.entry("volumes", index, "volume", text(&volume.name));
        super::name(report, "name", "Volume.name", &volume.name);
        if given(&volume.name).is_some_and(|name| !names.insert(name)) {
            report.refuse("name", "must be unique among the volumes");
        }
        source(report, volume);
    }
    for (index, container) in entries(&definition.container_definitions) {
        let report = &mut report.container(index, text(&container.name));
        for (entry, mount) in entries(&container.mount_points) {
            let member = format!("mountPoints[{entry}].sourceVolume");
            if let Some(name) = report.require(&member, given(&mount.source_volume))
                && !names.contains(name)
            {
                report.add_with_owner(member, format!("Unknown volume '{name}'."));
            }
            report.require(format!("mountPoints[{entry}].containerPath"), given(&mount.container_path));
        }
    }
}

fn source(report: &mut Report, volume: &Volume) {
    if let [first, second, ..] = in_use(volume, &SOURCES)[..] {
        report.refuse(second, format!("cannot be combined with '{first}'"));
    }
    if let Some(efs) = &volume.efs_volume_configuration {
        report.require("efsVolumeConfiguration.fileSystemId", given(&efs.file_system_id));
    }
    if let Some(files) = &volume.s3files_volume_configuration {
        report.require("s3filesVolumeConfiguration.fileSystemArn", given(&files.file_system_arn));
    }
    if let Some(fsx) = &volume.fsx_windows_file_server_volume_configuration {
        report.require("fsxWindowsFileServerVolumeConfiguration.fileSystemId", given(&fsx.file_system_id));
    }
}
