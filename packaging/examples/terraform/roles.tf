# What each kind of node may do: what `config requirements` prints for its user-data, and no more.

locals {
  kinds = toset(["control-plane", "worker"])

  statements = {
    worker = jsonencode([
      { Effect = "Allow", Action = "s3:GetObject", Resource = aws_s3_object.pki["ca.crt"].arn },
    ])
    control-plane = jsonencode([
      { Effect = "Allow", Action = "s3:GetObject", Resource = [for object in aws_s3_object.pki : object.arn] },
      { Effect = "Allow", Action = ["s3:GetObject", "s3:PutObject"], Resource = local.init_lock_arn },
      {
        Effect    = "Allow", Action = "kms:Decrypt", Resource = aws_kms_key.keys.arn
        Condition = { StringEquals = { "kms:EncryptionContext:cluster" = var.name } }
      },
      { Effect = "Allow", Action = ["ec2:DescribeInstances", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets"], Resource = "*" },
    ])
  }
}

resource "aws_iam_role" "node" {
  for_each = local.kinds
  name     = "${var.name}-${each.key}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_instance_profile" "node" {
  for_each = aws_iam_role.node
  name     = each.value.name
  role     = each.value.name
}

resource "aws_iam_role_policy" "nodekeeper" {
  for_each = aws_iam_role.node
  name     = "nodekeeper"
  role     = each.value.name
  policy   = jsonencode({ Version = "2012-10-17", Statement = jsondecode(local.statements[each.key]) })
}

# For its care of Nodes. Services of type LoadBalancer need the rest of cloud-provider-aws's policy.
resource "aws_iam_role_policy" "cloud_controller_manager" {
  name = "cloud-controller-manager"
  role = aws_iam_role.node["control-plane"].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect = "Allow", Resource = "*"
      Action = ["ec2:DescribeAvailabilityZones", "ec2:DescribeInstances", "ec2:DescribeInstanceTopology", "ec2:DescribeRegions"]
    }]
  })
}
