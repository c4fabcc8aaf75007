//! The login by XOAUTH2, against a scripted mail server and a stand-in for the token endpoint.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::NONE;
use crate::support::assert_has;
use crate::support::pipeline::Sandbox;
use crate::support::receiver::Receiver;
use crate::support::smtp::ScriptedServer;

const OFFER: (&str, &str) = ("EHLO", "250-mail.example.com\r\n250 AUTH LOGIN XOAUTH2");
const ALERT: &str = "oncall@example.com: alert: job orders";

fn set_up() -> (ScriptedServer, Receiver, Sandbox) {
    let server = ScriptedServer::start();
    server.reply(&[OFFER, ("AUTH", "235 accepted")]);
    let tokens = Receiver::start();
    tokens.answer_with(Some((
        200,
        r#"{"access_token":"acc3ss-t0ken","expires_in":3599,"refresh_token":"s3cond-refresh"}"#,
    )));
    let sandbox = server
        .alerting(&Sandbox::new())
        .set("email.user", "etl@example.com")
        .set("email.oauth.token.url", tokens.url("oauth"))
        .set("email.oauth.client.id", "app")
        .set("email.oauth.client.secret", "cl1ent+s3cret");
    (server, tokens, sandbox)
}

#[test]
fn client_credentials_give_one_token_for_several_mails() {
    let (server, tokens, sandbox) = set_up();
    sandbox.run(&["runs=2", "fail=1"]).quiet();
    assert_eq!(server.take(), [ALERT; 2]);
    let login = BASE64_STANDARD.encode("user=etl@example.com\x01auth=Bearer acc3ss-t0ken\x01\x01");
    assert!(server.commands().contains(&format!("AUTH XOAUTH2 {login}")));
    let form = "grant_type=client_credentials&client_id=app&client_secret=cl1ent%2Bs3cret&scope=https%3A%2F%2Foutlook";
    assert_has(tokens.only().body, form);
}

#[test]
fn a_refresh_token_that_rotates_is_kept_and_one_that_has_expired_loses_no_mail() {
    let (server, tokens, sandbox) = set_up();
    let sandbox = sandbox.set("email.oauth.refresh.token", "f1rst-refresh");
    // An idle token is used once, and not at every check.
    (0..2).for_each(|_| drop(sandbox.gobblin(&["check"]).code(0)));
    assert_has(
        tokens.only().body,
        "grant_type=refresh_token&client_id=app&client_secret=cl1ent%2Bs3cret&refresh_token=f1rst",
    );
    sandbox.run(&["fail=1"]).quiet();
    assert_has(tokens.only().body, "refresh_token=s3cond");
    assert_eq!(server.take(), [ALERT]);

    tokens.answer_with(Some((400, r#"{"error":"invalid_grant","error_description":"s3cond-refresh has expired"}"#)));
    let said = sandbox.run(&["fail=1"]).stderr;
    assert_has(&said, "invalid_grant *** has expired; the refresh token has expired or was revoked; authorise");
    assert_eq!(server.take(), NONE);
    tokens.answer_with(Some((200, r#"{"access_token":"acc3ss-t0ken"}"#)));
    sandbox.set("email.oauth.refresh.token", "th1rd-refresh").gobblin(&["check"]).code(1);
    assert_has(&tokens.take()[0].body, "refresh_token=th1rd");
    assert_eq!(server.take(), [ALERT]);
}

#[test]
fn a_token_that_the_server_refuses_is_said_with_its_fix() {
    let (server, _tokens, sandbox) = set_up();
    // Microsoft refuses outright, and Gmail with a challenge.
    for refusal in ["535 5.7.3 Authentication unsuccessful", "334 eyJzdGF0dXMiOiI0MDEifQ=="] {
        server.reply(&[OFFER, ("AUTH", refusal)]);
        let said = sandbox.run(&["fail=1"]).stderr;
        assert_has(&said, "which is set aside");
        assert_has(&said, "the server refused a new access token; check email.oauth.scope");
    }
    server.reply(&[]);
    assert_has(sandbox.gobblin(&["doctor"]).code(1).stdout, "offers no login by XOAUTH2");
}
