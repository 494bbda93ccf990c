//! What each request is answered with.

use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response, StatusCode};
use naming::Naming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use text::escape;
use tokio::sync::Semaphore;

use crate::collector::{Handle, Missing};
use crate::profile::{self, Style};
use crate::totals::Reading;

/// The longest interval of a difference, and how many may be taken at once.
const MAX_SECONDS: u64 = 300;
const MAX_DIFFERENCES: usize = 16;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Routes {
    collector: Handle,
    naming: Naming,
    /// Whether it listens on loopback.
    is_local: bool,
    differences: Semaphore,
}

struct Refusal(StatusCode, String);

type Outcome<T> = Result<T, Refusal>;

fn refuse<T>(status: StatusCode, cause: impl Into<String>) -> Outcome<T> {
    Err(Refusal(status, cause.into()))
}

fn answered<T>(answer: Option<T>) -> Outcome<T> {
    answer.map_or_else(
        || refuse(StatusCode::INTERNAL_SERVER_ERROR, "the ledgers could not be read"),
        Ok,
    )
}

/// A web page can reach loopback under a name of its own, and would then be let read the answer.
fn is_local_name(request: &Parts) -> bool {
    request.headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
        })
    })
}

fn style(query: &str) -> Outcome<Style> {
    let mut style = Style::default();
    for (key, value) in form_urlencoded::parse(query.as_bytes()) {
        let rule = match (&*key, &*value, value.parse()) {
            ("seconds", _, Ok(seconds @ 0..=MAX_SECONDS)) => {
                style.interval = Duration::from_secs(seconds);
                continue;
            }
            ("stacks", "whole" | "line", _) => {
                style.has_whole_stacks = value == "whole";
                continue;
            }
            ("seconds", ..) => format!("seconds is a whole number up to {MAX_SECONDS}"),
            ("stacks", ..) => "stacks is line or whole".into(),
            ("debug", _, Ok(1..)) => {
                "there is no text form; `rtrace stat -p PID` prints one".into()
            }
            // Such as `gc`, which means nothing here.
            _ => continue,
        };
        return refuse(StatusCode::BAD_REQUEST, rule);
    }
    Ok(style)
}

impl Routes {
    pub fn new(collector: Handle, naming: Naming, is_local: bool) -> Self {
        Self { collector, naming, is_local, differences: Semaphore::new(MAX_DIFFERENCES) }
    }

    pub async fn respond(&self, request: Parts) -> Response<Full<Bytes>> {
        let (status, (kind, body)) = match self.route(&request).await {
            Ok(content) => (StatusCode::OK, content),
            Err(Refusal(status, cause)) => (status, (TEXT, format!("{cause}\n").into())),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::ALLOW, "GET, HEAD"),
            // With this, pprof prints the text of a refusal.
            (header::HeaderName::from_static("x-go-pprof"), "1"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// Gives a content type and a body.
    async fn route(&self, request: &Parts) -> Outcome<(&'static str, Vec<u8>)> {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        }
        if self.is_local && !is_local_name(request) {
            return refuse(
                StatusCode::FORBIDDEN,
                "on loopback the host must be localhost or an address",
            );
        }
        let parts = request.uri.path().split('/').filter(|part| !part.is_empty());
        let parts: Vec<Vec<u8>> = parts.map(|part| percent_decode_str(part).collect()).collect();
        match parts.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [] => self.list(None).await,
            [program] | [program, b"debug", b"pprof"] => self.list(Some(program)).await,
            [program, b"debug", b"pprof", name] => {
                let mut style = style(request.uri.query().unwrap_or_default())?;
                style.leads_with_alloc = name == b"allocs";
                let is_heap = matches!(name, b"allocs" | b"heap");
                let resource =
                    if is_heap { "memory".into() } else { String::from_utf8_lossy(name) };
                let reading = self.difference(program, &resource, style.interval).await?;
                let bytes = answered(profile::encode(&reading, style, &self.naming).ok())?;
                Ok(("application/octet-stream", bytes))
            }
            _ => refuse(
                StatusCode::NOT_FOUND,
                "a profile is at /PROGRAM/debug/pprof/heap, and / lists them",
            ),
        }
    }

    async fn list(&self, wanted: Option<&[u8]>) -> Outcome<(&'static str, Vec<u8>)> {
        let mut programs = answered(self.collector.programs().await)?;
        programs.retain(|name, _| wanted.is_none_or(|wanted| wanted == name));
        let mut text = String::new();
        for (program, resources) in &programs {
            let names = resources.iter().flat_map(|name| match &**name {
                "memory" => vec!["heap", "allocs"],
                name => vec![name],
            });
            for name in names {
                let [program, name] =
                    [program, name.as_bytes()].map(|it| percent_encode(it, RESERVED));
                let _ = writeln!(text, "/{program}/debug/pprof/{name}");
            }
        }
        match wanted.filter(|_| programs.is_empty()) {
            Some(program) => no_program(program),
            None => Ok((TEXT, text.into())),
        }
    }

    /// What has changed over `interval`, or with none all that there is.
    async fn difference(
        &self,
        program: &[u8],
        resource: &str,
        interval: Duration,
    ) -> Outcome<Reading> {
        if interval.is_zero() {
            return self.reading(program, resource).await;
        }
        let Ok(_permit) = self.differences.try_acquire() else {
            return refuse(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_DIFFERENCES} differences are being taken"),
            );
        };
        let earlier = self.reading(program, resource).await?;
        tokio::time::sleep(interval).await;
        Ok(self.reading(program, resource).await?.since(earlier))
    }

    async fn reading(&self, program: &[u8], resource: &str) -> Outcome<Reading> {
        match answered(self.collector.reading(program, resource).await)? {
            Ok(reading) => Ok(reading),
            Err(Missing::Program) => no_program(program),
            Err(Missing::Resource(gaps)) => refuse(
                StatusCode::NOT_FOUND,
                format!(
                    "{} counts no '{}'; / lists the profiles{}",
                    escape(program),
                    escape(resource.as_bytes()),
                    String::from_iter(gaps.iter().flat_map(|gap| ["\n", gap.meaning()]))
                ),
            ),
        }
    }
}

fn no_program<T>(program: &[u8]) -> Outcome<T> {
    let cause =
        format!("this server can read no process of '{}'; / lists the profiles", escape(program));
    refuse(StatusCode::NOT_FOUND, cause)
}
