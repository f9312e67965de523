# The role for load balancers:
#   gcloud iam roles create trimtab --project=PROJECT --file=deploy/iam/gcp.yaml
title: trimtab
description: Passthrough load balancers for Kubernetes Services
stage: GA
includedPermissions:
  # The parts of a load balancer.
  - compute.addresses.create
  - compute.addresses.createInternal
  - compute.addresses.delete
  - compute.addresses.deleteInternal
  - compute.addresses.get
  - compute.addresses.list
  - compute.addresses.setLabels
  - compute.addresses.use
  - compute.addresses.useInternal
  - compute.forwardingRules.create
  - compute.forwardingRules.delete
  - compute.forwardingRules.get
  - compute.forwardingRules.list
  - compute.forwardingRules.setLabels
  - compute.forwardingRules.update
  - compute.regionBackendServices.create
  - compute.regionBackendServices.delete
  - compute.regionBackendServices.get
  - compute.regionBackendServices.list
  - compute.regionBackendServices.update
  - compute.regionBackendServices.use
  - compute.healthChecks.create
  - compute.healthChecks.delete
  - compute.healthChecks.get
  - compute.healthChecks.list
  - compute.healthChecks.update
  - compute.healthChecks.useReadOnly
  - compute.regionHealthChecks.create
  - compute.regionHealthChecks.delete
  - compute.regionHealthChecks.get
  - compute.regionHealthChecks.list
  - compute.regionHealthChecks.update
  - compute.regionHealthChecks.useReadOnly
  - compute.networkEndpointGroups.attachNetworkEndpoints
  - compute.networkEndpointGroups.create
  - compute.networkEndpointGroups.delete
  - compute.networkEndpointGroups.detachNetworkEndpoints
  - compute.networkEndpointGroups.get
  - compute.networkEndpointGroups.list
  - compute.networkEndpointGroups.use
  # Finding the Nodes' tags, and attaching their instances.
  - compute.instances.get
  - compute.instances.use
  # Waiting for writes.
  - compute.globalOperations.get
  - compute.regionOperations.get
  - compute.zoneOperations.get
  # Only for networking.gke.io/ip-collection-v6.
  - compute.publicDelegatedPrefixes.get
  - compute.publicDelegatedPrefixes.use
  # With Shared VPC, the rest and globalOperations.get belong in the host project.
  - compute.networks.get
  - compute.networks.use
  - compute.subnetworks.get
  - compute.subnetworks.list
  - compute.subnetworks.use
  - compute.firewalls.list
  # Leave these out with --manage-firewalls=false.
  - compute.firewalls.create
  - compute.firewalls.delete
  - compute.firewalls.get
  - compute.firewalls.update
  - compute.networks.updatePolicy
