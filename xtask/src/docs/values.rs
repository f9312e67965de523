//! Every chart value that the docs set exists.

use std::fs;

use regex::Regex;
use serde_json::Value;

use super::page::{Page, assert_no_faults};
use crate::cargo;

fn is_declared(schema: &Value, key: &str) -> bool {
    let mut schema = schema;
    for part in key.split('.') {
        // Below a value without properties, such as a map of annotations, any key is allowed.
        let Some(properties) = schema.get("properties") else {
            return true;
        };
        let Some(nested) = properties.get(part) else {
            return false;
        };
        schema = nested;
    }
    true
}

fn unknown_values(page: &Page) -> Vec<String> {
    let schema = fs::read(cargo::root().join("deploy/chart/values.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let set_flag = Regex::new(r"--set(?:-string|-json)?[ =](\S+)").unwrap();
    let key = Regex::new(r#"(?:^|,)['"]?([A-Za-z.]+)[^=,]*="#).unwrap();

    let mut lines = page.shell_lines();
    lines.extend(page.spans().map(str::to_owned));
    let mut unknown = Vec::new();
    for line in lines {
        for assignments in set_flag.captures_iter(&line) {
            for found in key.captures_iter(&assignments[1]) {
                if !is_declared(&schema, &found[1]) {
                    unknown.push(found[1].to_owned());
                }
            }
        }
    }
    unknown
}

#[test]
fn chart_values_exist() {
    assert_no_faults(unknown_values);
}

#[test]
fn an_unknown_value_is_found() {
    let text = r#"
```sh
helm install trimtab deploy/chart --set provider=aws,aws.regoin=eu-west-1 \
  --set 'serviceAccount.annotations.eks\.amazonaws\.com/role-arn=made-up' --set replicsa=2
```
"#;
    let unknown = unknown_values(&Page::parse("page.md".into(), text));
    assert_eq!(unknown, ["aws.regoin", "replicsa"]);
}
