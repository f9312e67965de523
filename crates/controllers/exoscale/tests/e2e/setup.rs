//! Variables, the configuration file and the credentials file.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use trimtab_simulator_exoscale::{KEY, SECRET, ZONE};
use trimtab_testkit::{Case, Outcome, assert_mentions, cases, eventually, json, service};

use crate::cloud::{Exoscale, TestContext};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        the_vendors_configuration_file_works,
        the_credentials_file_is_followed,
        the_zone_comes_from_instance_metadata,
        bad_configuration_gives_one_line_without_the_secret,
    ]
}

fn without_keys(test: &TestContext, flags: &[&str]) -> Command {
    let mut command = test.command(&["run"]);
    command
        .args(flags)
        .env_remove("EXOSCALE_API_KEY")
        .env_remove("EXOSCALE_API_SECRET");
    command
}

fn the_vendors_configuration_file_works(test: &mut TestContext) {
    // The variable for the endpoint wins over the key.
    let config = format!(
        "\u{feff}global:\r\n  apiKey: {KEY}\r\n  apiSecret: \"{SECRET}\"\r\n  apiEndpoint: http://127.0.0.1:1/v2\r\n\
         loadBalancer:\r\n  disabled: true\r\ninstances:\r\n  overrides:\r\n  - name: a\r\n    external: true\r\n"
    );
    fs::write(test.file("cloud.yaml"), config).unwrap();
    let mut command = without_keys(test, &["--cloud-config=cloud.yaml"]);
    test.start_with(
        command
            .env_remove("EXOSCALE_API_ZONE")
            .env("EXOSCALE_ZONE", " DE-FRA-1\n"),
    );
    test.provision(service("web"));
    Outcome::of(command.env("EXOSCALE_API_SECRET", ""))
        .assert_refused(&["there are no credentials"]);

    let endpoint = format!("{}/v2", test.cloud.api.url());
    fs::write(
        test.file("keys.json"),
        json!({"api_key": KEY, "api_secret": SECRET}).to_string(),
    )
    .unwrap();
    fs::write(
        test.file("cloud.yaml"),
        format!("global: {{apiCredentialsFile: keys.json, apiEndpoint: '{endpoint}'}}"),
    )
    .unwrap();
    test.start_with(command.env_remove("EXOSCALE_API_ENDPOINT"));
    test.provision(service("second"));
}

fn the_credentials_file_is_followed(test: &mut TestContext) {
    let file = test.file("credentials.json");
    let write = |key, secret| {
        fs::write(
            &file,
            json!({"name": "a", "api_key": key, "api_secret": secret}).to_string(),
        )
    };
    write(KEY, SECRET).unwrap();
    test.start_with(without_keys(test, &[]).env("EXOSCALE_API_CREDENTIALS_FILE", &file));
    test.provision(service("web"));

    fs::write(&file, format!("{{\"api_secret\": \"{SECRET}\"")).unwrap();
    eventually(|| {
        Some(test.controller().process.log())
            .filter(|log| log.contains("keeping the previous"))
            .ok_or(String::new())
    });
    test.provision(service("second"));

    test.cloud
        .api
        .with(|account| account.keys = [("EXOnext".to_owned(), "next-secret".to_owned())].into());
    let denied = test.await_reason("web", "CloudError");
    assert_mentions(denied.message(), &["403", "list-load-balancers"]);
    write("EXOnext", "next-secret").unwrap();
    test.await_reason("web", "UpToDate");
    let said = [
        test.controller().process.log(),
        test.proxy.writes().concat(),
    ]
    .concat();
    assert!(!said.contains(SECRET) && !said.contains("next-secret"));
}

fn the_zone_comes_from_instance_metadata(test: &mut TestContext) {
    let metadata = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let flag = format!(
        "--metadata-endpoint=http://{}",
        metadata.local_addr().unwrap()
    );
    let server = std::thread::spawn(move || {
        let (mut stream, _) = metadata.accept().unwrap();
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{ZONE}",
            ZONE.len()
        )
        .unwrap();
        head[0].clone()
    });
    test.start_with(
        test.command(&["run", &flag])
            .env_remove("EXOSCALE_API_ZONE"),
    );
    test.provision(service("web"));
    assert_eq!(
        server.join().unwrap(),
        "GET /latest/meta-data/availability-zone HTTP/1.1"
    );
}

fn bad_configuration_gives_one_line_without_the_secret(test: &mut TestContext) {
    fs::write(
        test.file("broken.yaml"),
        format!("global:\n  apiSecret: {SECRET}\n  apiKey: ["),
    )
    .unwrap();
    let no_version = test.cloud.api.url().to_owned();
    for (variable, value, parts) in [
        (
            "EXOSCALE_API_SECRET",
            "wrong",
            &["403", "check the API key and secret"][..],
        ),
        ("EXOSCALE_API_KEY", "two words", &["API key"]),
        (
            "EXOSCALE_API_KEY",
            "",
            &["EXOSCALE_API_KEY", "EXOSCALE_API_CREDENTIALS_FILE"],
        ),
        (
            "EXOSCALE_API_ZONE",
            "de-fra-9",
            &["de-fra-9", "ch-gva-2, de-fra-1"],
        ),
        ("EXOSCALE_API_ZONE", "", &["there is no zone"]),
        (
            "EXOSCALE_API_ENDPOINT",
            "api.example.com",
            &["EXOSCALE_API_ENDPOINT", "use a URL"],
        ),
        ("EXOSCALE_API_ENDPOINT", &no_version, &["ends in /v2"]),
        (
            "TRIMTAB_CLOUD_CONFIG",
            "absent.yaml",
            &["absent.yaml", "No such file"],
        ),
        (
            "TRIMTAB_CLOUD_CONFIG",
            "broken.yaml",
            &["broken.yaml", "at line"],
        ),
    ] {
        let outcome = Outcome::of(test.command(&["run"]).env(variable, value));
        outcome.assert_refused(parts);
        assert!(!outcome.text.contains(SECRET));
    }
}
