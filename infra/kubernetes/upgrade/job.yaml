apiVersion: batch/v1
kind: Job
metadata:
  name: plait-upgrade
spec:
  backoffLimit: 4
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: plait
          args: [db, upgrade]
          envFrom:
            - secretRef: { name: plait-owner } # the only user that may change the schema
