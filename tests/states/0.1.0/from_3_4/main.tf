resource "haproxy_healthcheck" "it" {
  name           = "it"
  type           = "httpchk"
  httpchk_params = { method = "GET", uri = "/" }
  http_checks    = [{ type = "send", uri = "/b" }]
}
