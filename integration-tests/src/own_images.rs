//! Container images, made by the tools that users have.

/// A script that fills the directory `tree` with busybox, and with these programs of the machine's
/// and their libraries.
pub fn tree_with(programs: &[&str]) -> String {
    format!(
        r#"rm -rf tree; mkdir -p tree/bin; cp /bin/busybox tree/bin
        for name in $(busybox --list | grep -vx busybox); do ln -s busybox tree/bin/$name; done
        for program in {}; do
            cp --remove-destination "$(command -v $program)" tree/bin
            ldd "$(command -v $program)" | grep -o '/[^ ]*' | xargs cp --parents -t tree
        done"#,
        programs.join(" ")
    )
}

/// A script that has buildah make `target` of the directory `tree`, with the options of its `config`.
pub fn image_of_tree(target: &str, config: &str) -> String {
    format!(
        r#"store=$(mktemp -d); build() {{ buildah --root $store/root --runroot $store/run --storage-driver vfs "$@"; }}
        draft=$(build from scratch); build copy --quiet $draft tree / >/dev/null
        build config --author test {config} $draft
        build commit --quiet --disable-compression=false --tls-verify=false $draft {target} >/dev/null; rm -rf $store"#
    )
}
