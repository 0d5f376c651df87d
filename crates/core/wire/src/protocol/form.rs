//! The query protocol and EC2's variant of it: a request is a form with dotted names, and a reply is XML.

use std::collections::BTreeMap;

use http::request::Parts;
use serde_json::{Map, Value};

use super::table::{Kind, Member, OperationShapes, TimeFormat};
use super::walk::{Budget, utf8};
use super::{Codec, CodecError, MAX_VALUES, Protocol, scalar, uri, xml};

/// A parameter is what is left of its dotted name, if anything, and its value.
type Parameter<'a> = (Option<&'a str>, &'a str);

/// Groups parameters by the next part of their names.
fn children<'a>(parameters: &[Parameter<'a>]) -> BTreeMap<&'a str, Vec<Parameter<'a>>> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for &(name, value) in parameters {
        let Some(name) = name else { continue };
        let (first, rest) = name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest)));
        children.entry(first).or_default().push((rest, value));
    }
    children
}

/// Groups the parameters of a list or a map by their index, in order. Gaps between the indexes are closed.
fn items<'a>(
    parameters: &[Parameter<'a>],
    wrapper: Option<&str>,
) -> Result<Vec<Vec<Parameter<'a>>>, CodecError> {
    let unnumbered = || {
        let example = wrapper.map_or(String::new(), |wrapper| format!(".{wrapper}"));
        CodecError::new(format!(
            "must have items that are numbered from {example}.1 to at most {example}.{MAX_VALUES}"
        ))
    };
    // A name with no index and no value is an empty list.
    let numbered = |parameters: &[Parameter<'a>]| {
        let has_value = parameters.iter().any(|(rest, value)| rest.is_none() && !value.is_empty());
        if has_value { Err(unnumbered()) } else { Ok(children(parameters)) }
    };
    let mut groups = numbered(parameters)?;
    if let Some(wrapper) = wrapper {
        let wrapped = groups.remove(wrapper).unwrap_or_default();
        if !groups.is_empty() {
            return Err(unnumbered());
        }
        groups = numbered(&wrapped)?;
    }
    let mut items = BTreeMap::<usize, Vec<_>>::new();
    for (index, item) in groups {
        let index =
            index.parse().ok().filter(|index| (1..=MAX_VALUES).contains(index)).ok_or_else(unnumbered)?;
        items.entry(index).or_default().extend(item);
    }
    Ok(items.into_values().collect())
}

struct Reader<'a> {
    codec: Codec<'a>,
    budget: Budget,
}

impl Reader<'_> {
    fn value(
        &mut self,
        member: &Member,
        parameters: &[Parameter<'_>],
        depth: usize,
    ) -> Result<Value, CodecError> {
        self.budget.spend(depth)?;
        let is_ec2 = self.codec.protocol == Protocol::Ec2;
        let is_wrapped = !is_ec2 && !member.flattened;
        match &member.kind {
            Kind::Structure(name) => {
                if parameters.iter().any(|(rest, value)| rest.is_none() && !value.is_empty()) {
                    return Err(CodecError::new("must have members, and no value of its own"));
                }
                let (structure, mut decoded) = (self.codec.table.structure(name)?, Map::new());
                for (name, parameters) in children(parameters) {
                    let is_named = |member: &&Member| {
                        member.ec2_name.as_deref().filter(|_| is_ec2).unwrap_or(member.wire_name()) == name
                    };
                    let Some(member) = structure.members.iter().find(is_named) else {
                        structure.note_unknown(name, &mut decoded);
                        continue;
                    };
                    let value =
                        self.value(member, &parameters, depth + 1).map_err(|error| error.inside(member))?;
                    decoded.insert(member.name.clone(), value);
                }
                structure.finish(decoded)
            }
            Kind::List(item) => items(parameters, is_wrapped.then_some(item.wire_name()))?
                .iter()
                .map(|parameters| self.value(item, parameters, depth + 1))
                .collect(),
            Kind::Map(key, value) => {
                let mut decoded = Map::new();
                for entry in items(parameters, (!member.flattened).then_some("entry"))? {
                    let parts = children(&entry);
                    let (Some(given_key), Some(given_value)) =
                        (parts.get(key.wire_name()), parts.get(value.wire_name()))
                    else {
                        return Err(CodecError::new("must have a key and a value in each entry"));
                    };
                    decoded.insert(text(given_key)?.to_owned(), self.value(value, given_value, depth + 1)?);
                }
                Ok(decoded.into())
            }
            _ => scalar::parse(member, text(parameters)?, TimeFormat::Iso8601),
        }
    }
}

fn text<'a>(parameters: &[Parameter<'a>]) -> Result<&'a str, CodecError> {
    match parameters {
        [(None, text)] => Ok(text),
        _ => Err(CodecError::new("must be given once, as a single value")),
    }
}

/// Reads the parameters of the query string and of the body, since a client may use either.
pub(super) fn decode(
    codec: Codec<'_>,
    operation: &OperationShapes,
    head: &Parts,
    body: &[u8],
) -> Result<Value, CodecError> {
    let pairs = [uri::pairs(head.uri.query().unwrap_or_default())?, uri::pairs(utf8(body)?)?];
    let is_member = |name: &str| !["Action", "Version"].contains(&name) && !name.starts_with("X-Amz-");
    let members = pairs.iter().flatten().filter(|(name, _)| is_member(name));
    let parameters: Vec<_> = members.map(|(name, value)| (Some(name.as_str()), value.as_str())).collect();
    Reader { codec, budget: Budget::default() }.value(&operation.input, &parameters, 0)
}

pub(super) fn encode(
    codec: Codec<'_>,
    name: &str,
    operation: &OperationShapes,
    reply: &Value,
    request_id: &str,
) -> Result<Vec<u8>, CodecError> {
    let (mut xml, root) = (xml::Writer::new(codec.table), format!("{name}Response"));
    let members = codec.table.structure_of(&operation.output)?.present(reply)?;
    xml.open_root(&root);
    if codec.protocol == Protocol::Ec2 {
        xml.text_element("requestId", request_id);
        xml.members(&members)?;
    } else {
        operation.result_wrapper.iter().for_each(|wrapper| xml.open(wrapper));
        xml.members(&members)?;
        operation.result_wrapper.iter().for_each(|wrapper| xml.close(wrapper));
        xml.open("ResponseMetadata");
        xml.text_element("RequestId", request_id);
        xml.close("ResponseMetadata");
    }
    xml.close(&root);
    Ok(xml.finish())
}
