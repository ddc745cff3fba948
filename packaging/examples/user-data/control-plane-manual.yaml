#cloud-config
# The first control-plane node of a cluster whose CA keys are to stay on its nodes. For the others, keep the
# file and use the `kubeadm join --control-plane` command that this one prints. With control-plane.yaml,
# nodes join and are replaced by themselves.
write_files:
  - path: /etc/nodekeeper/config.d/50-cluster.toml
    content: |
      # The API server here needs kubelet, so the way back from an expired certificate must not
      # need the API server.
      [certificate]
      ca_key = "/etc/kubernetes/pki/ca.key"
      # Kubelet's self-signed serving certificate lasts a year, and kubelet never renews it.
      renew_self_signed = true

      # kubeadm's own certificates last a year and its CAs ten, and nothing else renews them.
      [control_plane]
      renew = true
      renew_ca = true

      # The cloud controller manager takes up only a kubelet that asks it to. Until it has, the Node is
      # tainted, and has just the address given here.
      [kubelet]
      cloud_provider = "external"
      node_ip = ["ipv4"]

      # For the AWS cloud controller manager, which reads /etc/kubernetes/cloud-config.
      [cloud_config.global]
      KubernetesClusterID = "prod"
  # For the nodekeeper-approver package. Once the cluster is up, apply what `nodekeeper-approver
  # manifests` prints; that makes the workers' ticket.
  - path: /etc/nodekeeper/approver.toml
    content: |
      cluster = "prod"

      [[nodes]]
      instance_profile = "arn:aws:iam::111122223333:instance-profile/node"
      vpc = "vpc-0123456789abcdef0"
runcmd:
  - >-
    nodekeeper wait --timeout 10m &&
    kubeadm init
    --control-plane-endpoint api.prod.internal:6443
    --pod-network-cidr 192.168.0.0/16
    --upload-certs
