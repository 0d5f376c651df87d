use super::Pattern;

#[track_caller]
fn check(message: &str, matching: &[&str], others: &[&str]) {
    for (patterns, expected) in [(matching, true), (others, false)] {
        for pattern in patterns {
            assert_eq!(Pattern::parse(pattern).unwrap().matches(message), expected, "{pattern}");
        }
    }
}

#[test]
fn terms_must_all_occur_unless_they_are_optional_or_excluded() {
    check(
        r#"[ERROR] 503 from "db-1": timed out"#,
        &["", "\" \"", "ERROR", "out ERROR", "\"timed out\"", "?WARN ?ERROR", "ERROR -WARN", "-WARN", "db-1"],
        &[
            "error",
            "ERROR WARN",
            "\"out timed\"",
            "?WARN ?INFO",
            "ERROR -503",
            "-\"timed out\"",
            "?ERROR WARN",
        ],
    );
    check(
        r#"[ERROR] 503 "db""#,
        &[r"%5\d\d%", r#""\"db\"""#, "\"[ERROR]\"", "?WARN 503"],
        &["%^503%", "5.3"],
    );
}

#[test]
fn json_conditions_select_and_compare() {
    check(
        r#"{"level": "error", "took": 120.0, "ok": false, "user": {"id": null, "ips": ["10.0.0.1", "x"]}, "a.b": 1}"#,
        &[
            r#"{ $.level = "error" }"#,
            "{$.level=err*}",
            "{ $.level != warn }",
            "{ $.level = %^e.r% }",
            "{ $.took = 120 && $.took >= 1.2e2 && $.took < 121 }",
            "{ $.took > 500 && $.ok IS TRUE || $.ok IS FALSE }",
            "{ $.user.id IS NULL && $.other NOT EXISTS }",
            "{ $.user.ips[0] = 10.0.* && $.user.ips[*] = x && $.* = error }",
            "{ $.['a.b'] = 1 }",
        ],
        &[
            "{ $.level = err }",
            "{ $.other != x }",
            "{ $.user = * }",
            "{ $.took > 500 && ($.ok IS TRUE || $.ok IS FALSE) }",
            "{ $.user.id NOT EXISTS }",
            "{ $.user.ips[2] = * }",
        ],
    );
    check("not JSON", &[], &["{ $.a NOT EXISTS }"]);
}

#[test]
fn columns_line_up_with_fields_from_both_ends() {
    check(
        r#"10.1.2.3 - ana [30/Dec/2026:09:15:00 +0000]  "POST /cart?q=\"é\" HTTP/1.1" 503 2048"#,
        &[
            "[]",
            "[...]",
            "[ip, identity, user, time, request, status, bytes]",
            r#"[ip = %^10\.%, identity = -, user != bo, time = "30/Dec/* +0000", request = POST*1.1, ...]"#,
            "[..., status = 5*, bytes > 2000 && bytes <= 2048]",
            "[..., status = 500 || (status >= 502 && status != 504), bytes,]",
            "[ip, ..., user = ana, ..., status = 503, ...]",
            "[ip, identity, user, ..., time, request, status, bytes]",
        ],
        &[
            "[ip, identity, user, time, request, status, bytes, referrer]",
            "[ip, identity, user, ..., time, request, status, bytes, referrer]",
            "[..., status = 503]",
            "[..., bytes < 2048]",
            "[ip > 1, ...]",
            "[..., status = 503, ..., user = ana, ...]",
            "[..., status = 503, ..., again = 503, bytes]",
        ],
    );
}

#[test]
fn without_an_ellipsis_the_last_column_takes_the_rest() {
    check(
        "WARN\tdisk [is \"full\n",
        &[
            "[level = WARN, rest]",
            "[level, rest = disk*full]",
            "[all = *is*]",
            r#"[a, b, c = "[is", d = *full]"#,
        ],
        &["[level = WARN]", "[level, rest = disk]", "[level != WARN && level != ERROR, rest]"],
    );
    check("", &["[]", "[...]"], &["[word = *]", "[..., word]"]);
}

#[test]
fn a_field_is_a_number_only_if_it_is_written_as_one_and_may_end_in_a_backslash() {
    check(
        r#""C:\\" 1.0 inf"#,
        &["[path, a = 1, b = inf]", "[path, a = 1.*, b]"],
        &["[path, a != 1, b]", "[..., b > 5]"],
    );
}

#[test]
fn a_faulty_pattern_is_refused_with_its_cause() {
    for (pattern, words) in [
        ("[ERROR]", "put it in double quotes"),
        ("[ERROR] a, b", "put it in double quotes"),
        ("[a, b] c", "nothing more at `c`"),
        ("[ip user, time]", "a comma or ] at `user, time]`"),
        (&format!("[..., {} ...]", "a,".repeat(17)), "at most 16 names"),
        ("[a > inf]", "needs a number"),
        ("[ip, user", "a comma or ] at its end"),
        ("[ip,, user]", "a field's name at `, user]`"),
        ("[a = 1 || b = 2]", "the condition on a cannot test b"),
        ("[a > 1k]", "needs a number"),
        ("\"open", "never closed"),
        ("%a(%", "unclosed group"),
        ("%a% %b% %c%", "at most 2"),
        ("%(\\w{99}){99}%", "size limit"),
        ("ERROR -", "a term at its end"),
        ("{ $.a == 1 }", "write ="),
        ("{ $.a > b }", "needs a number"),
        ("{ a = 1 }", "expected $ at `a = 1 }`"),
        ("{ $.a = 1", "expected }"),
        (&format!("{{{}", "(".repeat(900)), "nest"),
        (&"a".repeat(1025), "at most 1024"),
    ] {
        let problem = Pattern::parse(pattern).err().unwrap_or_default();
        assert!(problem.contains(words), "{pattern}: {problem}");
    }
}

#[test]
fn no_pattern_causes_a_panic() {
    let pieces = Vec::from_iter(r#"{/}/$/./[/]/(/)/"/'/\/%/é/a/ /=/-/IS/&&/,/..."#.split('/'));
    let mut random = fastrand::Rng::with_seed(1);
    let columns = Pattern::parse("[a, ..., b = a, ..., c]").unwrap();
    for _ in 0..3000 {
        let start = ["{$.", "[", ""][random.usize(..3)];
        let rest: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(pattern) = Pattern::parse(&format!("{start}{rest}")) {
            pattern.matches("{\"a\": 1}");
            pattern.matches(&rest);
        }
        assert!(columns.matches(&format!("x a y {rest}")), "{rest}");
    }
}
