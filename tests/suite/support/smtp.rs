//! An SMTP server whose replies a test chooses, which mailpit allows only for all recipients at once.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::pipeline::Sandbox;

#[derive(Default)]
struct State {
    /// A part of a command, and the reply to the commands that have it. The end of a mail is `<end>`.
    replies: Vec<(String, String)>,
    commands: Vec<String>,
    /// `recipient: subject`, for each recipient of each mail that was taken.
    delivered: Vec<String>,
}

pub struct ScriptedServer {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl ScriptedServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        server
    }

    /// `sandbox`, with alerts on and sent here.
    pub fn alerting(&self, sandbox: &Sandbox) -> Sandbox {
        sandbox
            .set("email.host", "127.0.0.1")
            .set("email.smtp.port", self.port.to_string())
            .set("email.from", "etl@example.com")
            .set("email.tos", "oncall@example.com")
            .set("email.alert.enabled", "true")
    }

    /// From now on, only these commands get another reply than a success.
    pub fn reply(&self, replies: &[(&str, &str)]) {
        self.state.lock().unwrap().replies = replies.iter().map(|&(part, reply)| (part.into(), reply.into())).collect();
    }

    pub fn commands(&self) -> Vec<String> {
        self.state.lock().unwrap().commands.clone()
    }

    /// Who has got what since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().delivered)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    let mut recipients = Vec::new();
    stream.write_all(b"220 mail.example.com\r\n")?;
    while let Some(mut command) = lines.next() {
        let mut subject = String::new();
        if command == "DATA" {
            stream.write_all(b"354 go on\r\n")?;
            let mail: Vec<_> = lines.by_ref().take_while(|line| line != ".").collect();
            let header = mail.iter().find_map(|line| line.strip_prefix("Subject: Gobblin ")).unwrap();
            subject = header.split(" has ").next().unwrap().to_owned();
            command = "<end>".into();
        }
        let mut state = state.lock().unwrap();
        let scripted = state.replies.iter().find(|(part, _)| command.contains(part));
        let reply = scripted.map_or("250 OK".into(), |(_, reply)| reply.clone());
        if reply.starts_with('2') {
            if let Some(rest) = command.strip_prefix("RCPT TO:<") {
                recipients.push(rest.trim_end_matches('>').to_owned());
            } else if command == "<end>" {
                state.delivered.extend(recipients.drain(..).map(|recipient| format!("{recipient}: {subject}")));
            }
        }
        state.commands.push(command);
        stream.write_all(format!("{reply}\r\n").as_bytes())?;
        if reply.starts_with("421") {
            break;
        }
    }
    Ok(())
}
