//! No input makes the checker panic, hang or point outside the text.

use stowline_bootstrap::{Platform, render};

use crate::{check, checking, every_format, join};

#[test]
fn damaged_user_data_is_reported_within_its_lines() {
    const PIECES: [&str; 24] = [
        "'",
        "\"",
        "`",
        "\\",
        "$(",
        "${",
        "((",
        ")",
        "}",
        "<<",
        "@'\n",
        "<#",
        "\n",
        "\r",
        "é",
        "\u{2019}",
        "\0",
        "&",
        "<",
        "</powershell>",
        "[[ ",
        ": ",
        "case a in ",
        "\u{a0}",
    ];
    let mut samples: Vec<_> = every_format().map(|plan| render(&plan, &join()).unwrap().text).collect();
    samples.extend([checking::SHELL, checking::POWERSHELL, checking::MIXED].map(str::to_owned));
    let mut random = fastrand::Rng::with_seed(19);
    for mut text in samples.iter().cycle().take(1000).cloned() {
        for _ in 0..random.usize(1..8) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let reach = if random.u8(..10) == 0 { text.len() } else { 3 };
            let end = text.floor_char_boundary(start + random.usize(..=reach));
            text.replace_range(start..end, random.choice(PIECES).unwrap());
        }
        let lines = 1..=text.split(['\n', '\r']).count() + 1;
        for finding in check(text.as_bytes(), None).findings {
            assert!(finding.line.is_none_or(|line| lines.contains(&line)), "{finding:?} in {text}");
        }
    }
}

#[test]
fn endless_nesting_and_endless_faults_are_cut_short() {
    for (start, piece) in [
        ("#!/bin/sh\n", "\"$("),
        ("#!/bin/sh\n", "${"),
        ("#!/bin/sh\n", "( "),
        ("#!/bin/sh\n", "{ a & "),
        ("#!/bin/sh\n", "systemctl start ecs | tee ecs.config | bash |"),
        ("#ps1\n", "@{"),
        ("#ps1\n", "sudo a\n"),
        ("#cloud-config\n", "- "),
        ("", "<powershell>"),
        ("", "Content-Type: multipart/mixed; boundary=a\n\n--a\n"),
    ] {
        let report = check(format!("{start}{}", piece.repeat(20_000)).as_bytes(), Some(Platform::Unlimited));
        assert!(report.findings.len() <= 100, "{piece}");
        assert!(!report.findings.is_empty(), "{piece}");
    }
}
