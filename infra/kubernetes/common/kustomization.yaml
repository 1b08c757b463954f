# What the services and the upgrade job share. Name your image here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: plait-app
    newName: registry.example.com/plait-app
    newTag: "1"
labels:
  - pairs: { app.kubernetes.io/name: plait }
    includeSelectors: true
patches:
  - path: pod.yaml
    target: { kind: Deployment|Job }
