# Adds nodekeeper to an AMI that has a container runtime, kubelet and kubeadm.
#
#   packer init .
#   packer build -var region=eu-west-1 -var source_ami=ami-… -var package=PATH/nodekeeper_….deb .

variable "region" {
  type = string
}

variable "source_ami" {
  type = string
}

variable "package" {
  type        = string
  description = "A deb or rpm from packaging/build"
}

variable "approver" {
  type        = string
  default     = ""
  description = "The approver's package, which control-plane nodes need"
}

variable "instance_type" {
  type        = string
  default     = "t3.small"
  description = "For arm64, t4g.small"
}

variable "ssh_username" {
  type        = string
  default     = "ubuntu"
  description = "admin on Debian, ec2-user on Amazon Linux and RHEL"
}

locals {
  packages = compact([var.package, var.approver])
}

source "amazon-ebs" "node" {
  ami_name      = "kubernetes-node-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  region        = var.region
  source_ami    = var.source_ami
  instance_type = var.instance_type
  ssh_username  = var.ssh_username
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    sources     = local.packages
    destination = "/tmp/"
  }

  # Keep this one last.
  provisioner "shell" {
    script          = "${path.root}/provision.sh"
    execute_command = "sudo sh {{ .Path }} ${join(" ", [for package in local.packages : "'/tmp/${basename(package)}'"])}"
  }
}
