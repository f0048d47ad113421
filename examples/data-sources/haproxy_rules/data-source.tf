data "haproxy_rules" "www" {
  parent_name = "www"
}

output "use_backend" {
  value = data.haproxy_rules.www.use_backend
}
