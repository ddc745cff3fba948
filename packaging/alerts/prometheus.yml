# A Prometheus configuration that finds the nodes of the cluster "prod" through EC2. Unlike discovery
# through Kubernetes, it also finds those that have not joined, and works while the API server is down.
#
# Put in your region and your cluster's name. Then:
#   - on each node, set [health] listen = "0.0.0.0:10280"; the approver's is "0.0.0.0:10281"
#   - open those ports to Prometheus alone, since they have no authentication
#   - allow Prometheus ec2:DescribeInstances and ec2:DescribeAvailabilityZones
#
# What expires next in this cluster, in days:
#   sort((bottomk(10, {__name__=~"nodekeeper_.+_expiry_timestamp_seconds", cluster="prod"}) - time()) / 86400)

rule_files: [nodekeeper.rules.yml]

scrape_configs:
  - job_name: nodekeeper
    ec2_sd_configs:
      - region: eu-west-1
        port: 10280
        filters:
          - { name: tag-key, values: [kubernetes.io/cluster/prod] }
          - { name: instance-state-name, values: [running] }
    # An alert about the whole cluster drops `instance` and `node`. Any other label that differs
    # between nodes would split it.
    relabel_configs: &labels
      - { source_labels: [__meta_ec2_instance_id], target_label: instance }
      - { source_labels: [__meta_ec2_private_dns_name], target_label: node }
      - { replacement: prod, target_label: cluster }

  # Only where workers join by their instance identity. Any tag that marks control-plane nodes will do.
  - job_name: nodekeeper-approver
    ec2_sd_configs:
      - region: eu-west-1
        port: 10281
        filters:
          - { name: tag-key, values: [kubernetes.io/cluster/prod] }
          - { name: "tag:Name", values: [prod-control-plane] }
          - { name: instance-state-name, values: [running] }
    relabel_configs: *labels
