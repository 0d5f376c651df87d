use serde_json::json;
use stowline_bootstrap::{Join, check};
use stowline_groups::{Group, file};
use stowline_model::attribute::capability;

const LINUX: &str = "\
name: rack
os: linux
maximum: 4
driver:
  name: lab
node:
  cpu: 2048
  memory: 4096
";

fn join() -> Join {
    Join::new("https://stowline.example:8470".parse().unwrap(), "token")
}

fn read(bytes: impl AsRef<[u8]>) -> Group {
    file::read("group.yaml", bytes.as_ref(), &join())
        .unwrap_or_else(|refusal| panic!("{}", refusal.render(false)))
}

fn windows() -> String {
    LINUX.replace("linux", "windows") + "  osFamily: windows_server_2019_core\n"
}

/// Asserts that the file is refused with `words`, on the line that holds `place`.
#[track_caller]
fn assert_refused(text: &str, place: &str, words: &str) {
    let refusal = file::read("group.yaml", text.as_bytes(), &join()).expect_err(text);
    let report = refusal.render(false);
    let line = text.lines().position(|line| line.contains(place)).unwrap() + 1;
    let reported_lines: Vec<_> =
        refusal.findings.iter().map(|finding| finding.lines.first().copied()).collect();
    assert!(reported_lines == [Some(line)] && report.contains(words), "line {line} is at fault:\n{report}");
}

#[test]
fn every_example_gives_user_data_that_passes_the_checker() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/groups");
    for (name, format) in [("local", "script"), ("linux-ec2", "script"), ("windows-ec2", "EC2Launch")] {
        let group = read(std::fs::read(format!("{folder}/{name}.yaml")).unwrap());
        let report =
            check::check(group.launcher.user_data(&join()).unwrap().text.as_bytes(), None, |_| Ok(None));
        assert!(report.findings.is_empty() && report.format.contains(format), "{name}: {report:?}");
        assert_eq!(group.warnings, [""; 0]);
    }
}

