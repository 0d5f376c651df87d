//! Rules of evaluation that the fixture leaves out.

use stowline_model::time::Timestamp;
use stowline_query::Expression;

use crate::{Machine, parse};

#[track_caller]
fn check(machine: &Machine, holding: &[&str], failing: &[&str]) {
    for (sources, expected) in [(holding, true), (failing, false)] {
        for source in sources {
            assert_eq!(parse(source).matches(machine), expected, "{source} on {machine:?}");
        }
    }
}

fn with(name: &str, value: Option<&str>) -> Machine {
    Machine { attributes: [(name.to_owned(), value.map(str::to_owned))].into(), ..Machine::default() }
}

/// Whether `attribute:x TEST` holds when x is `value`.
fn holds(value: &str, test: &str) -> bool {
    parse(&format!("attribute:x {test}")).matches(&with("x", Some(value)))
}

#[test]
fn every_operator_word_means_its_symbol_in_any_case() {
    let operators = [
        ("==", "equals", "5", [false, true, false]),
        ("!=", "not_equals", "5", [true, false, true]),
        (">", "greater_than", "5", [false, false, true]),
        (">=", "greater_than_equal", "5", [false, true, true]),
        ("<", "less_than", "5", [true, false, false]),
        ("<=", "less_than_equal", "5", [true, true, false]),
        ("in", "in", "[4, 5]", [true, true, false]),
        ("!IN", "not_in", "[4, 5]", [false, false, true]),
        ("=~", "matches", "[56]", [false, true, true]),
        ("!~", "not_matches", "[56]", [true, false, false]),
        ("exists", "exists", "", [true; 3]),
        ("!Exists", "not_exists", "", [false; 3]),
    ];
    for (symbol, word, argument, expected) in operators {
        for spelling in [symbol, word, &word.to_uppercase()] {
            assert_eq!(
                ["4", "5", "6"].map(|x| holds(x, &format!("{spelling} {argument}"))),
                expected,
                "{spelling}"
            );
        }
    }
}

#[test]
fn not_binds_tighter_than_and_which_binds_tighter_than_or() {
    let written = |text: &str| text.replace('Y', "attribute:x exists").replace('Z', "attribute:x !exists");
    for (text, expected) in [
        ("Y or Z and Z", true),
        ("Z AND Z Or Y", true),
        ("(Y||Z)&&Z", false),
        ("NOT Y or Y", true),
        ("not(Y or Y)", false),
        ("not (Z) and Z", false),
        ("!!Y", true),
        ("not not\n\tZ", false),
    ] {
        assert_eq!(parse(&written(text)).matches(&with("x", None)), expected, "{text}");
    }
}

#[test]
fn every_test_that_takes_a_value_is_false_without_one() {
    for test in ["== a", "!= a", "< a", "<= a", "> a", ">= a", "in [a]", "!in [a]", "=~ .*", "!~ a", "== ''"]
    {
        for machine in [with("x", None), with("y", Some("b"))] {
            check(&machine, &[&format!("not(attribute:x {test})")], &[&format!("attribute:x {test}")]);
        }
    }
}

#[test]
fn quotes_protect_anything_and_have_no_escapes() {
    assert!(holds("a && (b), [c]", "== 'a && (b), [c]'"));
    assert!(holds("it's", "in [x, \"it's\"]"));
    assert!(holds("c:\\", "== 'c:\\'"));
    assert!(holds("ab", "=~ '(a|b)+'"));
    assert!(holds("a", "equals'a'and attribute:x in['a']"));
}

#[test]
fn a_bare_value_may_hold_keywords_and_lone_symbols() {
    for value in ["and", "or", "exists", "a&b", "a|b", "a=b", "a!", "it's", "é"] {
        assert!(holds(value, &format!("== {value}&&attribute:x exists")), "{value}");
    }
}

