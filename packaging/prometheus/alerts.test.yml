# promtool test rules alerts.test.yml. Each alert is silent while all is well, and then fires.
rule_files: [alerts.yml]
tests:
  - name: PilotageNoLeader
    interval: 1m
    input_series:
      - series: 'pilotage_leader{instance="a"}'
        values: 1x9 0x9
      - series: 'pilotage_leader{instance="b"}'
        values: 0x19
    alert_rule_test:
      - {alertname: PilotageNoLeader, eval_time: 9m}
      - alertname: PilotageNoLeader
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No central leads, so no job starts or ends."

  - name: PilotageCentralDown
    interval: 1m
    input_series:
      - series: 'up{job="pilotage",instance="a"}'
        values: 1x9 0x9
    alert_rule_test:
      - {alertname: PilotageCentralDown, eval_time: 9m}
      - alertname: PilotageCentralDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: pilotage, instance: a}
            exp_annotations:
              summary: "The central at a does not answer."

  - name: PilotageStoreDown
    interval: 1m
    input_series:
      - series: 'pilotage_store_up'
        values: 1x9 0x9
    alert_rule_test:
      - {alertname: PilotageStoreDown, eval_time: 9m}
      - alertname: PilotageStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Central cannot write to its store."

  - name: PilotageStoreSlow
    interval: 1m
    input_series:
      - series: 'pilotage_commit_seconds_bucket{le="0.5"}'
        values: 0+10x19 190x19
      - series: 'pilotage_commit_seconds_bucket{le="1"}'
        values: 0+10x39
      - series: 'pilotage_commit_seconds_bucket{le="+Inf"}'
        values: 0+10x39
    alert_rule_test:
      - {alertname: PilotageStoreSlow, eval_time: 19m}
      - alertname: PilotageStoreSlow
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "One commit in ten takes over half a second."

  - name: PilotageNoPilots
    interval: 1m
    input_series:
      - series: 'pilotage_jobs{state="waiting"}'
        values: 5x39
      - series: 'pilotage_pilots{state="busy"}'
        values: 2x19 stale
    alert_rule_test:
      - {alertname: PilotageNoPilots, eval_time: 19m}
      - alertname: PilotageNoPilots
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Jobs wait, and no pilot is connected."

  - name: PilotageCoresIdle
    interval: 1m
    input_series:
      - series: 'pilotage_offered_cores{site="cern"}'
        values: 100x79
      - series: 'pilotage_idle_cores{site="cern",cause="no_demand"}'
        values: 50x79
      - series: 'pilotage_idle_cores{site="cern",cause="memory"}'
        values: 10x39 40x39
    alert_rule_test:
      - {alertname: PilotageCoresIdle, eval_time: 39m}
      - alertname: PilotageCoresIdle
        eval_time: 79m
        exp_alerts:
          - exp_labels: {severity: warning, site: cern, cause: memory}
            exp_annotations:
              summary: "Over a quarter of cern is idle while jobs wait: memory."

  - name: PilotageSiteFailures
    interval: 1m
    input_series:
      - series: 'pilotage_attempts_ended_total{reason="exit_code",fault="job"}'
        values: 0+10x79
      - series: 'pilotage_attempts_ended_total{reason="evicted",fault="site"}'
        values: 0+10x79
      - series: 'pilotage_attempts_ended_total{reason="lost",fault="site"}'
        values: 0x39 0+10x39
    alert_rule_test:
      - {alertname: PilotageSiteFailures, eval_time: 39m}
      - alertname: PilotageSiteFailures
        eval_time: 79m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Over a tenth of attempts fail through no fault of the job."

  - name: PilotageWorkLost
    interval: 1m
    input_series:
      - series: 'pilotage_core_seconds_total'
        values: 0+100x119
      - series: 'pilotage_preempted_core_seconds_total{reason="memory"}'
        values: 0+1x59 60+30x59
    alert_rule_test:
      - {alertname: PilotageWorkLost, eval_time: 59m}
      - alertname: PilotageWorkLost
        eval_time: 119m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Over 5% of core time is lost to preemptions."

  - name: PilotageQuarantine
    interval: 1m
    input_series:
      - series: 'pilotage_pilots{state="busy"}'
        values: 3x19
      - series: 'pilotage_pilots{state="quarantined"}'
        values: _x10 1x9
    alert_rule_test:
      - {alertname: PilotageQuarantine, eval_time: 9m}
      - alertname: PilotageQuarantine
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "A node is in quarantine, because jobs fail there that succeed elsewhere."
