resource "haproxy_global" "this" {
  maxconn     = 5000
  log_targets = [{ address = "127.0.0.1:514", facility = "local0" }]
}
