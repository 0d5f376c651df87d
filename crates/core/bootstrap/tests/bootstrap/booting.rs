//! What user data does to its machine: what it waits for, and the settings that it writes.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{assert_faults, check};

fn script(lines: &str) -> String {
    format!("#!/bin/bash\n{lines}\n")
}

fn mime(kind: &str, body: &str) -> String {
    format!("Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: {kind}\n\n{body}\n--B--\n")
}

#[track_caller]
fn assert_warns(text: &str, line: usize, words: &str) {
    let report = check(text.as_bytes(), None);
    let is_expected =
        matches!(&report.findings[..], [only] if only.line == Some(line) && only.message.contains(words));
    assert!(is_expected && !report.has_faults(), "{report:#?}");
}

/// Returns each setting that reaches the validator, after its line number.
fn settings(text: &str) -> Vec<String> {
    let report = stowline_bootstrap::check::check(text.as_bytes(), None, |line| Err(line.to_owned()));
    let validated = report.findings.iter().filter_map(|finding| {
        let (_, setting) = finding.message.strip_prefix("the agent would refuse")?.split_once(": ")?;
        Some(format!("{} {setting}", finding.line?))
    });
    validated.collect()
}

#[test]
fn waiting_for_what_starts_after_the_user_data_is_a_fault() {
    for line in [
        "systemctl start ecs",
        "sudo -E /usr/bin/systemctl restart docker ecs.service",
        "systemctl --now enable \"ecs\" || true",
        "service ecs start",
        "if true; then sh -c 'systemctl start ecs'; fi",
        "cloud-init-per once agent systemctl start ecs",
        "sleep 9 & systemctl start ecs",
        "cloud-init status --wait",
    ] {
        assert_faults(script(line), &[(2, "waits for ever")]);
        assert_faults(format!("#cloud-boothook\n{line}\n"), &[(2, "waits for ever")]);
        assert_faults(format!("#cloud-config\nruncmd:\n- {line}\n"), &[(3, "waits for ever")]);
        assert_faults(mime("text/x-shellscript", &script(line)), &[(7, "waits for ever")]);
    }
    assert_faults("#cloud-config\nbootcmd:\n- [systemctl, start, ecs]\n", &[(3, "--no-block ecs.service")]);
    assert_faults(script("bash <<EOF\ntrue\nsystemctl start ecs\nEOF"), &[(4, "waits for ever")]);
    let unit =
        "cat >/etc/systemd/system/own.service <<EOF\n[Unit]\nAfter=ecs.service\nEOF\nsystemctl start own";
    assert_faults(script(unit), &[(6, "`own.service` starts only after")]);
}

#[test]
fn a_start_that_the_boot_does_not_wait_for_is_valid() {
    for lines in [
        "systemctl enable --now --no-block ecs.service",
        "systemctl enable ecs; systemctl stop ecs; systemctl restart docker",
        "nohup systemctl start ecs >/dev/null 2>&1 &",
        "(sleep 5; systemctl start ecs) &",
        "{\nsystemctl start ecs\n} &",
        "systemctl start ecs &&\n  echo started &",
        "later() { systemctl start ecs; }\nlater &",
        "sed -i '/After=cloud-final.service/d' /usr/lib/systemd/system/ecs.service\nsystemctl start ecs",
        "cat >/opt/fix.sh <<EOF\nsystemctl start ecs\nEOF",
        "start ecs\ncurl http://localhost:51678/v1/metadata",
    ] {
        assert_eq!(check(script(lines).as_bytes(), None).findings, [], "{lines}");
    }
    let written = |path| {
        format!(
            "#cloud-config\nwrite_files:\n- path: {path}\n  content: |\n    #!/bin/sh\n    systemctl start ecs\n"
        )
    };
    assert_faults(written("/opt/fix.sh"), &[]);
    assert_faults(written("/var/lib/cloud/scripts/per-boot/a.sh"), &[(6, "waits for ever")]);
}

#[test]
fn what_is_likely_to_hang_or_lose_a_setting_is_a_warning() {
    assert_warns("#cloud-boothook\nsystemctl restart docker\n", 2, "may wait for ever");
    assert_warns(&script("until curl -s localhost:51678/v1/metadata; do sleep 1; done"), 2, "cannot answer");
    assert_warns("<powershell>\n$name = Read-Host 'Name'\n</powershell>", 2, "waits for input");
    assert_warns(&script("echo A=1 >/etc/ecs/ecs.config\necho B=2 >/etc/ecs/ecs.config"), 3, "are lost");
}

