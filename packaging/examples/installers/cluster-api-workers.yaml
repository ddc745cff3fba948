# Cluster API workers that join, and recover, by their EC2 identity. The image needs the nodekeeper
# package and no configuration, and the control plane needs the approver. `nodekeeper-approver
# manifests` gives the ticket. User-data of this shape has been booted; Cluster API itself has not been run.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: { name: prod-workers }
spec:
  template:
    spec:
      files:
        - path: /etc/nodekeeper/config.d/50-cluster.toml
          content: |
            [cluster]
            name = "prod"
            server = "https://api.prod.internal:6443"
            ca = "/etc/kubernetes/cluster-ca.crt"

            [certificate.instance_identity]
            ticket = "abcdef.0123456789abcdef"
        - path: /etc/kubernetes/cluster-ca.crt
          contentFrom: { secret: { name: prod-ca, key: tls.crt } }
      preKubeadmCommands:
        # Without the `exit`, kubeadm would run after a failure too.
        - nodekeeper enroll || exit 1
      joinConfiguration:
        # With a file to discover the cluster by, Cluster API makes no bootstrap token.
        discovery:
          file: { kubeConfigPath: /run/nodekeeper/discovery.conf }
        # There is no `name`, so kubeadm takes the hostname: the private DNS name, whatever the DHCP domain.
        nodeRegistration:
          kubeletExtraArgs: [{ name: cloud-provider, value: external }]
