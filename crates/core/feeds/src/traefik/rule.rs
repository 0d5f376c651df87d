//! Checks a router's rule. Traefik parses one as a Go expression, of matchers joined by `&&`, `||` and `!`.

use super::values;

const HTTP: [&str; 11] = [
    "ClientIP",
    "Header",
    "HeaderRegexp",
    "Host",
    "HostRegexp",
    "Method",
    "Path",
    "PathPrefix",
    "PathRegexp",
    "Query",
    "QueryRegexp",
];
const HTTP_V2: [&str; 10] = [
    "ClientIP",
    "Headers",
    "HeadersRegexp",
    "Host",
    "HostHeader",
    "HostRegexp",
    "Method",
    "Path",
    "PathPrefix",
    "Query",
];
const TCP: [&str; 4] = ["ALPN", "ClientIP", "HostSNI", "HostSNIRegexp"];

struct Matcher<'a> {
    name: &'a str,
    arguments: Vec<String>,
}

/// A scanner holds the part of a rule that has yet to be read.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// Passes over space and comments. Returns whether a line ended.
    fn skip(&mut self) -> bool {
        let before = self.0;
        loop {
            self.0 = self.0.trim_start_matches([' ', '\t', '\r', '\n']);
            let block = self.0.strip_prefix("/*").and_then(|rest| Some(rest.split_once("*/")?.1));
            let line =
                self.0.strip_prefix("//").map(|rest| rest.split_once('\n').map_or("", |(_, after)| after));
            match block.or(line) {
                Some(rest) => self.0 = rest,
                None => return before[..before.len() - self.0.len()].contains('\n'),
            }
        }
    }

    fn take(&mut self, token: &str) -> bool {
        self.skip();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.0 {
            "" => format!("expected {what} at the end of the rule"),
            rest => format!("expected {what} at {:?}", rest.chars().take(30).collect::<String>()),
        }
    }

    /// Go ends an expression at a line break that follows a name, a string or a closing bracket.
    fn end_operand(&mut self) -> Result<(), String> {
        match self.skip() && !self.0.is_empty() {
            true => {
                Err("a line of a rule can end only after &&, ||, a comma or an opening bracket".to_owned())
            }
            false => Ok(()),
        }
    }

    fn string(&mut self) -> Result<String, String> {
        if self.take("`") {
            let (text, rest) = self.0.split_once('`').ok_or("a ` is not closed")?;
            self.0 = rest;
            return Ok(text.replace('\r', ""));
        }
        if !self.take("\"") {
            return Err(self.expected("a value between backticks"));
        }
        let (mut text, mut characters) = (String::new(), self.0.chars());
        loop {
            match characters.next().filter(|&character| character != '\n').ok_or("a \" is not closed")? {
                '"' => break,
                '\\' => text.push(
                    unescape(&mut characters)
                        .ok_or("a value between double quotes has an unknown escape; use backticks")?,
                ),
                character => text.push(character),
            }
        }
        self.0 = characters.as_str();
        Ok(text)
    }

    fn matcher(&mut self) -> Result<Matcher<'a>, String> {
        let (name, rest) =
            self.0.split_at(self.0.find(|c: char| !c.is_alphanumeric()).unwrap_or(self.0.len()));
        if name.is_empty() {
            return Err(self.expected("a matcher"));
        }
        self.0 = rest;
        self.end_operand()?;
        if !self.take("(") {
            return Err(self.expected(&format!("( after {name}")));
        }
        let mut arguments = Vec::new();
        while !self.take(")") {
            arguments.push(self.string()?);
            self.end_operand()?;
            if !self.take(",") && !self.0.starts_with(')') {
                return Err(self.expected("a comma or )"));
            }
        }
        Ok(Matcher { name, arguments })
    }
}

/// Reads what follows a backslash in one of Go's strings.
fn unescape(characters: &mut std::str::Chars<'_>) -> Option<char> {
    let (code, digits, radix) = match characters.next()? {
        own @ ('\\' | '"') => return Some(own),
        'a' | 'b' | 'f' | 'n' | 'r' | 't' | 'v' => return Some(' '),
        'x' => (0, 2, 16),
        'u' => (0, 4, 16),
        'U' => (0, 8, 16),
        first => (first.to_digit(8)?, 2, 8),
    };
    (0..digits)
        .try_fold(code, |code, _| Some(code * radix + characters.next()?.to_digit(radix)?))
        .and_then(char::from_u32)
}

