#cloud-config
# A kubeadm worker that joins, and recovers, by being this instance. Nothing here can make a machine a
# node by itself. The ticket is the one that the control plane has applied with the approver's manifests.
write_files:
  - path: /etc/nodekeeper/config.d/50-cluster.toml
    content: |
      # nodekeeper-join.service runs `kubeadm join`, and tries again until this instance has joined.
      # An instance in a warm pool waits until it goes into service.
      [kubeadm]
      join = "worker"
      wait_for_service = true

      # The cluster's ca.crt, the one shared file that the workers' role may read. Kubelet then follows a
      # renewal or a rotation of the CA.
      [assets.cluster-ca]
      source = "s3://prod-assets/pki/ca.crt"
      path = "/etc/kubernetes/cluster-ca.crt"
      refresh = "10m"

      [cluster]
      name = "prod"
      server = "https://api.prod.internal:6443"
      ca = "/etc/kubernetes/cluster-ca.crt"
      sync_ca = true

      # The cloud controller manager takes up only a kubelet that asks it to. Until it has, the Node is
      # tainted, and has just the address given here.
      [kubelet]
      cloud_provider = "external"
      node_ip = ["ipv4"]

      [certificate]
      # Kubelet's self-signed serving certificate lasts a year, and kubelet never renews it.
      renew_self_signed = true

      [certificate.instance_identity]
      ticket = "abcdef.0123456789abcdef"
