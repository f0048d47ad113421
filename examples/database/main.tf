# One address for a Redis primary. The check asks each server for its role, so only the primary is up,
# and HAProxy follows a failover with no apply.

resource "haproxy_backend" "redis" {
  name           = "redis"
  mode           = "tcp"
  server_timeout = "1h" # clients keep idle connections in a pool

  adv_check = "tcp-check"
  tcp_checks = [
    { action = "connect" },
    { action = "send", data = "INFO replication\\r\\n" },
    { action = "expect", match = "string", pattern = "role:master" },
  ]
}

resource "haproxy_servers" "redis" {
  parent_name   = haproxy_backend.redis.name
  servers       = var.servers
  drain_timeout = var.drain_timeout

  options = {
    check = true
    inter = var.check_interval

    # Otherwise open connections would stay on a primary that has become a replica.
    on_marked_down = "shutdown-sessions"
  }
}

resource "haproxy_frontend" "clients" {
  name            = "clients"
  mode            = "tcp"
  client_timeout  = "1h"
  default_backend = haproxy_backend.redis.name
}

resource "haproxy_bind" "redis" {
  name        = "redis"
  parent_name = haproxy_frontend.clients.name
  address     = var.address
  port        = var.port
}
