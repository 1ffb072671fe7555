//! A feed from a daemon.

use std::fs::File;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use shardfeed_error::{Error, IoContext, Result};
use shardfeed_feed::{Demand, Feed, Lease, Mode, Needs, Progress, RankReport, Retain, Scope, TableId, WaitCause};
use shardfeed_manifest::{Digest, Manifest, MixOutline};
use shardfeed_prepare::{MixFile, Request, only_mix_file};

use crate::link::Connection;
use crate::wire::reply::Body as Answer;
use crate::wire::request::Body as Question;
use crate::wire::{self, unexpected};

pub(crate) struct RemoteFeed {
    path: PathBuf,
    patience: Option<Duration>,
    requests: Vec<Request>,
    /// What the requests are from, if it is a mix file that this process can read.
    mix: Option<MixOutline>,
    scope: Scope,
    main: Connection,
    /// For each source after the first, if the daemon is of the first release, which opens one a connection.
    apart: OnceLock<Vec<Connection>>,
    is_closed: AtomicBool,
}

impl RemoteFeed {
    /// There is at least one request.
    pub(crate) fn start(path: &Path, mut requests: Vec<Request>, mut scope: Scope) -> Result<Self> {
        let mix = only_mix_file(&requests, |request| MixFile::local(&request.sources))?;
        if let Some(mix) = &mix {
            requests = mix.requests(&requests[0])?;
            only_mix_file(&requests, |request| MixFile::local(&request.sources))?;
            scope = scope.of_mixture();
        }
        Request::pack_files(&mut requests)?;
        let path = std::path::absolute(path).doing("find", path)?;
        let patience = requests[0].socket_timeout()?;
        let main = Connection::start(
            path.clone(),
            wire::Open::new(&requests[0], &requests[1..], scope),
            patience,
        )?;
        Ok(Self {
            path,
            patience,
            requests,
            mix: mix.map(|mix| mix.outline()),
            scope,
            main,
            apart: OnceLock::new(),
            is_closed: false.into(),
        })
    }

    fn apart(&self) -> &[Connection] {
        self.apart.get().map_or(&[], Vec::as_slice)
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        std::iter::once(&self.main).chain(self.apart())
    }

    fn connect_apart(&self) -> Result<()> {
        let connect = |request| {
            Connection::start(
                self.path.clone(),
                wire::Open::new(request, &[], self.scope),
                self.patience,
            )
        };
        let _ = self
            .apart
            .set(self.requests[1..].iter().map(connect).collect::<Result<_>>()?);
        if self.is_closed.load(SeqCst) {
            self.close();
        }
        Ok(())
    }

    /// A source's connection, and its number there.
    fn route(&self, source: usize) -> (&Connection, u64) {
        match source.checked_sub(1).and_then(|later| self.apart().get(later)) {
            Some(connection) => (connection, 0),
            None => (&self.main, source as u64),
        }
    }
}

impl Feed for RemoteFeed {
    fn mode(&self) -> Mode {
        Mode::Daemon
    }

    fn manifests(&self) -> Result<Vec<Arc<Manifest>>> {
        let mut manifests = self.main.manifests()?;
        if manifests.len() < self.requests.len() {
            self.connect_apart()?;
            for connection in self.apart() {
                manifests.extend(connection.manifests()?);
            }
        }
        if manifests.len() == self.main.mix().map_or(self.requests.len(), |mix| mix.splits.len()) {
            Ok(manifests)
        } else {
            Err(unexpected())
        }
    }

    fn mix_file(&self) -> Option<MixOutline> {
        self.mix.clone().or_else(|| self.main.mix())
    }

    fn admit(&self, needs: &Needs) -> Result<Retain> {
        let (connection, first_source) = self.route(needs.first.first().map_or(0, |table| table.source));
        let room = wire::RequireRoom {
            first_source,
            ..needs.into()
        };
        match connection.call(&Question::Room(room))? {
            // The first release says only whether it has a limit.
            (Answer::Room(room), _) => Ok(match self.scope {
                Scope::InOrder if room.limited => Retain::Window,
                Scope::InOrder | Scope::All => Retain::All,
                Scope::Window | Scope::Streamed => Retain::Window,
            }),
            _ => Err(unexpected()),
        }
    }

    fn demand(&self, demand: &Demand) {
        if self.apart().is_empty() {
            return self.main.announce(demand.into());
        }
        for (source, connection) in self.connections().enumerate() {
            let own = demand.tables().filter(|table| table.source == source);
            let now = own.map(|table| TableId { source: 0, ..table }).collect();
            connection.announce((&Demand { now, next: Vec::new() }).into());
        }
    }

    fn lease(&self, table: TableId, damage: Option<&Error>) -> Result<Lease> {
        let (connection, source) = self.route(table.source);
        let damage = damage.map(|damage| damage.message.clone());
        match connection.call(&Question::Lease(wire::Lease {
            source,
            shard: table.shard as u64,
            damage,
        }))? {
            (Answer::Leased(leased), Some(descriptor)) => Ok(Lease {
                file: File::from(descriptor),
                key: Digest(leased.key.try_into().map_err(|_| unexpected())?),
                content: leased.content.try_into().ok().map(Digest),
            }),
            (Answer::Leased(_), None) => Err(Error::other("a table's descriptor did not arrive")
                .with_hint("raise the limit on open files (`ulimit -n`)")),
            _ => Err(unexpected()),
        }
    }

    fn cause(&self) -> WaitCause {
        self.main.working().stage().into()
    }

    fn progress(&self) -> Progress {
        self.main.working().progress.unwrap_or_default().into()
    }

    fn report(&self, report: &RankReport) {
        self.main.report(report.into());
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.connections().filter_map(Connection::descriptor).collect()
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.connections().for_each(Connection::close);
    }
}
