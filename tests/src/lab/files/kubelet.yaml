apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { x509: { clientCAFile: /etc/kubernetes/pki/ca.crt } }
# What kubelet needs to run in a container that may change neither cgroups nor sysctls.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
featureGates: { KubeletInUserNamespace: true }
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
# Renewed every 5 s, so that a test sees soon whether kubelet is heard.
nodeLeaseDurationSeconds: 20
