data "haproxy_listen" "postgres" {
  name = "postgres"
}

output "servers" {
  value = data.haproxy_listen.postgres.servers
}
