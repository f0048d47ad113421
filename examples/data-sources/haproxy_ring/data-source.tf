data "haproxy_ring" "logs" {
  name = "logs"
}

output "size" {
  value = data.haproxy_ring.logs.size
}