#[test]
fn text_in_another_language_than_its_header_is_a_fault() {
    let yaml = "runcmd:\n- echo hello\npackages: [jq]\n";
    for header in ["#cloud-boothook", "#!/bin/sh", "#ps1"] {
        assert_faults(format!("{header}\n{yaml}"), &[(2, "`runcmd:` is YAML")]);
    }
    assert_faults(script("#cloud-config\nrepo_update: true"), &[(3, "is YAML")]);
    assert_faults(mime("text/cloud-boothook", &format!("#cloud-config\n{yaml}")), &[(7, "is YAML")]);
    assert_faults(mime("text/cloud-config", &script("yum install -y jq")), &[(7, "must be a YAML mapping")]);
    assert_faults("#cloud-config\nruncmd: echo hello\n", &[(2, "must be a list")]);
    assert_faults(script(": nothing\necho note: this\ncat <<EOF\nkey: value\nEOF"), &[]);
    assert_faults("#ps1\nD:\n", &[]);
}

#[test]
fn settings_are_validated_as_the_shell_writes_them() {
    for (lines, expected) in [
        (r#"echo A=["b","c"] >> /etc/ecs/ecs.config"#, &["2 A=[b,c]"][..]),
        (r#"echo A=[\"b\"] 2>/dev/null >>/etc/ecs/ecs.config"#, &[r#"2 A=["b"]"#]),
        (r#"echo 'A={"b":"$c"}' | sudo tee -a /etc/ecs/ecs.config >/dev/null"#, &[r#"2 A={"b":"$c"}"#]),
        (r#"echo -e "A=1\nB=$b\nC=3" > "/etc/ecs/ecs.config""#, &["2 A=1", "2 C=3"]),
        (r"printf '%s\n' A=1 B=2 >> /etc/ecs/ecs.config", &["2 A=1", "2 B=2"]),
        ("cat <<EOF >/etc/ecs/ecs.config\nA=$(hostname)\nB=\"2\"\nEOF", &["4 B=\"2\""]),
        ("cat >/etc/ecs/ecs.config <<-'EOF'\n\tA=$(hostname)\nB=${Cluster}\nEOF", &["3 A=$(hostname)"]),
        ("cat <<EOF | tee /etc/ecs/ecs.config\nA=1\nEOF", &["3 A=1"]),
        ("tee -a /etc/ecs/ecs.config <<< A=1", &["2 A=1"]),
        (
            "{\necho A=1\necho B=$(echo b)\necho no >/tmp/a\necho C=3\n} >> /etc/ecs/ecs.config",
            &["3 A=1", "6 C=3"],
        ),
        ("sudo sh -c \"echo A=1 >> /etc/ecs/ecs.config\"", &["2 A=1"]),
        ("FILE=/etc/ecs/ecs.config\necho A=1 >> \"${FILE}\"", &["3 A=1"]),
        ("echo A=1 >> /etc/other; echo B=2 | sed s/2/3/ >> /etc/ecs/ecs.config", &[]),
    ] {
        assert_eq!(settings(&script(lines)), expected, "{lines}");
    }
}

#[test]
fn settings_are_found_in_cloud_config_mime_and_powershell() {
    let file = "#cloud-config\nwrite_files:\n- path: /etc/ecs/ecs.config\n";
    assert_eq!(settings(&format!("{file}  content: |\n    A=1\n    B=2\n")), ["5 A=1", "6 B=2"]);
    let encoded = format!("{file}  encoding: b64\n  content: {}\n", BASE64_STANDARD.encode("A=1"));
    assert_eq!(settings(&encoded), ["5 A=1 (line 1 of the decoded text)"]);
    let listed = "#cloud-config\nruncmd:\n- [sh, -c, \"echo 'A=1' >> /etc/ecs/ecs.config\"]\n";
    assert_eq!(settings(listed), ["3 A=1"]);
    assert_eq!(settings(&mime("text/cloud-boothook", "echo A=1 >> /etc/ecs/ecs.config")), ["6 A=1"]);
    let windows = r#"<powershell>
[Environment]::SetEnvironmentVariable("ECS_A", "[`"b`"]", "Machine")
[System.Environment]::SetEnvironmentVariable('ECS_B','it''s','Machine')
[Environment]::SetEnvironmentVariable("ECS_C", "$name", "Machine")
[Environment]::SetEnvironmentVariable("PATH", "C:\", "Machine")
setx /M ECS_D 4
Initialize-ECSAgent -Cluster lab -LoggingDrivers '[awslogs]'
</powershell>"#;
    let expected = [
        r#"2 ECS_A=["b"]"#,
        "3 ECS_B=it's",
        "6 ECS_D=4",
        "7 ECS_CLUSTER=lab",
        "7 ECS_AVAILABLE_LOGGING_DRIVERS=[awslogs]",
    ];
    assert_eq!(settings(windows), expected);
}
