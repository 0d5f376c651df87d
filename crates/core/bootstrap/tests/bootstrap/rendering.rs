//! What `render` writes.

use std::fmt::Display;
use std::str::FromStr;

use stowline_bootstrap::{
    Change, Error, Join, LinuxFormat, LinuxStep, Plan, Platform, Program, Recipe, Target, WindowsFormat,
    WindowsStep, powershell_module, render,
};

use crate::{DIGEST, assert_faults, check, checking, every_format, join, linux, windows};

/// Returns a recipe for every way to keep, skip or replace each step.
fn recipes<Format: Default + Copy, Step: Ord + Copy + Display, Commands: FromStr<Err = Error>>(
    format: Format,
    steps: &[Step],
) -> Vec<Recipe<Format, Step, Commands>> {
    let recipe = |number: u32| {
        let change = |(place, step): (u32, &Step)| match number / 3_u32.pow(place) % 3 {
            0 => None,
            1 => Some((*step, Change::Skip)),
            _ => Some((*step, Change::Replace(format!("echo own-{step}").parse().unwrap()))),
        };
        let (before, after) = (vec!["echo first".parse().unwrap()], vec!["echo 'läst'".parse().unwrap()]);
        Recipe { format, persist: false, before, after, steps: (0..).zip(steps).filter_map(change).collect() }
    };
    (0..3_u32.pow(steps.len() as u32)).map(recipe).collect()
}

#[test]
fn every_choice_of_steps_passes_the_checker_in_every_format() {
    let on_linux =
        LinuxFormat::ALL.iter().flat_map(|&format| recipes(format, LinuxStep::ALL)).map(Target::Linux);
    let on_windows =
        WindowsFormat::ALL.iter().flat_map(|&format| recipes(format, WindowsStep::ALL)).map(Target::Windows);
    for target in on_linux.chain(on_windows) {
        let text = render(&Plan::new("win-lab", target.clone()), &join()).unwrap().text;
        assert_eq!(check(text.as_bytes(), None).findings, [], "{target:?}");
        assert!(text.is_ascii() || matches!(target, Target::Linux(_)));
    }
    assert_eq!(check(powershell_module().as_bytes(), None).findings, []);
}

#[test]
fn steps_run_in_order_around_the_changes() {
    let steps =
        [(LinuxStep::Guard, Change::Skip), (LinuxStep::Fetch, Change::Replace("cp a b".parse().unwrap()))];
    let (before, after) = (vec!["true".parse().unwrap(); 2], vec!["true".parse().unwrap()]);
    let plan =
        Plan::new("lab", Target::Linux(Recipe { before, after, steps: steps.into(), ..Recipe::default() }));
    let text = render(&plan, &join()).unwrap().text;
    let begun: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("stowline_begin ")).collect();
    let expected = "start before-1 before-2 fetch configure service verify after-1 finished";
    assert_eq!(begun.join(" "), expected);
    assert!(text.contains("fetch\ncp a b\n") && !text.contains("curl"));
    assert!(text.contains("\nblock-instance-metadata = false\n"));
}

#[test]
fn awkward_commands_survive_every_wrapper() {
    for mut plan in every_format() {
        match &mut plan.target {
            Target::Linux(recipe) => {
                recipe.after = vec![
                    checking::SHELL.parse().unwrap(),
                    "cat <<E\n--stowline-0-boundary--\nE".parse().unwrap(),
                ];
            }
            Target::Windows(recipe) => recipe.after = vec![checking::POWERSHELL.parse().unwrap()],
        }
        assert_eq!(check(render(&plan, &join()).unwrap().text.as_bytes(), None).findings, []);
    }
}

fn config(text: &str) -> toml::Table {
    let lines = text.lines().map(str::trim_start).skip_while(|line| !line.starts_with("server = "));
    lines.take_while(|line| line.contains(" = ")).collect::<Vec<_>>().join("\n").parse().unwrap()
}

