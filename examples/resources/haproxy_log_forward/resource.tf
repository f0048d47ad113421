resource "haproxy_log_forward" "relay" {
  name        = "relay"
  log_targets = [{ address = "192.0.2.20:514", facility = "local0" }]
}
