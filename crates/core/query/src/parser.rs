//! Recursive descent over characters. There is no separate tokeniser, because where a bare value
//! ends depends on the operator before it.

use crate::expression::{Term, TermKind, Test, ignores_case};
use crate::literal::{Literal, Version, parse_date};
use crate::operator::{Comparison, Operator, SPELLINGS};
use crate::pattern::{Pattern, SIZE_BUDGET};
use crate::predicate::{Form, Predicate};
use crate::text::excerpt;
use crate::{MAX_DEPTH, MAX_LENGTH, ParseError, Span};

const ATTRIBUTE_PREFIX: &str = "attribute:";
const SUBJECTS: &str = "a subject (attribute:NAME, task:group, agentConnected, agentVersion, ec2InstanceId, \
                        registeredAt or runningTasksCount)";

type Parsed<T> = Result<T, ParseError>;

pub(crate) fn parse(source: &str) -> Parsed<Term> {
    let mut parser = Parser { source, at: 0, depth: 0, pattern_budget: SIZE_BUDGET };
    if let Some((excess, _)) = source.char_indices().nth(MAX_LENGTH) {
        return Err(parser.error(excess..source.len(), format!("expected at most {MAX_LENGTH} characters")));
    }
    let term = parser.disjunction()?;
    if parser.rest().is_empty() { Ok(term) } else { Err(parser.expected("`and`, `or` or the end")) }
}

struct Parser<'a> {
    source: &'a str,
    /// The end of what has been read. Whitespace is skipped before a token, so spans end tightly.
    at: usize,
    depth: usize,
    pattern_budget: usize,
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "()[],=!<>~&|'\"".contains(c)
}

impl<'a> Parser<'a> {
    fn disjunction(&mut self) -> Parsed<Term> {
        self.joined(["or", "||"], Self::conjunction, TermKind::Any)
    }

    fn conjunction(&mut self) -> Parsed<Term> {
        self.joined(["and", "&&"], Self::unary, TermKind::All)
    }

    fn joined(
        &mut self,
        spellings: [&str; 2],
        operand: fn(&mut Self) -> Parsed<Term>,
        kind: fn(Vec<Term>) -> TermKind,
    ) -> Parsed<Term> {
        let start = self.next_start();
        let mut terms = vec![operand(self)?];
        while spellings.iter().any(|spelling| self.eat(spelling)) {
            terms.push(operand(self)?);
        }
        Ok(match <[Term; 1]>::try_from(terms) {
            Ok([only]) => only,
            Err(terms) => Term { span: start..self.at, kind: kind(terms) },
        })
    }

    fn unary(&mut self) -> Parsed<Term> {
        let start = self.next_start();
        let negated = self.eat("not") || self.eat("!");
        let grouped = self.eat("(");
        if !negated && !grouped {
            let test = self.test()?;
            return Ok(Term { span: start..self.at, kind: TermKind::Test(test) });
        }
        if self.depth == MAX_DEPTH {
            return Err(self.error(start..self.at, format!("expected at most {MAX_DEPTH} levels of nesting")));
        }
        self.depth += 1;
        let inner = if grouped { self.disjunction()? } else { self.unary()? };
        self.depth -= 1;
        if grouped && !self.eat(")") {
            return Err(self.expected("`and`, `or` or `)`"));
        }
        Ok(if negated { Term { span: start..self.at, kind: TermKind::Not(Box::new(inner)) } } else { inner })
    }

