# One Deployment for each role. worker-pod.yaml has what they share.
# Each also routes, so that an outcome and the decision after it need no hop between processes.
# Those without `replicas` leave the number to `kubectl scale` or to KEDA.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-router
  labels: { plait/worker: "true" }
spec:
  # Routers also export the backlog that scaling reads, so some must always run.
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: router }
  template:
    metadata:
      labels: { app.kubernetes.io/component: router }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-wait
  labels: { plait/worker: "true" }
spec:
  # It fires deadlines, which are no backlog until they pass: never scale it to zero.
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: wait }
  template:
    metadata:
      labels: { app.kubernetes.io/component: wait }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router, --role=wait]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-model
  labels: { plait/worker: "true" }
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: model }
  template:
    metadata:
      labels: { app.kubernetes.io/component: model }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router, --role=model, --concurrency=64]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-tool
  labels: { plait/worker: "true" }
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: tool }
  template:
    metadata:
      labels: { app.kubernetes.io/component: tool }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router, --role=tool, --concurrency=10]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-retrieve
  labels: { plait/worker: "true" }
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: retrieve }
  template:
    metadata:
      labels: { app.kubernetes.io/component: retrieve }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router, --role=retrieve, --concurrency=16]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-compute
  labels: { plait/worker: "true" }
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: compute }
  template:
    metadata:
      labels: { app.kubernetes.io/component: compute }
    spec:
      containers:
        - name: plait
          args: [worker, $(APP), --drain=$(DRAIN), --role=router, --role=compute, --concurrency=2]
