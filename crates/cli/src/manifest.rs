//! The Services in a file that a user gives.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use trimtab_core::ObjectName;
use trimtab_core::text::{one_line, quoted};

use crate::flags::service_name;

const LARGEST_FILE: u64 = 32 << 20;
/// No file of the largest size has more nodes, unless aliases multiply them.
const MOST_NODES: usize = 8_000_000;

#[derive(Debug)]
pub struct Manifest(pub Value);

/// `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<Manifest>> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        ensure!(
            source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 <= LARGEST_FILE,
            "it is larger than 32 MiB: leave out what is no Service"
        );
        ensure!(
            !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
            "it is UTF-16: save it as UTF-8"
        );
        parse(&String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8: save it as UTF-8"))?)
    };
    read().with_context(|| format!("cannot use {}", quoted(&path.to_string_lossy())))
}

/// YAML or JSON, with any number of documents and lists. Other kinds are passed over.
fn parse(text: &str) -> anyhow::Result<Vec<Manifest>> {
    let (mut waiting, mut services) = (documents(text.trim_start_matches('\u{feff}'))?, Vec::new());
    waiting.reverse();
    while let Some(mut object) = waiting.pop() {
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        if let Some(items) = object
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .filter(|_| kind.ends_with("List"))
        {
            // The API leaves the kind out of the items of a typed list.
            for item in items
                .iter_mut()
                .filter(|item| kind == "ServiceList" && item.is_object())
            {
                (item["apiVersion"], item["kind"]) = ("v1".into(), "Service".into());
            }
            waiting.extend(items.drain(..).rev());
        } else if kind.trim().eq_ignore_ascii_case("Service")
            && !object["apiVersion"]
                .as_str()
                .is_some_and(|it| it.contains('/'))
        {
            services.push(Manifest::new(object)?);
        }
    }
    ensure!(
        !services.is_empty(),
        "it holds no object with `kind: Service`"
    );
    Ok(services)
}

fn documents(text: &str) -> anyhow::Result<Vec<Value>> {
    if let Ok(json) = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect()
    {
        return Ok(json);
    }
    let budget = serde_saphyr::budget! { max_nodes: MOST_NODES, max_events: 2 * MOST_NODES, max_documents: MOST_NODES };
    // The parser's snippet could show a Secret that stands beside the fault.
    serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { budget: budget })
        .map_err(|error| {
            anyhow!(
                "it is not usable YAML: {}",
                one_line(&error.without_snippet().to_string(), 300)
            )
        })
}

impl Manifest {
    fn new(object: Value) -> anyhow::Result<Self> {
        let manifest = Self(object);
        let name = manifest.name("default")?;
        for (field, value) in [("apiVersion", "v1"), ("kind", "Service")] {
            ensure!(
                manifest.0[field] == value,
                "{name}: {field}: {} is not allowed: use {value}",
                shown(&manifest.0[field])
            );
        }
        for field in ["annotations", "labels"] {
            let mut pairs = manifest.0["metadata"][field]
                .as_object()
                .into_iter()
                .flatten();
            if let Some((key, value)) =
                pairs.find(|(_, value)| !value.is_string() && !value.is_null())
            {
                bail!(
                    "{name}: metadata.{field}: the value {} of {} is not text: put it in quotes",
                    shown(value),
                    quoted(key)
                );
            }
        }
        Ok(manifest)
    }

    pub fn name(&self, default_namespace: &str) -> anyhow::Result<ObjectName> {
        let part = |field: &str| {
            self.0["metadata"][field]
                .as_str()
                .filter(|it| !it.is_empty())
        };
        let name = format!(
            "{}/{}",
            part("namespace").unwrap_or(default_namespace),
            part("name").unwrap_or_default()
        );
        service_name(&name).ok().filter(|parsed| parsed.to_string() == name).with_context(|| {
            format!("metadata.namespace and metadata.name: {} is not allowed: use lower-case letters, digits and hyphens", quoted(&name))
        })
    }
}

fn shown(value: &Value) -> String {
    one_line(&value.to_string(), 80)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n";

    fn names(text: &str) -> Vec<String> {
        parse(text)
            .unwrap()
            .iter()
            .map(|it| it.name("here").unwrap().to_string())
            .collect()
    }

    #[test]
    fn services_are_found_in_every_form() {
        let json = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}"#;
        let knative = WEB.replace("v1", "serving.knative.dev/v1");
        for text in [
            format!("\u{feff}{}", WEB.replace('\n', "\r\n")),
            format!("---\n# Source: empty.yaml\n---\nkind: Secret\n---\n{knative}---\n{WEB}---\n"),
            format!("{}{WEB}", "kind: ConfigMap\n---\n".repeat(2000)),
            format!("{{\"kind\": \"Secret\"}}\n{json}"),
            format!("kind: List\nitems:\n- {json}"),
            r#"{"kind": "ServiceList", "items": [{"metadata": {"name": "web"}}]}"#.to_owned(),
        ] {
            assert_eq!(names(&text), ["here/web"], "{text:.200}");
        }
    }

    #[test]
    fn faults_name_their_fix() {
        let level = |n: u8| {
            format!(
                "a{n}: &a{n} [{}]\n",
                vec![format!("*a{}", n - 1); 9].join(", ")
            )
        };
        let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
        for (text, part) in [
            (
                format!("{WEB}  annotations: {{trimtab.dev/paused: true}}"),
                "\"trimtab.dev/paused\" is not text: put it in quotes",
            ),
            (format!("{WEB}  annotations: {{port: 80}}"), "the value 80"),
            (WEB.replace("web", "../web"), "use lower-case letters"),
            (WEB.replace("Service", "service"), "use Service"),
            ("kind: Secret".to_owned(), "no object with `kind: Service`"),
            (bomb, "not usable YAML"),
        ] {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.contains(part), "{error}");
        }
    }
}
