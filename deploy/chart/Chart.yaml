apiVersion: v2
name: trimtab
description: Gives Kubernetes Services load balancers on Exoscale, GCP, AWS or a mock cloud
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [load-balancer, exoscale, gcp, aws]
annotations:
  licenses: Apache-2.0
