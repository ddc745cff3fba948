#cloud-config
# Every control-plane node of a kubeadm cluster: the first, the others, and their replacements. The Terraform
# example makes all that this names.
write_files:
  - path: /etc/nodekeeper/config.d/50-cluster.toml
    content: |
      # The one node that creates the lock runs `kubeadm init`. The others join, and first remove the etcd
      # member of an instance that is gone.
      [kubeadm]
      join = "control-plane"
      config = "/etc/kubernetes/kubeadm.yaml"
      init_lock = "s3://prod-assets/init-lock"
      replace_etcd_member = true

      [cluster]
      server = "https://api.prod.internal:6443"

      # Made beforehand: ca.crt, front-proxy-ca.crt, etcd/ca.crt and sa.pub, and each one's key, encrypted
      # with KMS, as ca.key.enc and so on.
      [assets.shared-pki]
      source = "s3://prod-assets/pki/"
      dir = "/etc/kubernetes/shared-pki"
      context = { cluster = "prod" }
      refresh = "10m"

      # kubeadm's own certificates last a year and its CAs ten, and nothing else renews them.
      [control_plane]
      shared_pki = "/etc/kubernetes/shared-pki"
      renew = true
      renew_ca = true

      # The API server here needs kubelet, so the way back from an expired certificate must not
      # need the API server.
      [certificate]
      ca_key = "/etc/kubernetes/pki/ca.key"

      # The cloud controller manager takes up only a kubelet that asks it to. Until it has, the Node is
      # tainted, and has just the address given here.
      [kubelet]
      cloud_provider = "external"
      node_ip = ["ipv4"]

      # For the AWS cloud controller manager, which reads /etc/kubernetes/cloud-config.
      [cloud_config.global]
      KubernetesClusterID = "prod"
  # Kubelets get their serving certificates from the cluster, and the API server verifies them.
  - path: /etc/kubernetes/kubeadm.yaml
    content: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: ClusterConfiguration
      clusterName: prod
      kubernetesVersion: v1.34.3
      controlPlaneEndpoint: api.prod.internal:6443
      networking: { podSubnet: "192.168.0.0/16" }
      apiServer:
        extraArgs:
          - { name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt }
          # Without it, a restart for a new CA takes so long that this Node's Lease lapses.
          - { name: shutdown-watch-termination-grace-period, value: 5s }
      ---
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      serverTLSBootstrap: true
  # For the nodekeeper-approver package. The control plane is listed for its serving certificates.
  - path: /etc/nodekeeper/approver.toml
    content: |
      cluster = "prod"
      delete_replaced_nodes = true

      [[nodes]]
      instance_profile = "arn:aws:iam::111122223333:instance-profile/prod-control-plane"
      vpc = "vpc-0123456789abcdef0"

      [[nodes]]
      instance_profile = "arn:aws:iam::111122223333:instance-profile/prod-worker"
      vpc = "vpc-0123456789abcdef0"
  # From `kubeadm token generate`. The workers' user-data has the same.
  - path: /etc/nodekeeper/ticket
    permissions: "0600"
    content: "abcdef.0123456789abcdef"
  - path: /etc/systemd/system/cluster-manifests.service
    content: |
      [Unit]
      Description=Apply this node's manifests, once the cluster is up
      StartLimitIntervalSec=0

      [Service]
      Environment=KUBECONFIG=/etc/kubernetes/admin.conf
      ExecStart=/bin/sh -ec 'until kubectl -n kube-public get configmap cluster-info >/dev/null 2>&1; do sleep 2; done; \
        nodekeeper-approver manifests --ticket-file /etc/nodekeeper/ticket | kubectl apply --server-side -f -; \
        systemctl disable --no-reload %n'
      Restart=on-failure
      RestartSec=10s

      [Install]
      WantedBy=multi-user.target
runcmd:
  - systemctl enable --now cluster-manifests.service
