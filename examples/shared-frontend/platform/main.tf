# The platform team owns the frontend and its port. Other teams' rules are no part of either, so they never show
# in this plan. With no default backend, a host that no team serves gets a 503.

resource "haproxy_frontend" "www" {
  name = "www"
  mode = "http"
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port
}
