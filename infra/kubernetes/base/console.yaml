apiVersion: apps/v1
kind: Deployment
metadata:
  name: plait-console
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/component: console }
  template:
    metadata:
      labels: { app.kubernetes.io/component: console }
    spec:
      containers:
        - name: plait
          args: [serve, --host=0.0.0.0, --port=8765]
          envFrom:
            - secretRef: { name: plait }
          ports:
            - { name: http, containerPort: 8765 }
          startupProbe:
            tcpSocket: { port: http }
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
---
# Inside the cluster only. Put your own ingress, with TLS, in front.
apiVersion: v1
kind: Service
metadata:
  name: plait-console
spec:
  selector: { app.kubernetes.io/component: console }
  ports:
    - { name: http, port: 8765, targetPort: http }
