data "haproxy_group" "admins" {
  name     = "admins"
  userlist = "staff"
}

output "users" {
  value = data.haproxy_group.admins.users
}
