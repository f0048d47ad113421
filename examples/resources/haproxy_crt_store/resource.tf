resource "haproxy_crt_store" "sites" {
  name     = "sites"
  crt_base = "/etc/haproxy/certs"
  key_base = "/etc/haproxy/keys"
}
