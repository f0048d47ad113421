# Reads HAPROXY_ENDPOINT, HAPROXY_USER and HAPROXY_PASSWORD.
provider "haproxy" {}

locals {
  machines = {
    dev1 = { address = "127.0.0.1" }
  }
}

module "machine" {
  source   = "../modules/machine"
  for_each = local.machines

  name    = each.key
  address = each.value.address
  port    = var.machine_port
  backend = "shop_development"
}
