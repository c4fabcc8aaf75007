//! The certificates that private database servers have. A front that ends TLS shows them for a real server.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::assert_has;
use crate::support::database::{Database, Kind};
use crate::support::pki::{Form, Pki};

mod postgres {
    #[test]
    #[ignore = "needs PostgreSQL"]
    fn old_certificates_work_in_every_mode() {
        super::old_certificates_work_in_every_mode(super::Kind::Postgres);
    }
}

mod mariadb {
    #[cfg(unix)]
    #[test]
    #[ignore = "needs MariaDB"]
    fn old_certificates_work_in_every_mode() {
        super::old_certificates_work_in_every_mode(super::Kind::Mariadb);
    }
}

fn old_certificates_work_in_every_mode(kind: Kind) {
    let database = Database::new(kind);
    let server_port = database.proxy.as_ref().unwrap().port;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for form in Form::OLD {
        let pki = Pki::with(form);
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let tls = pki.acceptor(&[]);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(kind, client, tls.clone(), server_port));
            }
        });

        let file = |pki: &Pki, name| pki.file(name).display().to_string();
        let identity = format!("sslcert={}&sslkey={}", file(&pki, "client.pem"), file(&pki, "client.key"));
        let with = |host, options: &str| {
            let url = database.url(host, &format!("?{identity}&{options}"));
            database
                .sandbox
                .set("job.history.store.url", url.replace(&format!(":{server_port}/"), &format!(":{port}/")))
        };
        let trusted = format!("sslrootcert={}", file(&pki, "ca.pem"));
        with("127.0.0.1", &format!("sslmode=verify-full&{trusted}")).run(&[]).quiet();
        for options in ["sslmode=prefer", "sslmode=require", &format!("sslmode=verify-ca&{trusted}")] {
            assert_has(with("localhost", options).gobblin(&["runs"]).code(0).stdout, "COMMITTED");
        }
        let impostor = Pki::with(form);
        for wrong in [
            with("localhost", &format!("sslmode=verify-full&{trusted}")),
            with("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={}", file(&impostor, "ca.pem"))),
        ] {
            assert_has(wrong.gobblin(&["runs"]).code(1).stderr, "invalid peer certificate");
        }
    }
}

/// Takes nothing but TLS from the client, and speaks to the server without it.
async fn serve(kind: Kind, mut client: TcpStream, tls: TlsAcceptor, server_port: u16) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    if kind == Kind::Postgres {
        let _request_for_tls = client.read_u64().await?;
        client.write_all(b"S").await?;
    } else {
        client.write_all(&packet(&mut server).await?).await?;
        let _request_for_tls = packet(&mut client).await?;
    }
    let mut client = tls.accept(client).await?;
    if kind != Kind::Postgres {
        // The server has not seen that request, so it counts one packet less, and must not be told of TLS.
        let mut login = packet(&mut client).await?;
        login[3] -= 1;
        login[5] &= !0x08;
        server.write_all(&login).await?;
        let mut answer = packet(&mut server).await?;
        answer[3] += 1;
        client.write_all(&answer).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

/// A packet of MySQL's, with its header: three bytes of length and a sequence number.
async fn packet(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let header = stream.read_u32_le().await?;
    let mut packet = header.to_le_bytes().to_vec();
    stream.take(u64::from(header & 0xff_ffff)).read_to_end(&mut packet).await?;
    Ok(packet)
}
