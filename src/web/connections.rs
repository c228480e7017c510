//! HTTP connections, bounded in number and in age, since they share the process's file descriptors with its clients.

use std::pin::pin;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::frontend::Proxy;

const MAX_CONNECTIONS: usize = 256;
const BUFFER_BYTES: usize = 64 * 1024;
/// For a request's head to arrive, which also ends an idle connection, and for the last response to be taken.
const PATIENCE: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(60);
/// After a failure to accept, most likely for want of file descriptors.
const BACK_OFF: Duration = Duration::from_millis(50);

pub async fn serve(listener: TcpListener, routes: Router, proxy: &Proxy, shares_port: bool) {
    let mut connections = JoinSet::new();
    let accepting = async {
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, peer)) => {
                    connections.spawn(converse(stream, routes.clone().layer(Extension(ConnectInfo(peer)))));
                }
                Err(_) => sleep(BACK_OFF).await,
            }
        }
    };
    // A successor that shares the port must get every probe, or the pair would seem to be draining half the time.
    tokio::select! {
        () = accepting => {}
        () = proxy.draining.cancelled(), if shares_port => {}
    }
}

async fn converse(stream: TcpStream, routes: Router) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        // However it ends, it concerns only its peer.
        let _ = timeout(PATIENCE, connection).await;
    }
}
