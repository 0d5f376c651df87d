//! What an engine for Windows containers takes, and how it wants paths spelt.

use stowline_model::platform::OsType;
use stowline_model::spec::{ContainerSpec, Namespace, NetworkMode, TaskSpec};

use crate::Error;

/// The engine would drop some of these in silence, and refuse the rest without the field's name.
pub(super) fn refuse_linux_fields(task: &TaskSpec, container: &ContainerSpec) -> Result<(), Error> {
    let options = &container.docker;
    let capabilities = !options.add_capabilities.is_empty() || !options.drop_capabilities.is_empty();
    let asked = [
        ("networkMode host", task.network_mode == NetworkMode::Host),
        ("networkMode awsvpc", task.network_mode == NetworkMode::Awsvpc),
        ("a request for GPUs", container.gpus > 0),
        ("pidMode", task.pid_mode != Namespace::Private),
        ("ipcMode", task.ipc_mode != Namespace::Private),
        ("links", !container.links.is_empty()),
        ("privileged", options.privileged),
        ("readonlyRootFilesystem", options.read_only_root),
        ("ulimits", !options.ulimits.is_empty()),
        ("systemControls", !options.sysctls.is_empty()),
        ("linuxParameters.capabilities", capabilities),
        ("linuxParameters.devices", !options.devices.is_empty()),
        ("linuxParameters.initProcessEnabled", options.init),
        ("linuxParameters.sharedMemorySize", options.shared_memory.is_some()),
        ("linuxParameters.tmpfs", !options.tmpfs.is_empty()),
    ];
    asked.into_iter().find(|(_, asked)| *asked).map_or(Ok(()), |(field, _)| {
        Err(Error::Unsupported(format!("a Windows container cannot honour {field}")))
    })
}

/// ECS writes `credentialspec:SOURCE` where the engine wants `credentialspec=SOURCE`. The container would
/// run without its domain account if a source that the engine cannot read were left out.
pub(super) fn security_option(written: &str, os: OsType) -> Result<String, Error> {
    let is_engines =
        |source: &str| ["file://", "registry://", "raw://"].iter().any(|scheme| source.starts_with(scheme));
    match written.split_once([':', '=']) {
        Some(("credentialspec", source)) if os == OsType::Windows && is_engines(source) => {
            Ok(format!("credentialspec={source}"))
        }
        Some((name @ ("credentialspec" | "credentialspecdomainless"), _)) => {
            Err(Error::Unsupported(format!(
                "this {name} in dockerSecurityOptions cannot be honoured; use credentialspec:file://NAME on a Windows node"
            )))
        }
        _ => Ok(written.to_owned()),
    }
}

/// Backslashes only, a drive, and no `.` or `..`. Pipes and shares keep their own form.
pub(super) fn path(written: &str) -> String {
    let path = written.replace('/', r"\");
    let (drive, rest) = match path.as_bytes() {
        [b'\\', b'\\', ..] => return path,
        [b'\\', ..] => ("C:", path.as_str()),
        [letter, b':', b'\\', ..] if letter.is_ascii_alphabetic() => path.split_at(2),
        // A whole drive, or something for the engine to refuse.
        _ => return path,
    };
    let mut parts = Vec::new();
    for part in rest.split('\\') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    format!(r"{drive}\{}", parts.join(r"\"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_spelt_as_the_engine_wants_them() {
        for (written, spelt) in [
            (r"C:\Data\", r"C:\Data"),
            ("c:/data//a/./b/../c", r"c:\data\a\c"),
            ("/data", r"C:\data"),
            (r"D:\..\..", r"D:\"),
            ("D:", "D:"),
            ("//./pipe/docker_engine", r"\\.\pipe\docker_engine"),
            (r"\\server\share", r"\\server\share"),
            ("é:/a", r"é:\a"),
            ("", ""),
        ] {
            assert_eq!(super::path(written), spelt);
        }
    }
}
