//! What the metadata guard's suite needs. It runs as root, to make namespaces and start a second engine.

use anyhow::Result;

use crate::tools;

pub(super) fn prepare() -> Result<()> {
    tools::debian(&["busybox-static", "iproute2", "nftables", "util-linux"])
}
