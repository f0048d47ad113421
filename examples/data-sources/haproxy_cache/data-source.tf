data "haproxy_cache" "assets" {
  name = "assets"
}

output "max_age" {
  value = data.haproxy_cache.assets.max_age
}
