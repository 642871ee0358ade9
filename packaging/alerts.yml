# Prometheus alert rules for TopCluster. Name this file under `rule_files`, and give the job that
# scrapes a site's masters a name that begins with `topcluster`.
#
# A `critical` alert means that jobs are not being accepted or started, and is worth waking someone
# for. A `warning` can wait for the morning.
groups:
  - name: topcluster
    rules:
      - alert: TopClusterMasterDown
        expr: max by (job) (up{job=~"topcluster.*"}) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No master answers
          description: >-
            Running jobs carry on, but none is accepted or started. If `/healthz` answers, Prometheus's
            token has expired. If not, read the master's log.

      - alert: TopClusterNotScraped
        expr: absent(up{job=~"topcluster.*"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Prometheus scrapes no master
          description: No scrape job has a name that begins with `topcluster`, so an outage would go unseen.

      - alert: TopClusterMasterRestarting
        expr: changes(topcluster_start_timestamp_seconds[30m]) >= 4
        labels:
          severity: critical
        annotations:
          summary: The master has started {{ $value }} times in 30 minutes
          description: Its log says why it ends.

      - alert: TopClusterSchedulerSilent
        expr: time() - topcluster_scheduler_seen_timestamp_seconds > 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The scheduler does not answer the master
          description: No job can get hosts. Run `topcluster doctor` on the master's machine.

      - alert: TopClusterDiskFull
        expr: topcluster_disk_free_bytes < 256 * 2^20
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The master's disk has {{ $value | humanize1024 }}B left
          description: When that is gone, jobs are refused. Make room in `state_dir`, or shorten `jobs.keep`.

      # The last hour must agree, or one large upload would keep this firing for six.
      - alert: TopClusterDiskFilling
        expr: >-
          predict_linear(topcluster_disk_free_bytes[6h], 24 * 3600) < 0
          and predict_linear(topcluster_disk_free_bytes[1h], 24 * 3600) < 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The master's disk will be full within a day
          description: Make room in `state_dir`, or shorten `jobs.keep`.

      # Hosts that are asleep wake for a job. An admin who has paused starts knows that none is made.
      - alert: TopClusterNoHostForJobs
        expr: >-
          sum without (state) (topcluster_hosts{state=~"up|asleep"}) == 0
          and topcluster_ready_jobs > 0
          unless topcluster_paused == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Jobs wait, and no host is up
          description: "`topcluster nodes` gives each host's state and the reason."

      - alert: TopClusterManyHostsDown
        expr: >-
          (topcluster_lost_hosts >= 2) /
          sum without (state) (topcluster_hosts{state!="unlisted"}) >= 0.25
          unless topcluster_paused == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the hosts are down"
          description: Their agents are not connected, or the scheduler has them as down. Look for a common cause, such as the network or the agents' credential.

      - alert: TopClusterHostDown
        expr: topcluster_lost_hosts > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Hosts that are down: {{ $value }}"
          description: "`topcluster nodes` names them. On each, run `/usr/libexec/topcluster/topcluster-host --config /etc/topcluster/host.toml --doctor`."

      - alert: TopClusterHostFailing
        expr: topcluster_failing_hosts > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Hosts on which jobs keep failing: {{ $value }}"
          description: "`topcluster nodes` says what is set aside there and why. Mend it, and run `topcluster nodes resume`."

      # Users' own failures are not counted, since nobody should be woken for a typo in a script.
      - alert: TopClusterJobsCutShort
        expr: >-
          increase(topcluster_requeues_total[1h]) >= 10
          and increase(topcluster_requeues_total[1h])
          > 0.25 * sum without (state) (increase(topcluster_jobs_ended_total[1h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Faults or pre-emption cut many jobs short
          description: "`topcluster explain` of a recent job says why each of its attempts was given up."

      - alert: TopClusterReleaseStuck
        expr: topcluster_longest_release_seconds > 3600
        labels:
          severity: warning
        annotations:
          summary: A job has been giving back its nodes for over an hour
          description: Its cores stay booked. In the list of jobs, its detail says that it is releasing them or being cancelled.

      - alert: TopClusterLeftPaused
        expr: topcluster_paused == 1 and topcluster_ready_jobs > 0
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: Jobs have waited for 4 hours while starts are paused
          description: If the maintenance is over, run `topcluster nodes unpause`.

      - alert: TopClusterNoStandby
        expr: time() - topcluster_standby_seen_timestamp_seconds > 900
        labels:
          severity: warning
        annotations:
          summary: No standby could take over from the master
          description: "`topcluster masters` says whether none is running, or what is wrong with it."

      - alert: TopClusterCertificateExpiring
        expr: topcluster_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels:
          severity: warning
        annotations:
          summary: The API's certificate expires within two weeks
          description: Replace `api.certificate` and `api.key`. The master needs no restart.
