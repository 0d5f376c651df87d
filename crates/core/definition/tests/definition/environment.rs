//! Files of variables.

use serde_json::json;
use stowline_definition::file::environment_file;

#[test]
fn a_value_is_the_rest_of_its_line_however_the_file_was_saved() {
    let text = "# note\n\nA=1\n  URL=a=b#c $D\\n\nEMPTY=\nALONE\nexport B=\"x y\"\nC = 3\nA=Grüße";
    let expected =
        json!({"A": "Grüße", "URL": "a=b#c $D\\n", "EMPTY": "", "ALONE": null, "B": "x y", "C": "3"});
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), windows.as_bytes(), &wide] {
        let file = environment_file(bytes).unwrap();
        assert_eq!((json!(file.variables), file.warnings), (expected.clone(), vec![]));
    }
}

#[test]
fn what_a_shell_would_drop_is_kept_with_a_warning_and_no_message_shows_a_value() {
    for (value, words) in [("\"hidden\"", "its quotes"), ("hidden # why", "the #"), ("hidden ", "the spaces")]
    {
        let file = environment_file(format!("\nA={value}").as_bytes()).unwrap();
        assert_eq!(file.variables["A"].as_deref(), Some(value));
        let [warning] = &file.warnings[..] else { panic!("{value}") };
        assert!(warning.starts_with("line 2") && warning.contains(words) && !warning.contains("hidden"));
    }
    for line in ["A: hidden", "=hidden", "A=\"hidden\nmore\""] {
        let error = environment_file(format!("B=1\n{line}").as_bytes()).unwrap_err();
        assert!(error.starts_with("line 2") && !error.contains("hidden"), "{error}");
    }
}
