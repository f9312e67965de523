//! The query protocol: a form in, XML out. Both are handled as JSON.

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
            .flat_map(|(key, it)| flatten(&inside(key), it, marker))
            .collect(),
        Value::Array(list) => (1..)
            .zip(list)
            .flat_map(|(at, it)| flatten(&inside(&format!("{marker}{at}")), it, marker))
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
                .map(|it| (it.tag_name().name().to_owned(), from_xml(it))),
        )
        .into(),
    }
}

pub(crate) fn to_xml(name: &str, value: &Value, member: &str) -> String {
    let content: String = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, it)| to_xml(name, it, member))
            .collect(),
        Value::Array(list) => list.iter().map(|it| to_xml(member, it, member)).collect(),
        Value::String(text) => escape(text).into_owned(),
        other => other.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}
