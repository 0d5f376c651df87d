//! What a name stands for: a parameter, a pseudo parameter, a resource or one of its attributes.
//!
//! `--param` can give a value to any of them, so that nothing which only AWS knows is a dead end.

use stowline_query::excerpt;

use super::resolver::{Resolved, Resolver, as_text};
use super::{Gap, type_of};
use crate::file::reader::suggest;
use crate::file::tree::{Node, Span, Value};

pub(super) const PSEUDO: [&str; 6] =
    ["AWS::AccountId", "AWS::Partition", "AWS::Region", "AWS::StackId", "AWS::StackName", "AWS::URLSuffix"];
/// A server's default, and no real account.
pub const STAND_IN_ACCOUNT: &str = "000000000000";

/// What can be told of a type of resource before it is deployed.
struct Kind {
    r#type: &'static str,
    /// The property that holds its name. Without it, CloudFormation would make one up.
    named_by: &'static str,
    /// Whether a task works as well under a name that is made up here.
    any_name_will_do: bool,
    /// Each attribute, and `Ref` as the empty one, in the language of `Fn::Sub`.
    forms: &'static [(&'static str, &'static str)],
}

const fn kind(
    r#type: &'static str,
    named_by: &'static str,
    any_name_will_do: bool,
    forms: &'static [(&'static str, &'static str)],
) -> Kind {
    Kind { r#type, named_by, any_name_will_do, forms }
}

const NAME: (&str, &str) = ("", "${Name}");
const SECRET: &str = "arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${Name}";

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    kind("AWS::IAM::Role", "RoleName", true,
        &[NAME, ("Arn", "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${Name}")]),
    kind("AWS::Logs::LogGroup", "LogGroupName", true,
        &[NAME, ("Arn", "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${Name}:*")]),
    kind("AWS::SecretsManager::Secret", "Name", true, &[("", SECRET), ("Id", SECRET)]),
    kind("AWS::SSM::Parameter", "Name", true, &[NAME]),
    kind("AWS::ECR::Repository", "RepositoryName", false, &[
        NAME,
        ("Arn", "arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/${Name}"),
        ("RepositoryUri", "${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Name}"),
    ]),
    kind("AWS::ECS::Cluster", "ClusterName", false, &[NAME]),
    kind("AWS::S3::Bucket", "BucketName", false, &[NAME, ("Arn", "arn:${AWS::Partition}:s3:::${Name}")]),
    kind("AWS::DynamoDB::Table", "TableName", false, &[NAME]),
];