#[test]
fn values_stay_text_in_every_format() {
    const PIECES: [&str; 18] = [
        "'",
        "\"",
        "\u{2019}",
        "\u{201c}",
        "$(id)",
        "`",
        "\\",
        "</powershell>",
        "<persist>",
        "'@",
        "${A}",
        "#",
        " = ",
        "STOWLINE_CONFIG",
        "Ñ",
        "🚢",
        "\u{2028}",
        "--stowline-0-boundary",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let mut value = || format!("a{}z", String::from_iter((0..6).map(|_| random.choice(PIECES).unwrap())));
    for mut plan in every_format().flat_map(|plan| vec![plan; 30]) {
        let join = Join { token: value(), ..join() };
        plan.settings.host_name = Some(value());
        plan.settings.attributes.insert("path".to_owned(), Some("C:\\a b@c".to_owned()));
        let text = render(&plan, &join).unwrap().text;
        let config = config(&text);
        assert_eq!(config["token"].as_str(), Some(&*join.token));
        assert_eq!(config["host-name"].as_str(), plan.settings.host_name.as_deref());
        assert_eq!(config["attribute"][0].as_str(), Some("path=C:\\a b@c"));
        assert!(text.is_ascii());
        assert_faults(&text, &[]);
    }
    let broken = Join { token: "a\n'@".to_owned(), ..join() };
    assert_eq!(render(&linux(LinuxFormat::Shell), &broken).err(), Some(Error::Token));
}

#[test]
fn the_guard_is_on_by_default_on_linux_alone() {
    for mut plan in every_format() {
        for (asked, written) in [(None, true), (Some(false), false)] {
            plan.settings.block_instance_metadata = asked;
            let guarded = config(&render(&plan, &join()).unwrap().text).remove("block-instance-metadata");
            assert_eq!(guarded, matches!(plan.target, Target::Linux(_)).then(|| written.into()));
        }
    }
}

#[test]
fn the_program_is_pinned_or_a_warning_says_that_it_is_not() {
    for mut plan in every_format() {
        plan.settings.block_instance_metadata = Some(false);
        let pinned = render(&plan, &join()).unwrap();
        assert!(pinned.warnings.is_empty() && !pinned.text.contains("windows-x86_64"));
        let bare = Join::new(join().server, "token");
        let warnings = render(&plan, &bare).unwrap().warnings;
        assert!(matches!(&warnings[..], [ca, pin] if ca.contains("no CA") && pin.contains("not pinned")));
        plan.program =
            Some(Program { sha256: DIGEST.parse().unwrap(), url: "https://m.test/a".parse().ok() });
        let own = render(&plan, &bare).unwrap();
        assert!(
            own.warnings.len() == 1 && own.text.contains("https://m.test/a") && own.text.contains(DIGEST)
        );
    }
}

#[test]
fn only_certificates_are_taken_from_the_ca_file() {
    let key = pem::encode(&pem::Pem::new("PRIVATE KEY", *b"secret"));
    let both = Join { ca_pem: join().ca_pem.map(|ca| format!("$(id)\n{key}{ca}")), ..join() };
    let plan = linux(LinuxFormat::Shell);
    assert!(render(&plan, &both) == render(&plan, &join()));
    assert_eq!(render(&plan, &Join { ca_pem: Some(key), ..join() }).err(), Some(Error::Authority));
}

#[test]
fn windows_user_data_leaves_room_on_ec2_and_too_much_is_an_error() {
    let mut plan = windows(WindowsFormat::Ec2LaunchV2);
    let size = render(&plan, &join()).unwrap().text.len();
    assert!(size + 3000 < Platform::Ec2.limit(), "{size}");
    plan.target =
        Target::Windows(Recipe { after: vec!["#".repeat(9000).parse().unwrap()], ..Recipe::default() });
    assert!(matches!(render(&plan, &join()), Err(Error::TooLarge { platform: Platform::Ec2, .. })));
    plan.platform = Some(Platform::Azure);
    assert!(render(&plan, &join()).is_ok());
}

#[test]
fn each_wrapper_persists_in_its_own_way() {
    let marks = [
        "scripts/per-boot/",
        "x-shellscript-per-boot",
        "<persist>true</persist>",
        "frequency: always",
        "exit 1002",
    ];
    let wrapped = every_format()
        .filter(|plan| ![linux(LinuxFormat::Shell), windows(WindowsFormat::PowerShell)].contains(plan));
    for (mut plan, mark) in wrapped.zip(marks) {
        assert!(!render(&plan, &join()).unwrap().text.contains(mark));
        let (Target::Linux(Recipe { persist, .. }) | Target::Windows(Recipe { persist, .. })) =
            &mut plan.target;
        *persist = true;
        let text = render(&plan, &join()).unwrap().text;
        assert!(text.contains(mark), "{mark}");
        assert_faults(text, &[]);
    }
}
