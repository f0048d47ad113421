data "haproxy_user" "deploy" {
  username = "deploy"
  userlist = "staff"
}

output "groups" {
  value = data.haproxy_user.deploy.groups
}
