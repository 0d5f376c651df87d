//! Identifies a document's format as its consumer would, and checks its encoding and its first line.

use super::boot::Stage;
use super::encoding::{self, Encoding};
use super::report::{Reporter, Severity};
use super::{Language, mime, powershell, tags, wrong_language, yaml};
use crate::Platform;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The document starts with `#!`.
    Script,
    Boothook,
    CloudConfig,
    Mime,
    Tags,
    Ec2LaunchYaml,
    /// The document starts with `#ps1`.
    Cloudbase,
    PowerShell,
    /// A format that some platform reads, and this checker does not.
    Other(&'static str),
    Unknown,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Script => "script",
            Self::Boothook => "boothook",
            Self::CloudConfig => "cloud-config",
            Self::Mime => "MIME",
            Self::Tags => "EC2Launch tags",
            Self::Ec2LaunchYaml => "EC2Launch YAML",
            Self::Cloudbase => "cloudbase-init script",
            Self::PowerShell => "PowerShell script",
            Self::Other(name) => name,
            Self::Unknown => "text",
        }
    }

    pub(super) fn usual_platform(self) -> Platform {
        match self {
            Self::Cloudbase => Platform::OpenStack,
            Self::PowerShell => Platform::Unlimited,
            _ => Platform::Ec2,
        }
    }

    pub(super) fn of(text: &str) -> Self {
        let start = text.trim_start();
        let first = start.lines().next().unwrap_or_default().to_ascii_lowercase();
        let has_key = |key| text.lines().any(|line| line.starts_with(key));
        let opening = start.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        let opens = |prefix| opening.is_some_and(|line| line.starts_with(prefix));
        let headers = [
            ("#!", Self::Script),
            ("#cloud-boothook", Self::Boothook),
            ("#cloud-config-", Self::Other("cloud-config archive or patch")),
            ("#cloud-config", Self::CloudConfig),
            ("#include", Self::Other("include list")),
            ("#part-handler", Self::Other("part handler")),
            ("#ps1", Self::Cloudbase),
            ("rem cmd", Self::Other("batch script")),
            ("content-type:", Self::Mime),
            ("mime-version:", Self::Mime),
            ("from nobody ", Self::Mime),
        ];
        match headers.into_iter().find(|(header, _)| first.starts_with(header)) {
            Some((_, kind)) => kind,
            None if has_key("tasks:") || (has_key("version:") && text.contains("task:")) => {
                Self::Ec2LaunchYaml
            }
            None if tags::present(text) => Self::Tags,
            None if opens("[settings") || opens("settings.") => Self::Other("Bottlerocket TOML"),
            None if opens("{") && text.contains("\"ignition\"") => Self::Other("Ignition JSON"),
            None if looks_like_powershell(text) => Self::PowerShell,
            None => Self::Unknown,
        }
    }
}

fn looks_like_powershell(text: &str) -> bool {
    let scan = powershell::scan(text);
    let assigns = |line: &str| line.trim_start().starts_with('$') && line.contains('=');
    scan.commands.iter().any(|command| wrong_language::windows_evidence(command).is_some())
        || text.lines().any(assigns)
}

pub(super) fn check(bytes: &[u8], reporter: &mut Reporter) -> Kind {
    let Some(raw) = encoding::text(bytes, reporter) else { return Kind::Unknown };
    let whole = raw.replace("\r\n", "\n");
    // cloud-init takes this line off before it looks at the rest.
    let template = whole.split_once('\n').filter(|(first, _)| first.replace(' ', "") == "##template:jinja");
    let text = template.map_or(&whole[..], |(_, rest)| rest);
    let kind = match Kind::of(text) {
        // Compressed messages inside one another would multiply the work.
        Kind::Mime if reporter.depth > 0 => Kind::Other("enclosed MIME message"),
        kind => kind,
    };
    check_encoding(&raw, encoding::form(bytes), kind, reporter);
    match (template, kind) {
        (Some(_), Kind::CloudConfig) => {
            reporter.whole(Severity::Warning, "a Jinja template is not YAML yet, so it is not checked");
        }
        (Some(_), _) => reporter.within(|line| line + 1, |reporter| content(text, kind, reporter)),
        (None, _) => content(text, kind, reporter),
    }
    kind
}

