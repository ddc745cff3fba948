# The API server's load balancer, and who may reach what.

data "aws_subnet" "given" {
  count = length(var.subnet_ids)
  id    = var.subnet_ids[count.index]
}

locals {
  vpc      = data.aws_subnet.given[0].vpc_id
  endpoint = "${aws_lb.api.dns_name}:6443"
  # The cloud controller manager finds its instances and their security group by this.
  cluster_tag = { "kubernetes.io/cluster/${var.name}" = "owned" }
}

resource "aws_lb" "api" {
  name               = "${var.name}-api"
  load_balancer_type = "network"
  internal           = true
  subnets            = var.subnet_ids
  # A zone has one control-plane node, and none while that is being replaced.
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "api" {
  name     = "${var.name}-api"
  vpc_id   = local.vpc
  protocol = "TCP"
  port     = 6443
  # With the client's address kept, a control-plane node's call hangs whenever it is sent back to that node.
  preserve_client_ip   = false
  deregistration_delay = 30
  health_check {
    protocol            = "HTTPS"
    path                = "/readyz"
    interval            = 10
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "api" {
  load_balancer_arn = aws_lb.api.arn
  protocol          = "TCP"
  port              = 6443
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.api.arn
  }
}

resource "aws_security_group" "nodes" {
  name   = "${var.name}-nodes"
  vpc_id = local.vpc
  tags   = local.cluster_tag
}

# Requests and health checks come from the load balancer's own addresses.
resource "aws_vpc_security_group_ingress_rule" "api" {
  count             = length(var.subnet_ids)
  security_group_id = aws_security_group.nodes.id
  cidr_ipv4         = data.aws_subnet.given[count.index].cidr_block
  ip_protocol       = "tcp"
  from_port         = 6443
  to_port           = 6443
}

# Which ports they need depends on your pod network.
resource "aws_vpc_security_group_ingress_rule" "between_nodes" {
  security_group_id            = aws_security_group.nodes.id
  referenced_security_group_id = aws_security_group.nodes.id
  ip_protocol                  = "-1"
}

resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.nodes.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
}
