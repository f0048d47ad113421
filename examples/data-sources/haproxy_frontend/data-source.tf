data "haproxy_frontend" "www" {
  name = "www"
}

output "default_backend" {
  value = data.haproxy_frontend.www.default_backend
}
