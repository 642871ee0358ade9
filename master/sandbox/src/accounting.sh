# Runs `mariadb` or `slurmdbd` in the foreground, and sets it up at its first start.
set -eu
state=/var/lib/slurmdbd

case $1 in
mariadb)
    # Small, and it never waits for the disk: what it has written survives all but a power cut.
    # At its start it deletes the temporary tables that it finds, so it must not share /tmp.
    mkdir -p /run/mysqld
    set -- --no-defaults --user=root --datadir=$state/mariadb --tmpdir=/run/mysqld --debug-no-sync \
        --innodb-log-file-size=8M --innodb-buffer-pool-size=32M --innodb-use-native-aio=0 \
        --innodb-flush-method=nosync --innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=0 \
        --innodb-file-per-table=0 --innodb-stats-persistent=0 --aria-sync-log-dir=never
    if [ ! -e $state/installed ]; then
        rm -rf $state/mariadb
        mariadb-install-db "$@" --skip-test-db >/dev/null
        # slurmdbd would make its database, but with Debian 13's client library it then fails.
        mkdir $state/mariadb/slurm_acct_db
        touch $state/installed
    fi
    exec mariadbd "$@" --skip-networking --socket=/run/mysqld/mysqld.sock
    ;;
slurmdbd)
    (
        until sacctmgr show cluster >/dev/null 2>&1; do
            kill -0 $$
            sleep 0.1
        done
        if [ ! -e $state/filled ]; then
            # A start that was cut short has added some of these already.
            add() { said=$(sacctmgr -i add "$@" 2>&1) || echo "$said"; }
            add cluster sandbox
            add account general,physics
            add user alice Account=general,physics DefaultAccount=general
            add user bob,topcluster-build Account=general
            add qos topcluster UsageFactor=0
            add account topcluster QOS=topcluster DefaultQOS=topcluster
            sacctmgr -nP show association Account=topcluster | grep -q .
            touch $state/filled
        fi
        touch /run/slurmdbd-ready
    ) &
    exec slurmdbd -D
    ;;
esac
