//! A loopback server with a thread for each connection, a request log and scripted faults.

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::fault::Delivery;
use crate::fault::{ActiveRule, Hit, Rule};
use crate::http::{Reply, Request};
use crate::state::{Logged, Shared};

type Handler = dyn Fn(&Request) -> Reply + Send + Sync;

/// Stops when dropped.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    pub(crate) fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared::default());
        let accepting = shared.clone();
        let acceptor = std::thread::spawn(move || accepting.accept(&listener, &(Arc::new(handler) as Arc<Handler>)));
        Ok(Self {
            address,
            shared,
            acceptor: Mutex::new(Some(acceptor)),
        })
    }

    /// `http://127.0.0.1:PORT`, with no final slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Limits each connection. Zero lifts the limit.
    pub fn set_rate(&self, bytes_per_second: u64) {
        self.shared.rate.store(bytes_per_second, Ordering::Relaxed);
    }

    pub fn add_rule(&self, rule: Rule) {
        self.shared.state.lock().rules.push(rule.into());
    }

    /// Drops all rules, and lets held replies go on.
    pub fn clear_rules(&self) {
        self.shared.state.lock().rules.drain(..).for_each(|rule| rule.release());
        self.shared.changed.notify_all();
    }

    /// Lets held replies go on, and holds no more under the present rules.
    pub fn release(&self) {
        self.shared.state.lock().rules.iter().for_each(ActiveRule::release);
        self.shared.changed.notify_all();
    }

    /// Waits until `count` replies are held, and says whether that came about.
    pub fn wait_held(&self, count: usize, timeout: Duration) -> bool {
        let mut state = self.shared.state.lock();
        !self
            .shared
            .changed
            .wait_while_for(&mut state, |state| state.held < count, timeout)
            .timed_out()
    }

    pub fn log(&self) -> Vec<Logged> {
        let state = self.shared.state.lock();
        state.log[state.cleared..].to_vec()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.log().iter().map(|entry| entry.sent).sum()
    }

    /// How many connections were accepted, whether or not they carried a request.
    pub fn connections(&self) -> u64 {
        self.shared.state.lock().connections
    }

    /// Forgets the requests and connections so far.
    pub fn clear_log(&self) {
        let mut state = self.shared.state.lock();
        state.cleared = state.log.len();
        state.connections = 0;
    }

    /// Cuts every open connection.
    pub fn disconnect(&self) {
        for stream in self.shared.state.lock().open.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Cuts every connection and refuses new ones. The log stays.
    pub fn stop(&self) {
        let Some(acceptor) = self.acceptor.lock().take() else {
            return;
        };
        self.shared.state.lock().stopped = true;
        self.disconnect();
        self.release();
        // Only a connection wakes `accept`.
        if TcpStream::connect(self.address).is_ok() {
            let _ = acceptor.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn accept(self: &Arc<Self>, listener: &TcpListener, handler: &Arc<Handler>) {
        for (connection, stream) in (0..).zip(listener.incoming().flatten()) {
            let mut state = self.state.lock();
            if state.stopped {
                return;
            }
            state.connections += 1;
            state.open.extend(stream.try_clone().map(|copy| (connection, copy)));
            let shared = self.clone();
            let handler = handler.clone();
            std::thread::spawn(move || {
                // A client may go away at any point.
                let _ = shared.converse(&stream, connection, &*handler);
                shared.state.lock().open.remove(&connection);
            });
        }
    }

    fn converse(&self, stream: &TcpStream, connection: u64, handler: &Handler) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        while let Some(mut request) = Request::read(&mut reader)? {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
            let hits: Vec<Hit> = self
                .state
                .lock()
                .rules
                .iter_mut()
                .filter_map(|rule| rule.hit(&request))
                .collect();
            let headers = request.headers.clone();
            let faulted = !hits.is_empty();
            if hits.iter().any(Hit::needs_whole_file) {
                request.headers.remove("range");
            }
            let mut delivery = Delivery::default();
            let reply = hits
                .into_iter()
                .try_fold(handler(&request), |reply, hit| hit.apply(reply, &mut delivery))?;
            let head_only = request.method == "HEAD";
            let last = request.header("connection") == Some("close");
            let entry = {
                let path = request.path();
                let Request { method, target, .. } = request;
                let status = reply.status;
                let log = &mut self.state.lock().log;
                log.push(Logged {
                    method,
                    path,
                    target,
                    headers,
                    status,
                    sent: 0,
                    time,
                    connection,
                    faulted,
                });
                log.len() - 1
            };
            if !delivery.send(stream, reply, head_only, self, entry)? || last {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn count_sent(&self, entry: usize, bytes: u64) {
        self.state.lock().log[entry].sent += bytes;
    }

    /// Takes up to `wanted` bytes from a hold's budget, waiting for the release if there are none.
    pub(crate) fn draw(&self, budget: &AtomicU64, wanted: u64) -> io::Result<u64> {
        let mut state = self.state.lock();
        if budget.load(Ordering::SeqCst) == 0 {
            state.held += 1;
            self.changed.notify_all();
            self.changed
                .wait_while(&mut state, |_| budget.load(Ordering::SeqCst) == 0);
            state.held -= 1;
        }
        if state.stopped {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let granted = wanted.min(budget.load(Ordering::SeqCst));
        budget.fetch_sub(granted, Ordering::SeqCst);
        Ok(granted)
    }
}
