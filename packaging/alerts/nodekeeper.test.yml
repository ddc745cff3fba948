# Run with `promtool test rules`. The clock starts at 0; a case with no exp_alerts expects none.
rule_files: [nodekeeper.rules.yml]

tests:
  - name: a restart is no alarm, and a long absence is
    interval: 1m
    input_series:
      - series: up{job="nodekeeper", instance="a"}
        values: 0x10 1x10 0x30
      - series: up{job="other", instance="a"}
        values: 0x60
    alert_rule_test:
      - eval_time: 30m
        alertname: NodekeeperDown
      - eval_time: 40m
        alertname: NodekeeperDown
        exp_alerts:
          - exp_labels: { job: nodekeeper, instance: a, severity: warning }
            exp_annotations:
              summary: nodekeeper does not answer, so nothing renews early or repairs files

  - name: a failed step alerts sooner than a degraded one
    interval: 1m
    input_series:
      - series: nodekeeper_step_state{instance="a", step="assets", state="failed"}
        values: 1x60
      - series: nodekeeper_step_state{instance="a", step="identity", state="failed"}
        values: 0x60
      - series: nodekeeper_step_state{instance="a", step="identity", state="degraded"}
        values: 1x60
    alert_rule_test:
      - eval_time: 4m
        alertname: NodekeeperStepFailed
      - eval_time: 6m
        alertname: NodekeeperStepFailed
        exp_alerts:
          - exp_labels: { instance: a, step: assets, state: failed, severity: critical }
            exp_annotations:
              summary: The assets step has failed; run nodekeeper doctor
      - eval_time: 29m
        alertname: NodekeeperStepDegraded
      - eval_time: 31m
        alertname: NodekeeperStepDegraded
        exp_alerts:
          - exp_labels: { instance: a, step: identity, state: degraded, severity: warning }
            exp_annotations:
              summary: The identity step is degraded; run nodekeeper doctor

  - name: a certificate due at 1h and ending at 3h is renewed on b but not on a
    interval: 1m
    input_series:
      - series: nodekeeper_certificate_renewal_timestamp_seconds{instance="a"}
        values: 3600x200
      - series: nodekeeper_certificate_expiry_timestamp_seconds{instance="a", certificate="client"}
        values: 10800x200
      - series: nodekeeper_certificate_renewal_timestamp_seconds{instance="b"}
        values: 3600x61 14400x140
      - series: nodekeeper_certificate_expiry_timestamp_seconds{instance="b", certificate="client"}
        values: 10800x61 21600x140
    alert_rule_test:
      - eval_time: 70m
        alertname: NodekeeperRenewalOverdue
      - eval_time: 80m
        alertname: NodekeeperRenewalOverdue
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: Kubelet's client certificate is past its renewal time
      - eval_time: 149m
        alertname: NodekeeperClientCertificateExpiring
      - eval_time: 151m
        alertname: NodekeeperClientCertificateExpiring
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: Three quarters of the time for renewing kubelet's client certificate have gone
      - eval_time: 190m
        alertname: NodekeeperClientCertificateExpiring
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: Three quarters of the time for renewing kubelet's client certificate have gone

  - name: a CSR that nobody signs
    interval: 1m
    input_series:
      - series: nodekeeper_csr_pending_seconds{instance="a"}
        values: 0+60x20
    alert_rule_test:
      - eval_time: 9m
        alertname: NodekeeperCsrPending
      - eval_time: 11m
        alertname: NodekeeperCsrPending
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: A CSR has been out for over ten minutes; see kubectl get csr

  - name: a serving certificate with 7 days and a CA with 90 days left at 10m
    interval: 1m
    input_series:
      - series: nodekeeper_certificate_expiry_timestamp_seconds{instance="a", certificate="serving"}
        values: 605400x90
      - series: nodekeeper_certificate_expiry_timestamp_seconds{instance="a", certificate="ca"}
        values: 7776600x90
      - series: nodekeeper_certificate_expiry_timestamp_seconds{instance="b", certificate="ca"}
        values: 7776600x90
    alert_rule_test:
      - eval_time: 65m
        alertname: NodekeeperServingCertificateExpiring
      - eval_time: 75m
        alertname: NodekeeperServingCertificateExpiring
        exp_alerts:
          - exp_labels: { instance: a, certificate: serving, severity: warning }
            exp_annotations:
              summary: Kubelet's serving certificate ends within a week, and nodekeeper does not renew it
      - eval_time: 9m
        alertname: NodekeeperCaExpiring
      - eval_time: 11m
        alertname: NodekeeperCaExpiring
        exp_alerts:
          - exp_labels: { certificate: ca, severity: warning }
            exp_annotations:
              summary: The cluster's CA ends within 90 days

  - name: only a warning that calls for action alerts
    interval: 1m
    input_series:
      - series: nodekeeper_warning{instance="a", reason="asset-expiring"}
        values: 1x70
      - series: nodekeeper_warning{instance="a", reason="name-adopted"}
        values: 1x70
    alert_rule_test:
      - eval_time: 59m
        alertname: NodekeeperWarning
      - eval_time: 61m
        alertname: NodekeeperWarning
        exp_alerts:
          - exp_labels: { instance: a, reason: asset-expiring, severity: warning }
            exp_annotations:
              summary: nodekeeper warns of asset-expiring; see nodekeeper status

  - name: a control-plane node gets one alert, 14 days before its first certificate ends
    interval: 1m
    input_series:
      - series: nodekeeper_control_plane_expiry_timestamp_seconds{instance="a", certificate="apiserver", path="/a"}
        values: 1210200x30
      - series: nodekeeper_control_plane_expiry_timestamp_seconds{instance="a", certificate="etcd-peer", path="/b"}
        values: 1210260x30
    alert_rule_test:
      - eval_time: 9m
        alertname: NodekeeperControlPlaneExpiring
      - eval_time: 20m
        alertname: NodekeeperControlPlaneExpiring
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: A certificate of the control plane ends within 14 days; see nodekeeper certs

  - name: an approver that starts with its control plane is no alarm, and one that stays unwell is
    interval: 1m
    input_series:
      - series: nodekeeper_approver_healthy{instance="a"}
        values: 0x5 1x5 0x20
    alert_rule_test:
      - eval_time: 15m
        alertname: NodekeeperApproverUnhealthy
      - eval_time: 25m
        alertname: NodekeeperApproverUnhealthy
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: Nodes may be unable to join or recover; run nodekeeper-approver doctor

  - name: a hold that two approvers see is one alarm, across the replacement of its request
    interval: 1m
    input_series:
      - series: nodekeeper_approver_standing_holds{instance="a",kind="client",reason="provider-id-mismatch"}
        values: 1x9 stale 1x10
      - series: nodekeeper_approver_standing_holds{instance="b",kind="client",reason="provider-id-mismatch"}
        values: 1x9 stale 1x10
    alert_rule_test:
      - eval_time: 10m
        alertname: NodekeeperRequestHeld
      - eval_time: 18m
        alertname: NodekeeperRequestHeld
        exp_alerts:
          - exp_labels: { kind: client, reason: provider-id-mismatch, severity: warning }
            exp_annotations:
              summary: A node's request is held with provider-id-mismatch; run nodekeeper-approver doctor

  - name: a refusal that lasts alerts, as a step or a warning, and one during a publication does not
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="control-plane", reason="shared-pki-refused"}
        values: 1x5 stale
      - series: nodekeeper_warning{instance="a", reason="shared-pki-refused"}
        values: _x6 1x20
      - series: nodekeeper_step_reason{instance="b", step="control-plane", reason="shared-pki-refused"}
        values: 1x3 stale
    alert_rule_test:
      - eval_time: 9m
        alertname: NodekeeperRotationRefused
      - eval_time: 11m
        alertname: NodekeeperRotationRefused
        exp_alerts:
          - exp_labels: { instance: a, reason: shared-pki-refused, severity: warning }
            exp_annotations:
              summary: What is published in shared_pki is refused; run nodekeeper doctor

  - name: a rotation may wait for a while, but not for an hour
    interval: 1m
    input_series:
      - series: nodekeeper_warning{instance="a", reason="ca-rotation-waiting"}
        values: 1x70
      - series: nodekeeper_step_reason{instance="b", step="control-plane", reason="ca-rotation-waiting"}
        values: 1x40 stale
    alert_rule_test:
      - eval_time: 59m
        alertname: NodekeeperRotationWaiting
      - eval_time: 61m
        alertname: NodekeeperRotationWaiting
        exp_alerts:
          - exp_labels: { instance: a, reason: ca-rotation-waiting, severity: warning }
            exp_annotations:
              summary: The rotation of the CA has waited for an hour; see nodekeeper nodes

  - name: a turn that comes after a dead holder's has lapsed is no alarm
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="control-plane", reason="control-plane-waiting-for-turn"}
        values: 1x40
      - series: nodekeeper_step_reason{instance="b", step="node", reason="control-plane-waiting-for-turn"}
        values: 1x10 stale
    alert_rule_test:
      - eval_time: 29m
        alertname: NodekeeperWaitingForTurn
      - eval_time: 31m
        alertname: NodekeeperWaitingForTurn
        exp_alerts:
          - exp_labels: { instance: a, reason: control-plane-waiting-for-turn, severity: warning }
            exp_annotations:
              summary: This control-plane node has waited 30 minutes for its turn; see nodekeeper status

  - name: a join is stuck whatever its symptoms, unless it ends or is in a warm pool
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="node", reason="kubeadm-running"}
        values: 1x9 stale
      - series: nodekeeper_step_reason{instance="a", step="node", reason="kubeadm-failed"}
        values: _x10 1x20
      - series: nodekeeper_step_reason{instance="b", step="node", reason="not-joined"}
        values: 1x10 stale
      - series: nodekeeper_step_reason{instance="c", step="node", reason="waiting-for-service"}
        values: 1x30
      - series: nodekeeper_step_reason{instance="d", step="control-plane", reason="control-plane-waiting-for-turn"}
        values: 1x30
    alert_rule_test:
      - eval_time: 19m
        alertname: NodekeeperJoinStuck
      - eval_time: 21m
        alertname: NodekeeperJoinStuck
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: This node has tried to join for 20 minutes; run nodekeeper doctor

  - name: a control-plane node that stays down alerts whatever the symptom, and one that restarts does not
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="node", reason="etcd-member-down"}
        values: 1x2 stale
      - series: nodekeeper_step_reason{instance="a", step="node", reason="etcd-member-removed"}
        values: _x3 1x10
      - series: nodekeeper_step_reason{instance="b", step="node", reason="api-server-down"}
        values: 1x2 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: NodekeeperControlPlaneNodeDown
      - eval_time: 6m
        alertname: NodekeeperControlPlaneNodeDown
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: This control-plane node does not serve its cluster; run nodekeeper doctor

  - name: a dead member or a lost quorum alerts across attempts, and a member that is removed does not
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="node", reason="etcd-member-in-the-way"}
        values: 1x6 stale _ 1x20
      - series: nodekeeper_step_reason{instance="b", step="node", reason="etcd-no-quorum"}
        values: 1x30
      - series: nodekeeper_step_reason{instance="c", step="node", reason="etcd-member-in-the-way"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 14m
        alertname: NodekeeperEtcdBlocksJoin
      - eval_time: 16m
        alertname: NodekeeperEtcdBlocksJoin
        exp_alerts:
          - exp_labels: { instance: a, reason: etcd-member-in-the-way, severity: critical }
            exp_annotations:
              summary: No control-plane node can join because of etcd-member-in-the-way; run nodekeeper doctor
          - exp_labels: { instance: b, reason: etcd-no-quorum, severity: critical }
            exp_annotations:
              summary: No control-plane node can join because of etcd-no-quorum; run nodekeeper doctor

  - name: a lock whose holder founds the cluster is no alarm, and one that is left behind is
    interval: 1m
    input_series:
      - series: nodekeeper_step_reason{instance="a", step="node", reason="init-lock-taken"}
        values: 1x30
      - series: nodekeeper_step_reason{instance="b", step="node", reason="init-lock-taken"}
        values: 1x5 stale
      - series: nodekeeper_step_reason{instance="c", step="node", reason="init-abandoned"}
        values: 1x30
    alert_rule_test:
      - eval_time: 14m
        alertname: NodekeeperInitLockStuck
      - eval_time: 16m
        alertname: NodekeeperInitLockStuck
        exp_alerts:
          - exp_labels: { instance: a, reason: init-lock-taken, severity: critical }
            exp_annotations:
              summary: The init lock is taken, and no cluster answers; run nodekeeper doctor
          - exp_labels: { instance: c, reason: init-abandoned, severity: critical }
            exp_annotations:
              summary: The init lock is taken, and no cluster answers; run nodekeeper doctor

  - name: the query in prometheus.yml gives the days left of every kind of certificate in one cluster
    interval: 1m
    input_series:
      - series: nodekeeper_certificate_expiry_timestamp_seconds{cluster="prod", instance="a", certificate="client"}
        values: 259200
      - series: nodekeeper_control_plane_expiry_timestamp_seconds{cluster="prod", instance="a", certificate="apiserver", path="/a"}
        values: 172800
      - series: nodekeeper_asset_expiry_timestamp_seconds{cluster="prod", instance="b", asset="tls", path="/b"}
        values: 86400
      - series: nodekeeper_certificate_renewal_timestamp_seconds{cluster="prod", instance="a"}
        values: 1
      - series: nodekeeper_certificate_expiry_timestamp_seconds{cluster="test", instance="c", certificate="client"}
        values: 1
    promql_expr_test:
      - expr: sort((bottomk(10, {__name__=~"nodekeeper_.+_expiry_timestamp_seconds", cluster="prod"}) - time()) / 86400)
        eval_time: 0m
        exp_samples:
          - { labels: '{cluster="prod", instance="b", asset="tls", path="/b"}', value: 1 }
          - { labels: '{cluster="prod", instance="a", certificate="apiserver", path="/a"}', value: 2 }
          - { labels: '{cluster="prod", instance="a", certificate="client"}', value: 3 }
