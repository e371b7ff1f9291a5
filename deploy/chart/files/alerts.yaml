# Prometheus reads this file as it is, for scrape jobs with `ccm-` in their name. The chart narrows it to its release.
groups:
  - name: ccm
    rules:
      - alert: CcmNoLeader
        expr: |
          (count by (job) (up{job=~".*ccm-.*"}) unless on (job) running_managed_controllers{job=~".*ccm-.*"})
          or absent(up{job=~".*ccm-.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} is at work, so new Nodes and Services wait.
          description: Run `kubectl describe` on its pods and read their log. A refused credential stops the start.

      - alert: CcmServiceNotReady
        expr: |
          max by (job, namespace, service) (ccm_service_ready{job=~".*ccm-.*"}) == 0
          unless on (job, namespace, service) ccm_service_paused{job=~".*ccm-.*"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The load balancer of {{ $labels.namespace }}/{{ $labels.service }} does not match its Service.
          description: "`kubectl describe service -n {{ $labels.namespace }} {{ $labels.service }}` says what to fix."

      - alert: CcmServicePaused
        expr: max by (job, namespace, service) (ccm_service_paused{job=~".*ccm-.*"}) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} is still paused, so its targets do not follow the Nodes."
          description: Remove its annotation `ccm.internal/paused`.

      - alert: CcmServiceDegraded
        expr: max by (job, namespace, service) (ccm_service_degraded{job=~".*ccm-.*"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} is served with less than it asks for."
          description: "`status --service {{ $labels.namespace }}/{{ $labels.service }}` says what is missing."

      - alert: CcmNoHealthyTarget
        # One for each port where the daemon has a metric for that, and otherwise one for the Service.
        expr: |
          (
            max by (job, namespace, service, port) (ccm_hcloud_healthy_targets{job=~".*ccm-.*"}) == 0
            or max by (job, namespace, service, port) (ccm_openstack_port_down{job=~".*ccm-.*"}) == 1
          )
          or on (job, namespace, service) max by (job, namespace, service) (ccm_service_healthy{job=~".*ccm-.*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No target passes the health check of {{ $labels.namespace }}/{{ $labels.service }}{{ with $labels.port }}, port {{ . }}{{ end }}.
          description: "`status --service {{ $labels.namespace }}/{{ $labels.service }}` gives the likely cause."

      - alert: CcmLeftovers
        expr: max by (job) (ccm_leftovers{job=~".*ccm-.*", kept="false"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The cloud holds objects of {{ $labels.job }} whose Services are gone, and may bill them.
          description: "`status` lists them. Delete them by hand if nothing needs them."

      - alert: CcmNodeUninitialized
        expr: max by (job, node) (ccm_node_uninitialized{job=~".*ccm-.*"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} still has the uninitialized taint, so it gets no pods.
          description: "`kubectl describe node {{ $labels.node }}` says why. Most often no server has its name."

      - alert: CcmCredentialsRefused
        # Retries are up to five minutes apart.
        expr: sum by (job) (increase(ccm_failures_total{job=~".*ccm-.*", reason="CredentialsRefused"}[10m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The cloud refuses the credential of {{ $labels.job }}.
          description: Put a valid one into its Secret. If it is passed as a variable, restart the pods.

      - alert: CcmConfigurationRejected
        expr: |
          max by (job) (ccm_hcloud_token_rejected{job=~".*ccm-.*"}) == 1
          or min by (job) (ccm_config_accepted{job=~".*ccm-.*"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has rejected a changed file, and goes on with the old one."
          description: Its log says why. Fix the Secret before the daemon next restarts.

      - alert: CcmRateLimitNearlySpent
        # A standby still shows what was left when it started.
        expr: |
          count by (job) (
            ccm_hcloud_rate_limit_remaining{job=~".*ccm-.*"} / ccm_hcloud_rate_limit{job=~".*ccm-.*"} < 0.2
            and on (job, instance) running_managed_controllers{job=~".*ccm-.*"}
            or increase(ccm_failures_total{job=~".*ccm-.*", reason="RateLimited"}[10m]) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud's rate limit is nearly spent, so {{ $labels.job }} is slow and repairs no drift.
          description: The dashboard shows our share. Look for another client in the project, such as a CSI driver or Terraform.

      - alert: CcmCloudUnreadable
        expr: sum by (job) (increase(ccm_resync_errors_total{job=~".*ccm-.*"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps failing to compare the cloud with the cluster."
          description: Its log has the cloud's answer. Check the cloud's status, and the way there from the pod.

      - alert: CcmWatchFailing
        expr: sum by (job, resource) (increase(ccm_watch_errors_total{job=~".*ccm-.*"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot watch {{ $labels.resource }}, so it misses their changes."
          description: Its log has Kubernetes' answer. Check its RBAC and the API server.

      - alert: CcmFloatingIPWithoutStandby
        expr: max by (job, namespace, service, address) (ccm_hcloud_floating_ip_standbys{job=~".*ccm-.*"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No other Node could take over {{ $labels.address }}, the Floating IP of {{ $labels.namespace }}/{{ $labels.service }}.
          description: It needs a second Ready Node in its network zone, with a ready agent and, under policy Local, a pod.

      - alert: CcmFloatingIPHolderSilent
        expr: max by (job, namespace, service, address) (ccm_hcloud_floating_ip_holder_answers{job=~".*ccm-.*"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Node that holds {{ $labels.address }} does not answer probes, and the address has not moved.
          description: "`kubectl describe service {{ $labels.service }} -n {{ $labels.namespace }}` says whether a firewall or a candidate is lacking."

      - alert: CcmFloatingIPsKeepFailingOver
        # One Node that dies moves all its addresses at once, so this must last longer than the window.
        expr: sum by (job) (increase(ccm_hcloud_floating_ip_moves_total{job=~".*ccm-.*", cause=~"silent|not_ready"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps moving Floating IPs off failed Nodes, which cuts their connections."
          description: The Events `FloatingIPMoved` name the Nodes. Check their load and their network.

      - alert: CcmNodeLoadBalancerNotReady
        expr: |
          max by (job, name) (ccm_node_load_balancer_ready{job=~".*ccm-.*"}) == 0
          unless on (job, name) ccm_node_load_balancer_paused{job=~".*ccm-.*"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The load balancer {{ $labels.name }} does not match its section of cloud.conf.
          description: "`kubectl events --for service/kubernetes -n default` says what to fix."

      - alert: CcmNodeLoadBalancerDown
        expr: max by (job, name, port) (ccm_node_load_balancer_port_down{job=~".*ccm-.*"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No member passes the health monitor of the load balancer {{ $labels.name }}, port {{ $labels.port }}.
          description: Check that the API server or ingress runs on those Nodes, and that no security group blocks it.

      - alert: CcmNodeLoadBalancerPaused
        expr: max by (job, name) (ccm_node_load_balancer_paused{job=~".*ccm-.*"}) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: The load balancer {{ $labels.name }} is still paused, so its members do not follow the Nodes.
          description: Remove `paused` from its section of cloud.conf.
