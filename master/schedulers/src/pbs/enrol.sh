umask 022
PATH=/usr/sbin:/usr/bin:/sbin:/bin
. ./pbs.conf
if [ ! -e "$PBS_EXEC/sbin/pbs_mom" ]; then
    echo "this image has no MoM: build it with 'topcluster image build --pbs PREFIX'"
    exit 1
fi
install -m 644 pbs.conf /etc/pbs.conf

mkdir -p home/aux home/mom_logs
mkdir -m 700 home/checkpoint
mkdir -m 751 home/mom_priv home/mom_priv/jobs
mkdir -m 750 home/mom_priv/config.d home/mom_priv/hooks home/mom_priv/hooks/tmp
mkdir -m 1777 home/spool home/undelivered
echo PATH=/bin:/usr/bin >home/pbs_environment
cat mom.conf >home/mom_priv/config
"$PBS_EXEC/sbin/pbs_mom"
