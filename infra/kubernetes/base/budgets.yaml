apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-router
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: router }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-wait
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: wait }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-model
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: model }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-tool
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: tool }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-retrieve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: retrieve }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-compute
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: compute }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plait-console
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: console }
