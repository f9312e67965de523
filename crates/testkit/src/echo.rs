//! Stands in for kube-proxy and pods: a backend on a node port, and a client for it.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::RUNTIME;

const PATIENCE: Duration = Duration::from_millis(500);

/// Serves until it is dropped.
pub struct Backend(JoinSet<io::Result<()>>);

impl Backend {
    /// Answers TCP and UDP with `<name>: <what it was sent>`.
    pub fn echo(name: &str, address: SocketAddr) -> io::Result<Self> {
        let prefix = format!("{name}: ");
        let reply = move |message: &[u8]| [prefix.as_bytes(), message].concat();
        let socket = RUNTIME.block_on(tokio::net::UdpSocket::bind(address))?;
        let Self(mut tasks) = Self::answer_tcp(address, reply.clone())?;
        let answer_udp = async move {
            let mut message = [0; 2048];
            loop {
                let (length, client) = socket.recv_from(&mut message).await?;
                socket.send_to(&reply(&message[..length]), client).await?;
            }
        };
        tasks.spawn_on(answer_udp, RUNTIME.handle());
        Ok(Self(tasks))
    }

    /// Answers HTTP as kube-proxy does on the health-check node port.
    pub fn health(address: SocketAddr, has_pod: bool) -> io::Result<Self> {
        let status = if has_pod {
            "200 OK"
        } else {
            "503 Service Unavailable"
        };
        Self::answer_tcp(address, move |_| {
            format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").into()
        })
    }

    fn answer_tcp(
        address: SocketAddr,
        reply: impl Fn(&[u8]) -> Vec<u8> + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(address))?;
        let serve = async move {
            loop {
                let ((mut stream, _), reply) = (listener.accept().await?, reply.clone());
                tokio::spawn(async move {
                    let mut message = [0; 2048];
                    let length = stream.read(&mut message).await?;
                    let reply = reply(&message[..length]);
                    stream.write_all(&reply).await
                });
            }
        };
        let mut tasks = JoinSet::new();
        tasks.spawn_on(serve, RUNTIME.handle());
        Ok(Self(tasks))
    }
}

pub fn ask_tcp(address: SocketAddr, message: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(message.as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    if reply.is_empty() {
        Err(io::ErrorKind::UnexpectedEof.into())
    } else {
        Ok(reply)
    }
}

pub fn ask_udp(address: SocketAddr, message: &str) -> io::Result<String> {
    let own: IpAddr = if address.is_ipv4() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    };
    let socket = UdpSocket::bind((own, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(address)?;
    socket.send(message.as_bytes())?;
    let mut reply = [0; 2048];
    let length = socket.recv(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply[..length]).into_owned())
}
