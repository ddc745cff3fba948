# A kubeadm cluster in which every machine can be replaced, with nobody logging in.
#
# THE STATE HOLDS EVERY PRIVATE KEY OF THE CLUSTER. Keep it encrypted, and away from all but its administrators.
# This has been applied with OpenTofu against moto, and never against AWS or with Terraform itself.
# What a cluster cannot survive losing has `prevent_destroy`. The manual's "Start a cluster" says how to destroy it.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws    = { source = "hashicorp/aws", version = "~> 6.46" }
    random = { source = "hashicorp/random", version = "~> 3.9" }
    tls    = { source = "hashicorp/tls", version = "~> 4.3" }
  }
}

provider "aws" {
  region = var.region
}

variable "name" {
  description = "The cluster's name, which also begins the names of its resources"
  type        = string
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,26}[a-z0-9]$", var.name))
    error_message = "Use 2 to 28 lower-case letters, digits and hyphens."
  }
}

variable "region" {
  type = string
}

variable "control_plane_subnet_ids" {
  description = "Private subnets of one VPC, one for each of three zones, that reach AWS and your image registry"
  type        = list(string)
}

# A worker that took a dead control-plane node's address would keep that node's etcd member from being removed.
variable "worker_subnet_ids" {
  description = "Other such subnets of that VPC"
  type        = list(string)
}

variable "ami" {
  description = "An image with a container runtime, kubelet, kubeadm, kubectl, nodekeeper and nodekeeper-approver"
  type        = string
}

variable "kubernetes_version" {
  description = "The version of kubeadm in that image: v1.31.0 or later"
  type        = string
  # kubeadm would refuse it only after the first node has taken the init lock.
  validation {
    condition     = can(regex("^v1\\.(3[1-9]|[4-9][0-9])\\.[0-9]+$", var.kubernetes_version))
    error_message = "Give a whole version, v1.31.0 or later."
  }
}

# It has no default, so that an apply which is not given it cannot undo a rotation.
variable "cluster_cas" {
  description = "The CAs that nodes trust, by number. The first one signs. To rotate: [1], then [1, 2], [2, 1] and [2]"
  type        = list(number)
  validation {
    condition     = can(regex("^[1-9][0-9]?(,[1-9][0-9]?)?$", join(",", var.cluster_cas))) && distinct(var.cluster_cas) == var.cluster_cas
    error_message = "Give one number from 1 to 99, or two different ones."
  }
}

variable "workers" {
  type    = number
  default = 1
}

variable "instance_type" {
  type    = string
  default = "m6i.large"
}

variable "pod_cidr" {
  description = "Neither this nor the Services' range, 10.96.0.0/12, may overlap the VPC"
  type        = string
  default     = "192.168.0.0/16"
  validation {
    condition     = can(cidrnetmask(var.pod_cidr))
    error_message = "Give an IPv4 range, such as 192.168.0.0/16."
  }
}

output "kubeconfig" {
  description = "An administrator's, for use from inside the VPC"
  sensitive   = true
  value = yamlencode({
    apiVersion      = "v1"
    kind            = "Config"
    current-context = var.name
    contexts        = [{ name = var.name, context = { cluster = var.name, user = var.name } }]
    clusters = [{ name = var.name, cluster = {
      server                     = "https://${local.endpoint}"
      certificate-authority-data = base64encode(local.public_files["ca.crt"])
    } }]
    users = [{ name = var.name, user = {
      client-certificate-data = base64encode(tls_locally_signed_cert.admin.cert_pem)
      client-key-data         = base64encode(tls_private_key.admin.private_key_pem)
    } }]
  })
}
