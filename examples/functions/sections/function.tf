output "backends" {
  value = [
    for key in keys(provider::haproxy::sections(file(var.haproxy_cfg))) :
    trimprefix(key, "backend ") if startswith(key, "backend ")
  ]
}
