//! Reads how long a server wants to be left alone.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use crate::net::header;

/// From the Hub's `RateLimit` if its quota is spent, else from `Retry-After`.
pub(crate) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let quota_reset = || {
        let policies = header(headers, "ratelimit")?.split(',');
        let spent = policies.filter(|policy| parameter(policy, "r=") == Some(0));
        spent
            .filter_map(|policy| parameter(policy, "t="))
            .max()
            .map(Duration::from_secs)
    };
    let retry_after = || {
        let text = header(headers, "retry-after")?.trim();
        if let Ok(seconds) = text.parse() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        // By the server's own clock, which may not agree with ours.
        let now = header(headers, "date").and_then(|date| httpdate::parse_http_date(date).ok());
        let until = httpdate::parse_http_date(text).ok()?;
        Some(
            until
                .duration_since(now.unwrap_or_else(SystemTime::now))
                .unwrap_or_default(),
        )
    };
    quota_reset().or_else(retry_after)
}

fn parameter(policy: &str, prefix: &str) -> Option<u64> {
    policy
        .split(';')
        .find_map(|part| part.trim().strip_prefix(prefix)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(headers: &[(&'static str, &str)]) -> Option<u64> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        asked_wait(&headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_spent_quota_comes_before_retry_after() {
        assert_eq!(
            wait(&[("ratelimit", "\"api\";r=0;t=55"), ("retry-after", "3")]),
            Some(55)
        );
        assert_eq!(
            wait(&[("ratelimit", "\"api\";r=9;t=55"), ("retry-after", "3")]),
            Some(3)
        );
        assert_eq!(wait(&[("ratelimit", "\"api\";r=9;t=55")]), None);
    }

    #[test]
    fn a_date_counts_from_the_servers_clock() {
        let now = "Sun, 06 Nov 1994 08:49:30 GMT";
        let until = "Sun, 06 Nov 1994 08:49:37 GMT";
        assert_eq!(wait(&[("date", now), ("retry-after", until)]), Some(7));
    }

    #[test]
    fn nonsense_is_no_wait() {
        for text in ["-1", "NaN", "1e400", "soon"] {
            assert_eq!(wait(&[("retry-after", text)]), None);
        }
    }
}
