resource "haproxy_frontend" "www" {
  name            = "www"
  mode            = "http"
  default_backend = "shop"
  client_timeout  = "30s"

  forwardfor {
    enabled = true
  }
}
