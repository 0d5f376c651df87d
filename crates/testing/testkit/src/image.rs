//! Images made from this machine's static busybox.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Once};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::{docker_available, engine, skip};

/// Holds `sh`, `httpd`, `wget` and the other common tools. No registry has it, so use `prefer-cached`.
pub const BUSYBOX_IMAGE: &str = "busybox:local";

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

/// [`BUSYBOX_IMAGE`], made if need be. Without an engine or a static busybox this says that the test is
/// skipped and gives `None`, or panics when `CI=true`.
pub fn busybox_image() -> Option<&'static str> {
    static LOAD: Once = Once::new();
    if !docker_available() {
        return None;
    }
    if BUSYBOX.is_none() {
        skip("there is no static busybox (Debian: busybox-static)");
        return None;
    }
    LOAD.call_once(|| {
        if engine::inspect_image(BUSYBOX_IMAGE).is_none() {
            load().expect("the engine loads the busybox image");
        }
    });
    Some(BUSYBOX_IMAGE)
}

/// A loaded image's id follows from its content, so test programs that race all make the same one.
fn load() -> io::Result<()> {
    let layer = layer(&[]);
    let manifest = json!([{"Config": "config.json", "RepoTags": [BUSYBOX_IMAGE], "Layers": ["layer.tar"]}]);
    let mut archive = Archive::default();
    archive.file("manifest.json", manifest.to_string().as_bytes());
    archive.file("config.json", &config(&layer, &json!({})));
    archive.file("layer.tar", &layer);
    let (_, answer) = engine::send("POST", "/images/load?quiet=1", "application/x-tar", &archive.finish())?;
    engine::inspect_image(BUSYBOX_IMAGE).map(drop).ok_or_else(|| io::Error::other(answer))
}

/// The tools, and `/salt` with the given bytes.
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
