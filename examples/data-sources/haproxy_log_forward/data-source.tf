data "haproxy_log_forward" "relay" {
  name = "relay"
}

output "log_targets" {
  value = data.haproxy_log_forward.relay.log_targets
}
