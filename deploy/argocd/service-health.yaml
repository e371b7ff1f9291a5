# A merge patch for Argo CD's ConfigMap argocd-cm. It replaces the built-in check of every Service.
data:
  resource.customizations.health.Service: |
    if obj.spec.type ~= "LoadBalancer" then
      return {status = "Healthy"}
    end

    -- These pass by themselves. Any other reason needs a person.
    local passing = {
      Reconciling = true, CertificatePending = true, PodsNotReady = true, NoLocalEndpoints = true, OvnPending = true,
      CloudUnavailable = true, RateLimited = true, KubernetesUnavailable = true, KubernetesConflict = true,
    }
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "LoadBalancerReady" then
        local health = "Degraded"
        if condition.status == "True" then
          health = "Healthy"
        elseif condition.reason == "Paused" then
          health = "Suspended"
        elseif passing[condition.reason] then
          health = "Progressing"
        end
        return {status = health, message = condition.message}
      end
    end

    -- Another controller's Service, or one that has not been looked at yet.
    local ingress = (status.loadBalancer or {}).ingress or {}
    if #ingress > 0 then
      return {status = "Healthy"}
    end
    return {status = "Progressing", message = "waiting for an address"}
