//! A secret is planted in each way that secrets come, and looked for in every output.

use fastrand::Rng;

use crate::support::database::{Database, Kind};
use crate::support::mail::MailServer;
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, contents_under};

/// Variables that hold a secret, with `§` in its place.
const VARIABLES: [(&str, &str); 7] = [
    ("PGPASSWORD", "§"),
    ("AWS_SECRET_ACCESS_KEY", "§"),
    ("MYSQL_PWD", "§"),
    ("GITHUB_TOKEN", "§"),
    ("STRIPE_KEY", "§"),
    ("DATABASE_URL", "postgres://etl:§@db/shop"),
    ("SOURCE", "Server=db;Password=§;Encrypt=true"),
];

/// Commands that carry one.
const COMMANDS: [&[&str]; 12] = [
    &["mysql", "-u", "etl", "-p§", "shop"],
    &["/usr/bin/mysqldump", "--password=§"],
    &["curl", "-fsSu", "etl:§", "https://example.com"],
    &["curl", "--user=etl:§"],
    &["curl", "-H", "Authorization: Bearer §"],
    &["wget", "--header=X-Api-Key: §"],
    &["sshpass", "-p", "§", "ssh", "host"],
    &["redis-cli", "-a", "§"],
    &["tool", "--api-token", "§"],
    &["env", "DB_PASSWORD=§", "tool"],
    &["psql", "postgres://etl:§@db/shop"],
    &["sh", "-c", "cd /srv && mysql -p'§' shop | gzip"],
];

/// A secret with punctuation between two marks, so that a part of it is found too.
fn secret(random: &mut Rng) -> String {
    let middle: String = (0..random.usize(4..12))
        .filter_map(|_| random.choice(['a', 'X', '0', '-', '_', '.', '+', '!', '#', 'é']))
        .collect();
    format!("Zq7x{middle}Zq7y")
}

/// A sandbox with every output that can be read back: history, the journal, the log files and mail.
fn with_outputs(server: &MailServer) -> Sandbox {
    server.alerting(&Database::new(Kind::Sqlite).sandbox.with_path()).set("metrics.log.dir", "logs")
}

#[track_caller]
fn assert_no_secret(sandbox: &Sandbox, server: &MailServer, printed: &str, case: &str) {
    let mail = server.only().all.to_string();
    let shown = sandbox.query(&["show", "orders"]).to_string();
    assert_has(&shown, "refused ***");
    for output in [printed, &mail, &shown, &contents_under(&sandbox.path(""))] {
        let line = output.lines().find(|line| line.contains("Zq7x") || line.contains("Zq7y"));
        assert_eq!(line, None, "{case}");
    }
}

#[test]
#[ignore = "needs mailpit"]
fn no_secret_of_a_wrapped_program_reaches_an_output() {
    let server = MailServer::start();
    let mut random = Rng::with_seed(12);
    for (command, (name, value)) in COMMANDS.iter().zip(VARIABLES.iter().cycle()) {
        let in_command = secret(&mut random);
        let in_variable = secret(&mut random);
        let sandbox = with_outputs(&server).env(name, value.replace('§', &in_variable));
        let words: Vec<_> = command.iter().map(|word| word.replace('§', &in_command)).collect();
        // The program learns both from its input, so that only their usual places can give them away.
        let script =
            r#"read -r a b; echo "$@" >&2; echo "reporter:counter:g,$b,1" >&2; echo "refused $a and $b" >&2; exit 1"#;
        let mut arguments = vec!["exec", "--job", "orders", "--", "sh", "-c", script, "sh"];
        arguments.extend(words.iter().map(String::as_str));
        let mut running = sandbox.spawn_gobblin(&arguments);
        running.tell(&format!("{in_command} {in_variable}"));
        // The program's own stderr is passed on as it is.
        assert_has(running.finish().code(1).stderr, &in_command);
        assert_no_secret(&sandbox, &server, "", &format!("{name}, {words:?}"));
    }
}

#[test]
#[ignore = "needs mailpit"]
fn no_secret_in_a_pipelines_errors_and_logs_reaches_an_output() {
    let server = MailServer::start();
    let mut random = Rng::with_seed(13);
    for (command, (name, value)) in COMMANDS.iter().zip(VARIABLES.iter().cycle()) {
        let in_command = secret(&mut random);
        let in_variable = secret(&mut random);
        let sandbox = with_outputs(&server).env(name, value.replace('§', &in_variable));
        let words: Vec<_> = command.iter().map(|word| word.replace('§', &in_command)).collect();
        let debug = format!("{:?}", std::process::Command::new(&words[0]).args(&words[1..]));
        let forms = [debug, format!("{words:?}"), words.join(" ")];
        let text = format!("refused {in_variable} for {}", forms[random.usize(..forms.len())]);
        let script = ["error", "warn", "source", "task"].map(|key| format!("{key}={text}"));
        let script: Vec<_> = script.iter().map(String::as_str).chain(["fail=1"]).collect();
        let finished = sandbox.run(&script).quiet();
        assert_no_secret(&sandbox, &server, &(finished.stdout + &finished.stderr), &text);
    }
}

#[test]
fn a_known_secret_is_masked_in_the_names_of_counters_and_the_keys_of_properties() {
    let sandbox = Database::new(Kind::Sqlite).sandbox.with_path().env("API_TOKEN", "onlyLettersInIt");
    sandbox.run(&["job=named", "counter=calls-onlyLettersInIt"]).quiet();
    sandbox.gobblin(&["exec", "--job", "keyed", "--property", "of-onlyLettersInIt=1", "--", "true"]).code(0);
    assert_has(sandbox.query(&["show", "named"]).to_string(), "\"calls-***\"");
    assert_eq!(sandbox.query(&["show", "keyed"])["properties"]["of-***"], "1");
}
