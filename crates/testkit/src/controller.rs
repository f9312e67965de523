use std::process::{Command, ExitStatus};

use serde_json::Value;

use crate::{Process, RUNTIME, eventually};

/// A running controller binary. Dropping it kills it, as a crash would.
pub struct Controller {
    pub process: Process,
    url: String,
}

impl Controller {
    /// The process must log JSON.
    pub fn await_start(mut process: Process) -> Self {
        let address = eventually(|| {
            assert!(
                process.status().is_none(),
                "the controller has ended:\n{}",
                process.log()
            );
            let log = process.log();
            let mut lines = log
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines
                .find_map(|line| line["address"].as_str().map(str::to_owned))
                .ok_or(log.clone())
        });
        Self {
            process,
            url: format!("http://{address}"),
        }
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
            reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap()
        });
        RUNTIME.block_on(async {
            let response = CLIENT
                .get(format!("{}{path}", self.url))
                .send()
                .await
                .expect("an answer");
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    /// The sum of the series that start with `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let (_, text) = self.get("/metrics");
        let series = text.lines().filter(|line| line.starts_with(prefix));
        series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually(|| {
            self.process
                .status()
                .ok_or("the controller still runs".to_owned())
        })
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- log of the controller in {:?}\n{}",
                std::thread::current().id(),
                self.process.log()
            );
        }
    }
}

/// How a command that ends by itself has ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    /// Standard output and standard error together.
    pub text: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        Self::given(command, "")
    }

    /// With this standard input.
    pub fn given(command: &mut Command, input: &str) -> Self {
        let [file, log] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, input).unwrap();
        let mut process =
            Process::feed(command, file.reopen().unwrap().into(), log.path()).unwrap();
        let status = eventually(|| {
            process
                .status()
                .ok_or_else(|| format!("it still runs:\n{}", process.log()))
        });
        Self {
            code: status.code(),
            text: process.log(),
        }
    }

    /// The output, if it ended with this code.
    #[track_caller]
    pub fn expect(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self.text
    }

    /// Fails unless it ended with code 1 and one line that holds all of `parts`.
    #[track_caller]
    pub fn assert_refused(&self, parts: &[&str]) {
        assert_eq!(
            (self.code, self.text.lines().count()),
            (Some(1), 1),
            "{self:?}"
        );
        crate::assert_mentions(&self.text, parts);
    }
}
