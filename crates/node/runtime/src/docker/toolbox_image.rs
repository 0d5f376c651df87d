//! Builds `stowline://toolbox` from the executable, its loader and its libraries.
//!
//! The image is loaded rather than imported, since its id then follows from its content: two agents that
//! race make the same image, and neither leaves an untagged one behind.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use bollard::query_parameters::ImportImageOptions;
use futures_util::TryStreamExt;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::io::ReaderStream;

use super::client::{Client, optional};
use crate::{Error, toolbox};

pub(super) const EXECUTABLE: &str = "/stowline/stowline";
const LIBRARIES: &str = "/stowline/lib";
const REPOSITORY: &str = "stowline-toolbox";
/// This directory holds an empty file, named by its tag, for each toolbox image that this agent has used.
const USED: &str = "toolboxes";

pub(super) struct ToolboxImage {
    executable: PathBuf,
    scratch: PathBuf,
    content: OnceCell<Content>,
    building: Mutex<()>,
}

#[derive(Clone)]
struct Content {
    /// Each file's place in the image, and on this machine.
    files: Vec<(PathBuf, PathBuf)>,
    /// The image's configuration, which names the layer by its hash.
    config: String,
    name: String,
}

impl ToolboxImage {
    pub(super) fn new(executable: PathBuf, scratch: PathBuf) -> Self {
        Self { executable, scratch, content: OnceCell::new(), building: Mutex::new(()) }
    }

    async fn content(&self) -> Result<&Content, Error> {
        let executable = self.executable.clone();
        self.content.get_or_try_init(|| self.blocking(move || Content::read(&executable))).await
    }

    pub(super) async fn name(&self) -> Result<&str, Error> {
        Ok(&self.content().await?.name)
    }

    /// Looks each time, since anyone may remove an image.
    pub(super) async fn ensure(&self, client: &Client) -> Result<(), Error> {
        let api = client.connection().await?.api;
        let content = self.content().await?.clone();
        let _only_builder = self.building.lock().await;
        let marker = self.marker(&content.name);
        if !marker.exists() {
            // Without its mark, the image only stays on the engine.
            let _ = tokio::fs::create_dir_all(self.scratch.join(USED)).await;
            let _ = tokio::fs::write(marker, "").await;
        }
        if optional(client.call(api.inspect_image(&content.name)).await)?.is_some() {
            return Ok(());
        }
        let scratch = self.scratch.clone();
        let archive = self.blocking(move || content.archive(&scratch)).await?;
        let body = ReaderStream::with_capacity(tokio::fs::File::from_std(archive), 256 << 10);
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let load = api.import_image(options, bollard::body_try_stream(body), None);
        load.try_for_each(|_| async { Ok(()) }).await.map_err(|error| client.error(error))
    }

    fn marker(&self, name: &str) -> PathBuf {
        self.scratch.join(USED).join(name.rsplit(':').next().unwrap_or_default())
    }

    /// Returns the images that other builds of this agent have used, and this build's, if any was ever used.
    pub(super) async fn history(&self) -> Result<(Vec<String>, Option<&str>), Error> {
        let Ok(marks) = std::fs::read_dir(self.scratch.join(USED)) else { return Ok((Vec::new(), None)) };
        let names = marks.flatten().map(|marker| format!("{REPOSITORY}:{}", marker.file_name().display()));
        let (names, current): (Vec<_>, _) = (names.collect(), self.name().await?);
        Ok((names.into_iter().filter(|name| name != current).collect(), Some(current)))
    }

    pub(super) async fn forget(&self, name: &str) {
        let _ = tokio::fs::remove_file(self.marker(name)).await;
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            Error::Refused(format!(
                "cannot build the toolbox image from {}: {error}",
                self.executable.display()
            ))
        })
    }
}

impl Content {
    fn read(executable: &Path) -> io::Result<Self> {
        let listing =
            std::process::Command::new(executable).args(["toolbox", toolbox::LIBRARIES]).output()?;
        if !listing.status.success() {
            return Err(io::Error::other(format!("it did not list its libraries ({})", listing.status)));
        }
        let mut files = vec![(PathBuf::from(EXECUTABLE), executable.to_owned())];
        for library in String::from_utf8_lossy(&listing.stdout).lines().map(Path::new) {
            let name = library.file_name().unwrap_or_default();
            // The executable names its loader by path, and the loader finds the rest by name.
            let loader = name.to_string_lossy().starts_with("ld");
            let place = if loader { library.to_owned() } else { Path::new(LIBRARIES).join(name) };
            files.push((place, library.to_owned()));
        }
        let mut hash = Hashing(Sha256::new());
        write_layer(&files, &mut hash)?;
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            other => other,
        };
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": {"Entrypoint": [EXECUTABLE, "toolbox"], "Env": [format!("LD_LIBRARY_PATH={LIBRARIES}")]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(hash.0.finalize()))]},
        })
        .to_string();
        let name = format!("{REPOSITORY}:{}", hex::encode(&Sha256::digest(&config)[..10]));
        Ok(Self { files, config, name })
    }

    /// Returns what `docker save` would write, in a file that has no name.
    fn archive(&self, scratch: &Path) -> io::Result<File> {
        let manifest = json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]);
        let mut archive = tar::Builder::new(tempfile::tempfile_in(scratch)?);
        for (name, text) in [("manifest.json", &manifest.to_string()), ("config.json", &self.config)] {
            archive.append_data(&mut header(text.len() as u64), name, text.as_bytes())?;
        }
        let mut layer_header = header(0);
        let mut layer = archive.append_writer(&mut layer_header, "layer.tar")?;
        write_layer(&self.files, io::BufWriter::with_capacity(256 << 10, &mut layer))?;
        layer.finish()?;
        let mut file = archive.into_inner()?;
        file.rewind()?;
        Ok(file)
    }
}

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_layer(files: &[(PathBuf, PathBuf)], out: impl Write) -> io::Result<()> {
    let mut layer = tar::Builder::new(out);
    for (place, source) in files {
        let file = File::open(source)?;
        let place = place.strip_prefix("/").unwrap_or(place);
        layer.append_data(&mut header(file.metadata()?.len()), place, file)?;
    }
    layer.into_inner()?.flush()
}

/// Returns a header without owners or times, which would make equal content hash differently.
fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o755);
    header
}