#[test]
fn order_is_numeric_only_when_both_sides_are_decimal_numbers() {
    let ascending =
        ["-10", "-9.5", "-0.1", "0", "0.05", "0.5", "9", "010", &"9".repeat(60), &format!("1{:060}", 0)];
    for (at, low) in ascending.iter().enumerate() {
        for high in &ascending[at + 1..] {
            assert!(holds(low, &format!("< {high}")) && holds(high, &format!("> {low}")), "{low} {high}");
        }
    }
    assert!(holds("-0.0", ">= 0") && holds("1.50", "<= 1.5") && !holds("1.50", "== 1.5"));
    assert!(holds("10a", "< 9") && holds("1e3", "< 2") && holds("1.10.0", "< 1.9") && holds("Z", "< a"));
}

#[test]
fn patterns_match_whole_values_as_java_does() {
    assert!(holds("ab", "=~ a|ab") && holds("ab", "=~ ^ab$") && !holds("ab\n", "=~ ab"));
    assert!(holds("PROD", "=~ '(?i)prod'") && !holds("ab", "=~ '(?x) a # comment'"));
    assert!(!holds("٣", r"=~ \d") && !holds("é", r"=~ [x\w]") && holds("é", r"=~ \W") && holds("é", "=~ ."));
    assert!(holds(&"a".repeat(128), r"=~ \w{1,128}") && holds(&"a".repeat(255), "=~ .{1,255}"));
    assert!(holds("Aé-é", "=~ '(?i)aé[^x].*'") && !holds("É", "=~ '(?i)é'") && holds("É", r"=~ \p{Upper}"));
    assert!(!holds(&"a".repeat(100), "=~ '(a*)*b'"));
}

#[test]
fn only_the_os_family_ignores_case() {
    let family = ["attribute:ecs.os-family == linux", "attribute:ecs.os-family in [x, Linux]"];
    check(&with("ecs.os-family", Some("LINUX")), &family, &["attribute:ecs.os-family != linux"]);
    check(&with("ecs.os-type", Some("linux")), &[], &["attribute:ecs.os-type == LINUX"]);
}

#[test]
fn negative_group_operators_are_complements() {
    let busy = Machine { groups: vec!["a".into(), "b".into()], ..Machine::default() };
    let negative = ["task:group != a", "task:group !in [a, z]", "task:group !~ a.*", "task:group !exists"];
    check(&busy, &["task:group in [z, b]", "task:group exists", "task:group !in [z]"], &negative);
    check(&Machine::default(), &negative, &["task:group =~ .*"]);
}

#[test]
fn versions_compare_by_component() {
    for version in ["1.10.0", "v1.10", "1.10.0-rc1"] {
        let machine = Machine { version: version.into(), ..Machine::default() };
        let holding = ["agentVersion == 1.10", "agentVersion > 1.9.9", "agentVersion < 1.10.0.1"];
        check(&machine, &holding, &["agentVersion != 1.10.0"]);
    }
    let unreadable = Machine { version: "dev".into(), ..Machine::default() };
    check(&unreadable, &[], &["agentVersion != 1", "agentVersion >= 0"]);
}

#[test]
fn dates_are_instants() {
    let machine = Machine { registered_at: Timestamp(86_400_000), ..Machine::default() };
    let holding = [
        "registeredAt == 1970-01-02",
        "registeredAt == 1970-01-02Z",
        "registeredAt == 1970-01-01T18:30:00-05:30",
        "registeredAt < 9999-12-31T23:59:59",
        "registeredAt > 0000-01-01",
    ];
    check(&machine, &holding, &["registeredAt != 1970-01-02T01:00:00+01:00"]);
}

#[test]
fn clauses_are_the_operands_of_the_outermost_ands() {
    let expression = parse(
        " (task:group == a && (task:group == b)) and not(task:group == c) and (task:group == d or task:group == e) ",
    );
    let texts: Vec<_> = expression.clauses().into_iter().map(|(_, text)| text).collect();
    assert_eq!(
        texts,
        ["task:group == a", "task:group == b", "not(task:group == c)", "task:group == d or task:group == e"]
    );
}

#[test]
fn an_expression_can_be_used_from_another_thread() {
    let expression: Expression = parse("attribute:x =~ a.");
    let copy = expression.clone();
    assert!(std::thread::scope(|scope| scope.spawn(|| copy.matches(&with("x", Some("ab")))).join().unwrap()));
    assert_eq!(copy.source(), expression.source());
}
