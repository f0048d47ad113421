//! The oracle: a keep-alive client that knows what each URL must answer, and nothing of the
//! provider.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;

use crate::support::*;

/// A path, with the statuses that it may answer and, for a service, the body.
pub type Expectation = (String, &'static [u16], Option<String>);

/// One client. It keeps its connection until HAProxy says that it closes it.
pub struct Visitor {
    port: u16,
    connection: Option<BufReader<TcpStream>>,
}

impl Visitor {
    pub fn new(port: u16) -> Visitor {
        Visitor {
            port,
            connection: None,
        }
    }

    fn get(&mut self, path: &str) -> Result<(u16, String)> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(("127.0.0.1", self.port))?),
        };
        let stream = connection.get_mut();
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            anyhow::ensure!(connection.read_line(&mut head)? > 0, "closed");
        }
        let head = head.to_lowercase();
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or("0").parse()?];
        connection.read_exact(&mut body)?;
        let status = head.split(' ').nth(1).context("no status")?.parse()?;
        // HAProxy's own error pages close the connection without saying so.
        if status == 200 && !head.contains("connection: close") {
            self.connection = Some(connection);
        }
        Ok((status, String::from_utf8(body)?))
    }

    /// Requests each path once, and gives the wrong answers.
    pub fn visit(&mut self, expectations: &[Expectation]) -> Vec<String> {
        let check = |(path, statuses, body): &Expectation| match self.get(path) {
            Ok(answer)
                if statuses.contains(&answer.0)
                    && body.as_ref().is_none_or(|it| *it == answer.1) =>
            {
                None
            }
            other => Some(format!("{path}: {other:?}")),
        };
        expectations.iter().filter_map(check).collect()
    }

    /// Visits again and again while `work` runs. Gives its result, the wrong answers, and the
    /// number of requests.
    pub fn watch<T>(
        &mut self,
        expectations: &[Expectation],
        work: impl FnOnce() -> T,
    ) -> (T, Vec<String>, usize) {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let visits = scope.spawn(|| {
                let (mut wrong, mut count) = (Vec::new(), 0);
                while !is_done.load(Ordering::SeqCst) {
                    wrong.extend(self.visit(expectations));
                    count += expectations.len();
                    std::thread::sleep(Duration::from_millis(10));
                }
                (wrong, count)
            });
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            is_done.store(true, Ordering::SeqCst);
            let (wrong, count) = visits.join().unwrap();
            let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (result, wrong, count)
        })
    }
}
