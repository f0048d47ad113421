data "haproxy_mailers" "alerts" {
  name = "alerts"
}

output "timeout" {
  value = data.haproxy_mailers.alerts.timeout
}
