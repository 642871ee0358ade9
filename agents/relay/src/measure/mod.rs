//! Round trips to other hosts, and this one's computing power.

mod connections;

use std::hint::black_box;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use topcluster_protocol::survey::{MAX_PROBES, MeasureOrder, Measurements};

use crate::events::{Event, EventSender};

/// The best try counts, since the first may wait for ARP, and any for a busy processor.
const TRIES: usize = 4;
/// This is less than the second after which a lost SYN is sent again.
const PROBE_TIMEOUT: Duration = Duration::from_millis(900);
/// Three such matrices fit in any processor's second-level cache.
const MATRIX_SIDE: usize = 64;
/// These take a few milliseconds. An unoptimised build is far slower, and its times mean little.
const PRODUCTS: usize = if cfg!(debug_assertions) { 1 } else { 64 };

pub(crate) async fn report(order: MeasureOrder, events: EventSender) {
    if let Ok(measurements) = tokio::task::spawn_blocking(move || measure(&order)).await {
        events.send_now(Event::Measured(measurements));
    }
}

fn measure(order: &MeasureOrder) -> Measurements {
    let mut round_trips = connections::round_trips().unwrap_or_else(|error| {
        tracing::debug!("the kernel does not list its TCP connections: {error}");
        Vec::new()
    });
    for &peer in order.probes.iter().take(MAX_PROBES) {
        if round_trips.iter().all(|(known, _)| *known != peer.ip()) {
            round_trips.extend(best(|| probe(peer)).map(|time| (peer.ip(), time)));
        }
    }
    Measurements { round_trips, benchmark: order.benchmark.then(|| best(benchmark)).flatten() }
}

fn best(measure: impl FnMut() -> Option<Duration>) -> Option<Duration> {
    std::iter::from_fn(measure).take(TRIES).min()
}

/// The peer's kernel answers a SYN whether or not anything listens, so hosts open no port.
fn probe(peer: SocketAddr) -> Option<Duration> {
    let start = Instant::now();
    match TcpStream::connect_timeout(&peer, PROBE_TIMEOUT) {
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => None,
        _ => Some(start.elapsed()),
    }
}

/// Multiplies matrices. It counts this thread's time only, so a busy host does not look slow.
fn benchmark() -> Option<Duration> {
    let clock = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from);
    let factor = vec![[0.5_f64; MATRIX_SIDE]; MATRIX_SIDE];
    let mut product = factor.clone();
    let start = clock()?;
    for _ in 0..PRODUCTS {
        for (sums, left) in product.iter_mut().zip(black_box(&factor)) {
            for (weight, right) in left.iter().zip(&factor) {
                sums.iter_mut().zip(right).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        black_box(&mut product);
    }
    clock()?.checked_sub(start)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn times(probes: Vec<SocketAddr>, peer: SocketAddr) -> usize {
        let found = measure(&MeasureOrder { probes, benchmark: false }).round_trips;
        found
            .iter()
            .filter(|(address, time)| *address == peer.ip() && *time < PROBE_TIMEOUT)
            .count()
    }

    #[test]
    fn a_probe_needs_no_listener() {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.77.0.2:0".parse().unwrap()).unwrap();
        let peer = socket.local_addr().unwrap();
        assert_eq!((times(Vec::new(), peer), times(vec![peer], peer)), (0, 1));
    }

    #[test]
    fn a_peer_with_an_open_connection_is_measured_without_a_probe() {
        let listener = TcpListener::bind("127.77.0.3:0").unwrap();
        let peer = listener.local_addr().unwrap();
        let _connection = (TcpStream::connect(peer).unwrap(), listener.accept().unwrap());
        assert_eq!((times(Vec::new(), peer), times(vec![peer], peer)), (1, 1));
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    #[test]
    fn the_benchmark_runs_only_when_ordered() {
        let time = |benchmark| measure(&MeasureOrder { probes: Vec::new(), benchmark }).benchmark;
        assert_eq!(time(false), None);
        assert!(time(true) > Some(Duration::ZERO));
    }
}
