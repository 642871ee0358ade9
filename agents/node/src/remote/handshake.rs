//! Each side proves that it knows the attempt's secret, without sending it.

use std::io;

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

type Block = [u8; 32];

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("the peer is not one of the job's")]
    WrongProof,
    #[error("{0}")]
    Random(getrandom::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone)]
pub(crate) struct Key(pub(super) Block);

impl Key {
    pub(crate) fn new(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// A name that all the attempt's nodes agree on and that nobody else can foresee.
    pub(crate) fn directory_tag(&self) -> String {
        hex::encode(&self.mac(b"directory").finalize().into_bytes()[..8])
    }

    fn mac(&self, purpose: &[u8]) -> Hmac<Sha256> {
        // HMAC pads a short key with zeros to the hash's block.
        let mut padded = [0; 64];
        padded[..32].copy_from_slice(&self.0);
        Hmac::<Sha256>::new(&padded.into()).chain_update(purpose)
    }

    /// With the server's rank in it, a proof is of no use at any other node.
    fn proof(&self, side: &[u8], rank: u32, challenges: [Block; 2]) -> Hmac<Sha256> {
        self.mac(side).chain_update(rank.to_be_bytes()).chain_update(challenges.as_flattened())
    }

    pub(super) async fn admit(
        &self,
        peer: &mut (impl AsyncRead + AsyncWrite + Unpin),
        rank: u32,
    ) -> Result<(), HandshakeError> {
        let ours = challenge()?;
        peer.write_all(&ours).await?;
        let challenges = [ours, read_block(peer).await?];
        check(self.proof(b"client", rank, challenges), read_block(peer).await?)?;
        let proof = self.proof(b"server", rank, challenges).finalize().into_bytes();
        Ok(peer.write_all(&proof).await?)
    }

    pub(super) async fn enter(
        &self,
        peer: &mut (impl AsyncRead + AsyncWrite + Unpin),
        rank: u32,
    ) -> Result<(), HandshakeError> {
        let challenges = [read_block(peer).await?, challenge()?];
        let proof = self.proof(b"client", rank, challenges).finalize().into_bytes();
        peer.write_all([challenges[1], proof.into()].as_flattened()).await?;
        check(self.proof(b"server", rank, challenges), read_block(peer).await?)
    }
}

fn challenge() -> Result<Block, HandshakeError> {
    let mut block = Block::default();
    getrandom::fill(&mut block).map_err(HandshakeError::Random)?;
    Ok(block)
}

async fn read_block(peer: &mut (impl AsyncRead + Unpin)) -> io::Result<Block> {
    let mut block = Block::default();
    peer.read_exact(&mut block).await?;
    Ok(block)
}

fn check(expected: Hmac<Sha256>, proof: Block) -> Result<(), HandshakeError> {
    expected.verify_slice(&proof).map_err(|_| HandshakeError::WrongProof)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shake(client_secret: &str, rank_called: u32) -> (bool, bool) {
        let (mut near, mut far) = tokio::io::duplex(128);
        tokio::join!(
            async move { Key::new("secret").admit(&mut far, 1).await.is_ok() },
            async move { Key::new(client_secret).enter(&mut near, rank_called).await.is_ok() },
        )
    }

    #[tokio::test]
    async fn only_the_same_secret_and_the_intended_node_pass() {
        assert_eq!(shake("secret", 1).await, (true, true));
        assert_eq!(shake("another", 1).await, (false, false));
        assert_eq!(shake("secret", 2).await, (false, false));
    }
}
