#![cfg(all(feature = "postgres", feature = "mysql"))]

use super::*;

fn address(url: &str, variables: &[(&str, &str)]) -> Result<Address, String> {
    let environment = [("HOME", "/nonexistent")].iter().chain(variables).copied().collect();
    parse(url, None, &environment).map(Address)
}

fn server(url: &str, variables: &[(&str, &str)]) -> Server {
    match address(url, variables).unwrap().0 {
        Place::Postgres(server) | Place::Mysql(server) => server,
        Place::Sqlite(..) | Place::Remote(_) => panic!("{url} is a file"),
    }
}

#[test]
fn the_names_that_journals_hold_stay_as_they_are() {
    let variables = [("PGPASSWORD", "secret"), ("PGSSLMODE", "require"), ("PGOPTIONS", "-c statement_timeout=5s")];
    for (url, name) in [
        ("postgres://etl:p%40ss@[0:0::1]/my%20db", "postgres://etl@::1:5432/my db"),
        ("postgresql://DB.example.com:6432/etl/?connect_timeout=3", "postgres://DB.example.com:6432/etl"),
        ("postgres:///etl", "postgres://localhost:5432/etl"),
        ("postgres://%2Frun%2Fpg/etl", "postgres:///run/pg:5432/etl"),
        ("postgres://h/d?host=/run/pg&port=5&user=u&hostaddr=", "postgres://u@/run/pg:5/d"),
        ("postgres://h/d?options=-c+search_path%3Dx", "postgres://h:5432/d (-c search_path=x)"),
        ("jdbc:postgresql://h/d?currentSchema=x&user=u", "postgres://u@h:5432/d (-c search_path=x)"),
        ("jdbc:postgresql:etl", "postgres://localhost:5432/etl"),
        ("JDBC:mariadb://etl:a@b@h/d?serverTimezone=UTC", "mysql://h:3306/d"),
        ("mysql://localhost/d?socket=/run/my.sock", "mysql:///run/my.sock:3306/d"),
    ] {
        assert_eq!(address(url, &variables).unwrap().to_string(), name);
    }
}

#[test]
fn libpqs_forms_and_variables_say_where_the_database_is() {
    let variables = [("PGHOST", "env"), ("PGPORT", "7"), ("PGDATABASE", "e"), ("PGUSER", "eu")];
    for (url, variables, name) in [
        ("postgres://etl@/d?host=/run/pg", &[][..], "postgres://etl@/run/pg:5432/d"),
        ("postgres://etl@h", &[], "postgres://etl@h:5432/etl"),
        ("postgres://a:1,[::1],c:3/d", &[], "postgres://a:1,::1:5432,c:3/d"),
        ("postgres://?host=a,b&port=9&dbname=d&user=me@corp", &[], "postgres://me@corp@a:9,b:9/d"),
        ("postgres://:9/d?hostaddr=10.0.0.1", &[], "postgres://10.0.0.1:9/d"),
        ("postgres://", &variables, "postgres://eu@env:7/e"),
        ("postgres://u@h:1/d", &variables, "postgres://u@h:1/d"),
        ("jdbc:postgresql://h/d", &variables, "postgres://h:5432/d"),
        ("postgres://h/d", &[("PGOPTIONS", "-c search_path=x")], "postgres://h:5432/d (-c search_path=x)"),
        ("jdbc:mysql://a,b:1/d", &variables, "mysql://a:3306,b:1/d"),
    ] {
        assert_eq!(address(url, variables).unwrap().to_string(), name);
    }
}

