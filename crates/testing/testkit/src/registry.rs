//! A registry on loopback whose downloads a test can hold and release.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::image::{config, digest, layer};
use crate::{DEADLINE, engine};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const TLS_HANDSHAKE: u8 = 0x16;

/// A registry that removes its images from the engine when it is dropped, with any container made from them.
/// Start one only after [`crate::busybox_image`] has returned an image. An engine runs three downloads at a
/// time in all, so a test that holds one must not wait for another.
pub struct Registry {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The documents, by their path after `/v2/`.
    documents: HashMap<String, Arc<Document>>,
    /// Every name and id under which the engine may have one of our images.
    published: Vec<String>,
    /// The `Authorization` header without which nothing is given.
    required: Option<String>,
    /// Every `Authorization` header that has come.
    logins: Vec<String>,
    repeats_logins: bool,
    held: bool,
    closed: bool,
    /// A status, and how many more pulls get it.
    fault: (u16, usize),
    /// What the current pull gets in place of its manifest.
    failing: Option<u16>,
    requests: usize,
    pulls: usize,
    downloads: usize,
    abandoned: usize,
}

struct Document {
    media_type: &'static str,
    digest: String,
    bytes: Vec<u8>,
}

impl Document {
    fn new(media_type: &'static str, bytes: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { media_type, digest: digest(&bytes), bytes })
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

impl Registry {
    pub fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port is free");
        let address = listener.local_addr().expect("a listener has an address");
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                let state = shared.clone();
                std::thread::spawn(move || serve(&socket, &state));
            }
        });
        Self { address, state }
    }

    /// Returns the full name of `name` or `name:tag` here, whether it has been published or not.
    pub fn reference(&self, name: &str) -> String {
        format!("{}/{name}", self.address)
    }

    /// Publishes a new image as `name` or `name:tag`, in place of any before it, and returns its full name.
    /// It has the busybox tools and a random file, `/salt`. They share one layer, which no engine can have
    /// yet and no other test's download can stand in for.
    pub fn publish(&self, name: &str) -> String {
        self.publish_with(name, &json!({}))
    }

    /// `settings` are members of Docker's container configuration, such as `Env` or `StopSignal`.
    pub fn publish_with(&self, name: &str, settings: &Value) -> String {
        let layer = Document::new(LAYER, layer(crate::unique("salt").as_bytes()));
        let config = Document::new(CONFIG, config(&layer.bytes, settings));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config.descriptor(),
            "layers": [layer.descriptor()],
        });
        let manifest = Document::new(MANIFEST, manifest.to_string().into_bytes());
        let (repository, _) = split(name);
        let mut state = self.state.lock();
        state.published.extend([config.digest.clone(), manifest.digest.clone()]);
        state.documents.extend([
            (format!("{repository}/blobs/{}", layer.digest), layer),
            (format!("{repository}/blobs/{}", config.digest), config),
            (format!("{repository}/manifests/{}", manifest.digest), manifest.clone()),
            (manifest_path(name), manifest),
        ]);
        self.reference(name)
    }

    /// Returns the manifest digest of what `name` or `name:tag` stands for now.
    pub fn digest(&self, name: &str) -> String {
        self.state.lock().documents.get(&manifest_path(name)).expect("it is published").digest.clone()
    }

    /// Makes `name` or `name:tag` unknown from now on.
    pub fn withdraw(&self, name: &str) {
        self.state.lock().documents.remove(&manifest_path(name));
    }

    /// Fails the next `pulls` pulls with an HTTP status, such as 403 or 503.
    pub fn fail(&self, pulls: usize, status: u16) {
        self.state.lock().fault = (status, pulls);
    }

    /// Makes the registry require this `Authorization` header, and ask for basic authentication without it.
    pub fn require(&self, authorization: &str) {
        self.state.lock().required = Some(authorization.to_owned());
    }

    /// Returns the `Authorization` headers that the registry has been sent.
    pub fn logins(&self) -> Vec<String> {
        self.state.lock().logins.clone()
    }

    /// Makes the registry's refusals quote the last login that came.
    pub fn repeat_logins(&self) {
        self.state.lock().repeats_logins = true;
    }

    /// From now on, layer downloads stop half way until [`Self::release`].
    pub fn hold(&self) {
        self.state.lock().held = true;
    }

    pub fn release(&self) {
        self.state.lock().held = false;
    }

    /// Returns once a layer download has begun.
    pub fn wait_for_download(&self) {
        crate::wait_for("a layer download to begin", || self.downloads() > 0);
    }

    /// Returns how many layer downloads have begun.
    pub fn downloads(&self) -> usize {
        self.state.lock().downloads
    }

    /// Returns how many downloads the engine has hung up on.
    pub fn abandoned(&self) -> usize {
        self.state.lock().abandoned
    }

    /// Returns how many pulls the engine has begun, counted by the version check that opens each.
    pub fn pulls(&self) -> usize {
        self.state.lock().pulls
    }

    /// Returns how many HTTP requests there have been in all.
    pub fn requests(&self) -> usize {
        self.state.lock().requests
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.state.lock().closed = true;
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(self.address);
        let published = std::mem::take(&mut self.state.lock().published);
        for image in published {
            // Filtering by an unknown image must never be taken to mean every container.
            if !matches!(engine::try_request("GET", &format!("/images/{image}/json"), None), Ok((200, _))) {
                continue;
            }
            for container in engine::list_containers("ancestor", &image).unwrap_or_default() {
                let _ = engine::try_remove(&container);
            }
            let _ = engine::try_request("DELETE", &format!("/images/{image}?force=1"), None);
        }
    }
}

