#cloud-config
# A kubeadm worker that joins and recovers with bootstrap tokens, for a cluster with no approver.
# `kubeadm token create --print-join-command` gives the address, token and hash.
write_files:
  - path: /etc/nodekeeper/config.d/50-cluster.toml
    content: |
      # The cloud controller manager takes up only a kubelet that asks it to. Until it has, the Node is
      # tainted, and has just the address given here.
      [kubelet]
      cloud_provider = "external"
      node_ip = ["ipv4"]

      # Optional. Without it the node is named and renewed, but cannot recover an expired certificate.
      [certificate]
      bootstrap_token = { source = "s3://prod-assets/token.enc" }
      # Kubelet's self-signed serving certificate lasts a year, and kubelet never renews it.
      renew_self_signed = true
runcmd:
  - >-
    nodekeeper wait --timeout 10m &&
    kubeadm join api.prod.internal:6443
    --token abcdef.0123456789abcdef
    --discovery-token-ca-cert-hash sha256:HASH
