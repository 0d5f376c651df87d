//! Reads the values of log options as Docker does, so that registration and the agent agree on them.

use crate::firelens;
use crate::spec::LogConfiguration;

/// `LINE_BYTES` is what a line is taken to need, where a buffer is given in lines.
const LINE_BYTES: u64 = 256;

/// Returns how much output the container wants room for while its lines cannot be sent, if it says.
pub fn buffer_bytes(log: &LogConfiguration) -> Option<u64> {
    if log.driver == firelens::DRIVER {
        log.options.get(firelens::BUFFER_LIMIT)?.parse::<u64>().ok()?.checked_mul(LINE_BYTES)
    } else {
        size(log.options.get("max-buffer-size")?)
    }
}

/// Returns the bytes that a size such as `4m`, `512 KB` or `1.5GiB` stands for. Every unit is a power of 1,024.
pub fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(
        text.find(|character: char| !character.is_ascii_digit() && character != '.').unwrap_or(text.len()),
    );
    let unit = unit.strip_prefix(' ').unwrap_or(unit).to_ascii_lowercase();
    let power = match unit.split_at_checked(1) {
        _ if ["", "b"].contains(&unit.as_str()) => 0,
        Some((letter, "" | "b" | "i" | "ib")) => "kmgtp".find(letter)? + 1,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * (1_u64 << (10 * power)) as f64) as u64)
}

/// Translates an `awslogs-multiline-pattern` from Go's syntax for the `regex` crate. Go reads several things as plain
/// text that the crate refuses or gives a meaning, such as the brace in `^{`.
pub fn multiline_pattern(written: &str) -> String {
    let (mut pattern, mut rest, mut in_class) = (String::new(), written, false);
    while let Some(first) = rest.chars().next() {
        if let Some(class) = rest.get(..2).and_then(ascii_class) {
            pattern.push_str(class);
            rest = &rest[2..];
            // In Go no range begins with a class, so this hyphen is text.
            if in_class && let Some(after) = rest.strip_prefix('-') {
                pattern.push_str("\\-");
                rest = after;
            }
            continue;
        }
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        // How much to take, and whether it is plain text.
        let (length, is_text) = match (first, rest[first.len_utf8()..].chars().next()) {
            ('\\', Some('Q')) => (through("\\E"), true),
            ('\\', Some('<' | '>')) => (2, true),
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (through("}"), false),
            ('\\', Some(escaped)) => (1 + escaped.len_utf8(), false),
            ('[', Some(':')) if in_class => (through(":]"), false),
            ('[' | '&' | '~', _) if in_class => (1, true),
            ('[', _) => {
                in_class = true;
                (
                    ["[^]", "[]"]
                        .iter()
                        .find(|start| rest.starts_with(**start))
                        .map_or(1, |start| start.len()),
                    false,
                )
            }
            ('{', _) => (1, !starts_with_count(&rest[1..])),
            _ => {
                in_class &= first != ']';
                (first.len_utf8(), false)
            }
        };
        let taken;
        (taken, rest) = rest.split_at(length);
        if !is_text {
            pattern.push_str(taken);
            continue;
        }
        let quoted = taken.strip_prefix("\\Q").map(|inner| inner.strip_suffix("\\E").unwrap_or(inner));
        let text = quoted.unwrap_or_else(|| taken.trim_start_matches('\\'));
        pattern.extend(text.chars().map(|character| format!("\\x{{{:x}}}", u32::from(character))));
    }
    pattern
}

/// Go's classes hold only ASCII. The crate's hold all of Unicode, which also makes a counted repeat huge.
fn ascii_class(escape: &str) -> Option<&'static str> {
    Some(match escape {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        r"\b" => r"(?-u:\b)",
        r"\B" => r"(?-u:\B)",
        _ => return None,
    })
}

/// Returns whether the text begins like `2}`, `2,}` or `2,4}`.
fn starts_with_count(text: &str) -> bool {
    let end =
        text.find(|character: char| !character.is_ascii_digit() && character != ',').unwrap_or(text.len());
    let (count, rest) = text.split_at(end);
    rest.starts_with('}')
        && count.starts_with(|character: char| character.is_ascii_digit())
        && count.matches(',').count() < 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_docker_reads_them() {
        for (text, bytes) in
            [("0", 0), ("10b", 10), ("4m", 4 << 20), ("512 KB", 512 << 10), ("1.5GiB", 3 << 29)]
        {
            assert_eq!(size(text), Some(bytes), "{text}");
        }
        for text in ["", "m", "-1m", "4x", "4mbb", "4  m", "1.2.3", "4é", "4bb"] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn each_driver_has_its_own_option_for_its_buffer() {
        let options = [("max-buffer-size", "4k"), (firelens::BUFFER_LIMIT, "4")];
        let options = options.map(|(name, value)| (name.to_owned(), value.to_owned()));
        for (driver, bytes) in [("awslogs", 4096), ("awsfirelens", 1024)] {
            let (options, secret_options) = (options.clone().into(), Default::default());
            let log = LogConfiguration { driver: driver.to_owned(), options, secret_options };
            assert_eq!(buffer_bytes(&log), Some(bytes));
        }
    }

    #[test]
    fn only_what_go_reads_as_text_is_escaped() {
        for kept in [r"^a{4}-\\d{2,}\{", r"^\[(INFO|é)\]", r"[[:alpha:]][^]a]\p{Lu}", "(", "\\"] {
            assert_eq!(multiline_pattern(kept), kept);
        }
        for (written, pattern) in [
            (r#"^{"a"#, r#"^\x{7b}"a"#),
            (r"^\d{4}-[\w-.]\b", r"^[0-9]{4}-[[0-9A-Za-z_]\-.](?-u:\b)"),
            ("a{,2}", r"a\x{7b},2}"),
            (r"^\<", r"^\x{3c}"),
            ("[[]x[a]", r"[\x{5b}]x[a]"),
            (r"\Q.*\E+", r"\x{2e}\x{2a}+"),
        ] {
            assert_eq!(multiline_pattern(written), pattern);
        }
    }
}
