data "haproxy_log_profile" "brief" {
  name = "brief"
}

output "steps" {
  value = data.haproxy_log_profile.brief.steps
}