fn line_of(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

fn check_encoding(raw: &str, form: Encoding, kind: Kind, reporter: &mut Reporter) {
    let by_first_bytes =
        matches!(kind, Kind::Script | Kind::Boothook | Kind::CloudConfig | Kind::Mime | Kind::Cloudbase);
    let windows = matches!(kind, Kind::Tags | Kind::Cloudbase | Kind::PowerShell);
    match form {
        Encoding::Utf8WithBom if by_first_bytes => reporter.error(
            1,
            "a byte-order mark (BOM) hides the first line, so nothing runs; save the file as UTF-8 without one",
        ),
        Encoding::Utf16 if by_first_bytes => {
            reporter.error(1, "the text is UTF-16, so nothing runs; save the file as UTF-8 without a BOM");
        }
        Encoding::Utf16 if kind != Kind::PowerShell => {
            reporter.warning(1, "the text is UTF-16, which the launch agent may not read; save it as UTF-8");
        }
        Encoding::Plain if windows => {
            let risky = |line: &str| !line.is_ascii() && !line.trim_start().starts_with('#');
            if let Some(index) = raw.lines().position(risky) {
                reporter.warning(index + 1, "Windows PowerShell 5.1 may misread text that is not ASCII, even as quotes");
            }
        }
        Encoding::Plain | Encoding::Utf8WithBom | Encoding::Utf16 => {}
    }
    // MIME itself may end lines with CRLF, and cloud-init takes it out of the parts.
    let is_run_directly = matches!(kind, Kind::Script | Kind::Boothook) && reporter.depth == 0;
    if let Some(offset) = raw.find("\r\n").filter(|_| is_run_directly) {
        reporter.error(line_of(raw, offset), "the line ends with CRLF, which breaks a Linux script; use LF");
    } else if is_run_directly && raw.lines().next().is_some_and(|first| first.contains('\r')) {
        reporter.error(1, "the lines end with CR alone, so the whole script is one comment; use LF");
    }
}

pub(super) fn content(text: &str, kind: Kind, reporter: &mut Reporter) {
    match kind {
        Kind::Script => script(text, reporter),
        Kind::Boothook => {
            let body = text.trim_start().trim_start_matches("#cloud-boothook").trim_start();
            if !body.starts_with("#!") || is_shell(body) {
                Language::Shell.check(text, Stage::Early, reporter);
            }
        }
        Kind::CloudConfig => yaml::cloud_config(text, reporter),
        Kind::Mime => mime::check(text, reporter),
        Kind::Tags => tags::check(text, reporter),
        Kind::Ec2LaunchYaml => yaml::ec2launch(text, reporter),
        Kind::Cloudbase => Language::PowerShell.check(text, Stage::Final, reporter),
        Kind::PowerShell => Language::PowerShell.check(text, Stage::Detached, reporter),
        Kind::Other(name) => {
            reporter.whole(Severity::Warning, format!("the content of this {name} is not checked"))
        }
        Kind::Unknown if text.trim().is_empty() => reporter.whole(Severity::Error, "the user data is empty"),
        Kind::Unknown => {
            reporter.error(
                1,
                "nothing would run this: it needs `#!`, `#cloud-config` or `<powershell>` at its start",
            );
        }
    }
}

fn script(text: &str, reporter: &mut Reporter) {
    if let Some(offset) = text.find("#!").filter(|&offset| offset > 0) {
        reporter.error(
            line_of(text, offset),
            "`#!` must be the very first characters, or the script cannot start",
        );
    }
    if is_shell(text.trim_start()) {
        Language::Shell.check(text, Stage::Final, reporter);
    }
}

/// Whether the text starts with the `#!` line of a shell like bash.
pub(crate) fn is_shell(text: &str) -> bool {
    let line = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
    line.split([' ', '\t', '/']).any(|word| matches!(word, "sh" | "bash" | "dash" | "ash" | "ksh"))
}
