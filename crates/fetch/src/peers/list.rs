//! Reads `--peers`: addresses, a Slurm host list, or one name that stands for many addresses.

use std::net::{IpAddr, SocketAddr};

use shardfeed_error::{Error, Result};

const MOST_PEERS: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum List {
    /// Each is `HOST:PORT`.
    Fixed(Vec<String>),
    /// A lone name. Each address that it resolves to is a peer, as with a headless Service.
    Service(String),
}

/// A peer with no port of its own has `default_port`.
pub(super) fn parse(text: &str, default_port: Option<u16>) -> Result<List> {
    let invalid = |why: &str| {
        Error::usage(format!(
            "--peers `{:.200}` {why}",
            crate::redact(text).escape_debug().to_string()
        ))
        .with_hint("write HOST:PORT,HOST:PORT, a Slurm host list such as gpu[01-16], or a headless Service's name")
    };
    let mut peers = Vec::new();
    for item in split_outside_brackets(text) {
        let item = item.strip_prefix("http://").unwrap_or(item).trim_end_matches('/');
        let is_address = item.parse::<SocketAddr>().is_ok() || item.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let hosts = if is_address {
            Some(vec![item.to_owned()])
        } else {
            expand(item)
        };
        for host in hosts.ok_or_else(|| invalid("has a range that is not valid, or too long"))? {
            peers.push(with_port(&host, default_port).map_err(invalid)?);
        }
        if peers.len() > MOST_PEERS {
            return Err(invalid(&format!("names more than {MOST_PEERS} peers")));
        }
    }
    peers.sort();
    peers.dedup();
    match &peers[..] {
        [] => Err(invalid("names no peer")),
        [name] if name.parse::<SocketAddr>().is_err() => Ok(List::Service(name.clone())),
        _ => Ok(List::Fixed(peers)),
    }
}

fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut within = false;
    let items = text.split(move |letter: char| {
        within = letter == '[' || (within && letter != ']');
        !within && (letter == ',' || letter.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

/// `rack[1-2]-gpu[01-03,07]`
fn expand(item: &str) -> Option<Vec<String>> {
    let mut hosts = vec![String::new()];
    let mut rest = item;
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.len().min(20);
            let first = first.parse::<u64>().ok()?;
            let last = last.parse::<u64>().ok()?;
            let count = last.checked_sub(first).filter(|span| *span < MOST_PEERS as u64)? as usize + 1;
            if (numbers.len() + count) * hosts.len() > MOST_PEERS {
                return None;
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        hosts = hosts
            .iter()
            .flat_map(|host| numbers.iter().map(move |number| format!("{host}{before}{number}")))
            .collect();
        rest = after;
    }
    Some(hosts.into_iter().map(|host| host + rest).collect())
}

fn with_port(peer: &str, default_port: Option<u16>) -> Result<String, &'static str> {
    let default_port = default_port.ok_or("gives no port, and there is no --listen to take it from");
    if let Ok(address) = peer.parse::<SocketAddr>() {
        return Ok(address.to_string());
    }
    if let Ok(ip) = peer.trim_matches(['[', ']']).parse() {
        return Ok(SocketAddr::new(ip, default_port?).to_string());
    }
    let (host, port) = match peer.split_once(':') {
        Some((host, port)) => (
            host,
            port.parse()
                .map_err(|_| "has a port that is not a number up to 65535")?,
        ),
        None => (peer, default_port?),
    };
    if host.is_empty()
        || !host
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        return Err("has a name that is not a host's");
    }
    Ok(format!("{}:{port}", host.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixed(text: &str) -> String {
        let List::Fixed(peers) = parse(text, Some(9)).unwrap() else {
            panic!("`{text}` is taken for a Service")
        };
        peers.join(" ")
    }

    #[test]
    fn a_slurm_host_list_expands() {
        assert_eq!(fixed("gpu[08-10,3],login"), "gpu08:9 gpu09:9 gpu10:9 gpu3:9 login:9");
        assert_eq!(fixed("r[1-2]n[0-1]:7"), "r1n0:7 r1n1:7 r2n0:7 r2n1:7");
    }

    #[test]
    fn order_repeats_and_spacing_do_not_matter() {
        assert_eq!(
            fixed("b:1, A:1\n[::1]:2,::2,10.0.0.1,b:1"),
            "10.0.0.1:9 [::1]:2 [::2]:9 a:1 b:1"
        );
    }

    #[test]
    fn a_lone_name_is_a_service() {
        assert_eq!(
            parse("job.ns.svc", Some(9)).unwrap(),
            List::Service("job.ns.svc:9".into())
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [
            ",",
            "n[1-",
            "n[3-1]",
            "n[0-99999999999]",
            "n[0-999][0-999]",
            "a:http",
            "a/b:1",
            "me@a:1",
        ] {
            assert!(parse(text, Some(9)).is_err(), "{text}");
        }
        assert!(parse("a,b", None).is_err());
    }
}
