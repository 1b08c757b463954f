# docs/monitoring.md says what to do about each. Scrape the workers as the job `plait`.
# Every router exports the same gauges, hence `max`.
groups:
  - name: plait
    rules:
      - alert: PlaitNoRouter
        expr: absent(plait_router_lag_seconds{job="plait"})
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No router reports its metrics."

      - alert: PlaitRouterLag
        expr: max by (graph) (plait_router_lag_seconds) > 30
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Runs of {{ $labels.graph }} wait over 30 s for a router."

      - alert: PlaitQueueUnserved
        expr: >-
          max by (queue) (plait_backlog_steps) > 0
          unless max by (queue) (plait_queue_consumers) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.queue }} has steps and no consumer."

      - alert: PlaitBacklogOld
        expr: max by (queue) (plait_backlog_age_seconds) > 300
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Steps in {{ $labels.queue }} wait over 5 minutes for a worker."

      - alert: PlaitStepInDoubt
        expr: max by (graph) (plait_doubts) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A tool of {{ $labels.graph }} may or may not have acted."

      - alert: PlaitDeadLetters
        expr: max(plait_dead_letters) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The broker has set messages aside."

      - alert: PlaitRetriesHigh
        expr: >-
          sum by (graph, node) (rate(plait_retries_total[10m]))
          / sum by (graph, node) (rate(plait_attempts_total[10m])) > 0.2
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Over a fifth of the attempts of {{ $labels.graph }} {{ $labels.node }} are retries."

      - alert: PlaitRunsFailing
        expr: >-
          sum by (graph) (rate(plait_runs_ended_total{status="failed"}[10m]))
          / sum by (graph) (rate(plait_runs_ended_total[10m])) > 0.05
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "Over 5% of the runs of {{ $labels.graph }} fail."

      - alert: PlaitProcessDown
        expr: up{job="plait"} == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
