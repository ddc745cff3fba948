apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
localAPIEndpoint: { advertiseAddress: 10.0.0.1 }
nodeRegistration: { name: control-plane, criSocket: "unix:///run/containerd/containerd.sock" }
bootstrapTokens: [{ token: "@TOKEN@" }]
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: "v@VERSION@"
---
