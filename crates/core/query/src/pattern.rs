//! Regular expressions: Java's meaning, in linear time and bounded memory.

use regex_automata::meta::Regex;
use regex_syntax::ast::{
    self, Ast, ClassAscii, ClassAsciiKind, ClassBracketed, ClassPerl, ClassPerlKind, ClassSet, ClassSetItem,
    Flag, Flags, RepetitionKind,
};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{ErrorKind, Hir, Look};

/// The compiled size, in bytes, that the patterns of one expression share.
pub(crate) const SIZE_BUDGET: usize = 512 << 10;
const CACHE_BYTES: usize = 256 << 10;
const MAX_NESTING: u32 = 64;

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    pub(crate) source: String,
    regex: Regex,
}

impl Pattern {
    /// Compiles a pattern, and takes its size out of `budget`. The error says what is wrong with it.
    pub(crate) fn compile(source: &str, budget: &mut usize) -> Result<Self, String> {
        let mut parser = ast::parse::ParserBuilder::new().nest_limit(MAX_NESTING).build();
        let mut tree = parser.parse(source).map_err(|error| match error.kind() {
            ast::ErrorKind::RepetitionMissing if source.starts_with('*') => {
                "this is a glob; write `.*` for `*`".to_owned()
            }
            kind => kind.to_string(),
        })?;
        let mut ignores_case = false;
        read_as_java(&mut tree, &mut ignores_case)?;
        // Java folds only ASCII. Folding Unicode would also let a short pattern take seconds to compile.
        let mut translator = TranslatorBuilder::new().unicode(!ignores_case).utf8(false).build();
        let body = translator.translate(source, &tree).map_err(|error| match error.kind() {
            ErrorKind::UnicodeNotAllowed => "with `(?i)`, classes must be ASCII".to_owned(),
            kind => kind.to_string(),
        })?;

        // Anchors pasted around the text could be escaped by an alternation or a comment.
        let whole = Hir::concat(vec![Hir::look(Look::Start), body, Hir::look(Look::End)]);
        let config = Regex::config()
            .nfa_size_limit(Some(*budget))
            .hybrid_cache_capacity(CACHE_BYTES)
            .onepass(false)
            .dfa(false);
        let too_large = || "it is too large; use smaller repetition counts".to_owned();
        let regex = Regex::builder().configure(config).build_from_hir(&whole).map_err(|_| too_large())?;
        *budget = budget.checked_sub(regex.memory_usage()).ok_or_else(too_large)?;
        Ok(Self { source: source.to_owned(), regex })
    }

    pub(crate) fn matches(&self, value: &str) -> bool {
        self.regex.is_match(value)
    }
}

/// Gives the pattern Java's meaning: `\d`, `\s` and `\w` are ASCII, and `x*+` is possessive rather than a
/// repeated repetition.
fn read_as_java(tree: &mut Ast, ignores_case: &mut bool) -> Result<(), String> {
    match tree {
        Ast::ClassPerl(class) => {
            let kind = ClassSet::Item(ascii(class));
            *tree = Ast::class_bracketed(ClassBracketed { span: class.span, negated: false, kind });
        }
        Ast::ClassBracketed(class) => narrow_set(&mut class.kind),
        Ast::Repetition(outer) => {
            if outer.op.kind == RepetitionKind::OneOrMore && matches!(*outer.ast, Ast::Repetition(_)) {
                return Err("possessive quantifiers are not supported".to_owned());
            }
            read_as_java(&mut outer.ast, ignores_case)?;
        }
        Ast::Flags(set) => read_flags(&set.flags, ignores_case)?,
        Ast::Group(group) => {
            group.flags().map_or(Ok(()), |flags| read_flags(flags, ignores_case))?;
            read_as_java(&mut group.ast, ignores_case)?;
        }
        Ast::Alternation(choice) => {
            choice.asts.iter_mut().try_for_each(|part| read_as_java(part, ignores_case))?
        }
        Ast::Concat(sequence) => {
            sequence.asts.iter_mut().try_for_each(|part| read_as_java(part, ignores_case))?
        }
        _ => {}
    }
    Ok(())
}

fn read_flags(flags: &Flags, ignores_case: &mut bool) -> Result<(), String> {
    *ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    if [Flag::Unicode, Flag::SwapGreed, Flag::CRLF].into_iter().any(|flag| flags.flag_state(flag).is_some()) {
        return Err("the supported flags are i, m, s and x".to_owned());
    }
    Ok(())
}

fn narrow_set(set: &mut ClassSet) {
    match set {
        ClassSet::Item(item) => narrow_item(item),
        ClassSet::BinaryOp(operation) => {
            narrow_set(&mut operation.lhs);
            narrow_set(&mut operation.rhs);
        }
    }
}

fn narrow_item(item: &mut ClassSetItem) {
    match item {
        ClassSetItem::Perl(class) => *item = ascii(class),
        ClassSetItem::Bracketed(class) => narrow_set(&mut class.kind),
        ClassSetItem::Union(union) => union.items.iter_mut().for_each(narrow_item),
        _ => {}
    }
}

fn ascii(class: &ClassPerl) -> ClassSetItem {
    let kind = match class.kind {
        ClassPerlKind::Digit => ClassAsciiKind::Digit,
        ClassPerlKind::Space => ClassAsciiKind::Space,
        ClassPerlKind::Word => ClassAsciiKind::Word,
    };
    ClassSetItem::Ascii(ClassAscii { span: class.span, kind, negated: class.negated })
}
