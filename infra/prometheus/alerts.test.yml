# Each alert is silent before its time, and fires for the sick series only.
rule_files: [alerts.yml]
tests:
  - name: PlaitNoRouter
    interval: 1m
    input_series:
      - { series: 'plait_router_lag_seconds{job="plait", graph="refund"}', values: 0x5 stale }
    alert_rule_test:
      - { alertname: PlaitNoRouter, eval_time: 7m }
      - alertname: PlaitNoRouter
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: plait, severity: page }
            exp_annotations: { summary: "No router reports its metrics." }

  - name: PlaitRouterLag
    interval: 1m
    input_series:
      - { series: 'plait_router_lag_seconds{graph="refund"}', values: 1x4 45x10 }
    alert_rule_test:
      - { alertname: PlaitRouterLag, eval_time: 9m }
      - alertname: PlaitRouterLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: { graph: refund, severity: page }
            exp_annotations: { summary: "Runs of refund wait over 30 s for a router." }

  - name: PlaitQueueUnserved
    interval: 1m
    input_series:
      - { series: 'plait_backlog_steps{queue="refund.1.tool"}', values: 3x10 }
      - { series: 'plait_queue_consumers{queue="refund.1.tool"}', values: 0x10 }
      - { series: 'plait_backlog_steps{queue="served"}', values: 3x10 }
      - { series: 'plait_queue_consumers{queue="served"}', values: 1x10 }
      - { series: 'plait_backlog_steps{queue="idle"}', values: 0x10 }
      - { series: 'plait_queue_consumers{queue="idle"}', values: 0x10 }
    alert_rule_test:
      - { alertname: PlaitQueueUnserved, eval_time: 4m }
      - alertname: PlaitQueueUnserved
        eval_time: 5m
        exp_alerts:
          - exp_labels: { queue: refund.1.tool, severity: page }
            exp_annotations: { summary: "refund.1.tool has steps and no consumer." }

  - name: PlaitBacklogOld
    interval: 1m
    input_series:
      - { series: 'plait_backlog_age_seconds{queue="refund.1.tool"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: PlaitBacklogOld, eval_time: 10m }
      - alertname: PlaitBacklogOld
        eval_time: 11m
        exp_alerts:
          - exp_labels: { queue: refund.1.tool, severity: ticket }
            exp_annotations: { summary: "Steps in refund.1.tool wait over 5 minutes for a worker." }

  - name: PlaitStepInDoubt
    interval: 1m
    input_series:
      - { series: 'plait_doubts{graph="refund", instance="a"}', values: 1x10 }
      - { series: 'plait_doubts{graph="refund", instance="b"}', values: 1x10 }
      - { series: 'plait_doubts{graph="reconciled"}', values: 1 1 0x8 }
    alert_rule_test:
      - { alertname: PlaitStepInDoubt, eval_time: 4m }
      - alertname: PlaitStepInDoubt
        eval_time: 5m
        exp_alerts:
          - exp_labels: { graph: refund, severity: ticket }
            exp_annotations: { summary: "A tool of refund may or may not have acted." }

  - name: PlaitDeadLetters
    interval: 1m
    input_series:
      - { series: 'plait_dead_letters', values: 0 2x10 }
    alert_rule_test:
      - { alertname: PlaitDeadLetters, eval_time: 5m }
      - alertname: PlaitDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "The broker has set messages aside." }

  - name: PlaitRetriesHigh
    interval: 1m
    input_series:
      - { series: 'plait_retries_total{graph="refund", node="assess"}', values: 0+5x20 }
      - { series: 'plait_attempts_total{graph="refund", node="assess"}', values: 0+10x20 }
      - { series: 'plait_retries_total{graph="refund", node="pay"}', values: 0+1x20 }
      - { series: 'plait_attempts_total{graph="refund", node="pay"}', values: 0+10x20 }
    alert_rule_test:
      - { alertname: PlaitRetriesHigh, eval_time: 9m }
      - alertname: PlaitRetriesHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: { graph: refund, node: assess, severity: ticket }
            exp_annotations: { summary: "Over a fifth of the attempts of refund assess are retries." }

  - name: PlaitRunsFailing
    interval: 1m
    input_series:
      - { series: 'plait_runs_ended_total{graph="refund", status="failed"}', values: 0+1x20 }
      - { series: 'plait_runs_ended_total{graph="refund", status="completed"}', values: 0+9x20 }
      - { series: 'plait_runs_ended_total{graph="sound", status="failed"}', values: 0+1x20 }
      - { series: 'plait_runs_ended_total{graph="sound", status="completed"}', values: 0+99x20 }
    alert_rule_test:
      - { alertname: PlaitRunsFailing, eval_time: 9m }
      - alertname: PlaitRunsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { graph: refund, severity: page }
            exp_annotations: { summary: "Over 5% of the runs of refund fail." }

  # Each pod fails one run. Only the step up from zero shows it, and zeros alone are silent.
  - name: PlaitRunsFailing
    interval: 1m
    input_series:
      - { series: 'plait_runs_ended_total{graph="refund", status="failed", pod="a"}', values: 0 1x20 }
      - { series: 'plait_runs_ended_total{graph="refund", status="failed", pod="b"}', values: _x5 0 1x14 }
      - { series: 'plait_runs_ended_total{graph="idle", status="failed"}', values: 0x20 }
      - { series: 'plait_retries_total{graph="idle", node="pay"}', values: 0x20 }
      - { series: 'plait_attempts_total{graph="idle", node="pay"}', values: 0x20 }
    alert_rule_test:
      - { alertname: PlaitRetriesHigh, eval_time: 12m }
      - alertname: PlaitRunsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { graph: refund, severity: page }
            exp_annotations: { summary: "Over 5% of the runs of refund fail." }

  - name: PlaitProcessDown
    interval: 1m
    input_series:
      - { series: 'up{job="plait", instance="a"}', values: 0x10 }
      - { series: 'up{job="plait", instance="b"}', values: 1 0 1x8 }
    alert_rule_test:
      - { alertname: PlaitProcessDown, eval_time: 4m }
      - alertname: PlaitProcessDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: plait, instance: a, severity: ticket }
            exp_annotations: { summary: "a does not answer." }
