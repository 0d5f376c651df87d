//! Images made from this machine's static busybox.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::{docker_available, engine, skip};

/// No registry can have this name, so a pull that a test did not intend reaches none.
const REPOSITORY: &str = "stowline.invalid/busybox";

struct Busybox {
    program: Vec<u8>,
    tools: String,
}

static BUSYBOX: LazyLock<Option<Busybox>> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain([PathBuf::from("/bin")]).find_map(|directory| {
        let path = directory.join("busybox");
        let program = std::fs::read(&path).ok()?;
        // A dynamic program names its loader just after its headers.
        if program.get(..4096)?.windows(4).any(|bytes| bytes == b"/ld-") {
            return None;
        }
        let tools = String::from_utf8(Command::new(&path).arg("--list").output().ok()?.stdout).ok()?;
        Some(Busybox { program, tools })
    })
});

/// Returns the name of an image with `sh`, `httpd`, `wget` and the other common tools, which is loaded if need
/// be. No registry has it, so use `prefer-cached`. Without an engine or a static busybox, this calls [`skip`]
/// and returns `None`.
pub fn busybox_image() -> Option<&'static str> {
    if !docker_available() {
        return None;
    }
    if BUSYBOX.is_none() {
        skip("there is no static busybox (Debian: busybox-static)");
        return None;
    }
    Some(busybox())
}

/// Returns what [`busybox_image`] does, for a test that has already been past that check.
pub fn busybox() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| load(&layer(&[])).expect("the engine loads an image"));
    &NAME
}

/// Loads an image of one layer and returns its name. The tag follows from the content, so no other image is
/// ever taken for this one or loses its name to it, and test programs that race all make the same image.
fn load(layer: &[u8]) -> io::Result<String> {
    let config = config(layer, &json!({}));
    let name = format!("{REPOSITORY}:{}", hex::encode(&Sha256::digest(&config)[..8]));
    if engine::inspect_image(&name).is_some() {
        return Ok(name);
    }
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let mut archive = Archive::default();
    archive.file("manifest.json", manifest.to_string().as_bytes());
    archive.file("config.json", &config);
    archive.file("layer.tar", layer);
    let (_, answer) = engine::send("POST", "/images/load?quiet=1", "application/x-tar", &archive.finish())?;
    engine::inspect_image(&name).map(|_| name).ok_or_else(|| io::Error::other(answer))
}

/// Returns the tools, and `/salt` with the given bytes.
pub(crate) fn layer(salt: &[u8]) -> Vec<u8> {
    let busybox = BUSYBOX.as_ref().expect("call busybox_image() first, and skip the test if it gives None");
    let mut archive = Archive::default();
    archive.add(EntryType::Directory, 0o1777, "tmp", "", &[]);
    archive.file("bin/busybox", &busybox.program);
    for tool in busybox.tools.lines().filter(|&tool| tool != "busybox") {
        archive.add(EntryType::Symlink, 0o777, &format!("bin/{tool}"), "busybox", &[]);
    }
    archive.file("etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    archive.file("etc/group", b"root:x:0:\nnogroup:x:65534:\n");
    archive.file("salt", salt);
    archive.finish()
}

/// `settings` are members of Docker's container configuration, such as `Env` or `StopSignal`.
pub(crate) fn config(layer: &[u8], settings: &Value) -> Vec<u8> {
    let mut config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "created": "2020-01-01T00:00:00Z",
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
        "config": {"Cmd": ["sh"]},
    });
    for (name, value) in settings.as_object().into_iter().flatten() {
        config["config"][name] = value.clone();
    }
    config.to_string().into_bytes()
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

struct Archive(tar::Builder<Vec<u8>>);

impl Default for Archive {
    fn default() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }
}

impl Archive {
    fn file(&mut self, path: &str, content: &[u8]) {
        self.add(EntryType::Regular, 0o755, path, "", content);
    }

    fn add(&mut self, kind: EntryType, mode: u32, path: &str, target: &str, content: &[u8]) {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_link_name_literal(target).expect("the target is short");
        self.0.append_data(&mut header, path, content).expect("the path is relative");
    }

    fn finish(self) -> Vec<u8> {
        self.0.into_inner().expect("memory can be written")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_of_another_busybox_neither_takes_the_name_nor_loses_its_own() {
        let Some(ours) = busybox_image() else { return };
        let other_layer = layer(crate::unique("salt").as_bytes());
        let other = load(&other_layer).unwrap();
        let again = load(&layer(&[])).unwrap();
        let found =
            [ours, &other].map(|name| engine::inspect_image(name).unwrap()["RootFS"]["Layers"].take());
        engine::request("DELETE", &format!("/images/{other}"), None);
        assert_eq!(again, ours);
        assert_eq!(found, [json!([digest(&layer(&[]))]), json!([digest(&other_layer)])]);
    }
}
