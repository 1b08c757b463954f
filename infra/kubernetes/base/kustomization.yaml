# Needs the Secret `plait`, with PLAIT_LOG and PLAIT_BROKER. See docs/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plait
resources: [workers.yaml, console.yaml, budgets.yaml]
components: [../common]
configMapGenerator:
  - name: plait
    literals:
      - APP=/app/app.py
      - DRAIN=100s # above your longest tool, and below terminationGracePeriodSeconds
patches:
  - path: worker-pod.yaml
    target: { kind: Deployment, labelSelector: plait/worker=true }
