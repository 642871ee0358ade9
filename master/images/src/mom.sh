# Copies the OpenPBS in PREFIX to /opt/pbs in the tree ROOT, with the libraries that the tree lacks.
set -eu
umask 022
prefix=$1 root=$2
target=$root/opt/pbs

mkdir -p "$target/sbin" "$target/borrowed"
cd "$prefix"
for part in bin lib lib64 sbin/pbs_mom sbin/pbs_iff sbin/pbs_demux sbin/pbs_rcp; do
    [ ! -e $part ] || cp -RH --preserve=mode $part "$target/$part"
done
printf '/opt/pbs/%s\n' lib lib64 borrowed >"$root/etc/ld.so.conf.d/pbs.conf"
chroot "$root" ldconfig

known=$(chroot "$root" ldconfig -p)
ldd sbin/pbs_mom sbin/pbs_iff bin/* lib*/libauth_* 2>/dev/null |
    awk '$2 == "=>" && $3 ~ /^\// && !seen[$1]++ { print $1, $3 }' |
    while read -r name path; do
        case $known in *"	$name "*) ;; *) cp "$path" "$target/borrowed/$name" ;; esac
    done
chroot "$root" ldconfig

# Fails, naming the cause, if the MoM was built for a newer C library than the image has.
chroot "$root" /opt/pbs/sbin/pbs_mom --version
