//! Connects to the socket that a router has made in a directory of the node.

use std::io::{self, ErrorKind};
use std::path::Path;

#[cfg(target_os = "linux")]
pub(super) type Socket = tokio::net::UnixStream;
#[cfg(not(target_os = "linux"))]
pub(super) type Socket = tokio::io::Empty;

/// A link in the socket's place would lead to a socket of the node, so the file is opened without following
/// one, and then reached through its descriptor. That also lifts the limit on the length of a socket's path.
#[cfg(target_os = "linux")]
pub(super) async fn connect(path: &Path) -> io::Result<Socket> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileTypeExt;

    use nix::fcntl::{OFlag, open};

    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let file = std::fs::File::from(open(path, flags, nix::sys::stat::Mode::empty())?);
    if !file.metadata()?.file_type().is_socket() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a socket"));
    }
    Socket::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await
}

/// No log router is ever created on this system.
#[cfg(not(target_os = "linux"))]
pub(super) async fn connect(_path: &Path) -> io::Result<Socket> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_is_reached_at_any_depth_but_never_through_a_link() {
        let directory = tempfile::tempdir().unwrap();
        let [own, link, deep] = ["own", "link", &"d".repeat(200)].map(|name| directory.path().join(name));
        let _listener = tokio::net::UnixListener::bind(&own).unwrap();
        std::os::unix::fs::symlink(&own, &link).unwrap();
        assert_eq!(connect(&link).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        std::fs::rename(&own, &deep).unwrap();
        connect(&deep).await.unwrap();
    }
}
