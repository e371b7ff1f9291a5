# `promtool test rules`. Each case lists every alert that fires, so one that should not fails it too.
rule_files: [../deploy/chart/files/alerts.yaml]
tests:
  - name: a standby alone is no leader, and another program's leader does not count
    interval: 1m
    input_series:
      - {series: 'up{job="ccm-a", instance="1"}', values: 1x30}
      - {series: 'up{job="ccm-a", instance="2"}', values: 1x9 0x20}
      - {series: 'running_managed_controllers{job="ccm-a", instance="2"}', values: 1x9 stale}
      - {series: 'up{job="kube-controller-manager"}', values: 1x30}
      - {series: 'running_managed_controllers{job="kube-controller-manager"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 14m, expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'}
      - {eval_time: 16m, expr: *firing, exp_samples: [{labels: '{alertname="CcmNoLeader", job="ccm-a"}', value: 1}]}

  - name: no pod at all is no leader
    interval: 1m
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="CcmNoLeader"}', value: 1}]}

  - name: a Service fails, another mends, and a paused one is not failing
    interval: 1m
    input_series:
      - &up {series: 'up{job="ccm-a", instance="1"}', values: 1x300}
      - &leader {series: 'running_managed_controllers{job="ccm-a", instance="1"}', values: 1x300}
      - {series: 'ccm_service_ready{job="ccm-a", namespace="shop", service="bad"}', values: 0x30 1x270}
      - {series: 'ccm_service_ready{job="ccm-a", namespace="shop", service="slow"}', values: 0x10 1x290}
      - {series: 'ccm_service_ready{job="ccm-a", namespace="shop", service="held"}', values: 0x300}
      - {series: 'ccm_service_paused{job="ccm-a", namespace="shop", service="held"}', values: 1x300}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmServiceNotReady", job="ccm-a", namespace="shop", service="bad"}', value: 1}
      - {eval_time: 3h, expr: *firing}
      - eval_time: 245m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmServicePaused", job="ccm-a", namespace="shop", service="held"}', value: 1}
    alert_rule_test:
      - eval_time: 16m
        alertname: CcmServiceNotReady
        exp_alerts:
          - exp_labels: {job: ccm-a, namespace: shop, service: bad, severity: warning}
            exp_annotations:
              summary: The load balancer of shop/bad does not match its Service.
              description: "`kubectl describe service -n shop bad` says what to fix."

  - name: only the port with no healthy target alerts
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_hcloud_healthy_targets{job="ccm-a", namespace="shop", service="web", port="80"}', values: 0 0 1x10}
      - {series: 'ccm_hcloud_healthy_targets{job="ccm-a", namespace="shop", service="web", port="443"}', values: 0x12}
      - {series: 'ccm_openstack_port_down{job="ccm-a", namespace="shop", service="db", port="80"}', values: 1 1 0x10}
      - {series: 'ccm_openstack_port_down{job="ccm-a", namespace="shop", service="db", port="443"}', values: 1x12}
      - {series: 'ccm_service_healthy{job="ccm-a", namespace="shop", service="web"}', values: 0x12}
      - {series: 'ccm_service_healthy{job="ccm-a", namespace="shop", service="on-k3s"}', values: 0x12}
      - {series: 'ccm_service_healthy{job="ccm-a", namespace="shop", service="restarted"}', values: 0 0 1x10}
      - {series: 'ccm_node_load_balancer_port_down{job="ccm-a", name="front", port="80"}', values: 0x12}
      - {series: 'ccm_node_load_balancer_port_down{job="ccm-a", name="front", port="6443"}', values: 1x12}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmNoHealthyTarget", job="ccm-a", namespace="shop", service="web", port="443"}', value: 1}
          - {labels: '{alertname="CcmNoHealthyTarget", job="ccm-a", namespace="shop", service="db", port="443"}', value: 1}
          - {labels: '{alertname="CcmNoHealthyTarget", job="ccm-a", namespace="shop", service="on-k3s"}', value: 1}
          - {labels: '{alertname="CcmNodeLoadBalancerDown", job="ccm-a", name="front", port="6443"}', value: 1}

  - name: a degraded Service and a missed deletion alert after an hour, and what was kept on purpose never does
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_service_degraded{job="ccm-a", namespace="shop", service="full"}', values: 1x90}
      - {series: 'ccm_service_degraded{job="ccm-a", namespace="shop", service="web"}', values: 1x10 0x80}
      - {series: 'ccm_leftovers{job="ccm-a", kept="true"}', values: 3x90}
      - {series: 'ccm_leftovers{job="ccm-a", kept="false"}', values: 1x70 0x20}
    promql_expr_test:
      - {eval_time: 59m, expr: *firing}
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - &full {labels: '{alertname="CcmServiceDegraded", job="ccm-a", namespace="shop", service="full"}', value: 1}
          - {labels: '{alertname="CcmLeftovers", job="ccm-a"}', value: 1}
      - {eval_time: 80m, expr: *firing, exp_samples: [*full]}

  - name: Nodes that join one after another are not one that is stuck
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_node_uninitialized{job="ccm-a", node="first"}', values: 1x6 stale}
      - {series: 'ccm_node_uninitialized{job="ccm-a", node="stuck"}', values: _x5 1x20}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing}
      - eval_time: 17m
        expr: *firing
        exp_samples: [{labels: '{alertname="CcmNodeUninitialized", job="ccm-a", node="stuck"}', value: 1}]

  - name: a refusal every five minutes keeps alerting, until they end
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_failures_total{job="ccm-a", reason="CredentialsRefused"}', values: 0x4 1x4 2x4 3x4 4x30}
      - {series: 'ccm_failures_total{job="ccm-a", reason="InvalidAnnotation"}', values: 0+1x50}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 8m
        expr: *firing
        exp_samples: &refused [{labels: '{alertname="CcmCredentialsRefused", job="ccm-a"}', value: 1}]
      - {eval_time: 19m, expr: *firing, exp_samples: *refused}
      - {eval_time: 35m, expr: *firing}

  - name: the rate limit counts as the leader sees it, or as a cloud without headers refuses
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_hcloud_rate_limit{job="ccm-a", instance="1"}', values: 3600x60}
      - {series: 'ccm_hcloud_rate_limit_remaining{job="ccm-a", instance="1"}', values: 3000x20 500x40}
      - {series: 'ccm_hcloud_rate_limit{job="ccm-a", instance="2"}', values: 3600x60}
      - {series: 'ccm_hcloud_rate_limit_remaining{job="ccm-a", instance="2"}', values: 10x60}
      - {series: 'ccm_failures_total{job="ccm-b", reason="RateLimited"}', values: 0x20 1+1x40}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmRateLimitNearlySpent", job="ccm-a"}', value: 1}
          - {labels: '{alertname="CcmRateLimitNearlySpent", job="ccm-b"}', value: 1}

  - name: a rejected file alerts, of either daemon
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_hcloud_token_rejected{job="ccm-a"}', values: 0x15 1x15}
      - {series: 'ccm_config_accepted{job="ccm-b"}', values: 1x15 0x15}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 28m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmConfigurationRejected", job="ccm-a"}', value: 1}
          - {labels: '{alertname="CcmConfigurationRejected", job="ccm-b"}', value: 1}

  - name: reads that keep failing alert, and a short outage does not
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_resync_errors_total{job="ccm-a", controller="service"}', values: 0+1x40}
      - {series: 'ccm_resync_errors_total{job="ccm-b", controller="service"}', values: 0+1x5 5x35}
      - {series: 'ccm_watch_errors_total{job="ccm-a", resource="nodes"}', values: 0+2x40}
      - {series: 'ccm_watch_errors_total{job="ccm-a", resource="services"}', values: 0+2x5 10x35}
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmCloudUnreadable", job="ccm-a"}', value: 1}
          - {labels: '{alertname="CcmWatchFailing", job="ccm-a", resource="nodes"}', value: 1}

  - name: a Floating IP is at risk or keeps failing over, and one failover does not alert
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_hcloud_floating_ip_standbys{job="ccm-a", address="192.0.2.1"}', values: 0x70}
      - {series: 'ccm_hcloud_floating_ip_standbys{job="ccm-a", address="192.0.2.2"}', values: 0x20 1x50}
      - {series: 'ccm_hcloud_floating_ip_holder_answers{job="ccm-a", address="192.0.2.1"}', values: 1x63 0x1 1x5}
      - {series: 'ccm_hcloud_floating_ip_holder_answers{job="ccm-a", address="192.0.2.2"}', values: 1x50 0x20}
      - {series: 'ccm_hcloud_floating_ip_moves_total{job="ccm-a", cause="silent"}', values: 0+1x70}
      - {series: 'ccm_hcloud_floating_ip_moves_total{job="ccm-b", cause="silent"}', values: 0x55 9x15}
      - {series: 'ccm_hcloud_floating_ip_moves_total{job="ccm-b", cause="leaving"}', values: 0+1x70}
    promql_expr_test:
      - eval_time: 65m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="CcmFloatingIPWithoutStandby", job="ccm-a", address="192.0.2.1"}', value: 1}
          - {labels: '{alertname="CcmFloatingIPHolderSilent", job="ccm-a", address="192.0.2.2"}', value: 1}
          - {labels: '{alertname="CcmFloatingIPsKeepFailingOver", job="ccm-a"}', value: 1}

  - name: a node load balancer fails or stays paused
    interval: 1m
    input_series:
      - *up
      - *leader
      - {series: 'ccm_node_load_balancer_ready{job="ccm-a", name="api"}', values: 0x30 1x270}
      - {series: 'ccm_node_load_balancer_paused{job="ccm-a", name="api"}', values: 0x300}
      - {series: 'ccm_node_load_balancer_ready{job="ccm-a", name="edge"}', values: 0x300}
      - {series: 'ccm_node_load_balancer_paused{job="ccm-a", name="edge"}', values: 1x300}
    promql_expr_test:
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="CcmNodeLoadBalancerNotReady", job="ccm-a", name="api"}', value: 1}]
      - eval_time: 245m
        expr: *firing
        exp_samples: [{labels: '{alertname="CcmNodeLoadBalancerPaused", job="ccm-a", name="edge"}', value: 1}]
