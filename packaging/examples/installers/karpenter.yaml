# Karpenter's nodes, on an AMI with kubeadm and nodekeeper. NOT RUN: the user-data is checked by
# cloud-init and nodekeeper, and the rest follows Karpenter's documentation and source.
#
# Karpenter makes instance profiles with random names under one IAM path. Allow that path in approver.toml:
#
#   [[nodes]]
#   instance_profile = "arn:aws:iam::111122223333:instance-profile/karpenter/eu-west-1/prod/*"
#   vpc = "vpc-0123456789abcdef0"
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: { name: nodekeeper }
spec:
  # With Custom, the user-data is passed on as it is.
  amiFamily: Custom
  amiSelectorTerms: [{ id: ami-0123456789abcdef0 }]
  role: node
  subnetSelectorTerms: [{ tags: { karpenter.sh/discovery: prod } }]
  securityGroupSelectorTerms: [{ tags: { karpenter.sh/discovery: prod } }]
  userData: |
    #cloud-config
    write_files:
      - path: /etc/nodekeeper/config.d/50-cluster.toml
        content: |
          [kubeadm]
          join = "worker"
          config = "/etc/kubernetes/kubeadm.yaml"

          [cluster]
          name = "prod"
          server = "https://api.prod.internal:6443"
          ca = "/etc/kubernetes/cluster-ca.crt"

          [kubelet]
          cloud_provider = "external"
          node_ip = ["ipv4"]

          [certificate.instance_identity]
          ticket = "abcdef.0123456789abcdef"
      # Karpenter removes this taint once it has given the Node its labels and taints.
      - path: /etc/kubernetes/kubeadm.yaml
        content: |
          apiVersion: kubeadm.k8s.io/v1beta4
          kind: JoinConfiguration
          nodeRegistration:
            taints: [{ key: karpenter.sh/unregistered, effect: NoExecute }]
      # The output of `base64 -w0 /etc/kubernetes/pki/ca.crt` on a control-plane node.
      - path: /etc/kubernetes/cluster-ca.crt
        encoding: b64
        content: CERTIFICATE+IN+BASE64000
