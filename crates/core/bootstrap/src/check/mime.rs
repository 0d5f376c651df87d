//! MIME user data. Parts are split here, by line and as leniently as cloud-init's parser splits them.

use mailparse::body::Body;
use mailparse::{MailHeaderMap, ParsedContentType, parse_content_type, parse_headers};

use super::document::{self, Kind};
use super::encoding;
use super::report::{Reporter, quote};

const MAX_DEPTH: usize = 6;
/// Together with the limit on one part's size, this limit bounds what gzip can add.
const MAX_PARTS: usize = 64;

pub(super) fn check(text: &str, reporter: &mut Reporter) {
    entity(text, &mut 0, reporter);
}

fn entity(text: &str, parts: &mut usize, reporter: &mut Reporter) {
    *parts += 1;
    if reporter.depth > MAX_DEPTH || *parts > MAX_PARTS {
        return reporter
            .error(1, "there are too many MIME parts, or they are nested too deeply to be checked");
    }
    if text.starts_with(char::is_whitespace) && reporter.depth == 0 {
        return reporter.error(1, "the MIME headers must be the very first characters");
    }
    let (head, body) = text.split_at(header_length(text));
    let skipped = head.matches('\n').count() + usize::from(body.starts_with('\n'));
    let body = body.strip_prefix('\n').unwrap_or(body);
    let headers = parse_headers(head.as_bytes()).map(|(headers, _)| headers).unwrap_or_default();
    let kind =
        parse_content_type(&headers.get_first_value("Content-Type").unwrap_or("text/plain".to_owned()));
    if kind.mimetype.starts_with("multipart/") {
        let Some(boundary) = kind.params.get("boundary") else {
            return reporter.error(1, "the multipart type names no boundary");
        };
        return multipart(body, boundary, skipped, parts, reporter);
    }
    let transfer =
        headers.get_first_value("Content-Transfer-Encoding").map(|name| name.trim().to_lowercase());
    match Body::new(body.as_bytes(), &kind, &transfer) {
        Body::Base64(encoded) | Body::QuotedPrintable(encoded) => match encoded.get_decoded() {
            Ok(bytes) => reporter.check_encoded(skipped + 1, |reporter| part(&bytes, &kind, reporter)),
            Err(error) => reporter.error(skipped + 1, format!("the part cannot be decoded: {error}")),
        },
        _ => reporter.within(|line| line + skipped, |reporter| part(body.as_bytes(), &kind, reporter)),
    }
}

/// Returns the length of the headers, which end at the first line that is not one, blank or not.
fn header_length(text: &str) -> usize {
    let is_header = |(index, line): &(usize, &str)| {
        let named =
            line.split_once(':').is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_graphic()));
        named || if *index == 0 { line.starts_with("From ") } else { line.starts_with([' ', '\t']) }
    };
    text.split_inclusive('\n').enumerate().take_while(is_header).map(|(_, line)| line.len()).sum()
}

fn multipart(body: &str, boundary: &str, skipped: usize, parts: &mut usize, reporter: &mut Reporter) {
    // This holds the offset at which the current part begins, and how many lines come before it.
    let mut current: Option<(usize, usize)> = None;
    let mut check = |(start, before): (usize, usize), end: usize, reporter: &mut Reporter| {
        if !body[start..end].trim().is_empty() {
            reporter.within(|line| line + before, |reporter| entity(&body[start..end], parts, reporter));
        }
    };
    let mut offset = 0;
    for (number, line) in (skipped + 1..).zip(body.split_inclusive('\n')) {
        let mark = line.trim_end().strip_prefix("--").and_then(|rest| rest.strip_prefix(boundary));
        if let Some(mark @ ("" | "--")) = mark {
            match current.replace((offset + line.len(), number)) {
                Some(part) => check(part, offset, reporter),
                None if mark == "--" => return reporter.error(number, "the MIME message has no parts"),
                None => {}
            }
            if mark == "--" {
                if let Some(index) =
                    body[offset + line.len()..].lines().position(|line| !line.trim().is_empty())
                {
                    reporter.warning(number + index + 1, "text after the closing boundary never runs");
                }
                return;
            }
        }
        offset += line.len();
    }
    match current {
        Some(part) => {
            check(part, body.len(), reporter);
            reporter.warning(
                part.1,
                format!("the closing boundary {} is missing", quote(&format!("--{boundary}--"))),
            );
        }
        None => reporter.error(1, format!("no line is the boundary {}", quote(&format!("--{boundary}")))),
    }
}

fn part(bytes: &[u8], declared: &ParsedContentType, reporter: &mut Reporter) {
    let unwrapped = match encoding::unwrap(bytes) {
        Ok(unwrapped) => unwrapped,
        Err(problem) => return reporter.error(1, problem),
    };
    let Some(text) = encoding::text(&unwrapped.content, reporter) else { return };
    let text = text.replace("\r\n", "\n");
    match (declared.mimetype.as_str(), Kind::of(&text)) {
        (
            "text/cloud-config",
            Kind::Unknown
            | Kind::PowerShell
            | Kind::Ec2LaunchYaml
            | Kind::Tags
            | Kind::Script
            | Kind::Boothook,
        ) => {
            document::content(&text, Kind::CloudConfig, reporter);
        }
        ("text/cloud-boothook", _) => document::content(&text, Kind::Boothook, reporter),
        (name, Kind::Unknown)
            if !name.starts_with("text/x-shellscript") && !text.starts_with("## template") =>
        {
            reporter.warning(1, format!("this part, of type {}, is not checked", quote(name)));
        }
        _ => _ = document::check(&unwrapped.content, reporter),
    }
}