/// Returns the rule's matchers. How they combine does not matter here, so brackets are only counted.
fn parse(rule: &str) -> Result<Vec<Matcher<'_>>, String> {
    let (mut scanner, mut matchers, mut depth) = (Scanner(rule), Vec::new(), 0_usize);
    loop {
        if scanner.take("(") {
            depth += 1;
        } else if !scanner.take("!") {
            matchers.push(scanner.matcher()?);
            scanner.end_operand()?;
            while depth > 0 && scanner.take(")") {
                depth -= 1;
                scanner.end_operand()?;
            }
            if scanner.0.is_empty() && depth == 0 {
                return Ok(matchers);
            }
            if !scanner.take("&&") && !scanner.take("||") {
                return Err(scanner.expected(if depth > 0 { "&&, || or )" } else { "&& or ||" }));
            }
        }
    }
}

/// Returns the known matcher that `name` spells. Traefik accepts each in four spellings.
fn find_matcher<'a>(known: &[&'a str], name: &str) -> Option<&'a str> {
    known.iter().copied().find(|matcher| {
        let title = format!("{}{}", &matcher[..1], matcher[1..].to_ascii_lowercase());
        [matcher.to_string(), matcher.to_ascii_lowercase(), matcher.to_ascii_uppercase(), title]
            .iter()
            .any(|spelling| spelling == name)
    })
}

fn check_count(name: &str, count: usize, is_v2: bool) -> Result<(), String> {
    let (fits, wanted) = match name {
        "Headers" | "HeadersRegexp" => (count.is_multiple_of(2), "pairs of values"),
        _ if is_v2 => (true, ""),
        "Header" | "HeaderRegexp" => (count == 2, "a name and a value"),
        "Query" | "QueryRegexp" => (count <= 2, "a name and at most one value"),
        _ => (count == 1, "one value; join several matchers with ||, or set the router's ruleSyntax to v2"),
    };
    fits.then_some(()).ok_or_else(|| format!("{name} takes {wanted}"))
}

fn check_value(name: &str, index: usize, value: &str, is_v2: bool) -> Result<(), String> {
    let is_host = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c))
    };
    match name {
        "ClientIP" => values::address_range(value),
        "Path" | "PathPrefix" if !value.starts_with('/') => {
            Err(format!("the path {value:?} does not begin with /"))
        }
        "Host" | "HostHeader" | "HostRegexp" | "HostSNIRegexp" if !value.is_ascii() => {
            Err(format!("{value:?} is not ASCII; write the host in Punycode"))
        }
        "HostSNI"
            if value != "*" && !is_host(value.strip_prefix("*.").filter(|_| !is_v2).unwrap_or(value)) =>
        {
            Err(format!("{value:?} is not a host name"))
        }
        "ALPN" if value == "acme-tls/1" => Err("Traefik reserves the protocol acme-tls/1".to_owned()),
        "HostRegexp" | "HostSNIRegexp" | "PathRegexp" if !is_v2 => values::regex(value),
        "HeaderRegexp" | "HeadersRegexp" | "QueryRegexp" if index % 2 == 1 => values::regex(value),
        _ => Ok(()),
    }
}

/// Checks a rule. `syntax` is the router's `ruleSyntax`. Without one, Traefik's default of v3 is assumed.
pub(super) fn check(protocol: &str, syntax: &str, rule: &str, has_tls: bool) -> Result<(), String> {
    let is_v2 = syntax == "v2";
    let known: &[_] = match protocol {
        "tcp" => &TCP,
        _ if is_v2 => &HTTP_V2,
        _ => &HTTP,
    };
    let mut server_name = None;
    for Matcher { name, arguments } in parse(rule)? {
        let name = find_matcher(known, name)
            .ok_or_else(|| format!("{name} is not a matcher here; there are {}", known.join(", ")))?;
        if arguments.is_empty() || arguments.iter().any(String::is_empty) {
            return Err(format!("{name} needs a value that is not empty"));
        }
        check_count(name, arguments.len(), is_v2)?;
        arguments.iter().enumerate().try_for_each(|(index, value)| check_value(name, index, value, is_v2))?;
        server_name = server_name.or(arguments.into_iter().next().filter(|_| name == "HostSNI"));
    }
    match server_name {
        Some(host) if host != "*" && !has_tls => {
            Err("a router without tls can match only HostSNI(`*`)".to_owned())
        }
        _ => Ok(()),
    }
}
