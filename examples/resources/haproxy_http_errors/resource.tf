resource "haproxy_http_errors" "site" {
  name        = "site"
  error_files = [{ code = 503, file = "/etc/haproxy/errors/503.http" }]
}