#[test]
fn a_file_gives_the_same_group_however_it_was_saved() {
    let text = format!(
        "{LINUX}  attributes: {{release: 1.10}}\nbootstrap:\n  before: |\n    echo ${{HOME}}\n    id\n"
    );
    let clean = read(&text);
    let crlf = text.replace('\n', "\r\n");
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(crlf.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let json = json!({
        "Name": "rack", "OS": "Linux", "maximum": "4", "driver": {"name": "lab", "settings": null},
        "node": {"cpu": 2048.0, "memory": 4096, "attributes": {"release": "1.10"}},
        "bootstrap": {"before": ["echo ${HOME}\r\nid"]},
    });
    for saved in [format!("\u{feff}{crlf}").into_bytes(), utf16, json.to_string().into_bytes()] {
        assert_eq!(read(saved), clean);
    }
}

#[test]
fn commands_of_the_other_system_are_refused_at_their_own_line() {
    let powershell = "    echo hello\n    Import-Module ECSTools\n    echo done\n";
    let bash = "    Write-Host hello\n    sudo yum install -y docker\n    Write-Host done\n";
    for (group, commands, place) in
        [(LINUX.to_owned(), powershell, "Import-Module"), (windows(), bash, "sudo")]
    {
        for member in ["before: |", "after:\n  - echo first\n  - |", "replace:\n   service: |"] {
            assert_refused(&format!("{group}bootstrap:\n  {member}\n{commands}"), place, place);
        }
    }
    assert_refused(
        &format!("{LINUX}bootstrap:\n  after:\n  - id\n  - Get-Service docker\n"),
        "Get-",
        "linux group",
    );
    assert_refused(
        &format!("{LINUX}bootstrap:\n  format: ec2launch-v2\n"),
        "format",
        "not a format for Linux",
    );
    assert_refused(
        &format!("{}bootstrap:\n  skip:\n  - guard\n", windows()),
        "guard",
        "not a step on Windows",
    );
    assert_refused(&format!("{LINUX}  osFamily: WINDOWS_SERVER_2022_CORE\n"), "osFamily", "LINUX");
    assert_refused(
        &windows().replace("windows_server_2019_core", "LINUX"),
        "osFamily",
        "WINDOWS_SERVER_2022_CORE",
    );
}

#[test]
fn each_mistake_gets_its_line() {
    for (from, to, place, words) in [
        ("maximum", "maximun", "maximun", "did you mean 'maximum'?"),
        ("memory", "memroy", "memroy", "did you mean 'memory'?"),
        ("4096", "4GB", "memory", "whole number"),
        ("2048", "0", "cpu", "from 1 to"),
        ("  cpu: 2048\n", "", "node", "node.cpu is missing"),
        ("rack", "a/b", "a/b", "letters, digits"),
        ("linux", "plan9", "os:", "linux or windows"),
        ("os:", "minimum: 5\nos:", "minimum", "from 0 to 4"),
        ("os:", "timeouts:\n  idle: 30\nos:", "idle", "with its unit"),
        ("os:", "timeouts:\n  driver: 1h\nos:", "1h", "to 10m"),
        ("lab", "/bin/sh", "/bin/sh", "never a path"),
        ("  cpu", "  attributes:\n    a: b\n    ecs.os-type: windows\n  cpu", "ecs.os", "cannot be set"),
        ("  cpu", "  attributes:\n    a: b\n    c: d,e\n  cpu", "d,e", "attribute c"),
        ("  cpu", "  attributes:\n    a: b\n    ssd:\n  cpu", "ssd", "must be text"),
        ("os:", "bootstrap:\n  skip: configure\nos:", "bootstrap", "its token"),
        ("os:", "bootstrap:\n  server: http://10.0.0.1\nos:", "server", "https"),
        ("lab", "local\n  settings:\n    imgae: x", "imgae", "did you mean 'image'?"),
        ("lab", "local\nbootstrap:\n  format: mime", "mime", "no cloud-init"),
        ("lab", "ec2\n  settings:\n    launchTemplate: x", "settings", "region must be given"),
        ("lab", "ec2\n  settings:\n    region: x", "settings", "launchTemplate is needed"),
    ] {
        assert_refused(&LINUX.replace(from, to), place, words);
    }
    assert_refused(&windows().replace("lab", "local"), "os:", "only Linux");
    assert_refused(
        &format!("{LINUX}bootstrap:\n  after: echo {}\n", "x".repeat(16 << 10)),
        "bootstrap",
        "size limit",
    );
}

#[test]
fn the_agent_is_told_the_shape_that_is_planned_with() {
    let more = "  allowHostProcesses: true\n  gpus: 2\n  attributes: {rack: r4, ssd: ''}\n";
    let launcher = read(windows() + more).launcher;
    let (shape, text) = (launcher.shape(), launcher.user_data(&join()).unwrap().text);
    let expected = json!({
        "ecs.os-type": "windows", "ecs.os-family": "WINDOWS_SERVER_2019_CORE",
        "ecs.os-type-detailed": "WINDOWS_SERVER_2019_CORE", "ecs.cpu-architecture": "x86_64",
        "rack": "r4", "ssd": null, capability::HOST_PROCESSES: null,
    });
    assert_eq!(json!(shape.attributes), expected);
    assert_eq!((shape.capacity.cpu.0, shape.capacity.memory.0, shape.capacity.gpus.len()), (2048, 4096, 2));
    assert!(shape.capacity.reserved_ports.iter().any(|port| port.number == 3389));
    for line in [
        "cpu = 2048",
        "memory = 4096",
        r#"gpu = "all""#,
        "allow-host-processes = true",
        r#"attribute = ["rack=r4", "ssd"]"#,
    ] {
        assert!(text.lines().any(|written| written == line), "{line}");
    }
}

#[test]
fn a_damaged_file_never_panics_and_is_never_refused_without_a_reason() {
    let sample = include_str!("../../../../examples/groups/windows-ec2.yaml");
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..300 {
        let mut text = sample.to_owned();
        let start = random.usize(..text.len());
        let end = (start + random.usize(..12)).min(text.len());
        text.replace_range(
            start..end,
            random.choice(["", "-", "[", "\n", ": ", "é", "99999999999", "'"]).unwrap(),
        );
        if let Err(refusal) = file::read("group.yaml", text.as_bytes(), &join()) {
            assert!(refusal.render(false).starts_with("error"), "{text}");
        }
    }
}
