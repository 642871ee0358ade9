//! What a guest needs to start its MoM: the part of the site's `pbs.conf` that leads to the server.

use std::net::IpAddr;
use std::path::Path;

use topcluster_protocol::guest::ENROLMENT_DIR;
use topcluster_protocol::node::{Enrolment, EnrolmentFile, FileSource};

use crate::error::{Result, refused};
use crate::resolve::address_for_guests;

pub(super) const GUEST_PREFIX: &str = "/opt/pbs";
/// The values of these keys are lists of hosts, as in `a,b:17001`.
const HOST_KEYS: [&str; 5] =
    ["PBS_SERVER", "PBS_SERVER_HOST_NAME", "PBS_PRIMARY", "PBS_SECONDARY", "PBS_LEAF_ROUTERS"];

pub(super) fn build(path: &Path, address: IpAddr) -> Result<Enrolment> {
    let mut conf = format!(
        "PBS_EXEC={GUEST_PREFIX}\nPBS_HOME={ENROLMENT_DIR}/home\nPBS_LEAF_NAME={address}\n"
    );
    let (mut hosts, mut mom) = (Vec::new(), String::new());
    for (key, value) in super::conf::read(path)? {
        let is_auth = ["PBS_AUTH_METHOD", "PBS_ENCRYPT_METHOD"].contains(&&*key);
        if is_auth && !["", "resvport"].contains(&&*value.to_lowercase()) {
            return Err(refused(format!("guests cannot join a PBS with {key}={value}")));
        }
        if HOST_KEYS.contains(&&*key) {
            for name in value.split(',').filter_map(|host| host.split(':').next()) {
                let address = address_for_guests(name)?.ok_or_else(|| {
                    refused(format!("{key} `{name}` has no address that a guest can reach"))
                })?;
                hosts.push((name.to_owned(), address));
                mom += &format!("$clienthost {name}\n");
            }
        } else if !key.ends_with("_SERVICE_PORT") {
            continue;
        }
        conf += &format!("{key}={value}\n");
    }
    let file = |name: &str, text: String| EnrolmentFile {
        name: name.into(),
        source: FileSource::Contents(text.into()),
    };
    let script = format!("set -eu\ncd {ENROLMENT_DIR}\n{}", include_str!("enrol.sh"));
    Ok(Enrolment { files: vec![file("pbs.conf", conf), file("mom.conf", mom)], hosts, script })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(conf: &str) -> Result<Enrolment> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, conf).unwrap();
        build(file.path(), [10, 0, 1, 7].into())
    }

    #[test]
    fn a_guest_gets_the_way_to_the_server_and_none_of_the_sites_paths() {
        let site =
            "# ours\r\nPBS_SERVER=10.0.0.1\r\nPBS_HOME=/var/pbs\nPBS_MOM_SERVICE_PORT=16002\n";
        let conf = format!(
            "PBS_EXEC=/opt/pbs\nPBS_HOME={ENROLMENT_DIR}/home\nPBS_LEAF_NAME=10.0.1.7\n\
             PBS_SERVER=10.0.0.1\nPBS_MOM_SERVICE_PORT=16002\n"
        );
        assert_eq!(with(site).unwrap().files[0].source, FileSource::Contents(conf.into()));
    }

    #[test]
    fn a_site_that_a_guest_cannot_join_is_refused_with_the_cause() {
        for (conf, cause) in
            [("PBS_SERVER=localhost", "no address"), ("PBS_AUTH_METHOD=MUNGE", "=MUNGE")]
        {
            assert!(with(conf).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
