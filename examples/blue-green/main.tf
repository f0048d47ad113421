# Two sets of servers, of which one gets the traffic: `terraform apply -var live=green`.
# The choice is a map entry, so a switch needs no reload, and requests in flight end where they began.

locals {
  colours = { blue = var.blue, green = var.green }
}

resource "haproxy_backend" "colour" {
  for_each = local.colours
  name     = each.key
  mode     = "http"
}

resource "haproxy_servers" "colour" {
  for_each      = local.colours
  parent_name   = haproxy_backend.colour[each.key].name
  servers       = each.value
  options       = { check = true }
  drain_timeout = var.drain_timeout

  wait_for_healthy_timeout = "1m"
}

resource "haproxy_map" "release" {
  name    = "release.map"
  entries = { live = var.live }

  # An apply that adds servers and switches to them does so only after they pass a check.
  depends_on = [haproxy_servers.colour]
}

resource "haproxy_frontend" "www" {
  name = "www"
  mode = "http"
}

resource "haproxy_rules" "release" {
  name        = "release"
  parent_name = haproxy_frontend.www.name
  use_backend = [{ name = "%[str(live),map(${haproxy_map.release.path})]" }]
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port

  # The port opens once requests have somewhere to go.
  depends_on = [haproxy_rules.release]
}
