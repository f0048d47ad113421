data "haproxy_peer" "lb2" {
  name        = "lb2"
  parent_name = "pair"
}

output "address" {
  value = data.haproxy_peer.lb2.address
}
