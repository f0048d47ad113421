# A whole edge: HTTPS, routing by host name, a block list, a rate limit, a login for staff,
# compression, an error page, health checks and statistics.

resource "haproxy_global" "this" {
  maxconn         = 2000
  hard_stop_after = "10m"
  log_targets     = [{ address = "stdout", format = "raw", facility = "local0" }]
}

resource "haproxy_file" "unavailable" {
  name    = "503.http"
  content = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nRetry-After: 30\r\n\r\nWe will be back shortly.\n"
}

resource "haproxy_defaults" "edge" {
  name                 = "edge"
  mode                 = "http"
  httplog              = true
  log_targets          = [{ global = true }]
  connect_timeout      = "3s"
  client_timeout       = "30s"
  server_timeout       = "30s"
  http_request_timeout = "10s"
  retries              = 2
  error_files          = [{ code = 503, file = haproxy_file.unavailable.path }]
}

# The services

resource "haproxy_backend" "service" {
  for_each = var.services

  name      = each.key
  from      = haproxy_defaults.edge.name
  adv_check = "httpchk"
  http_checks = [
    { type = "send", method = "GET", uri = "/health" },
    { type = "expect", match = "status", pattern = "200" },
  ]

  balance {
    algorithm = "leastconn"
  }
}

resource "haproxy_servers" "service" {
  for_each = var.services

  parent_name   = haproxy_backend.service[each.key].name
  servers       = each.value.servers
  options       = { check = true, inter = "2s", maxconn = 200 }
  drain_timeout = var.drain_timeout
}

# A new host name is a new entry of this map, and needs no reload.
resource "haproxy_map" "hosts" {
  name = "hosts.map"
  entries = merge([
    for name, service in var.services : { for host in service.hosts : host => haproxy_backend.service[name].name }
  ]...)
}

# Who gets in

resource "haproxy_file" "blocked" {
  name    = "blocked.txt"
  content = join("", formatlist("%s\n", var.blocked_networks))
}

resource "haproxy_userlist" "staff" {
  name = "staff"
}

resource "haproxy_user" "ops" {
  userlist            = haproxy_userlist.staff.name
  username            = "ops"
  secure_password     = false
  password_wo         = var.staff_password
  password_wo_version = 1
}

# The public side

resource "haproxy_certificate" "site" {
  name                   = "site.pem"
  certificate            = file(var.certificate_file)
  private_key_wo         = file(var.private_key_file)
  private_key_wo_version = 1
}

resource "haproxy_frontend" "www" {
  name        = "www"
  from        = haproxy_defaults.edge.name
  stick_table = { type = "ipv6", size = "100k", expire = "2m", store = "http_req_rate(1m)" }

  # No attribute stands for this line, which adds the header to each log line.
  extra_lines = ["capture request header User-Agent len 96"]

  compression {
    algorithms = ["gzip"]
    types      = ["text/html", "text/plain", "application/json"]
  }

  forwardfor {
    enabled = true
  }
}

resource "haproxy_rules" "guards" {
  name        = "guards"
  parent_name = haproxy_frontend.www.name
  priority    = 10

  acls = [
    { name = "login", criterion = "path", value = "/login" },
    { name = "admin", criterion = "path_beg", value = "/admin" },
    { name = "staff", criterion = "http_auth(${haproxy_user.ops.userlist})" },
  ]
  http_request = [
    { type = "deny", cond_test = "{ src -f ${haproxy_file.blocked.path} }" },
    {
      type        = "redirect"
      redir_type  = "prefix"
      redir_value = "https://%[req.hdr(host),field(1,:)]:${var.https_port}"
      redir_code  = 308
      cond_test   = "!{ ssl_fc }"
    },
    { type = "track-sc", track_sc_stick_counter = 0, track_sc_key = "src", cond_test = "login" },
    { type = "deny", deny_status = 429, cond_test = "login { sc_http_req_rate(0) gt ${var.logins_per_minute} }" },
    { type = "auth", auth_realm = "Staff", cond_test = "admin !staff" },
  ]
}

resource "haproxy_rules" "routes" {
  name        = "routes"
  parent_name = haproxy_frontend.www.name
  priority    = 20

  http_request = [
    { type = "del-header", hdr_name = "X-Forwarded-For" },
    { type = "set-header", hdr_name = "X-Forwarded-Proto", hdr_format = "https" },
  ]
  use_backend = [
    { name = "%[req.hdr(host),field(1,:),lower,map_str(${haproxy_map.hosts.path})]" },
  ]
  http_response = [
    { type = "set-header", hdr_name = "Strict-Transport-Security", hdr_format = "max-age=31536000; includeSubDomains" },
    { type = "del-header", hdr_name = "Server" },
  ]
}

resource "haproxy_bind" "http" {
  name        = "http"
  parent_name = haproxy_frontend.www.name
  address     = var.address
  port        = var.port

  # The ports open after the guards are in place.
  depends_on = [haproxy_rules.guards, haproxy_rules.routes]
}

resource "haproxy_bind" "https" {
  name            = "https"
  parent_name     = haproxy_frontend.www.name
  address         = var.address
  port            = var.https_port
  ssl             = true
  ssl_certificate = haproxy_certificate.site.path
  alpn            = "h2,http/1.1"

  depends_on = [haproxy_rules.guards, haproxy_rules.routes]
}

# The operators' side

resource "haproxy_frontend" "metrics" {
  name        = "metrics"
  from        = haproxy_defaults.edge.name
  monitor_uri = "/alive"

  stats_options = {
    stats_enable     = true
    stats_uri_prefix = "/stats"
    stats_auths      = [{ user = "ops", passwd = var.staff_password }]
  }
}

resource "haproxy_bind" "metrics" {
  name        = "metrics"
  parent_name = haproxy_frontend.metrics.name
  address     = "127.0.0.1"
  port        = var.metrics_port
}
