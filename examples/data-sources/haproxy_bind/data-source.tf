data "haproxy_bind" "http" {
  name        = "http"
  parent_name = "www"
}

output "port" {
  value = data.haproxy_bind.http.port
}
