use super::*;

#[test]
fn secrets_are_masked_and_their_surroundings_kept() {
    let mut secrets = Secrets::default();
    secrets.add("hunter2");
    for (text, masked) in [
        ("login hunter2 refused", "login *** refused"),
        ("postgres://etl:p@ss/w@db:5432/x failed", "postgres://etl:***@db:5432/x failed"),
        ("a://u:p@ss@h/x and b://v:1q@h", "a://u:***@h/x and b://v:***@h"),
        ("https://h/x?a=1&X-Amz-Signature=abc&b=2", "https://h/x?a=1&X-Amz-Signature=***&b=2"),
        ("host=db password='a b' user=x", "host=db password='***' user=x"),
        (r#"Db { password: Some("a\"b"), port: 1 }"#, r#"Db { password: Some("***"), port: 1 }"#),
        (r#"{"api_key":"k"}"#, r#"{"api_key":"***"}"#),
        ("{'password': 'a b'}", "{'password': '***'}"),
        ("> Authorization: Basic ZXRsOng=\r\n> Accept: */*", "> Authorization: Basic ***\r\n> Accept: */*"),
        ("-H 'X-Api-Key: abc' -H 'Cookie: a=1; b=2' x", "-H 'X-Api-Key: ***' -H 'Cookie: ***' x"),
        ("sent Bearer eyJhbGci.x1 to it", "sent Bearer *** to it"),
        ("CREATE USER a IDENTIFIED BY 'x y';", "CREATE USER a IDENTIFIED BY '***';"),
        ("+ mysql -h mongo1 -pabc shop; mkdir -pv x", "+ mysql -h mongo1 -p*** shop; mkdir -pv x"),
        ("mysqldump -p'a b' shop", "mysqldump -p'***' shop"),
        (r#""curl" "-sSu" "etl:a b" "x" failed"#, r#""curl" "-sSu" "etl:***" "x" failed"#),
        ("Command '['tool', '--token', 'abc']' returned 1", "Command '['tool', '--token', '***']' returned 1"),
        ("sqlplus scott/tiger@db @load.sql", "sqlplus scott/***@db @load.sql"),
        ("cannot access 'https://ghp_16madeup7Qw9x@github.com/a'", "cannot access 'https://***@github.com/a'"),
        ("openssl rsa -passin pass:abc", "openssl rsa -passin pass:***"),
    ] {
        assert_eq!(secrets.mask(text), masked);
        assert_eq!(secrets.mask(masked), masked);
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in [
        "http://h:80/@me",
        "s3://b/date=2024/tokens=5",
        "unexpected token: }",
        "bypass=1",
        "http://[::1]/a@b",
        "mysql -p shop -P3306",
        "psql -p 5432 --no-password shop",
        "curl -u etl --user-agent a:b",
        "mysql -p$PASSWORD",
        "the bearer authentication failed",
    ] {
        assert_eq!(Secrets::default().mask(text), text);
    }
}

#[test]
fn secret_variables_are_masked_but_do_not_rename_jobs() {
    let variables = [
        ("PGPASSWORD", "postgres"),
        ("MYSQL_PWD", "root"),
        ("STRIPE_KEY", "sk_live_4eC39HqLy"),
        ("DATABASE_URL", "mysql://etl:p%40ssw0rd@db/shop"),
        ("PWD", "/srv/orders"),
        ("TOKEN_URL", "https://example.com/oauth"),
        ("USE_TOKEN", "true"),
    ];
    let mut secrets = Secrets::default();
    secrets.add_from_environment(&variables.into_iter().collect());
    assert_eq!(secrets.mask("postgres root chroot sk_live_4eC39HqLy p@ssw0rd"), "*** *** chroot *** ***");
    let harmless = "/srv/orders https://example.com/oauth true";
    assert_eq!(secrets.mask(harmless), harmless);
    assert_eq!(identity::untagged(&secrets.name("postgres-backup sk_live_4eC39HqLy")), Some("postgres-backup ***"));
}

#[test]
fn masking_copes_with_any_text() {
    let pieces = [
        "mysql",
        " -p",
        "curl -u ",
        "Bearer ",
        "cookie",
        " password ",
        "sqlplus ",
        "\n",
        "://",
        ":",
        "@",
        "/",
        "=",
        "\"",
        "'",
        " ",
        "é",
        "token",
        "1",
        "\\",
        "Some(",
        "<",
        "</",
        ">",
        "<![CDATA[",
        "name",
        "value",
        "|",
        "?",
        "('token',",
        "[",
        "]",
        "@tcp(",
        "-----BEGIN PRIVATE KEY-----",
        "-----END ",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(pieces)).collect();
        let masked = Secrets::default().mask(&text);
        assert!(masked == text || masked.contains(MASK), "{text}");
    }
}

#[test]
fn a_value_under_a_secrets_key_is_masked_in_each_syntax() {
    // `§` stands for the secret, and then for its mask.
    for form in [
        r#"password = "§""#,
        "password\t= '§' # the shop's",
        "token = \"\"\"§\"\"\"",
        "[default]\naws_secret_access_key = §\nregion = eu",
        "read aws_secret_access_key = § from it",
        "password= §",
        "password: §",
        "db:\n  - password: §\n    user: etl",
        "loaded client_secret: § from it",
        "loaded password: § from it",
        "db: {user: etl, password: §}",
        "- name: DB_PASSWORD\n  value: §",
        "<db><password>§</password><user>etl</user></db>",
        "<wsse:Password Type=\"text\">\n §\n</wsse:Password>",
        "<password><![CDATA[§]]></password>",
        "<name>fs.s3a.secret.key</name>\n<value>§</value>",
        r#"<property name="db.password" value="§"/>"#,
        r#"<property name="db.password">§</property>"#,
        r#"{ "password" : "§", "user" : "etl" }"#,
        r#"{"password":§}"#,
        r#"[{"name": "API_TOKEN", "value": "§"}]"#,
        r#"body="{\"password\":\"§\",\"user\":\"etl\"}""#,
        r#""{\\\"password\\\": \\\"§\\\"}""#,
        r#"Object {"password": String("§")}"#,
        "Db {\n    password: Some(\n        \"§\",\n    ),\n}",
        "{'password': b'§'}",
        r#"{:password => "§"}"#,
        "DB_PASS=§ pass=§",
        r#"{:password=>"§", :user=>"etl"}"#,
        "Array\n(\n    [password] => §\n    [user] => etl\n)",
        r#"env["API_TOKEN"] = "§""#,
        "map[password:§ user:a]",
        "{Hosts:[a b] Password:§}",
        "[('user', 'etl'), ('password', '§'), (b'x-api-key', b'§')]",
        r#".option("password", "§")"#,
        "db:\n  password:\n    §\n  user: etl",
        "jdbc:oracle:thin:scott/§@db:1521:orcl",
        "dsn=etl:§@tcp(db:3306)/shop",
        "-----BEGIN RSA PRIVATE KEY-----\n§\n-----END RSA PRIVATE KEY-----\nnext",
        "-----BEGIN PRIVATE KEY-----\n§\nand it was cut",
    ] {
        let masked = form.replace('§', MASK);
        assert_eq!(Secrets::default().mask(&form.replace('§', "k9Lmadeup")), masked);
        assert_eq!(Secrets::default().mask(&masked), masked);
    }
}

#[test]
fn a_value_is_masked_to_its_end() {
    let json = serde_json::json!({"password": "a\"b\\", "user": "etl"}).to_string();
    for (text, masked) in [
        (&*json, r#"{"password":"***","user":"etl"}"#),
        (&format!("{json:?}"), r#""{\"password\":\"***\",\"user\":\"etl\"}""#),
        ("password = two words\nuser = etl", "password = ***\nuser = etl"),
        ("a:\n  private_key: |\n    one\n    two\n  user: etl", "a:\n  private_key: ***\n  user: etl"),
    ] {
        assert_eq!(Secrets::default().mask(text), masked);
    }
}

#[test]
fn counts_prose_and_code_are_no_secrets() {
    for text in [
        "Done. PASS=14 WARN=0 ERROR=1 SKIP=0 TOTAL=15",
        "--- PASS: TestLoad2 (0.01s)",
        "pass: 3",
        "cannot get token: connection refused",
        "at lexer::token::parse",
        "arn:aws:secretsmanager:eu-west-1:1:secret:shop",
        "if token == other",
        "ssh://git@host/a https://firstname.lastname1@host abfss://container0123456789@account",
        "jdbc:oracle:thin:@//db:1521/orcl etl@tcp(db:3306)/shop",
        "[main] token:refresh [lexer::token::parse] [token]: expired",
        "map[password:<nil> token:map[ttl:1]]",
        "columns ('password', 'name', 'email')",
        "credentials:\n  user: etl\ntoken:\nnext line",
        "-----BEGIN CERTIFICATE-----\nMIIEvQIBADANBgkq\n-----END CERTIFICATE-----",
        "expected -----BEGIN PRIVATE KEY----- in it\nbut found none",
        "host=db password= user=etl",
        "Db { password: None, port: 1 }",
        r#"{"credentials": {"user": "etl"}, "token": null}"#,
        "usage: login <password> [host] </dev/null",
        r#"name="region" value="eu""#,
    ] {
        assert_eq!(Secrets::default().mask(text), text);
    }
    assert_eq!(Secrets::default().property("pass", "14").1, "14");
}

#[test]
fn a_known_secret_is_masked_in_its_encoded_forms() {
    let mut secrets = Secrets::default();
    secrets.add("p@ss w/ö\"rd\t~&");
    for form in [
        "p%40ss%20w%2F%C3%B6%22rd%09~%26",
        "p%40ss+w%2f%c3%b6%22rd%09%7e%26",
        "p%40ss%20w/%C3%B6%22rd%09~%26",
        r#"p@ss w/ö\"rd\t~&"#,
        r#"p@ss w/\u00f6\"rd\t~&"#,
        r#"p@ss w/ö\\\"rd\\t~&"#,
        "p@ss w/ö&quot;rd\t~&amp;",
    ] {
        assert_eq!(secrets.mask(&format!("a {form} b")), "a *** b");
    }
    for login in ["", "a:", "ab:", "abc:"] {
        use base64::Engine;
        let encoded = base64::engine::general_purpose::STANDARD_NO_PAD.encode(format!("{login}p@ss w/ö\"rd\t~&"));
        assert_eq!(secrets.mask(&encoded), format!("{}***", &encoded[..(login.len() * 8).div_ceil(6)]));
    }
}

#[test]
fn a_known_secret_is_masked_through_quotes_and_escapes() {
    let mut secrets = Secrets::default();
    secrets.add("ab'cd ä&$x");
    for form in [
        r"ab'\''cd ä&$x",
        r#"ab'"'"'cd ä&$x"#,
        r"ab\'cd\ ä\&\$x",
        r"ab\'cd \303\244&$x",
        r"ab'cd \xc3\xa4&$x",
        r"ab''cd \\xC3\\xA4&$x",
        r"ab'cd ä\u0026$x",
    ] {
        assert_eq!(secrets.mask(&format!("é '{form}' \\")), "é '***' \\");
    }
    secrets.add(r"\xa4 half");
    assert_eq!(secrets.mask("'ä half'"), "'ä half'");
}

#[test]
fn secrets_that_overlap_are_masked_whole() {
    let mut secrets = Secrets::default();
    secrets.add("abcdef");
    assert_eq!(secrets.mask("abcdefgh"), "***gh");
    secrets.add("defgh");
    assert_eq!(secrets.mask("abcdefgh"), "***");
}

#[test]
fn a_value_is_masked_on_the_lines_after_its_key() {
    for form in [
        "<name>fs.s3a.secret.key</name>\n  <value>§</value>\n<name>region</name>\n  <value>eu</value>",
        "- name: DB_PASSWORD\n  value: §\n- name: API_TOKEN\n  value: §\n- name: REGION\n  value: eu",
        "\"name\": \"API_TOKEN\",\n\"value\": \"§\"",
        "password: Some(\n    \"§\",\n),",
        "db:\n  password:\n    §\n  user: etl",
        "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n§\n§\n-----END EC PRIVATE KEY-----\ndone",
        "cannot get a token\nretrying: later",
    ] {
        let mut masker = LineMasker::default();
        let text = form.replace('§', "k9Lmadeup");
        assert_eq!(Vec::from_iter(text.lines().map(|line| masker.mask(line))).join("\n"), form.replace('§', MASK));
    }
    let mut masker = LineMasker::default();
    let block = ["private_key: |-", "  one", "  two", "user: etl"];
    assert_eq!(block.map(|line| masker.mask(line)), ["private_key: |-", MASK, MASK, "user: etl"]);
}

#[test]
fn a_text_that_ends_within_a_secret_does_not_show_its_start() {
    let mut secrets = Secrets::default();
    secrets.add("hünter22");
    let masked = ["as hünte", "to pg://me:swordf", "copied 2 of 9", "as h"].map(|text| secrets.mask_unfinished(text));
    assert_eq!(masked, ["as ***", "to pg://me:***", "copied 2 of 9", "as h"]);
}
