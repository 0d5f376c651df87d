//! No file can panic the reader, exhaust it, or drive the terminal.

use stowline_definition::file::{MAX_FILE_BYTES, check, read_value};
use stowline_definition::{normalise, plan};

use crate::templates::STACK;
use crate::{SHOP_JSON, SHOP_YAML};

fn report(name: &str, text: &str) -> String {
    check(name, text.as_bytes()).render(false)
}

fn is_safe_to_print(text: &str) -> bool {
    !text.contains(|c: char| (c.is_control() && c != '\n') || ['\u{202e}', '\u{2028}'].contains(&c))
}

#[test]
fn size_depth_and_alias_expansion_are_bounded() {
    assert!(report("big", &" ".repeat(MAX_FILE_BYTES + 1)).contains("larger than 1 MiB"));
    assert!(report("wide", &format!("[{}]", "1,".repeat(40_000))).contains("more than 32768 values"));
    for (name, text) in [
        ("deep.json", "[".repeat(100_000)),
        ("deep.json", "{\"a\":".repeat(100_000)),
        ("deep.json", "[".repeat(100) + &"]".repeat(100)),
        ("deep.yaml", "- ".repeat(100_000)),
        (
            "deep.yaml",
            (0..100).fold("a0: &a0 []\n".to_owned(), |text, n| format!("{text}a{0}: &a{0} [*a{n}]\n", n + 1)),
        ),
    ] {
        assert!(report(name, &text).contains("nested more than 64 levels"), "{}", &text[..20]);
    }
    let doubling = (0..40)
        .fold("a0: &a0 x\n".to_owned(), |text, n| format!("{text}a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1));
    assert!(report("laughs.yaml", &doubling).contains("aliases expand"));
    assert!(report("loop.yaml", "a: &a [*a]").contains("inside its own anchor"));
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let keys: String = (0..500).map(|number| format!("key{number}: 1\n")).collect();
    let values = format!("volumes:\n{}", "- 1\n".repeat(500));
    for text in [keys, values] {
        let report = report("flood.yaml", &text);
        assert_eq!(report.matches("error: ").count(), 50);
        assert!(report.ends_with("Only the first 50 findings in flood.yaml are shown.\n"));
    }
}

#[test]
fn text_from_the_file_cannot_drive_the_terminal() {
    let raw = "\u{1b}[2J\u{9b}\u{202e}\u{2028}\u{7}";
    for hostile in [raw, r"\u001b[2J\u009b\r\n"] {
        for from in ["family", "shop", "tcp", "linux", "migrate", "256"] {
            let checked = check(raw, SHOP_JSON.replacen(from, hostile, 1).as_bytes());
            assert!(checked.has_errors(), "{from}");
            assert!(is_safe_to_print(&checked.render(false)), "{:?}", checked.render(false));
            assert!(checked.findings.iter().all(|finding| !finding.message.contains(char::is_control)));
        }
    }
}

#[test]
fn damaged_files_are_refused_or_load_but_never_panic() {
    let wide = "界é".repeat(90);
    let pieces = [
        "\"", "'", "{", "}", "[", "]", ":", ",", "\n", "\t", " ", "-", "- ", "&a ", "*a", "<<: ", "!x ",
        "|\n", "#", "/*", "\\", "\\u", "“", "界", "🙂", "\u{301}", "\u{a0}", "\u{85}", "\u{1b}", "-1",
        "99999", "null", "%", "? ", &wide,
    ];
    let minified = SHOP_JSON.replace('\n', "");
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (name, sample) =
            [("a.json", SHOP_JSON), ("a.yaml", SHOP_YAML), ("a.yml", &minified), ("a", STACK)]
                [random.usize(..4)];
        let mut text = sample.to_owned();
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let longest = if random.u8(..10) == 0 { text.len() } else { 6 };
            let end = text.floor_char_boundary(start + random.usize(..=longest));
            text.replace_range(start..end, pieces[random.usize(..pieces.len())]);
        }
        let checked = check(name, text.as_bytes());
        assert!(is_safe_to_print(&checked.render(false)), "seed {seed}");
        assert!(
            read_value(name, text.as_bytes()).err().is_none_or(|error| is_safe_to_print(&error)),
            "seed {seed}"
        );
        assert!(
            checked.has_errors()
                || checked.definitions.iter().all(|definition| definition.request().is_some()),
            "seed {seed}"
        );
        if let Some(normalised) = checked.normalised() {
            assert!(plan(&normalised.definition, None, &[], &[]).is_ok(), "seed {seed}");
            assert_eq!(normalise(normalised.to_request()), Ok(normalised), "seed {seed}");
        }
    }
}
