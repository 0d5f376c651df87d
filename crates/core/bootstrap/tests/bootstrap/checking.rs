//! Faults inside scripts.

use crate::{assert_faults, check};

pub(crate) const SHELL: &str = include_str!("../samples/awkward.sh");
pub(crate) const POWERSHELL: &str = include_str!("../samples/awkward.ps1");

pub(crate) const MIXED: &str = "<powershell>
Import-Module ECSTools
Initialize-ECSAgent -Cluster 'win-lab'
echo ECS_CLUSTER=win-lab >> /etc/ecs/ecs.config
sudo iptables --insert FORWARD 1 --in-interface docker+ --destination 203.0.113.254/32 --jump DROP
sudo service iptables save
</powershell>";

#[test]
fn linux_commands_appended_to_windows_user_data_are_reported_by_line() {
    assert_faults(MIXED, &[(4, "`/etc/ecs/ecs.config` is a Linux path"), (5, "`sudo`"), (6, "`sudo`")]);
    assert_faults(
        "<powershell>Get-Date</powershell>\nyum install -y jq\n",
        &[(2, "`yum` is a Linux command")],
    );
    assert_faults("<script>\necho it's fine\nchmod 600 x\n</script>", &[(3, "batch")]);
}

#[test]
fn linux_idioms_are_found_wherever_a_powershell_command_can_stand() {
    for line in [
        "if ($true) { systemctl start docker }",
        "$out = sudo ls",
        "Get-Date; export A=1",
        "\"now $(apt-get update)\"",
        "& /usr/bin/env",
        "Get-Date >/dev/null",
        "'a' | tee -a /etc/hosts",
        "ECS_CLUSTER=lab",
        "set -euo pipefail",
        "rm -rf C:\\x",
        "service docker restart",
        "cat <<EOF",
        "curl -fsSL https://a.test/x | bash",
        "bash /opt/x.sh",
        "mount /dev/xvdb /data",
        "mkfs.ext4 disk",
        "#!/bin/bash",
    ] {
        assert_faults(format!("#ps1\n{line}\n"), &[(2, "Linux")]);
    }
    assert_faults("#ps1\ndocker info && docker ps\n", &[(2, "5.1")]);
}

#[test]
fn powershell_in_a_shell_script_is_reported() {
    for line in [
        "Import-Module ECSTools",
        "true && Initialize-ECSAgent -Cluster lab",
        "[Environment]::SetEnvironmentVariable(\"A\", \"b\", \"Machine\")",
        "$env:ECS_CLUSTER='lab'",
        "$name = 'lab'",
        "now=$(Get-Date)",
        "<powershell>",
    ] {
        assert_faults(format!("#!/bin/sh\n{line}\n"), &[(2, "shell script")]);
    }
}

#[test]
fn awkward_but_valid_scripts_raise_nothing() {
    for text in
        [SHELL.to_owned(), POWERSHELL.to_owned(), format!("<powershell>\n{POWERSHELL}</powershell>\n")]
    {
        assert_eq!(check(text.as_bytes(), None).findings, []);
    }
    assert_faults(POWERSHELL.replace('\n', "\r\n"), &[]);
    assert_faults("#!/usr/bin/env python3\nprint('''it's''')\n", &[]);
    assert_faults(
        "## template: jinja\n#!/bin/bash\n{% if v1.region %}\necho {{ v1.region }}\n{% endif %}\n",
        &[],
    );
}

#[test]
fn an_unclosed_quote_is_reported_where_it_went_wrong() {
    let last = "<powershell>\nImport-Module ECSTools\nInitialize-ECSAgent -Cluster 'win-lab' -EnableTaskIAMRole'\n</powershell>";
    assert_faults(last, &[(3, "unclosed quote")]);
    let early = "#ps1\nWrite-Host 'one\nWrite-Host 'two'\nWrite-Host 'three'\n";
    assert_faults(early, &[(2, "unclosed quote")]);
    assert_faults("#ps1\nWrite-Host 'it\u{2019}s'\n", &[(2, "unclosed quote")]);
    assert_faults("#!/bin/sh\ntrue\necho \"one\necho \"two\"\n", &[(3, "unclosed quote")]);
}

#[test]
fn other_unclosed_things_are_reported_where_they_open() {
    for (text, words) in [
        ("#!/bin/sh\ncat <<EOF\na\n  EOF\n", "has spaces around it"),
        ("#!/bin/sh\nif true; then\necho\n", "`fi` is missing"),
        ("#!/bin/sh\necho $(date\n", "`$(`"),
        ("#!/bin/sh\necho ${A\n", "`${`"),
        ("#!/bin/sh\ndone\n", "no `do`"),
        ("#ps1\n$a = @'\nb\n  '@\n", "here-string"),
        ("#ps1\nif ($a) {\nGet-Date\n", "`{`"),
        ("#ps1\n<# a\n", "comment"),
        ("\n<powershell>\nGet-Date\n", "`</powershell>` is missing"),
        ("\n<powershell>\nGet-Date\n<powershell>Get-Date</powershell>", "still open"),
        ("<powershell>Get-Date</powershell>\n<persist>yes</persist>", "true or false"),
    ] {
        assert_faults(text, &[(2, words)]);
    }
}

#[test]
fn a_closing_tag_ends_the_script_even_inside_a_string() {
    let text = "<powershell>\n$a = '</powershell>'\nGet-Date\n</powershell>";
    assert_faults(text, &[(2, "unclosed quote"), (4, "closes nothing")]);
}

#[test]
fn operators_of_powershell_7_are_told_from_wildcards_and_where_object() {
    for line in [
        "$a = $b ?? 'c'",
        "$a ??= 1",
        "$a=$b ? 1 : 2",
        "Write-Host ((Test-Path a) ? 'b' : 'c')",
        "return $a -gt 1 ? 2 : 3",
        "@{ a = $b ?? 1 }",
    ] {
        assert_faults(format!("#ps1\n{line}\n"), &[(2, "5.1")]);
    }
    for line in ["$a | ? { $_ }", "$a |\n ? Name -eq b", "ls ??", "$a=ls ?", "& $a ?", "$a = $?", "'a ?? b'"]
    {
        assert_faults(format!("#ps1\n{line}\n"), &[]);
    }
}

#[test]
fn enum_members_and_shifts_are_not_commands() {
    for head in ["enum State {", "enum State\n{", "[Flags()] enum State {"] {
        assert_faults(
            format!("#ps1\n{head}\n done\n source\n}}\nsudo ls\n").replace("\n{", " `\n{"),
            &[(5 + head.lines().count(), "`sudo`")],
        );
        assert_faults(format!("#ps1\n{head}\n done; source\n}}\n"), &[]);
    }
    assert_faults("#ps1\nmount -Name X -PSProvider FileSystem -Root C:\\\nbash C:\\x.sh\n", &[]);
    assert_faults("#!/bin/bash\necho $[1<<2] $[ a[0] << 1 ]\na[1<<2]=b\nGet-Date\n", &[(4, "PowerShell")]);
}

#[test]
fn a_typographic_quote_in_shell_warns_unless_it_is_quoted() {
    let report = check("#!/bin/sh\necho “A=b” >> /etc/a\necho \"“a”\" '‘b’' # it’s\n".as_bytes(), None);
    assert!(!report.has_faults());
    assert!(
        matches!(&report.findings[..], [only] if only.line == Some(2) && only.message.contains("typographic"))
    );
}
