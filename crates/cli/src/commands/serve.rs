//! `shardfeed serve`, and the start of a daemon that `run` shares.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shardfeed_daemon::{BoundSocket, Daemon};
use shardfeed_error::{Error, Result};
use shardfeed_prepare::{DatasetSpec, Engine, Goal, Options, Outputs, Settings, redact};

use super::prefetch;
use crate::arguments::{Arguments, no_source};
use crate::console::{Console, counted};
use crate::signals::{Signal, Signals, wind_down};

const BACKLOG: i32 = 1024;

/// A failure to prepare does not end it, for a sidecar that exits is restarted for ever while its pod holds the GPUs.
pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    // A typo on the command line is the exception: someone is there to read about it.
    DatasetSpec::parse(Vec::new(), &arguments.given)?;
    if let Err(error) = Settings::parse(&arguments.given)
        && Settings::parse(&arguments.options).is_err()
    {
        return Err(error);
    }
    check_peers(&arguments.given, &arguments.options)?;
    let signals = Signals::catch(&[])?;
    let (sources, options) = arguments.dataset()?;
    raise_descriptor_limit();
    let service = Service::start(&sources, &options, &arguments.socket()?)?;
    if let Ok(outcome) = service.prepare(&signals, console, arguments.outputs()) {
        if let Err(error) = outcome {
            console.log_error(&error);
            tracing::info!("staying up to give this error to everyone who asks");
        }
        signals.iter().next();
    }
    service.stop();
    Ok(0)
}

/// Each rank takes a descriptor, and so does each table that is kept in memory.
pub(super) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
}

pub(super) struct Service {
    daemon: Arc<Daemon>,
    engine: Result<Engine>,
    on_demand: bool,
    streamed: bool,
    pub socket: BoundSocket,
}

impl Service {
    /// Binds before it touches the source. Only a failure to bind is an error here.
    pub(super) fn start(sources: &[String], options: &Options, socket: &Path) -> Result<Self> {
        let listener = options.text("listen").map(listen).transpose()?;
        let engine = start_engine(sources, options, listener.as_ref());
        let shown = (!sources.is_empty()).then(|| {
            sources
                .iter()
                .map(|source| redact(source))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let daemon = Daemon::new(engine.clone(), shown, options.switch("trust_group") == Ok(true));
        let socket = daemon.bind(socket)?;
        tracing::info!("serving at {}", socket.path().display());
        if let Some(listener) = listener {
            let address = daemon.listen(listener, options.text("peer_token").map(str::to_owned))?;
            tracing::info!("listening on http://{address}");
        }
        Ok(Self {
            daemon,
            engine,
            // Under a limit that was given for this job, the data may be larger than the cache.
            on_demand: options.switch("on_demand") == Ok(true) || options.has("cache_limit"),
            streamed: options.switch("streamed") == Ok(true),
            socket,
        })
    }

    pub(super) fn prepare(&self, signals: &Signals, console: &Console, outputs: Outputs) -> Result<Result<()>, Signal> {
        let outcome = match self.engine.as_ref().map(|engine| (engine, engine.served().cloned())) {
            Err(error) => Err(error.clone()),
            Ok((_, None)) => {
                if outputs.is_empty() {
                    Ok(())
                } else {
                    Err(no_source())
                }
            }
            Ok((_, Some(_))) if self.streamed && !outputs.is_empty() => Err(Error::usage(
                "--streamed fetches nothing ahead, so it writes no outputs",
            )),
            Ok((engine, Some(datasets))) if self.streamed => {
                let listed = signals.supervise(engine, console, move || datasets.list())?;
                let shards = listed.map(|shards| shards.iter().sum::<usize>() as u64);
                shards.map(|shards| tracing::info!("ready; {} listed", counted(shards, "shard")))
            }
            Ok((engine, Some(datasets))) => {
                let goal = if self.on_demand { Goal::Counts } else { Goal::Tables };
                let prepared =
                    signals.supervise(engine, console, move || prefetch::prepare(&datasets, goal, &outputs))?;
                prepared.map(|(_, text)| tracing::info!("ready; {}", text.trim_end().replace('\n', "; ")))
            }
        };
        self.daemon.settle(outcome.clone());
        Ok(outcome)
    }

    pub(super) fn stop(self) {
        drop(self.socket);
        if let Ok(engine) = &self.engine {
            wind_down(engine);
        }
    }
}

fn listen(address: &str) -> Result<TcpListener> {
    let bound = match address.trim_start_matches(':').parse::<u16>() {
        // The kernel may have no IPv6.
        Ok(port) => listen_on_both_families(port).or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))),
        Err(_) => TcpListener::bind(address),
    };
    bound.map_err(|cause| {
        Error::usage(format!("cannot listen on `{address}`: {cause}"))
            .with_hint("give --listen a free HOST:PORT of this machine")
    })
}

fn listen_on_both_families(port: u16) -> std::io::Result<TcpListener> {
    let socket = net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_ipv6_v6only(&socket, false)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

fn start_engine(sources: &[String], options: &Options, listener: Option<&TcpListener>) -> Result<Engine> {
    let mut settings = Settings::parse(options)?;
    options.switch("on_demand")?;
    options.switch("streamed")?;
    options.switch("trust_group")?;
    settings.fetch.peers = options.text("peers").map(str::to_owned);
    settings.fetch.peer_token = options.text("peer_token").map(str::to_owned);
    settings.fetch.listen = listener.and_then(|listener| listener.local_addr().ok());
    check_peers(options, options)?;
    settings.fetch.check()?;
    let engine = Engine::new(settings)?;
    if !sources.is_empty() {
        engine.serve(sources, options)?;
    }
    Ok(engine)
}

fn check_peers(asked: &Options, all: &Options) -> Result<()> {
    if !asked.has("peers") || all.has("peer_token") && all.has("listen") {
        return Ok(());
    }
    Err(Error::usage("--peers needs --peer-token and --listen")
        .with_hint("give every daemon of the job the same token"))
}
