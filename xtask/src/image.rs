//! Makes an OCI archive of a release binary and this machine's C library and CA certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, OS};
use std::fs;
use std::io::{self, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::cargo;
use crate::checksum::sha256;
use crate::cloud::Cloud;

const DEBIAN_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
const FEDORA_CERTIFICATES: &str = "/etc/pki/tls/certs/ca-bundle.crt";
const VERSION: &str = env!("CARGO_PKG_VERSION");

const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn build(cloud: Cloud) -> anyhow::Result<()> {
    ensure!(
        OS == "linux",
        "an image is made of this machine's libraries, so it takes Linux: use the Dockerfile"
    );
    let package = cloud.package();
    let binary = cargo::build_binary(&package, &["--release", cargo::WITHOUT_TEST_FEATURES])?;
    let layer = root_file_system(&binary)?.to_tar()?;
    let image = image_layout(&package, &layer)?.to_tar()?;

    let target = binary.ancestors().nth(2);
    let target = target.context("the binary is in no target directory")?;
    let directory = target.join("images");
    fs::create_dir_all(&directory)?;
    let archive = directory.join(format!("{package}.tar"));
    fs::write(&archive, image)?;
    writeln!(stdout(), "{}", archive.display())?;
    Ok(())
}

fn root_file_system(binary: &Path) -> anyhow::Result<Files> {
    let certificates = fs::read(DEBIAN_CERTIFICATES)
        .or_else(|_| fs::read(FEDORA_CERTIFICATES))
        .context("found no CA certificates: install ca-certificates")?;
    let mut files = Files::default();
    files.add("/trimtab", fs::read(binary)?);
    files.add("/LICENSE", fs::read(cargo::root().join("LICENSE"))?);
    files.add(DEBIAN_CERTIFICATES, certificates);

    let linked = cargo::output(Command::new("ldd").arg(binary))?;
    for word in linked.split_whitespace() {
        if word.starts_with('/') {
            files.add(word, fs::read(word)?);
        }
    }
    Ok(files)
}

/// Returns the files of an OCI image layout with one layer.
fn image_layout(package: &str, layer: &[u8]) -> anyhow::Result<Files> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": {
            "User": "65532:65532",
            "Entrypoint": ["/trimtab"],
            "Cmd": ["run"],
            "ExposedPorts": {"8080/tcp": {}},
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer))]},
    });
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(layer)?;

    let mut files = Files::default();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": files.add_blob(CONFIG_TYPE, config.to_string()),
        "layers": [files.add_blob(LAYER_TYPE, compressed.finish()?)],
    });
    let mut descriptor = files.add_blob(MANIFEST_TYPE, manifest.to_string());
    let image_name = format!("docker.io/library/{package}:{VERSION}");
    descriptor.annotations = BTreeMap::from([
        ("org.opencontainers.image.ref.name", VERSION.to_owned()),
        ("io.containerd.image.name", image_name),
    ]);
    let index = json!({"schemaVersion": 2, "manifests": [descriptor]});
    files.add("index.json", index.to_string());
    files.add("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
    Ok(files)
}

/// How one part of an image refers to another.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: &'static str,
    digest: String,
    size: usize,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<&'static str, String>,
}

/// The contents of files, by their relative paths.
#[derive(Default)]
struct Files(BTreeMap<PathBuf, Vec<u8>>);

impl Files {
    fn add(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        let relative = path.trim_start_matches('/');
        self.0.insert(relative.into(), content.into());
    }

    fn add_blob(&mut self, media_type: &'static str, content: impl Into<Vec<u8>>) -> Descriptor {
        let content = content.into();
        let hash = sha256(&content);
        let size = content.len();
        self.add(&format!("blobs/sha256/{hash}"), content);
        Descriptor {
            media_type,
            digest: format!("sha256:{hash}"),
            size,
            annotations: BTreeMap::new(),
        }
    }

    /// The archive has no times or owners, so the same files always give the same bytes.
    fn to_tar(&self) -> io::Result<Vec<u8>> {
        let directories: BTreeSet<&Path> = self
            .0
            .keys()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|directory| directory.file_name().is_some())
            .collect();
        let mut archive = Builder::new(Vec::new());
        for directory in directories {
            let mut header = tar_header(EntryType::Directory, &[]);
            archive.append_data(&mut header, directory, io::empty())?;
        }
        for (path, content) in &self.0 {
            let mut header = tar_header(EntryType::Regular, content);
            archive.append_data(&mut header, path, content.as_slice())?;
        }
        archive.into_inner()
    }
}

fn tar_header(kind: EntryType, content: &[u8]) -> Header {
    let is_executable = kind.is_dir() || content.starts_with(b"\x7fELF");
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(if is_executable { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::read::GzDecoder;
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_index_leads_to_the_layer_by_digests_that_hold() {
        let directory = tempfile::tempdir().unwrap();
        let layout = image_layout("trimtab-mock", b"layer").unwrap();
        let image = layout.to_tar().unwrap();
        let mut archive = tar::Archive::new(image.as_slice());
        archive.unpack(&directory).unwrap();

        let read = |path: &str| fs::read(directory.path().join(path)).unwrap();
        let blob = |descriptor: &Value| {
            let digest = descriptor["digest"].as_str().unwrap();
            let content = read(&format!("blobs/{}", digest.replace(':', "/")));
            assert_eq!(digest, format!("sha256:{}", sha256(&content)));
            assert_eq!(descriptor["size"], content.len());
            content
        };
        let index: Value = serde_json::from_slice(&read("index.json")).unwrap();
        let manifest: Value = serde_json::from_slice(&blob(&index["manifests"][0])).unwrap();
        let config: Value = serde_json::from_slice(&blob(&manifest["config"])).unwrap();
        let mut layer = Vec::new();
        GzDecoder::new(blob(&manifest["layers"][0]).as_slice())
            .read_to_end(&mut layer)
            .unwrap();
        assert_eq!(layer, b"layer");
        let uncompressed = format!("sha256:{}", sha256(&layer));
        assert_eq!(config["rootfs"]["diff_ids"], json!([uncompressed]));
    }
}
