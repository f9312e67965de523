//! Installs the programs that tests and the demo need into the user's cache.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{Write, stderr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use trimtab_testkit::{RUNTIME, tools};

use crate::cargo;
use crate::checksum::sha512;

const NEEDED: [&str; 2] = ["etcd", "kube-apiserver"];
const CONDA_PACKAGES: [&str; 3] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd",
];
const ENVTEST: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1/envtest-v1.34.1";

/// This platform's name in the envtest release, and its archive's SHA-512 from the release's index.
fn platform() -> Option<(&'static str, &'static str)> {
    Some(match (OS, ARCH) {
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        _ => return None,
    })
}

pub fn all() -> anyhow::Result<()> {
    kubernetes().and_then(|()| helm()).and_then(|()| moto())
}

pub fn kubernetes() -> anyhow::Result<()> {
    if NEEDED.iter().all(|program| tools::find(program).is_some()) {
        return Ok(());
    }
    install(tools::KUBERNETES, |prefix| {
        conda(prefix, &CONDA_PACKAGES).unwrap_or_else(|| {
            let (platform, hash) = platform()
                .context("envtest has no build for this platform: set KUBEBUILDER_ASSETS")?;
            download(
                &format!("{ENVTEST}-{platform}.tar.gz"),
                hash,
                &prefix.join("bin"),
            )
        })
    })
}

pub fn helm() -> anyhow::Result<()> {
    if tools::find("helm").is_some() {
        return Ok(());
    }
    install(tools::HELM, |prefix| {
        conda(prefix, &["kubernetes-helm=4.2.0"])
            .context("helm is missing: install it, or micromamba, which can fetch it")?
    })
}

pub fn moto() -> anyhow::Result<()> {
    install(tools::MOTO, |prefix| {
        cargo::run(Command::new("python3").args(["-m", "venv"]).arg(prefix))
            .context("moto needs Python 3 with its venv module")?;
        let package = tools::MOTO.replace('-', "[server]==");
        let pip = [
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            &package,
        ];
        cargo::run(Command::new(prefix.join("bin/python")).args(pip))
    })
}

/// Lets `fill` make the tool's directory in the cache, unless that exists.
fn install(tool: &str, fill: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let prefix =
        tools::cache(tool).context("there is no cache directory: set HOME or XDG_CACHE_HOME")?;
    fs::create_dir_all(prefix.with_file_name(""))?;
    let lock = File::create(prefix.with_added_extension("lock"))?;
    lock.lock()?;
    if prefix.exists() {
        return Ok(());
    }
    writeln!(stderr(), "Installing {}", prefix.display())?;
    // Made aside and then renamed, so that an interrupted attempt never passes for an installation.
    let draft = prefix.with_added_extension("partial");
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    fill(&draft)?;
    Ok(fs::rename(&draft, &prefix)?)
}

/// `None` if no conda client is installed.
fn conda(prefix: &Path, packages: &[&str]) -> Option<anyhow::Result<()>> {
    let client = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(tools::find)?;
    let flags = [
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel=conda-forge",
        "--prefix",
    ];
    Some(cargo::run(
        Command::new(client).args(flags).arg(prefix).args(packages),
    ))
}

fn download(url: &str, hash: &str, directory: &Path) -> anyhow::Result<()> {
    let fetch = async {
        let client = reqwest::Client::builder()
            .read_timeout(Duration::from_secs(60))
            .build()?;
        client
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    let archive = RUNTIME
        .block_on(fetch)
        .context("cannot download envtest (install micromamba, or set KUBEBUILDER_ASSETS)")?;
    ensure!(
        sha512(&archive) == hash,
        "{url} does not have the expected checksum"
    );
    fs::create_dir_all(directory)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.file_name().map(ToOwned::to_owned);
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            entry.unpack(directory.join(name))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    fn release() -> Vec<u8> {
        let script = b"#!/bin/sh\necho made-up etcd\n";
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        header.set_mode(0o755);
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            Default::default(),
        ));
        archive
            .append_data(&mut header, "controller-tools/envtest/etcd", &script[..])
            .unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    fn serve_once(body: Vec<u8>) -> String {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .find(String::is_empty);
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        });
        url
    }

    #[test]
    fn a_release_is_unpacked_ready_to_run() {
        let directory = tempfile::tempdir().unwrap();
        download(
            &serve_once(release()),
            &sha512(&release()),
            directory.path(),
        )
        .unwrap();
        assert_eq!(
            Command::new(directory.path().join("etcd"))
                .output()
                .unwrap()
                .stdout,
            b"made-up etcd\n"
        );
    }

    #[test]
    fn a_wrong_checksum_unpacks_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let error =
            download(&serve_once(release()), &sha512(b"other"), directory.path()).unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
