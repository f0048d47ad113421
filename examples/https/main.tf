# A site on HTTPS. To renew its certificate, replace the two PEM files and apply: from API 3.2 that needs no reload.

resource "haproxy_backend" "site" {
  name = "site"
  mode = "http"
}

resource "haproxy_servers" "site" {
  parent_name   = haproxy_backend.site.name
  servers       = var.servers
  options       = { check = true }
  drain_timeout = var.drain_timeout
}

resource "haproxy_frontend" "www" {
  name            = "www"
  mode            = "http"
  default_backend = haproxy_backend.site.name
}

resource "haproxy_certificate" "site" {
  name        = "site.pem"
  certificate = file(var.certificate_file)

  # The write-only form keeps the key out of the state. It is sent whenever the certificate changes.
  private_key_wo         = file(var.private_key_file)
  private_key_wo_version = 1
}

resource "haproxy_bind" "https" {
  name            = "https"
  parent_name     = haproxy_frontend.www.name
  address         = var.address
  port            = var.https_port
  ssl             = true
  ssl_certificate = haproxy_certificate.site.path
}

resource "haproxy_rules" "redirect" {
  name        = "redirect"
  parent_name = haproxy_frontend.www.name

  # On ports 80 and 443, `redir_type = "scheme"` with `redir_value = "https"` is enough.
  http_request = [{
    type        = "redirect"
    redir_type  = "prefix"
    redir_value = "https://%[req.hdr(host),field(1,:)]:${var.https_port}"
    redir_code  = 308 # unlike 301, a POST stays a POST
    cond        = "unless"
    cond_test   = "{ ssl_fc }"
  }]
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port

  # The port opens after the redirect is in place, so the site is never served in the clear.
  depends_on = [haproxy_rules.redirect]
}
