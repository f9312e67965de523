//! AWS's query protocol, which takes a form and gives XML.

use serde_json::Value;

pub enum Refusal {
    Throttled,
    /// With the API's code for the kind of resource.
    NotFound(&'static str),
    UnknownAction,
}

/// The parameters of a call.
#[derive(Clone, Copy)]
pub struct Form<'a>(pub &'a [(String, String)]);

impl<'a> Form<'a> {
    pub fn optional(self, name: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(given, _)| given == name)?;
        Some(value)
    }

    /// Returns empty text for a parameter that is absent.
    pub fn get(self, name: &str) -> &'a str {
        self.optional(name).unwrap_or_default()
    }

    /// Returns the values of a list, in whose `pattern` a `*` stands for the index.
    pub fn list(self, pattern: &str) -> impl Iterator<Item = &'a str> {
        let names = (1..).map(|index: usize| pattern.replace('*', &index.to_string()));
        names.map_while(move |name| self.optional(&name))
    }

    /// Returns two fields of each structure in a list.
    pub fn pairs(self, list: &str, [first, second]: [&str; 2]) -> Vec<(String, String)> {
        let field = |name| -> Vec<String> {
            let pattern = format!("{list}.*.{name}");
            self.list(&pattern).map(str::to_owned).collect()
        };
        field(first).into_iter().zip(field(second)).collect()
    }
}

/// Returns one page of a list, and the token for the next if there is one.
pub fn page<T>(
    all: impl ExactSizeIterator<Item = T>,
    token: &str,
    size: usize,
) -> (Vec<T>, Option<usize>) {
    let start = token.parse().unwrap_or(0);
    let next = Some(start + size).filter(|next| *next < all.len());
    (all.skip(start).take(size).collect(), next)
}

/// Each member of an array becomes an element of the name `member`. No text needs escaping here.
pub fn to_xml(name: &str, value: &Value, member: &str) -> String {
    let content = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| to_xml(name, field, member))
            .collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| to_xml(member, item, member))
            .collect(),
        Value::String(text) => text.clone(),
        scalar => scalar.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}
