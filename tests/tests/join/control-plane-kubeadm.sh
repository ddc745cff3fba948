#!/bin/sh
# Stands in for kubeadm on a control-plane node, with a plan as kubeadm.sh has.
set -eu
for root; do :; done
cd "$root"
echo "$*" >>kubeadm/runs
run=$(grep -c '' kubeadm/runs)
steps=$(head -n "$run" kubeadm/plan | tail -n 1)

# What it was given, for the test to look at.
cp etc/kubernetes/pki/ca.crt kubeadm/given-ca.crt
test "$1" = init || cp run/nodekeeper/control-plane-discovery.* kubeadm/

case $* in
*preflight*) ;;
*) test ! -e etc/kubernetes/manifests/etcd.yaml || { echo "[ERROR FileAvailable]: etcd.yaml" && exit 1; } ;;
esac

for step in $steps; do
    case $step in
    pods) mkdir -p etc/kubernetes/manifests && echo 'kind: Pod' >etc/kubernetes/manifests/etcd.yaml ;;
    data) mkdir -p var/lib/etcd/member ;;
    kubeconfig) cp kubeadm/kubelet.conf etc/kubernetes/kubelet.conf ;;
    fail) echo "error: it timed out" >&2 && exit 1 ;;
    hang)
        echo "[kubelet-check] Waiting"
        while kill -0 $PPID 2>/dev/null && test ! -e kubeadm/go-on; do sleep 0.05; done
        test -e kubeadm/go-on
        ;;
    esac
done
