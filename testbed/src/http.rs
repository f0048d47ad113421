//! HTTP/1.1 messages, as our servers read and write them and as our client sends them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::Agent;
use ureq::http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use ureq::http::{self, HeaderValue, Method, StatusCode};

pub type Request = http::Request<Vec<u8>>;
pub type Response = http::Response<Vec<u8>>;

/// Sends one GET to a loopback port on a new connection, and returns the status and the body.
pub fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    let request =
        http::Request::get(format!("http://127.0.0.1:{port}{path}")).header(CONNECTION, "close");
    let response = send(&client(Duration::from_secs(30)), request.body(Vec::new())?)?;
    Ok((
        response.status().as_u16(),
        String::from_utf8(response.into_body())?,
    ))
}

/// A client that hands back every status as it came, and ignores proxy variables.
pub fn client(timeout: Duration) -> Agent {
    Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_recv_response(Some(timeout))
        .timeout_recv_body(Some(timeout))
        // The API closes a connection after 10 idle seconds.
        .max_idle_age(Duration::from_secs(5))
        .build()
        .into()
}

pub fn send(client: &Agent, request: Request) -> Result<Response> {
    let bodiless =
        request.body().is_empty() && ![Method::POST, Method::PUT].contains(request.method());
    let response = if bodiless {
        client.run(request.map(drop))
    } else {
        client.run(request)
    };
    let (head, body) = response?.into_parts();
    Ok(Response::from_parts(
        head,
        body.into_with_config().read_to_vec()?,
    ))
}

/// Answers the requests on one connection until the peer closes it.
pub fn serve(mut stream: &TcpStream, answer: impl Fn(&Request) -> Response) -> Result<()> {
    let mut reader = BufReader::new(stream);
    while let Some(request) = read_request(&mut reader)? {
        let response = answer(&request);
        let bytes = encode(&response);
        let unsent = if request.method() == Method::HEAD {
            response.body().len()
        } else {
            0
        };
        stream.write_all(&bytes[..bytes.len() - unsent])?;
        if wants_close(&request) {
            break;
        }
    }
    Ok(())
}

/// The next request, or `None` once the peer has closed the connection.
pub fn read_request(reader: &mut impl BufRead) -> Result<Option<Request>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Ok(None);
        }
        // A TLS greeting is refused at once, because its sender waits for an answer and sends no
        // more.
        ensure!(head[0].is_ascii_uppercase(), "not HTTP");
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head)?;
    let mut request = http::Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(if parsed.version == Some(0) {
            http::Version::HTTP_10
        } else {
            http::Version::HTTP_11
        });
    for header in parsed.headers.iter() {
        request = request.header(header.name, header.value);
    }
    let mut request = request.body(Vec::new())?;
    ensure!(
        !request.headers().contains_key(TRANSFER_ENCODING),
        "a request body needs a Content-Length"
    );
    if let Some(length) = request.headers().get(CONTENT_LENGTH) {
        let length: u64 = length.to_str()?.parse()?;
        let read = reader.take(length).read_to_end(request.body_mut())?;
        ensure!(read as u64 == length, "the request was cut short");
    }
    Ok(Some(request))
}

pub fn wants_close(request: &Request) -> bool {
    request.version() == http::Version::HTTP_10
        || request
            .headers()
            .get(CONNECTION)
            .is_some_and(|value| value == "close")
}

/// The value of a query parameter.
pub fn query(request: &Request, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

pub fn response(status: u16, content_type: &'static str, body: impl Into<Vec<u8>>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).expect("a status has three digits");
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The bytes of a response, always framed by Content-Length.
pub fn encode(response: &Response) -> Vec<u8> {
    let mut bytes = format!(
        "HTTP/1.1 {}\r\ncontent-length: {}\r\n",
        response.status(),
        response.body().len()
    )
    .into_bytes();
    for (name, value) in response.headers() {
        if ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name) {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
    }
    bytes.extend(b"\r\n");
    bytes.extend(response.body());
    bytes
}
