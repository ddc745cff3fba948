# The API server's load balancer.

data "aws_subnet" "first" {
  id = var.control_plane_subnet_ids[0]
}

locals {
  vpc      = data.aws_subnet.first.vpc_id
  endpoint = "${aws_lb.api.dns_name}:6443"
  # The cloud controller manager finds its instances and their security group by this.
  cluster_tag = { "kubernetes.io/cluster/${var.name}" = "owned" }
}

resource "aws_lb" "api" {
  name               = "${var.name}-api"
  load_balancer_type = "network"
  internal           = true
  subnets            = var.control_plane_subnet_ids
  # One that is made without a security group can never be given one.
  security_groups = [aws_security_group.api.id]
  # A zone has one control-plane node, and none while that is being replaced.
  enable_cross_zone_load_balancing = true

  # Another would have another DNS name, and this one's is in every kubeconfig and API server certificate.
  lifecycle {
    prevent_destroy = true
  }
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
