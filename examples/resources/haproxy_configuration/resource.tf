resource "haproxy_configuration" "edge" {
  name = "edge"
  text = <<-EOT
    frontend www
      bind :80
      http-request deny if { path_beg /admin }
      default_backend shop

    backend shop
      balance leastconn
      server web1 192.0.2.11:8080 check
      server web2 192.0.2.12:8080 check
  EOT

  wait_for_healthy_timeout = "1m"
}
