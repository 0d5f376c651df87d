//! What is refused, and how the refusal reads.

use fastrand::Rng;
use stowline_query::{Expression, MAX_DEPTH, MAX_LENGTH, advice, contradiction};

use crate::{Machine, parse};

fn rendered(source: &str) -> String {
    Expression::parse(source).expect_err(source).render(source)
}

#[test]
fn an_error_marks_the_fault_and_says_what_was_expected() {
    for (source, marked, expected) in [
        ("stage == prod", "stage", "a subject"),
        ("Attribute:x exists", "Attribute:x", "a subject"),
        ("agentconnected == true", "agentconnected", "a subject"),
        ("notattribute:x exists", "notattribute:x", "a subject"),
        ("attribute: x exists", "", "a name"),
        ("attribute:x = a", "=", "an operator"),
        ("attribute:x not in [a]", "not", "an operator"),
        ("attribute:x inside [a]", "inside", "an operator"),
        ("attribute:x in []", "]", "a value"),
        ("attribute:x in [a b]", "b", "`,` or `]`"),
        ("attribute:x == a,b", ",", "`and`, `or` or the end"),
        ("attribute:x exists)", ")", "`and`, `or` or the end"),
        ("attribute:x exists andattribute:y exists", "andattribute:y", "`and`"),
        ("()", ")", "a subject"),
        ("attribute:x == \"a'", "\"a'", "a closing \""),
        ("attribute:x =~ (a|b)", "(", "quoted"),
        ("attribute:x =~ 'a)|(b'", "'a)|(b'", "unopened group"),
        (r"attribute:x =~ '(a)\1'", r"'(a)\1'", "backreferences"),
        ("attribute:x =~ '(?<=a)b'", "'(?<=a)b'", "look-around"),
        ("attribute:x =~ a*+", "a*+", "possessive"),
        (r"attribute:x =~ '(?i)\pL'", r"'(?i)\pL'", "classes must be ASCII"),
        ("attribute:x =~ '(?iu:a)'", "'(?iu:a)'", "supported flags"),
        ("attribute:x =~ *.large", "*.large", "glob"),
        ("agentConnected == True", "True", "`true` or `false`"),
        ("agentConnected in [true, 1]", "1", "`true` or `false`"),
        ("agentConnected exists", "exists", "an operator for agentConnected"),
        ("ec2InstanceId < i-1", "<", "an operator for ec2InstanceId"),
        ("agentVersion =~ 1.*", "=~", "an operator for agentVersion"),
        ("agentVersion > 1..2", "1..2", "a version"),
        ("agentVersion > 1.+2", "1.+2", "a version"),
        ("runningTasksCount > 1.5", "1.5", "an integer"),
        ("runningTasksCount > 99999999999999999999", "99999999999999999999", "an integer"),
        ("registeredAt in [2025-01-01]", "in", "an operator for registeredAt"),
        ("registeredAt < 2025-02-30", "2025-02-30", "a date"),
        ("registeredAt < 20250101", "20250101", "a date"),
        ("registeredAt < 2025-01-01T10:00", "2025-01-01T10:00", "a date"),
        ("registeredAt < 2025-01-01T10:00:00+25:00", "2025-01-01T10:00:00+25:00", "a date"),
    ] {
        let error = Expression::parse(source).expect_err(source);
        assert_eq!(&source[error.span.clone()], marked, "{source}");
        assert!(error.message.contains(expected), "{source}: {error}");
    }
}

#[test]
fn the_position_counts_characters_and_the_caret_counts_columns() {
    let source = "attribute:x == 東京 team";
    let error = Expression::parse(source).unwrap_err();
    assert_eq!(error.to_string(), "at character 19: expected `and`, `or` or the end, found `team`");
    assert_eq!(error.render(source), format!("{source}\n{}^^^^ {}", " ".repeat(20), error.message));
    assert_eq!(rendered("attribute:x =="), "attribute:x ==\n              ^ expected a value, found the end");
}

#[test]
fn control_characters_are_spelt_out() {
    assert_eq!(
        rendered("attribute:x\nexists \u{1b}c\u{202e}"),
        "attribute:x\\nexists \\u{1b}c\\u{202e}\n                    ^^^^^^^^^^^^^^^ \
         expected `and`, `or` or the end, found `\\u{1b}c\\u{202e}`"
    );
}

#[test]
fn a_long_expression_is_shown_around_its_fault() {
    let filler = "attribute:x exists and ".repeat(30);
    let text = rendered(&format!("{filler}oops{filler}"));
    let (line, carets) = text.split_once('\n').unwrap();
    assert!(line.starts_with("...") && line.ends_with("...") && line.len() < 110, "{line}");
    assert_eq!(line.find("oops"), carets.find('^'));
}

#[test]
fn length_is_limited_in_characters() {
    let of_length = |length: usize| format!("attribute:x == {}", "é".repeat(length - 15));
    parse(&of_length(MAX_LENGTH));
    assert!(rendered(&of_length(MAX_LENGTH + 1)).contains("at most 2000 characters"));
    assert!(rendered(&"(".repeat(1_000_000)).len() < 300);
}

#[test]
fn nesting_is_limited() {
    for (open, close) in [("(", ")"), ("not ", ""), ("!", ""), ("not(", ")")] {
        let nested = |depth| format!("{}task:group exists{}", open.repeat(depth), close.repeat(depth));
        parse(&nested(MAX_DEPTH));
        assert!(rendered(&nested(MAX_DEPTH + 1)).contains("at most 32 levels"), "{open}");
    }
    parse(&["(task:group exists)"; 50].join(" or "));
}

#[test]
fn oversized_patterns_are_refused_alone_and_together() {
    assert!(rendered("attribute:x =~ '((a{1000}){1000}){1000}'").contains("too large"));
    assert!(
        rendered(&format!("attribute:x =~ '{}a{}'", "(".repeat(500), ")".repeat(500))).contains("nested")
    );
    let large = "attribute:x =~ .{255}";
    parse(large);
    assert!(rendered(&[large; 40].join(" or ")).contains("too large"));
    parse(&["attribute:x =~ t3.*"; 80].join(" or "));
}

#[test]
fn mangled_input_never_panics() {
    let seeds = [
        "not(attribute:ecs.os-family in ['é', b] && task:group =~ \\d+[a-c]) or agentVersion >= 1.2.3",
        "registeredAt < 2025-02-20T14:30:00+02:00 and runningTasksCount != 3 and attribute:n > 1.5",
    ];
    let marks: Vec<char> = "()[]'\"!=~<>&|,\\ \n\0é東\u{a0}-+.09a".chars().collect();
    let mut parsed = 0;
    for seed in 0..4000 {
        let mut rng = Rng::with_seed(seed);
        let mut text: Vec<char> = rng.choice(seeds).unwrap().chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len());
            let end = text.len().min(at + rng.usize(..3));
            text.splice(at..end, rng.bool().then(|| *rng.choice(&marks).unwrap()));
        }
        let source: String = text.into_iter().collect();
        match Expression::parse(&source) {
            Ok(expression) => {
                parsed += 1;
                expression.matches(&Machine::default());
                contradiction(None, None, &[&expression]);
                assert!(advice(&expression).iter().all(|advice| source.get(advice.span.clone()).is_some()));
            }
            Err(error) => {
                assert!(source.get(error.span.clone()).is_some(), "seed {seed}");
                assert_eq!(error.render(&source).matches(char::is_control).count(), 1, "seed {seed}");
                assert!(error.render("é").ends_with(&error.message), "seed {seed}");
            }
        }
    }
    assert!(parsed > 200, "{parsed}");
}
