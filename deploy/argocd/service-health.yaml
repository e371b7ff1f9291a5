# A merge patch for Argo CD's ConfigMap argocd-cm. It replaces the built-in check of every Service.
data:
  resource.customizations.health.Service: |
    if obj.spec.type ~= "LoadBalancer" then
      return {status = "Healthy"}
    end

    -- These pass by themselves. Any other reason needs a person.
    local passing = {
      Reconciling = true, CertificatePending = true, PodsNotReady = true, OvnPending = true,
      NoReadyEndpoint = true, NoLocalEndpoints = true,
      CloudUnavailable = true, RateLimited = true, KubernetesUnavailable = true, KubernetesConflict = true,
    }
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, healthy, degraded =
      conditions.LoadBalancerReady, conditions.LoadBalancerHealthy, conditions.LoadBalancerDegraded
    local function failing(condition)
      return {status = passing[condition.reason] and "Progressing" or "Degraded", message = condition.message}
    end

    if ready and ready.reason == "Paused" then
      return {status = "Suspended", message = ready.message}
    elseif ready and ready.status ~= "True" then
      return failing(ready)
    elseif ready and healthy and healthy.status == "False" then
      return failing(healthy)
    elseif ready and degraded then
      return failing(degraded)
    elseif ready then
      return {status = "Healthy", message = ready.message}
    end

    -- Another controller's Service, or one that has not been looked at yet.
    local ingress = (status.loadBalancer or {}).ingress or {}
    if #ingress > 0 then
      return {status = "Healthy"}
    end
    return {status = "Progressing", message = "waiting for an address"}
