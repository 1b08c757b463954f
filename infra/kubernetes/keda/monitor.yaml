apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: plait
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: { app.kubernetes.io/name: plait }
  podMetricsEndpoints:
    - { port: metrics, interval: 15s }
