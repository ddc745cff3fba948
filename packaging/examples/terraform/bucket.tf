# The bucket that nodes read the keys from, and the init lock in it.

locals {
  # The first control-plane node creates this object. If Terraform managed it, an apply could remove it, and the
  # next node would found a second cluster.
  init_lock     = "init-lock"
  init_lock_arn = "${aws_s3_bucket.assets.arn}/${local.init_lock}"
}

resource "aws_s3_bucket" "assets" {
  bucket_prefix = "${var.name}-"
  force_destroy = false

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket_versioning" "assets" {
  bucket = aws_s3_bucket.assets.id
  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_object" "pki" {
  for_each = merge(local.public_files, { for file, key in aws_kms_ciphertext.key : "${file}.enc" => key.ciphertext_blob })
  bucket   = aws_s3_bucket_versioning.assets.bucket
  key      = "pki/${each.key}"
  content  = each.value
}

resource "aws_s3_bucket_policy" "assets" {
  bucket = aws_s3_bucket_versioning.assets.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "NobodyOverwritesTheLock", Effect = "Deny", Principal = "*"
        Action    = "s3:PutObject"
        Resource  = local.init_lock_arn
        Condition = { Null = { "s3:if-none-match" = "true" } }
      },
      # It holds whatever policy is attached to their roles later. An operator can still delete the lock.
      {
        Sid       = "NoNodeRemovesTheLock", Effect = "Deny", Principal = "*"
        Action    = ["s3:DeleteObject", "s3:DeleteObjectVersion", "s3:PutLifecycleConfiguration", "s3:PutBucketPolicy", "s3:DeleteBucketPolicy"]
        Resource  = [local.init_lock_arn, aws_s3_bucket.assets.arn]
        Condition = { ArnEquals = { "aws:PrincipalArn" = [for role in aws_iam_role.node : role.arn] } }
      },
    ]
  })
}