#[test]
fn each_drivers_spelling_of_tls_is_understood() {
    for (options, mode) in [
        ("serverTimezone=UTC", TlsMode::Preferred),
        ("useSSL=false", TlsMode::Disabled),
        ("useSSL=yes&verifyServerCertificate=false", TlsMode::Required),
        ("requireSSL=true&verifyServerCertificate=true&ssl-ca=ca.pem", TlsMode::VerifyAuthority),
        ("ssl-mode=VERIFY_CA", TlsMode::VerifyIdentity),
        ("sslmode=require&sslrootcert=ca.pem", TlsMode::VerifyAuthority),
        ("ssl-ca=ca.pem", TlsMode::VerifyAuthority),
        ("ssl=true", TlsMode::VerifyIdentity),
        ("ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", TlsMode::Required),
        ("useSSL=true&enabledTLSProtocols=TLSv1.2&allowPublicKeyRetrieval=true", TlsMode::Required),
        ("useSSL=false&ssl-mode=VERIFY_IDENTITY", TlsMode::VerifyIdentity),
    ] {
        let server = server(&format!("mysql://h/d?{options}"), &[]);
        assert_eq!((server.tls.mode, server.refusals.len(), server.warnings.len()), (mode, 0, 0), "{options}");
    }
}

#[test]
fn only_a_url_that_names_a_mode_weakens_the_environments() {
    for (options, variable, mode) in [
        ("", ("PGSSLMODE", "verify-full"), TlsMode::VerifyIdentity),
        ("sslrootcert=ca.pem", ("PGSSLMODE", "verify-full"), TlsMode::VerifyIdentity),
        ("sslmode=disable", ("PGSSLMODE", "verify-full"), TlsMode::Disabled),
        ("ssl=true", ("PGSSLMODE", "disable"), TlsMode::VerifyIdentity),
        ("", ("PGREQUIRESSL", "1"), TlsMode::Required),
        ("", ("PGSSLROOTCERT", "system"), TlsMode::VerifyIdentity),
        ("sslmode=require", ("PGSSLROOTCERT", "ca.pem"), TlsMode::VerifyAuthority),
    ] {
        assert_eq!(server(&format!("postgres://h/d?{options}"), &[variable]).tls.mode, mode, "{options} {variable:?}");
    }
}

#[test]
fn what_cannot_be_done_is_named() {
    for option in [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcrl=list.pem",
        "sslcertmode=require",
        "trustCertificateKeyStoreUrl=x",
        "serverRSAPublicKeyFile=x",
        "socksProxyHost=x",
    ] {
        let refusals = server(&format!("postgres://h/d?{option}"), &[]).refusals;
        assert!(refusals[0].contains(option.split('=').next().unwrap()), "{refusals:?}");
    }
    for variable in [("PGGSSENCMODE", "require"), ("PGSSLMODE", "verify"), ("PGREQUIREAUTH", "none")] {
        assert!(server("postgres://h/d", &[variable]).refusals[0].contains(variable.0));
    }
    assert!(server("postgres://h/d?gssencmode=disable", &[("PGGSSENCMODE", "require")]).refusals.is_empty());
    assert!(server("mysql://h/d?sessionVariables=a%3D1", &[]).warnings[0].contains("sessionVariables"));
    for (url, part) in [
        ("jdbc:mysql:loadbalance://a,b/d", "loadbalance"),
        ("jdbc:mysql://address=(host=a)/d", "address="),
        ("host=a dbname=d", "keyword=value"),
        ("mysql://h/d?useSSL=ture", "useSSL"),
        ("mysql://h", "no database"),
    ] {
        assert!(address(url, &[]).unwrap_err().contains(part), "{url}");
    }
}

#[test]
fn a_password_is_decoded_and_never_shown() {
    for (url, password) in [
        ("postgres://etl:p%40ss@h/d", "p@ss"),
        ("postgres://etl:a#b?c@h/d", "a#b?c"),
        ("postgres://h/d?password=a+b", "a+b"),
        ("jdbc:postgresql://h/d?password=a+b", "a b"),
    ] {
        assert_eq!(server(url, &[]).hosts[0].password.as_ref().unwrap().expose(), password);
    }
    for url in ["mysql://etl:hunt/er2@h/d", "mysql://etl:12/hunt@h/d", "mysql://etl:12/a?hunt@h/d"] {
        assert!(!address(url, &[]).unwrap_err().contains("hunt"), "{url}");
    }
}
