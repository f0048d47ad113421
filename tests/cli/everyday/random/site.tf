resource "haproxy_frontend" "edge" {
  name            = local.site.frontend
  default_backend = "nothing"
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.edge.name
  address     = "127.0.0.1"
  port        = local.site.port
}

resource "haproxy_rules" "deny" {
  name         = local.site.guards[0]
  parent_name  = haproxy_frontend.edge.name
  priority     = -10
  http_request = [{ type = "deny", cond_test = "{ path /admin }" }]
}

resource "haproxy_rules" "allow" {
  name         = local.site.guards[1]
  parent_name  = haproxy_frontend.edge.name
  priority     = local.site.allow_priority
  http_request = [{ type = "allow" }]
}

resource "haproxy_backend" "app" {
  for_each = local.site.services
  name     = each.value.backend
}

resource "haproxy_servers" "app" {
  for_each      = { for key, service in local.site.services : key => service if service.pool }
  parent_name   = haproxy_backend.app[each.key].name
  options       = { check = true, inter = 200 }
  servers       = { for name, port in each.value.ports : name => { address = "127.0.0.1", port = port } }
  drain_timeout = "1s"
}

resource "haproxy_server" "app" {
  for_each = merge([
    for key, service in local.site.services :
    { for name, port in service.ports : name => { service = key, port = port } } if !service.pool
  ]...)
  name                     = each.key
  parent_name              = haproxy_backend.app[each.value.service].name
  address                  = "127.0.0.1"
  port                     = each.value.port
  check                    = true
  inter                    = 200
  drain_timeout            = "1s"
  wait_for_healthy_timeout = "1500ms"
}

resource "haproxy_rules" "route" {
  for_each    = { for key, service in local.site.services : key => service if !service.in_map }
  name        = each.value.group
  parent_name = haproxy_frontend.edge.name
  use_backend = [{ name = haproxy_backend.app[each.key].name, cond_test = "{ path /${each.key} }" }]
}

resource "haproxy_map" "paths" {
  name = local.site.map
}

resource "haproxy_map_entry" "route" {
  for_each = { for key, service in local.site.services : key => service if service.in_map }
  map      = haproxy_map.paths.name
  key      = "/${each.key}"
  value    = haproxy_backend.app[each.key].name
}

resource "haproxy_rules" "by_map" {
  name        = "by_map"
  parent_name = haproxy_frontend.edge.name
  priority    = 100
  use_backend = [{ name = "%[path,map(${haproxy_map.paths.path})]" }]
}

# Terraform sends each of these after its service's route, and destroys it before that.
resource "haproxy_rules" "private" {
  for_each    = local.site.services
  name        = "private-${each.value.group}"
  parent_name = haproxy_frontend.edge.name
  priority    = -10
  text        = "http-request deny if { url /${each.key}?private }"
  depends_on  = [haproxy_rules.route, haproxy_map_entry.route]
}
