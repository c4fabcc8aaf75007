//! Stands between a pipeline and a real server on loopback, so that a test can cut the link.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// `None` while the link is cut.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;

pub struct Proxy {
    pub port: u16,
    connections: Connections,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), connections: Arc::new(Mutex::new(Some(Vec::new()))) };
        let connections = Arc::downgrade(&proxy.connections);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(connections) = connections.upgrade() else { return };
                let mut connections = connections.lock().unwrap();
                let Some((open, server)) =
                    connections.as_mut().zip(TcpStream::connect(("127.0.0.1", server_port)).ok())
                else {
                    continue;
                };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || drop((std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))));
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

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.connections = Connections::default();
        // Wakes the thread, which then ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
