//! An OCI archive from a release binary and this machine's C library and CA certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, OS};
use std::fs;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::checksum::sha256;
use crate::{Cloud, cargo, name_of};

const CERTIFICATES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Contents by path, without the leading slash.
type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn build(cloud: Cloud) -> anyhow::Result<()> {
    ensure!(
        OS == "linux",
        "an image is made of this machine's libraries, so it takes Linux: use the Dockerfile"
    );
    let package = format!("trimtab-{}", name_of(cloud));
    let binary = cargo::executable(&["--release", "--bin", &package], &package, &package)?;
    let directory = binary
        .ancestors()
        .nth(2)
        .context("the binary is in no target directory")?
        .join("images");
    let archive = directory.join(&package).with_extension("tar");
    fs::create_dir_all(directory)?;
    fs::write(&archive, tar(&layout(&package, &tar(&root(&binary)?)?)?)?)?;
    writeln!(stdout(), "{}", archive.display())?;
    Ok(())
}

fn root(binary: &Path) -> anyhow::Result<Files> {
    let bundle = CERTIFICATES
        .iter()
        .find_map(|path| fs::read(path).ok())
        .context("found no CA certificates: install ca-certificates")?;
    let mut files = Files::from([
        ("trimtab".into(), fs::read(binary)?),
        ("LICENSE".into(), fs::read(cargo::root().join("LICENSE"))?),
        (CERTIFICATES[0][1..].into(), bundle),
    ]);
    let linked = Command::new("ldd")
        .arg(binary)
        .output()
        .context("cannot run ldd")?;
    ensure!(
        linked.status.success(),
        "ldd cannot read {}",
        binary.display()
    );
    for library in String::from_utf8(linked.stdout)?
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        files.insert(library[1..].into(), fs::read(library)?);
    }
    Ok(files)
}

/// The files of an OCI image layout with one layer.
fn layout(package: &str, layer: &[u8]) -> anyhow::Result<Files> {
    let mut files = Files::new();
    let mut store = |kind: &str, content: Vec<u8>| {
        let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{}", sha256(&content)), "size": content.len()});
        files.insert(format!("blobs/sha256/{}", sha256(&content)).into(), content);
        descriptor
    };
    let bytes = |value: Value| value.to_string().into_bytes();
    let config = json!({
        "os": "linux", "architecture": ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        "config": {"User": "65532:65532", "Entrypoint": ["/trimtab"], "Cmd": ["run"], "ExposedPorts": {"8080/tcp": {}}},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer))]},
    });
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(layer)?;
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": store("config.v1+json", bytes(config)), "layers": [store("layer.v1.tar+gzip", packed.finish()?)],
    });
    let mut entry = store("manifest.v1+json", bytes(manifest));
    entry["annotations"] = json!({"org.opencontainers.image.ref.name": VERSION, "io.containerd.image.name": format!("docker.io/library/{package}:{VERSION}")});
    files.insert(
        "index.json".into(),
        bytes(json!({"schemaVersion": 2, "manifests": [entry]})),
    );
    files.insert(
        "oci-layout".into(),
        bytes(json!({"imageLayoutVersion": "1.0.0"})),
    );
    Ok(files)
}

/// Without times or owners, so that the same files give the same bytes.
fn tar(files: &Files) -> anyhow::Result<Vec<u8>> {
    let directories: BTreeSet<_> = files
        .keys()
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|it| it.file_name().is_some())
        .collect();
    let directories = directories
        .into_iter()
        .map(|path| (path, EntryType::Directory, &[][..]));
    let mut archive = Builder::new(Vec::new());
    for (path, kind, content) in directories.chain(
        files
            .iter()
            .map(|(path, content)| (path.as_path(), EntryType::Regular, &content[..])),
    ) {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(if kind.is_dir() || content.starts_with(b"\x7fELF") {
            0o755
        } else {
            0o644
        });
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}
