#!/bin/sh
# A sandbox has no systemd. This has its supervisor do the same to TopCluster's two daemons.
set -eu

stop() {
    touch "$daemon.hold"
    [ ! -e "$daemon.pid" ] || kill "$(cat "$daemon.pid")"
    while [ -e "$daemon.pid" ]; do sleep 0.05; done
}

start() {
    rm -f "$daemon.hold"
    until [ -e "$daemon.pid" ]; do sleep 0.05; done
}

verb=$1 status=0
shift
for unit; do
    case $(hostname):${unit%.service} in
        front:topcluster-master) daemon=/run/sandbox/master ;;
        host*:topcluster-host) daemon=/run/sandbox/$(hostname)-agent ;;
        *) continue ;;
    esac
    case $verb in
        start | enable) start ;;
        stop | disable) stop ;;
        restart) stop && start ;;
        try-restart) [ -e "$daemon.hold" ] || { stop && start; } ;;
        reload) kill -HUP "$(cat "$daemon.pid")" ;;
        is-active | status) if [ -e "$daemon.pid" ]; then echo active; else echo inactive && status=3; fi ;;
        *) echo "systemctl: a sandbox cannot $verb" >&2 && status=1 ;;
    esac
done
exit $status