impl Resolver<'_> {
    pub(super) fn reference(&mut self, name: &str, place: &Span) -> Resolved<Value> {
        if let Some(declaration) = self.parameters.get(name) {
            return self.parameter(name, declaration, place);
        }
        Ok(Value::Text(match (self.given(name), name) {
            (Some(value), _) => value.to_owned(),
            (None, "AWS::NoValue") => return Ok(Value::Null),
            (None, "AWS::NotificationARNs") => return Ok(Value::List(Vec::new())),
            (None, "AWS::AccountId") => STAND_IN_ACCOUNT.to_owned(),
            (None, "AWS::Partition") => "aws".to_owned(),
            (None, "AWS::Region") => "us-east-1".to_owned(),
            (None, "AWS::StackName") => self.stack.to_owned(),
            (None, "AWS::URLSuffix") => "amazonaws.com".to_owned(),
            (None, "AWS::StackId") => {
                let form = "arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/0";
                self.in_form(form, "", place)?
            }
            (None, _) => self.attribute(name, place)?,
        }))
        .and_then(|value| self.paid_for(value, place))
    }

    fn paid_for(&mut self, value: Value, place: &Span) -> Resolved<Value> {
        self.spend(if let Value::Text(text) = &value { text.len() } else { 0 }, place).map(|()| value)
    }

    fn parameter(&mut self, name: &str, declaration: &Node, place: &Span) -> Resolved<Value> {
        let [kind, default, allowed] =
            ["Type", "Default", "AllowedValues"].map(|it| self.look_up(declaration, it));
        let (kind, shown) = (kind.and_then(Node::scalar).unwrap_or_default(), excerpt(name));
        let value = match (self.given(name), default) {
            (Some(value), _) => value.to_owned(),
            (None, _) if kind.starts_with("AWS::SSM::Parameter::Value") => {
                let problem = format!("the parameter {shown} is read from AWS's Parameter Store");
                return Err(Gap::unknown(name, problem, place));
            }
            (None, Some(default)) => self.text(default)?,
            (None, None) => {
                return Err(Gap::unknown(name, format!("the parameter {shown} has no default"), place));
            }
        };
        if kind.contains("List") {
            return self.pieces(value.split(',').map(str::trim), place);
        }
        if let Some(allowed) = allowed {
            let allowed: Vec<_> = self.list(allowed)?.into_iter().map(as_text).collect::<Resolved<_>>()?;
            if !allowed.contains(&value) {
                let mut gap =
                    Gap::fault(format!("the parameter {shown} cannot be '{}'", excerpt(&value)), place);
                gap.help = Some(format!("its AllowedValues are {}", allowed.join(", ")));
                return Err(gap);
            }
        }
        self.paid_for(Value::Text(value), place)
    }

    /// `name` is `RESOURCE.ATTRIBUTE`, or `RESOURCE` for what `Ref` gives.
    pub(super) fn attribute(&mut self, name: &str, place: &Span) -> Resolved<String> {
        if let Some(value) = self.given(name) {
            return Ok(value.to_owned());
        }
        let (id, attribute) = name.split_once('.').unwrap_or((name, ""));
        let Some(resource) = self.resources.get(id).copied() else {
            return Err(self.undeclared(id, name, place));
        };
        self.spend(resource.entries().len(), place)?;
        let r#type = type_of(resource).unwrap_or("resource");
        let problem = format!("{} is known only once its {} is deployed", excerpt(name), excerpt(r#type));
        if (r#type, attribute) == ("AWS::SSM::Parameter", "Value")
            && let Some(value) = self.property(resource, "Value")
        {
            return value;
        }
        let kind = KINDS.iter().find(|kind| kind.r#type == r#type);
        let form = kind.and_then(|kind| kind.forms.iter().find(|(known, _)| *known == attribute));
        let Some((kind, (_, form))) = kind.zip(form) else { return Err(Gap::unknown(name, problem, place)) };
        match self.given(id).map(|it| Ok(it.to_owned())).or_else(|| self.property(resource, kind.named_by)) {
            Some(Ok(physical)) => self.in_form(form, &physical, place),
            written if kind.any_name_will_do => {
                let stand_in = self.in_form(form, id, place)?;
                // No name of a role matters here, and CloudFormation too makes one up for a log group.
                let is_as_good =
                    r#type == "AWS::IAM::Role" || (r#type == "AWS::Logs::LogGroup" && written.is_none());
                if !is_as_good {
                    self.stand_ins
                        .insert(name.to_owned(), Gap::unknown(name, problem, place).warning(&stand_in));
                }
                Ok(stand_in)
            }
            Some(Err(gap)) => Err(gap),
            None => Err(Gap::unknown(name, problem, place)),
        }
    }

    fn in_form(&mut self, form: &str, name: &str, place: &Span) -> Resolved<String> {
        let text = Node { span: place.clone(), value: Value::Text(form.replace("${Name}", "${!Name}")) };
        Ok(as_text(self.function("Sub", &text, place)?)?.replace("${Name}", name))
    }

    fn undeclared(&mut self, id: &str, name: &str, place: &Span) -> Box<Gap> {
        let problem = format!("the template has no parameter or resource called '{}'", excerpt(id));
        let known: Vec<_> =
            self.parameters.keys().chain(self.resources.keys()).copied().chain(PSEUDO).collect();
        if let Err(gap) = self.spend(known.iter().map(|name| name.len()).sum(), place) {
            return gap;
        }
        let mut gap = Gap::unknown(name, problem, place);
        if let Some(meant) = suggest::nearest(id, &known) {
            gap.help = Some(format!("did you mean '{meant}'? If not, give --param {name}=VALUE"));
        }
        gap
    }

    pub(super) fn supplied(&mut self, name: &str, problem: String, place: &Span) -> Resolved<String> {
        self.given(name).map(str::to_owned).ok_or_else(|| Gap::unknown(name, problem, place))
    }

    /// Runs last, because the CDK builds a `{{resolve:...}}` from pieces.
    pub(super) fn expand_dynamic_references(&mut self, node: &mut Node) {
        match &mut node.value {
            Value::Text(text) if text.contains("{{resolve:") => {
                node.value = self.dynamic(text, &node.span).map_or_else(Value::Unresolved, Value::Text);
            }
            Value::List(items) => items.iter_mut().for_each(|item| self.expand_dynamic_references(item)),
            Value::Object(entries) => {
                entries.iter_mut().for_each(|entry| self.expand_dynamic_references(&mut entry.node));
            }
            _ => {}
        }
    }

    fn dynamic(&mut self, mut rest: &str, place: &Span) -> Resolved<String> {
        let mut filled = String::new();
        while let Some((before, after)) = rest.split_once("{{resolve:")
            && let Some((reference, after)) = after.split_once("}}")
        {
            let name = reference.split_once(':').map_or(reference, |(_, name)| name).trim_end_matches(':');
            let problem = format!("{{{{resolve:{}}}}} is read from AWS at deployment", excerpt(reference));
            let value = self.supplied(name, problem, place)?;
            self.spend(value.len(), place)?;
            filled.extend([before, &value]);
            rest = after;
        }
        Ok(filled + rest)
    }
}
