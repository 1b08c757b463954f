# The services, scaled by KEDA. Needs KEDA and the Prometheus Operator in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plait
resources: [../base, monitor.yaml, scalers.yaml]
patches:
  - target: { kind: ScaledObject }
    patch: |-
      apiVersion: keda.sh/v1alpha1
      kind: ScaledObject
      metadata:
        name: any
      spec:
        minReplicaCount: 0
        maxReplicaCount: 8 # each pod needs connections to PostgreSQL
        pollingInterval: 10
        cooldownPeriod: 300
