resource "haproxy_user" "deploy" {
  username            = "deploy"
  userlist            = "staff"
  secure_password     = true
  password_wo         = var.password_hash
  password_wo_version = 1
}
