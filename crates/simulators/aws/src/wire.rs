//! The query protocol: a form in, XML out. Both are handled as JSON.

use std::str::FromStr;

use quick_xml::escape::escape;
use serde_json::{Map, Value, json};

pub type Outcome<T = Value> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.to_owned(),
            message: message.into(),
        }
    }

    pub(crate) fn xml(&self) -> String {
        let error = json!({"Error": {"Code": self.code, "Message": self.message}});
        to_xml("ErrorResponse", &error, "member")
    }
}

pub(crate) fn require(holds: bool, code: &str, message: impl Into<String>) -> Outcome<()> {
    holds
        .then_some(())
        .ok_or_else(|| Refusal::new(code, message))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An empty list reads as empty text.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut(list: &mut Value) -> &mut [Value] {
    list.as_array_mut().map_or(&mut [], Vec::as_mut_slice)
}

/// Text that is no number reads as zero.
pub(crate) fn number<T: FromStr + Default>(value: &Value) -> T {
    text(value).parse().unwrap_or_default()
}

/// `A.member.1.B=x` and `A.1.B=x` both become `{"A": [{"B": "x"}]}`.
pub(crate) fn nest(form: &[(String, String)]) -> Value {
    let mut root = json!({});
    for (name, value) in form {
        let mut place = &mut root;
        for part in name.split('.').filter(|part| *part != "member") {
            place = match part.parse::<usize>() {
                Ok(position @ 1..=10_000) => {
                    let mut list = items(place).to_vec();
                    list.resize(list.len().max(position), Value::Null);
                    *place = list.into();
                    &mut place[position - 1]
                }
                _ => &mut place[part],
            };
        }
        *place = json!(value);
    }
    root
}

/// The reverse of [`nest`]. `marker` goes before each position in a list.
pub(crate) fn flatten(name: &str, value: &Value, marker: &str) -> Vec<(String, String)> {
    let inside = |part: &str| {
        if name.is_empty() {
            part.to_owned()
        } else {
            format!("{name}.{part}")
        }
    };
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| flatten(&inside(key), field, marker))
            .collect(),
        Value::Array(list) => (1..)
            .zip(list)
            .flat_map(|(at, item)| flatten(&inside(&format!("{marker}{at}")), item, marker))
            .collect(),
        Value::String(text) => vec![(name.to_owned(), text.clone())],
        other => vec![(name.to_owned(), other.to_string())],
    }
}

pub(crate) fn from_xml(node: roxmltree::Node) -> Value {
    let children: Vec<_> = node
        .children()
        .filter(roxmltree::Node::is_element)
        .collect();
    match children.first().map(|child| child.tag_name().name()) {
        None => json!(node.text().unwrap_or_default()),
        Some("member" | "item") => children.into_iter().map(from_xml).collect(),
        Some(_) => Map::from_iter(
            children
                .into_iter()
                .map(|child| (child.tag_name().name().to_owned(), from_xml(child))),
        )
        .into(),
    }
}

pub(crate) fn to_xml(name: &str, value: &Value, member: &str) -> String {
    let content: String = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| to_xml(name, field, member))
            .collect(),
        Value::Array(list) => list
            .iter()
            .map(|item| to_xml(member, item, member))
            .collect(),
        Value::String(text) => escape(text).into_owned(),
        other => other.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}
