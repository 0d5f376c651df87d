//! The image of a local host: a shell, curl and a few tools, copied from this machine with their
//! libraries, so that no registry is needed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};

use super::{found, header};

const REPOSITORY: &str = "stowline-host";
/// The programs that user data runs.
const REQUIRED_PROGRAMS: &str =
    "bash cat chmod curl head id install mkdir mktemp mv rm sha256sum sleep uname";
/// The programs that are added for the user's own commands, if this machine has them.
const OPTIONAL_PROGRAMS: &str = "cp date env grep ln ls sed sh tail tee touch";
const DATA: [&str; 2] = ["/etc/ld.so.cache", "/etc/os-release"];
const ADVICE: &str = "name an image that has bash and curl, such as debian:12, as the driver's `image`";

/// Each file's path on this machine, by its path in the image.
type Files = BTreeMap<PathBuf, PathBuf>;

fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

fn files() -> Result<Files> {
    ensure!(cfg!(target_os = "linux"), "only a Linux machine has the files for a host's image; {ADVICE}");
    let mut files = Files::new();
    for name in REQUIRED_PROGRAMS.split(' ').chain(OPTIONAL_PROGRAMS.split(' ')) {
        match on_path(name) {
            Some(path) => drop(files.insert(Path::new("/bin").join(name), path)),
            None => ensure!(
                !REQUIRED_PROGRAMS.split(' ').any(|needed| needed == name),
                "this machine has no {name} to build a host's image from; install it, or {ADVICE}"
            ),
        }
    }
    // The host downloads Stowline itself, but needs its libraries.
    let listing = Command::new("ldd").args(files.values()).arg(std::env::current_exe()?).output();
    let listing = listing.with_context(|| format!("cannot run ldd; {ADVICE}"))?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing
        .lines()
        .filter(|line| line.starts_with('\t'))
        .filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/')));
    let present = libraries.chain(DATA).map(PathBuf::from).filter(|path| path.is_file());
    files.extend(present.map(|path| (path.clone(), path)));
    Ok(files)
}

/// Returns a tag that changes when any of the files does.
fn tag(files: &Files) -> io::Result<String> {
    let mut hash = Sha256::new();
    for (place, source) in files {
        let metadata = source.metadata()?;
        hash.update(format!("{place:?} {} {:?}\n", metadata.len(), metadata.modified()?));
    }
    Ok(hex::encode(&hash.finalize()[..10]))
}

fn archive(files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (place, source) in files {
        let file = File::open(source)?;
        let place = place.strip_prefix("/").unwrap_or(place);
        archive.append_data(&mut header(file.metadata()?.len(), 0o755), place, file)?;
    }
    for (place, text) in [("etc/passwd", "root:x:0:0::/:/bin/bash\n"), ("etc/group", "root:x:0:\n")] {
        archive.append_data(&mut header(text.len() as u64, 0o644), place, text.as_bytes())?;
    }
    let mut directory = header(0, 0o1777);
    directory.set_entry_type(tar::EntryType::Directory);
    archive.append_data(&mut directory, "tmp", io::empty())?;
    archive.into_inner()
}

/// Returns the image's name, and builds it if the engine lacks it.
pub(super) async fn ensure_built(docker: &Docker) -> Result<String> {
    let files = files()?;
    let tag = tag(&files)?;
    let name = format!("{REPOSITORY}:{tag}");
    // Launches run side by side, and a second import would leave the first image without a name.
    let build_lock = File::open(std::env::current_exe()?)?;
    build_lock.lock()?;
    if found(docker.inspect_image(&name).await)?.is_none() {
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(REPOSITORY.to_owned()),
            tag: Some(tag),
            ..Default::default()
        };
        let body = bollard::body_full(archive(&files)?.into());
        let import = docker.create_image(Some(options), Some(body), None).try_collect::<Vec<_>>();
        import.await.context("cannot import a host's image")?;
    }
    Ok(name)
}

/// Pulls the image if the engine lacks it.
pub(super) async fn ensure_pulled(docker: &Docker, name: &str) -> Result<()> {
    if found(docker.inspect_image(name).await)?.is_none() {
        // With no tag at all, the engine would pull every one.
        let is_bare = !name.rsplit('/').next().unwrap_or(name).contains([':', '@']);
        let tag = is_bare.then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(name.to_owned()), tag, ..Default::default() };
        let pull = docker.create_image(Some(options), None, None).try_for_each(|_| async { Ok(()) });
        pull.await.with_context(|| format!("cannot pull {name}"))?;
    }
    Ok(())
}
