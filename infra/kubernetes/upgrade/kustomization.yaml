# Apart from the services, because it must finish before they roll.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plait
resources: [job.yaml]
components: [../common]
