//! When a list or a watch is asked again. Giving up on one page would cost all the pages before it, and a list of
//! many pages might then never end.

use std::time::Duration;

use http::{Request, Response, StatusCode, header};

use super::Error;

/// As in client-go.
const MOST_REPEATS: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PAUSE_WITHOUT_ADVICE: Duration = Duration::from_millis(250);

/// Makes `attempt` until it gives something that is not worth repeating.
pub(super) async fn persist<R: Clone, B, F>(
    request: Request<R>,
    attempt: impl Fn(Request<R>) -> F,
) -> Result<Response<B>, Error>
where
    F: Future<Output = Result<Response<B>, Error>>,
{
    for _ in 0..MOST_REPEATS {
        let answer = attempt(request.clone()).await;
        let Some(pause) = pause(&request, &answer) else { return answer };
        drop(answer);
        tokio::time::sleep(pause).await;
    }
    attempt(request).await
}

fn pause<R, B>(request: &Request<R>, answer: &Result<Response<B>, Error>) -> Option<Duration> {
    let advice = match answer {
        Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error() => {
            retry_after(response)
        }
        Err(Error::Connection(_) | Error::Reset(_) | Error::Unidentified(_)) => None,
        _ => return None,
    };
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let is_later_page = query.any(|pair| pair.strip_prefix("continue=").is_some_and(|token| !token.is_empty()));
    advice.or(is_later_page.then_some(PAUSE_WITHOUT_ADVICE))
}

/// How long the server has asked us to wait.
pub(in crate::api) fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_page_waits_as_asked_and_a_later_one_outlasts_a_failure() {
        let seconds = |uri: &str, status: u16, advice: Option<&str>| {
            let mut response = Response::builder().status(status);
            response.headers_mut().unwrap().extend(advice.map(|advice| (header::RETRY_AFTER, advice.parse().unwrap())));
            pause(&Request::get(uri).body(()).unwrap(), &Ok(response.body(()).unwrap())).map(|it| it.as_secs_f32())
        };
        let (first, later) = ("/api/v1/pods?limit=1&continue=", "/api/v1/pods?limit=1&continue=abc");
        assert_eq!([seconds(first, 429, Some("1")), seconds(later, 503, Some("999"))], [Some(1.0), Some(60.0)]);
        assert_eq!([seconds(first, 500, None), seconds(later, 500, None)], [None, Some(0.25)]);
        assert_eq!([seconds(later, 410, None), seconds(later, 200, Some("1"))], [None, None]);
    }
}
