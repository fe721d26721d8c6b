groups:
  - name: pilotage
    rules:
      - alert: PilotageNoLeader
        expr: absent(pilotage_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No central leads, so no job starts or ends.

      - alert: PilotageCentralDown
        expr: up{job="pilotage"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The central at {{ $labels.instance }} does not answer."

      - alert: PilotageStoreDown
        expr: pilotage_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Central cannot write to its store.

      - alert: PilotageStoreSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(pilotage_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in ten takes over half a second.

      - alert: PilotageNoPilots
        expr: sum(pilotage_jobs{state="waiting"}) > 0 unless sum(pilotage_pilots) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait, and no pilot is connected.

      - alert: PilotageCoresIdle
        expr: >
          sum by (site, cause) (pilotage_idle_cores{cause!~"no_demand|closed"})
          / on (site) group_left sum by (site) (pilotage_offered_cores) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of {{ $labels.site }} is idle while jobs wait: {{ $labels.cause }}."

      - alert: PilotageSiteFailures
        expr: >
          sum(rate(pilotage_attempts_ended_total{fault=~"site|pilotage", reason!="evicted"}[15m]))
          / sum(rate(pilotage_attempts_ended_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of attempts fail through no fault of the job.

      - alert: PilotageWorkLost
        expr: >
          sum(rate(pilotage_preempted_core_seconds_total[1h]))
          / sum(rate(pilotage_core_seconds_total[1h])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of core time is lost to preemptions.

      - alert: PilotageQuarantine
        expr: sum(pilotage_pilots{state="quarantined"}) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A node is in quarantine, because jobs fail there that succeed elsewhere.
