//! The Debian packages, the RPMs and the tarball, made from this build.

mod contents;
mod managers;
mod released;
mod selinux;
mod support;
