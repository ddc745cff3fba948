# Who may reach what. Your pod network's ports are not known here, so nodes reach all of one another's but etcd's.

data "aws_vpc" "given" {
  id = local.vpc
}

# One for each kind of node, and none in common: rules only add up, and the cloud controller manager wants exactly
# one group with the cluster's tag on an instance.
resource "aws_security_group" "node" {
  for_each = local.kinds
  name     = "${var.name}-${each.key}"
  vpc_id   = local.vpc
  tags     = local.cluster_tag
}

resource "aws_security_group" "api" {
  name   = "${var.name}-api"
  vpc_id = local.vpc
}

locals {
  groups = merge(aws_security_group.node, { api = aws_security_group.api })

  ingress = {
    api-server     = { from = "api", to = "control-plane", protocol = "tcp", ports = [6443, 6443] }
    control-plane  = { from = "control-plane", to = "control-plane", protocol = "-1" }
    workers        = { from = "worker", to = "worker", protocol = "-1" }
    to-workers     = { from = "control-plane", to = "worker", protocol = "-1" }
    tcp-below-etcd = { from = "worker", to = "control-plane", protocol = "tcp", ports = [0, 2378] }
    tcp-above-etcd = { from = "worker", to = "control-plane", protocol = "tcp", ports = [2382, 65535] }
    udp            = { from = "worker", to = "control-plane", protocol = "udp", ports = [0, 65535] }
    icmp           = { from = "worker", to = "control-plane", protocol = "icmp", ports = [-1, -1] }
    ip-in-ip       = { from = "worker", to = "control-plane", protocol = "4", ports = [-1, -1] }
    ipsec          = { from = "worker", to = "control-plane", protocol = "50", ports = [-1, -1] }
  }
}

resource "aws_vpc_security_group_ingress_rule" "node" {
  for_each                     = local.ingress
  description                  = each.key
  referenced_security_group_id = local.groups[each.value.from].id
  security_group_id            = local.groups[each.value.to].id
  ip_protocol                  = each.value.protocol
  from_port                    = try(each.value.ports[0], null)
  to_port                      = try(each.value.ports[1], null)
}

# Add the range of a VPN or of a peered VPC here.
resource "aws_vpc_security_group_ingress_rule" "api" {
  for_each          = toset(data.aws_vpc.given.cidr_block_associations[*].cidr_block)
  security_group_id = aws_security_group.api.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = 6443
  to_port           = 6443
}

resource "aws_vpc_security_group_egress_rule" "all" {
  for_each          = local.groups
  security_group_id = each.value.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
}
