//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

/// Returns each field, and whether it is a bare `*`. A backslash escapes the next character.
fn fields(line: &str) -> Vec<(String, bool)> {
    let (mut fields, mut field, mut is_plain) = (Vec::new(), String::new(), false);
    let mut characters = line.chars();
    loop {
        match characters.next() {
            Some('\\') => {
                field.push(characters.next().unwrap_or('\\'));
                is_plain = true;
            }
            end @ (Some(':') | None) => {
                let is_any = !std::mem::take(&mut is_plain) && field == "*";
                fields.push((std::mem::take(&mut field), is_any));
                if end.is_none() {
                    return fields;
                }
            }
            Some(other) => field.push(other),
        }
    }
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).map(fields);
    let mut found = lines.find(|fields| {
        fields.len() > wanted.len()
            && fields.iter().zip(wanted).all(|((own, is_any), value)| *is_any || own == value)
    })?;
    Some(found.swap_remove(wanted.len()).0)
}

/// Finds the password for a host, port, database and user. The error says why the file gives none.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Result<String, String> {
    let unreadable = |cause| format!("{} cannot be read: {cause}", path.display());
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().map_err(unreadable)?) & 0o077 != 0 {
        return Err(format!("{} is ignored while others have access to it; chmod it to 600", path.display()));
    }
    let bytes = std::fs::read(path).map_err(unreadable)?;
    find(&String::from_utf8_lossy(&bytes), wanted)
        .ok_or_else(|| format!("{} has no line for {}", path.display(), wanted.join(":")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text = "#a:*:*:*:comment\na:1:db:me\n\\*:*:*:*:star\n\\:\\:1:*:db:me:p\\:\\\\w:rest\r\n*:2:*:*:any\n*:*:*:me:last";
        let password = |host, port, user| find(text, [host, port, "db", user]);
        assert_eq!(password("::1", "2", "me").unwrap(), r"p:\w");
        assert_eq!(password("a", "2", "me").unwrap(), "any");
        assert_eq!(password("a", "1", "me").unwrap(), "last");
        assert_eq!(password("#a", "1", "you"), None);
    }
}
