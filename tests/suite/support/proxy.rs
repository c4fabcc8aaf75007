//! Stands between a pipeline and a real server on loopback. It can cut the link, delay it, and count round trips.
//!
//! The benchmark uses this file too.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

/// `None` while the link is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;

pub struct Proxy {
    pub port: u16,
    connections: Connections,
    /// All that clients have sent.
    pub heard: Arc<Mutex<Vec<u8>>>,
    shared: Arc<Shared>,
}

/// What all connections share.
#[derive(Default)]
struct Shared {
    delay: Mutex<Duration>,
    round_trips: AtomicU64,
    open: AtomicU64,
    open_to_server: AtomicU64,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            connections: Arc::new(Mutex::new(Some(Vec::new()))),
            heard: Arc::default(),
            shared: Arc::default(),
        };
        let connections = Arc::downgrade(&proxy.connections);
        let heard = proxy.heard.clone();
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(connections) = connections.upgrade() else { return };
                let mut connections = connections.lock().unwrap();
                let Some(open) = connections.as_mut() else { continue };
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                join(&client, &server, &shared, heard.clone());
                open.push(client);
            }
        });
        proxy
    }

    pub fn cut(&self) {
        for client in self.connections.lock().unwrap().take().into_iter().flatten() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.connections.lock().unwrap().get_or_insert_default();
    }

    /// Makes each round trip take this much longer, on open connections too.
    pub fn set_delay(&self, round_trip: Duration) {
        *self.shared.delay.lock().unwrap() = round_trip;
    }

    /// The round trips since the last call: one for each TCP handshake, and one each time that a
    /// server speaks first or in answer. Set a delay, or an early reply may split one into two.
    pub fn take_round_trips(&self) -> u64 {
        self.shared.round_trips.swap(0, SeqCst)
    }

    /// How many connections clients hold now.
    pub fn open_connections(&self) -> u64 {
        self.shared.open.load(SeqCst)
    }

    /// Whether the server has closed every connection, and so has had all that was delayed.
    pub fn is_idle(&self) -> bool {
        self.shared.open_to_server.load(SeqCst) == 0
    }
}

/// Relays both ways, on threads of their own.
fn join(client: &TcpStream, server: &TcpStream, shared: &Arc<Shared>, heard: Arc<Mutex<Vec<u8>>>) {
    let handshake_ends = Instant::now() + *shared.delay.lock().unwrap();
    shared.round_trips.fetch_add(1, SeqCst);
    shared.open.fetch_add(1, SeqCst);
    shared.open_to_server.fetch_add(1, SeqCst);
    let is_client_waiting = Arc::new(AtomicBool::new(true));

    let to_server = delayed_writer(server, shared, handshake_ends, || {});
    let from_client = client.try_clone().unwrap();
    let waiting = is_client_waiting.clone();
    let counts = shared.clone();
    std::thread::spawn(move || {
        read_all(from_client, |bytes| {
            waiting.store(true, SeqCst);
            heard.lock().unwrap().extend(bytes);
            to_server(bytes);
        });
        counts.open.fetch_sub(1, SeqCst);
    });

    let counts = shared.clone();
    let to_client = delayed_writer(client, shared, handshake_ends, move || {
        if is_client_waiting.swap(false, SeqCst) {
            counts.round_trips.fetch_add(1, SeqCst);
        }
    });
    let from_server = server.try_clone().unwrap();
    let counts = shared.clone();
    std::thread::spawn(move || {
        read_all(from_server, to_client);
        counts.open_to_server.fetch_sub(1, SeqCst);
    });
}

fn read_all(mut from: TcpStream, take: impl Fn(&[u8])) {
    let mut buffer = [0; 1 << 14];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        take(&buffer[..size]);
    }
}

/// Returns a function whose bytes reach `to` half a round trip later. Dropping it ends the connection.
fn delayed_writer<F: Fn() + Send + 'static>(
    to: &TcpStream,
    shared: &Arc<Shared>,
    not_before: Instant,
    before_each_write: F,
) -> impl Fn(&[u8]) + use<F> {
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    std::thread::spawn(move || {
        for (due, bytes) in receiver {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            before_each_write();
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    let shared = shared.clone();
    move |bytes| {
        let due = not_before.max(Instant::now()) + *shared.delay.lock().unwrap() / 2;
        // The writer has stopped if the other side is gone.
        let _ = sender.send((due, bytes.to_vec()));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.connections = Connections::default();
        // Wakes the thread, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
