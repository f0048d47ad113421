# A new release takes a share of the requests: `terraform apply -var canary_percent=50`.
# Weights change in the running HAProxy, so no step needs a reload, and 0 takes the canary out again.

resource "haproxy_backend" "app" {
  name = "app"
  mode = "http"

  balance {
    algorithm = "roundrobin"
  }
}

# One resource holds both servers, so both weights change in one commit.
resource "haproxy_servers" "app" {
  parent_name = haproxy_backend.app.name
  servers = {
    stable = merge(var.stable, { weight = 100 - var.canary_percent })
    canary = merge(var.canary, { weight = var.canary_percent })
  }
  options       = { check = true }
  drain_timeout = var.drain_timeout
}

resource "haproxy_frontend" "www" {
  name            = "www"
  mode            = "http"
  default_backend = haproxy_backend.app.name
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port
}
