# packaging/assemble runs this with `version`, `release`, and `trees`, which has each package's files and their list.

# The programs are built and stripped already.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.zstdio

%global policy /usr/share/selinux/packages/topcluster.cil
%global about TopCluster lets a Slurm or PBS site run jobs that need an operating system\
or an application that its nodes lack.

# A daemon needs its configuration first, so installing starts none. Upgrading restarts one that
# runs, once all packages are in place. Jobs are the scheduler's processes, and run on.
%define restart() \
if [ -d /run/systemd/system ]; then \
    systemctl daemon-reload && systemctl try-restart %1 || : \
fi
%define stop() \
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then \
    systemctl disable --now %1 || : \
fi

Name: topcluster
Version: %{version}
Release: %{release}
Summary: Command for jobs that need another system than their cluster's
License: MIT OR Apache-2.0

%description
%{about}

%package master
Summary: Master of TopCluster
Requires: topcluster = %{version}-%{release}
# For setpriv, by which it acts as a job's owner.
Requires: util-linux

%description master
%{about}

%package slurm
Summary: Slurm plug-in of TopCluster
Requires: topcluster = %{version}-%{release}

%description slurm
%{about}

%package host
Summary: Host agent of TopCluster
Requires: topcluster = %{version}-%{release}
Requires: libvirt-libs >= 8.0.0
Requires(post): coreutils, systemd
Requires(post): (policycoreutils if selinux-policy-targeted)
Recommends: iproute-tc, libvirt-daemon-driver-qemu, qemu-img, qemu-kvm-core

%description host
%{about}

%install
cp -a %{trees}/all/. %{buildroot}
# This zsh does not look where Debian's does.
mkdir %{buildroot}/usr/share/zsh/site-functions
ln -s ../vendor-completions/_topcluster %{buildroot}/usr/share/zsh/site-functions

%pre -f %{trees}/lists/pre
%pre master -f %{trees}/lists/pre
%pre slurm -f %{trees}/lists/pre
%pre host -f %{trees}/lists/pre

%posttrans master
%{restart topcluster-master}

%preun master
%{stop topcluster-master}

%post host
systemd-sysusers /usr/lib/sysusers.d/topcluster-host.conf
# The package does not own these, since the images may be a mount that root cannot change.
mkdir -p -m 755 /var/lib/topcluster-images
mkdir -p -m 711 /var/lib/topcluster-host

%posttrans host
if [ -d /etc/selinux/targeted/policy ]; then
    semodule --noreload --store targeted --priority 200 --install %{policy} || :
    # Without -F, restorecon leaves the labels that libvirt has given to running VMs' files.
    selinuxenabled && load_policy && restorecon -R /var/lib/topcluster-images /var/lib/topcluster-host || :
fi
%{restart topcluster-host}

%preun host
%{stop topcluster-host}

%postun host
if [ "$1" = 0 ] && [ -d /etc/selinux/targeted/policy ]; then
    semodule --noreload --store targeted --priority 200 --remove topcluster || :
    selinuxenabled && load_policy || :
fi

%files -f %{trees}/lists/topcluster
/usr/share/zsh/site-functions/_topcluster
%files master -f %{trees}/lists/topcluster-master
%files slurm -f %{trees}/lists/topcluster-slurm
%files host -f %{trees}/lists/topcluster-host
