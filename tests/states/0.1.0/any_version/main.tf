resource "haproxy_server" "it" {
  name        = "it"
  parent_name = "shop"
  address     = "127.0.0.1"
  port        = 82
  weight      = 20
  inter       = "3s"
  options     = { redir = "/a#b" }
}
resource "haproxy_bind" "it" {
  name             = "it"
  parent_name      = "door"
  address          = "127.0.0.1"
  port             = {port5}
  maxconn          = 20
  tcp_user_timeout = "6s"
}
resource "haproxy_backend" "it" {
  name        = "back"
  from        = "base"
  mode        = "http"
  description = "it's #2"
  balance { algorithm = "leastconn" }
}
resource "haproxy_frontend" "it" {
  name            = "it"
  from            = "base"
  default_backend = "two"
  maxconn         = 22
}
resource "haproxy_rules" "it" {
  name         = "it"
  parent_name  = "routed"
  acls         = [{ name = "mine", criterion = "path", value = "/mine" }]
  http_request = [{ type = "allow" }]
}
resource "haproxy_acl" "it" {
  name        = "it"
  parent_type = "backend"
  parent_name = "guarded"
  criterion   = "src"
  value       = "127.0.0.2 127.0.0.3"
}
resource "haproxy_defaults" "it" {
  name = "common"

  connect_timeout = "2s"
  log_targets     = [{ address = "stdout", facility = "local0" }]
}
resource "haproxy_cache" "it" {
  name           = "it"
  total_max_size = 1
  max_age        = "1m"
}
resource "haproxy_fcgi_app" "it" {
  name    = "it"
  docroot = "/srv"
  index   = "b.php"
}
resource "haproxy_http_errors" "it" {
  name        = "it"
  error_files = [{ code = 503, file = "{dir}/503.http" }]
}
resource "haproxy_log_forward" "it" {
  name = "forward"

  maxconn = 6
}
resource "haproxy_dgram_bind" "it" {
  name        = "it"
  parent_name = "relay"
  address     = "127.0.0.1"
  port        = {port6}
}
resource "haproxy_mailers" "it" {
  name = "it"

  timeout = "2s"
}
resource "haproxy_mailer" "it" {
  name        = "it"
  parent_name = "post"
  address     = "127.0.0.1"
  port        = 25
}
resource "haproxy_peers" "it" {
  name = "group"

  default_server = { maxconn = 6 }
}
resource "haproxy_peer" "it" {
  name        = "it"
  parent_name = "pair"
  address     = "127.0.0.1"
  port        = 9
}
resource "haproxy_table" "it" {
  name        = "it"
  parent_name = "pair"
  type        = "ip"
  size        = "1k"
  store       = "conn_cur"
}
resource "haproxy_resolvers" "it" {
  name = "names"

  hold_valid = "2s"
}
resource "haproxy_nameserver" "it" {
  name     = "it"
  resolver = "dns"
  address  = "127.0.0.1"
  port     = {port7}
}
resource "haproxy_ring" "it" {
  name = "buffer"

  maxlen = 600
}
resource "haproxy_server_template" "it" {
  prefix       = "it"
  backend      = "found"
  fqdn         = "127.0.0.1"
  num_or_range = "2"
  port         = 9
  weight       = 4
}
resource "haproxy_userlist" "it" {
  name = "it"

}
resource "haproxy_user" "it" {
  username = "it"
  userlist = "staff"
  password = "open sesame"
  groups   = "one,two"
}
resource "haproxy_group" "it" {
  name     = "it"
  userlist = "staff"

  users = "ann,bob"
}
# A throwaway key, which protects nothing.
resource "haproxy_certificate" "it" {
  name        = "throwaway.pem"
  certificate = "-----BEGIN CERTIFICATE-----\nMIIBlzCCAR6gAwIBAgIURgGPJ9xTBi++Nwjp9g80uIiwjY4wCgYIKoZIzj0EAwMw\nETEPMA0GA1UEAwwGbWlkZGxlMCAXDTc1MDEwMTAwMDAwMFoYDzIwOTAwMTAxMDAw\nMDAwWjAhMR8wHQYDVQQDDBZ0aHJvd2F3YXkuZXhhbXBsZS50ZXN0MHYwEAYHKoZI\nzj0CAQYFK4EEACIDYgAEhTyEeH6GtfDYAFlWUqR6xPJAgE53J4WVCXxoFxOWQfds\nT7shwt/19XTdcf4o0NabChkxETIwotOqur6Hmu6iN7LHE2XQ3Xirdnj0TFdcR6c+\nkPQl8CJR1rglGOOb6CTYoyUwIzAhBgNVHREEGjAYghZ0aHJvd2F3YXkuZXhhbXBs\nZS50ZXN0MAoGCCqGSM49BAMDA2cAMGQCMFE4ANOBTefZtX2cGS5XkAbMnjbW/rz1\nB9XM92L3R/L8cXgoX4puaIPa1FdPlqC4GAIwXoCquFGsnHhGwsAFNXxDWd/cpSjf\njeIJFVGAjnje1KaTyRyVIgFZXFd9DaQ7HWdu\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\nMIIBkzCCARmgAwIBAgIUJ9Un70nIh4XGyTEZOFctFVehn6UwCgYIKoZIzj0EAwMw\nDzENMAsGA1UEAwwEcm9vdDAgFw03NTAxMDEwMDAwMDBaGA80MDk2MDEwMTAwMDAw\nMFowETEPMA0GA1UEAwwGbWlkZGxlMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAE9/Oy\n0uJoWsAYj+7ufLtSkKPMjgpIS2T5CcQqYNjhPZIGofvnV92pjRwq1glLojHd0taH\nw7ulfMuUdujtPEyBJ8vksX75JE/nUOLNuX/UD99iePlvhUjstUsZ0kxg9UcWozIw\nMDAdBgNVHQ4EFgQU6NGaNBSzDMX/3iydvNmXpJivKD4wDwYDVR0TAQH/BAUwAwEB\n/zAKBggqhkjOPQQDAwNoADBlAjAtt+bFgi767YW6WqBD6w2m8m5ZqO7pwaNckyrk\n2+08A2nnXpAZ6M0JnrbWRCo8rcsCMQDww2mn3dySCcKNoVK3DiilTiNsC7OyjryW\n//GtSBZd6U+3kuaQlWC2CmWxgExHhLU=\n-----END CERTIFICATE-----\n"
  private_key = "-----BEGIN PRIVATE KEY-----\nMIG2AgEAMBAGByqGSM49AgEGBSuBBAAiBIGeMIGbAgEBBDCGvqvZ+waLovmvA+2r\nrqghZX0gY4OFpZ8OTgmWAob2xO3Js1rqp9anOwhIgUnO/YGhZANiAASFPIR4foa1\n8NgAWVZSpHrE8kCATncnhZUJfGgXE5ZB92xPuyHC3/X1dN1x/ijQ1psKGTERMjCi\n06q6voea7qI3sscTZdDdeKt2ePRMV1xHpz6Q9CXwIlHWuCUY45voJNg=\n-----END PRIVATE KEY-----\n"
}
resource "haproxy_frontend" "secure" {
  name = "secure"
  from = "base"
}
resource "haproxy_bind" "secure" {
  name            = "secure"
  parent_name     = haproxy_frontend.secure.name
  address         = "127.0.0.1"
  port            = {port1}
  ssl             = true
  ssl_certificate = haproxy_certificate.it.path
}
resource "haproxy_global" "it" {
  maxconn = 777
}
resource "haproxy_servers" "it" {
  parent_name = "pooled"
  servers = {
    one = { address = "127.0.0.1", port = 9 }
    two = { address = "127.0.0.1", port = 9, weight = 2 }
  }
}
resource "haproxy_file" "it" {
  name    = "blocked.txt"
  content = "/blocked\n"
}
resource "haproxy_map" "it" {
  name    = "own.map"
  entries = { "/a" = "two words" }
}
resource "haproxy_map" "ordered" {
  name            = "ordered.map"
  ordered_entries = [{ key = "/b", value = "first" }, { key = "/a", value = "second" }]
}
resource "haproxy_map" "shared" {
  name = "shared.map"
}
resource "haproxy_map_entry" "it" {
  map   = haproxy_map.shared.name
  key   = "/c"
  value = "mine"
}
resource "haproxy_rules" "stored" {
  name        = "stored"
  parent_name = haproxy_frontend.secure.name
  acls        = [{ name = "blocked", criterion = "url", value = "-f ${haproxy_file.it.path}" }]
  http_request = [
    for map in [haproxy_map.it, haproxy_map.ordered, haproxy_map.shared] :
    { type = "add-header", hdr_name = "X-Found", hdr_format = "%[path,map(${map.path})]" }
  ]
}
