# Pods = (scheduled + claimed steps) / threshold, where the threshold is the worker's --concurrency.
# The broker's queue depth would not do: it reads zero while long tools run, and a deep backlog
# stays in the log.
#
# Routers export both numbers, so a role can start from zero pods. Each router exports the same
# ones, hence `max`. When no router reports, the query is empty, which KEDA takes as an error and
# not as zero.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: plait-model
spec:
  scaleTargetRef: { name: plait-model }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "64"
        ignoreNullValues: "false"
        query: >-
          ((sum(max by (queue) (plait_backlog_steps{job="plait", role="model"})) or vector(0))
          + (sum(max by (queue) (plait_claimed_steps{job="plait", role="model"})) or vector(0)))
          and on () count(plait_router_lag_seconds{job="plait"})
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: plait-tool
spec:
  scaleTargetRef: { name: plait-tool }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "10"
        ignoreNullValues: "false"
        query: >-
          ((sum(max by (queue) (plait_backlog_steps{job="plait", role="tool"})) or vector(0))
          + (sum(max by (queue) (plait_claimed_steps{job="plait", role="tool"})) or vector(0)))
          and on () count(plait_router_lag_seconds{job="plait"})
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: plait-retrieve
spec:
  scaleTargetRef: { name: plait-retrieve }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "16"
        ignoreNullValues: "false"
        query: >-
          ((sum(max by (queue) (plait_backlog_steps{job="plait", role="retrieve"})) or vector(0))
          + (sum(max by (queue) (plait_claimed_steps{job="plait", role="retrieve"})) or vector(0)))
          and on () count(plait_router_lag_seconds{job="plait"})
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: plait-compute
spec:
  scaleTargetRef: { name: plait-compute }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "2"
        ignoreNullValues: "false"
        query: >-
          ((sum(max by (queue) (plait_backlog_steps{job="plait", role="compute"})) or vector(0))
          + (sum(max by (queue) (plait_claimed_steps{job="plait", role="compute"})) or vector(0)))
          and on () count(plait_router_lag_seconds{job="plait"})
