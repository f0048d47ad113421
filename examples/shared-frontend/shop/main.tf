# The shop team's own state. It looks the frontend up, and adds only its own lines to it.

data "haproxy_frontend" "www" {
  name = "www"
}

resource "haproxy_backend" "shop" {
  name = "shop"
  mode = "http"
}

resource "haproxy_servers" "shop" {
  parent_name   = haproxy_backend.shop.name
  servers       = var.servers
  options       = { check = true }
  drain_timeout = var.drain_timeout
}

resource "haproxy_rules" "shop" {
  name        = "shop"
  parent_name = data.haproxy_frontend.www.name

  # ACL names are shared by the whole frontend, so this one carries the team's name.
  acls        = [{ name = "is_shop", criterion = "req.hdr(host),field(1,:)", value = "-i ${var.host}" }]
  use_backend = [{ name = haproxy_backend.shop.name, cond = "if", cond_test = "is_shop" }]

  # The host is routed only while it has servers.
  depends_on = [haproxy_servers.shop]
}