    fn test(&mut self) -> Parsed<Test> {
        let start = self.next_start();
        let subject = self.word();
        let read: fn(&mut Self, &str) -> Parsed<Test> = match subject {
            "task:group" => |parser, subject| {
                let operator =
                    parser.operator(subject, "==, !=, in, !in, =~, !~, exists or !exists", |operator| {
                        is_textual(operator) || matches!(operator, Operator::Exists { .. })
                    })?;
                Ok(Test::TaskGroup(parser.predicate(operator, false)?))
            },
            "agentConnected" => Self::connection,
            "ec2InstanceId" => |parser, subject| Ok(Test::Ec2InstanceId(parser.textual(subject)?)),
            "agentVersion" => |parser, subject| {
                parser.ordered(subject, "a version such as 1.80.2", Version::parse, Test::AgentVersion)
            },
            "runningTasksCount" => |parser, subject| {
                parser.ordered(subject, "an integer", |text| text.parse().ok(), Test::RunningTasksCount)
            },
            "registeredAt" => |parser, subject| {
                let form = "a date such as 2025-02-20 or 2025-02-20T18:00:00Z";
                parser.ordered(subject, form, parse_date, Test::RegisteredAt)
            },
            _ if subject.starts_with(ATTRIBUTE_PREFIX) => Self::attribute,
            _ => return Err(self.expected(SUBJECTS)),
        };
        self.at = start + subject.len();
        read(self, subject)
    }

    fn attribute(&mut self, subject: &str) -> Parsed<Test> {
        let name = &subject[ATTRIBUTE_PREFIX.len()..];
        let name_span = self.at - name.len()..self.at;
        if name.is_empty() {
            return Err(self.error(name_span, "expected a name right after `attribute:`"));
        }
        let operator =
            self.operator(subject, "==, !=, <, <=, >, >=, in, !in, =~, !~, exists or !exists", |_| true)?;
        let predicate = self.predicate(operator, ignores_case(name))?;
        Ok(Test::Attribute { name: name.to_owned(), name_span, predicate })
    }

    fn connection(&mut self, subject: &str) -> Parsed<Test> {
        let predicate = self.textual(subject)?;
        if let Form::OneOf { values, .. } = &predicate.form
            && let Some(wrong) = values.iter().find(|value| !matches!(value.text.as_str(), "true" | "false"))
        {
            return Err(self.mistyped(wrong, "`true` or `false`"));
        }
        Ok(Test::AgentConnected(predicate))
    }

    fn textual(&mut self, subject: &str) -> Parsed<Predicate> {
        let operator = self.operator(subject, "==, !=, in, !in, =~ or !~", is_textual)?;
        self.predicate(operator, false)
    }

    fn ordered<T>(
        &mut self,
        subject: &str,
        form: &str,
        read: fn(&str) -> Option<T>,
        test: fn(Comparison, T) -> Test,
    ) -> Parsed<Test> {
        let start = self.next_start();
        let comparison = match self.any_operator() {
            Some(Operator::Compare(comparison)) => comparison,
            _ => return Err(self.wrong_operator(start, subject, "==, !=, <, <=, > or >=")),
        };
        let value = self.value(form, false)?;
        Ok(test(comparison, read(&value.text).ok_or_else(|| self.mistyped(&value, form))?))
    }

    fn operator(&mut self, subject: &str, choices: &str, allowed: fn(Operator) -> bool) -> Parsed<Operator> {
        let start = self.next_start();
        let operator = self.any_operator().filter(|&operator| allowed(operator));
        operator.ok_or_else(|| self.wrong_operator(start, subject, choices))
    }

    fn any_operator(&mut self) -> Option<Operator> {
        SPELLINGS.iter().find(|(spelling, _)| self.eat(spelling)).map(|&(_, operator)| operator)
    }

    fn wrong_operator(&self, start: usize, subject: &str, choices: &str) -> ParseError {
        let wanted = format!("an operator for {} ({choices})", excerpt(subject));
        if self.at > start { self.found(start..self.at, &wanted) } else { self.expected(&wanted) }
    }

