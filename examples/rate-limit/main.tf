# A client address that makes too many requests gets 429, and its requests never reach the servers.

resource "haproxy_backend" "api" {
  name = "api"
  mode = "http"
}

resource "haproxy_servers" "api" {
  parent_name   = haproxy_backend.api.name
  servers       = var.servers
  options       = { check = true }
  drain_timeout = var.drain_timeout
}

resource "haproxy_frontend" "www" {
  name            = "www"
  mode            = "http"
  default_backend = haproxy_backend.api.name

  # An IPv6 table holds IPv4 addresses too. Without a `peers` section, a reload empties it.
  stick_table = {
    type   = "ipv6"
    size   = "100k"
    expire = "2m"
    store  = "http_req_rate(1m)"
  }
}

resource "haproxy_rules" "limit" {
  name        = "limit"
  parent_name = haproxy_frontend.www.name

  # Refused requests count too, so a client must slow down to get back in.
  http_request = [
    { type = "track-sc", track_sc_stick_counter = 0, track_sc_key = "src" },
    { type = "deny", deny_status = 429, cond = "if", cond_test = "{ sc_http_req_rate(0) gt ${var.requests_per_minute} }" },
  ]
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port

  # The port opens after the limit is in place.
  depends_on = [haproxy_rules.limit]
}
