resource "haproxy_healthcheck" "ready" {
  name           = "ready"
  type           = "httpchk"
  httpchk_params = { method = "GET", uri = "/ready" }
}