    fn predicate(&mut self, operator: Operator, ignore_case: bool) -> Parsed<Predicate> {
        let (form, negated) = match operator {
            Operator::Exists { negated } => (Form::Exists, negated),
            Operator::In { negated } => (Form::OneOf { values: self.list()?, ignore_case }, negated),
            Operator::Compare(comparison @ (Comparison::Equal | Comparison::NotEqual)) => {
                let values = vec![self.value("a value", false)?];
                (Form::OneOf { values, ignore_case }, comparison == Comparison::NotEqual)
            }
            Operator::Compare(comparison) => (Form::Order(comparison, self.value("a value", false)?), false),
            Operator::Matches { negated } => {
                let value = self.value("a regular expression (quoted, if it holds parentheses)", true)?;
                let pattern = Pattern::compile(&value.text, &mut self.pattern_budget).map_err(|fault| {
                    self.error(value.span, format!("expected a regular expression: {fault}"))
                })?;
                (Form::Matches(pattern), negated)
            }
        };
        Ok(Predicate { form, negated })
    }

    fn list(&mut self) -> Parsed<Vec<Literal>> {
        if !self.eat("[") {
            return Err(self.expected("a list such as [a, b]"));
        }
        let mut values = vec![self.value("a value", false)?];
        while self.eat(",") {
            values.push(self.value("a value", false)?);
        }
        if self.eat("]") { Ok(values) } else { Err(self.expected("`,` or `]`")) }
    }

    fn value(&mut self, wanted: &str, is_pattern: bool) -> Parsed<Literal> {
        let (start, rest) = (self.next_start(), self.rest());
        let (text, length) = if let Some(quote) = rest.chars().next().filter(|c| matches!(c, '\'' | '"')) {
            let Some((text, _)) = rest[1..].split_once(quote) else {
                return Err(self.error(start..self.source.len(), format!("expected a closing {quote}")));
            };
            (text, text.len() + 2)
        } else {
            let ends = |&(at, c): &(usize, char)| {
                c.is_whitespace()
                    || matches!(c, '(' | ')')
                    || (!is_pattern && matches!(c, '[' | ']' | ','))
                    || ["&&", "||"].iter().any(|symbol| rest[at..].starts_with(symbol))
            };
            let length = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
            (&rest[..length], length)
        };
        if length == 0 {
            return Err(self.expected(wanted));
        }
        self.at = start + length;
        Ok(Literal { text: text.to_owned(), span: start..self.at })
    }

    fn rest(&self) -> &'a str {
        self.source[self.at..].trim_start()
    }

    fn next_start(&self) -> usize {
        self.source.len() - self.rest().len()
    }

    /// Returns the next word without reading past it. The word is empty before punctuation.
    fn word(&self) -> &'a str {
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    /// Reads `token` if it is next. One that ends in a letter must end a word, and may be in any case.
    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().split_at_checked(token.len()).is_some_and(|(head, tail)| {
            head.eq_ignore_ascii_case(token)
                && (token.ends_with(ends_word) || tail.chars().next().is_none_or(ends_word))
        });
        if found {
            self.at = self.next_start() + token.len();
        }
        found
    }

    /// Makes an error that points at the next word or punctuation mark.
    fn expected(&self, wanted: &str) -> ParseError {
        let start = self.next_start();
        match self.rest().chars().next() {
            Some(c) => self.found(start..start + self.word().len().max(c.len_utf8()), wanted),
            None => self.error(start..start, format!("expected {wanted}, found the end")),
        }
    }

    fn mistyped(&self, value: &Literal, wanted: &str) -> ParseError {
        self.found(value.span.clone(), wanted)
    }

    fn found(&self, span: Span, wanted: &str) -> ParseError {
        let text = excerpt(&self.source[span.clone()]);
        self.error(span, format!("expected {wanted}, found `{text}`"))
    }

    fn error(&self, span: Span, message: impl AsRef<str>) -> ParseError {
        ParseError::new(self.source, span, message)
    }
}

/// Whether the operator tests equality, a list or a pattern.
fn is_textual(operator: Operator) -> bool {
    matches!(
        operator,
        Operator::Compare(Comparison::Equal | Comparison::NotEqual)
            | Operator::In { .. }
            | Operator::Matches { .. }
    )
}
