data "haproxy_peers" "pair" {
  name = "pair"
}

output "default_server" {
  value = data.haproxy_peers.pair.default_server
}