fn split(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((name, "latest"))
}

fn manifest_path(name: &str) -> String {
    let (repository, tag) = split(name);
    format!("{repository}/manifests/{tag}")
}

/// Serves the one request of a connection.
fn serve(mut socket: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    socket.set_read_timeout(Some(DEADLINE))?;
    let mut reader = BufReader::new(socket.take(64 << 10));
    // The engine tries TLS first, and falls back for a loopback address.
    if reader.fill_buf()?.first().is_none_or(|&byte| byte == TLS_HANDSHAKE) {
        return socket.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n");
    }
    let head: Vec<String> =
        reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().map_or("", String::as_str).split(' ');
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let login = head.iter().find_map(|line| line.strip_prefix("Authorization: "));
    let (status, document) = look_up(&mut state.lock(), path.strip_prefix("/v2/").unwrap_or(path), login);
    let challenge = if status == 401 { "Www-Authenticate: Basic realm=\"test\"\r\n" } else { "" };
    write!(
        socket,
        "HTTP/1.1 {status} Status\r\nConnection: close\r\nDocker-Distribution-Api-Version: registry/2.0\r\n\
         {challenge}Docker-Content-Digest: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n\r\n",
        document.digest,
        document.media_type,
        document.bytes.len(),
    )?;
    match (method, document.media_type) {
        ("HEAD", _) => Ok(()),
        (_, LAYER) => download(socket, &document.bytes, state),
        _ => socket.write_all(&document.bytes),
    }
}

fn look_up(state: &mut State, path: &str, login: Option<&str>) -> (u16, Arc<Document>) {
    let reply =
        |status, body: Value| (status, Document::new("application/json", body.to_string().into_bytes()));
    let error =
        |status, code, message| reply(status, json!({"errors": [{"code": code, "message": message}]}));
    state.requests += 1;
    state.logins.extend(login.map(str::to_owned));
    if path.is_empty() {
        let (status, left) = state.fault;
        state.pulls += 1;
        state.failing = (left > 0).then_some(status);
        state.fault.1 = left.saturating_sub(1);
    }
    if state.required.is_some() && state.required.as_deref() != login {
        let repeated = state.logins.last().filter(|_| state.repeats_logins);
        return error(401, "UNAUTHORIZED", repeated.map_or("authentication required", String::as_str));
    } else if path.is_empty() {
        return reply(200, json!({}));
    }
    match (state.failing, state.documents.get(path)) {
        (Some(status @ (401 | 403)), _) => error(status, "DENIED", "requested access is denied"),
        (Some(status), _) => error(status, "UNAVAILABLE", "service unavailable"),
        (None, Some(document)) => (200, document.clone()),
        (None, None) => error(404, "MANIFEST_UNKNOWN", "manifest unknown"),
    }
}

fn download(mut socket: &TcpStream, bytes: &[u8], state: &Mutex<State>) -> io::Result<()> {
    let (mut next, mut rest) = bytes.split_at(bytes.len() / 2);
    state.lock().downloads += 1;
    loop {
        socket.write_all(next).inspect_err(|_| state.lock().abandoned += 1)?;
        let (closed, held) = {
            let state = state.lock();
            (state.closed, state.held)
        };
        if closed {
            return Ok(());
        } else if !held {
            return socket.write_all(rest);
        }
        // The engine notices a cancelled pull only when a read returns. One byte is enough for that, and
        // too little to show as progress. The last is kept back, so that the download cannot end.
        std::thread::sleep(Duration::from_millis(20));
        (next, rest) = rest.split_at(usize::from(rest.len() > 1));
    }
}
