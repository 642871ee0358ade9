//! The payload of `topcluster bench`: the same work, by the same program, on a host and in a VM.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Seek, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use topcluster_model::speeds::{DISCARD, ECHO, Measure, Speeds};

use crate::error::{Cannot, Doing};

const MIB: usize = 1 << 20;
/// More than a processor's caches, or its table of small pages, can hold.
const MEMORY_MIB: usize = 256;
const MOST_FILE_MIB: u64 = 1024;
const MOST_FILES: u64 = 20_000;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Measurement {
    /// For each measure
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Duration,
    #[arg(long)]
    threads: usize,
    /// Where the command listens, as ADDRESS:PORT
    #[arg(long)]
    server: SocketAddr,
}

impl Measurement {
    /// Works in the current directory, and prints one line of JSON.
    pub(crate) fn run(&self) -> Result<u8, Cannot> {
        let directory = tempfile::Builder::new().prefix("topcluster-bench.").tempdir_in(".");
        let directory = directory.doing("make a directory to write in")?;
        let large = directory.path().join("large");
        let (touch, copy, random) = self.memory();
        let speeds = [
            (Measure::Cpu, Ok(self.cpu())),
            (Measure::MemoryFirstTouch, Ok(touch)),
            (Measure::MemoryCopy, Ok(copy)),
            (Measure::MemoryRandom, Ok(random)),
            (Measure::FileWrite, self.write(&large)),
            (Measure::FileRead, self.read(&large)),
            (Measure::FileCreate, self.create(directory.path())),
            (Measure::NetworkSend, self.send()),
            (Measure::NetworkRoundTrip, self.round_trips()),
        ];
        let speeds = speeds.map(|(measure, rate)| (measure, rate.map_err(|it| it.to_string())));
        serde_json::to_writer(io::stdout(), &Speeds::from(speeds)).doing("print the speeds")?;
        writeln!(io::stdout()).and(Ok(0)).doing("print the speeds")
    }

    /// Repeats `step` until the time is up or it has been done `most` times, and gives that count.
    fn repeat(&self, most: u64, mut step: impl FnMut(u64) -> io::Result<()>) -> io::Result<f64> {
        let (began, mut count) = (Instant::now(), 0);
        while count == 0 || count < most && began.elapsed() < self.time {
            step(count)?;
            count += 1;
        }
        Ok(count as f64)
    }

    fn rate(&self, mut step: impl FnMut()) -> f64 {
        let step = |_| {
            step();
            Ok(())
        };
        timed(|| self.repeat(u64::MAX, step)).unwrap_or_default()
    }

    fn cpu(&self) -> f64 {
        let work = || {
            let (mut bits, mut sum) = (1, 0.0);
            self.rate(|| {
                for _ in 0..1_000_000 {
                    bits = scrambled(bits);
                    sum = sum * 0.5 + f64::from(bits as u32);
                }
                black_box(sum);
            })
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.threads).map(|_| scope.spawn(work)));
            threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
        })
    }

    fn memory(&self) -> (f64, f64, f64) {
        let (mut words, began) = (vec![0_u64; MEMORY_MIB * MIB / 8], Instant::now());
        words.iter_mut().step_by(512).for_each(|word| *word = 1);
        let touch = MEMORY_MIB as f64 / began.elapsed().as_secs_f64();
        let half = words.len() / 2;
        let copies = self.rate(|| black_box(&mut words).copy_within(..half, half));
        // Each read waits for the last, so this is the latency of memory and of its page tables.
        let mut bits = 1;
        let reads = self.rate(|| {
            for _ in 0..100_000 {
                bits = scrambled(bits).wrapping_add(words[bits as usize % words.len()]);
            }
            black_box(bits);
        });
        (touch, copies * MEMORY_MIB as f64 / 2.0, reads / 10.0)
    }

    fn write(&self, path: &Path) -> io::Result<f64> {
        let block = vec![1; MIB];
        timed(|| {
            let mut file = File::create(path)?;
            self.repeat(MOST_FILE_MIB, |_| file.write_all(&block))
        })
    }

    fn read(&self, path: &Path) -> io::Result<f64> {
        let mut block = vec![0; MIB];
        timed(|| {
            let mut file = File::open(path)?;
            let blocks = file.seek(io::SeekFrom::End(0))? / MIB as u64;
            file.rewind()?;
            self.repeat(blocks, |_| file.read_exact(&mut block))
        })
    }

    fn create(&self, directory: &Path) -> io::Result<f64> {
        timed(|| self.repeat(MOST_FILES, |it| fs::write(directory.join(it.to_string()), [1; 4096])))
    }

    fn connect(&self, purpose: u8) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect_timeout(&self.server, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(&[purpose]).and(Ok(stream))
    }

    fn send(&self) -> io::Result<f64> {
        let (mut stream, block) = (self.connect(DISCARD)?, vec![1; MIB]);
        timed(|| {
            let sent = self.repeat(u64::MAX, |_| stream.write_all(&block))?;
            // The other end closes when it has read it all.
            stream.shutdown(Shutdown::Write)?;
            stream.read_to_end(&mut Vec::new()).and(Ok(sent))
        })
    }

    fn round_trips(&self) -> io::Result<f64> {
        let mut stream = self.connect(ECHO)?;
        let mut trip = |_| stream.write_all(&[1]).and_then(|()| stream.read_exact(&mut [0]));
        timed(|| self.repeat(u64::MAX, &mut trip))
    }
}

/// Divides the count that `work` gives by the seconds that it took.
fn timed(work: impl FnOnce() -> io::Result<f64>) -> io::Result<f64> {
    let began = Instant::now();
    Ok(work()? / began.elapsed().as_secs_f64())
}

fn scrambled(bits: u64) -> u64 {
    (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1).rotate_left(23)
}
