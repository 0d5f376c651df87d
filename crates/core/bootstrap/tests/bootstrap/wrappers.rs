//! Faults in what surrounds a script: encodings, YAML, MIME and size.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use stowline_bootstrap::Platform;
use stowline_bootstrap::check::MAX_BYTES;

use crate::checking::MIXED;
use crate::{assert_faults, check};

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn faults_are_found_through_every_encoding() {
    let base64 = BASE64_STANDARD.encode(MIXED);
    let wrapped = format!("{}\r\n{}\r\n", &base64[..76], &base64[76..]);
    let both = BASE64_STANDARD.encode(gzip(MIXED));
    for input in [wrapped.into_bytes(), gzip(MIXED), both.clone().into_bytes(), utf16(MIXED), utf16(&base64)]
    {
        assert_faults(input, &[(4, "Linux"), (5, "Linux"), (6, "Linux")]);
    }
    assert_eq!(check(both.as_bytes(), None).format, "EC2Launch tags in gzip in base64");
}

#[test]
fn marks_and_line_ends_are_faults_only_where_they_break_something() {
    assert_faults("\u{feff}#!/bin/sh\ntrue\n", &[(1, "BOM")]);
    assert_faults("\u{feff}#cloud-config\nruncmd: [ls]\n", &[(1, "BOM")]);
    assert_faults(utf16("#!/bin/sh\ntrue\n"), &[(1, "UTF-16")]);
    assert_faults(&utf16("<powershell>Get-Date</powershell>")[2..], &[(1, "NUL")]);
    assert_faults(b"#!/bin/sh\necho Gr\xfc\xdfe\n", &[(2, "not valid UTF-8")]);
    assert_faults(BASE64_STANDARD.encode(b"#!/bin/sh\necho Gr\xfc\xdfe\n"), &[(2, "not valid UTF-8")]);
    assert_faults("#!/bin/sh\rtrue\r", &[(1, "CR alone")]);
    assert_faults("#!/bin/sh\r\ntrue\r\n", &[(1, "CRLF")]);
    assert_faults("\n  #!/bin/sh\ntrue\n", &[(2, "very first")]);
    assert_faults("#cloud-config\r\nruncmd: [ls]\r\n", &[]);
    assert_faults("\u{feff}<powershell>\r\nGet-Date\r\n</powershell>\r\n", &[]);
}

#[test]
fn text_that_nothing_would_run_is_a_fault() {
    assert_faults("yum install -y jq\n", &[(1, "nothing would run")]);
    assert_faults("reboot", &[(1, "nothing would run")]);
    assert!(check(b"Get-Date", Some(Platform::Ec2)).findings[0].message.contains("tags"));
    assert_faults(" \n", &[(0, "empty")]);
    assert_faults("[settings.ecs]\ncluster = \"lab\"\n", &[]);
}

#[test]
fn size_is_counted_as_the_platform_counts_it() {
    let script = |bytes: usize| format!("#!/bin/sh\n{}", "#".repeat(bytes - 10));
    assert_faults(BASE64_STANDARD.encode(script(16_384)), &[]);
    assert_faults(script(16_385), &[(0, "16385 bytes")]);
    assert_faults(gzip(script(100_000)), &[]);
    assert!(!check(script(49_149).as_bytes(), Some(Platform::OpenStack)).has_faults());
    assert!(check(script(49_150).as_bytes(), Some(Platform::OpenStack)).has_faults());
    assert_faults(gzip(script(MAX_BYTES + 1)), &[(0, "MiB")]);
    assert_faults(&gzip(MIXED)[..30], &[(0, "damaged")]);
}

#[test]
fn cloud_config_commands_are_checked_on_their_own_lines() {
    let text = "#cloud-config
write_files:
- path: /opt/a.ps1
  content: Import-Module it's
- path: /opt/a.sh
  content: |
    #!/bin/sh
    Get-Date
runcmd:
- if true; then
- |

  echo fine
  Import-Module ECSTools
- fi
- [echo, \"it's\"]
- [Restart-Service, docker]
- echo note: this
";
    assert_faults(text, &[(8, "Get-Date"), (14, "Import-Module"), (17, "Restart-Service"), (18, "mapping")]);
    assert_faults("#cloud-config\nruncmd: [a]\nruncmd: [b]\n", &[(3, "appears again")]);
    assert_faults("#cloud-config\nruncmd:\n- 'a\n", &[(3, "invalid YAML")]);
    assert_faults("#cloud-config\nruncmd:\n- 'dir \"C:\\\"'\n", &[]);
    assert_faults("#cloud-config\n", &[]);
}

#[test]
fn ec2launch_yaml_is_checked_with_its_scripts() {
    let text = "version: 1.1
tasks:
- task: executeScript
  inputs:
  - frequency: daily
    type: powershell
    runAs: localSystem
    content: |-
      Get-Date
      sudo reboot
";
    assert_faults(text, &[(5, "once or always"), (10, "`sudo`")]);
}

#[test]
fn mime_parts_are_checked_on_the_lines_of_the_message() {
    let encoded = BASE64_STANDARD.encode("#!/bin/sh\necho 'a\n");
    let text = format!(
        "Content-Type: multipart/mixed;
 boundary=\"==B==\"
MIME-Version: 1.0

--==B==
Content-Type: text/x-shellscript
#!/bin/sh
Get-Date
--==B==
Content-Type: text/cloud-config

runcmd:
- Get-Date
--==B==
Content-Type: text/x-shellscript
Content-Transfer-Encoding: base64

{encoded}
--==B==
Content-Type: text/cloud-boothook

echo fine
--==B==--
"
    );
    let expected = [(8, "Get-Date"), (13, "Get-Date"), (18, "line 2 of the decoded text")];
    assert_faults(&text, &expected);
    assert_faults(text.replace('\n', "\r\n"), &expected);
    assert_faults(text.replacen("==B==", "other", 1), &[(1, "no line is the boundary")]);
}
