//! Hands out Stowline's executables to new nodes.
//!
//! A program is served from a copy named by its digest, so that user data that pins a digest still
//! works after an upgrade. The copy is made at the first request, from a file opened at start.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::{self, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use sha2::{Digest, Sha256};
use stowline_files::Damage;
use stowline_trust::certificate::FileError;
use stowline_trust::data_dir;
use stowline_wire::stowline::programs::{LINUX_ARM64, LINUX_X86_64, Listing, PATH, Program, WINDOWS_X86_64};
use tokio::sync::Mutex;
use tokio_util::io::ReaderStream;

const DIRECTORY: &str = "programs";
const CHUNK_BYTES: usize = 64 << 10;

struct Executable {
    file: File,
    copy: Option<Program>,
}

pub(crate) struct Programs {
    directory: PathBuf,
    executables: BTreeMap<&'static str, Arc<Mutex<Executable>>>,
    /// These copies matched their digests. Each has the time of its last change.
    verified: Arc<Mutex<BTreeMap<PathBuf, SystemTime>>>,
}

/// Reads the machine type from an ELF or PE header.
fn platform_of(file: &mut (impl Read + Seek)) -> Option<&'static str> {
    let mut head = [0; 64];
    file.read_exact(&mut head).ok()?;
    match head {
        [0x7f, b'E', b'L', b'F', 2, 1, ..] => match head[16..20] {
            [2 | 3, 0, 0x3e, 0] => Some(LINUX_X86_64),
            [2 | 3, 0, 0xb7, 0] => Some(LINUX_ARM64),
            _ => None,
        },
        [b'M', b'Z', .., a, b, c, d] => {
            let mut signature = [0; 6];
            file.seek(SeekFrom::Start(u32::from_le_bytes([a, b, c, d]).into())).ok()?;
            file.read_exact(&mut signature).ok()?;
            (signature == *b"PE\0\0\x64\x86").then_some(WINDOWS_X86_64)
        }
        _ => None,
    }
}

/// Copies a file, and returns its SHA-256.
fn digest(from: &mut File, to: &mut impl Write) -> io::Result<String> {
    let (mut digest, mut chunk) = (Sha256::new(), vec![0; CHUNK_BYTES]);
    while let length @ 1.. = from.read(&mut chunk)? {
        digest.update(&chunk[..length]);
        to.write_all(&chunk[..length])?;
    }
    Ok(hex::encode(digest.finalize()))
}

impl Executable {
    fn copy_into(&mut self, directory: &Path) -> io::Result<Program> {
        data_dir::create(directory).map_err(io::Error::other)?;
        let mut copy = tempfile::NamedTempFile::new_in(directory)?;
        self.file.rewind()?;
        let program = Program { sha256: digest(&mut self.file, &mut copy)?, size: copy.stream_position()? };
        let path = directory.join(&program.sha256);
        if !path.exists() {
            copy.as_file().sync_all()?;
            copy.persist(path)?;
        }
        Ok(self.copy.insert(program).clone())
    }
}

impl Programs {
    pub(crate) fn open(data_dir: &Path, given: &[(String, PathBuf)]) -> Result<Self, FileError> {
        let mut files = BTreeMap::new();
        if let Ok(mut own) = std::env::current_exe().and_then(File::open) {
            files.extend(platform_of(&mut own).map(|platform| (platform, own)));
        }
        for (platform, path) in given {
            let mut file = File::open(path).map_err(|error| FileError::new(path, error))?;
            match platform_of(&mut file) {
                Some(found) if found == platform => files.insert(found, file),
                Some(found) => {
                    return Err(FileError::new(path, format!("it is a program for {found}, not {platform}")));
                }
                None => return Err(FileError::new(path, format!("it is not a program for {platform}"))),
            };
        }
        let executable = |(platform, file)| (platform, Arc::new(Mutex::new(Executable { file, copy: None })));
        Ok(Self {
            directory: data_dir.join(DIRECTORY),
            executables: files.into_iter().map(executable).collect(),
            verified: Arc::default(),
        })
    }

    async fn current(&self, platform: &str) -> io::Result<Program> {
        let executable = self.executables.get(platform).ok_or(io::ErrorKind::NotFound)?;
        let (mut executable, directory) = (Arc::clone(executable).lock_owned().await, self.directory.clone());
        tokio::task::spawn_blocking(move || match &executable.copy {
            Some(copy) if directory.join(&copy.sha256).exists() => Ok(copy.clone()),
            _ => executable.copy_into(&directory),
        })
        .await?
    }

    pub(crate) async fn list(&self) -> io::Result<Listing> {
        let mut listing = BTreeMap::new();
        for &platform in self.executables.keys() {
            listing.insert(platform, self.current(platform).await?);
        }
        Ok(listing)
    }

    /// Sets aside a copy that does not match its name, since every new node would refuse it.
    async fn verify(&self, path: PathBuf) -> io::Result<()> {
        let mut verified = Arc::clone(&self.verified).lock_owned().await;
        let verify = move || {
            let Ok(mut file) = File::open(&path) else { return Ok(()) };
            let changed_at = file.metadata()?.modified()?;
            if verified.get(&path) == Some(&changed_at) || path.ends_with(digest(&mut file, &mut io::sink())?)
            {
                verified.insert(path, changed_at);
                return Ok(());
            }
            let damage = Damage::new(&path, "it does not match its digest", "");
            stowline_files::set_aside(&damage, "it is copied again if the server still has that program")
                .map(drop)
        };
        tokio::task::spawn_blocking(verify).await?
    }

    async fn respond(&self, name: &str) -> io::Result<Response> {
        if let Some(platform) = name.strip_suffix(".sha256") {
            return Ok(format!("{}\n", self.current(platform).await?.sha256).into_response());
        }
        // Only hex digits ever become part of a path.
        let is_digest = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let digest = if is_digest { name.to_ascii_lowercase() } else { self.current(name).await?.sha256 };
        let path = self.directory.join(digest);
        self.verify(path.clone()).await?;
        if !tokio::fs::try_exists(&path).await? {
            self.list().await?;
        }
        let file = tokio::fs::File::open(path).await?;
        let length = [(CONTENT_LENGTH, file.metadata().await?.len())];
        let body = Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES));
        Ok(([(CONTENT_TYPE, "application/octet-stream")], length, body).into_response())
    }

    pub(crate) fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route(PATH, get(list))
            .route(&format!("{PATH}/{{name}}"), get(download))
            .with_state(self)
    }
}

async fn list(State(programs): State<Arc<Programs>>) -> Result<impl IntoResponse, DownloadError> {
    let listing = serde_json::to_string(&programs.list().await?).map_err(io::Error::from)?;
    Ok(([(CONTENT_TYPE, "application/json")], listing))
}

async fn download(
    State(programs): State<Arc<Programs>>,
    name: extract::Path<String>,
) -> Result<Response, DownloadError> {
    Ok(programs.respond(&name).await?)
}

#[derive(Debug, thiserror::Error)]
#[error("cannot hand out a program: {0}")]
struct DownloadError(#[from] io::Error);

impl IntoResponse for DownloadError {
    fn into_response(self) -> Response {
        if self.0.kind() == io::ErrorKind::NotFound {
            let advice =
                "no such program; the server takes one for each platform with --program PLATFORM=PATH\n";
            return (StatusCode::NOT_FOUND, advice).into_response();
        }
        tracing::error!("{self}");
        (StatusCode::INTERNAL_SERVER_ERROR, "the program cannot be read; see the server's log\n")
            .into_response()
    }
}
