resource "haproxy_file" "blocked" {
  name    = "blocked.txt"
  content = <<-EOT
    198.51.100.0/24
    203.0.113.7
  EOT
}
