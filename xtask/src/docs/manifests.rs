//! A real API server accepts every manifest in the docs and in `deploy/`.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, ensure};
use regex::Regex;
use reqwest::Method;
use serde_json::{Value, json};
use trimtab_testkit::{Cluster, Kube, eventually, gateways};

use super::page::{Page, assert_no_faults};
use crate::cloud::Cloud;
use crate::{cargo, install, markdown};

/// The groups of files that other tools read, and that never reach a server.
const TOOL_GROUPS: [&str; 2] = ["eksctl.io", "kustomize.config.k8s.io"];
/// The project holds no copy of the Gateway API's CRDs. This variable can name a directory of them.
const GATEWAY_API_CRDS: &str = "GATEWAY_API_CRDS";

/// Returns the YAML blocks of a page, and the here-documents that are given to kubectl.
fn yaml_texts(page: &Page) -> Vec<String> {
    let here_document = Regex::new(r"kubectl.*<<.?EOF.*\n((?s:.*?))\nEOF").unwrap();
    let mut texts = Vec::new();
    for block in &page.blocks {
        if block.language == "yaml" {
            texts.push(block.text.clone());
        } else if block.is_shell() {
            let documents = here_document.captures_iter(&block.text);
            texts.extend(documents.map(|found| found[1].to_owned()));
        }
    }
    texts
}

/// Returns the whole objects in a text. Fragments and chart values have no `apiVersion`.
fn objects(yaml: &str) -> anyhow::Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    objects.retain(|object| object["apiVersion"].is_string());
    Ok(objects)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

struct Server {
    cluster: Cluster,
}

impl Server {
    fn start() -> Self {
        install::kubernetes().unwrap();
        let server = Self {
            cluster: Cluster::start().unwrap(),
        };
        server.install_crds(&cargo::root().join("deploy/crds"));
        match env::var_os(GATEWAY_API_CRDS) {
            Some(directory) => server.install_crds(Path::new(&directory)),
            None => {
                for kind in gateways::KINDS {
                    server.install_crd(&gateways::minimal_definition(kind));
                }
            }
        }
        server
    }

    fn kube(&self) -> &Kube {
        &self.cluster.kube
    }

    fn install_crds(&self, directory: &Path) {
        for file in markdown::files_under(directory).unwrap() {
            let mut crds = objects(&fs::read_to_string(file).unwrap()).unwrap();
            crds.retain(|object| object["kind"] == "CustomResourceDefinition");
            for crd in crds {
                self.install_crd(&crd);
            }
        }
    }

    fn install_crd(&self, crd: &Value) {
        self.kube().apply(&self.path(crd).unwrap(), crd).unwrap();
        let spec = &crd["spec"];
        let versions = spec["versions"].as_array().unwrap();
        let stored = versions.iter().find(|version| version["storage"] == true);
        let version = text(&stored.unwrap()["name"]);
        let api_version = format!("{}/{version}", text(&spec["group"]));
        let object = json!({"apiVersion": api_version, "kind": spec["names"]["kind"]});
        eventually(|| self.path(&object).map_err(|error| error.to_string()));
    }

    /// Returns the URL path of an object, after creating its namespace.
    fn path(&self, object: &Value) -> anyhow::Result<String> {
        let mut path = match text(&object["apiVersion"]) {
            "v1" => "/api/v1".to_owned(),
            api_version => format!("/apis/{api_version}"),
        };
        let discovery = self.kube().get(&path).unwrap_or_default();
        let resources = discovery["resources"].as_array().into_iter().flatten();
        let resource = resources
            .filter(|resource| !text(&resource["name"]).contains('/'))
            .find(|resource| resource["kind"] == object["kind"])
            .context("the server has no such kind")?;
        if resource["namespaced"] == true {
            let name = object["metadata"]["namespace"].as_str();
            let name = name.unwrap_or("default");
            let namespace = json!({
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": name},
            });
            let suffix = format!("/namespaces/{name}");
            self.kube().apply(&format!("/api/v1{suffix}"), &namespace)?;
            path.push_str(&suffix);
        }
        let plural = text(&resource["name"]);
        let name = text(&object["metadata"]["name"]);
        Ok(format!("{path}/{plural}/{name}"))
    }

    fn dry_run(&self, object: &Value) -> anyhow::Result<()> {
        let path = self.path(object)? + "?dryRun=All&fieldValidation=Strict&force=true";
        let content_type = "application/apply-patch+yaml";
        let kube = self.kube();
        let (status, answer) = kube.send(Method::PATCH, &path, content_type, Some(object))?;
        ensure!(status < 300, "{}", text(&answer["message"]));
        Ok(())
    }

    fn faults(&self, yaml: &str) -> Vec<String> {
        let objects = match objects(yaml) {
            Ok(objects) => objects,
            Err(error) => return vec![error.to_string()],
        };
        let mut faults = Vec::new();
        for object in objects {
            let group = text(&object["apiVersion"]).split('/').next().unwrap();
            if TOOL_GROUPS.contains(&group) {
                continue;
            }
            if let Err(error) = self.dry_run(&object).and(check_annotations(&object)) {
                let name = text(&object["metadata"]["name"]);
                faults.push(format!("{} {name}: {error}", text(&object["kind"])));
            }
        }
        faults
    }
}

/// The server takes any annotation, so those meant for a load balancer are looked up in the tables.
fn check_annotations(object: &Value) -> anyhow::Result<()> {
    if object["spec"]["type"] != "LoadBalancer" {
        return Ok(());
    }
    let mut prefixes = vec!["trimtab.dev/"];
    let mut known = Vec::new();
    for profile in Cloud::ALL.map(Cloud::profile) {
        prefixes.extend(profile.prefixes);
        known.extend(profile.all_annotations().map(|annotation| annotation.key));
    }
    let annotations = object["metadata"]["annotations"].as_object();
    for (key, _) in annotations.into_iter().flatten() {
        let is_for_trimtab = prefixes.iter().any(|prefix| key.starts_with(prefix));
        let is_known = known.iter().any(|known| match known.split_once('<') {
            Some((family, _)) => key.starts_with(family),
            None => key == known,
        });
        ensure!(is_known || !is_for_trimtab, "{key} is no annotation");
    }
    Ok(())
}

#[test]
fn manifests_apply() {
    let server = Server::start();
    let faults_on = |page: &Page| -> Vec<String> {
        let texts = yaml_texts(page);
        texts.iter().flat_map(|yaml| server.faults(yaml)).collect()
    };

    let faulty = "
```yaml
{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {prots: [{port: 80}]}}
```
```sh
kubectl apply -f - <<EOF
apiVersion: v1
kind: Service
metadata: {name: b, annotations: {trimtab.dev/shceme: internal}}
spec: {type: LoadBalancer, ports: [{port: 80}]}
EOF
```
";
    let faults = faults_on(&Page::parse("page.md".into(), faulty));
    assert_eq!(faults.len(), 2, "{faults:?}");
    assert!(faults[0].contains("prots"), "{faults:?}");
    assert!(faults[1].contains("shceme"), "{faults:?}");

    for directory in ["deploy/examples", "deploy/manifests"] {
        for file in markdown::files_under(&cargo::root().join(directory)).unwrap() {
            // The tests' server has the policy's API only as a beta version, with the same fields.
            let yaml = fs::read_to_string(&file).unwrap().replace(
                "admissionregistration.k8s.io/v1\n",
                "admissionregistration.k8s.io/v1beta1\n",
            );
            assert_eq!(server.faults(&yaml), [""; 0], "{}", file.display());
        }
    }
    assert_no_faults(faults_on);
}
