//! Servers and folders that are not as usual: replicas, rare logins and encodings, and replies that never end.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use crate::support::database::{Database, Kind};
use crate::support::http::get;
use crate::support::pipeline::{Running, Sandbox};
use crate::support::{assert_has, eventually, free_port};
use crate::web::serve;

const URL: &str = "job.history.store.url";
const MIB: usize = 1 << 20;

fn run_count(sandbox: &Sandbox, options: &[&str]) -> usize {
    sandbox.query(&[&["runs"], options].concat()).as_array().unwrap().len()
}

/// A server for one client. After `opening` it repeats `filler`, and then tells how many bytes of that were taken.
fn endless(opening: fn(&mut TcpStream) -> io::Result<()>, filler: Vec<u8>) -> (u16, Receiver<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, taken) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        opening(&mut stream).unwrap();
        let mut size = 0;
        while size < 1024 * MIB && stream.write_all(&filler).is_ok() {
            size += filler.len();
        }
        sender.send(size)
    });
    (port, taken)
}

#[test]
fn an_endless_reply_of_a_mail_server_is_cut_off() {
    for filler in ["x", "220-more\r\n"] {
        let (port, taken) = endless(|_| Ok(()), filler.repeat(1000).into());
        let sandbox = Sandbox::new()
            .set("email.host", "127.0.0.1")
            .set("email.smtp.port", port.to_string())
            .set("email.from", "etl@example.com")
            .set("email.tos", "oncall@example.com")
            .set("email.alert.enabled", "true");
        assert_has(sandbox.gobblin(&["doctor"]).code(1).stdout, "too large");
        assert!(taken.recv().unwrap() < 32 * MIB);
    }
}

#[test]
fn an_endless_reply_in_postgresqls_protocol_is_cut_off() {
    fn at_login(stream: &mut TcpStream) -> io::Result<()> {
        stream.write_all(b"E\x7f\xff\xff\xff")
    }
    fn after_login(stream: &mut TcpStream) -> io::Result<()> {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        stream.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize - 4])?;
        stream.write_all(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")?;
        stream.read_exact(&mut [0])?;
        stream.write_all(b"D\x7f\xff\xff\xff")
    }
    for (opening, limit) in [(at_login as fn(&mut TcpStream) -> _, 1), (after_login, 512)] {
        let (port, taken) = endless(opening, vec![b'x'; MIB]);
        let sandbox =
            Database::new(Kind::Sqlite).sandbox.set(URL, format!("postgres://a@127.0.0.1:{port}/a?sslmode=disable"));
        assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, &format!("its reply is over {limit} MiB"));
        assert!(taken.recv().unwrap() < (limit + 32) * MIB);
    }
}

#[test]
fn an_endless_packet_in_mysqls_protocol_is_cut_off() {
    // A chunk of the greatest length says that another follows, with the next number.
    let chunk = |number| [&[0xff, 0xff, 0xff, number], &*vec![b'x'; 0xff_ffff]].concat();
    let (port, taken) = endless(|_| Ok(()), (0..8).map(chunk).collect::<Vec<_>>().concat());
    let sandbox = Database::new(Kind::Sqlite).sandbox.set(URL, format!("mysql://a@127.0.0.1:{port}/a?sslmode=disable"));
    assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, "larger than max_allowed_packet");
    assert_eq!(taken.recv().unwrap(), 0);
}

#[test]
#[cfg(unix)]
fn a_history_whose_folder_has_gone_is_out_of_reach_and_not_empty() {
    let sandbox = Database::new(Kind::Sqlite).sandbox;
    let (_server, url) = serve(&sandbox);
    let status = || get(&format!("{url}/api/alerts")).status;
    assert_eq!(status(), 200);
    sandbox.run(&["fail=1"]).quiet();
    assert_eq!(status(), 200);
    std::fs::rename(sandbox.path("work"), sandbox.path("elsewhere")).unwrap();
    assert_eq!(status(), 503);
    // An unmount leaves the folder that the mount had covered.
    std::fs::create_dir(sandbox.path("work")).unwrap();
    assert_eq!(status(), 503);
    std::fs::rename(sandbox.path("elsewhere"), sandbox.path("work")).unwrap();
    assert_eq!(status(), 200);
}

mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn runs_are_picked_by_properties_that_are_stored_with_escapes() {
        for encoding in ["LATIN1", "WIN1252"] {
            let database = Database::created_with(Kind::Postgres, &format!("ENCODING '{encoding}' TEMPLATE template0"));
            let sandbox = database.sandbox.with_path();
            let properties = ["city=東京", "city=Zürich", "città=Zürich 東", "city=&#x6771;&#x4EAC;"];
            for property in properties {
                sandbox.gobblin(&["exec", "--job", "orders", "--property", property, "--", "true"]).code(0);
            }
            for property in properties {
                assert_eq!(run_count(&sandbox, &["--where", property]), 1, "{property} in {encoding}");
            }
        }
    }
}

#[cfg(unix)]
mod mariadb {
    use super::*;

    #[test]
    #[ignore = "needs MariaDB"]
    fn an_account_may_log_in_by_ed25519() {
        let database = Database::new(Kind::Mariadb);
        let name = &database.name;
        database.execute(&format!(
            "INSTALL PLUGIN IF NOT EXISTS ed25519 SONAME 'auth_ed25519';
             CREATE USER {name} IDENTIFIED VIA ed25519 USING PASSWORD('throwaway-curve');
             GRANT ALL ON {name}.* TO {name}"
        ));
        database
            .sandbox
            .set("job.history.store.user", name)
            .set("job.history.store.password", "throwaway-curve")
            .run(&[])
            .quiet();
        assert_eq!(run_count(&database.sandbox, &[]), 1);
    }

    /// A second server, which takes any login and has an empty database of this name.
    fn start_replica(database: &Database, switch: &str) -> (Running, u16) {
        let sandbox = &database.sandbox;
        std::fs::create_dir_all(sandbox.path("replica").join(&database.name)).unwrap();
        let port = free_port();
        let options = format!(
            "--no-defaults --user=root --datadir={0} --socket={0}/socket --bind-address=127.0.0.1 --port={port} \
             --skip-grant-tables --innodb-log-file-size=8M {switch}",
            sandbox.path("replica").display()
        );
        let server = sandbox.launch(sandbox.command("/usr/sbin/mariadbd", &Vec::from_iter(options.split(' '))));
        eventually("the replica", || TcpStream::connect(("127.0.0.1", port)).ok());
        (server, port)
    }

    #[test]
    #[ignore = "needs MariaDB"]
    fn runs_go_to_the_host_that_takes_writes() {
        let database = Database::new(Kind::Mariadb);
        for (earlier_runs, switch) in ["--read-only", "--innodb-read-only"].into_iter().enumerate() {
            let (replica, port) = start_replica(&database, switch);
            let both = database.url(&format!("127.0.0.1:{port},127.0.0.1"), "");
            database.sandbox.set(URL, &both).run(&[]).quiet();
            assert_eq!(run_count(&database.sandbox, &[]), earlier_runs + 1, "{switch}");
            let reader = database.sandbox.set(URL, format!("{both}?target_session_attrs=read-only"));
            assert_eq!(run_count(&reader, &[]), 0, "{switch}");
            // InnoDB starts read-only only after a clean shutdown.
            replica.signal(libc::SIGTERM);
            replica.wait();
        }
    }
}

mod mysql {
    use super::*;

    #[test]
    #[ignore = "needs MySQL"]
    fn a_server_that_takes_writes_is_known_as_one() {
        let database = Database::new(Kind::Mysql);
        let with_role =
            |role| database.sandbox.set(URL, database.url("127.0.0.1", &format!("?target_session_attrs={role}")));
        with_role("read-write").gobblin(&["runs"]).code(0);
        assert_has(with_role("read-only").gobblin(&["runs"]).code(1).stderr, "it is not read only");
    }

    #[test]
    #[ignore = "needs MySQL"]
    fn a_drivers_panic_is_an_outage_and_sets_nothing_aside() {
        let database = Database::new(Kind::Mysql);
        // Without TLS the driver encrypts the password with the server's RSA key, and panics if it does not fit.
        let plain = database.sandbox.set(URL, database.url("127.0.0.1", "?sslmode=disable"));
        let panicking = plain.set("job.history.store.password", "long".repeat(100)).set("shutdown.timeout", "2s");
        assert_has(panicking.run(&["sink=none"]).code(0).stderr, "its driver panicked");
        assert_has(panicking.gobblin(&["runs"]).code(1).stderr, "its driver panicked");
        assert_has(database.sandbox.gobblin(&["check"]).stdout, "delivered: job_orders_");
        assert_eq!(database.sandbox.query(&["show", "orders"])["job state"], "COMMITTED");
    }
}
