//! Stands between a pipeline and a real server on loopback, so that a test can cut the link.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// `None` while the link is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;

pub struct Proxy {
    pub port: u16,
    connections: Connections,
    /// All that clients have sent.
    pub heard: Arc<Mutex<Vec<u8>>>,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            connections: Arc::new(Mutex::new(Some(Vec::new()))),
            heard: Arc::default(),
        };
        let (connections, heard) = (Arc::downgrade(&proxy.connections), proxy.heard.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(connections) = connections.upgrade() else { return };
                let mut connections = connections.lock().unwrap();
                let Some((open, server)) =
                    connections.as_mut().zip(TcpStream::connect(("127.0.0.1", server_port)).ok())
                else {
                    continue;
                };
                for (from, to, kept) in [(&client, &server, Some(heard.clone())), (&server, &client, None)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || relay(from, to, kept.as_deref()));
                }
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
}

fn relay(mut from: TcpStream, mut to: TcpStream, kept: Option<&Mutex<Vec<u8>>>) {
    let mut buffer = [0; 1 << 14];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        kept.into_iter().for_each(|kept| kept.lock().unwrap().extend(&buffer[..size]));
        if to.write_all(&buffer[..size]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.connections = Connections::default();
        // Wakes the thread, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
