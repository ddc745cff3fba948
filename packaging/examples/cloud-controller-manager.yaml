# The AWS cloud controller manager, on the control-plane nodes. It reads the cloud-config that nodekeeper
# writes. Set the image's tag to a release for your Kubernetes minor version. Before v1.34.3, and in
# v1.35.0, it crashes on a Node whose instance has been terminated.
apiVersion: v1
kind: ServiceAccount
metadata: { name: cloud-controller-manager, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: "system:cloud-controller-manager" }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, update, delete] }
  - { apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch, update] }
  - { apiGroups: [""], resources: [services], verbs: [get, list, watch, patch, update] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch, update] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: "system:cloud-controller-manager" }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager" }
subjects: [{ kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: "cloud-controller-manager:authentication-reader", namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader }
subjects: [{ kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: aws-cloud-controller-manager, namespace: kube-system }
spec:
  selector: { matchLabels: { k8s-app: aws-cloud-controller-manager } }
  template:
    metadata: { labels: { k8s-app: aws-cloud-controller-manager } }
    spec:
      serviceAccountName: cloud-controller-manager
      priorityClassName: system-node-critical
      # It must start before there is a pod network, and it needs IMDS.
      hostNetwork: true
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations: [{ operator: Exists, effect: NoSchedule }]
      containers:
        - name: aws-cloud-controller-manager
          image: registry.k8s.io/provider-aws/cloud-controller-manager:v1.34.3
          args: [--cloud-provider=aws, --cloud-config=/etc/kubernetes/cloud-config, --configure-cloud-routes=false]
          volumeMounts: [{ name: cloud-config, mountPath: /etc/kubernetes/cloud-config, readOnly: true }]
      volumes: [{ name: cloud-config, hostPath: { path: /etc/kubernetes/cloud-config, type: File } }]
