# For `promtool test rules`. Each instance is one case, and the alerts of all others must stay silent.
rule_files: [../../../packaging/alerts.yml]
tests:
  - name: A site is down only when none of its masters answers
    interval: 1m
    input_series:
      - { series: 'up{job="topcluster", instance="first"}', values: 1 0x20 }
      - { series: 'up{job="topcluster", instance="standby"}', values: 0 0 1x8 0x10 }
      - { series: 'up{job="node", instance="other"}', values: 0x21 }
    alert_rule_test:
      - { eval_time: 12m, alertname: TopClusterMasterDown }
      - { eval_time: 20m, alertname: TopClusterNotScraped }
      - eval_time: 15m
        alertname: TopClusterMasterDown
        exp_alerts:
          - exp_labels: { job: topcluster, severity: critical }
            exp_annotations:
              summary: No master answers
              description: >-
                Running jobs carry on, but none is accepted or started. If `/healthz` answers, Prometheus's
                token has expired. If not, read the master's log.

  - name: A scrape job of another name is noticed
    interval: 1m
    input_series:
      - { series: 'up{job="cluster"}', values: 1x20 }
    promql_expr_test:
      - expr: &firing count by (alertname, severity, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="TopClusterNotScraped", severity="warning"}', value: 1 }

  - name: The master and the scheduler
    interval: 1m
    input_series:
      - &scraped { series: 'up{job="topcluster"}', values: 1x600 }
      - { series: 'topcluster_start_timestamp_seconds{instance="upgraded"}', values: 1x9 600x10 }
      - { series: 'topcluster_start_timestamp_seconds{instance="crashing"}', values: 1x9 600+60x10 }
      - { series: 'topcluster_scheduler_seen_timestamp_seconds{instance="well"}', values: 0+60x20 }
      - { series: 'topcluster_scheduler_seen_timestamp_seconds{instance="restarted"}', values: 0+60x18 0 0 }
      - { series: 'topcluster_scheduler_seen_timestamp_seconds{instance="silent"}', values: 0+60x5 300x14 }
      - { series: 'topcluster_longest_release_seconds{instance="well"}', values: 0+60x20 }
      - { series: 'topcluster_longest_release_seconds{instance="stuck"}', values: 3000+60x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="TopClusterMasterRestarting", severity="critical", instance="crashing"}', value: 1 }
          - { labels: '{alertname="TopClusterSchedulerSilent", severity="critical", instance="silent"}', value: 1 }
          - { labels: '{alertname="TopClusterReleaseStuck", severity="warning", instance="stuck"}', value: 1 }

  - name: The disk
    interval: 1m
    input_series:
      - *scraped
      - { series: 'topcluster_disk_free_bytes{instance="slow"}', values: 1e11-1e6x480 }
      - { series: 'topcluster_disk_free_bytes{instance="one upload"}', values: 1e11x299 2e10x180 }
      - { series: 'topcluster_disk_free_bytes{instance="filling"}', values: 1e11-1e8x480 }
      - { series: 'topcluster_disk_free_bytes{instance="full"}', values: 1e8x480 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8h
        exp_samples:
          - { labels: '{alertname="TopClusterDiskFilling", severity="warning", instance="filling"}', value: 1 }
          - { labels: '{alertname="TopClusterDiskFull", severity="critical", instance="full"}', value: 1 }

  - name: Hosts
    interval: 1m
    input_series:
      - *scraped
      - { series: 'topcluster_hosts{instance="one of three", state="up"}', values: 2x40 }
      - { series: 'topcluster_hosts{instance="one of three", state="down"}', values: 1x40 }
      - { series: 'topcluster_lost_hosts{instance="one of three"}', values: 1x40 }
      - { series: 'topcluster_hosts{instance="a rack", state="up"}', values: 60x40 }
      - { series: 'topcluster_hosts{instance="a rack", state="down"}', values: 0x19 20x20 }
      - { series: 'topcluster_lost_hosts{instance="a rack"}', values: 0x19 20x20 }
      - { series: 'topcluster_hosts{instance="a rack", state="unlisted"}', values: 400x40 }
      - { series: 'topcluster_hosts{instance="asleep", state="up"}', values: 0x40 }
      - { series: 'topcluster_hosts{instance="asleep", state="asleep"}', values: 8x40 }
      - { series: 'topcluster_ready_jobs{instance="asleep"}', values: 5x40 }
      - { series: 'topcluster_hosts{instance="drained", state="up"}', values: 0x40 }
      - { series: 'topcluster_hosts{instance="drained", state="drained"}', values: 8x40 }
      - { series: 'topcluster_ready_jobs{instance="drained"}', values: 5x40 }
      - { series: 'topcluster_paused{instance="drained"}', values: 0x40 }
      - { series: 'topcluster_hosts{instance="idle", state="up"}', values: 0x40 }
      - { series: 'topcluster_ready_jobs{instance="idle"}', values: 0x40 }
      - { series: 'topcluster_hosts{instance="maintenance", state="up"}', values: 0x40 }
      - { series: 'topcluster_hosts{instance="maintenance", state="down"}', values: 0x19 8x20 }
      - { series: 'topcluster_lost_hosts{instance="maintenance"}', values: 0x19 8x20 }
      - { series: 'topcluster_ready_jobs{instance="maintenance"}', values: 5x40 }
      - { series: 'topcluster_paused{instance="maintenance"}', values: 1x40 }
      - { series: 'topcluster_failing_hosts{instance="well"}', values: 0x40 }
      - { series: 'topcluster_failing_hosts{instance="failing"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="TopClusterHostDown", severity="warning", instance="one of three"}', value: 1 }
          - { labels: '{alertname="TopClusterManyHostsDown", severity="critical", instance="a rack"}', value: 1 }
          - { labels: '{alertname="TopClusterNoHostForJobs", severity="critical", instance="drained"}', value: 1 }
          - { labels: '{alertname="TopClusterHostFailing", severity="warning", instance="failing"}', value: 1 }

  - name: Jobs
    interval: 1m
    input_series:
      - *scraped
      - { series: 'topcluster_requeues_total{instance="busy"}', values: 0+1x300 }
      - { series: 'topcluster_jobs_ended_total{instance="busy", state="failed"}', values: 0+100x300 }
      - { series: 'topcluster_requeues_total{instance="quiet"}', values: 0x269 2x30 }
      - { series: 'topcluster_jobs_ended_total{instance="quiet", state="completed"}', values: 0x269 1x30 }
      - { series: 'topcluster_requeues_total{instance="faulty"}', values: 0+1x300 }
      - { series: 'topcluster_jobs_ended_total{instance="faulty", state="completed"}', values: 0+2x300 }
      - { series: 'topcluster_paused{instance="forgotten"}', values: 1x300 }
      - { series: 'topcluster_ready_jobs{instance="forgotten"}', values: 3x300 }
      - { series: 'topcluster_paused{instance="empty"}', values: 1x300 }
      - { series: 'topcluster_ready_jobs{instance="empty"}', values: 0x300 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="TopClusterJobsCutShort", severity="warning", instance="faulty"}', value: 1 }
          - { labels: '{alertname="TopClusterLeftPaused", severity="warning", instance="forgotten"}', value: 1 }

  - name: The standby and the certificate
    interval: 1m
    input_series:
      - *scraped
      - { series: 'topcluster_standby_seen_timestamp_seconds{instance="present"}', values: 0+60x40 }
      - { series: 'topcluster_standby_seen_timestamp_seconds{instance="gone"}', values: 600x40 }
      - { series: 'topcluster_certificate_expiry_timestamp_seconds{instance="a month"}', values: 2592000x40 }
      - { series: 'topcluster_certificate_expiry_timestamp_seconds{instance="a week"}', values: 604800x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="TopClusterNoStandby", severity="warning", instance="gone"}', value: 1 }
          - { labels: '{alertname="TopClusterCertificateExpiring", severity="warning", instance="a week"}', value: 1 }
