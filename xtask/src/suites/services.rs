//! What the `services` suite needs: Terraform with the AWS provider, and Traefik.

use std::process::Command;

use anyhow::Result;

use crate::tools;

pub(super) fn prepare(pytest: &mut Command) -> Result<()> {
    tools::debian(&["busybox-static"])?;
    let terraform = tools::conda("terraform", &["terraform=1.15", "terraform-provider-aws=6.46"])?;
    let traefik = tools::conda("traefik", &["traefik=3.7"])?;
    pytest.env("STOWLINE_TEST_TERRAFORM_PREFIX", terraform);
    pytest.env("STOWLINE_TEST_TRAEFIK", traefik.join("bin/traefik"));
    Ok(())
}
