resource "haproxy_backend" "shop" {
  name           = "shop"
  mode           = "http"
  server_timeout = "30s"

  balance {
    algorithm = "leastconn"
  }

  adv_check = "httpchk"
  http_checks = [
    { type = "send", method = "GET", uri = "/health" },
    { type = "expect", match = "status", pattern = "200" },
  ]
}
