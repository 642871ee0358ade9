//! Tells a stream's compression by its first bytes, as container tools do. Media types often lie.

use std::io::{self, BufReader, Cursor, Read};

use liblzma::stream::{CONCATENATED, Stream};

/// The logarithm of the largest window, 128 MiB. It is what `zstd -d` accepts by default.
const WINDOW_LOG: u32 = 27;
const BUFFER: usize = 128 << 10;

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

/// Returns the plain bytes of `source`, and whether it was compressed.
pub(crate) fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut start = Vec::new();
    source.by_ref().take(10).read_to_end(&mut start)?;
    let compression = detect(&start);
    let source = BufReader::with_capacity(BUFFER, Cursor::new(start).chain(source));
    let decoder: Box<dyn Read> = match compression {
        None => return Ok((Box::new(source), false)),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(source)?;
            decoder.window_log_max(WINDOW_LOG)?;
            Box::new(decoder)
        }
        Some(Compression::Xz) => {
            let stream = Stream::new_stream_decoder(1 << WINDOW_LOG, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(source, stream))
        }
    };
    Ok((Box::new(BufReader::with_capacity(BUFFER, decoder)), true))
}

fn detect(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1f, 0x8b, 8, ..] => Some(Compression::Gzip),
        // The second is a frame to skip, which may come first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Some(Compression::Zstd)
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => Some(Compression::Bzip2),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Compression::Xz),
        _ => None,
    }
}
