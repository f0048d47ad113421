resource "haproxy_acme" "ca" {
  name      = "ca"
  directory = "https://acme.example.com/directory"
  contact   = "ops@example.com"
}
