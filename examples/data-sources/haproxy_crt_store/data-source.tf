data "haproxy_crt_store" "sites" {
  name = "sites"
}

output "crt_base" {
  value = data.haproxy_crt_store.sites.crt_base
}
