resource "haproxy_server" "this" {
  name          = var.name
  parent_name   = var.backend
  address       = var.address
  port          = var.port
  check         = true
  drain_timeout = var.drain_timeout
}
