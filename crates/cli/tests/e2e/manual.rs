//! The manual: its links lead somewhere, and the commands of its first pages work.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stowline_testkit::program_available;

use crate::harness::{Home, loopback_address};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Splits a page at its code fences. The parts alternate between prose and code, and code begins with its
/// language.
fn parts(page: &Path) -> Vec<String> {
    fs::read_to_string(page).unwrap().split("```").map(str::to_owned).collect()
}

fn prose(page: &Path) -> String {
    parts(page).into_iter().step_by(2).collect()
}

/// Returns a page's anchors as GitHub makes them, with a number on a heading that repeats.
fn anchors(page: &Path) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for heading in prose(page).lines().filter(|line| line.starts_with('#')) {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let plain = words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let mut names = [plain.clone()].into_iter().chain((1..).map(|number| format!("{plain}-{number}")));
        names.find(|name| anchors.insert(name.clone()));
    }
    anchors
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Returns each relative link's file and anchor.
fn links(page: &Path) -> Vec<(PathBuf, Option<String>)> {
    let text = prose(page);
    let outside_code: String = text.lines().flat_map(|line| line.split('`').step_by(2)).collect();
    let targets = outside_code.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    let link = |target: &str| {
        let (file, anchor) = target.split_once('#').map_or((target, None), |(a, b)| (a, Some(b.to_owned())));
        (if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) }, anchor)
    };
    targets.filter(|target| !target.contains("://")).map(link).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_to_every_page() {
    let pages = pages_in(&root().join("docs"));
    let mut faults = Vec::new();
    for page in pages.iter().chain(&pages_in(&root())) {
        for (file, anchor) in links(page) {
            if !file.exists() || anchor.as_ref().is_some_and(|anchor| !anchors(&file).contains(anchor)) {
                faults.push(format!("{} links to {} {anchor:?}", page.display(), file.display()));
            }
        }
    }
    let listed: Vec<_> = links(&root().join("README.md")).into_iter().map(|(file, _)| file).collect();
    let unlisted = pages.iter().filter(|page| !listed.contains(page));
    faults.extend(unlisted.map(|page| format!("the README does not link to {}", page.display())));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// This prelude stands in for the build, and waits where a page tells its reader to.
const PRELUDE: &str = r#"
set -eo pipefail
exec 2>&1
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
cargo() {
  case "$*" in
    'run -- '*) "$PROGRAM" "${@:3}" ;;
    'install --locked --path '*) grep -qx 'name = "stowline"' "$4/Cargo.toml" && ln -s "$PROGRAM" "$HOME/bin/" ;;
    'test --workspace') ;;
    *) echo "nothing stands in for cargo $*" && return 1 ;;
  esac
}
ready() { stowline bootstrap verify --data-dir "$XDG_DATA_HOME/stowline/local-agent"; }
exits_1() { local status=0; "$@" || status=$?; [ $status = 1 ]; }
"#;

fn script(page: &str) -> String {
    let parts = parts(&root().join(page));
    let blocks = parts.iter().skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    let line = |line: &str| match line.strip_suffix("# exits 1") {
        Some(command) => format!("exits_1 {command}\n"),
        None if line.starts_with("stowline up &") => format!("{line}\nready\n"),
        None => format!("{line}\n"),
    };
    blocks.flat_map(str::lines).map(line).collect()
}

/// Runs a script in one shell, in a stand-in for a checkout, and returns what it printed.
fn follow(home: Home, script: &str) -> String {
    let (bin, checkout) = (home.path("bin"), PathBuf::from(home.path("checkout")));
    [Path::new(&bin), &checkout].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    for name in ["crates", "examples"] {
        std::os::unix::fs::symlink(root().join(name), checkout.join(name)).unwrap();
    }
    let mut shell = Command::new("timeout");
    shell
        .args(["300", "bash", "-c", &format!("{PRELUDE}{script}")])
        .current_dir(checkout)
        .stdin(Stdio::null());
    shell.env_clear().envs(home.variables.iter().cloned()).envs([
        ("PATH", format!("{bin}:/usr/bin:/bin")),
        ("PROGRAM", env!("CARGO_BIN_EXE_stowline").to_owned()),
        ("STOWLINE_LISTEN", loopback_address()),
    ]);
    let done = shell.output().unwrap();
    let printed = String::from_utf8_lossy(&done.stdout).into_owned();
    assert!(done.status.success(), "{}:\n{printed}", done.status);
    printed
}

#[track_caller]
fn assert_in_order(printed: &str, phrases: &[&str]) {
    phrases.iter().fold(printed, |rest, phrase| {
        rest.split_once(phrase).unwrap_or_else(|| panic!("{phrase:?} is missing or too early:\n{printed}")).1
    });
}

/// Returns the AWS CLI that `cargo xtask interop` and `cargo xtask lint-python` install.
fn aws_cli() -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("stowline-tools/python/bin/aws")).filter(|program| program.exists())
}

#[test]
fn the_commands_of_the_readme_work() {
    if !program_available("timeout") {
        return;
    }
    let mut phrases = vec!["hello from the app", "serving the ECS API", "/console"];
    let aws = aws_cli().inspect(|_| phrases.push(r#""runningCount": 2"#)).unwrap_or_else(|| {
        stowline_testkit::skip("the README's aws command, since the AWS CLI is not installed");
        "true".into()
    });
    let script = format!("aws() {{ {aws:?} \"$@\"; }}\n{}", script("README.md"));
    assert_in_order(&follow(Home::new(), &script), &phrases);
}

/// The README's test uses Docker where there is an engine, so this one goes without.
#[test]
fn the_commands_of_getting_started_work() {
    if !program_available("timeout") {
        return;
    }
    let printed = follow(Home::without_docker(), &script("docs/getting-started.md"));
    let cause = r#""909o" is not a port"#;
    assert_in_order(
        &printed,
        &["listening on port 8080", "rolled back", cause, cause, "/console", "is drained"],
    );
}
