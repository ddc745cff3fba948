# The two Auto Scaling groups. An apply replaces no instance: a changed template is for those launched afterwards.

data "aws_ami" "node" {
  include_deprecated = true
  filter {
    name   = "image-id"
    values = [var.ami]
  }
}

resource "aws_launch_template" "node" {
  for_each               = aws_iam_instance_profile.node
  name                   = each.value.name
  image_id               = var.ami
  instance_type          = var.instance_type
  vpc_security_group_ids = [aws_security_group.node[each.key].id]

  # EC2 takes 16 KB, and shows it to whoever may describe the instance. It holds no key.
  user_data = base64encode(templatefile("${path.module}/${each.key}.yaml.tftpl", {
    name               = var.name
    endpoint           = local.endpoint
    ticket             = local.ticket
    bucket             = aws_s3_bucket.assets.id
    objects            = keys(aws_s3_object.pki)
    kms_key            = aws_kms_key.keys.arn
    init_lock          = local.init_lock
    vpc                = local.vpc
    profiles           = [for profile in aws_iam_instance_profile.node : profile.arn]
    kubernetes_version = var.kubernetes_version
    pod_cidr           = var.pod_cidr
    cloud_controller   = file("${path.module}/../cloud-controller-manager.yaml")
  }))

  iam_instance_profile {
    arn = each.value.arn
  }

  # Whatever reaches IMDS has the node's role and identity. One hop keeps out all pods but those on the host's network.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = data.aws_ami.node.root_device_name
    ebs {
      volume_type           = "gp3"
      volume_size           = 50
      encrypted             = true
      delete_on_termination = true
    }
  }

  tag_specifications {
    resource_type = "instance"
    tags          = merge(local.cluster_tag, { Name = each.value.name })
  }

  # No instance is launched before what it needs.
  depends_on = [
    aws_iam_role_policy.nodekeeper, aws_s3_bucket_policy.assets, aws_lb_listener.api,
    aws_vpc_security_group_ingress_rule.node, aws_vpc_security_group_ingress_rule.api, aws_vpc_security_group_egress_rule.all,
  ]
}

resource "aws_autoscaling_group" "control_plane" {
  name                = "${var.name}-control-plane"
  min_size            = 3
  max_size            = 3
  vpc_zone_identifier = var.control_plane_subnet_ids
  target_group_arns   = [aws_lb_target_group.api.arn]

  launch_template {
    id      = aws_launch_template.node["control-plane"].id
    version = aws_launch_template.node["control-plane"].latest_version
  }

  # Never "ELB": without a quorum every API server fails its check, and the group would terminate every copy of etcd.
  health_check_type = "EC2"

  # A dead etcd member is removed by the next node to join, so the old instance must go before the new one comes.
  # Rebalancing has that the other way round.
  suspended_processes = ["AZRebalance"]

  # An instance refresh that you start takes one node at a time. It goes by the clock, and cannot tell whether the
  # new node has joined: cancel it if `nodekeeper nodes` does not show that within these 15 minutes.
  default_instance_warmup = 900
  instance_maintenance_policy {
    min_healthy_percentage = 66
    max_healthy_percentage = 100
  }

  # Its instances' disks are the only copies of etcd.
  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_autoscaling_group" "worker" {
  name                = "${var.name}-worker"
  min_size            = var.workers
  max_size            = var.workers
  vpc_zone_identifier = var.worker_subnet_ids

  launch_template {
    id      = aws_launch_template.node["worker"].id
    version = aws_launch_template.node["worker"].latest_version
  }
}
