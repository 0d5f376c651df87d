//! The Engine API, for assertions and clean-up. Others share the engine, so everything here acts on an id
//! or a label that the test names.

use std::io;

use serde_json::{Value, json};

/// Returns `DOCKER_HOST`, or the usual socket.
pub fn address() -> String {
    let set = std::env::var("DOCKER_HOST").ok().filter(|address| !address.is_empty());
    set.unwrap_or_else(|| "unix:///var/run/docker.sock".to_owned())
}

/// Returns the path of the engine's socket, for a test that has been past [`crate::docker_available`].
pub fn socket() -> String {
    address().strip_prefix("unix://").expect("the engine has a socket file").to_owned()
}

#[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix has socket files"))]
pub(crate) fn send(method: &str, path: &str, content_type: &str, body: &[u8]) -> io::Result<(u16, String)> {
    match address().strip_prefix("unix://") {
        #[cfg(unix)]
        Some(socket) => {
            let socket = std::os::unix::net::UnixStream::connect(socket)?;
            socket.set_read_timeout(Some(crate::DEADLINE))?;
            crate::exchange(socket, method, path, content_type, body)
        }
        _ => Err(io::Error::other("tests use only an engine at a unix:// address")),
    }
}

pub(crate) fn ping() -> Result<(), String> {
    match send("GET", "/_ping", "text/plain", &[]) {
        Ok((200, _)) => Ok(()),
        Ok((status, _)) => Err(format!("{}: status {status}", address())),
        Err(error) => Err(format!("{}: {error}", address())),
    }
}

/// Makes any call. Returns the status, and the body or null.
pub fn request(method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
    try_request(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
}

/// Makes a call during clean-up, where a second panic would abort the whole test program.
pub(crate) fn try_request(method: &str, path: &str, body: Option<&Value>) -> io::Result<(u16, Value)> {
    let body = body.map(Value::to_string).unwrap_or_default();
    let (status, answer) = send(method, path, "application/json", body.as_bytes())?;
    Ok((status, serde_json::from_str(&answer).unwrap_or_default()))
}

fn find(path: &str) -> Option<Value> {
    match request("GET", path, None) {
        (200, found) => Some(found),
        (404, _) => None,
        (status, answer) => panic!("GET {path}: {status} {answer}"),
    }
}

/// Returns what `docker inspect` shows of a container, if it exists.
pub fn inspect(container: &str) -> Option<Value> {
    find(&format!("/containers/{container}/json"))
}

/// Returns what `docker logs --timestamps` shows. Each line begins with the bytes of its frame.
pub fn logs_with_times(container: &str) -> String {
    let path = format!("/containers/{container}/logs?stdout=1&stderr=1&timestamps=1");
    send("GET", &path, "text/plain", &[]).unwrap_or_else(|error| panic!("GET {path}: {error}")).1
}

pub fn inspect_image(image: &str) -> Option<Value> {
    find(&format!("/images/{image}/json"))
}

pub fn inspect_volume(name: &str) -> Option<Value> {
    find(&format!("/volumes/{name}"))
}

/// Returns the ids of containers, stopped ones too, that bear a label, given as `name=value`.
pub fn containers(label: &str) -> Vec<String> {
    list_containers("label", label).expect("the engine lists containers")
}

/// Returns the names of volumes that bear a label, given as `name=value`.
pub fn volumes(label: &str) -> Vec<String> {
    list_volumes(label).expect("the engine lists volumes")
}

pub(crate) fn list_containers(filter: &str, value: &str) -> io::Result<Vec<String>> {
    let (_, found) = try_request("GET", &format!("/containers/json?all=1&{}", filters(filter, value)), None)?;
    Ok(members(&found, "Id"))
}

fn list_volumes(label: &str) -> io::Result<Vec<String>> {
    let (_, found) = try_request("GET", &format!("/volumes?{}", filters("label", label)), None)?;
    Ok(members(&found["Volumes"], "Name"))
}

fn filters(filter: &str, value: &str) -> String {
    let escaped: String = json!({filter: [value]}).to_string().bytes().map(|b| format!("%{b:02x}")).collect();
    format!("filters={escaped}")
}

fn members(list: &Value, name: &str) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item[name].as_str()?.to_owned())).collect()
}

/// Sends SIGKILL to a running container.
pub fn kill(container: &str) {
    let (status, answer) = request("POST", &format!("/containers/{container}/kill"), None);
    assert_eq!(status, 204, "killing {container}: {answer}");
}

/// Removes a container, running or not, with its anonymous volumes.
pub fn remove(container: &str) {
    let (status, answer) = try_remove(container).expect("the engine answers");
    assert!(matches!(status, 204 | 404), "removing {container}: {status} {answer}");
}

pub(crate) fn try_remove(container: &str) -> io::Result<(u16, Value)> {
    try_request("DELETE", &format!("/containers/{container}?force=1&v=1"), None)
}

/// A guard that removes the containers and volumes with a label when it is dropped, even by a failing test.
#[derive(Debug)]
pub struct CleanupGuard(String);

impl CleanupGuard {
    /// The value must be the test's own: see [`crate::unique`].
    pub fn label(name: &str, value: &str) -> Self {
        assert!(!value.is_empty(), "a label without a value could match what others made");
        Self(format!("{name}={value}"))
    }

    pub fn containers(&self) -> Vec<String> {
        containers(&self.0)
    }

    pub fn volumes(&self) -> Vec<String> {
        volumes(&self.0)
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        for id in list_containers("label", &self.0).unwrap_or_default() {
            let _ = try_remove(&id);
        }
        for name in list_volumes(&self.0).unwrap_or_default() {
            let _ = try_request("DELETE", &format!("/volumes/{name}"), None);
        }
    }
}
