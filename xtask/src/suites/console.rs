//! What the `console` suite needs: Debian's Chromium, and Playwright, which never downloads a browser.

use std::process::Command;

use anyhow::Result;

use crate::tools;

const PLAYWRIGHT: &str = "playwright==1.66.1";

pub(super) fn prepare(pytest: &mut Command) -> Result<()> {
    tools::debian(&["busybox-static", "chromium", "fonts-dejavu-core"])?;
    let pip = tools::python_environment()?.join("pip");
    let packages = tools::cached("playwright", PLAYWRIGHT, |directory| {
        tools::run(Command::new(pip).args(["install", "--quiet", PLAYWRIGHT, "--target"]).arg(directory))
    })?;
    pytest.env("PYTHONPATH", packages);
    Ok(())
}
