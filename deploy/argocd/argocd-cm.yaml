# A patch for Argo CD's ConfigMap, for `kubectl patch` or kustomize.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.Service: |
    local status = obj.status or {}
    local ingress = (status.loadBalancer or {}).ingress or {}
    local lacksAddress = (obj.spec or {}).type == "LoadBalancer" and #ingress == 0
    local byReason = {
      Updating = "Progressing",
      Deleting = "Progressing",
      DependencyNotReady = "Progressing",
      Paused = "Suspended",
    }

    -- This script replaces the built-in check, so it starts from that check's verdict.
    local health = { status = lacksAddress and "Progressing" or "Healthy" }
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "trimtab.dev/Ready" then
        health.message = condition.message
        if condition.status ~= "True" then
          health.status = byReason[condition.reason] or "Degraded"
        end
      end
    end
    return health
