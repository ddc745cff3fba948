//! A stand-in for the container runtime's socket.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

const SOCKET: &str = "/run/containerd/containerd.sock";
/// Frames of HTTP/2: empty settings, the headers of a reply with the status 200, and an empty message.
const SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
const HEADERS: &[u8] = &[0, 0, 1, 1, 4, 0, 0, 0, 1, 0x88];
const MESSAGE: &[u8] = &[0, 0, 5, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Answers,
    /// Its gRPC library greets each client, and no call returns.
    Deadlocked,
    /// The kernel takes connections for a process that does not run.
    Frozen,
    Stopped,
}

/// It listens until it is dropped.
pub struct Runtime {
    behaviour: Arc<Mutex<Behaviour>>,
    thread: Option<JoinHandle<()>>,
}

impl Runtime {
    pub(super) fn start() -> Self {
        std::fs::create_dir_all("/run/containerd").unwrap();
        let listener = UnixListener::bind(SOCKET).unwrap();
        let behaviour = Arc::new(Mutex::new(Behaviour::Answers));
        let shared = Arc::clone(&behaviour);
        Self { behaviour, thread: Some(thread::spawn(move || serve(&listener, &shared))) }
    }

    pub fn set(&self, behaviour: Behaviour) {
        *self.behaviour.lock().unwrap() = behaviour;
    }
}

fn serve(listener: &UnixListener, behaviour: &Mutex<Behaviour>) {
    let mut held = Vec::new();
    for mut client in listener.incoming().flatten() {
        let said = match *behaviour.lock().unwrap() {
            Behaviour::Answers => [SETTINGS, HEADERS, MESSAGE].concat(),
            Behaviour::Deadlocked => SETTINGS.to_vec(),
            Behaviour::Frozen => Vec::new(),
            Behaviour::Stopped => return,
        };
        let _ = client.write_all(&said);
        held.push(client);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.set(Behaviour::Stopped);
        // The thread waits for a client.
        if UnixStream::connect(SOCKET).is_ok()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}
