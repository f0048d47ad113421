resource "haproxy_peers" "pair" {
  name = "pair"
}
