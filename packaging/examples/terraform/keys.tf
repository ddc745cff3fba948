# The keys and the ticket, made before the cluster exists.

locals {
  # Earlier CAs are kept, so that the last stage of a rotation can be undone too.
  cas = toset(concat(["etcd-ca", "front-proxy-ca"], [for n in range(max(var.cluster_cas...)) : "kubernetes-${n + 1}"]))

  trusted = [for n in var.cluster_cas : "kubernetes-${n}"]
  signer  = local.trusted[0]

  public_files = {
    "ca.crt"             = join("", [for ca in local.trusted : tls_self_signed_cert.ca[ca].cert_pem])
    "etcd/ca.crt"        = tls_self_signed_cert.ca["etcd-ca"].cert_pem
    "front-proxy-ca.crt" = tls_self_signed_cert.ca["front-proxy-ca"].cert_pem
    "sa.pub"             = tls_private_key.shared["sa"].public_key_pem
  }
  private_files = {
    "ca.key"             = local.signer
    "etcd/ca.key"        = "etcd-ca"
    "front-proxy-ca.key" = "front-proxy-ca"
    "sa.key"             = "sa"
  }

  ticket = "${random_password.ticket[0].result}.${random_password.ticket[1].result}"
}

resource "tls_private_key" "shared" {
  for_each  = setunion(local.cas, ["sa"])
  algorithm = "RSA"
  rsa_bits  = 2048

  # No edit may replace a key that a cluster depends on, and no outdated `cluster_cas` may drop one.
  lifecycle {
    ignore_changes  = all
    prevent_destroy = true
  }
}

# There is no early renewal. After eight years the nodes renew their own copies; publish a newer issue then, with
# `apply -replace`. That signs the same key and subject again, as the provider does unasked once one has expired.
resource "tls_self_signed_cert" "ca" {
  for_each              = local.cas
  private_key_pem       = tls_private_key.shared[each.key].private_key_pem
  is_ca_certificate     = true
  set_subject_key_id    = true
  allowed_uses          = ["cert_signing", "digital_signature", "key_encipherment"]
  validity_period_hours = 10 * 365 * 24
  subject {
    common_name = each.key
  }

  lifecycle {
    ignore_changes = all
  }
}

# The two parts of a bootstrap token. It can only file a request for the approver to check.
resource "random_password" "ticket" {
  count   = 2
  length  = [6, 16][count.index]
  upper   = false
  special = false
}

data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}

resource "aws_kms_key" "keys" {
  description         = "Encrypts the private keys of the cluster ${var.name}"
  enable_key_rotation = true
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "IamPoliciesApply", Effect = "Allow", Action = "kms:*", Resource = "*"
        Principal = { AWS = "arn:${data.aws_partition.current.partition}:iam::${data.aws_caller_identity.current.account_id}:root" }
      },
      {
        Sid       = "OnlyTheControlPlaneDecrypts", Effect = "Deny", Action = ["kms:Decrypt", "kms:ReEncryptFrom"], Resource = "*"
        Principal = { AWS = "*" }
        Condition = { ArnNotEquals = { "aws:PrincipalArn" = aws_iam_role.node["control-plane"].arn } }
      },
    ]
  })

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_kms_ciphertext" "key" {
  for_each  = local.private_files
  key_id    = aws_kms_key.keys.arn
  context   = { cluster = var.name }
  plaintext = tls_private_key.shared[each.value].private_key_pem
}

# For the kubeconfig. An apply in its last 90 days makes a new one.
resource "tls_private_key" "admin" {
  algorithm = "RSA"
}

resource "tls_cert_request" "admin" {
  private_key_pem = tls_private_key.admin.private_key_pem
  subject {
    common_name  = "terraform-admin"
    organization = "kubeadm:cluster-admins"
  }
}

resource "tls_locally_signed_cert" "admin" {
  cert_request_pem      = tls_cert_request.admin.cert_request_pem
  ca_cert_pem           = tls_self_signed_cert.ca[local.signer].cert_pem
  ca_private_key_pem    = tls_private_key.shared[local.signer].private_key_pem
  allowed_uses          = ["client_auth", "digital_signature"]
  validity_period_hours = 365 * 24
  early_renewal_hours   = 90 * 24
}
