//! TLS to MySQL under our own verifier, for the certificates that the driver's cannot check.
//!
//! The driver takes neither a verifier nor a stream. So it connects to a private Unix socket, and
//! a task carries that connection to the server over TLS.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use mysql_async::{Conn, OptsBuilder};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::TlsConnector;

use crate::db::address::{Host, Server, TlsMode};
use crate::db::error::{Error, Result};
use crate::db::hosts;

/// The flag `CLIENT_SSL`, within the second byte of the capabilities.
const TLS_FLAG: u8 = 0x08;
/// A request for TLS is the start of the login packet.
const TLS_REQUEST_BYTES: usize = 32;
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
/// What `caching_sha2_password` sends just before its OK.
const FAST_LOGIN: [u8; 2] = [0x01, 0x03];

pub(super) async fn connect(server: &Server, host: &Host, plain: OptsBuilder) -> Result<Conn> {
    let tls = TlsConnector::from(Arc::new(hosts::tls_client(server)?));
    let name = ServerName::try_from(host.name.clone()).map_err(Error::connect)?;
    let may_be_plain = server.tls.mode == TlsMode::Preferred;
    let destination = host.address.map_or_else(|| host.name.clone(), |address| address.to_string());
    let mut remote = TcpStream::connect((destination, host.port)).await.map_err(Error::connect)?;
    remote.set_nodelay(true).map_err(Error::connect)?;
    let greeting = Packet::read(&mut remote).await.map_err(Error::connect)?;
    if greeting.payload.first() != Some(&ERROR) && !offers_tls(&greeting.payload) {
        if !may_be_plain {
            return Err(Error::connect("the server does not offer TLS"));
        }
        return Conn::new(plain).await.map_err(Error::connect);
    }

    let folder = PrivateFolder::create().map_err(Error::connect)?;
    let socket = folder.0.join("s");
    let listener = UnixListener::bind(&socket).map_err(Error::connect)?;
    let login = tokio::spawn(relay(listener, remote, greeting, tls, name));
    match Conn::new(plain.socket(Some(socket.to_string_lossy()))).await {
        Ok(connection) => Ok(connection),
        // The driver has only seen its socket close, and the task knows why.
        Err(error @ mysql_async::Error::Io(_)) if login.is_finished() => match login.await {
            Ok(Err(cause)) => Err(Error::connect(cause)),
            _ => Err(Error::connect(error)),
        },
        Err(error) => {
            login.abort();
            Err(Error::connect(error))
        }
    }
}

/// A greeting is the protocol's version, the server's up to a NUL, 13 other bytes, and the capabilities.
fn offers_tls(greeting: &[u8]) -> bool {
    let Some(end_of_version) = greeting.iter().position(|&byte| byte == 0) else { return false };
    greeting.get(end_of_version + 15).is_some_and(|flags| flags & TLS_FLAG != 0)
}

/// Carries the login, and then leaves a task to copy the rest.
async fn relay(
    listener: UnixListener,
    mut remote: TcpStream,
    greeting: Packet,
    tls: TlsConnector,
    name: ServerName<'static>,
) -> io::Result<()> {
    let (mut driver, _) = listener.accept().await?;
    greeting.write(&mut driver, 0).await?;
    let mut packet = Packet::read(&mut driver).await?;
    if packet.payload.len() < TLS_REQUEST_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    packet.payload[1] |= TLS_FLAG;
    let request = Packet { sequence: packet.sequence, payload: packet.payload[..TLS_REQUEST_BYTES].to_vec() };
    request.write(&mut remote, 0).await?;
    let mut remote = tls.connect(name, remote).await?;

    // The driver does not know of that request, so until the login ends it counts one packet behind.
    packet.write(&mut remote, 1).await?;
    loop {
        let answer = Packet::read(&mut remote).await?;
        answer.write(&mut driver, -1).await?;
        if matches!(answer.payload.first(), Some(&(OK | ERROR))) {
            break;
        }
        if answer.payload != FAST_LOGIN {
            Packet::read(&mut driver).await?.write(&mut remote, 1).await?;
        }
    }
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut driver, &mut remote).await });
    Ok(())
}

struct Packet {
    sequence: u8,
    payload: Vec<u8>,
}

impl Packet {
    async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut header = [0; 4];
        stream.read_exact(&mut header).await?;
        let [low, middle, high, sequence] = header;
        let mut payload = vec![0; u32::from_le_bytes([low, middle, high, 0]) as usize];
        stream.read_exact(&mut payload).await?;
        Ok(Self { sequence, payload })
    }

    /// Writes it with `shift` added to its sequence number.
    async fn write(&self, stream: &mut (impl AsyncWrite + Unpin), shift: i8) -> io::Result<()> {
        let mut header = (self.payload.len() as u32).to_le_bytes();
        header[3] = self.sequence.wrapping_add_signed(shift);
        stream.write_all(&[&header[..], &self.payload].concat()).await?;
        stream.flush().await
    }
}

/// A new folder that only this user can enter. It is removed when dropped.
struct PrivateFolder(PathBuf);

impl PrivateFolder {
    fn create() -> io::Result<Self> {
        // The path of a socket has about 100 bytes at most.
        let mut parent = std::env::temp_dir();
        if parent.as_os_str().len() > 64 {
            parent = "/tmp".into();
        }
        let path = parent.join(format!("gobblin-{:016x}", fastrand::u64(..)));
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => Ok(Self(path)),
            Err(error) => Err(io::Error::other(format!("{} cannot be made: {error}; set TMPDIR", path.display()))),
        }
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
