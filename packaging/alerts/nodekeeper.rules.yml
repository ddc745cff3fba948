# Prometheus alert rules for nodekeeper, for a scrape job named "nodekeeper", as in prometheus.yml.
# On the node, `nodekeeper doctor` names the cause; runbook.md explains every reason.
groups:
  - name: nodekeeper
    rules:
      - alert: NodekeeperDown
        expr: up{job="nodekeeper"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: nodekeeper does not answer, so nothing renews early or repairs files

      # The reason is left out of these two: a change of symptom would restart the wait.
      - alert: NodekeeperStepFailed
        expr: nodekeeper_step_state{state="failed"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.step }} step has failed; run nodekeeper doctor

      - alert: NodekeeperStepDegraded
        expr: nodekeeper_step_state{state="degraded"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.step }} step is degraded; run nodekeeper doctor

      - alert: NodekeeperRenewalOverdue
        expr: time() > nodekeeper_certificate_renewal_timestamp_seconds
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Kubelet's client certificate is past its renewal time

      # Relative, so that it suits a certificate of an hour as well as one of a year.
      - alert: NodekeeperClientCertificateExpiring
        expr: |
          nodekeeper_certificate_expiry_timestamp_seconds{certificate="client"} - time()
            < ignoring (certificate)
          (nodekeeper_certificate_expiry_timestamp_seconds{certificate="client"}
            - ignoring (certificate) nodekeeper_certificate_renewal_timestamp_seconds) / 4
        labels: { severity: critical }
        annotations:
          summary: Three quarters of the time for renewing kubelet's client certificate have gone

      - alert: NodekeeperCsrPending
        expr: nodekeeper_csr_pending_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: A CSR has been out for over ten minutes; see kubectl get csr

      - alert: NodekeeperServingCertificateExpiring
        expr: nodekeeper_certificate_expiry_timestamp_seconds{certificate="serving"} - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Kubelet's serving certificate ends within a week, and nodekeeper does not renew it

      # One alert for the cluster, not one for each node.
      - alert: NodekeeperCaExpiring
        expr: min without (instance, node, pod) (nodekeeper_certificate_expiry_timestamp_seconds{certificate="ca"}) - time() < 90 * 86400
        labels: { severity: warning }
        annotations:
          summary: The cluster's CA ends within 90 days

      - alert: NodekeeperControlPlaneExpiring
        expr: min without (certificate, path) (nodekeeper_control_plane_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A certificate of the control plane ends within 14 days; see nodekeeper certs

      # A reason is a step's, or a warning while that step has something worse to say.
      - alert: NodekeeperRotationRefused
        expr: |
          max without (step) (nodekeeper_step_reason{reason="shared-pki-refused"}
            or nodekeeper_warning{reason="shared-pki-refused"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: What is published in shared_pki is refused; run nodekeeper doctor

      - alert: NodekeeperRotationWaiting
        expr: |
          max without (step) (nodekeeper_step_reason{reason="ca-rotation-waiting"}
            or nodekeeper_warning{reason="ca-rotation-waiting"})
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The rotation of the CA has waited for an hour; see nodekeeper nodes

      - alert: NodekeeperWaitingForTurn
        expr: |
          max without (step) (nodekeeper_step_reason{reason="control-plane-waiting-for-turn"}
            or nodekeeper_warning{reason="control-plane-waiting-for-turn"})
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: This control-plane node has waited 30 minutes for its turn; see nodekeeper status

      # The reason is left out, since it changes with each attempt. A warm pool has none of these.
      - alert: NodekeeperJoinStuck
        expr: |
          max without (step, reason) (max_over_time(nodekeeper_step_reason{step="node",
            reason=~"not-joined|join-not-running|waiting-for-cluster|init-.*|kubeadm-.*|etcd-.*|control-plane-waiting-for-turn"}[2m]))
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: This node has tried to join for 20 minutes; run nodekeeper doctor

      - alert: NodekeeperControlPlaneNodeDown
        expr: |
          max without (step, reason) (nodekeeper_step_reason{
            reason=~"api-server-down|etcd-member-down|etcd-member-removed|etcd-no-quorum|static-pod-missing|two-clusters"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: This control-plane node does not serve its cluster; run nodekeeper doctor

      # Between attempts the join may wait for its turn, and the range bridges that.
      - alert: NodekeeperEtcdBlocksJoin
        expr: |
          max without (step) (max_over_time(
            nodekeeper_step_reason{reason=~"etcd-member-in-the-way|etcd-no-quorum"}[5m]))
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: No control-plane node can join because of {{ $labels.reason }}; run nodekeeper doctor

      - alert: NodekeeperInitLockStuck
        expr: max without (step) (nodekeeper_step_reason{reason=~"init-lock-taken|init-abandoned"})
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The init lock is taken, and no cluster answers; run nodekeeper doctor

      - alert: NodekeeperApproverUnhealthy
        expr: nodekeeper_approver_healthy == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Nodes may be unable to join or recover; run nodekeeper-approver doctor

      # A node replaces its request every ten minutes, and the range bridges the gap.
      - alert: NodekeeperRequestHeld
        expr: max without (instance, node, pod) (max_over_time(nodekeeper_approver_standing_holds[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A node's request is held with {{ $labels.reason }}; run nodekeeper-approver doctor

      - alert: NodekeeperWarning
        expr: nodekeeper_warning{reason=~"asset-expiring|config-invalid|control-plane-.*|etcd-member-down|init-lock-unchecked|recovery-credential-invalid|ticket-too-powerful"} == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: nodekeeper warns of {{ $labels.reason }}; see nodekeeper status
