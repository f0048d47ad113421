resource "haproxy_cache" "assets" {
  name            = "assets"
  total_max_size  = 64
  max_object_size = "1m"
  max_age         = "10m"
}
